"""The steps of a time axis, and its gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hsidsl.runtime.io import Coordinate

JITTER = 0.15  # of a step: months differ by less, and so do rounded times
DAY = 86400.0
MONTH = 30.44 * DAY


@dataclass(frozen=True)
class Clock:
    """The step of a time series, and how many of them take one end of a pair to the other."""

    step: float  # in seconds if the times are dates
    units: str | None
    dated: bool
    months: int  # in a step, if it follows a calendar whose months differ; else 0
    lag: int
    jitter: float = JITTER  # of a step

    def later(self, times: Coordinate, pairs: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """(time, pair): the times after so many pairs. `scale` takes the step to their units."""
        if not (self.months and times.calendar and np.isfinite(times.values).all()):
            return times.values[:, None] + scale * self.step * self.lag * pairs
        shifts = (self.months * self.lag * pairs).tolist()
        return times.values[:, None] + [[_seconds_in(date, n) for n in shifts] for date in times.dates()]


def clock_of(times: Coordinate, sample: np.ndarray, lag: int) -> Clock | None:
    """The commonest step between the frames of a sample. None if the times are too broken to have one."""
    gaps = np.diff(times.values.astype(float))[sample[1:] == sample[:-1]]
    ordered = np.sort(gaps[gaps > 0])
    if 2 * len(ordered) < len(gaps) or not len(ordered):
        return None
    alike = ordered.searchsorted(ordered * (1 + JITTER), "right") - np.arange(len(ordered))
    usual = ordered[alike.argmax() :][: alike.max()]
    if not times.calendar and (rounded := _rounded(gaps, usual.mean())) is not None:
        step = float(rounded.mean())
        return Clock(step, times.units, False, 0, lag, 1.01 * float(abs(rounded / step - 1).max()))
    step, months = float(usual.mean()), round(usual.mean() / MONTH)
    monthly = times.calendar and abs(step - months * MONTH) < 1.5 * DAY and np.ptp(usual) > DAY / 4
    return Clock(
        step, "s" if times.calendar else times.units, bool(times.calendar), months if monthly else 0, lag
    )


def _rounded(gaps: np.ndarray, usual: float) -> np.ndarray | None:
    """The gaps that are one step, if the times are even but coarsely rounded, as 0.03, 0.07 and 0.1 are.

    Those gaps are n and n + 1 of the last digit, and the rarer one is common but never comes twice running.
    """
    for digits in range(2, round(1 / JITTER) + 1):
        for other in (usual * (digits + 1) / digits, usual * digits / (digits + 1)):
            common, rare = (np.isclose(gaps, size, 0.01, 0) for size in (usual, other))
            if rare.sum() >= max(3, 0.05 * len(gaps)) and not (rare[1:] & rare[:-1]).any():
                return gaps[common | rare] if (common | rare).mean() > 0.7 else None
    return None


def missing_before(times: np.ndarray, sample: np.ndarray, clock: Clock) -> np.ndarray:
    """How many frames are missing before each. A break that is no whole number of steps counts as a lag."""
    steps = np.diff(times.astype(float)) / clock.step
    whole = (abs(steps - steps.round()) <= clock.jitter) & (steps > 0.5)
    missing = np.where(whole, np.minimum(steps.round() - 1, clock.lag), clock.lag).astype(int)
    return np.r_[0, missing * (sample[1:] == sample[:-1])]


def _seconds_in(date: Any, months: int) -> float:
    """From a date to the same day so many months on. The last day of a month stays the last."""
    year, month = divmod(date.year * 12 + date.month - 1 + months, 12)
    first = date.replace(year=year, month=month + 1, day=1)
    day = first.daysinmonth if date.day == date.daysinmonth else min(date.day, first.daysinmonth)
    return (first.replace(day=day) - date).total_seconds()
