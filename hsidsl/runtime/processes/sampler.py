"""Conditioned paths, their importance weights, and the training examples that they yield."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes import estimator
from hsidsl.runtime.processes.chain import Factor
from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.guide import Guess, Guide, Shrunk
from hsidsl.runtime.processes.survey import Survey
from hsidsl.runtime.randomness import Draws

LARGEST_PUSH = 3.0  # standard deviations a step; beyond it, a poor network drives its own paths to overflow
HEAT = 1.5  # rare observations come from paths with up to this much extra noise


@dataclass(frozen=True)
class Condition:
    """Y = observe(X_T) + noise · N(0, I). Without `given`, one training serves every value of Y."""

    observe: Callable[[Tensor], Tensor] | None = None  # of states (rows, *shape); None is X_T itself
    noise: Any = 0.0
    given: Any = None
    weight: estimator.Weight = "learned"  # a name, or β(s) up to a factor: (steps,) or (steps, size)
    window: float | None = None  # None is twice the process's relaxation time
    method: Literal["guided", "reference"] = "guided"  # `reference` is the slides' Algorithm 1
    min_ess: float = 0.05


class Step(NamedTuple):
    inputs: tuple[Tensor, Tensor]
    guess: Guess
    share: Tensor


@dataclass
class Paths:
    states: Tensor  # (steps + 1, rows, size)
    noises: Tensor  # (steps, rows, size), as the unconditioned process would have needed them
    log_weights: Tensor  # reference over proposal density; their mean estimates p(y | X0); -inf if lost
    record: list[Step] = field(default_factory=list)


class Sampler:
    def __init__(self, survey: Survey, condition: Condition) -> None:
        self.survey, self.chain, self.condition = survey, survey.chain, condition
        self.guide = Guide(survey, condition.observe, self.chain.tensor(condition.noise))
        self.guided = condition.method == "guided"
        self.amortised = condition.given is None or not self.guided
        self.given = None if condition.given is None else self.values(condition.given)
        window = condition.window or 2 * survey.relaxation
        self.shares = estimator.shares(condition.weight, self.chain, window)
        self.inputs = 3 + 3 * self.chain.size + self.amortised * len(self.guide.noise)
        self.outputs = (5 + self.chain.process.denoising) * self.chain.size

    def values(self, given: Any) -> Tensor:
        """Values of Y, (count, outputs), from an array shaped like one or several."""
        values, shape = self.chain.tensor(given), self.guide.shape
        if not values.numel() or values.numel() % math.prod(shape) or not values.isfinite().all():
            raise UserError(f"Y has {math.prod(shape)} finite numbers, which the value given does not match")
        values = values.reshape(-1, math.prod(shape))
        if self.guide.is_plateau(values):
            raise UserError(
                "Y equals the value given on a whole region, so it has no density there. To condition on "
                "such an event, add a little `noise` to the condition."
            )
        if self.guide.charted:
            if not torch.allclose(values.norm(dim=1), values.new_ones(1), atol=1e-3):
                raise UserError(
                    "the process stays on the unit sphere, so the value given must be a unit vector"
                )
            values = values / values.norm(dim=1, keepdim=True)
        return values

    def observations(self, draws: Draws, hot: Tensor) -> tuple[Tensor, Tensor]:
        """Unconditioned paths' noises and values of Y. Rows where `hot` is set explore rarer values."""
        chain, guide = self.chain, self.guide
        heat = 1 + hot[:, None] * HEAT * draws.uniform(1).double() / math.sqrt(guide.outputs)
        noises = chain.noises(draws) * heat
        y = guide.observe(chain.simulate(noises)[-1])
        return noises, y + guide.noise * heat * draws.normal(y.shape[1])

    @torch.no_grad()
    def walk(self, control: Control | None, y: Tensor, draws: Draws, replay: Tensor | None = None) -> Paths:
        """One path for each row of y. With `replay`, the first rows follow it, and steps are recorded."""
        chain, root = self.chain, math.sqrt(self.chain.steps)
        x, log_weights = chain.start.expand(len(y), -1), y.new_zeros(len(y))
        states, noises, record = [x], [], []
        for k in range(chain.steps):
            with torch.set_grad_enabled(chain.process.denoising and control is not None):
                x = x.detach().requires_grad_(torch.is_grad_enabled())
                shift = chain.shift(k, x)
            factor, last = chain.factor(k, x), k == chain.steps - 1
            if last:
                noise, density = self.guide.land(x, shift, factor, y, draws)
                log_weights = log_weights + density
            if not (last and self.guided):
                guess = Shrunk(noise, 1.0) if last else self.guide.guess(k, x, shift, factor, y)
                w = white = draws.normal(chain.size).double()
                pull = guess.mean * root
                guess = guess if self.guided else Shrunk(x.new_zeros(1, chain.size), 1.0)
                volume = guess.log_volume
                if control is not None:
                    inputs = self._features(k, x, y, pull), self._directions(k, x, shift, factor, pull)
                    mean, log_scale, odds = control.heads(*inputs)
                    push = (mean / root).clamp(-LARGEST_PUSH, LARGEST_PUSH) if self.guided else mean / root
                    w = push + log_scale.exp() * white
                    volume = volume + log_scale.sum(1)
                    if replay is not None:
                        record.append(Step(inputs, guess, control.share(self.shares[k], odds).expand_as(x)))
                noise = guess.mean + guess.colour(w)
                if not last:
                    log_weights = log_weights + (white.square() - noise.square()).sum(1) / 2 + volume
            if replay is not None:
                noise[: replay.shape[1]] = replay[k]
            x = chain.move(x, shift + factor.times(noise))
            states.append(x)
            noises.append(noise)
        sound = log_weights.isfinite() & x.isfinite().all(1)
        return Paths(torch.stack(states), torch.stack(noises), log_weights.where(sound, -math.inf), record)

    def examples(self, paths: Paths) -> list[Tensor]:
        """The arguments of `Control.forward` for every step of recorded paths, each (steps, rows, ...)."""
        record, root = paths.record, math.sqrt(self.chain.steps)
        shares = [step.share for step in record] + [torch.ones_like(paths.noises[0])] * self.guided
        reparametrise = self.condition.weight == "reparametrisation"
        found = estimator.adjoint(self.chain, paths.states, paths.noises, torch.stack(shares), reparametrise)
        # The slides regress on S itself, which differs from the conditioned step's mean by O(dt).
        mixing = self.guided or self.condition.weight == "learned"
        ahead, base = (found.ahead, self.shares) if mixing else (found.own, 0 * self.shares)

        def whitened(values: Tensor) -> Tensor:
            steps = [s.guess.whiten(value - s.guess.mean) for s, value in zip(record, values, strict=False)]
            return (torch.stack(steps) * root).float()

        inputs = [torch.stack(column) for column in zip(*(step.inputs for step in record), strict=True)]
        base = base[: len(record), None].float().expand(-1, paths.states.shape[1], -1)
        return [*inputs, whitened(paths.noises), whitened(ahead), base]

    def _directions(self, k: int, x: Tensor, shift: Tensor, factor: Factor, pull: Tensor) -> Tensor:
        """What the network gates: the guide's pull, and the drift. `shift` has a graph if it denoises."""
        directions = [pull, factor.solve(shift - self.survey.shifts[k]) * math.sqrt(self.chain.steps)]
        if self.chain.process.denoising:
            # The denoiser knows how the rest of an image moves with the part that is observed.
            (carried,) = torch.autograd.grad(shift, x, factor.solve_transposed(pull))
            directions.append(factor.transposed(carried) * self.survey.remaining[k])
        return torch.stack(directions, 1).float()

    def _features(self, k: int, x: Tensor, y: Tensor, pull: Tensor) -> Tensor:
        (middle, width), (y_middle, y_width), clock = self._scales
        parts = [
            clock[k].expand(len(x), -1),
            (x - middle) / width,
            (x - self.survey.centre[k]) / self._deviation,
            pull * math.sqrt(self.survey.remaining[k] / self.chain.steps),
        ]
        if self.amortised:
            parts.append((y - y_middle) / y_width)
        features = torch.cat(parts, 1).float()
        return features * (1 + features.square() / 16).rsqrt()  # bounded, so that outliers do no harm

    @cached_property
    def _deviation(self) -> Tensor:
        _, typical = self._spans(self.typical[0] - self.survey.centre[:, None])
        return torch.maximum(self.survey.spread.amax(0), typical)

    @cached_property
    def typical(self) -> tuple[Tensor, Tensor]:
        """States and values of Y like those that training meets. They set the network's scales."""
        draws = CpuDraws([("survey", "typical")], 128, self.chain.device)
        if self.amortised:
            hot = torch.arange(draws.count, device=self.chain.device) % 2 * self.guided
            noises, y = self.observations(draws, hot)
            states = self.chain.simulate(noises)
        else:
            assert self.given is not None
            y = self.given.expand(draws.count, -1)
            paths = self.walk(None, y, draws)
            states = paths.states.where(paths.log_weights.isfinite()[:, None], math.nan)
        alive = states.isfinite().all(2).all(0) & y.isfinite().all(1)
        if alive.sum() < 2:
            raise UserError(
                "no path can be steered to the value given. The process cannot reach it, or Y or the "
                "diffusion is flat or undefined on the way. An exact Y must vary with X(T); else set `noise`."
            )
        return states[:, alive], y[alive]

    @cached_property
    def _scales(self) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor], Tensor]:
        states, y = self.typical
        left = 1 - self.chain.times[:-1] / self.chain.process.horizon
        clock = torch.stack([2 * left - 1, 3 * left.sqrt() - 2, 1 + left.log() / 2], 1) * 1.5
        return self._spans(states), self._spans(y), clock

    @staticmethod
    def _spans(values: Tensor) -> tuple[Tensor, Tensor]:
        """Each coordinate's middle and half-width, unmoved by a few wild paths."""
        values = values.reshape(-1, values.shape[-1]).sort(0).values
        low, high = values[len(values) // 10], values[-1 - len(values) // 10]
        return (low + high) / 2, torch.where(high > low, (high - low) / 2, 1.0)


class CpuDraws(Draws):
    """The same numbers on every device, for what a run must reproduce wherever it is loaded."""

    def __init__(self, keys: Any, count: int, device: torch.device) -> None:
        super().__init__(keys, count)
        self.target = device

    def _draw(self, law: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        return super()._draw(law, shape).to(self.target)
