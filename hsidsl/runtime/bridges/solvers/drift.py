"""What a solver asks of a model. Either objective answers both questions.

States are float64: near an end, γz is far smaller than the rounding error of x0 in float32.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.interpolant import Instant
from hsidsl.runtime.bridges.solvers.gaussian_part import GaussianPart


class NoiseLevels(NamedTuple):
    """The range of γ/β over which a model's estimates change."""

    low: float
    high: float


@dataclass
class Drift(ABC):
    estimate: Callable[[Instant, Tensor], tuple[Tensor, Tensor]]
    origin: Tensor  # X at t = 0, which is x0 embedded in H
    marginal: bool
    noise_levels: NoiseLevels
    scatter: Callable[[], Tensor] | None = None  # draws from a Gaussian with the spectrum of x1 - E[x1 | x0]
    shaped: bool = False  # far from Gaussian, so that it takes more steps, and by default an SDE
    refined: bool = False  # whether the paper's solvers cut up steps that are too long for these levels
    gaussian: GaussianPart | None = None
    enough_steps: int | None = None  # for an ODE that solves the Gaussian part exactly, if it was measured

    @abstractmethod
    def endpoints(self, at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
        """E[x0 | x_t] and E[x1 | x_t]; a conditional bridge conditions on x0 too."""

    @abstractmethod
    def velocity_and_noise(self, at: Instant, state: Tensor) -> tuple[Tensor, Tensor | None]:
        """φ and η. η is None where the model cannot say."""

    def reversed(self) -> "Drift":
        """A marginal model's drift in the direction that it was not trained in."""
        return replace(self, estimate=lambda at, state: self._mirror(*self.estimate(at.reversed(), state)))

    @abstractmethod
    def _mirror(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]: ...


class TargetDrift(Drift):
    """`estimate` gives the two ends."""

    def endpoints(self, at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.estimate(at, state)

    def velocity_and_noise(self, at: Instant, state: Tensor) -> tuple[Tensor, Tensor | None]:
        x0, x1 = self.estimate(at, state)
        velocity = at.alpha_dot * x0 + at.beta_dot * x1
        if at.t in (0, 1) or at.gamma == 0:
            return velocity, None
        return velocity, (state - at.alpha * x0 - at.beta * x1) / at.gamma

    def _mirror(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        return second, first


class VelocityDrift(Drift):
    """`estimate` gives φ and η."""

    def velocity_and_noise(self, at: Instant, state: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.estimate(at, state)

    def endpoints(self, at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
        velocity, noise = self.estimate(at, state)
        signal = state - at.gamma * noise
        if self.marginal:
            mixing = torch.tensor([[at.alpha, at.beta], [at.alpha_dot, at.beta_dot]], dtype=torch.float64)
            (a, b), (c, d) = torch.linalg.pinv(mixing).tolist()
            return a * signal + b * velocity, c * signal + d * velocity
        # Two equations give x1. The first has γ times the error of the second, and is void at t = 0.
        first, second = (at.beta / at.gamma**2 if at.gamma else 0.0), at.beta_dot
        total = first * (signal - at.alpha * self.origin) + second * (velocity - at.alpha_dot * self.origin)
        return self.origin, total / (first * at.beta + second * at.beta_dot or 1.0)

    def _mirror(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        return -first, second
