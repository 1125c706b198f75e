"""A noisy field as seen at the scale of its noise, where a plateau or a straight slope shows plainly.

The residual about μ hides them, since it holds μ's own slopes, and so does the field at its own scale.
"""

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.transforms import Shaped

EDGE = 3.0  # times the noise: a larger difference is an edge, whatever its height


def fine_channels(grid: Grid, fields: int) -> int:
    return fields * grid.fine_count


def fine_structure(noisy: Tensor, noise: Tensor, grid: Grid) -> list[Tensor]:
    """First and second differences along each axis, in units of the `noise`."""
    return [x * torch.rsqrt(1 + (x / EDGE).square()) for x in grid.fine_differences(noisy, noise)]


def bounds_of(side: FieldSet) -> Tensor:
    """In the model's units, (lower or upper, channel)."""
    transforms = (channel.transform for channel in side.scales)
    return torch.tensor([t.edges if isinstance(t, Shaped) else (-torch.inf, torch.inf) for t in transforms]).T


def beyond_bounds(noisy: Tensor, noise: Tensor, bounds: Tensor) -> list[Tensor]:
    """How far a value is past each bound, in units of the noise. It fades to 0 a few of them inside."""
    distances = (past.clamp_min(-1e3 * noise) for past in (bounds[0] - noisy, noisy - bounds[1]))  # not -inf
    return [functional.softplus(past / noise).asinh() for past in distances]
