"""Lining up fields that vary with the sample, with time, with the file, or not at all."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.coordinates import taken
from hsidsl.runtime.fields.pairing import partners
from hsidsl.runtime.fields.stamps import NAMES, row_labels, row_times
from hsidsl.runtime.io import Coordinate


@dataclass(frozen=True)
class Frames:
    """A frame is one sample at one time. Without a lag, every frame is a sample of its own."""

    sample: np.ndarray  # of each frame, ascending
    rows: dict[Column, np.ndarray]  # each frame's row in each column
    absent: np.ndarray  # frames that are not to be used, whose rows mean nothing
    labels: Coordinate | None = None  # of each frame's sample
    times: Coordinate | None = None
    unmatched: dict[Column, np.ndarray] = field(default_factory=dict)  # the frames that it has no row for

    def __len__(self) -> int:
        return len(self.sample)

    def blank(self, columns: Sequence[Column]) -> np.ndarray:
        """Frames in which one of these fields has no value at all."""
        lacking = [self.unmatched[column] for column in columns if column in self.unmatched]
        return np.any([self.absent, *lacking, *(np.array(c.blank)[self.rows[c]] for c in columns)], axis=0)

    def taken(self, order: np.ndarray) -> "Frames":
        """These frames, which keep each sample's together."""
        sample = np.r_[0, (np.diff(self.sample[order]) != 0).cumsum()]
        rows, unmatched = (
            {column: own[order] for column, own in by.items()} for by in (self.rows, self.unmatched)
        )
        labels, times = (own and taken(own, order) for own in (self.labels, self.times))
        return Frames(sample, rows, self.absent[order], labels, times, unmatched)


def line_up(columns: Sequence[Column], lagged: bool) -> Frames:
    """Fields from the same files pair by position, and others by their labels if those can tell."""
    groups = _by_source(columns)
    if len(groups) == 1:
        return _by_position(columns, lagged)
    apart = [_by_position(group, lagged) for group in groups]
    leading = max(apart, key=len)
    rows: dict[Column, np.ndarray] = {}
    unmatched: dict[Column, np.ndarray] = {}
    for other in apart:
        if other is not leading and (found := _partners(leading, other, lagged)) is not None:
            rows |= {column: own[found] for column, own in other.rows.items()}
            unmatched |= dict.fromkeys(other.rows, found < 0)
    frames = _by_position([column for column in columns if column not in rows], lagged)
    if rows and len(frames) != len(leading):
        return _by_position(columns, lagged)
    return replace(frames, rows=frames.rows | rows, unmatched=unmatched)


def _by_source(columns: Sequence[Column]) -> list[list[Column]]:
    groups: dict[object, list[Column]] = {}
    for column in columns:
        # Arrays in memory bring their own labels each.
        groups.setdefault(column.source if isinstance(column.source, tuple) else column, []).append(column)
    return list(groups.values())


def _partners(leading: Frames, other: Frames, lagged: bool) -> np.ndarray | None:
    # Where the spec picks times by index, it has said which pair.
    picked = any(c.layout.field.time is not None for frames in (leading, other) for c in frames.rows)
    ours, theirs = ((frames.labels, None if picked else frames.times) for frames in (leading, other))
    moving = lagged and any(column.selection.series for column in other.rows)
    if moving and not (ours[1] and theirs[1]) and len(leading) != len(other):
        return None
    try:
        return partners(ours, theirs, lagged) if len(other) > 1 else None
    except UserError as error:
        one, two = (next(iter(frames.rows)).name for frames in (leading, other))
        raise UserError(f"{one} and {two} do not pair up: {error}") from error


def _by_position(columns: Sequence[Column], lagged: bool) -> Frames:
    counts = {column: np.array(_counts(column, lagged)) for column in columns}
    longest = max(columns, key=lambda column: counts[column][:, 0].sum())
    samples = {column: _samples(column, longest, counts, lagged) for column in columns}
    lengths = {column: np.repeat(counts[column][:, 1], counts[column][:, 0]) for column in columns}
    times = np.max([lengths[column][samples[column]] for column in columns], axis=0)
    sample = np.repeat(np.arange(len(times)), times)
    time = np.arange(len(sample)) - (times.cumsum() - times)[sample]
    rows = {}
    for column in columns:
        own, moves = lengths[column], lagged and column.selection.series
        if moves and (short := np.flatnonzero(own[samples[column]] != times)).size:
            found, wanted = own[samples[column]][short[0]], times[short[0]]
            raise UserError(f"{column.name} has {found} times where another field has {wanted}")
        rows[column] = (own.cumsum() - own)[samples[column]][sample] + time * moves
    labelled = [column for column in columns if column.layout.labels]
    labels = _first_varying({c: row_labels(c.parts) for c in labelled}, rows)
    timed = [column for column in labelled if column.selection.series or not lagged]
    stamps = _first_varying({c: row_times(c.parts, lagged) for c in timed}, rows)
    return Frames(sample, rows, np.zeros(len(sample), bool), labels, stamps)


def _first_varying(
    stamps: dict[Column, Coordinate | None], rows: dict[Column, np.ndarray]
) -> Coordinate | None:
    """For each frame. A static field's one time is not the time of the frames that share it."""
    found = [taken(own, rows[column]) for column, own in stamps.items() if own]
    found.sort(key=lambda own: own.name == NAMES)
    return next((own for own in found if len(own.values) == 1 or (own.values != own.values[0]).any()), None)


def _counts(column: Column, lagged: bool) -> list[tuple[int, int]]:
    if not lagged:
        return [(samples * times, 1) for samples, times in column.counts]
    file_for_each_time = column.selection.series and set(column.counts) == {(1, 1)}
    return [(1, len(column.counts))] if file_for_each_time else column.counts


def _samples(column: Column, longest: Column, counts: dict[Column, np.ndarray], lagged: bool) -> np.ndarray:
    """Which of the column's samples serves each sample of the longest column."""
    own, wanted = counts[column][:, 0], counts[longest][:, 0]
    if own.sum() == wanted.sum():
        return np.arange(own.sum())
    shared = "sample" not in column.selection.axes and (lagged or not column.selection.series)
    shared |= column.selection.scalar and bool((own == 1).all())
    if shared and len(own) == 1 and column.alignment.grid == (wanted.sum(),) and not column.layout.field.axes:
        raise UserError(f"{column.name} may be a field or a parameter: write axes = [x] or axes = [sample]")
    if shared and len(own) == 1:
        return np.zeros(wanted.sum(), int)
    if shared and len(own) == len(wanted):
        return np.repeat(np.arange(len(own)), wanted)
    raise UserError(
        f"the fields do not pair up: {longest.name} gives {wanted.sum():,} cases, "
        f"but {column.name} gives {own.sum():,}. Check their `axes`; for unpaired sets, set `pairing`"
    )
