"""What training inputs looked like, to refuse those on which a network would be confidently wrong."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.channels import Channel

LAGS = (1, 2, 4, 8)  # in points of the training grid: an octave of the spectrum each
ROUNDING = 1e-5  # in standard deviations; below this, differences are float32's own
CURE = "Convert it to the training data's units, mark gaps with NaN, or train on data like it"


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
        faintest=float(_variation(x).nan_to_num().min()),
        usual=float(_variation(x).nanmedian()),
        missing=float(x.isnan().flatten(1).float().mean(1).max()),
        roughness=_fit_roughness(x) if smooth else (),
    )


def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and greatest value of each case and channel; infinite where there is none."""
    flat = x.flatten(1, -2)
    return flat.nan_to_num(math.inf).amin(1), flat.nan_to_num(-math.inf).amax(1)


def refuse_range(x: Tensor, channel: Channel, envelope: Envelope, first: int, exact: bool) -> None:
    """`exact` says that training added no noise to the channel."""

    def span(*ends: Tensor | float) -> str:
        return " to ".join(f"{float(end) * channel.unit + channel.mean:.6g}" for end in ends)

    lows, highs = (ends[:, 0] for ends in extremes(x[..., None]))
    if (case := _first((lows < envelope.allowed[0]) | (highs > envelope.allowed[1]))) is not None:
        raise UserError(
            f"`{channel.name}` of case {first + case} runs from {span(lows[case], highs[case])}, "
            f"far outside the training data's range, {span(*envelope.seen)}. {CURE}"
        )
    if channel.values and exact:
        # Only the ends are compared, because interpolation to another grid leaves values between them.
        ends, levels = torch.stack([lows.min(), highs.max()]), torch.tensor(envelope.seen, device=x.device)
        near = (ends[:, None] - levels).abs() < 0.02 * levels.diff()
        if not (near.diagonal().all() or (near.any() and ends.diff() < ROUNDING)):
            raise UserError(
                f"`{channel.name}` runs from {span(*ends)}, but the training data's range is just two "
                f"values, {channel.values[0]:g} and {channel.values[1]:g}. Convert it to those units, "
                "or if it is noisy, train with `noise = …` in its field"
            )
        return
    # Where amplitudes vary widely, one faint case is ordinary; many together are not.
    leeway = (envelope.faintest / max(envelope.usual, ROUNDING)) ** (2 / len(x))
    if (variation := float(_variation(x).nanmedian())) < leeway * envelope.faintest / 4:
        raise UserError(
            f"`{channel.name}` varies by only {variation * channel.unit:.3g} over the grid, far below the "
            f"training data's range, where the least was {envelope.faintest * channel.unit:.3g}. {CURE}"
        )


def refuse_roughness(
    x: Tensor, channel: Channel, envelope: Envelope, first: int, grid: Grid, trained: Grid
) -> None:
    for known in envelope.roughness:
        # The same physical lag or a shorter one, over which a familiar field is no rougher.
        lag = int(known.lag * trained.axes[known.axis].spacing / grid.axes[known.axis].spacing + 0.05)
        if 0 < lag * known.order < grid.shape[known.axis]:
            floors = _noise_floor(_differences(x, known.axis, lag, known.order))
            if (case := _first(floors > known.limit)) is not None:
                noise = f"{float(floors[floors > known.limit].median()) * channel.unit:.2g}"
                raise UserError(
                    f"`{channel.name}` of case {first + case} has far more fine detail in its spectrum than "
                    f"the training data, like noise of standard deviation {noise} from an instrument, "
                    "rounding or interpolation. This model would amplify it. Train with that noise: "
                    f'field("{channel.key}", noise = {noise})'
                )


def _fit_roughness(x: Tensor) -> tuple[Roughness, ...]:
    limits = []
    for axis, size in enumerate(x.shape[1:]):
        order = min(6, size // 2)
        for lag in (lag for lag in LAGS if 0 < order * lag <= 0.75 * size):
            differences = _differences(x, axis, lag, order)
            floors, overall = _noise_floor(differences), differences.square().nanmean(1).sqrt()
            if (known := ~floors.isnan()).any():
                top, middle = float(floors[known].max()), float(floors[known].median())
                margin = min(max(top / max(middle, ROUNDING), 4) ** 0.5, 4) * (1 + 50 / int(known.sum()))
                # Fields with edges and fronts have no floor, but their edges give the octave some power.
                limit = max(top * margin, float(overall[known].median()) / 4, ROUNDING)
                limits.append(Roughness(axis, lag, order, limit))
    return tuple(limits)


def _differences(x: Tensor, axis: int, lag: int, order: int) -> Tensor:
    """A high-pass filter with unit gain for white noise. Unlike an FFT it is blind to boundaries and gaps."""
    for _ in range(order):
        length = x.shape[axis + 1] - lag
        x = x.narrow(axis + 1, lag, length) - x.narrow(axis + 1, 0, length)
    return x.flatten(1) / math.sqrt(math.comb(2 * order, order))


def _noise_floor(differences: Tensor) -> Tensor:
    """The size of white noise with the same lower quartile. Noise is everywhere; real detail is in places."""
    sizes = differences.abs()
    lower_half = sizes.masked_fill(sizes > sizes.nanmedian(1, keepdim=True).values, math.nan)
    return lower_half.nanmedian(1).values / 0.3186


def _variation(x: Tensor) -> Tensor:
    flat = x.flatten(1)
    return (flat - flat.nanmean(1, keepdim=True)).square().nanmean(1).sqrt()


def _first(cases: Tensor) -> int | None:
    return int(cases.nonzero()[0]) if cases.any() else None
