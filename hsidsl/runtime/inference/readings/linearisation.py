"""The readings as a linear function of the state, over the states that are still plausible."""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.channels import physical_places
from hsidsl.runtime.fields.transforms import Shaped
from hsidsl.runtime.inference.readings.linear import Linear, Matrix, Tangent, matrix_of
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.stacked import Readings

MOST_SHARED = 512  # readings for which a matrix pays, if a case's draws share it
MOST_OWN, MOST_OWN_VALUES = 12, 2**16  # if each draw has its own: a few readings, or a small matrix
COPIED_VALUES = 2**19
LEAST_SLOPE = 0.05  # on a bound, from which nothing else would move a value


@dataclass(frozen=True)
class Linearisation:
    """readings - Y(state) ≈ misfit - A (state - centre). The variance is of that error and the noise."""

    a: Linear
    centre: Tensor
    misfit: Tensor
    variance: Tensor

    def at(self, states: Tensor) -> Tensor:
        return self.misfit - self.a.apply(states - self.centre)

    def of(self, cases: Tensor) -> "Linearisation":
        assert isinstance(self.a, Matrix)
        return Linearisation(
            Matrix(self.a.rows[cases]), *(x[cases] for x in (self.centre, self.misfit, self.variance))
        )


def is_affine(prior: Prior, readings: Readings) -> bool:
    """In the model's own units. Bounds and two values are left to the denoiser."""
    return readings.affine and _has_one_slope(prior.simulator.target)


def _has_one_slope(target: FieldSet) -> bool:
    """Whether its physical values have one slope everywhere."""
    return target.affine and not any(channel.period for channel in target.scales)


def has_matrix(prior: Prior, readings: Readings) -> bool:
    if is_affine(prior, readings):
        return readings.count <= (MOST_OWN if prior.gaussian else MOST_SHARED)
    return readings.count <= min(max(MOST_OWN, MOST_OWN_VALUES // prior.spectrum.shape[2]), MOST_SHARED // 4)


def linearised(
    prior: Prior, readings: Readings, centre: Tensor, spread: Tensor | None = None
) -> Linearisation:
    """The regression of Y on the states centre ± spread, with the `spread` as (pair, case, draw, mode).

    So a mean square counts the detail that is yet to be drawn, and a maximum every point that may become it.
    """
    if spread is None or not has_matrix(prior, readings):
        return _regressed(prior, readings, centre, spread)
    # Each draw is copied to every side of its spread, and many particles' copies would fill the memory.
    copies = 2 * len(spread) * len(centre) * max(prior.grid.size * prior.mean.shape[-1], centre.shape[2])
    size, parts = max(COPIED_VALUES // copies, 1), []
    for first in range(0, centre.shape[1], size):
        own = slice(first, first + size)
        parts.append(
            _regressed(prior, readings, centre[:, own], spread[:, :, own] if spread.shape[2] > 1 else spread)
        )
    rows, misfit, variance = (
        torch.cat(each, 1)
        for each in zip(*((cast(Matrix, p.a).rows, p.misfit, p.variance) for p in parts), strict=True)
    )
    return Linearisation(Matrix(rows), centre, misfit, variance)


def _regressed(prior: Prior, readings: Readings, centre: Tensor, spread: Tensor | None) -> Linearisation:
    target, middle = prior.simulator.target, prior.fields(centre)
    around = middle[None]
    if spread is not None:
        steps = prior.shown(prior.shift(spread.movedim(0, 1).flatten(1, 2))).unflatten(1, (len(spread), -1))
        around = middle + torch.cat([steps, -steps], 1).movedim(1, 0)
    fields, slopes = unclipped(around, target)
    misfits = (
        readings.misfit(fields.movedim(0, 1).flatten(1, 2)).unflatten(1, (len(fields), -1)).movedim(1, 0)
    )
    variance = readings.variance
    if spread is not None:
        # An angle's misfits may lie on both sides of the half turn.
        misfits = misfits[0] + readings.difference(misfits * readings.unit, misfits[0] * readings.unit)
        curved = misfits.unflatten(0, (2, -1)).mean(0)
        variance = variance + (curved - curved.nanmean(0)).square().nanmean(0).nan_to_num() * (
            len(spread) + 1
        ) / (len(spread) - 1)
    slopes = slopes[:1] if _has_one_slope(target) else slopes
    if readings.affine:
        fields, slopes = fields.mean(0, keepdim=True), slopes.mean(0, keepdim=True)

    def change(states: Tensor) -> Tensor:
        return gathered(slopes * prior.shown(prior.shift(states)), target)

    build = matrix_of if has_matrix(prior, readings) else Tangent
    return Linearisation(
        build(readings, fields, change, centre), centre, misfits.nanmean(0).nan_to_num(0, 0, 0), variance
    )


def slopes_at(prior: Prior, readings: Readings, field: Tensor) -> Tensor:
    """Of one case's readings, (entry, *grid, channel), at a field (1, 1, *grid, channel) of the model's."""
    target = prior.simulator.target
    physical, slopes = unclipped(prior.shown(field)[None], target)

    def change(x: Tensor) -> Tensor:
        return gathered(slopes * prior.shown(x.unflatten(2, field.shape[2:])), target)

    return matrix_of(readings, physical, change, field.flatten(2)).rows[0, 0].unflatten(1, field.shape[2:])


def gathered(parts: Tensor, target: FieldSet) -> Tensor:
    """The physical channels, to each of which an angle's two parts add."""
    places = physical_places(target.scales)
    if places[-1] + 1 == len(places):
        return parts
    zeros = parts.new_zeros(*parts.shape[:-1], places[-1] + 1)
    return zeros.index_add(-1, torch.tensor(places, device=parts.device), parts)


def unclipped(x: Tensor, target: FieldSet) -> tuple[Tensor, Tensor]:
    """Physical values, and their slopes along each of the model's channels.

    Only a bound with a gap holds them in. Draws are rarely beyond any other, and are put back at the end.
    """
    scales, least = [], []
    for channel in target.scales:
        transform = channel.transform
        if isinstance(transform, Shaped) and not transform.has_gap:
            transform = replace(transform, lower=None, upper=None)
        scales.append(replace(channel, transform=transform))
        least.append(LEAST_SLOPE * channel.unit if channel.has_gap else -torch.inf)
    free = replace(target, scales=tuple(scales))
    if _has_one_slope(target):
        low, high = free.physical(x.new_tensor([[0], [1]], dtype=torch.float64).expand(2, x.shape[-1]))
        return torch.addcmul(low, x.double(), high - low), (high - low).expand(x.shape)
    with torch.enable_grad():
        x = x.double().requires_grad_()
        fields = free.physical(x)
        (slopes,) = torch.autograd.grad(fields.sum(), x)
    return fields.detach(), slopes.maximum(slopes.new_tensor(least))
