"""Telling simulations that diverged from real extremes."""

import numpy as np

LARGEST_SHARE = 0.1  # of the cases; if more are huge, that is what the data is like
FEWEST = 5
LEAST_RATIO = 300.0  # to the largest ordinary case
LEAST_JUMP = 10.0  # from the next smaller case, since real extremes come in all sizes
EVENTS, EVENT_SPAN = 3, 100.0  # so many cases, within this ratio of one another, may be a kind of their own
RISK = 1e-3  # that a set with a power-law tail loses a case


def diverged(lows: np.ndarray, highs: np.ndarray, scalar: bool) -> np.ndarray:
    """Which cases, from each one's least and greatest value in each channel, (case, channel)."""
    found = np.zeros(len(lows), bool)
    for low, high in zip(lows.T, highs.T, strict=True):
        if (known := np.isfinite(low) & np.isfinite(high)).any():
            centre = np.median(low[known] / 2 + high[known] / 2)
            sizes = np.maximum(high - centre, centre - low)
            huge = sizes > _limit(np.sort(sizes[known & (sizes > 0)]))
            if scalar:  # A value that comes again was chosen.
                _, which, counts = np.unique(sizes, return_inverse=True, return_counts=True)
                huge &= counts[which] == 1
            found |= huge
    return found


def may_be_lost(count: int) -> int:
    return max(int(LARGEST_SHARE * count), 1) if count >= FEWEST else 0


def _limit(sizes: np.ndarray) -> float:
    """The largest size that is kept. It is estimated without those in doubt, which could hide each other."""
    if not (doubtful := may_be_lost(len(sizes))):
        return np.inf
    logs = np.log(sizes)
    record, middle = logs[-doubtful - 1], logs[(len(logs) - doubtful) // 2]
    tail = (record - middle) / np.log(max(len(logs) / 2 / doubtful, 2))
    limit = record + max(np.log(LEAST_RATIO), tail * np.log(doubtful / RISK))
    jumps = np.flatnonzero((logs[1:] > limit) & (np.diff(logs) > np.log(LEAST_JUMP)))
    if not len(jumps):
        return np.inf
    larger = logs[jumps[0] + 1 :]
    alike = larger[larger < larger[0] + np.log(EVENT_SPAN)]
    # Where most cases die away to a solver's residue, those of an everyday size are the events.
    if len(alike) >= EVENTS and abs(np.median(alike)) < abs(middle) / 2:
        return _limit(sizes[jumps[0] + 1 :])
    return sizes[jumps[0]]
