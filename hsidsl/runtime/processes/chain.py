"""A diffusion and its Markov chain. States are flat float64 tensors, (rows, size)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.processes.factor import Factor
from hsidsl.runtime.processes.prior import Prior
from hsidsl.runtime.randomness import Draws

Coefficient = Callable[[Tensor, Tensor], Tensor]
"""A function of the time (a scalar) and the states (rows, *shape)."""


class Increment(NamedTuple):
    """A step's Gaussian law: shift + factor · ξ, with ξ standard normal."""

    shift: Tensor
    factor: Factor

    def at(self, noise: Tensor) -> Tensor:
        return self.shift + self.factor.times(noise)


Step = Callable[["Chain", Tensor, Tensor], Increment]
"""From the time and the states to the increment's law. All that simulates or weighs a path starts from it."""


@dataclass(frozen=True)
class Process:
    """dX = drift dt + scale ⊙ (matrix dB), from X0 = start.

    `matrix` is ([rows,] n, m) with m ≥ n. Where the state has n·c entries, it acts on each of c columns.
    """

    drift: Coefficient
    start: Any
    horizon: float
    steps: int
    scale: Coefficient | None = None
    matrix: Any = None  # a Coefficient, or fixed numbers
    step: Step = field(kw_only=True)
    sphere: Callable[[Tensor, Tensor], Tensor] | None = None  # there, where an increment takes a state
    grid: Grid | None = None  # set when the state is a function on it
    units: tuple[Any, Any] = (0.0, 1.0)  # users see, and observe, units[0] + units[1] * X
    denoising: bool = False  # the drift already aims at the end that it expects, as a generative model's does
    prior: Prior | None = None  # the trained bridge that gives the drift

    def chain(self, device: torch.device | str = "cpu") -> "Chain":
        return Chain(self, device)


class Chain:
    def __init__(self, process: Process, device: torch.device | str = "cpu") -> None:
        self.process, self.device = process, torch.device(device)
        start = self.tensor(process.start)
        self.shape, self.size, self.start = tuple(start.shape), start.numel(), start.reshape(1, -1)
        self.steps, self.dt = process.steps, process.horizon / process.steps
        self.times = self.tensor(range(self.steps + 1)) * self.dt
        self.offset, self.unit = map(self.tensor, process.units)
        self.on_sphere = process.sphere is not None
        self.move = process.sphere or torch.add
        """From states and their increments to the next states."""
        self._one = start.new_ones(1, 1)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.device)

    def physical(self, x: Tensor) -> Tensor:
        """Flat states as users see them, (..., *shape)."""
        return self.offset + self.unit * x.reshape(*x.shape[:-1], *self.shape)

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        """b, (rows, size)."""
        return self._flat(self.process.drift, t, x).expand_as(x)

    def diffusion(self, t: Tensor, x: Tensor) -> Factor:
        """σ."""
        scale, matrix = self.process.scale, self.process.matrix
        scales = self._one if scale is None else self._flat(scale, t, x)
        if matrix is None:
            return Factor(scales, None)
        if not callable(matrix):
            return Factor(scales, *self._fixed_matrix)
        return Factor(scales, _square(self.tensor(matrix(t, x.reshape(len(x), *self.shape)))))

    def increment(self, k: int, x: Tensor) -> Increment:
        return self.process.step(self, self.times[k], x)

    def advance(self, k: int, x: Tensor, noise: Tensor) -> Tensor:
        return self.move(x, self.increment(k, x).at(noise))

    def noises(self, draws: Draws) -> Tensor:
        return draws.normal(self.steps, self.size).double().transpose(0, 1)

    def simulate(self, noises: Tensor) -> Tensor:
        """The states (steps + 1, rows, size) that noises (steps, rows, size) drive."""
        states = [self.start.expand(noises.shape[1], -1)]
        for k, noise in enumerate(noises):
            states.append(self.advance(k, states[-1], noise))
        return torch.stack(states)

    @cached_property
    def _fixed_matrix(self) -> tuple[Tensor, Tensor]:
        matrix = _square(self.tensor(self.process.matrix))
        return matrix, torch.linalg.inv_ex(matrix).inverse

    def _flat(self, coefficient: Coefficient, t: Tensor, x: Tensor) -> Tensor:
        """A coefficient as (rows, size), or as (1, size) if it is the same for every row."""
        value = self.tensor(coefficient(t, x.reshape(len(x), *self.shape)))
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
