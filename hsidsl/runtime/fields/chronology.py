"""Putting frames in order of time, and marking the times that are missing."""

from dataclasses import replace

import numpy as np

from hsidsl.runtime.fields.frames import Frames
from hsidsl.runtime.fields.stamps import NAMES
from hsidsl.runtime.fields.timeline import JITTER, Clock, missing_before


def files_in_order(frames: Frames) -> Frames:
    """By the times inside them, if they follow one another. Each file's own order stays."""
    times = frames.times
    column = max(frames.rows, key=lambda column: len(column.parts))
    if times is None or times.name == NAMES or len(column.parts) < 2 or not np.isfinite(times.values).all():
        return frames
    # A lone number that is no date may be a parameter, by which the split must not be sorted.
    if not (times.calendar or any(c.selection.series for c in frames.rows)):
        return frames
    ends = np.cumsum([part.samples * part.times for part in column.parts])
    file = ends.searchsorted(frames.rows[column], "right")
    firsts, lasts = np.full(len(ends), np.inf), np.full(len(ends), -np.inf)
    np.minimum.at(firsts, file, times.values)
    np.maximum.at(lasts, file, times.values)
    order = firsts.argsort(kind="stable")
    if (firsts[order][1:] < lasts[order][:-1]).any() or len(np.unique(firsts)) < len(firsts):
        return frames
    return frames.taken(firsts[file].argsort(kind="stable"))


def joined(frames: Frames, clock: Clock) -> Frames:
    """Files that mostly continue one another, as the days or years of a record do, are one trajectory."""
    assert frames.times is not None
    steps = np.diff(frames.times.values.astype(float))[np.diff(frames.sample) != 0] / clock.step
    # A parameter for each file makes them separate experiments, whatever their times.
    varied = any(
        not column.selection.series and len(set(np.frombuffer(column.hashes, "V16").tolist())) > 1
        for column in frames.rows
    )
    if varied or not len(steps) or not (steps > 0).all() or (abs(steps - 1) <= JITTER).mean() <= 0.5:
        return frames
    return replace(frames, sample=np.zeros_like(frames.sample))


def series_in_order(frames: Frames) -> Frames:
    """Each trajectory whose times are all distinct. Times that come again mark restarts, and stay put."""
    if frames.times is None:
        return frames
    times = frames.times.values
    order = np.lexsort((times, frames.sample))
    repeated = ~(np.diff(times[order].astype(float)) > 0) & (np.diff(frames.sample) == 0)
    return frames.taken(
        np.where(np.isin(frames.sample, frames.sample[1:][repeated]), np.arange(len(order)), order)
    )


def with_gaps_marked(frames: Frames, clock: Clock) -> Frames:
    """Absent frames stand for the missing times, so that frames a lag apart are that far apart in time."""
    assert frames.times is not None
    copies = 1 + missing_before(frames.times.values, frames.sample, clock)
    spaced = frames.taken(np.arange(len(frames)).repeat(copies))
    added = np.ones(len(spaced), bool)
    added[copies.cumsum() - 1] = False
    return replace(spaced, absent=spaced.absent | added)
