"""A Gaussian guess at each conditioned step, and the last step, which lands exactly on the observation.

The guess treats the noise still to come as a Brownian motion, and the observation as linear. It is exact for
a Brownian bridge. Everything here is in units of the step's standard normal noise ξ = mean + L w.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Factor, jacobian
from hsidsl.runtime.processes.survey import Survey
from hsidsl.runtime.randomness import Draws

NEWTON_STEPS = 20
NEWTON_TOLERANCE = 1e-5  # in standard deviations of the last step


class Guess(Protocol):
    mean: Tensor

    @property
    def log_volume(self) -> Tensor | float: ...

    def colour(self, w: Tensor) -> Tensor: ...

    def whiten(self, deviation: Tensor) -> Tensor: ...


class Shrunk:
    """L is a multiple of the identity."""

    def __init__(self, mean: Tensor, shrink: float) -> None:
        self.mean, self.shrink = mean, shrink

    @property
    def log_volume(self) -> float:
        return self.mean.shape[1] * math.log(self.shrink)

    def colour(self, w: Tensor) -> Tensor:
        return w * self.shrink

    def whiten(self, deviation: Tensor) -> Tensor:
        return deviation / self.shrink


def _apply(matrix: Tensor, v: Tensor) -> Tensor:
    """(1 or rows, m, n) times (rows, n)."""
    return v @ matrix[0].T if len(matrix) == 1 else (matrix * v[:, None]).sum(2)


def _root(matrix: Tensor) -> Tensor:
    return matrix.sqrt() if matrix.shape[-1] == 1 else torch.linalg.cholesky_ex(matrix).L


def _inverse(lower: Tensor) -> Tensor:
    if lower.shape[-1] == 1:
        return 1 / lower
    return torch.linalg.solve_triangular(lower, torch.eye(lower.shape[-1]).to(lower), upper=False)


def _log_diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=1, dim2=2).log().sum(1)


class Observed:
    """ξ given gap = V ξ + N(0, rest), by Andrews' square root, which factorises only matrices of Y's size."""

    def __init__(self, gap: Tensor, sensitivity: Tensor, rest: Tensor) -> None:
        self.sensitivity = sensitivity
        self.whole, self.rest = _root(sensitivity @ sensitivity.mT + rest), _root(rest)
        self.per_whole, self.per_sum = _inverse(self.whole), _inverse(self.whole + self.rest)
        self.mean = self._sandwich(self.per_whole.mT, self.per_whole, gap)

    @property
    def log_volume(self) -> Tensor:
        return _log_diagonal(self.rest) - _log_diagonal(self.whole)

    def colour(self, w: Tensor) -> Tensor:
        return w - self._sandwich(self.per_whole.mT, self.per_sum, _apply(self.sensitivity, w))

    def whiten(self, deviation: Tensor) -> Tensor:
        seen = _apply(self.sensitivity, deviation)
        return deviation + self._sandwich(self.per_sum.mT, _inverse(self.rest), seen)

    def _sandwich(self, left: Tensor, right: Tensor, v: Tensor) -> Tensor:
        return _apply(self.sensitivity.mT, _apply(left, _apply(right, v)))


class Guide:
    """Y = observe(X_T) + noise · N(0, I), where `observe` takes states as users see them. None is X_T."""

    def __init__(self, survey: Survey, observe: Callable[[Tensor], Tensor] | None, noise: Tensor) -> None:
        self.survey, self.chain, self.function = survey, survey.chain, observe or (lambda x: x)
        self.shape = tuple(self.function(self.chain.physical(self.chain.start)).shape[1:])
        self.noise = noise.expand(self.shape).flatten()
        exact = observe is None and not self.noise.any()
        self.charted = exact and self.chain.process.sphere
        self.pinned = exact and not self.charted
        self.outputs = len(self.noise) - self.charted

    def observe(self, x: Tensor) -> Tensor:
        return self.function(self.chain.physical(x)).reshape(len(x), -1)

    def miss(self, x: Tensor, y: Tensor) -> Tensor:
        """By how much a state misses y, (rows, outputs). On a sphere, in geodesic coordinates about y."""
        if not self.charted:
            return self.observe(x) - y
        # This reflection takes y to a pole, so the other coordinates span its tangent plane.
        normal = torch.cat([y[:, :1] + torch.where(y[:, :1] < 0, -1.0, 1.0), y[:, 1:]], 1)
        mirrored = x - normal * (2 * (normal * x).sum(1) / normal.square().sum(1))[:, None]
        sine = (mirrored[:, 1:].square().sum(1, keepdim=True) + 1e-30).sqrt()
        return mirrored[:, 1:] * torch.atan2(sine, (x * y).sum(1, keepdim=True)) / sine

    def is_plateau(self, y: Tensor) -> bool:
        """Whether an exact Y takes one of these values on a whole region, as max(X, 0) takes 0."""
        ends = self.survey.states[-1]
        reach = torch.logspace(-1, 2, len(ends)).to(ends)[:, None] * (self.survey.spread[-1] + ends.abs())
        seen = self.observe(ends + reach * self.survey.normal("plateaus", *ends.shape))
        return any(bool(((seen == value) & (self.noise == 0)).any()) for value in y)

    def guess(self, k: int, x: Tensor, shift: Tensor, factor: Factor, y: Tensor) -> Guess:
        remaining = self.survey.remaining[k]
        increment = shift * remaining if self.chain.process.denoising else shift + self.survey.trend[k]
        if self.pinned:
            gap = self._state(y) - x - increment
            return Shrunk(factor.solve(gap) / remaining, math.sqrt(1 - 1 / remaining))
        sensitivity = factor.after(self._slope(x, increment, y))
        rest = (remaining - 1) * sensitivity @ sensitivity.mT + self._extra_variance[k]
        return Observed(-self.miss(self.chain.move(x, increment), y), sensitivity, rest)

    def land(
        self, x: Tensor, shift: Tensor, factor: Factor, y: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        """The last step's ξ given Y = y, and the log of an unbiased estimate of p(y | x)."""
        size, outputs = self.chain.size, self.outputs
        constant = -outputs * math.log(2 * math.pi) / 2
        if self.pinned:
            noise = factor.solve(self._state(y) - x - shift)
            volume = factor.log_volume(size) + self.chain.unit.expand(self.chain.shape).log().sum()
            return noise, constant - noise.square().sum(1) / 2 - volume

        # The instrument's noise joins ξ, so a noisy Y is an exact constraint on both. The directions that
        # leave Y alone are drawn freely, and Newton's method finds the others.
        instrument = self.noise[:outputs].diag()

        def linearised(both: Tensor) -> tuple[Tensor, Tensor]:
            increment = shift + factor.times(both[:, :size])
            miss = self.miss(self.chain.move(x, increment), y) + self.noise[:outputs] * both[:, size:]
            slope = factor.after(self._slope(x, increment, y))
            return miss, torch.cat([slope, instrument.expand(len(slope), -1, -1)], 2)

        both = draws.normal(size + outputs).double()
        slope = linearised(torch.zeros_like(both))[1]
        whiten = _inverse(_root(slope @ slope.mT))
        directions = whiten @ slope
        both = both - _apply(directions.mT, _apply(directions, both))
        for _ in range(NEWTON_STEPS):
            miss, slope = linearised(both)
            along, error = slope @ directions.mT, _apply(whiten, miss).norm(dim=1)
            if not (error > NEWTON_TOLERANCE).any():
                break
            both = both - _apply(directions.mT, _apply(torch.linalg.inv_ex(along).inverse, miss))
        density = -_apply(directions, both).square().sum(1) / 2 - torch.linalg.slogdet(along).logabsdet
        return both[:, :size], torch.where(error <= NEWTON_TOLERANCE, constant + density, -math.inf)

    def _state(self, y: Tensor) -> Tensor:
        chain = self.chain
        return ((y.reshape(len(y), *chain.shape) - chain.offset) / chain.unit).reshape(len(y), -1)

    def _slope(self, x: Tensor, increment: Tensor, y: Tensor) -> Tensor:
        return self._jacobian(x, increment, y) if self._constant_slope is None else self._constant_slope

    def _jacobian(self, x: Tensor, increment: Tensor, y: Tensor) -> Tensor:
        x, y = x.repeat(self.outputs, 1), y.repeat(self.outputs, 1)
        return jacobian(lambda z: self.miss(self.chain.move(x, z), y), increment, self.outputs)

    @cached_property
    def _constant_slope(self) -> Tensor | None:
        """The observation's Jacobian if it is linear, so that all paths can share it."""
        ends = self.survey.states[-1, :4]
        x = torch.cat([ends, -ends, 10 * self.survey.normal("slopes", *ends.shape)])
        slopes = self._jacobian(x, torch.zeros_like(x), self.observe(x))
        return slopes[:1] if torch.allclose(slopes, slopes[:1]) and not self.chain.process.sphere else None

    @cached_property
    def _extra_variance(self) -> Tensor:
        """The instrument's variance, and what linearising leaves out, which tames the guess at a flat Y."""
        left_out = self.noise.new_zeros(self.outputs)
        if self._constant_slope is None and not self.charted:
            ends = self.survey.states[-1]
            half = (ends.roll(1, 0) - ends) / 2
            ahead, behind = (self.observe(self.chain.move(ends, step)) for step in (half, -half))
            left_out = 4 * (ahead + behind - 2 * self.observe(ends)).square().nan_to_num().mean(0)
        to_come = 1 - self.chain.times[1:] / self.chain.process.horizon
        return torch.diag_embed(self.noise[: self.outputs] ** 2 + left_out * to_come[:, None] ** 2)
