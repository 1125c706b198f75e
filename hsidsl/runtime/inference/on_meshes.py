"""Predicting on meshes: the cases of one mesh at a time, and results as mesh files."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hsidsl.runtime.data import Inputs
from hsidsl.runtime.data.named_outputs import named_outputs
from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.data.sources import new_meshes
from hsidsl.runtime.domains import Mesh
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.meshes import Meshes
from hsidsl.runtime.fields.records import find_files
from hsidsl.runtime.files import atomic
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.prediction import Chunk, Predictor
from hsidsl.runtime.inference.quantity_outputs import QuantityOutputs
from hsidsl.runtime.inference.readings.given import Given
from hsidsl.runtime.inference.verdicts import Verdicts, verdicts_on
from hsidsl.runtime.io import write_arrays
from hsidsl.runtime.io.meshes import POINTS, WRITTEN, write_mesh
from hsidsl.runtime.progress import counted


def predictor(bridge: Ensembles, *request: Any) -> Predictor:
    sides = filter(None, (bridge.source, bridge.target))
    domains = [bridge.grid, *(at.own for side in sides for at in side.spaces.placements)]
    return (Predictor if all(one.regular for one in domains) else MeshPredictor)(bridge, *request)


def lone_mesh(bridge: Ensembles, given: Any) -> Mesh:
    """The one that a user names for a module."""
    trained = bridge.grid
    if trained.placed:
        raise UserError("this bridge's module works on the points that it was trained on: name no mesh")
    source = given if isinstance(given, Mapping) else find_files(Path(given).expanduser())
    meshes = new_meshes(source, (), trained)
    assert meshes and bridge.source
    if {meshes.domain.keys[0], POINTS} & {layout.field.key for layout in bridge.source.layouts}:
        raise UserError("this bridge is given the mesh's own points, which a module on one mesh cannot move")
    if len(meshes.distinct) > 1:
        raise UserError(f"a module works on one mesh, but these data hold {len(meshes.distinct):,}")
    if fault := meshes.domain.strangeness(meshes.distinct[0]):
        raise UserError(f"the mesh is unlike training's: {fault}")
    return meshes.mesh(0)


class MeshPredictor(Predictor):
    """Its bridge, inputs and outputs are those of the mesh at hand. Shorter results are padded with NaN."""

    _everything: Inputs | None = None
    _readings: Given | None = None  # as they were read, for the longest mesh

    def _read(self, inputs: Any) -> Inputs:
        if not (whole := super()._read(inputs)).cases.meshes:  # Named spaces keep their points.
            return whole
        self._trained, self._everything = self.bridge, whole
        self._meshes, self._numbers = whole.cases.meshes, whole.cases.mesh_numbers(slice(None))
        longest = max(self._numbers.tolist(), key=lambda number: len(self._meshes.distinct[number]))
        self.bridge = self._trained.on(mesh := self._meshes.mesh(longest))
        return whole.on(mesh)

    def _verdicts(self) -> Verdicts:
        if self._everything is None:
            return super()._verdicts()
        refused, disturbed, extrapolated = dict[int, str](), dict[int, float](), 0
        by_mesh: list[int] = np.argsort(self._numbers, kind="stable").tolist()
        for number, cases in itertools.groupby(by_mesh, self._numbers.item):
            mesh = self._meshes.mesh(number)
            found = verdicts_on(self._trained.on(mesh), self._everything.on(mesh), list(cases))
            refused |= found.refused
            disturbed |= found.disturbed
            extrapolated += found.extrapolated
        return Verdicts(dict(sorted(refused.items())), disturbed, extrapolated)

    def chunks(self, cases: range) -> Iterator[Chunk]:
        if self._everything is None:
            yield from super().chunks(cases)
            return
        runs = [(number, list(run)) for number, run in itertools.groupby(cases, self._numbers.item)]
        for number, run in counted(runs):
            own = list(run)
            self._turn_to(self._meshes.mesh(number))
            yield from map(self._padded, super().chunks(range(own[0], own[-1] + 1)))

    def _turn_to(self, mesh: Mesh) -> None:
        assert self._everything is not None
        if mesh != self.grid:
            self.bridge, self.grid, self.inputs = self._trained.on(mesh), mesh, self._everything.on(mesh)
            self.named = named_outputs(self.bridge.target, self.bridge.source, self.inputs)
            self.outputs = self.named or Outputs(self.bridge.target, self.inputs)
            self.quantities = QuantityOutputs(self.bridge, self.outputs)
            self._readings = self._readings or self.given
            self.given = self._readings and self._readings.on(self.bridge, self.outputs)

    def _padded(self, chunk: Chunk) -> Chunk:
        missing, listed = self._meshes.longest - self.grid.size, self.grid.axis_name
        for key, x in chunk.items() if missing else ():
            if listed in (axes := self.description.axes[key]):
                chunk[key] = np.pad(
                    x, [(0, missing * (axis == listed)) for axis in axes], constant_values=math.nan
                )
        return chunk

    def files(self, path: Path) -> list[Path]:
        """A mesh file for each case, step and mesh, and then one for what lies on none."""
        if path.suffix.lower() not in WRITTEN:
            return super().files(path)
        if not (meshes := self._written):
            raise UserError(
                f"cannot write {path}: none of these results lies on a mesh. Write a .npz or .nc file"
            )
        cases = [f"_{case:04d}" for case in range(self.count)] if self.count > 1 else [""]
        steps = [f"_{step:04d}" for step in range(1, self.rollout + 1)] if self.rollout else [""]
        files = [
            path.with_stem(path.stem + f"_{mesh.name}" * (len(meshes) > 1) + case + step)
            for case, step, mesh in itertools.product(cases, steps, meshes.values())
        ]
        keys = (*self.outputs.keys, *self.quantities.keys)
        return files + [path.with_suffix(".npz")] * any(
            meshes.keys().isdisjoint(self.description.axes[k]) for k in keys
        )

    @property
    def _written(self) -> dict[str, Mesh]:
        """The meshes that some result lies on, by the name of their dimension."""
        used = {dim for dims in self.description.axes.values() for dim in dims}
        domains = self.named.domains if self.named else {self.grid.axis_name: self.grid}
        return {
            dim: own.domain for dim, grid in domains.items() if dim in used and (own := Meshes.of_space(grid))
        }

    def _save(self, path: Path, chunks: Iterable[Chunk]) -> None:
        if path.suffix.lower() not in WRITTEN:
            super()._save(path, chunks)
            return
        axes, meshes = self.description.axes, self._written
        files, cases, others = iter(self.files(path)), itertools.count(), []
        for chunk in chunks:
            fields = {key: x for key, x in chunk.items() if not meshes.keys().isdisjoint(axes[key])}
            others.append({key: x for key, x in chunk.items() if key not in fields})
            for row, case in zip(range(max(map(len, fields.values()), default=0)), cases, strict=False):
                for step, dim in itertools.product(range(self.rollout or 1), meshes):
                    own = self._meshes.distinct[self._numbers[case]] if self._everything else meshes[dim].own
                    columns = (
                        self._columns(key, x[row], step, dim) for key, x in fields.items() if dim in axes[key]
                    )
                    with atomic(next(files)) as whole:
                        write_mesh(whole, own, {key: x[: len(own)] for key, x in itertools.chain(*columns)})
        for rest in files:
            write_arrays(rest, others)

    def _columns(self, key: str, x: np.ndarray, step: int, dim: str) -> Iterator[tuple[str, np.ndarray]]:
        """One case's array as a value for each point, under names such as `samples_3_u`."""
        axes, along = list(self.description.axes[key][1:]), self.description.coordinates
        x = np.moveaxis(x, axes.index(dim), -1)
        axes.remove(dim)
        if "step" in axes:
            x = x.take(step, axes.index("step"))
            axes.remove("step")
        for index in np.ndindex(x.shape[:-1]):
            entries = (str(along[a].values[i] if a in along else i) for a, i in zip(axes, index, strict=True))
            name = "_".join([key, *entries]).replace(" ", "_")
            parts = {"_real": x[index].real, "_imag": x[index].imag} if np.iscomplexobj(x) else {"": x[index]}
            yield from ((name + part, values) for part, values in parts.items())
