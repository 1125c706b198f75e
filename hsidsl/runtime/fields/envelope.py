"""What the training inputs looked like: their range, their variation and their roughness."""

import math
from dataclasses import dataclass

from torch import Tensor

LAGS = (1, 2, 4, 8)  # in points of the training grid: an octave of the spectrum each
ROUNDING = 1e-5  # in standard deviations; below this, differences are float32's own


@dataclass(frozen=True)
class Roughness:
    axis: int
    lag: int
    order: int
    limit: float


@dataclass(frozen=True)
class Envelope:
    """One channel's limits, in standardised units. They lie well beyond the extremes of training."""

    seen: tuple[float, float]
    allowed: tuple[float, float]
    faintest: float  # the least variation over the grid
    usual: float  # its median
    missing: float  # the greatest share of missing points
    roughness: tuple[Roughness, ...]


def fit_envelope(x: Tensor, lows: Tensor, highs: Tensor, smooth: bool) -> Envelope:
    """From some measured cases of one channel, (case, *grid), and the extremes of all the training cases."""
    low, high = float(lows.min()), float(highs.max())
    margin = (high - low) * (0.25 + 2 / len(lows)) + ROUNDING
    # Heavy tails show as a record far beyond the typical case's extreme, and earn a wider margin.
    below, above = 2 * (float(lows.median()) - low), 2 * (high - float(highs.median()))
    return Envelope(
        seen=(low, high),
        allowed=(low - max(margin, below), high + max(margin, above)),
        faintest=float(variation(x).nan_to_num().min()),
        usual=float(variation(x).nanmedian()),
        missing=float(x.isnan().flatten(1).float().mean(1).max()),
        roughness=_fit_roughness(x) if smooth else (),
    )


def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and greatest value of each case and channel; infinite where there is none."""
    flat = x.flatten(1, -2)
    return flat.nan_to_num(math.inf).amin(1), flat.nan_to_num(-math.inf).amax(1)


def _fit_roughness(x: Tensor) -> tuple[Roughness, ...]:
    limits = []
    for axis, size in enumerate(x.shape[1:]):
        order = min(6, size // 2)
        for lag in (lag for lag in LAGS if 0 < order * lag <= 0.75 * size):
            differences = high_pass(x, axis, lag, order)
            floors, overall = noise_floor(differences), differences.square().nanmean(1).sqrt()
            if (known := ~floors.isnan()).any():
                top, middle = float(floors[known].max()), float(floors[known].median())
                margin = min(max(top / max(middle, ROUNDING), 4) ** 0.5, 4) * (1 + 50 / int(known.sum()))
                # Fields with edges and fronts have no floor, but their edges give the octave some power.
                limit = max(top * margin, float(overall[known].median()) / 4, ROUNDING)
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
