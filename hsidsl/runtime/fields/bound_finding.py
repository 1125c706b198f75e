"""Telling a bound from a mere sample minimum. An upper bound is found as the lower one of minus the field."""

import math

import numpy as np

from hsidsl.runtime.fields.survey import Survey
from hsidsl.runtime.fields.transforms import Bound

GAP = 0.5  # standard deviations; less lets a noisy problem's draws leak across, and more costs accuracy
ROUNDING = 1e-6  # of the range
LEAST_MASS = 0.01  # of the values
HAIR, HUGGING = 1e-3, 0.02  # of the range, and of the values
FEWEST_VISITS = 5
NATURAL_LIMITS = (0.0, 1.0, -1.0, 100.0, -100.0)
FEWEST_INDEPENDENT = 150  # cases, to see an edge in
SHARPEST_TAIL = 0.6  # an edge gives 1/3, and a Gaussian tail over 1.3
CHANCE_SPACINGS = 7  # an edge lies further from the least value once in a thousand times


def find_lower(survey: Survey, logarithmic: bool) -> Bound | None:
    for value in (_resting_value(survey), _natural_limit(survey), _edge(survey, logarithmic)):
        if value is not None and (value or not logarithmic):  # a logarithm keeps above 0 by itself
            return bound_at(value, survey)
    return None


def bound_at(value: float, survey: Survey) -> Bound:
    """With a gap if many values lie on it, at places that differ from case to case.

    A wall needs none, since the mean knows where it is. Nor does a tail that fades until it rounds to the
    bound, whose outline means nothing.
    """
    near, sample = rounding(survey), survey.sample
    on = sample <= value + near * 1e-2
    moving = on & ~(on | np.isnan(sample)).all(0)
    fading = np.count_nonzero(~on & (sample <= value + 10 * near)) > 0.02 * np.count_nonzero(sample > value)
    # A field that was scaled to [0, 1] case by case has one value on each bound.
    areas = survey.scalar or moving.sum() > 2 * moving.any(1).sum()
    massive = moving.sum() >= LEAST_MASS * len(survey.values) and areas and not fading
    # Draws that were reflected at the bound would all miss a plateau that hugs it.
    hugged = np.mean(survey.values <= value + HAIR / ROUNDING * near) > HUGGING
    reached = massive or hugged or np.mean(survey.lows <= value + near) > 0.1
    return Bound(value, bool(reached), GAP * bool(massive))


def rounding(survey: Survey) -> float:
    return ROUNDING * float(survey.highs.max() - survey.lows.min())


def _resting_value(survey: Survey) -> float | None:
    """The least value, if the data often come back to it. Rounded data do so to any, but more to the next."""
    least, values = float(survey.lows.min()), survey.values
    levels, counts = np.unique(values[values <= least + 1e-2 * rounding(survey)], return_counts=True)
    if not len(levels) or counts.max() < LEAST_MASS * len(values):
        return None
    value = float(levels[counts.argmax()])
    on, others = survey.sample == value, values[values > levels[-1]]
    # A case that repeats the one before it, as a parameter does along a trajectory, is no new evidence.
    visits = np.count_nonzero(on[1:].any(1) & (on[1:] != on[:-1]).any(1))
    following = np.count_nonzero(others == others.min()) if len(others) else 0
    return value if visits >= FEWEST_VISITS and (not value or counts.max() > 2 * following) else None


def _natural_limit(survey: Survey) -> float | None:
    """0, 1 or 100, if a good share of the cases come within a hair of it and none passes it."""
    std = float(survey.values.std())
    for limit in NATURAL_LIMITS:
        distances = survey.lows - limit
        # Repeats count once.
        close = len(np.unique(survey.means[distances < (0.02 if limit else 0.05) * std]))
        if distances.min() >= -rounding(survey) and close >= max(20, 0.1 * len(distances)):
            return limit
    return None


def _edge(survey: Survey, logarithmic: bool) -> float | None:
    """Where the cases' least values end as densely as they run, instead of thinning out as a tail's do."""
    lows = np.sort(survey.lows[:: _independent_step(survey)])
    if len(lows) < FEWEST_INDEPENDENT:
        return None
    count, least = min(len(lows) // 10, 60), float(survey.lows.min())
    heights = abs(np.log(lows / least)) if logarithmic else lows - least
    if 1 < len(np.unique(lows[: 4 * count])) < 8:  # rounded too coarsely to tell
        return None
    # At two depths, since the space between two clusters would pass for density at one.
    for depth, leeway in ((count, 1), (count // 3, 2)):
        if heights[depth] > leeway * SHARPEST_TAIL * (heights[4 * depth] - heights[depth]):
            return None
    margin = CHANCE_SPACINGS * float(heights[count]) / count
    return _roundest(
        least * math.exp(-math.copysign(margin, least)) if logarithmic else least - margin, least
    )


def _independent_step(survey: Survey) -> int:
    """How far apart cases must be to be unrelated. A trend, which spreads values evenly too, has no such."""
    step, count = 1, len(survey.lows)
    while count // step >= FEWEST_INDEPENDENT:
        if all(abs(_correlation(series, step)) < 0.25 for series in (survey.lows, survey.means)):
            break
        step *= 2
    return step


def _correlation(series: np.ndarray, lag: int) -> float:
    centred = series - series.mean()
    return float(centred[lag:] @ centred[:-lag] / max(centred @ centred, 1e-300))


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in the interval."""
    if low <= 0 <= high:
        return 0.0
    first = -math.ceil(math.log10(max(abs(low), abs(high))))
    rounded = (round((low + high) / 2, digits) for digits in range(first, first + 16))
    return next((value for value in rounded if low <= value <= high), high)
