"""Uneven densities of random sensors, so that training meets the layouts that use may bring."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.randomness import Draws


def clusters(grid: Grid, draws: Draws) -> Tensor:
    """Smooth random weights that leave parts of the domain nearly empty."""
    waves = draws.uniform(grid.ndim, 2, *[1] * grid.ndim)
    phases = [1.5 * waves[:, i, 0] * x + waves[:, i, 1] for i, x in enumerate(_shares(grid, waves))]
    return torch.sigmoid(5 * sum((torch.cos(2 * math.pi * phase) for phase in phases), waves.new_zeros(())))


def tracks(grid: Grid, draws: Draws, count: int) -> Tensor:
    """Weights on parallel lines with room for `count` points, as ships, satellites and boreholes give."""
    offset, spacing, *random = draws.uniform(2 + 2 * grid.ndim, *[1] * grid.ndim).unbind(1)
    # Half of the components are all but zero, so that many tracks follow an axis.
    normal = torch.stack(
        [(2 * u - 1) * (1e-3 + (v < 0.5)) for u, v in zip(random[::2], random[1::2], strict=True)]
    )
    normal = normal / normal.norm(dim=0).clamp_min(1e-9)
    apart = grid.size / count * (0.4 + 0.6 * spacing)  # in points
    across = offset * apart
    for part, x, size in zip(normal, _shares(grid, offset), grid.shape, strict=True):
        across = across + part * x * size
    return (across % apart < 1) + 1e-4


def _shares(grid: Grid, like: Tensor) -> list[Tensor]:
    """Each axis's points as shares of its length, shaped to broadcast over the grid."""
    lines = (torch.arange(size, device=like.device) / size for size in grid.shape)
    return [line.view(-1, *[1] * (grid.ndim - i - 1)) for i, line in enumerate(lines)]
