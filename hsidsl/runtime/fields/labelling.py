"""Taking a field's labels from its training data."""

from dataclasses import replace

import numpy as np

from hsidsl.runtime.domains import Axis
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import curvilinear
from hsidsl.runtime.fields.coordinates import is_count, runs_one_way, same_points, taken
from hsidsl.runtime.fields.labels import ChannelAxis, FieldLabels
from hsidsl.runtime.fields.layout import SPACE, Layout, Selection, select, stored_sizes
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.fields.timeline import JITTER
from hsidsl.runtime.io import Coordinate, conversion


def labelled(layout: Layout, record: Record, other: Layout | None) -> Layout:
    """With its first record's labels. `other` is a field from other files, whose points it is to be on."""
    if other and other.labels and layout.field.axes is None:
        layout = _turned_like(layout, record, other.labels)
    selection, given, dims = select(layout, layout.axes, record, crop=True), record.labels, record.array.dims
    space = [kept_coordinate(record, selection, role) for role in SPACE[: selection.ndim]]
    space = [one if one and _places_points(one) else None for one in space]
    space = [
        one or uneven_positions(record, selection, role) for one, role in zip(space, SPACE, strict=False)
    ]
    turned = False
    if other and other.labels:
        cut = bool(layout.field.slice or other.field.slice)
        wanted = [
            _points_for(own, theirs, cut) for own, theirs in zip(space, other.labels.space, strict=True)
        ]
        space, turned = wanted, wanted != space
    channels = tuple(
        ChannelAxis(size, dims[at] if dims else None, _naming_channels(given.axes.get(at)))
        for at, (role, size) in enumerate(zip(layout.axes, record.array.shape, strict=True))
        if role == "channel"
    )
    labels = FieldLabels(
        given.units,
        given.standard_name,
        given.long_name,
        given.difference,
        tuple(space),
        channels,
        () if turned else curvilinear.corners(record, selection),
        runs_backwards(record, selection),
        window_of(record, selection),
        levels_of(record, selection),
        given.period,
        given.column_units,
    )
    return replace(layout, labels=labels)


def agreed(labels: FieldLabels, record: Record, selection: Selection) -> FieldLabels:
    """Less what a further record of the training data has otherwise."""
    window, levels = labels.window and window_of(record, selection), levels_of(record, selection)
    return replace(
        labels,
        window=labels.window if labels.window and window and same_window(labels.window, window) else None,
        levels=tuple(level for level in labels.levels if level in levels),
    )


def kept_coordinate(record: Record, selection: Selection, role: str) -> Coordinate | None:
    at = selection.axes.index(role) if role in selection.axes else -1
    return taken(record.labels.axes[at], selection.ranges[at]) if at in record.labels.axes else None


def uneven_positions(record: Record, selection: Selection, role: str) -> Coordinate | None:
    """For a file that names no axes, such as a .npz: a vector beside the array, if it can be no other axis's.

    Even ones say nothing that the spec does not.
    """
    if role not in selection.axes or (at := selection.axes.index(role)) in record.labels.axes:
        return None
    size = record.array.shape[at]
    found = [one for one in record.positions() if len(one.values) == size and runs_one_way(one.values)]
    alike = sum(
        n == size and axis != "channel" for n, axis in zip(record.array.shape, selection.axes, strict=True)
    )
    if len(found) < alike or not all(np.allclose(one.values, found[0].values) for one in found):
        return None
    own = taken(next((one for one in found if one.name == role), found[0]), selection.ranges[at])
    return own if Axis(len(own.values)).stretched(own.values).places else None


def levels_of(record: Record, selection: Selection) -> tuple[Coordinate, ...]:
    """A level is the same label whether it is a scalar or an axis of one entry."""
    given = record.labels
    single = (
        one for at, one in given.axes.items() if selection.axes[at] == "channel" and one.values.size == 1
    )
    named = [one for one in single if one.role == "Z" or (one.is_text and one.role is None)]
    heights = [one for one in given.scalars if one.role == "Z"]
    return tuple(replace(one, values=one.values.ravel()) for one in (*heights, *named))


def window_of(record: Record, selection: Selection) -> Coordinate | None:
    times = None if selection.series else kept_coordinate(record, selection, "time")
    if times is None or times.is_text or len(times.values) < 2 or not np.isfinite(times.values).all():
        return None
    since = np.sort(times.values.astype(float)) - times.values.min()
    return Coordinate(times.name, since, "s" if times.calendar else times.units)


def same_window(trained: Coordinate, given: Coordinate) -> bool:
    try:
        steps = np.diff(given.values) * conversion(given.units, trained.units)[0]
    except UserError:
        return False
    return len(given.values) == len(trained.values) and np.allclose(steps, np.diff(trained.values), JITTER, 0)


def runs_backwards(record: Record, selection: Selection) -> bool:
    times = record.labels.axes.get(selection.axes.index("time")) if "time" in selection.axes else None
    return times is not None and not times.is_text and bool(times.values[-1] < times.values[0])


def is_same_axis(one: Coordinate, other: Coordinate) -> bool:
    return one.name == other.name or (one.role is not None and one.role == other.role)


def _places_points(coordinate: Coordinate) -> bool:
    """Where time is an axis of the space, every case has dates of its own."""
    return not coordinate.calendar and len(np.unique(coordinate.values)) == len(coordinate.values)


def _naming_channels(coordinate: Coordinate | None) -> Coordinate | None:
    """Every case has dates and members of its own, so they name no channel."""
    return None if coordinate is None or coordinate.role in ("T", "member") else coordinate


def _turned_like(layout: Layout, record: Record, other: FieldLabels) -> Layout:
    """On a square grid, only the labels tell that one file is the other's transpose."""
    axes = list(layout.axes)
    for at, own in record.labels.axes.items():
        roles = [
            r for r, theirs in zip(SPACE, other.space, strict=False) if theirs and is_same_axis(own, theirs)
        ]
        if axes[at] in SPACE and len(roles) == 1:
            axes[at] = roles[0]
    stored = stored_sizes(tuple(axes), record.array.shape, len(layout.stored))
    fits = sorted(axes) == sorted(layout.axes) and stored == layout.stored
    return replace(layout, axes=tuple(axes)) if fits else layout


def _points_for(own: Coordinate | None, theirs: Coordinate | None, cut: bool) -> Coordinate | None:
    """A field stays on points of its own if they are staggered, or were chosen by a `slice`."""
    if not (own and theirs and is_same_axis(own, theirs)) or (is_count(own) and is_count(theirs)):
        return own
    try:
        if same_points(theirs, own):
            return replace(own, values=theirs.values, units=theirs.units)
        if cut or same_points(theirs, own, staggered=True):
            opposed = not own.is_text and (np.diff(own.values[:2]) * np.diff(theirs.values[:2]) < 0).all()
            return replace(own, values=own.values[::-1]) if opposed and not cut else own
    except UserError:
        pass  # Reading the field on the other's points will name the fault.
    return replace(own, values=theirs.values, units=theirs.units)
