"""θ(t), which slows the clock where the drift is singular."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]

EDGE = 1e-13  # float64 cannot tell a time nearer to 1 than this from 1


@dataclass(frozen=True)
class TimeChange:
    """By `rate` ∝ θ'(t), with `theta` if it has a closed form; or by `slowness`, for θ' ∝ 1/slowness(θ)."""

    rate: Function | None = None
    theta: Function | None = None
    slowness: Function | None = None

    def on(self, steps: int) -> tuple[Tensor, Tensor]:
        """θ and θ' at t = 0, 1/steps, ..., 1."""
        times = torch.linspace(0, 1, steps + 1, dtype=torch.float64)
        if self.slowness is not None:
            table = torch.linspace(-30, 30, 4001, dtype=torch.float64).sigmoid()
            clock = _antiderivative(self.slowness, table)
            theta = interpolate(times * clock[-1], clock, table.logit()).sigmoid()
            rate = clock[-1] / self.slowness(theta)
        else:
            assert self.rate is not None
            # Short panels keep a rate with kinks accurate, however few the steps.
            panels = -(-2000 // steps)
            integral = _antiderivative(
                self.rate, torch.linspace(0, 1, steps * panels + 1, dtype=torch.float64)
            )
            theta = integral[::panels] / integral[-1] if self.theta is None else self.theta(times)
            rate = self.rate(times.clamp(EDGE, 1 - EDGE)) / integral[-1]
        return torch.cat([times[:1], theta[1:-1].clamp(0, 1), times[-1:]]), rate


def _antiderivative(function: Function, edges: Tensor) -> Tensor:
    """By two-point Gauss quadrature on each panel, which never evaluates at an end."""
    centres, halves = (edges[1:] + edges[:-1]) / 2, edges.diff() / 2
    areas = halves * (function(centres - halves / 3**0.5) + function(centres + halves / 3**0.5))
    return torch.cat([edges.new_zeros(1), areas.cumsum(0)])


def interpolate(points: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Linear interpolation between increasing knots."""
    right = torch.searchsorted(knots, points).clamp(1, len(knots) - 1)
    share = (points - knots[right - 1]) / (knots[right] - knots[right - 1])
    return values[right - 1].lerp(values[right], share.clamp(0, 1))
