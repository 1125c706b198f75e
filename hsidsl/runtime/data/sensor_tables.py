"""Readings that are listed by sensor, and not laid out on a grid."""

from collections.abc import Sequence
from dataclasses import replace

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Side
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.layout import Layout
from hsidsl.runtime.fields.reading import first_time, read_new
from hsidsl.runtime.fields.records import Source, records
from hsidsl.runtime.fields.sensors import FixedSensors


def read_tables(sources: Sequence[Source], side: Side) -> list[Column] | None:
    """The fields, if they are given as (case, sensor, channel). The sensors then lie along x."""
    fixed = side.observation if isinstance(side.observation, FixedSensors) else None
    if side.readings is None or (fixed and fixed.stride):
        return None
    count = len(fixed.positions) if fixed else side.readings
    grid, layouts = side.grid.resized((count, *[1] * (side.grid.ndim - 1))), list(side.layouts)
    for i, layout in enumerate(side.layouts):
        if any(layout.stored):
            shape = next(records(sources[i], layout.field.key)).array.shape
            if not _holds(shape, (count,), layout.channels) or _holds(
                shape, side.grid.shape, layout.channels
            ):
                return None
            layouts[i] = _as_table(layout, count)
    columns = read_new(sources, layouts, grid, narrow=first_time)
    if fixed:
        return columns
    if any(column.gappy or any(column.blank) for column in columns):
        return None
    raise UserError(
        f"{columns[0].name} seems to list {count} readings a case, but not where they were taken. Put them "
        f"in an array (case, {', '.join(map(str, side.grid.shape))}), with NaN at the points not read"
    )


def _holds(shape: tuple[int, ...], points: tuple[int, ...], channels: int) -> bool:
    """With or without the axis of cases, and that of channels if there is only one."""
    return any(row in (shape, shape[1:]) for row in [(*points, channels), *[points] * (channels == 1)])


def _as_table(layout: Layout, count: int) -> Layout:
    others = len(layout.stored) - 1
    return replace(
        layout,
        field=replace(layout.field, time=None, stride=None, slice=None),
        axes=("sample", "x", *["channel"] * (layout.channels > 1)),
        stored=(count, *[0] * others),
        series=False,
        dims=None,
        labels=layout.labels and replace(layout.labels, space=(None,) * (1 + others), corners=()),
    )
