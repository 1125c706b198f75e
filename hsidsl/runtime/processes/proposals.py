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
    return v @ matrix[0].T if len(matrix) == 1 else (matrix * v[:, None]).sum(2)


def root(matrix: Tensor) -> Tensor:
    return matrix.sqrt() if matrix.shape[-1] == 1 else torch.linalg.cholesky_ex(matrix).L


def inverse_of_root(lower: Tensor) -> Tensor:
    if lower.shape[-1] == 1:
        return 1 / lower
    return torch.linalg.solve_triangular(lower, torch.eye(lower.shape[-1]).to(lower), upper=False)


def _log_diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=1, dim2=2).log().sum(1)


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
