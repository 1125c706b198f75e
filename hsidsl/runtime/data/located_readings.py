"""Readings from a table with a row for each: its case, where it was taken, and its values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hsidsl.runtime.console import note
from hsidsl.runtime.domains import Axis
from hsidsl.runtime.domains.axis import nearest
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.alignment import period_in
from hsidsl.runtime.fields.axis_maps import Line
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.coordinates import in_units_of
from hsidsl.runtime.fields.flags import Flags
from hsidsl.runtime.fields.layout import SPACE, Layout
from hsidsl.runtime.fields.reading import read_new
from hsidsl.runtime.fields.records import Source, unknown_key
from hsidsl.runtime.io import Array, Coordinate, Labels, open_arrays, reading
from hsidsl.runtime.io.arrays import Index
from hsidsl.runtime.io.conventions import role_by_name
from hsidsl.runtime.io.formats import is_table
from hsidsl.runtime.io.rows import CASE
from hsidsl.runtime.io.tables import Table

VALUE = "value"  # the column of a lone field, whose own name may be that of a coordinate
HORIZONTAL, INSTRUMENTS = ("latitude", "longitude", "X", "Y"), ("sensor", "station")
Place = tuple[str, Coordinate | None]  # a column, and the training coordinate that it is measured like


def read_located(sources: Sequence[Source], side: FieldSet) -> list[Column] | None:
    """The fields on the training grid, if the input is a table that has a column for each of its axes."""
    files = sources[0]
    if not (side.sparse and side.grid.regular and isinstance(files, tuple) and is_table(files[0])):
        return None
    with open_arrays(files[0]) as table, reading(files[0]):
        if not (isinstance(table, Table) and (places := _places(table, side))):
            return None
        if len(files) > 1:
            raise UserError(f"{files[0]} lists readings by position. Join such tables, with a column `case`")
        indices = [_indices(table, *place, axis) for place, axis in zip(places, side.grid.axes, strict=True)]
        inside = np.min(indices, 0) >= 0
        if not inside.all():
            line = table.rows.lines[~inside][0]
            if not inside.any():
                raise UserError(f"no reading in {table.where} lies in the region of the training data")
            note(f"{(~inside).sum():,} readings lie outside the trained region, the first on line {line}")
        points = np.where(inside, np.ravel_multi_index(indices, side.grid.shape, "clip"), -1)
        cases, label = _cases(table)
        positions = [name for name, _ in places]
        arrays = {
            layout.field.key: _array(table, layout, side, positions, cases, points, label)
            for layout in side.layouts
        }
    layouts = [_plain(layout, side.grid.shape) for layout in side.layouts]
    return read_new([arrays] * len(layouts), layouts, side.grid, sparse=True)


def _places(table: Table, side: FieldSet) -> list[Place] | None:
    """The training file's own names come first, since its first axis is often the one that it calls y."""
    layout = next(layout for layout in side.layouts if any(layout.stored))
    roles, dims = SPACE[: side.grid.ndim], dict(zip(layout.axes, layout.dims or (), strict=False))
    named: list[Place] = []
    for role, trained in zip(roles, layout.labels.space if layout.labels else [None] * 3, strict=False):
        trained = side.coordinate(SPACE.index(role)) if side.grid.roles else trained
        trained = None if trained and trained.is_text else trained
        found = [name for name in table.columns if name in (dims.get(role), trained and trained.name)]
        found += [
            name for name in table.columns if trained and trained.role and role_by_name(name) == trained.role
        ]
        named += [(name, trained) for name in found[:1]]
    if len({name for name, _ in named}) == len(roles):
        return named
    if set(roles) <= set(table.columns):
        return [(role, side.coordinate(i) if side.grid.roles else None) for i, role in enumerate(roles)]
    others = [name for name in table.variables if name not in (one.field.key for one in side.layouts)]
    if placed := [name for name in others if role_by_name(name) in HORIZONTAL or name.lower() in INSTRUMENTS]:
        raise UserError(
            f"{table.where} has {', '.join(placed)}, which cannot place its readings on the training grid. "
            f"Give the columns {', '.join(roles)}, in the space's lengths"
        )
    return None


def _indices(table: Table, name: str, trained: Coordinate | None, axis: Axis) -> np.ndarray:
    """Each row's nearest point along one axis, or -1 if it is outside the training data's coordinate."""
    values = table.column(name)
    if np.isnan(values).any():
        raise UserError(f"line {table.rows.lines[np.isnan(values)][0]} of {table.where} has no `{name}`")
    if trained:
        values = in_units_of(trained, Coordinate(name, values, table[name].labels.units))
        known, period = trained.values.astype(float), 360.0 if trained.role == "longitude" else None
        if axis.periodic and not period:
            period = np.ptp(known) * axis.size / (axis.size - 1)
        line = Line(
            np.unwrap(known, period=360) if trained.role == "longitude" else known,
            period,
            poles=trained.role == "latitude",
        )
        return np.where(line.covers(values), line.nearest(values), -1)
    if (outside := abs(values / axis.length - 0.5) > 0.5 + 1e-9).any():
        raise UserError(
            f"`{name}` is {values[outside][0]:g} on line {table.rows.lines[outside][0]} of {table.where}, "
            f"outside the space, whose side runs from 0 to {axis.length:g}"
        )
    return nearest(axis, torch.from_numpy(values)).numpy()


