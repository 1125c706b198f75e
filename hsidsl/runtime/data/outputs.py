"""Giving results back as the input was given: on its points, in its order and in its units."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.data.inputs import Inputs
from hsidsl.runtime.domains import Domain
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.axis_maps import move
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.coordinates import Match, at_resolution
from hsidsl.runtime.fields.export import export
from hsidsl.runtime.fields.layout import SPACE, Layout
from hsidsl.runtime.io import Coordinate
from hsidsl.runtime.io.results import Results


class Outputs:
    def __init__(self, target: FieldSet, inputs: Inputs | None) -> None:
        self.target, self.inputs = target, inputs
        self.grid = inputs.grid if inputs else target.grid
        self.columns = inputs.columns if inputs else []
        self.laid_out = inputs is not None and inputs.grid == inputs.cases.grid  # as fields, not as a table
        self.matches = [self._match(i) for i in range(len(self.grid.array_shape))]

        order: list[int] = []
        units: list[tuple[float, float]] = []
        for layout in target.layouts:
            own, parts = self.like(layout), 2 if layout.complex else 1
            order += [
                len(order) + parts * c + part for c in self.channel_order(layout) for part in range(parts)
            ]
            units += [(own.alignment.scale, own.alignment.offset) if own else (1, 0)] * (
                parts * layout.channels
            )
        self.order = order
        self.scales, self.offsets = torch.tensor(units, dtype=torch.float64).T

    @property
    def keys(self) -> list[str]:
        return ["samples", "mean", "std"]

    def arrays(self, mean: Tensor, samples: Tensor) -> dict[str, np.ndarray]:
        """By `keys`, from physical values."""
        mean, samples = self.restored(mean), self.restored(samples)
        variance = self.target.deviations(samples, 1).square().sum(1) / (samples.shape[1] - 1)
        return {
            "samples": self.exported(samples),
            "mean": self.exported(mean),
            "std": self.exported(variance.sqrt(), spread=True),
        }

    def on(self, domain: Domain) -> "Outputs":
        """For a formula's values there."""
        return self

    def space_of(self, domain: Domain, results: Results) -> tuple[list[str], dict[str, Coordinate]]:
        """The dimensions of a field there, and those of their coordinates that the results may lack."""
        return [dim for dim in results.axes["mean"][1:] if dim != "step"][: len(self.matches)], {}

    def restored(self, physical: Tensor) -> Tensor:
        """Values (..., *grid, channel) on the user's points."""
        target = self.target
        moved = self.moved(physical, np.array([channel.period for channel in target.physical_scales]))
        interpolated = any(match and match.leaving and match.leaving.then for match in self.matches)
        # The way through the model's units puts interpolated values back within the channels' bounds.
        return target.physical(target.standardise(moved)) if interpolated else moved

    def moved(self, x: Tensor, periods: np.ndarray | float = 0.0) -> Tensor:
        """Any fields (..., *grid, channel) on the user's points."""
        maps = [match.leaving if match else None for match in self.matches]
        if not any(maps):
            return x
        frames = x.flatten(0, -2 - self.grid.ndim).numpy(force=True)
        return torch.from_numpy(move(frames, maps, periods)).unflatten(0, x.shape[: -1 - self.grid.ndim])

    def exported(self, restored: Tensor, spread: bool = False) -> np.ndarray:
        """Values, or standard deviations if `spread`, in the user's units and order of channels."""
        values = restored.cpu()[..., self.order]
        values = (values if spread else values - self.offsets) / self.scales
        return export(values, self.target.layouts, self.target.scales, spread)

    def like(self, layout: Layout) -> Column | None:
        """The input that is the same field, as it is in a time series."""
        same = (c for c in self.columns if c.layout.field.key == layout.field.key)
        return next((c for c in same if _units(c.layout) == _units(layout)), None)

    def channel_order(self, layout: Layout) -> list[int]:
        """A field's channels follow an input that has the same labelled ones."""
        axes = layout.labels.channels if layout.labels else ()
        count = int(np.prod([axis.size for axis in axes]))
        for column in self.columns if any(axis.coordinate for axis in axes) else ():
            if column.layout.labels and column.layout.labels.channels == axes:
                order = column.alignment.channels[:count].argsort(kind="stable").tolist()
                return [first + place for first in range(0, layout.channels, count) for place in order]
        return list(range(layout.channels))

    def leader(self, axis: int) -> Column | None:
        """The input whose points the results are on, along this axis."""
        ours = self.target.coordinate(axis)
        for column in self.columns if self.laid_out else ():
            theirs = column.layout.labels.space[axis] if column.layout.labels else None
            if SPACE[axis] in column.selection.axes and (ours is None or (theirs and _same(ours, theirs))):
                return column
        return None

    def coordinate(self, axis: int) -> Coordinate | None:
        match, trained, leader = self.matches[axis], self.target.coordinate(axis), self.leader(axis)
        if match and match.own:
            return match.own
        size = self.grid.shape[axis]
        if trained:
            known = size == len(trained.values) or not trained.is_text
            return at_resolution(trained, self.target.grid.axes[axis], size) if known else None
        return leader.space[axis] if leader else None

    def _match(self, axis: int) -> Match | None:
        leader = self.leader(axis)
        return leader.alignment.matches[axis] if leader else None


def _same(one: Coordinate, other: Coordinate) -> bool:
    return one == replace(one, values=other.values, units=other.units)


def _units(layout: Layout) -> str | None:
    return layout.labels.units if layout.labels else None
