"""The last touch, on physical values: exact readings met to rounding, after all snapping and clipping."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.bridges.invariants import scales_of
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.channels import physical_places
from hsidsl.runtime.fields.transforms import Shaped, Transform
from hsidsl.runtime.inference.readings.linear import Iterated, Tangent
from hsidsl.runtime.inference.readings.linearisation import gathered, unclipped
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.stacked import Readings, signs
from hsidsl.runtime.randomness import Draws

FURTHEST = 6.0  # times its noise, that a draw may lie from a reading
ROUNDS, ITERATIONS = 40, 300  # of Gauss-Newton, and of conjugate gradients in each
FLIPS = 400


def missed(readings: Readings, misfit: Tensor) -> Tensor:
    """Which readings each draw misses."""
    return ~(misfit.abs() <= FURTHEST * readings.noise + 2 * readings.rounding)


def met(prior: Prior, readings: Readings, samples: Tensor, random: Draws) -> Tensor:
    """The nearest draws that miss no reading, where there are any. Both are in the model's units."""
    bridge, grid, target = prior.bridge, prior.grid, prior.bridge.target
    fields = before = target.physical(samples.nan_to_num())
    # A value moves by as much as a like step in the model's units would move it.
    continuous = samples.new_tensor([not pair for pair in target.levels])
    sizes = gathered((unclipped(samples.nan_to_num(), target)[1] * continuous).square(), target).sqrt()
    if (fixed := bridge.invariants.fixed_on(grid)) is not None:
        sizes = sizes * fixed.isnan()
    if any(target.levels):
        fields = _flipped(target, grid, readings, fields, sizes, random)
    if continuous.any():
        fields = _projected(prior, readings, fields, sizes)
    changed = (fields != before)[..., physical_places(target.scales)] & ~samples.isnan()
    return target.standardise(fields).where(changed, samples)


def _projected(prior: Prior, readings: Readings, fields: Tensor, sizes: Tensor) -> Tensor:
    """By Gauss-Newton steps. What lies on a bound stays there, and the data's invariants are kept."""
    # An input that is in doubt, such as a filter's wrong start, may have the wrong total too.
    bridge, lawful = prior.bridge, prior.grid == prior.bridge.grid and prior.doubt is None
    lower, upper = fields.new_tensor([_bounds(c.transform) for c in bridge.target.physical_scales]).T
    best, room = torch.full_like(readings.unit[..., :1], math.inf), (FURTHEST - 1) * readings.noise
    std = scales_of(bridge.target, fields)[1]

    def change(x: Tensor) -> Tensor:
        moved = bridge.simulator.pooled(sizes * x.view_as(sizes))
        return (bridge.invariants.allowed(moved / std) * std if lawful else moved)[None]

    for _ in range(ROUNDS):
        misfit = readings.misfit(fields).nan_to_num()
        excess = (misfit - misfit.clamp(-room, room)).where(readings.exact | missed(readings, misfit), 0.0)
        # Readings that repeat one another agree only to their own rounding, so a draw may stop there.
        worst = (excess.abs() / readings.rounding).amax(2, keepdim=True)
        going, best = (worst > 0.02) & ((worst > 1) | (worst < best / 2)), best.minimum(worst)
        if not going.any():
            break
        sizes = sizes * ((fields > lower) & (fields < upper))
        a = Tangent(readings, fields[None], change, fields.flatten(2))
        looseness = torch.where(readings.exact | (excess != 0), 1e-14, 1e6)
        weights = Iterated(a, fields.new_ones(()), looseness, ITERATIONS, 1e-4).solve(excess * going)
        fields = (fields + change(a.transpose(weights))[0]).clamp(lower, upper)
    return fields


def _flipped(
    target: FieldSet, grid: Grid, readings: Readings, fields: Tensor, sizes: Tensor, random: Draws
) -> Tensor:
    """Two-valued points change one at a time: at an edge, where that helps, and at random where none does."""
    if not missed(readings, readings.misfit(fields).nan_to_num()).any():
        return fields
    shape, transforms = fields.shape, [channel.transform for channel in target.physical_scales]
    low, high = fields.new_tensor([transform.values or (0.0, 0.0) for transform in transforms]).T
    weights, probes = readings.read / (readings.variance + 1e-4), signs((readings.count,), fields.device)

    def tangent() -> Tangent:
        return Tangent(readings, fields[None], lambda x: x.view(shape)[None], fields.flatten(2))

    a, last = tangent(), torch.zeros_like(fields, dtype=torch.bool).flatten(2)
    curvature = torch.stack([a.transpose(weights.sqrt() * probe) for probe in probes]).square().mean(0)
    # What a field with more values can mend is left to it.
    ours = a.apply((sizes * signs(shape[2:], fields.device)[0]).flatten(2)) == 0
    for _ in range(FLIPS):
        misfit = readings.misfit(fields).nan_to_num()
        if not (wrong := missed(readings, misfit) & ours).any():
            break
        a = a if readings.affine else tangent()
        steps = ((low + high - 2 * fields) * (high > low)).flatten(2)
        gain = steps * a.transpose(weights * misfit) - steps**2 * curvature / 2
        differences = grid.differences((fields > (low + high) / 2).flatten(0, 1).double())
        edges = torch.stack([second.abs() for _, second in differences]).sum(0).view_as(steps)
        chance = random.uniform(steps.shape[2]).view_as(steps)
        score = torch.where(gain > 0, 2 + edges + chance / 10, 0.1 + chance).double()
        score = score * (steps * a.transpose(wrong * probes[0]) != 0) * ~last
        last = torch.zeros_like(last).scatter(2, score.argmax(2, keepdim=True), True) & (score > 0)
        fields = fields + (steps * last).view(shape)
    return fields


def _bounds(transform: Transform) -> tuple[float, float]:
    if not isinstance(transform, Shaped):
        return -math.inf, math.inf
    least = 0.0 if transform.warp.name == "log" else -math.inf
    lower, upper = transform.lower, transform.upper
    return lower.value if lower else least, upper.value if upper else math.inf
