"""What an instrument gives of a field: a differentiable map, and Gaussian noise on what it reads."""

import functools
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.randomness import Draws


@dataclass(frozen=True)
class ReadingNoise:
    std: tuple[float, ...]  # of each channel, in the model's units
    scalar: tuple[bool, ...]  # the parameters, which are always known, with one error for the whole grid

    def added(self, x: Tensor, draws: Draws) -> Tensor:
        if not any(self.std):
            return x
        error = draws.normal(*x.shape[1:])
        if any(self.scalar):
            first = error[(slice(None), *[slice(1)] * (x.ndim - 2))]
            error = torch.where(self.varying(x.device), error, first)
        return torch.addcmul(x, self._table(x.device)[0].to(x.dtype), error)

    def varying(self, device: torch.device) -> Tensor:
        """The channels that are not parameters."""
        return self._table(device)[1] == 0

    def _table(self, device: torch.device) -> Tensor:
        """Copied to each device once, so that a training step never waits for it."""
        if device not in self._tables:
            self._tables[device] = torch.tensor([self.std, self.scalar], dtype=torch.float64, device=device)
        return self._tables[device]

    @functools.cached_property
    def _tables(self) -> dict[torch.device, Tensor]:
        return {}


class Observation(Protocol):
    """Readings are fields, (batch, *grid, channel) in the model's units, with NaN where nothing is read."""

    @property
    def noise(self) -> ReadingNoise: ...

    @property
    def count(self) -> int | None:
        """The points read, at every resolution: a finer grid buys no more instruments. None if all are."""
        ...

    @property
    def fewest(self) -> float:
        """The share of its readings that training ever leaves a case with."""
        ...

    def read(
        self, x: Tensor, grid: Grid, draws: Draws, vary: bool = False, place: Tensor | None = None
    ) -> Tensor:
        """Without noise, and differentiable in x. Training sets `vary`, to meet other layouts too."""
        ...

    def usable(self, readings: Tensor, grid: Grid) -> Tensor:
        """Of readings that a user took, those that the model was trained to use."""
        ...


@dataclass(frozen=True)
class WholeField:
    noise: ReadingNoise
    kind: Literal["whole_field"] = "whole_field"

    count = None
    fewest = 1.0

    def read(
        self, x: Tensor, grid: Grid, draws: Draws, vary: bool = False, place: Tensor | None = None
    ) -> Tensor:
        return x

    def usable(self, readings: Tensor, grid: Grid) -> Tensor:
        return readings
