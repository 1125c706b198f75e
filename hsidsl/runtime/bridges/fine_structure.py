"""A noisy field as seen at the scale of its noise, where a plateau or a straight slope shows plainly.

The residual about μ hides them, since it holds μ's own slopes, and so does the field at its own scale.
"""

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.domains import Grid, Mesh
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.transforms import Shaped

EDGE = 3.0  # times the noise: a larger difference is an edge, whatever its height


def fine_channels(grid: Grid, fields: int) -> int:
    if isinstance(grid, Mesh):
        return fields * (grid.dimension + 1) * grid.shared
    return 2 * fields * sum(size > 1 for size in grid.shape)


def fine_structure(noisy: Tensor, noise: Tensor, grid: Grid) -> list[Tensor]:
    """First and second differences along each axis, in units of the `noise`."""
    found = []
    if isinstance(grid, Mesh) and grid.shared:  # A batch of other meshes has no neighbours.
        slopes, bends = zip(*grid.differences(noisy), strict=True)
        found = [x / noise for x in (*slopes, bends[0])]
    for dim, axis in enumerate(grid.axes, 1):
        if axis.size > 1 and grid.regular:
            ahead = noisy.diff(dim=dim, append=noisy.narrow(dim, 0 if axis.periodic else -1, 1)) / noise
            found += [ahead, (ahead - ahead.roll(1, dim)) / 2]
    return [x * torch.rsqrt(1 + (x / EDGE).square()) for x in found]


def bounds_of(side: FieldSet) -> Tensor:
    """In the model's units, (lower or upper, channel)."""
    transforms = (channel.transform for channel in side.scales)
    return torch.tensor([t.edges if isinstance(t, Shaped) else (-torch.inf, torch.inf) for t in transforms]).T


def beyond_bounds(noisy: Tensor, noise: Tensor, bounds: Tensor) -> list[Tensor]:
    """How far a value is past each bound, in units of the noise. It fades to 0 a few of them inside."""
    distances = (past.clamp_min(-1e3 * noise) for past in (bounds[0] - noisy, noisy - bounds[1]))  # not -inf
    return [functional.softplus(past / noise).asinh() for past in distances]
