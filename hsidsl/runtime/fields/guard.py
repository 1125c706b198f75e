"""The verdict on each input: is it so unlike the training data that no spread could cover the error?"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.envelope import (
    LEAST_MARGIN,
    ROUNDING,
    Envelope,
    extremes,
    high_pass,
    noise_floor,
    variation,
)
from hsidsl.runtime.fields.field_set import FieldSet
from hsidsl.runtime.fields.transforms import Shaped, model_value, physical_value
from hsidsl.runtime.fields.warps import TINY
from hsidsl.runtime.io import scratch

CURE = "Convert it to the training data's units, mark gaps with NaN, or train on data like it"
GAPS, LOW, HIGH, BETWEEN, VARIATION, ROUGHNESS, NOISE = range(7)  # the statistics of a case's channel

Faults = Iterator[tuple[int, str]]  # a case, and what is to be said of its channel


@dataclass(frozen=True)
class Refusal:
    reason: str
    channel: int | None = None
    size: float = math.inf  # in standard deviations, if the fault is a small disturbance of a familiar field


Refusals = dict[int, Refusal]  # by case


def judge(
    take: Callable[[slice], Tensor],
    count: int,
    side: FieldSet,
    grid: Grid,
    channels: Sequence[int] | None = None,
    name: Callable[[int], str] = "case {}".format,
) -> Refusals:
    """`take` gives measured cases in the model's units. Each refused one has the gravest of its faults.

    If only some `channels` are to be judged, it gives those alone.
    """
    channels = range(side.channels) if channels is None else channels
    table = {i: torch.empty(NOISE + 1, count) for i in channels}
    step = max(1, scratch.LARGE // 4 // (grid.size * len(channels)))
    for first in range(0, count, step):
        for i, values in zip(channels, take(slice(first, first + step)).unbind(-1), strict=True):
            table[i][:, first : first + step] = _statistics(values, side.envelopes[i], grid, side.grid)
    refusals: Refusals = {}
    for i, found in table.items():
        channel, envelope = side.scales[i], side.envelopes[i]
        two_valued = channel.transform.values and not side.noise[i]
        for case, fault in (
            *_gaps(found, channel, envelope, side, grid),
            *_logarithm(found, channel),
            *_range(found, channel, envelope, side.units(i)),
            *(_levels if two_valued else _faintness)(found, channel, envelope),
        ):
            refusals.setdefault(case, Refusal(f"`{channel.name}` of {name(case)} {fault}"))
    for i, found in table.items():
        for case in beyond(found[ROUGHNESS]):
            size, channel = float(found[NOISE, case]), side.scales[i]
            reason = (
                f"`{channel.name}` of {name(case)} has far more fine detail in its spectrum than the "
                f"training data, like noise of standard deviation {size * channel.unit:.2g} from an "
                "instrument, rounding or interpolation. This model would amplify it. Train with that noise: "
                f'field("{channel.key}", noise = {size * channel.unit:.2g})'
            )
            add(refusals, case, Refusal(reason, i, size))
    return refusals


def add(refusals: Refusals, case: int, refusal: Refusal) -> None:
    """A case keeps its first reason, and its largest disturbance."""
    known = refusals.setdefault(case, refusal)
    if refusal.size > known.size:
        refusals[case] = replace(refusal, reason=known.reason)


def beyond(shares: Tensor) -> list[int]:
    """The cases past a limit, from their shares of it.

    If most are, the fault is the file's, and those that have only used up the margin are refused with them.
    """
    most = len(shares) > 2 and (shares > 1).float().mean() > 0.5
    return _cases(shares > (1 / LEAST_MARGIN if most else 1))


def _statistics(x: Tensor, envelope: Envelope, grid: Grid, trained: Grid) -> Tensor:
    flat, (low, high) = x.flatten(1), extremes(x[..., None])
    between = ((flat > low + ROUNDING) & (flat < high - ROUNDING)).any(1)
    shares, noise = torch.zeros(2, len(x))
    for known in envelope.roughness:
        # The same physical lag or a shorter one, over which a familiar field is no rougher.
        lag = int(known.lag * trained.axes[known.axis].spacing / grid.axes[known.axis].spacing + 0.05)
        if 0 < lag * known.order < grid.shape[known.axis]:
            floors = noise_floor(high_pass(x, known.axis, lag, known.order))
            worse = floors > shares * known.limit
            shares[worse], noise[worse] = floors[worse] / known.limit, floors[worse]
    return torch.stack([flat.isnan().sum(1), low[:, 0], high[:, 0], between, variation(x), shares, noise])


def _gaps(found: Tensor, channel: Channel, envelope: Envelope, side: FieldSet, grid: Grid) -> Faults:
    gaps, points = found[GAPS].long(), grid.size
    if side.sparse and not channel.scalar:
        trained = min(round((1 - envelope.missing) * side.grid.size), side.readings or points)
        for case in _cases(points - gaps < max(1, trained * side.observation.fewest)):
            fault = (
                f"has {points - gaps[case]} readings that the model can use, far fewer than the "
                f"{side.readings} sensors that it was trained for. Give more, or train for these in `observe`"
            )
            yield case, fault
        return
    usual = f"at most {envelope.missing:.0%}" if side.gappy else "none"
    for case in _cases((gaps > side.gappy * points * envelope.most_missing) | (gaps == points)):
        fault = (
            f"is missing (NaN) at {gaps[case]:,} of {points:,} points, and training cases lacked {usual}. "
            "Fill the gaps, or train for them with `observe`"
        )
        yield case, fault


def _range(found: Tensor, channel: Channel, envelope: Envelope, units: str | None) -> Faults:
    (low, high), (least, most) = envelope.seen, envelope.allowed
    # The record is at the share 1 / LEAST_MARGIN, as it is at most for the other limits.
    past = torch.maximum((low - found[LOW]) / (low - least), (found[HIGH] - high) / (most - high))
    shares = (1 + past * (LEAST_MARGIN - 1)) / LEAST_MARGIN
    # A parameter may be swept far beyond its range on purpose, which says nothing of its other values.
    for case in _cases(shares > 1) if channel.scalar else beyond(shares):
        own, trained = _span(channel, *found[[LOW, HIGH], case]), _span(channel, low, high)
        verb = "runs from" if " to " in own else "is"
        fault = (
            f"{verb} {own}{f' {units}' if units else ''}, far outside the training data's range, {trained}"
        )
        yield case, f"{'points far from every direction in training' if channel.period else fault}. {CURE}"


def _logarithm(found: Tensor, channel: Channel) -> Faults:
    if isinstance(channel.transform, Shaped) and channel.transform.warp.name == "log":
        fault = (
            "has values of 0 or less, but the training data were positive, and the model takes their "
            f'logarithm. Mark gaps with NaN, or use field("{channel.key}", transform = asinh)'
        )
        yield from (
            (case, fault) for case in _cases(found[LOW] < model_value(channel.transform, 1e10 * TINY))
        )


def _levels(found: Tensor, channel: Channel, envelope: Envelope) -> Faults:
    """Interpolation to another grid leaves values between the two, and so may hide one of them."""
    ends, levels = found[[LOW, HIGH]], torch.tensor(envelope.seen)[:, None]
    tolerance = 0.02 * levels.diff(dim=0)
    on_level = ((ends[:, None] - levels).abs() < tolerance).any(1)
    within = ((ends > levels[0] - tolerance) & (ends < levels[1] + tolerance)).all(0)
    for case in _cases(~(on_level.all(0) | (on_level.any(0) & within & (found[BETWEEN] > 0)))):
        fault = (
            f"has {_span(channel, *ends[:, case])}, but the training data has just two values, "
            f"{_span(channel, *envelope.seen).replace(' to ', ' and ')}. Convert it to those, or if it is "
            "noisy, train with `noise = …` in its field"
        )
        yield case, fault


def _faintness(found: Tensor, channel: Channel, envelope: Envelope) -> Faults:
    """A sign of other units. Where amplitudes vary widely, one faint case is ordinary; many are not."""
    sizes = found[VARIATION].masked_fill(
        found[LOW] == found[HIGH], math.nan
    )  # A dry day is flat in any units.
    leeway = (envelope.faintest / max(envelope.usual, ROUNDING)) ** (2 / max(int(sizes.isfinite().sum()), 1))
    if sizes.nanmedian() < leeway * envelope.faintest / 4:
        for case in _cases(sizes < envelope.faintest):
            fault = (
                f"varies by only {sizes[case] * channel.unit:.3g} over the grid, far below the training "
                f"data's range, where the least was {envelope.faintest * channel.unit:.3g}. {CURE}"
            )
            yield case, fault


def _span(channel: Channel, *ends: Tensor | float) -> str:
    values = (physical_value(channel.transform, end) for end in ends)
    return " to ".join(dict.fromkeys(f"{value:.6g}" for value in values))


def _cases(chosen: Tensor) -> list[int]:
    return chosen.nonzero()[:, 0].tolist()
