"""A noisy field as seen at the scale of its noise, where a plateau or a straight slope shows plainly.

The residual about μ hides them, since it holds μ's own slopes, and so does the field at its own scale.
"""

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid

EDGE = 3.0  # times the noise: a larger difference is an edge, whatever its height


def fine_channels(grid: Grid, fields: int) -> int:
    return 2 * fields * sum(size > 1 for size in grid.shape)


def fine_structure(noisy: Tensor, noise: Tensor, grid: Grid) -> list[Tensor]:
    """First and second differences along each axis, in units of the `noise`."""
    found = []
    for dim, axis in enumerate(grid.axes, 1):
        if axis.size > 1:
            ahead = noisy.diff(dim=dim, append=noisy.narrow(dim, 0 if axis.periodic else -1, 1)) / noise
            found += [ahead, (ahead - ahead.roll(1, dim)) / 2]
    return [x * torch.rsqrt(1 + (x / EDGE).square()) for x in found]
