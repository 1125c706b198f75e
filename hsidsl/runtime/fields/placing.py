"""Where the training data's files put a grid's points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields.layout import SPACE, Layout, first_layout
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.fields.settings import Field
from hsidsl.runtime.io import Coordinate
from hsidsl.runtime.io.conventions import role_by_name


def coordinates_of(layouts: Sequence[Layout], grid: Grid) -> list[Coordinate | None]:
    """For each axis, the first of these fields' that does more than number the points."""
    spaces = [layout.labels.space for layout in layouts if layout.labels and not layout.field.space]
    if not (grid.regular and grid.array_shape):
        return [None] * grid.ndim
    return [next((own[i] for own in spaces if _measures(own[i])), None) for i in range(grid.ndim)]


def layout_on(grid: Grid, field: Field, record: Record, lagged: bool) -> Layout:
    """On a globe, the labels say which axis is which, and a column that repeats the first is left out."""
    dims, labels = record.array.dims or (), record.labels.axes
    found = {role_by_name(dim): at for at, dim in enumerate(dims)} | {c.role: at for at, c in labels.items()}
    if not grid.roles or not set(grid.roles) <= set(found):
        return first_layout(field, record, grid.array_shape, lagged)
    north, east = (found[role] for role in grid.roles)
    rows, columns = record.array.shape[north], record.array.shape[east]
    # A spec that counts that column is refused later, with the cure.
    if east in labels and not field.slice and columns != grid.shape[1] and _repeats(labels[east].values):
        field = replace(field, slice=((0, rows), (0, columns - 1)))
    if field.axes is None and east < north:
        stride = field.stride[::-1] if isinstance(field.stride, tuple) else field.stride
        as_stored = replace(field, stride=stride, slice=field.slice and field.slice[::-1])
        axes = first_layout(as_stored, record, grid.shape[::-1], lagged).axes
    else:
        axes = field.axes or ()
    if len(axes) == len(record.array.shape) and (axes[north], axes[east]) == ("y", "x"):
        swapped = dict(zip(SPACE, SPACE[1::-1], strict=False))
        field = replace(field, axes=tuple(swapped.get(axis, axis) for axis in axes))
    return first_layout(field, record, grid.array_shape, lagged)


def _measures(coordinate: Coordinate | None) -> bool:
    if coordinate is None or coordinate.is_text or not np.isfinite(coordinate.values).all():
        return False
    values = coordinate.values
    return bool(coordinate.units) or not (values[0] in (0, 1) and (np.diff(values) == 1).all())


def _repeats(longitudes: np.ndarray) -> bool:
    turned = abs(np.unwrap(longitudes.astype(float), period=360)[-1] - longitudes[0])
    return bool(abs(turned / 360 - 1) * len(longitudes) < 0.1)
