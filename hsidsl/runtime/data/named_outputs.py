"""Results on named spaces: each on its own points, and under its own name if they share no domain."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from hsidsl.runtime.data.inputs import Inputs
from hsidsl.runtime.data.output_labels import describe
from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.domains import NO_SPACE, Domain, Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.spaces import Part, as_returned
from hsidsl.runtime.io import Coordinate, Labels
from hsidsl.runtime.io.results import Results

KINDS = ("samples", "mean", "std")


def key_of(part: Part, kind: str) -> str:
    return f"{part.label}_{kind}" if part.label else kind


class NamedOutputs(Outputs):
    """Its `grid` is the host. Each space has plain `Outputs` of its own."""

    def __init__(self, target: FieldSet, source: FieldSet | None, inputs: Inputs | None) -> None:
        self.target, self.inputs, self.grid = target, inputs, target.grid
        self.parts = [(part, self._of(part, target)) for part in target.spaces.outputs]
        self._by_space: dict[str, Outputs] = {}
        for side in filter(None, (target, source)):
            for part in side.spaces.parts:
                self._by_space.setdefault(part.placement.name, self._of(part, side))
        self._dims: dict[str, dict[str, str]] = {}  # by space, each dimension's name among all the results
        for name, own in self._by_space.items():
            taken = {dim for dims in self._dims.values() for dim in dims.values()}
            dims = own.space_of(own.grid, describe(own, None))[0]
            self._dims[name] = {dim: f"{name}_{dim}" if taken & set(dims) else dim for dim in dims}

    @property
    def keys(self) -> list[str]:
        return [key_of(part, kind) for part, _ in self.parts for kind in KINDS]

    @property
    def labels(self) -> list[str]:
        """Of the fields, if they share no domain."""
        return [part.label for part, _ in self.parts if part.label]

    @property
    def domains(self) -> dict[str, Grid]:
        """By the name of each one's first dimension among the results."""
        firsts = {name: next(iter(dims.values())) for name, dims in self._dims.items() if dims}
        return {dim: replace(self._by_space[name].grid, name=name) for name, dim in firsts.items()}

    def on(self, domain: Domain) -> Outputs:
        return self._by_space[domain.name]

    def space_of(self, domain: Domain, results: Results) -> tuple[list[str], dict[str, Coordinate]]:
        along, names = describe(self.on(domain), None).coordinates, self._dims[domain.name]
        own = {new: replace(along[old], name=new) for old, new in names.items() if old in along}
        return list(names.values()), own

    def arrays(self, mean: Tensor, samples: Tensor) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for part, own in self.parts:
            picked = (part.placement.picked(x[..., part.physical]) for x in (mean, samples))
            found |= {key_of(part, kind): x for kind, x in own.arrays(*picked).items()}
        return found

    def described(self, steps: int | None) -> Results:
        axes, coordinates, labels = dict[str, list[str]](), dict[str, Coordinate](), dict[str, Labels]()
        for part, own in self.parts:
            found, names = describe(own, steps), dict(self._dims.get(part.placement.name, {}))
            names |= {"channel": key_of(part, "channel")}
            for key, dims in found.axes.items():
                axes[key_of(part, key) if key in KINDS else key] = [names.get(dim, dim) for dim in dims]
            for dim, one in found.coordinates.items():
                coordinates[names.get(dim, dim)] = replace(one, name=names.get(dim, one.name))
            for key, about in found.labels.items():
                labels[key_of(part, key)] = replace(
                    about, auxiliary=tuple(_apart(about, list(found.axes[key]), part))
                )
        return Results({}, axes, coordinates, labels)

    def _of(self, part: Part, side: FieldSet) -> Outputs:
        inputs, grid = self.inputs, part.placement.own
        if inputs:
            name = part.placement.name
            there = [
                s for s in inputs.cases.stores if (at := s.column.layout.field.space) and at.name == name
            ]
            laid_out: Grid = inputs.cases.grid if inputs.listed else grid
            inputs = replace(inputs, grid=grid, cases=replace(inputs.cases, grid=laid_out, stores=there))
        return Outputs(part.side(side), inputs)


class ScalarsApart(NamedOutputs):
    """Those of a lone mesh, which formulas and inputs know by no name."""

    def __init__(self, target: FieldSet, inputs: Inputs | None) -> None:
        self._plain = Outputs(target, inputs)
        super().__init__(as_returned(target, self._plain.grid), None, inputs)

    @property
    def domains(self) -> dict[str, Grid]:
        return {self.grid.axis_name: self.grid}

    def on(self, domain: Domain) -> Outputs:
        return self._plain

    def space_of(self, domain: Domain, results: Results) -> tuple[list[str], dict[str, Coordinate]]:
        return [self.grid.axis_name], {}

    def _of(self, part: Part, side: FieldSet) -> Outputs:
        return (
            super()._of(part, side)
            if part.placement.own == NO_SPACE
            else Outputs(part.side(side), self.inputs)
        )


def named_outputs(target: FieldSet, source: FieldSet | None, inputs: Inputs | None) -> NamedOutputs | None:
    if target.spaces:
        return NamedOutputs(target, source, inputs)
    return None if as_returned(target) is target else ScalarsApart(target, inputs)


def _apart(labels: Labels, dims: list[str], part: Part) -> Iterator[tuple[tuple[int, ...], Coordinate]]:
    """Two fields may each have levels, or latitudes, of their own. Only the cases' labels are shared."""
    for axes, one in labels.auxiliary:
        shared = {dims[axis] for axis in axes} <= {"case", "step"}
        yield axes, one if shared else replace(one, name=key_of(part, one.name))
