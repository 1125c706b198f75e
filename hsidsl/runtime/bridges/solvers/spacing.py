"""Where a bridge's law changes: the times over which the noise crosses a model's range of levels."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.interpolant import Epsilon, Instant, Interpolant, epsilon_at
from hsidsl.runtime.bridges.solvers.drift import Drift

# An ODE carries a network's errors to the end, and leaves plateaus rough. The time-reversed diffusion, at
# 1, forgets them, but wears faint shapes away.
FORGETTING = 0.65


class Journey(NamedTuple):
    logits: Tensor  # of closely spaced times
    travelled: Tensor  # by log(γ/β) until each. A distance also serves schedules whose γ/β is not monotone


def journey(drift: Drift, interpolant: Interpolant, widening: float = 1.0) -> Journey:
    low, high = drift.noise_levels.low / widening, drift.noise_levels.high * widening
    logits = torch.linspace(-30, 30, 6001, dtype=torch.float64)
    times = logits.sigmoid()
    signals = (interpolant.beta, interpolant.alpha) if drift.marginal else (interpolant.beta,)
    levels = torch.stack([interpolant.gamma(times) / signal(times).abs() for signal in signals])
    levels = levels.nan_to_num(high).clamp(low, high)
    moves = levels.log().diff().abs().amax(0)
    moving = (moves > 0 if moves.any() else logits[1:].abs() < 1).nonzero()[:, 0]
    moves, logits = moves[moving[0] : moving[-1] + 1], logits[moving[0] : moving[-1] + 2]
    return Journey(logits, torch.cat([moves.new_zeros(1), (moves + 1e-12).cumsum(0)]))


def forgotten(interpolant: Interpolant, epsilon: Epsilon | None, logits: Tensor) -> Tensor:
    """∫ ε/γ² dt over each interval between these times: the SDE keeps exp(-that) of its z.

    With no `epsilon`, ε(t) is in proportion to γ²|d log(γ/β)/dt|, which is constant for the default schedule.
    """
    times = logits.sigmoid()
    if epsilon is None:
        levels = interpolant.gamma(times) / interpolant.beta(times).abs()
        return FORGETTING * levels.clamp(1e-150, 1e150).log().diff().abs()
    rates = (
        epsilon_at(epsilon, times)
        * times
        * (-logits).sigmoid()
        / interpolant.gamma(times).clamp_min(1e-150) ** 2
    )
    return (rates[1:] + rates[:-1]) / 2 * logits.diff()


def first_state(drift: Drift, interpolant: Interpolant, at: Instant, z: Tensor | None) -> Tensor:
    """X at an early time, where the noise still drowns all but the target's mean and spectrum."""
    (start,) = interpolant.at(torch.zeros(1, dtype=torch.float64))
    x0, x1 = drift.endpoints(start, drift.origin)
    if z is None:
        return at.alpha * x0 + at.beta * x1
    return at.alpha * x0 + at.beta * (x1 + drift.scatter() if drift.scatter else x1) + at.gamma * z
