"""What the trainer and the solvers ask of a bridge's model, whichever objective it is trained by."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.features import Features
from hsidsl.runtime.bridges.interpolant import Bridge
from hsidsl.runtime.bridges.solvers.drift import Drift
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.domains import Noise
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.runs import Json

Batch = tuple[Tensor, ...]


class Build(Protocol):
    """Makes a network of the program's architecture. `narrow` halves its width."""

    def __call__(
        self, inputs: int, outputs: int, *, timed: bool = True, narrow: bool = False, patch: int | None = None
    ) -> nn.Module: ...


@dataclass(frozen=True)
class Conditioned:
    """A model that has seen some given fields. Whatever does not depend on t is already computed."""

    mean: Tensor | None
    drift: Callable[[Tensor, Tensor, Draws], Drift]  # from each row's case, X at t = 0 and randomness
    scale: Tensor | None = None  # if given, the drift leads to mean + (x1 - mean)/scale
    local_scale: Tensor | None = None  # the relative size of the mean's error at each point


class Objective(nn.Module, ABC):
    """Calling it on what `batch` returns gives the program's loss, and the statistics that `follow` takes."""

    def __init__(self, space: StateSpace, bridge: Bridge) -> None:
        super().__init__()
        self.space, self.interpolant, self.loss = space, bridge.interpolant, bridge.loss

    @property
    def features(self) -> Features | None:
        """How x0 is shown to a regression, if there is one."""
        return None

    @property
    def shares(self) -> Tensor | None:
        """Of the region that each point of a grid stands for, with a mean of 1, if they differ."""
        return self.space.grid.shares(None, next(self.parameters()).device)

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor, noise: Noise) -> None:
        """Set the fixed scales from some training pairs. `given` is `clean` as its instrument reads it."""

    def follow(self, statistics: dict[str, Tensor]) -> None:
        """Move the running scales."""

    def calibrate(self, facts: Json) -> None:
        """Take on what was measured on held-out cases when training ended."""

    @abstractmethod
    def batch(self, given: Tensor, wanted: Tensor, z: Tensor, draws: Draws) -> Batch:
        """Add to these pairs whatever else the loss draws at random."""

    def score(self, *batch: Tensor) -> Tensor:
        """Mean squares on held-out rows, comparable across steps. Training minimises their geometric mean."""
        return self(*batch)[1]["loss"][None]

    def evaluated(self) -> list[nn.Module]:
        """The networks that a solver's steps run."""
        return [self.get_submodule("denoiser")]

    @abstractmethod
    def condition(self, given: Tensor) -> Conditioned: ...


def rows(value: float, like: Tensor) -> Tensor:
    return like.new_full((len(like),), value, dtype=torch.float32)


def per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))
