"""What the training inputs looked like: their range, their variation and their roughness."""

import math
from dataclasses import dataclass

from torch import Tensor

LAGS = (1, 2, 4, 8)  # in points of the training grid: an octave of the spectrum each
ROUNDING = 1e-5  # in standard deviations; below this, differences are float32's own
RISK = 1e-4  # that a case of the training law passes one kind of limit in any channel
LEAST_MARGIN, WIDEST_MARGIN = 2.0, 1e4  # times the record


@dataclass(frozen=True)
class Roughness:
    axis: int
    lag: int
    order: int
    limit: float


@dataclass(frozen=True)
class Envelope:
    """One channel's limits, in the model's units. They lie well beyond the extremes of the data."""

    seen: tuple[float, float]
    allowed: tuple[float, float]
    faintest: float  # the least variation over the grid
    usual: float  # its median
    missing: float  # the greatest share of missing points
    most_missing: float  # and the share allowed
    roughness: tuple[Roughness, ...]
    # The most that the trained model itself finds new in the held-out cases: patterns, and noise.
    novelty: tuple[float, float] = (0.0, 0.0)


def fit_envelope(x: Tensor, lows: Tensor, highs: Tensor, smooth: bool, risk: float) -> Envelope:
    """From some measured cases of one channel, (case, *grid), and the extremes of all the cases.

    `risk` is the chance that a further case of the same law passes one limit.
    """
    bottom, top = float(lows.median()), float(highs.median())
    low, high = float(lows.min()), float(highs.max())
    # One side's tail may be bounded or unseen, so each gets at least a share of the whole range.
    margin = (high - low) * (0.25 + 2 / len(lows)) + ROUNDING
    below, above = upper_limit(top - lows, risk), upper_limit(highs - bottom, risk)
    gaps = x.isnan().flatten(1).double().mean(1)
    missing, odds = float(gaps.max()), upper_limit(gaps / (1 - gaps).clamp_min(1e-9), risk)
    return Envelope(
        seen=(low, high),
        allowed=(min(low - margin, top - below), max(high + margin, bottom + above)),
        faintest=float(variation(x).nan_to_num().min()),
        usual=float(variation(x).nanmedian()),
        missing=missing,
        most_missing=max(odds / (1 + odds), min(missing + 0.05, 0.5 + missing / 2)),
        roughness=_fit_roughness(x, risk) if smooth else (),
    )


def upper_limit(sizes: Tensor, risk: float) -> float:
    """What a further one of these sizes exceeds with this chance, if their tail is a power law.

    Lighter tails exceed it less often. The bound allows for the error in the fitted power, which is why it
    is wide when the sizes are few.
    """
    logs = sizes[sizes > 0].double().log().sort(descending=True).values
    if len(logs) < 2:
        return WIDEST_MARGIN * float(logs.exp().sum())
    count = min(max(len(logs) // 4, 8), 50, len(logs) - 1)
    reach = count * (((count + 1) / (len(sizes) + 1) / risk) ** (1 / count) - 1)
    limit = logs[count] + reach * (logs[:count] - logs[count]).mean()
    return float((limit - logs[0]).exp().clamp(LEAST_MARGIN, WIDEST_MARGIN) * logs[0].exp())


def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and greatest value of each case and channel; infinite where there is none."""
    flat = x.flatten(1, -2)
    return flat.nan_to_num(math.inf).amin(1), flat.nan_to_num(-math.inf).amax(1)


def _fit_roughness(x: Tensor, risk: float) -> tuple[Roughness, ...]:
    limits = []
    for axis, size in enumerate(x.shape[1:]):
        order = min(6, size // 2)
        for lag in (lag for lag in LAGS if 0 < order * lag <= 0.75 * size):
            differences = high_pass(x, axis, lag, order)
            floors, overall = noise_floor(differences), differences.square().nanmean(1).sqrt()
            if (known := ~floors.isnan()).any():
                # Fields with edges and fronts have no floor, but their edges give the octave some power.
                limit = max(upper_limit(floors[known], risk), float(overall[known].median()) / 4, ROUNDING)
                limits.append(Roughness(axis, lag, order, limit))
    return tuple(limits)


def high_pass(x: Tensor, axis: int, lag: int, order: int) -> Tensor:
    """A high-pass filter with unit gain for white noise. Unlike an FFT it is blind to boundaries and gaps."""
    for _ in range(order):
        length = x.shape[axis + 1] - lag
        x = x.narrow(axis + 1, lag, length) - x.narrow(axis + 1, 0, length)
    return x.flatten(1) / math.sqrt(math.comb(2 * order, order))


def noise_floor(differences: Tensor) -> Tensor:
    """The size of white noise with the same lower quartile. Noise is everywhere; real detail is in places."""
    sizes = differences.abs()
    lower_half = sizes.masked_fill(sizes > sizes.nanmedian(1, keepdim=True).values, math.nan)
    return lower_half.nanmedian(1).values / 0.3186


def variation(x: Tensor) -> Tensor:
    flat = x.flatten(1)
    return (flat - flat.nanmean(1, keepdim=True)).square().nanmean(1).sqrt()
