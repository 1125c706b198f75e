"""Readings that are linear in a vector, and the Gaussian update by them. Vectors are (case, draw, length)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from hsidsl.runtime.inference.readings.stacked import Readings, signs

RIDGE = 1e-6  # of a reading's variance, which lets readings repeat one another
ITERATIONS, TOLERANCE = 40, 0.03
CACHED_VALUES = 2**17
STEP = 1e-5  # of a finite difference, in the vector's own units


class System(Protocol):
    """A diag(v) Aᵀ + diag(r): the readings' covariance, if the vector has variances v and their noise r."""

    diagonal: Tensor
    log_determinant: Tensor | float  # (case, draw or 1), up to a constant for each case

    def solve(self, b: Tensor, roughly: bool = False) -> Tensor: ...


class Linear(Protocol):
    def apply(self, x: Tensor) -> Tensor: ...

    def transpose(self, w: Tensor) -> Tensor: ...

    def system(self, v: Tensor, r: Tensor) -> System: ...


class Tangent:
    """The slope of the readings, averaged over some physical `fields` (copy, case, draw, *grid, channel).

    `change` is linear, and gives what a vector adds to each copy. No matrix is formed.
    """

    def __init__(
        self, readings: Readings, fields: Tensor, change: Callable[[Tensor], Tensor], like: Tensor
    ) -> None:
        self.readings, self.fields, self.change = readings, fields, change
        with torch.enable_grad():
            self.origin = torch.zeros_like(like, requires_grad=True)
            self._graph = self._predicted(fields + change(self.origin))
        self.here = self._graph.detach()  # (case, copy, draw, entry)

    def apply(self, x: Tensor) -> Tensor:
        size = x.abs().amax(2, keepdim=True).clamp_min(1e-30)
        step = 1.0 if self.readings.affine else STEP
        there = self._predicted(self.fields + step * self.change(x / size))
        moved = self.readings.difference(there.flatten(1, 2), self.here.flatten(1, 2))
        return moved.view_as(there).mean(1).nan_to_num(0, 0, 0) * size / step

    def transpose(self, w: Tensor) -> Tensor:
        if not self._graph.requires_grad:
            return torch.zeros_like(self.origin)
        weights = (w / self.readings.unit / len(self.fields))[:, None].expand_as(self._graph)
        return torch.autograd.grad(self._graph, self.origin, weights, retain_graph=True)[0].nan_to_num(
            0, 0, 0
        )

    def system(self, v: Tensor, r: Tensor) -> System:
        return Iterated(self, v, r)

    def _predicted(self, fields: Tensor) -> Tensor:
        return self.readings.predicted(fields.transpose(0, 1).flatten(1, 2)).unflatten(1, (len(fields), -1))


class Iterated:
    """By conjugate gradients. Stopped early, they leave the faintest combinations to a later step."""

    log_determinant: Tensor | float = 0.0

    def __init__(
        self, a: Tangent, v: Tensor, r: Tensor, iterations: int = ITERATIONS, tolerance: float = TOLERANCE
    ) -> None:
        self.a, self.v, self.iterations, self.tolerance = a, v, iterations, tolerance
        probes = signs(a.origin.shape[2:], v.device).to(v.dtype)
        responses = [a.apply((v.sqrt() * probe).expand_as(a.origin)) for probe in probes]
        spread = torch.stack(responses).square().mean(0)
        self.r = r + RIDGE * spread
        # So few probes put some of many variances far too low, and those readings would look impossible.
        self.diagonal = spread.maximum(spread.mean(2, keepdim=True) / 2) + self.r

    def solve(self, b: Tensor, roughly: bool = False) -> Tensor:
        x, direction = torch.zeros_like(b), b / self.diagonal
        energy = dot(b, direction)
        goal = self.tolerance**2 * energy
        for _ in range(self.iterations // 5 if roughly else self.iterations):
            if not (going := energy > goal).any():
                break
            image = self.a.apply(self.v * self.a.transpose(direction)) + self.r * direction
            step = (energy / dot(direction, image)).where(going, 0.0)
            x, b, before = x + step * direction, b - step * image, energy
            energy = dot(b, b / self.diagonal)
            direction = b / self.diagonal + (energy / before).where(going, 0.0) * direction
        return x


@dataclass(frozen=True)
class Matrix:
    rows: Tensor  # (case, draw or 1, entry, length)

    def apply(self, x: Tensor) -> Tensor:
        return _times(x, self.rows.mT).double()

    def transpose(self, w: Tensor) -> Tensor:
        return _times(w.to(self.rows.dtype), self.rows)

    def system(self, v: Tensor, r: Tensor) -> System:
        root = (self.rows * v[:, :, None].sqrt()).double()
        gram = root @ root.mT
        return Factored(gram + torch.diag_embed(r + RIDGE * gram.diagonal(0, 2, 3)))


def matrix_of(readings: Readings, fields: Tensor, change: Callable[[Tensor], Tensor], like: Tensor) -> Matrix:
    """Of the Tangent with these arguments. Where a case has one draw, its copies find many rows at once."""
    each = torch.eye(readings.count, dtype=torch.float64, device=like.device)
    if like.shape[1] > 1:
        tangent = Tangent(readings, fields, change, like)
        return Matrix(torch.stack([tangent.transpose(w) for w in each], 2))
    rows = [
        Tangent(readings, fields, change, like.expand(-1, len(part), -1)).transpose(part)
        for part in each.split(max(CACHED_VALUES // fields.numel(), 1))
    ]
    return Matrix(torch.cat(rows, 1)[:, None])


class Factored:
    def __init__(self, matrix: Tensor) -> None:
        root = torch.linalg.cholesky_ex(matrix).L
        self.diagonal, self.log_determinant = (
            matrix.diagonal(0, 2, 3),
            2 * root.diagonal(0, 2, 3).log().sum(2),
        )
        self._root = root

    def solve(self, b: Tensor, roughly: bool = False) -> Tensor:
        columns = b.unflatten(1, (self._root.shape[1], -1)).mT
        return torch.cholesky_solve(columns, self._root).mT.flatten(1, 2)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(2, keepdim=True)


def _times(x: Tensor, matrices: Tensor) -> Tensor:
    return (x.unflatten(1, (matrices.shape[1], -1)) @ matrices).flatten(1, 2)
