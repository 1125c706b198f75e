"""The meshes in some data, and the fields on them, read as arrays of one length."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid, Mesh
from hsidsl.runtime.domains.meshes.cells import Block, kind_of
from hsidsl.runtime.domains.meshes.geometry import Centres, Geometry
from hsidsl.runtime.domains.meshes.mesh import repeated
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.numbering import order_of
from hsidsl.runtime.fields.records import Record, Source, files_of, records
from hsidsl.runtime.fields.settings import Field
from hsidsl.runtime.io import Labels, open_arrays, reading
from hsidsl.runtime.io.arrays import Index
from hsidsl.runtime.io.meshes import CELL, CELLS, POINT, POINTS, READERS

MOST_CORNERS = 10

Stored = tuple[str, np.ndarray, list[Block]]  # a case's name, its points with any padding, and its cells


@dataclass(frozen=True)
class Meshes:
    domain: Mesh  # that training has
    distinct: Sequence[Geometry]
    numbers: np.ndarray  # of each case's mesh among the distinct ones
    lengths: Sequence[tuple[int, int]]  # of the arrays of points and of cells in each record
    counts: Sequence[int]  # of the cases in each record
    on_cells: bool = False  # where the values are of the field that is being read

    @staticmethod
    def read(
        source: Source, domain: Mesh, labelled: bool = True, fields: Sequence[tuple[Field, Source]] = ()
    ) -> "Meshes":
        """A `domain` that is only declared is fitted to them. The first of `fields` says where values lie."""
        found: dict[Geometry, int] = {}
        numbers, lengths, counts, names, last = [], [], [], list[str](), None
        for cases in _stored(source, domain, labelled):
            lengths.append((len(cases[0][1]), sum(len(cells) for _, cells in cases[0][2])))
            counts.append(len(cases))
            for case in cases:
                if last is None or not _same(case, last):
                    number, last = found.setdefault(_checked(case, domain.dimension), len(found)), case
                    names += [case[0]] * (number == len(names))
                numbers.append(number)
        places = (_lies_on_cells(next(records(own, one.key)), one, lengths[0]) for one, own in fields)
        domain = replace(domain, centred=next((one for one in places if one is not None), domain.centred))
        distinct = list(found)
        for one, name in zip(distinct, names, strict=True):
            if (one.rank, bool(len(one.cells))) != (distinct[0].rank, bool(len(distinct[0].cells))):
                raise UserError(f"the mesh of {name} has cells of another dimension than the first")
        distinct = list(map(_centres, distinct, names)) if domain.centred else distinct
        domain = domain if domain.trained else domain.fitted(distinct, max(map(len, distinct)))
        return Meshes(domain, distinct, np.array(numbers), lengths, counts)

    @staticmethod
    def only(domain: Mesh) -> "Meshes":
        """For data on the training mesh, which need not hold it."""
        return Meshes(
            domain, [domain.own], np.zeros(1, int), [(domain.own.listed(False), domain.own.listed(True))], [1]
        )

    @staticmethod
    def of_space(space: Grid) -> "Meshes | None":
        return Meshes.only(space) if isinstance(space, Mesh) else None

    @cached_property
    def grid(self) -> Mesh:
        """On which all the cases lie in one array."""
        one = len(self.distinct) == 1
        return self.domain.on(self.distinct[0]) if one else self.domain.padded(max(map(len, self.distinct)))

    @cached_property
    def stored(self) -> Mesh:
        """On which the field's arrays are read."""
        return self.domain.padded(max(own[self.on_cells] for own in self.lengths))

    @property
    def longest(self) -> int:
        """Of the results' arrays, which are padded as the points were."""
        return self.grid.size if self.domain.centred else self.stored.size

    def reading(self, source: Source, field: Field) -> "Meshes":
        on_cells = _lies_on_cells(
            next(records(source, field.key)), field, self.lengths[0], self.domain.centred
        )
        return replace(self, on_cells=bool(on_cells))

    def mesh(self, number: int) -> Mesh:
        return self.domain.on(self.distinct[number])

    def places(self, numbers: np.ndarray, device: torch.device) -> Tensor:
        """What a model is told of these meshes, (case, point, channel)."""
        if device not in self._places:
            table = [self.domain.described(one, self.grid.size) for one in self.distinct]
            self._places[device] = torch.stack(table).to(device)
        return self._places[device][torch.from_numpy(numbers).to(device, non_blocking=True)]

    @cached_property
    def _places(self) -> dict[torch.device, Tensor]:
        return {}

    def records(
        self, source: Source, field: Field, labelled: bool, literal: bool = False
    ) -> Iterator[Record]:
        """A field's arrays, each padded with NaN to the longest."""
        for count, record in enumerate(records(source, field.key, labelled, literal)):
            length = self.lengths[min(count, len(self.lengths) - 1)][self.on_cells]
            axis = _point_axis(record, field, length, self.on_cells)
            yield record if axis is None else _padded(record, axis, self.stored.size)

    def filled(self, column: Column) -> Column:
        """Its rows know their meshes, and repeat points where those are shorter than others."""
        numbers, size = self._of_rows(column), self.grid.size
        as_read = not (self.on_cells or self.domain.centred) and {self.stored.size} == set(
            map(len, self.distinct)
        )
        if not (column.selection.scalar or as_read):

            def filled(values: np.ndarray, row: int) -> np.ndarray:
                own = self.distinct[numbers[row]]
                length = 1 + np.flatnonzero(~np.isnan(values).all(1)).max(initial=-1)
                if length > (most := own.listed(self.on_cells)):
                    has = _counted(most, self.on_cells)
                    raise UserError(f"{column.describe(row)} has {length:,} values, but its mesh has {has}")
                gather = partial(own.gathered, on_cells=self.on_cells)
                moved = _as_directions(gather, values, period) if period else gather(values)
                return moved[repeated(own, size)].astype(values.dtype)

            column.averaged = self.on_cells != self.domain.centred
            period = column.averaged and column.layout.field.turn(column.labels.period)
            column.rewrite(filled)
        return self.numbered(column)

    def numbered(self, column: Column) -> Column:
        column.meshes = self._of_rows(column)
        return column

    def of_frames(self, rows: Mapping[Column, np.ndarray]) -> np.ndarray:
        """The mesh of each frame, from each frame's row in each column."""
        placed = [c for c in rows if not c.selection.scalar] or [max(rows, key=len)]
        found = [column.meshes[rows[column]] for column in placed]
        if (found[0] < 0).any():
            raise UserError(
                f"{placed[0].name} has {len(placed[0]):,} cases, but there are {len(self.numbers):,} meshes"
            )
        for column, own in zip(placed, found, strict=True):
            if len(other := np.flatnonzero(own != found[0])):
                one, two = (c.describe(rows[c][other[0]]) for c in (placed[0], column))
                raise UserError(f"{one} and {two} make one case, but are not on one mesh")
        return found[0]

    def _of_rows(self, column: Column) -> np.ndarray:
        """-1 where there is no telling."""
        samples, times = np.array(column.counts).T
        if len(self.distinct) == 1:
            return np.zeros(len(column), int)
        if samples.sum() == len(self.numbers):
            return self.numbers.repeat(times.repeat(samples))
        if len(samples) == len(self.numbers) == len(self.counts):
            return self.numbers.repeat(samples * times)
        if column.selection.scalar:
            return np.full(len(column), -1)
        raise UserError(
            f"{column.name} has {samples.sum():,} cases, but there are {len(self.numbers):,} meshes"
        )


