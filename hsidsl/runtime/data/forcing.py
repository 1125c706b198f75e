"""A forcing: an input that changes in time and that the model does not predict. Each step takes its own."""

from dataclasses import dataclass, replace

import numpy as np

from hsidsl.runtime.data.pairing import in_time
from hsidsl.runtime.data.pairs import Store
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.coordinates import in_units_of
from hsidsl.runtime.fields.frames import Frames, line_up
from hsidsl.runtime.fields.reading import read_new
from hsidsl.runtime.fields.stamps import NAMES
from hsidsl.runtime.fields.timeline import Clock


@dataclass(frozen=True)
class Horizon:
    """What a rollout asks of its input."""

    steps: int
    lag: int
    forcings: frozenset[str]  # the keys of the fields that have times and are not fed back
    steady: frozenset[str]  # those of them that never changed in training, whose last value may stay
    picked: frozenset[str]  # with no lag, those of which the spec picks a time, and which therefore stay


@dataclass(frozen=True)
class Forcing:
    store: Store
    rows: np.ndarray  # in order of time
    first: np.ndarray  # each case's place among them
    reach: np.ndarray  # the number of steps that each case has values for
    lag: int

    @classmethod
    def of(
        cls, store: Store, cases: Frames, samples: np.ndarray | None, lag: int, clock: Clock | None
    ) -> "Forcing":
        """`samples` has each case's trajectory, or is None if the field is one history that they share."""
        column = store.column
        frames, lag, own_clock = in_time(line_up([column], lagged=True), lag, clock, column)
        rows, present = frames.rows[column], np.flatnonzero(~frames.absent)
        if samples is None:
            first = _starts(frames, present, cases, column, own_clock)
        else:
            ends = np.cumsum([times for count, times in column.counts for _ in range(count)])
            first = present[np.unique(ends.searchsorted(rows[present], "right"), return_index=True)[1]][
                samples
            ]
        usable = ~frames.blank([column])
        reach = usable.astype(int)
        for frame in reversed(range(len(rows) - lag)):
            if usable[frame] and frames.sample[frame] == frames.sample[frame + lag]:
                reach[frame] += reach[frame + lag]
        return cls(store, rows, first.clip(0), np.where(first < 0, 0, reach[first]), lag)

    def rows_at(self, step: int) -> np.ndarray:
        """For each case. Past its reach, the last one stays."""
        return self.rows[self.first + self.lag * (np.minimum(step, self.reach) - 1).clip(0)]

    def shortfall(self, case: int, steps: int) -> str:
        name, reach = self.store.column.name, self.reach[case]
        cure = f", or ask for {reach:,}" * bool(reach)
        return (
            f"{name} is a forcing, and runs out for case {case} after {reach:,} of the {steps:,} steps. Each "
            f"step takes its value at the time that it starts from, so give it along time for "
            f"{(steps - 1) * self.lag + 1:,} frames from the case's start{cure}"
        )


def refuse_to_freeze(given: Column, grid: Grid) -> None:
    """With no lag, nothing says which of a field's times a later step would take."""
    layout, channels = given.layout, given.selection.size("channel")
    if "time" not in given.selection.axes:
        return
    every_time = replace(layout, field=replace(layout.field, time=None), series=True, channels=channels)
    (column,) = read_new([given.source], [every_time], grid, need_time=True)
    rows = np.frombuffer(column.hashes, "V16")
    sample = line_up([column], lagged=True).sample
    if ((rows[1:] != rows[:-1]) & (sample[1:] == sample[:-1])).any():
        raise UserError(
            f"{column.name} changes in time, and a rollout would keep it as it is at the start. Train with "
            "`lag` in place of `time`, so that each step takes its own. Or give it with no axis of time"
        )


def _starts(
    history: Frames, present: np.ndarray, cases: Frames, column: Column, clock: Clock | None
) -> np.ndarray:
    """Each case's frame in a history, or -1: by time, or else by its place in a history of its own."""
    ours, theirs = cases.times, history.times
    if clock and ours and theirs and ours.name != NAMES and bool(ours.calendar) == bool(theirs.calendar):
        times = (theirs.values if theirs.calendar else in_units_of(ours, theirs))[present].astype(float)
        if (np.diff(times) > 0).all():
            nearest = ((times[1:] + times[:-1]) / 2).searchsorted(ours.values)
            near = abs(times[nearest] - ours.values) < 0.75 * np.median(np.diff(times))
            return np.where(near, present[nearest], -1)
    own = (rows for other, rows in cases.rows.items() if other.is_history and len(other) > 1)
    if (rows := next(own, None)) is None or len(column) == 1:
        return np.full(len(cases), present[0])
    places = np.full(max(len(column), rows.max() + 1), -1)
    places[history.rows[column][present]] = present
    return places[rows]
