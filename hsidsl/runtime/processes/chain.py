"""A diffusion and its Markov chain. States are flat float64 tensors, (rows, size)."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.processes.factor import Factor
from hsidsl.runtime.processes.prior import Prior
from hsidsl.runtime.randomness import Draws, generator

Coefficient = Callable[..., Tensor]
"""A function of the time (a scalar), the states (rows, *shape), and then each parameter (rows,)."""

MOST_COORDINATES = 64  # of a state whose noise may leave directions out
MARGIN = 1e-14  # inside a bound, where a logarithm is still finite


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

    `matrix` is ([rows,] n, m). Where the state has n·c entries, it acts on each of c columns.
    """

    drift: Coefficient
    start: Any
    horizon: float
    steps: int
    scale: Coefficient | None = None
    matrix: Any = None  # a Coefficient, or fixed numbers
    step: Step = field(kw_only=True)
    refine: bool = False  # whether `steps` is only the least, and sampling takes as many as it needs
    parameters: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # each one's range
    bounds: tuple[Any, Any] | None = None  # of each coordinate; its noise must die there
    sphere: Callable[[Tensor, Tensor], Tensor] | None = None  # there, where an increment takes a state
    grid: Grid | None = None  # set when the state is a function on it
    units: tuple[Any, Any] = (0.0, 1.0)  # users see, and observe, units[0] + units[1] * X
    view: Callable[[Tensor], Tensor] | None = None  # in place of `units`, where they are not affine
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
        self.ranges = self.tensor(list(process.parameters.values())).reshape(-1, 2).T
        self.parameters = self.ranges.mean(0, keepdim=True)
        self.bounds = process.bounds and tuple(self.tensor(each).flatten() for each in process.bounds)

    def at(self, parameters: Tensor) -> "Chain":
        """With a row of parameters for each path. States may hold those paths several times over."""
        if not self.process.parameters:
            return self
        chain = copy.copy(self)
        chain.parameters = parameters
        return chain

    def changed(self, **settings: Any) -> "Chain":
        return Chain(replace(self.process, **settings), self.device)

    def draw_parameters(self, draws: Draws) -> Tensor:
        """Evenly over their ranges, and a few at the ends."""
        if not self.process.parameters:
            return self.parameters.expand(draws.count, -1)
        low, high = self.ranges
        return low.lerp(high, (1.1 * draws.uniform(len(low)).double() - 0.05).clamp(0, 1))

    @cached_property
    def degenerate(self) -> bool:
        """Whether the noise leaves some direction out in every state."""
        if self.process.grid or self.process.denoising or len(self.shape) > 1 or self.size > MOST_COORDINATES:
            return False
        rows = self._probed_factors()
        rows = rows / rows.norm(dim=2, keepdim=True).clamp_min(1e-300)
        return bool(torch.linalg.svdvals(rows)[:, -1].max() < 1e-12)

    @cached_property
    def live_noises(self) -> Tensor:
        """1 for each noise that moves the state, and 0 for those that only fill σ out to a square."""
        return self._probed_factors().abs().sum((0, 1)).sign() if self.degenerate else self._one[0]

    def _probed_factors(self) -> Tensor:
        near = self.tensor(torch.randn(8, self.size, generator=generator("rank"))) * 1e-2
        x, middle = self.start + near * (1 + self.start.abs()), self.at(self.ranges.mean(0, keepdim=True))
        steps = (middle.increment(k, x) for k in (0, self.steps // 2, self.steps - 1))
        return torch.cat([step.factor.dense(self.size) for step in steps]).nan_to_num(0, 0, 0)

    def held(self, x: Tensor, margin: float = 0.0) -> Tensor:
        """A step may overshoot a bound. The path is then at the bound, until the drift has made that good."""
        if not self.bounds:
            return x
        low, high = self.bounds
        inward = [margin * end.abs().clamp(1, 1e100) for end in self.bounds]
        return x.clamp(low + inward[0], high - inward[1])

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.device)

    def physical(self, x: Tensor, held: bool = True) -> Tensor:
        """Flat states as users see them, (..., *shape)."""
        x = (self.held(x) if held else x).reshape(*x.shape[:-1], *self.shape)
        return self.process.view(x) if self.process.view else self.offset + self.unit * x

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
        return Factor(scales, _square(self._value(matrix, t, x)))

    def increment(self, k: int, x: Tensor) -> Increment:
        return self.process.step(self, self.times[k], x)

    def advance(self, k: int, x: Tensor, noise: Tensor) -> Tensor:
        return self.move(x, self.increment(k, x).at(noise))

    def noise_for(self, factor: Factor, increment: Tensor) -> Tensor:
        """The noise that gives it. Where σ may have no inverse, a bounded one that leans that way."""
        if not (self.degenerate or self.bounds):
            return factor.solve(increment)
        rows = factor.dense(self.size).square().sum(2)
        return factor.transposed((increment / (rows + increment.square())).nan_to_num(0, 0, 0))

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

    def _value(self, coefficient: Coefficient, t: Tensor, x: Tensor) -> Tensor:
        arguments = [self.held(x, MARGIN).reshape(len(x), *self.shape)]
        if self.process.parameters:
            arguments += self.parameters.repeat(len(x) // len(self.parameters), 1).unbind(1)
        return self.tensor(coefficient(t, *arguments))

    def _flat(self, coefficient: Coefficient, t: Tensor, x: Tensor) -> Tensor:
        """A coefficient as (rows, size), or as (1, size) if it is the same for every row."""
        value = self._value(coefficient, t, x)
        rows = len(value) if value.ndim > len(self.shape) else 1
        return value.expand(rows, *self.shape).reshape(rows, self.size)


def _square(matrix: Tensor) -> Tensor:
    """With more noises than coordinates, a square root of σσᵀ gives the same chain."""
    rows, noises = matrix.shape[-2:]
    if noises <= rows:
        return torch.nn.functional.pad(matrix, (0, rows - noises)) if noises < rows else matrix
    lower = torch.linalg.qr(matrix.mT).R.mT  # unlike Cholesky's, this root exists where σσᵀ is singular
    return lower * torch.where(lower.diagonal(dim1=-2, dim2=-1) < 0, -1, 1)[..., None, :]


def jacobian(function: Callable[[Tensor], Tensor], x: Tensor, outputs: int, graph: bool = False) -> Tensor:
    """Each row's Jacobian, (rows, outputs, size). `function` takes `outputs` stacked copies of the rows."""
    with torch.enable_grad():
        copies = (x if graph else x.detach().requires_grad_()).repeat(outputs, 1)
        values = function(copies).reshape(outputs, len(x), outputs)
        (rows,) = torch.autograd.grad(values.diagonal(dim1=0, dim2=2).sum(), copies, create_graph=graph)
    return rows.reshape(outputs, *x.shape).transpose(0, 1)
