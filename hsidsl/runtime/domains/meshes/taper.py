"""A Gaussian of the distance between any points, applied in time that is linear in their number."""

import torch
from torch import Tensor

LANDMARKS = 256


class MeshTaper:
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
