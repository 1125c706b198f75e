"""The names, coordinates and units of the results, for the formats that keep them."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.fields.layout import SPACE, Layout
from hsidsl.runtime.fields.stamps import NAMES
from hsidsl.runtime.io import Coordinate, Labels, conversion
from hsidsl.runtime.io.results import Results

Spanning = tuple[tuple[str, ...], Coordinate]  # a further coordinate, with its dimensions


def describe(outputs: Outputs, steps: int | None) -> Results:
    """All but the arrays. `steps` is the length of a rollout."""
    space = [_dimension(outputs, axis) for axis in range(len(outputs.matches))]
    names, coordinates = _channel_names(outputs), {}
    for axis, dim in enumerate(space):
        if coordinate := outputs.coordinate(axis):
            coordinates[dim] = coordinate
    further = [*_of_cases(outputs, steps), *_curvilinear(outputs, space)]
    if len(names) > 1:
        coordinates["channel"] = Coordinate("channel", np.array(names))
        further += _of_channels(outputs)
    coordinates |= {one.name: one for dims, one in further if dims == (one.name,) == ("case",)}

    tail = [*["step"] * bool(steps), *space, *["channel"] * (len(names) > 1)]
    axes = {"samples": ["case", "draw", *tail], "mean": ["case", *tail], "std": ["case", *tail]}
    values = _of_values(outputs)
    labels = {
        key: replace(values, auxiliary=tuple((tuple(map(dims.index, own)), one) for own, one in further))
        for key, dims in axes.items()
    }
    long_name = values.long_name and f"standard deviation of {values.long_name}"
    labels["std"] = replace(labels["std"], standard_name=None, long_name=long_name, difference=True)
    return Results({}, axes | {"refused": ["case"], "reason": ["case"]}, coordinates, labels)


def _dimension(outputs: Outputs, axis: int) -> str:
    """The file's own name, since its first dimension is often y, and xarray aligns by name."""
    if not outputs.grid.regular:
        return outputs.grid.axis_name
    role, leader, coordinate = SPACE[axis], outputs.leader(axis), outputs.coordinate(axis)
    if leader and leader.dims and leader.space[axis]:
        return leader.dims[leader.selection.axes.index(role)]
    named = (
        one.dims[one.axes.index(role)] for one in outputs.target.layouts if one.dims and role in one.axes
    )
    return next(named, coordinate.name if coordinate else role)


def _channel_names(outputs: Outputs) -> list[str]:
    channels, names = [], (channel.name for channel in outputs.target.physical_scales)
    for layout in outputs.target.layouts:
        own = list(itertools.islice(names, layout.channels * (2 if layout.complex else 1)))
        own = ["".join(name.rsplit(".real", 1)) for name in own[::2]] if layout.complex else own
        channels += [own[place] for place in outputs.channel_order(layout)]
    return channels


def _units(outputs: Outputs, layout: Layout) -> str | None:
    trained, given = layout.labels.units if layout.labels else None, outputs.like(layout)
    return (given.labels.units if given else None) or trained


def _of_values(outputs: Outputs) -> Labels:
    layouts = outputs.target.layouts
    units = {_units(outputs, layout) for layout in layouts}
    shared = Labels(units.pop() if len(units) == 1 else None)
    if len(layouts) > 1 or (own := layouts[0].labels) is None:
        return shared
    levels = tuple(replace(level, values=level.values.reshape(())) for level in own.levels)
    return replace(
        shared,
        standard_name=own.standard_name,
        long_name=own.long_name,
        difference=own.difference,
        scalars=levels,
    )


def _of_channels(outputs: Outputs) -> Iterator[Spanning]:
    """Each channel's units if they differ, and its labels if every field has them."""
    layouts = outputs.target.layouts
    units = [_units(outputs, layout) or "" for layout in layouts for _ in range(layout.channels)]
    if len(set(units)) > 1:
        yield ("channel",), Coordinate("channel_units", np.array(units))
    by_field = [_channel_labels(outputs, layout) for layout in layouts]
    for name, first in by_field[0].items():
        if all(name in own and own[name].units == first.units for own in by_field):
            yield ("channel",), replace(first, values=np.concatenate([own[name].values for own in by_field]))


def _channel_labels(outputs: Outputs, layout: Layout) -> dict[str, Coordinate]:
    axes = layout.labels.channels if layout.labels else ()
    places = np.unravel_index(outputs.channel_order(layout), (layout.channels, *(axis.size for axis in axes)))
    labelled = (
        (axis.coordinate, own)
        for axis, own in zip(axes, places[1:], strict=True)
        if axis.coordinate and axis.size > 1
    )
    renamed = {"channel": "channel_label"}
    return {
        one.name: replace(one, name=renamed.get(one.name, one.name), values=one.values[own])
        for one, own in labelled
    }


def _of_cases(outputs: Outputs, steps: int | None) -> Iterator[Spanning]:
    if (inputs := outputs.inputs) is None:
        return
    frames = inputs.frames
    if frames.labels and frames.labels.name != NAMES:
        yield ("case",), frames.labels
    column = max(frames.rows, key=lambda column: len(column.parts))
    if len(column.parts) > 1:
        origins = np.repeat(
            [part.origin for part in column.parts], [p.samples * p.times for p in column.parts]
        )
        yield ("case",), Coordinate("source", origins[frames.rows[column]])
    if (times := frames.times) is None:
        return
    if _looks_ahead(outputs, steps):
        start = replace(times, name="initial_time", role=None, long_name=None)
        yield ("case",), replace(start, standard_name="forecast_reference_time")
    if later := result_times(outputs, steps):
        yield (("case", "step"), later) if steps else (("case",), replace(later, values=later.values[:, 0]))


def result_times(outputs: Outputs, steps: int | None) -> Coordinate | None:
    """(case, step), where the input tells them."""
    if (inputs := outputs.inputs) is None or (times := inputs.frames.times) is None:
        return None
    if not _looks_ahead(outputs, steps):
        return replace(times, values=times.values[:, None])
    if not (clock := inputs.side.clock) or bool(times.calendar) != clock.dated:
        return None
    scale = 1.0 if clock.dated else conversion(clock.units, times.units)[0]
    return replace(times, values=clock.later(times, np.arange(1, 1 + (steps or 1)), scale))


def _looks_ahead(outputs: Outputs, steps: int | None) -> bool:
    assert outputs.inputs
    side, keys = outputs.inputs.side, {layout.field.key for layout in outputs.target.layouts}
    columns = [column for column in outputs.inputs.columns if column.layout.field.key in keys]
    return bool(side.clock or steps or (columns and not side.sparse))


def _curvilinear(outputs: Outputs, space: list[str]) -> Iterator[Spanning]:
    """The input's own latitudes and longitudes, where the results are on all of its points."""
    leader = outputs.leader(0) if space else None
    for coordinate in leader.curvilinear if leader else ():
        if (
            not any(match and match.own for match in outputs.matches)
            and coordinate.values.shape == outputs.grid.shape
        ):
            yield tuple(space), coordinate
