"""Bringing a labelled array to the points, channels and units that its field had in training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import curvilinear
from hsidsl.runtime.fields.axis_maps import AxisMap, along_each, move
from hsidsl.runtime.fields.coordinates import Match, extent, find_labels, is_count, match_axis
from hsidsl.runtime.fields.labelling import levels_of, runs_backwards, same_window, window_of
from hsidsl.runtime.fields.labels import ChannelAxis, FieldLabels
from hsidsl.runtime.fields.layout import SPACE, Layout, Selection
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.io import Coordinate, Labels, conversion


@dataclass(frozen=True)
class Alignment:
    """What to read of one array, and the map to apply to each block (frame, *grid, channel) of that."""

    selection: Selection
    matches: tuple[Match | None, ...]  # for each axis of the space; None where it is taken by position
    maps: tuple[AxisMap | None, ...]
    channels: np.ndarray  # where each of the field's channels is among those read
    scale: float = 1.0
    offset: float = 0.0
    sparse: bool = False
    period: float = 0.0  # of an angle, in the array's own units
    by_column: np.ndarray | None = None  # scales and offsets, (2, channel), for a table of mixed units

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(m.size if m else size for m, size in zip_longest(self.matches, self.selection.grid))

    @property
    def interpolates(self) -> bool:
        return not self.sparse and any(one and one.then for one in self.maps)

    def __call__(self, block: np.ndarray) -> np.ndarray:
        block = AxisMap(self.channels)(block, -1)
        moved = move(block, self.maps, self.period, self.sparse)
        if self.by_column is not None:
            moved = moved * self.by_column[0] + self.by_column[1]
        if (self.scale, self.offset) != (1, 0):
            moved = moved.astype(np.result_type(moved, float)) * self.scale + self.offset
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(moved, block.dtype)


def by_position(selection: Selection) -> Alignment:
    nothing = (None,) * selection.ndim
    return Alignment(selection, nothing, nothing, np.arange(selection.shape[-1]))


def align(
    layout: Layout,
    record: Record,
    selection: Selection,
    grid: Grid,
    sizes: Sequence[int | None],
    sparse: bool = False,
) -> Alignment:
    """`selection` is the reading by position. `sizes` fixes the resolution along the axes that have one."""
    labels, given = layout.labels, record.labels
    if labels is None:
        return by_position(selection)
    ranges, matches, maps = list(selection.ranges), [], []
    with _naming(record):
        scale, offset = conversion(given.units, labels.units, labels.difference or given.difference)
        for i, (role, trained) in enumerate(zip(SPACE, labels.space, strict=False)):
            at = selection.axes.index(role) if role in selection.axes else -1
            own, match, entering = given.axes.get(at), None, None
            if trained and own and not _merely_counts(trained, own, layout.stored[i]):
                # An array of the training file's size gets its stride, whatever else its points could be.
                size = sizes[i] or (grid.shape[i] if len(own.values) == layout.stored[i] else None)
                match = match_axis(trained, own, grid.axes[i], size, sparse)
                ranges[at], entering = match.entering.narrowed()
            matches.append(match)
            maps.append(entering)
        selection, channels = _channels(labels, record, replace(selection, ranges=tuple(ranges)))
        period, by_column = period_in(given.units, layout), _by_column(labels, given, selection, channels)
        found = Alignment(
            selection, tuple(matches), tuple(maps), channels, scale, offset, sparse, period, by_column
        )
        return _turned(found, labels, record) if labels.corners else found


def period_in(units: str | None, layout: Layout) -> float:
    """A full turn, if the field is an angle, and otherwise 0."""
    trained, period = (layout.labels.units, layout.labels.period) if layout.labels else (None, None)
    turn = layout.field.turn(period)
    return turn / conversion(units, trained)[0] if turn else 0.0


def refuse_other_circumstances(layout: Layout, record: Record, selection: Selection) -> None:
    """For new data: the labels that training found the same in every file, and so never learnt to vary."""
    if (labels := layout.labels) is None:
        return
    with _naming(record):
        given = {level.name: level for level in levels_of(record, selection)}
        for level in labels.levels:
            if level.name in given:
                find_labels(level, given[level.name])
        trained, window = labels.window, window_of(record, selection)
        if trained and window and not same_window(trained, window):
            raise UserError(f"its times run {extent(window)} after the first, and not {extent(trained)}")


@contextmanager
def _naming(record: Record) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{record.name} does not match the training data: {error}") from error


def _by_column(
    labels: FieldLabels, given: Labels, selection: Selection, channels: np.ndarray
) -> np.ndarray | None:
    if not (labels.column_units or given.column_units):
        return None
    count = selection.shape[-1]
    own, trained = given.column_units or (given.units,) * count, labels.column_units
    trained = trained or (labels.units,) * len(channels)
    if len(own) == count and len(trained) == len(channels):
        pairs = zip(channels, trained, strict=True)
        return np.array([conversion(own[at], units, labels.difference) for at, units in pairs]).T
    if len({*given.column_units} - {None}) > 1:
        raise UserError("its columns are the points of one field, but their units differ")
    return None


def _merely_counts(trained: Coordinate, given: Coordinate, stored: int) -> bool:
    """Numbers for the points say where they are only when they are shuffled or cut."""
    if not is_count(given) or trained.is_text or trained.units or (trained.values % 1).any():
        return False
    if len(given.values) != stored and is_count(trained):
        raise UserError(
            f"`{given.name}` numbers {len(given.values)} points, and training had {stored}. That may be "
            "another region. If it is the same one at another resolution, drop the coordinate"
        )
    return (
        len(given.values) == stored
        and bool((np.diff(trained.values) > 0).all())
        and trained.values[-1] <= stored
    )


def _channels(labels: FieldLabels, record: Record, selection: Selection) -> tuple[Selection, np.ndarray]:
    """A block's channels are its times, if they are no series, and then the file's channel axes."""
    axes, shape = selection.axes, record.array.shape
    times = np.arange(1 if selection.series else selection.size("time"))
    if "time" in axes and not selection.series and runs_backwards(record, selection) != labels.backwards:
        at, ranges = axes.index("time"), list(selection.ranges)
        if at in record.labels.axes:
            ranges[at] = range(shape[at])[::-1][slice(ranges[at].start, ranges[at].stop, ranges[at].step)][
                ::-1
            ]
            selection, times = replace(selection, ranges=tuple(ranges)), times[::-1]
    own = [at for at, role in enumerate(axes) if role == "channel"]
    entries = np.arange(selection.shape[-1]).reshape(len(times), *(shape[at] for at in own))[times]
    pairs = _paired(labels.channels, own, record)
    if pairs is None:
        return selection, entries.ravel()
    for at, trained in pairs.items():
        given = record.labels.axes.get(at)
        if given and given.role == "T" and trained.coordinate and trained.size > 1:
            raise UserError(f"it has no axis for the {trained.size} entries of `{trained.coordinate.name}`")
        single = shape[at] == trained.size == 1  # It may differ from file to file, as a member does.
        if (
            given
            and trained.coordinate
            and not single
            and not (is_count(given) and is_count(trained.coordinate))
        ):
            entries = entries.take(find_labels(trained.coordinate, given), 1 + own.index(at))
    order = [*pairs, *(at for at in own if at not in pairs)]
    return selection, entries.transpose(0, *(1 + own.index(at) for at in order)).ravel()


def _paired(trained: Sequence[ChannelAxis], own: list[int], record: Record) -> dict[int, ChannelAxis] | None:
    """The array's axis for each channel axis of training: by name, or else in order. None if they differ."""
    dims, shape = record.array.dims or (), record.array.shape
    named = {dims[at]: at for at in own if dims}
    trained = [one for one in trained if one.size > 1 or one.dim in named]
    rest = [at for at in own if shape[at] > 1 and not (dims and any(one.dim == dims[at] for one in trained))]
    if len(rest) != sum(one.dim not in named for one in trained):
        return None
    return {named[one.dim] if one.dim in named else rest.pop(0): one for one in trained}


def _turned(found: Alignment, labels: FieldLabels, record: Record) -> Alignment:
    """A curvilinear grid's axes may have no coordinates of their own, and still run the other way."""
    places = {
        name: along_each(x, found.maps) for name, x in curvilinear.places(record, found.selection).items()
    }
    free = [i for i, match in enumerate(found.matches) if match is None]
    matches, maps = list(found.matches), list(found.maps)
    for i in curvilinear.reversed_axes(labels.corners, places, free):
        size = found.selection.grid[i]
        maps[i] = back = AxisMap(np.arange(size)[::-1])
        matches[i] = Match(size, back, None, back)
    return replace(found, matches=tuple(matches), maps=tuple(maps))
