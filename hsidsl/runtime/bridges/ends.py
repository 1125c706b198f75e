"""The two ends of a bridge as elements of H, and what every objective's model has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime import networks
from hsidsl.runtime.bridges.drift import Drift
from hsidsl.runtime.bridges.interpolant import Interpolant
from hsidsl.runtime.domains import Grid, Noise
from hsidsl.runtime.fields import Side
from hsidsl.runtime.networks import Network
from hsidsl.runtime.randomness import Draws

Batch = tuple[Tensor, ...]


@dataclass(frozen=True)
class Ends:
    """`source` is None where it is Gaussian noise. It is `informative` unless independent of the target."""

    grid: Grid
    source: Side | None
    target: Side
    shared: bool
    marginal: bool
    informative: bool

    @property
    def before(self) -> int:
        """The state's channels before the target's. Given x0, its own are known and need no simulating."""
        return self.source.channels if self.source and self.marginal and not self.shared else 0

    @property
    def channels(self) -> int:
        return self.before + self.target.channels

    def embed_source(self, x0: Tensor) -> Tensor:
        if self.shared or self.marginal:
            return functional.pad(x0.nan_to_num(), (0, self.channels - x0.shape[-1]))
        return x0.new_zeros(*x0.shape[:-1], self.channels)

    def embed_target(self, x1: Tensor) -> Tensor:
        return functional.pad(x1, (self.before, 0)) if self.before else x1


@dataclass(frozen=True)
class Conditioned:
    """A model that has seen some given fields. Whatever does not depend on t is already computed."""

    mean: Tensor | None
    drift: Callable[[Tensor, Tensor, Draws], Drift]  # from each row's case, X at t = 0 and randomness
    scale: Tensor | None = None  # if given, the drift leads to mean + (x1 - mean)/scale
    signature: Tensor | None = None  # by which cases are compared, (case, number)


class Model(nn.Module, ABC):
    """Calling it on what `batch` returns gives the loss and the statistics that `follow` takes."""

    def __init__(self, ends: Ends, interpolant: Interpolant, settings: Network, folder: Path | None) -> None:
        super().__init__()
        self.ends, self.interpolant, self.settings, self.folder = ends, interpolant, settings, folder

    def network(
        self,
        inputs: int,
        outputs: int,
        timed: bool = True,
        width: int | None = None,
        patch: int | None = None,
    ) -> nn.Module:
        settings = replace(self.settings, width=width or self.settings.width, patch=patch)
        return networks.build(settings, self.ends.grid, inputs, outputs, timed, self.folder)

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor, noise: Noise) -> None:
        """Set the fixed scales from some training pairs. `given` is `clean` as its instrument reads it."""

    def follow(self, statistics: dict[str, Tensor]) -> None:
        """Move the running scales."""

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


def schedule_at(interpolant: Interpolant, times: Tensor) -> Tensor:
    """The fields of an Instant for each time, (6, batch). Near 1, float32 could not evaluate γ."""
    return interpolant.table(times.double()).float()
