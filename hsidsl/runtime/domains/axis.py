"""One side of a grid: where its points lie."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor


@dataclass(frozen=True)
class Axis:
    """One side of the domain. `points` places the values: at both ends, at cell centres, or at i/n.

    `none` marks the one point that stands in where there is no space, and `listed` the points of a mesh.
    """

    size: int
    basis: Literal["neumann", "dirichlet", "fourier"] = "neumann"
    points: Literal["nodes", "centres", "left", "none", "listed"] = "nodes"
    length: float = 1.0

    @property
    def periodic(self) -> bool:
        return self.basis == "fourier"

    @property
    def cells(self) -> int:
        assert self.points != "listed", "the points of a mesh are not evenly spaced"
        return max(self.size - 1, 1) if self.points == "nodes" and not self.periodic else self.size

    @property
    def spacing(self) -> float:
        return self.length / self.cells

    def coordinates(self) -> Tensor:
        offset = 0.5 if self.points == "centres" else 0.0
        return (torch.arange(self.size, dtype=torch.float64) + offset) * self.spacing

    def weights(self) -> Tensor:
        """The length that is nearer to each point than to any other."""
        weights = torch.full((self.size,), self.spacing, dtype=torch.float64)
        if not self.periodic and self.points != "centres" and self.size > 1:
            weights[0] /= 2
            weights[-1] += self.length - weights.sum()
        return weights


def nearest(axis: Axis, coordinates: Tensor) -> Tensor:
    index = ((coordinates - axis.coordinates()[0]) / axis.spacing).round().long()
    return index % axis.size if axis.periodic else index.clamp(0, axis.size - 1)
