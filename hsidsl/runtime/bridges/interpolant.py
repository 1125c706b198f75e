"""The schedule of x_t = α(t) x0 + β(t) x1 + γ(t) z, and the settings of bridges and samplers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.time_change import TimeChange
from hsidsl.runtime.runs.origin import version_of
from hsidsl.solvers import Solver

Function = Callable[[Tensor], Tensor]
Epsilon = float | Function  # a number, or ε(t)


def epsilon_at(epsilon: Epsilon, times: Tensor) -> Tensor:
    return epsilon(times).clamp_min(0) if callable(epsilon) else torch.full_like(times, epsilon)


class Instant(NamedTuple):
    """The schedule at one time."""

    t: float
    alpha: float
    beta: float
    gamma: float
    alpha_dot: float
    beta_dot: float

    @property
    def sigma(self) -> float:
        """The noise on x1, in its own units."""
        return self.gamma / self.beta

    def reversed(self) -> "Instant":
        """The same point of the path, as the opposite direction sees it."""
        return Instant(1 - self.t, self.beta, self.alpha, self.gamma, -self.beta_dot, -self.alpha_dot)


class Schedule(NamedTuple):
    """The schedule at each row's own time, shaped to multiply the row's fields."""

    t: Tensor  # in float64, since near 1 float32 could not tell the times apart
    alpha: Tensor
    beta: Tensor
    gamma: Tensor
    alpha_dot: Tensor
    beta_dot: Tensor


def _not_given(t: Tensor) -> Tensor:
    return torch.full_like(t, torch.nan)


def _slope(function: Function, t: Tensor) -> Tensor:
    with torch.inference_mode(False), torch.enable_grad():
        t = t.clone().requires_grad_()
        return torch.autograd.grad(function(t).sum(), t)[0]


@dataclass(frozen=True)
class Interpolant:
    alpha: Function
    beta: Function
    gamma: Function
    # Only the paper's objective and its solvers need these.
    alpha_dot: Function = _not_given
    beta_dot: Function = _not_given
    gamma_dot: Function = _not_given

    def differentiated(self) -> "Interpolant":
        """With autograd's derivatives wherever the program has none."""
        names = [name for name in ("alpha", "beta", "gamma") if getattr(self, f"{name}_dot") is _not_given]
        return replace(self, **{f"{name}_dot": partial(_slope, getattr(self, name)) for name in names})

    def table(self, times: Tensor) -> Tensor:
        """A row for each field of an Instant."""
        functions = (self.alpha, self.beta, self.gamma, self.alpha_dot, self.beta_dot)
        return torch.stack([times, *(function(times) for function in functions)])

    def for_rows(self, times: Tensor, like: Tensor) -> Schedule:
        t, *others = self.table(times).view(-1, len(times), *[1] * (like.ndim - 1))
        return Schedule(t, *(values.to(like.dtype) for values in others))

    def at(self, times: Tensor) -> list[Instant]:
        """Exact at the ends, where cos(π/2) rounds to 6e-17 and would be divided by."""
        instants = [Instant(*column) for column in self.table(times).T.tolist()]
        return [
            at._replace(alpha=1 - at.t, beta=at.t, gamma=0.0) if at.t in (0, 1) else at for at in instants
        ]


@dataclass(frozen=True)
class Sampler:
    step: Callable[..., Tensor]  # solvers/exponential.py and solvers/classical.py say what it is given
    solver: Solver = "exponential"
    epsilon: Epsilon = 0.0
    steps: int | None = None
    start: Literal["noise", "zero"] | None = None  # None: zero for the paper's solvers, where that suits
    # The exponential solver needs none of these.
    time_change: TimeChange | None = None
    c: Function | None = None  # γ' - ε/γ
    limits: tuple[float, float] | None = None  # of c(θ)θ' at t = 0 and 1
    chooses_epsilon: bool = False  # the exponential solver then takes an SDE for a law far from Gaussian


@dataclass(frozen=True, kw_only=True)
class Bridge:
    """A bridge given x1 has its interpolant already reversed, so it too runs from t = 0 to 1."""

    interpolant: Interpolant
    loss: Callable[..., Tensor]  # each kind of Objective says what it is given
    samplers: Mapping[str, Sampler]  # the default first
    calibration_step: Callable[..., Tensor] | None = None  # an exponential one, for a paired bridge
    given: Literal["x0", "x1"] = "x0"
    type: Literal["conditional", "marginal"] = "conditional"
    loss_version: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss_version", version_of(self.loss))

    @property
    def wanted(self) -> Literal["x0", "x1"]:
        return "x1" if self.given == "x0" else "x0"
