"""What to learn about a process, with the generated functions that say how. Their templates explain them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain


class Times(NamedTuple):
    """What a weight may depend on. The tensors are (steps, 1)."""

    t: Tensor  # at which each step starts
    left: Tensor  # until the next reading, or T
    dt: float
    window: float


@dataclass(frozen=True)
class Weight:
    """The share λ that each step gives its own noise."""

    source: str | Callable[[Tensor], Tensor]  # the name or the β(s) that `shares` spells, for a run's record
    shares: Callable[[Times], Tensor]
    learned: Callable[[Tensor, Tensor], Tensor] | None = None  # λ from `shares` and the network's output

    def on(self, chain: Chain, window: float, first: int, until: Tensor | None = None) -> Tensor:
        """λ, (steps, 1) or (steps, size). The recursion begins at step `first`, where it must be 1."""
        t = chain.times[:-1, None]
        shares = chain.tensor(
            self.shares(Times(t, (chain.process.horizon if until is None else until) - t, chain.dt, window))
        )
        if shares.shape not in ((chain.steps, 1), (chain.steps, chain.size)):
            raise UserError(
                f"the weight must give λ the shape (steps, 1) or (steps, size), not {tuple(shares.shape)}"
            )
        if not torch.isclose(shares, shares.clamp(0, 1)).all():
            raise UserError(
                "the weight gives a share λ outside [0, 1], as a β(s) does that is negative, or too large to "
                "compute, between 0 and T"
            )
        shares = shares.clone()
        shares[first] = 1
        return shares


@dataclass(frozen=True, kw_only=True)
class Condition:
    """Y = observe(X) + noise · N(0, I), each number at its own time.

    Without `given`, one training serves every Y. With `above` or `below`, every number is to lie there.
    """

    observe: Callable[[Tensor], Tensor] | None = None  # of states (rows, *shape); None is the state itself
    linear: bool = False  # whether `observe` is known to be affine
    times: Any = None  # one for all numbers, or one for each; None is T, and "any" is an event at any step
    noise: Any = 0.0
    given: Any = None
    above: Any = None
    below: Any = None
    weight: Weight
    adjoint: Callable[..., Tensor]
    loss: Callable[..., Tensor]
    window: float | None = None  # None is twice the process's relaxation time
    method: Literal["guided", "reference"] = "guided"  # `reference` is the slides' Algorithm 1
    min_ess: float = 0.05

    @property
    def guided(self) -> bool:
        return self.method == "guided"

    @property
    def amortised(self) -> bool:
        """The slides' method trains for every value, whichever one is asked for later."""
        return (self.given is None and not self.event) or not self.guided

    @property
    def event(self) -> bool:
        return self.above is not None or self.below is not None

    @property
    def any_time(self) -> bool:
        return isinstance(self.times, str)

    @property
    def functions(self) -> dict[str, Callable | None]:
        weights = {"weight": self.weight.shares, "learned_weight": self.weight.learned}
        return weights | {"adjoint": self.adjoint, "loss": self.loss}


@dataclass(frozen=True, kw_only=True)
class Score:
    """∇log p_t of the process that is not conditioned."""

    weight: Weight
    lemma: Callable[..., Tensor]
    loss: Callable[[Tensor, Tensor], Tensor]
    window: float | None = None  # None is half the relaxation time: a linear drift's target then has no noise

    @property
    def functions(self) -> dict[str, Callable | None]:
        return {"weight": self.weight.shares, "score_lemma": self.lemma, "loss": self.loss}
