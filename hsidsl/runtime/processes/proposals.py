"""Gaussian proposals for a step's standard normal noise: ξ = mean + L w."""

import math
from typing import Protocol

import torch
from torch import Tensor


class Proposal(Protocol):
    mean: Tensor

    @property
    def log_volume(self) -> Tensor | float: ...

    def colour(self, w: Tensor) -> Tensor: ...

    def whiten(self, deviation: Tensor) -> Tensor: ...


class Isotropic:
    """L is a multiple of the identity."""

    def __init__(self, mean: Tensor, std: float) -> None:
        self.mean, self.std = mean, std

    @property
    def log_volume(self) -> float:
        return self.mean.shape[1] * math.log(self.std)

    def colour(self, w: Tensor) -> Tensor:
        return w * self.std

    def whiten(self, deviation: Tensor) -> Tensor:
        return deviation / self.std


def apply(matrix: Tensor, v: Tensor) -> Tensor:
    """(1 or rows, m, n) times (rows, n)."""
    if len(matrix) > 1 and v.shape[1] == 2:  # a sum over so short an axis is slow
        return torch.addcmul(matrix[..., 0] * v[:, :1], matrix[..., 1], v[:, 1:])
    return v @ matrix[0].T if len(matrix) == 1 else (matrix * v[:, None]).sum(2)


def root(matrix: Tensor) -> Tensor:
    """Cholesky's. LAPACK takes far longer to be called for each tiny matrix than to factorise it."""
    if matrix.shape[-1] == 2:
        first = matrix[..., 0, 0].sqrt()
        below = matrix[..., 1, 0] / first
        return _lower(first, below, (matrix[..., 1, 1] - below.square()).sqrt())
    return matrix.sqrt() if matrix.shape[-1] == 1 else torch.linalg.cholesky_ex(matrix).L


def _lower(first: Tensor, below: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first, torch.zeros_like(first), below, second], -1).unflatten(-1, (2, 2))


def inverse_of_root(lower: Tensor) -> Tensor:
    if lower.shape[-1] == 1:
        return 1 / lower
    if lower.shape[-1] == 2:
        first, second = 1 / lower[..., 0, 0], 1 / lower[..., 1, 1]
        return _lower(first, -lower[..., 1, 0] * first * second, second)
    return torch.linalg.solve_triangular(lower, lower.new_ones(lower.shape[-1]).diag(), upper=False)


def _log_diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=1, dim2=2).log().sum(1)


class Dense:
    """N(0, I) tilted by exp(pull · ξ), with a triangular `root` of its covariance, and the inverse."""

    def __init__(self, pull: Tensor, root: Tensor, inverse: Tensor) -> None:
        self.root, self.inverse = root, inverse
        self.mean = apply(root, apply(root.mT, pull))

    @property
    def log_volume(self) -> Tensor:
        return _log_diagonal(self.root)

    def colour(self, w: Tensor) -> Tensor:
        return apply(self.root, w)

    def whiten(self, deviation: Tensor) -> Tensor:
        return apply(self.inverse, deviation)


class Conditional:
    """ξ given gap = V ξ + N(0, rest), by Andrews' square root, which factorises only matrices of Y's size."""

    def __init__(self, gap: Tensor, sensitivity: Tensor, rest: Tensor) -> None:
        self.sensitivity = sensitivity
        self.whole, self.rest = root(sensitivity @ sensitivity.mT + rest), root(rest)
        self.per_whole, self.per_sum = inverse_of_root(self.whole), inverse_of_root(self.whole + self.rest)
        self.mean = self._sandwich(self.per_whole.mT, self.per_whole, gap)

    @property
    def log_volume(self) -> Tensor:
        return _log_diagonal(self.rest) - _log_diagonal(self.whole)

    def colour(self, w: Tensor) -> Tensor:
        return w - self._sandwich(self.per_whole.mT, self.per_sum, apply(self.sensitivity, w))

    def whiten(self, deviation: Tensor) -> Tensor:
        seen = apply(self.sensitivity, deviation)
        return deviation + self._sandwich(self.per_sum.mT, inverse_of_root(self.rest), seen)

    def _sandwich(self, left: Tensor, right: Tensor, v: Tensor) -> Tensor:
        return apply(self.sensitivity.mT, apply(left, apply(right, v)))
