"""The unit sphere's geometry. Points and vectors are (rows, size)."""

import torch
from torch import Tensor


def transport(v: Tensor, x: Tensor, to: Tensor) -> Tensor:
    """Parallel transport of vectors at x to other points. They lose their radial part."""
    tangent = v - x * (x * v).sum(1, keepdim=True)
    return tangent - (x + to) * ((tangent * to).sum(1) / (1 + (x * to).sum(1)))[:, None]


def normal_coordinates(x: Tensor, y: Tensor) -> Tensor:
    """x in geodesic coordinates about y, (rows, size - 1)."""
    # This reflection takes y to a pole, so the other coordinates span its tangent plane.
    normal = torch.cat([y[:, :1] + torch.where(y[:, :1] < 0, -1.0, 1.0), y[:, 1:]], 1)
    mirrored = x - normal * (2 * (normal * x).sum(1) / normal.square().sum(1))[:, None]
    sine = (mirrored[:, 1:].square().sum(1, keepdim=True) + 1e-30).sqrt()
    return mirrored[:, 1:] * torch.atan2(sine, (x * y).sum(1, keepdim=True)) / sine
