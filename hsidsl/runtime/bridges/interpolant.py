"""The schedule of x_t = α(t) x0 + β(t) x1 + γ(t) z, and the settings of bridges and samplers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.time_change import TimeChange

Function = Callable[[Tensor], Tensor]


class Instant(NamedTuple):
    """The schedule at one time."""

    t: float
    alpha: float
    beta: float
    gamma: float
    alpha_dot: float
    beta_dot: float

    def reversed(self) -> "Instant":
        """The same point of the path, as the opposite direction sees it."""
        return Instant(1 - self.t, self.beta, self.alpha, self.gamma, -self.beta_dot, -self.alpha_dot)


@dataclass(frozen=True)
class Interpolant:
    alpha: Function
    beta: Function
    gamma: Function
    alpha_dot: Function
    beta_dot: Function
    gamma_dot: Function

    def table(self, times: Tensor) -> Tensor:
        """A row for each field of an Instant."""
        functions = (self.alpha, self.beta, self.gamma, self.alpha_dot, self.beta_dot)
        return torch.stack([times, *(function(times) for function in functions)])

    def at(self, times: Tensor) -> list[Instant]:
        """Exact at the ends, where cos(π/2) rounds to 6e-17 and would be divided by."""
        instants = [Instant(*column) for column in self.table(times).T.tolist()]
        return [
            at._replace(alpha=1 - at.t, beta=at.t, gamma=0.0) if at.t in (0, 1) else at for at in instants
        ]


@dataclass(frozen=True)
class Sampler:
    solver: Literal["exponential", "euler", "em2", "heun"] = "exponential"
    epsilon: float = 0.0
    steps: int | None = None
    start: Literal["noise", "zero"] = "noise"
    # The exponential solver needs none of these.
    time_change: TimeChange | None = None
    c: Function | None = None  # γ' - ε/γ
    limits: tuple[float, float] | None = None  # of c(θ)θ' at t = 0 and 1


@dataclass(frozen=True, kw_only=True)
class Bridge:
    """A bridge given x1 has its interpolant already reversed, so it too runs from t = 0 to 1."""

    interpolant: Interpolant
    given: Literal["x0", "x1"] = "x0"
    type: Literal["conditional", "marginal"] = "conditional"
    samplers: Mapping[str, Sampler] = field(default_factory=lambda: {"ensemble": Sampler()})

    @property
    def wanted(self) -> Literal["x0", "x1"]:
        return "x1" if self.given == "x0" else "x0"