def _as_directions(
    average: Callable[[np.ndarray], np.ndarray], angles: np.ndarray, period: float
) -> np.ndarray:
    """Averages that go the short way round, and are signed only if the angles are."""
    radians = angles * (2 * np.pi / period)
    found = np.arctan2(average(np.sin(radians)), average(np.cos(radians))) * (period / (2 * np.pi))
    return found if (angles < 0).any() else found % period


def is_mesh_file(source: Source) -> bool:
    return isinstance(source, tuple) and source[0].suffix.lower() in READERS


def holds_mesh(source: Source, domain: Mesh) -> bool:
    key = domain.keys[0]
    if is_mesh_file(source) or key is None:
        return is_mesh_file(source)
    if isinstance(source, tuple) and source[0].suffix.lower() == ".npy":
        return files_of(source, key) != source
    try:
        next(records(source, key))
    except UserError:
        return False
    return True


def _stored(source: Source, domain: Mesh, labelled: bool) -> Iterator[list[Stored]]:
    """The cases of each record."""
    if isinstance(source, tuple) and is_mesh_file(source):
        for index in order_of(list(map(str, source))) if labelled else range(len(source)):
            yield [_of_file(source[index])]
        return
    if (key := domain.keys[0]) is None:
        raise UserError(
            f"these are no mesh files, so name their arrays: "
            f'mesh({domain.dimension}, points = "…", cells = "…")'
        )

    def arrays(key: str) -> Iterator[tuple[str, np.ndarray]]:
        for record in records(files_of(source, key) if isinstance(source, tuple) else source, key, labelled):
            with reading(record.name):
                values = record.array.whole()
            if values.ndim not in (2, 3) or not values.size:
                raise UserError(
                    f"{record.name} has shape {values.shape}. A mesh's arrays are "
                    "([case, ]point, coordinate) and ([case, ]cell, corner)"
                )
            values = values if values.shape[-1] <= MOST_CORNERS else values.swapaxes(-1, -2)
            yield record.name, values if values.ndim == 3 else values[None]

    listed = [own for _, own in arrays(domain.keys[1])] if domain.keys[1] else [np.empty((1, 0, 0))]
    for count, (name, points) in enumerate(arrays(key)):
        cells = listed[min(count, len(listed) - 1)]
        if len(cells) not in (1, len(points)) or 1 < len(listed) <= count:
            raise UserError(f"{name} and `{domain.keys[1]}` differ in their numbers of cases")
        names = [f"case {case} of {name}" if len(points) > 1 else name for case in range(len(points))]
        yield [(n, p, [("", c)]) for n, p, c in zip(names, points, itertools.cycle(cells))]