def _cases(table: Table) -> tuple[np.ndarray, Coordinate | None]:
    """Each row's case, counted in order of appearance, and what the cases are called."""
    names = [name for name in table.variables if CASE.fullmatch(name) and name not in ("id", "index")]
    names += [name for name in table.variables if role_by_name(name) == "T"]
    if not names:
        return np.zeros(len(table.rows.lines), int), None
    codes = np.stack([np.unique(table.column(name), return_inverse=True)[1] for name in names], 1)
    _, first, cases = np.unique(codes, return_index=True, return_inverse=True, axis=0)
    label = table.coordinate(names[0]) if len(names) == 1 else None
    return first.argsort().argsort()[cases.ravel()], label and replace(
        label, values=label.values[np.sort(first)]
    )


def _array(
    table: Table,
    layout: Layout,
    side: FieldSet,
    positions: list[str],
    cases: np.ndarray,
    points: np.ndarray,
    label: Coordinate | None,
) -> Array:
    """Of shape (case, *grid, channel), made only where it is read. Readings at one point are averaged."""
    key, spread = layout.field.key, any(layout.stored)
    lone = spread and sum(any(one.stored) for one in side.layouts) == 1
    found = (key not in positions and table.matching(key)) or (lone and table.matching(VALUE))
    if not found:
        if key in positions:
            raise UserError(f"`{key}` in {table.where} is a position: call the readings' column `{VALUE}`")
        raise unknown_key(key, str(table.where), table)
    column, name = table[found[0]], f"`{found[0]}` in {table.where}"
    # Flags go before readings are averaged, after which they could not be seen.
    flags = Flags(layout.field.fill, layout.flags)
    values = flags.clean(column.whole().reshape(len(cases), -1), column, name)
    flags.settle()
    if values.shape[1] != layout.channels:
        raise UserError(f"{name} needs {layout.channels} columns, one a channel: {key}_1, {key}_2 and so on")
    grid = side.grid.shape if spread else ()
    if not spread:
        _refuse_varying(values, cases, name)
        points = np.zeros_like(points)
    if period := period_in(column.labels.units, layout):
        values = np.exp(2j * np.pi * values / period)  # Angles are averaged as directions.
    order = np.flatnonzero(points >= 0)
    order = order[cases[order].argsort(kind="stable")]
    starts = np.searchsorted(cases[order], np.arange(cases.max() + 2))

    def read(index: Index) -> np.ndarray:
        first, stop, step = index[0].indices(len(starts) - 1)
        rows = order[starts[first] : starts[stop]]
        shape = (stop - first, side.grid.size if spread else 1, layout.channels)
        sums, counts = np.zeros(shape, np.result_type(values, float)), np.zeros(shape)
        np.add.at(
            sums,
            (cases[rows] - first, points[rows]),
            np.nan_to_num(values[rows], posinf=np.inf, neginf=-np.inf),
        )
        np.add.at(counts, (cases[rows] - first, points[rows]), ~np.isnan(values[rows]))
        means = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
        means = np.angle(means) * period / (2 * np.pi) % period if period else means
        return means.reshape(-1, *grid, layout.channels)[(slice(None, None, step), *index[1:])]

    labels = Labels(column.labels.units, axes={0: label} if label else {})
    return Array((len(starts) - 1, *grid, layout.channels), read, describe=lambda: labels)


def _refuse_varying(values: np.ndarray, cases: np.ndarray, name: str) -> None:
    low, high = np.full((2, cases.max() + 1, values.shape[1]), np.nan)
    np.fmin.at(low, cases, values)
    np.fmax.at(high, cases, values)
    if (differing := (low < high).any(1)).any():
        raise UserError(f"{name} is a parameter, but differs between the rows of case {differing.argmax()}")


def _plain(layout: Layout, grid: tuple[int, ...]) -> Layout:
    space = SPACE[: len(grid)] if any(layout.stored) else ()
    labels = layout.labels and replace(
        layout.labels, space=(None,) * len(grid), corners=(), channels=(), window=None
    )
    return replace(
        layout,
        field=replace(layout.field, time=None, stride=None, slice=None),
        axes=("sample", *space, "channel"),
        stored=grid if space else layout.stored,
        series=False,
        dims=None,
        labels=labels,
    )
