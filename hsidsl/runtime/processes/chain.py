"""A diffusion and its Euler–Maruyama chain. States are flat float64 tensors, (rows, size)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.randomness import Draws

Coefficient = Callable[[Tensor, Tensor], Tensor]
"""A function of the time (a scalar) and the states (rows, *shape)."""


@dataclass(frozen=True)
class Process:
    """dX = drift dt + scale ⊙ (matrix dB), from X0 = start.

    `matrix` is ([rows,] n, m) with m ≥ n. Where the state has n·c entries, it acts on each of c columns.
    On a sphere, each increment is projected on the tangent plane and followed along a great circle.
    """

    drift: Coefficient
    start: Any
    horizon: float
    steps: int
    scale: Coefficient | None = None
    matrix: Any = None  # a Coefficient, or fixed numbers
    sphere: bool = False
    grid: Grid | None = None  # set when the state is a function on it
    units: tuple[Any, Any] = (0.0, 1.0)  # users see, and observe, units[0] + units[1] * X
    denoising: bool = False  # the drift already aims at the end that it expects, as a generative model's does
    digest: str = ""  # identifies a drift that is a trained network, whose rounding varies with the device

    def chain(self, device: torch.device | str = "cpu") -> "Chain":
        return Chain(self, device)


def _product(matrix: Tensor, v: Tensor) -> Tensor:
    columns = v.reshape(len(v), matrix.shape[-1], -1)
    return (columns.mT @ matrix.mT).mT.flatten(1)


class Factor:
    """F = σ√dt, which takes a step's standard normal noise to its increment."""

    def __init__(self, scale: Tensor, matrix: Tensor | None, inverse: Tensor | None = None) -> None:
        self.scale, self.matrix, self._inverse = scale, matrix, inverse

    @property
    def inverse(self) -> Tensor:
        if self._inverse is None:
            assert self.matrix is not None
            self._inverse = torch.linalg.inv_ex(self.matrix.detach()).inverse
        return self._inverse

    def times(self, noise: Tensor) -> Tensor:
        return self.scale * (noise if self.matrix is None else _product(self.matrix, noise))

    def solve(self, increment: Tensor) -> Tensor:
        noise = increment / self.scale
        return noise if self.matrix is None else _product(self.inverse, noise)

    def transposed(self, v: Tensor) -> Tensor:
        return self.scale * v if self.matrix is None else _product(self.matrix.mT, self.scale * v)

    def solve_transposed(self, v: Tensor) -> Tensor:
        return (v if self.matrix is None else _product(self.inverse.mT, v)) / self.scale

    def after(self, jacobian: Tensor) -> Tensor:
        """H F for a Jacobian H, ([rows], outputs, size)."""
        scaled = jacobian * self.scale[:, None]
        if self.matrix is None:
            return scaled
        columns = scaled.unflatten(2, (self.matrix.shape[-1], -1))
        return (columns.mT @ self.matrix.unsqueeze(-3)).mT.flatten(2)

    def log_volume(self, size: int) -> Tensor:
        """log|det F|, (rows,) or (1,)."""
        volume = self.scale.abs().log().expand(-1, size).sum(1)
        if self.matrix is None:
            return volume
        return volume + torch.linalg.slogdet(self.matrix).logabsdet * (size // self.matrix.shape[-1])

    def stretch(self, shares: Tensor) -> Tensor:
        """A number whose gradient is tr(Λ F⁻¹ ∇F), which is λ ∇log|det σ| when all shares equal λ."""
        if self.matrix is not None:
            shares = _product(self.inverse.mT * self.matrix, shares)
        return (shares * self.scale / self.scale.detach()).sum()


class Chain:
    def __init__(self, process: Process, device: torch.device | str = "cpu") -> None:
        self.process, self.device = process, torch.device(device)
        start = self.tensor(process.start)
        self.shape, self.size, self.start = tuple(start.shape), start.numel(), start.reshape(1, -1)
        self.steps, self.dt = process.steps, process.horizon / process.steps
        self.times = self.tensor(range(self.steps + 1)) * self.dt
        self.offset, self.unit = map(self.tensor, process.units)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.device)

    def physical(self, x: Tensor) -> Tensor:
        """Flat states as users see them, (..., *shape)."""
        return self.offset + self.unit * x.reshape(*x.shape[:-1], *self.shape)

    def shift(self, k: int, x: Tensor) -> Tensor:
        """b dt."""
        return self._flat(self.process.drift, k, x).expand_as(x) * self.dt

    def factor(self, k: int, x: Tensor) -> Factor:
        scale, matrix = self.process.scale, self.process.matrix
        scales = math.sqrt(self.dt) * (x.new_ones(1, 1) if scale is None else self._flat(scale, k, x))
        if matrix is None:
            return Factor(scales, None)
        if not callable(matrix):
            return Factor(scales, *self._fixed_matrix)
        return Factor(scales, _square(self.tensor(matrix(self.times[k], x.reshape(len(x), *self.shape)))))

    def move(self, x: Tensor, increment: Tensor) -> Tensor:
        if not self.process.sphere:
            return x + increment
        # Differentiating this map gives parallel transport, damped by ½Ric on average.
        x = x / x.norm(dim=1, keepdim=True)
        tangent = increment - x * (x * increment).sum(1, keepdim=True)
        angle = (tangent.square().sum(1, keepdim=True) + 1e-30).sqrt()
        return angle.cos() * x + angle.sin() / angle * tangent

    def transport(self, v: Tensor, x: Tensor, to: Tensor) -> Tensor:
        """Carry vectors at x to other states. On a sphere they are turned, and lose their radial part."""
        if not self.process.sphere:
            return v
        tangent = v - x * (x * v).sum(1, keepdim=True)
        return tangent - (x + to) * ((tangent * to).sum(1) / (1 + (x * to).sum(1)))[:, None]

    def step(self, k: int, x: Tensor, noise: Tensor) -> Tensor:
        return self.move(x, self.shift(k, x) + self.factor(k, x).times(noise))

    def noises(self, draws: Draws) -> Tensor:
        return draws.normal(self.steps, self.size).double().transpose(0, 1)

    def simulate(self, noises: Tensor) -> Tensor:
        """The states (steps + 1, rows, size) that noises (steps, rows, size) drive."""
        states = [self.start.expand(noises.shape[1], -1)]
        for k, noise in enumerate(noises):
            states.append(self.step(k, states[-1], noise))
        return torch.stack(states)

    @cached_property
    def _fixed_matrix(self) -> tuple[Tensor, Tensor]:
        matrix = _square(self.tensor(self.process.matrix))
        return matrix, torch.linalg.inv_ex(matrix).inverse

    def _flat(self, coefficient: Coefficient, k: int, x: Tensor) -> Tensor:
        """A coefficient as (rows, size), or as (1, size) if it is the same for every row."""
        value = self.tensor(coefficient(self.times[k], x.reshape(len(x), *self.shape)))
        rows = len(value) if value.ndim > len(self.shape) else 1
        return value.expand(rows, *self.shape).reshape(rows, self.size)


def _square(matrix: Tensor) -> Tensor:
    """With more noises than coordinates, a square root of σσᵀ gives the same chain."""
    if matrix.shape[-1] == matrix.shape[-2]:
        return matrix
    return torch.linalg.cholesky_ex(matrix @ matrix.mT).L


def jacobian(function: Callable[[Tensor], Tensor], x: Tensor, outputs: int, graph: bool = False) -> Tensor:
    """Each row's Jacobian, (rows, outputs, size). `function` takes `outputs` stacked copies of the rows."""
    with torch.enable_grad():
        copies = (x if graph else x.detach().requires_grad_()).repeat(outputs, 1)
        values = function(copies).reshape(outputs, len(x), outputs)
        (rows,) = torch.autograd.grad(values.diagonal(dim1=0, dim2=2).sum(), copies, create_graph=graph)
    return rows.reshape(outputs, *x.shape).transpose(0, 1)
