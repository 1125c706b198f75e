"""The verdict on each input: is it so unlike the training data that no spread could cover the error?"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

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
from hsidsl.runtime.tracing import is_tracing

CURE = "Convert it to the training data's units, mark gaps with NaN, or train on data like it"
GAPS, LOW, HIGH, BETWEEN, VARIATION, ROUGHNESS, NOISE = range(7)  # the statistics of a case's channel

Found = Iterator[tuple[Tensor, Callable[[int], str]]]  # which cases, and what is to be said of one's channel


class Fault(NamedTuple):
    """Its tensors have an entry for each case, so that an exported model can find it too."""

    cases: Tensor
    channel: int
    clause: Callable[[int], str]  # about a case's channel
    sizes: Tensor | None = None  # in standard deviations, if it is a small disturbance of a familiar field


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
    step, refusals = max(1, scratch.LARGE // 4 // (grid.size * len(channels))), Refusals()
    parts = (take(slice(first, first + step)) for first in range(0, count, step))
    for fault in faults_in(parts, side, grid, channels) if count else ():
        for case in fault.cases.nonzero()[:, 0].tolist():
            add(refusals, case, refusal(fault, case, side, name(case)))
    return refusals


def faults_in(
    parts: Iterable[Tensor], side: FieldSet, grid: Grid, channels: Sequence[int]
) -> Iterator[Fault]:
    """The gravest first, for cases that come in parts."""
    each = [
        [
            _statistics(x, side.envelopes[i], grid, side.grid)
            for i, x in zip(channels, part.unbind(-1), strict=True)
        ]
        for part in parts
    ]
    table = {i: torch.cat(own, 1) for i, own in zip(channels, zip(*each, strict=True), strict=True)}
    for i, found in table.items():
        channel, envelope = side.scales[i], side.envelopes[i]
        two_valued = channel.transform.values and not side.noise[i]
        for cases, clause in (
            *_gaps(found, channel, envelope, side, grid),
            *_logarithm(found, channel),
            *_range(found, channel, envelope, side.units(i)),
            *(_levels if two_valued else _faintness)(found, channel, envelope),
        ):
            yield Fault(cases, i, clause)
    for i, found in table.items():
        yield Fault(beyond(found[ROUGHNESS]), i, partial(_rough, found[NOISE], side.scales[i]), found[NOISE])


def refusal(fault: Fault, row: int, side: FieldSet, name: str) -> Refusal:
    reason = f"`{side.scales[fault.channel].name}` of {name} {fault.clause(row)}"
    return Refusal(reason) if fault.sizes is None else Refusal(reason, fault.channel, float(fault.sizes[row]))


def add(refusals: Refusals, case: int, refusal: Refusal) -> None:
    """A case keeps its first reason, and its largest disturbance."""
    known = refusals.setdefault(case, refusal)
    if refusal.size > known.size:
        refusals[case] = replace(refusal, reason=known.reason)


def beyond(shares: Tensor) -> Tensor:
    """Which cases are past a limit, from their shares of it. An exported model judges each alone.

    If most are, the fault is the file's, and those that have only used up the margin are refused with them.
    """
    most = not is_tracing() and len(shares) > 2 and (shares > 1).float().mean() > 0.5
    return shares > (1 / LEAST_MARGIN if most else 1)


def _statistics(x: Tensor, envelope: Envelope, grid: Grid, trained: Grid) -> Tensor:
    flat, (low, high) = x.flatten(1), extremes(x[..., None])
    between = ((flat > low + ROUNDING) & (flat < high - ROUNDING)).any(1)
    shares, noise = x.new_zeros(2, len(x))
    for known in envelope.roughness:
        # The same physical lag or a shorter one, over which a familiar field is no rougher.
        lag = int(known.lag * trained.axes[known.axis].spacing / grid.axes[known.axis].spacing + 0.05)
        if 0 < lag * known.order < grid.shape[known.axis]:
            floors = noise_floor(high_pass(x, known.axis, lag, known.order))
            worse = floors > shares * known.limit
            shares, noise = (floors / known.limit).where(worse, shares), floors.where(worse, noise)
    return torch.stack([flat.isnan().sum(1), low[:, 0], high[:, 0], between, variation(x), shares, noise])


def _rough(sizes: Tensor, channel: Channel, case: int) -> str:
    size = f"{float(sizes[case]) * channel.unit:.2g}"
    return (
        f"has far more fine detail in its spectrum than the training data, like noise of standard deviation "
        f"{size} from an instrument, rounding or interpolation. This model would amplify it. Train with that "
        f'noise: field("{channel.key}", noise = {size})'
    )


def _gaps(found: Tensor, channel: Channel, envelope: Envelope, side: FieldSet, grid: Grid) -> Found:
    gaps, points = found[GAPS].long(), grid.size

    def too_few(case: int) -> str:
        return (
            f"has {points - gaps[case]} readings that the model can use, far fewer than the "
            f"{side.readings} sensors that it was trained for. Give more, or train for these in `observe`"
        )

    def missing(case: int) -> str:
        usual = f"at most {envelope.missing:.0%}" if side.gappy else "none"
        return (
            f"is missing (NaN) at {gaps[case]:,} of {points:,} points, and training cases lacked {usual}. "
            "Fill the gaps, or train for them with `observe`"
        )

    if side.sparse and not channel.scalar:
        trained = min(round((1 - envelope.missing) * side.grid.size), side.readings or points)
        yield points - gaps < max(1, trained * side.observation.fewest), too_few
    else:
        yield (gaps > side.gappy * points * envelope.most_missing) | (gaps == points), missing


def _range(found: Tensor, channel: Channel, envelope: Envelope, units: str | None) -> Found:
    (low, high), (least, most) = envelope.seen, envelope.allowed
    # The record is at the share 1 / LEAST_MARGIN, as it is at most for the other limits.
    past = torch.maximum((low - found[LOW]) / (low - least), (found[HIGH] - high) / (most - high))
    shares = (1 + past * (LEAST_MARGIN - 1)) / LEAST_MARGIN

    def clause(case: int) -> str:
        own, trained = _span(channel, *found[[LOW, HIGH], case]), _span(channel, low, high)
        verb = "runs from" if " to " in own else "is"
        fault = (
            f"{verb} {own}{f' {units}' if units else ''}, far outside the training data's range, {trained}"
        )
        return f"{'points far from every direction in training' if channel.period else fault}. {CURE}"

    # A parameter may be swept far beyond its range on purpose, which says nothing of its other values.
    yield shares > 1 if channel.scalar else beyond(shares), clause


def _logarithm(found: Tensor, channel: Channel) -> Found:
    if isinstance(channel.transform, Shaped) and channel.transform.warp.name == "log":
        fault = (
            "has values of 0 or less, but the training data were positive, and the model takes their "
            f'logarithm. Mark gaps with NaN, or use field("{channel.key}", transform = asinh)'
        )
        yield found[LOW] < model_value(channel.transform, 1e10 * TINY), lambda _: fault


def _levels(found: Tensor, channel: Channel, envelope: Envelope) -> Found:
    """Interpolation to another grid leaves values between the two, and so may hide one of them."""
    (low, high), ends = envelope.seen, found[[LOW, HIGH]]
    tolerance = 0.02 * (high - low)
    on_level = ((ends - low).abs() < tolerance) | ((ends - high).abs() < tolerance)
    within = ((ends > low - tolerance) & (ends < high + tolerance)).all(0)

    def clause(case: int) -> str:
        return (
            f"has {_span(channel, *ends[:, case])}, but the training data has just two values, "
            f"{_span(channel, low, high).replace(' to ', ' and ')}. Convert it to those, or if it is "
            "noisy, train with `noise = …` in its field"
        )

    yield ~(on_level.all(0) | (on_level.any(0) & within & (found[BETWEEN] > 0))), clause


def _faintness(found: Tensor, channel: Channel, envelope: Envelope) -> Found:
    """A sign of other units. Where amplitudes vary widely, one faint case is ordinary; many are not."""
    # A dry day is flat in any units.
    sizes = found[VARIATION].masked_fill(found[LOW] == found[HIGH], math.nan)
    count, usual = (1, sizes) if is_tracing() else (max(int(sizes.isfinite().sum()), 1), sizes.nanmedian())
    leeway = (envelope.faintest / max(envelope.usual, ROUNDING)) ** (2 / count)

    def clause(case: int) -> str:
        return (
            f"varies by only {sizes[case] * channel.unit:.3g} over the grid, far below the training "
            f"data's range, where the least was {envelope.faintest * channel.unit:.3g}. {CURE}"
        )

    yield (usual < leeway * envelope.faintest / 4) & (sizes < envelope.faintest), clause


def _span(channel: Channel, *ends: Tensor | float) -> str:
    values = (physical_value(channel.transform, end) for end in ends)
    return " to ".join(dict.fromkeys(f"{value:.6g}" for value in values))
