"""The domain and its grid. Fields on it are tensors of shape (batch, *grid, channel)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Axis:
    """One side of the domain. `points` places the values: at both ends, at cell centres, or at i/n."""

    size: int
    basis: Literal["neumann", "dirichlet", "fourier"] = "neumann"
    points: Literal["nodes", "centres", "left"] = "nodes"
    length: float = 1.0

    @property
    def periodic(self) -> bool:
        return self.basis == "fourier"

    @property
    def cells(self) -> int:
        return max(self.size - 1, 1) if self.points == "nodes" and not self.periodic else self.size

    @property
    def spacing(self) -> float:
        return self.length / self.cells

    def coordinates(self) -> Tensor:
        offset = 0.5 if self.points == "centres" else 0.0
        return (torch.arange(self.size, dtype=torch.float64) + offset) * self.spacing


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def volume(self) -> float:
        return math.prod(axis.length for axis in self.axes)

    def resized(self, shape: Sequence[int]) -> "Grid":
        """The same domain at another resolution."""
        return Grid(tuple(replace(axis, size=size) for axis, size in zip(self.axes, shape, strict=True)))

    def rows_per_chunk(self, device: torch.device) -> int:
        """How many fields to pass through a network at once: on a CPU, few enough to stay in its cache."""
        return max((2**21 if device.type == "cuda" else 2**16) // self.size, 1)


def nearest(axis: Axis, coordinates: Tensor) -> Tensor:
    index = ((coordinates - axis.coordinates()[0]) / axis.spacing).round().long()
    return index % axis.size if axis.periodic else index.clamp(0, axis.size - 1)
