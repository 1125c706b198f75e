"""A Gaussian of the distance between a domain's points, applied without forming it for every pair."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.waves import along

LANDMARKS = 256


class AxesTaper:
    def __init__(self, axes: Sequence[Axis]) -> None:
        self.finest = min(axis.spacing for axis in axes)
        self._factors = functools.cache(lambda radius: [_taper(axis, radius) for axis in axes])

    def __call__(self, rows: Tensor, radius: float) -> Tensor:
        for dim, taper in enumerate(self._factors(radius), 1):
            rows = along(taper.to(rows), rows, dim)
        return rows


class PointsTaper:
    """It is the product of narrower Gaussians about a few landmarks, which keeps it a covariance."""

    def __init__(self, points: Tensor) -> None:
        squares, nearest = [], (points - points.mean(0)).square().sum(1)
        for _ in range(min(LANDMARKS, len(points) // 2)):
            squares.append((points - points[nearest.argmax()]).square().sum(1))
            nearest = nearest.minimum(squares[-1]) if len(squares) > 1 else squares[-1]
        self.squares, self.finest = torch.stack(squares, 1), float(nearest.max().sqrt())

    def __call__(self, rows: Tensor, radius: float) -> Tensor:
        """Of (row, point)."""
        roots = (-2 * self.squares / radius**2).softmax(1).sqrt().to(rows)
        return rows @ roots @ roots.T


def _taper(axis: Axis, radius: float) -> Tensor:
    """A Gaussian of the distance, which on a circle is the chord, so that it is a covariance."""
    distances = axis.coordinates()[:, None] - axis.coordinates()
    if axis.periodic:
        distances = (distances * math.pi / axis.length).sin() * axis.length / math.pi
    exponents = (distances / radius).square() / 2
    return (-exponents).exp().where(exponents < 20, 0.0)
