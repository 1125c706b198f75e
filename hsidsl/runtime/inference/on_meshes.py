"""Predicting on meshes: the cases of one mesh at a time, and results as mesh files."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hsidsl.runtime.data import Inputs
from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.domains import Mesh
from hsidsl.runtime.files import atomic
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.prediction import Chunk, Predictor
from hsidsl.runtime.inference.quantity_outputs import QuantityOutputs
from hsidsl.runtime.inference.readings.given import Given
from hsidsl.runtime.inference.verdicts import Verdicts, verdicts_on
from hsidsl.runtime.io import write_arrays
from hsidsl.runtime.io.meshes import POINT, WRITTEN, write_mesh
from hsidsl.runtime.progress import counted


def predictor(bridge: Ensembles, *request: Any) -> Predictor:
    return (Predictor if bridge.grid.regular else MeshPredictor)(bridge, *request)


class MeshPredictor(Predictor):
    """Its bridge, inputs and outputs are those of the mesh at hand. Shorter results are padded with NaN."""

    _everything: Inputs | None = None
    _readings: Given | None = None  # as they were read, for the longest mesh

    def _read(self, inputs: Any) -> Inputs:
        self._trained, self._everything = self.bridge, (whole := super()._read(inputs))
        assert whole.cases.meshes
        self._meshes, self._numbers = whole.cases.meshes, whole.cases.mesh_numbers(slice(None))
        longest = max(self._numbers.tolist(), key=lambda number: len(self._meshes.distinct[number]))
        self.bridge = self._trained.on(mesh := self._mesh(longest))
        return whole.on(mesh)

    def _verdicts(self) -> Verdicts:
        assert self._everything is not None
        refused, disturbed, extrapolated = dict[int, str](), dict[int, float](), 0
        by_mesh: list[int] = np.argsort(self._numbers, kind="stable").tolist()
        for number, cases in itertools.groupby(by_mesh, self._numbers.item):
            mesh = self._mesh(number)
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
            self._turn_to(self._mesh(number))
            yield from map(self._padded, super().chunks(range(own[0], own[-1] + 1)))

    def _mesh(self, number: int) -> Mesh:
        return self._meshes.domain.on(self._meshes.distinct[number])

    def _turn_to(self, mesh: Mesh) -> None:
        assert self._everything is not None
        if mesh != self.grid:
            self.bridge, self.grid, self.inputs = self._trained.on(mesh), mesh, self._everything.on(mesh)
            self.outputs = Outputs(self.bridge.target, self.inputs)
            self.quantities = QuantityOutputs(self.bridge, self.outputs)
            self._readings = self._readings or self.given
            self.given = self._readings and self._readings.on(self.bridge, self.outputs)

    def _padded(self, chunk: Chunk) -> Chunk:
        missing = self._meshes.stored.size - self.grid.size
        for key, x in chunk.items() if missing else ():
            if POINT in (axes := self.description.axes[key]):
                chunk[key] = np.pad(
                    x, [(0, missing * (axis == POINT)) for axis in axes], constant_values=math.nan
                )
        return chunk

    def files(self, path: Path) -> list[Path]:
        """A mesh file for each case and step, and then one for what has no points."""
        if path.suffix.lower() not in WRITTEN:
            return [path]
        cases = [f"_{case:04d}" for case in range(self.count)] if self.count > 1 else [""]
        steps = [f"_{step:04d}" for step in range(1, self.rollout + 1)] if self.rollout else [""]
        others = [path.with_suffix(".npz")] * any(
            POINT not in self.description.axes[key] for key in self.quantities.keys
        )
        return [path.with_stem(path.stem + "".join(own)) for own in itertools.product(cases, steps)] + others

    def _save(self, path: Path, chunks: Iterable[Chunk]) -> None:
        if path.suffix.lower() not in WRITTEN:
            super()._save(path, chunks)
            return
        about, files, cases, others = self.description, iter(self.files(path)), itertools.count(), []
        for chunk in chunks:
            fields = {key: x for key, x in chunk.items() if POINT in about.axes[key]}
            others.append({key: x for key, x in chunk.items() if key not in fields})
            for row, case in zip(range(len(fields.get("mean", ()))), cases, strict=False):
                own = self._mesh(self._numbers[case]) if self._everything else self.grid
                assert isinstance(own, Mesh)
                for step in range(self.rollout or 1):
                    values = dict(
                        pair for key, x in fields.items() for pair in self._columns(key, x[row], step)
                    )
                    with atomic(next(files)) as whole:
                        write_mesh(
                            whole,
                            own.own.points,
                            own.own.blocks,
                            {k: x[: own.size] for k, x in values.items()},
                        )
        for rest in files:
            write_arrays(rest, others)

    def _columns(self, key: str, x: np.ndarray, step: int) -> Iterator[tuple[str, np.ndarray]]:
        """One case's array as a value for each point, under names such as `samples_3_u`."""
        axes, along = list(self.description.axes[key][1:]), self.description.coordinates
        if "step" in axes:
            x = x.take(step, axes.index("step"))
        x, axes = (
            np.moveaxis(x, [a for a in axes if a != "step"].index(POINT), -1),
            [a for a in axes if a not in ("step", POINT)],
        )
        for index in np.ndindex(x.shape[:-1]):
            name = "_".join(
                [
                    key,
                    *(str(along[a].values[i] if a in along else i) for a, i in zip(axes, index, strict=True)),
                ]
            )
            parts = {"_real": x[index].real, "_imag": x[index].imag} if np.iscomplexobj(x) else {"": x[index]}
            yield from ((name.replace(" ", "_") + part, values) for part, values in parts.items())