def _of_file(path: Path) -> Stored:
    with open_arrays(path) as arrays, reading(path):
        keys = [key for key in arrays if key.startswith(f"{CELLS}/")]
        return (
            str(path),
            arrays[POINTS].whole()[0],
            [(key.rsplit("/")[-1], arrays[key].whole()) for key in keys],
        )


def _same(one: Stored, other: Stored) -> bool:
    ours, theirs = ([case[1], *(cells for _, cells in case[2])] for case in (one, other))
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _checked(case: Stored, dimension: int) -> Geometry:
    name, points, stored = case
    try:
        points = points[: 1 + np.flatnonzero(~np.isnan(points).all(1)).max(initial=-1)]
        if points.shape[1] == 3 > dimension and len(points) and not np.ptp(points[:, 2]):
            points = points[:, :2]  # Most formats give a flat mesh a third coordinate.
        if points.shape[1] != dimension:
            raise UserError(
                f"its points have {points.shape[1]} coordinates, but the space is mesh({dimension})"
            )
        blocks = [(kind, cells[~(np.isnan(cells) | (cells == -1)).all(1)]) for kind, cells in stored]
        blocks = [(kind or kind_of(cells, dimension), cells) for kind, cells in blocks if len(cells)]
        return Geometry.checked(points, blocks)
    except UserError as error:
        raise UserError(f"the mesh of {name} is broken: {error}") from error


def _centres(nodes: Geometry, name: str) -> Geometry:
    try:
        return Centres(nodes)
    except UserError as error:
        raise UserError(f"the mesh of {name} is broken: {error}") from error


def _counted(count: int, on_cells: bool) -> str:
    return f"{count:,} {CELL if on_cells else POINT}s"


def _lies_on_cells(
    record: Record, field: Field, lengths: tuple[int, int], usual: bool = False
) -> bool | None:
    """By its axis's name, or else by its length. None for parameters."""
    shape, dims, axes = record.array.shape, record.array.dims or (), field.axes
    if axes and "x" not in axes:
        return None
    if POINT in dims or CELL in dims:
        return CELL in dims
    if axes and len(axes) == len(shape):
        shape = (shape[axes.index("x")],)
    elif len(shape) > 1 and not record.grouped and set(shape[1:]) & set(lengths):
        shape = shape[1:]  # There may be as many cases as points.
    return next((on_cells for on_cells in (usual, not usual) if lengths[on_cells] in shape), None)


def _point_axis(record: Record, field: Field, length: int, on_cells: bool) -> int | None:
    """None for parameters."""
    shape, axes, dims = record.array.shape, field.axes, record.array.dims or ()
    if (
        (axes and "x" not in axes)
        or (not axes and not record.grouped and len(shape) < 2 and shape != (length,))
        or max(shape, default=1) == 1
    ):
        return None
    options = (
        [dims.index(name)]
        if (name := CELL if on_cells else POINT) in dims
        else [axes.index("x")]
        if axes and len(axes) == len(shape)
        else range(len(shape))
    )
    if fitting := [axis for axis in options if shape[axis] == length]:
        return fitting[len(fitting) > 1 and not record.grouped]
    if sum(size > 1 for size in shape) == 1 and shape[0] > 1 and not (axes or record.grouped):
        return None
    cure = ". If it holds parameters, say so: axes = [sample, channel]" * (not axes)
    raise UserError(f"{record.name} has shape {shape}, but its mesh has {_counted(length, on_cells)}{cure}")


def _padded(record: Record, axis: int, size: int) -> Record:
    """The points' own coordinate, if any, only numbers them."""
    array = record.array

    def read(index: Index) -> np.ndarray:
        values = np.asarray(array.read((*index[:axis], slice(0, array.shape[axis]), *index[axis + 1 :])))
        widths = [(0, size - array.shape[axis] if own == axis else 0) for own in range(values.ndim)]
        values = np.pad(values.astype(np.result_type(values, np.float32)), widths, constant_values=np.nan)
        return values[(*[slice(None)] * axis, index[axis])]

    def describe() -> Labels:
        axes = {at: one for at, one in array.labels.axes.items() if at != axis}
        return replace(
            array.labels, axes=axes, auxiliary=tuple(x for x in array.labels.auxiliary if axis not in x[0])
        )

    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    own = array.read if shape == array.shape else read
    return replace(record, array=replace(array, shape=shape, read=own, describe=describe))
