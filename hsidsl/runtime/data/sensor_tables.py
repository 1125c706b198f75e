"""Readings that are listed by sensor, and not laid out on a grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hsidsl.runtime.domains import nearest
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.alignment import Alignment
from hsidsl.runtime.fields.axis_maps import AxisMap, Line
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.coordinates import in_units_of, is_count
from hsidsl.runtime.fields.labelling import is_same_axis
from hsidsl.runtime.fields.layout import SPACE, Layout
from hsidsl.runtime.fields.reading import first_time, read_new
from hsidsl.runtime.fields.records import Record, Source, records
from hsidsl.runtime.fields.sensors import FixedSensors
from hsidsl.runtime.io import Coordinate


def read_tables(sources: Sequence[Source], side: FieldSet) -> list[Column] | None:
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

    def in_order(found: Alignment, record: Record) -> Alignment:
        found, axes = first_time(found, record), found.selection.axes
        order = _order(fixed, side, record, axes.index("x")) if fixed and "x" in axes else None
        return found if order is None else replace(found, maps=(AxisMap(order),))

    columns = read_new(sources, layouts, grid, adjust=in_order)
    if fixed:
        return columns
    if any(column.gappy or any(column.blank) for column in columns):
        return None
    raise UserError(
        f"{columns[0].name} seems to list {count} readings a case, but not where they were taken. Put them "
        f"in an array (case, {', '.join(map(str, side.grid.shape))}), with NaN at the points not read"
    )


def _order(sensors: FixedSensors, side: FieldSet, record: Record, at: int) -> np.ndarray | None:
    """Each sensor's entry in a table that says where its readings were taken, and else None."""
    from scipy.optimize import linear_sum_assignment

    if not side.grid.regular:
        return None
    labels = record.labels
    offered = [one for axes, one in labels.auxiliary if axes == (at,)] + [
        *filter(None, [labels.axes.get(at)])
    ]
    offered = [one for one in offered if not (one.is_text or is_count(one))]
    apart = []
    along = side.grid.along_axes(torch.tensor(sensors.positions, dtype=torch.float64))
    for i, (axis, positions) in enumerate(zip(side.grid.axes, along.T, strict=True)):
        trained = side.coordinate(i) or Coordinate(SPACE[i], axis.coordinates().numpy())
        given = next((one for one in offered if is_same_axis(one, trained)), None)
        if given is None or trained.is_text:
            return None
        line = Line(
            trained.values.astype(float),
            360 if trained.role == "longitude" else None,
            poles=trained.role == "latitude",
        )
        values = in_units_of(trained, given)
        cells = abs(nearest(axis, positions).numpy()[:, None] - line.nearest(values))
        cells = np.minimum(cells, axis.size - cells) if axis.periodic else cells
        apart.append(np.where(line.covers(values) | axis.periodic, cells, axis.size))
    # Whoever wrote the table may have rounded a position the other way.
    distances = np.max(apart, 0)
    order = linear_sum_assignment(np.where(distances > 1, distances.size, distances))[1]
    if (absent := np.flatnonzero(distances[np.arange(len(order)), order] > 1)).size:
        raise UserError(f"{record.name} has no reading at the sensor {list(sensors.positions[absent[0]])}")
    return order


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
