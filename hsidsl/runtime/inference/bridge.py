"""A trained bridge, and the ensembles that it draws in standardised units."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hsidsl.runtime.bridges import Sampler, classical, exponential
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.drift import Drift
from hsidsl.runtime.bridges.ends import Conditioned, Model
from hsidsl.runtime.bridges.likeness import Likeness
from hsidsl.runtime.domains import Grid, resample
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.feedback import advance
from hsidsl.runtime.inference.prediction import DEFAULT_DRAWS, Prediction, Predictor
from hsidsl.runtime.inference.resolution import (
    between_points,
    filled,
    finer_detail,
    onto_training_grid,
    snapped,
)
from hsidsl.runtime.randomness import Correlated, Draws
from hsidsl.runtime.runs import Json

if TYPE_CHECKING:
    from hsidsl.runtime.programs import BridgeProgram

RUNAWAY = 100.0  # standard deviations

Randomness = Callable[[list[tuple[int, int]]], Draws]  # for rows given as (case, draw)


@dataclass(frozen=True)
class Ensemble:
    mean: Tensor | None  # (case, *grid, channel); None where only the draws can tell it
    samples: Tensor  # (case, draw, *grid, channel)
    evaluations: int = 0  # of the networks that each draw ran. μ runs once more for each case
    path: tuple[Tensor, Tensor] | None = None  # times, and draw 0's states (case, time, *grid, channel)


class TrainedBridge:
    def __init__(
        self,
        program: "BridgeProgram",
        name: str,
        model: Model,
        device: torch.device,
        facts: Json,
    ) -> None:
        """`facts` hold the calibration, if there is one yet."""
        self.name, self.bridge, self.model, self.device = name, program.bridges[name], model, device
        self.grid, self.noise = program.grid, program.covariance.on(program.grid, device)
        self.inflation = torch.tensor(facts["inflation"], device=device) if "inflation" in facts else None
        parts = [torch.tensor(part, device=device) for part in facts.get("likeness", ())]
        self.likeness = Likeness(*parts) if parts else None
        self.persistence = facts.get("persistence", 0.0)  # the correlation of a rollout's steps' errors
        self.source, self.target = model.ends.source, model.ends.target
        # One marginal model serves both directions.
        self.mirrored = self.bridge.given != program.bridges[program.task_of(name)].given
        if self.mirrored:
            assert self.source is not None
            self.source, self.target = self.target, self.source
        self.calls = 0
        for network in model.evaluated():
            network.register_forward_hook(self._count)

    def sample(
        self,
        inputs: Any = None,
        draws: int = DEFAULT_DRAWS,
        sampler: str | None = None,
        seed: int = 0,
        rollout: int | None = None,
    ) -> Prediction:
        """Draws for new inputs, in physical units: an array, arrays by the spec's keys, or a file's path."""
        return Predictor(self, inputs, draws, sampler, seed, rollout).whole()

    def sampler(self, name: str | None) -> Sampler:
        samplers = self.bridge.samplers
        if name is not None and name not in samplers:
            raise UserError(f"there is no sampler `{name}`. The spec has {', '.join(samplers)}.")
        sampler = samplers[name or next(iter(samplers))]
        # Given x0 = gaussian, x1 is no better known: the first z is what makes the draws differ.
        return sampler if self.source or self.model.ends.marginal else replace(sampler, start="noise")

    def repeats(self, sampler: Sampler) -> bool:
        return self.source is not None and sampler.start == "zero" and not sampler.epsilon

    def ensemble(
        self,
        given: Tensor,
        grid: Grid,
        draws: int,
        sampler: str | None = None,
        seed: int = 0,
        first_case: int = 0,
        trace: bool = False,
    ) -> Ensemble:
        """For measured, standardised cases on any grid of the domain. With no draws, only the mean."""
        return next(self.rollout(given, grid, draws, sampler, seed, first_case, trace))

    def rollout(
        self,
        given: Tensor,
        grid: Grid,
        draws: int,
        sampler: str | None = None,
        seed: int = 0,
        first_case: int = 0,
        trace: bool = False,
    ) -> Iterator[Ensemble]:
        """The ensemble, and then the next ones as each draw is fed back in."""
        settings, given = self.sampler(sampler), self.entering(given, grid)
        found = self._calibrated(
            self.simulate(given, draws, settings, self.randomness(seed, first_case), trace)
        )
        if grid != self.grid and draws and not self.repeats(settings):
            random = Draws(
                [("resolution", seed, first_case + case) for case in range(len(given))], draws, self.device
            )
            found = replace(found, samples=found.samples + self._unseen_effect(given, grid, draws, random))
            yield self._leaving(found, grid, random)
        else:
            yield self._leaving(found, grid)

        # From here on each member is a case of its own, with one draw.
        assert self.source is not None
        members, given = (len(given), draws), given.repeat_interleave(draws, 0)

        def later(step: int, rows: list[tuple[int, int]]) -> Draws:
            numbers = [first_case * draws + member for member, _ in rows]
            keys = [("sample", seed, step, number, 0) for number in numbers]
            anchors = [("sample", seed, *divmod(number, draws)) for number in numbers]
            return Correlated(keys, anchors, math.sqrt(self.persistence), self.device)

        for step in itertools.count(2):
            latest = self._leaving(found, self.grid).samples.flatten(0, 1)
            if latest.nan_to_num().abs().max() > RUNAWAY:
                raise UserError(
                    f"the rollout ran away at step {step - 1}, to over {RUNAWAY:g} standard deviations. "
                    "Train for longer, or give x0 a little `noise` so that the model learns to damp errors."
                )
            given = advance(given, latest, self.source, self.target)
            each = self._calibrated(self.simulate(given, 1, settings, partial(later, step)))
            mean = None if each.mean is None else each.mean.unflatten(0, members).mean(1)
            found = replace(each, mean=mean, samples=each.samples[:, 0].unflatten(0, members))
            yield self._leaving(found, grid)

    def entering(self, given: Tensor, grid: Grid) -> Tensor:
        given = given.to(self.device)
        return onto_training_grid(given, grid, self.source) if self.source else given

    def _calibrated(self, found: Ensemble) -> Ensemble:
        if found.mean is None or self.inflation is None:
            return found
        return replace(found, samples=found.mean[:, None].lerp(found.samples, self.inflation))

    @torch.no_grad()
    def _unseen_effect(self, given: Tensor, grid: Grid, draws: int, random: Draws) -> Tensor | float:
        """How μ moves when each draw is given its own guess at the detail that a coarser input lacks."""
        model, source = self.model, self.source
        coarser = any(new < old for new, old in zip(grid.shape, self.grid.shape, strict=True))
        if not (
            coarser
            and source
            and not source.sparse
            and isinstance(model, ConditionalModel)
            and model.features
        ):
            return 0.0
        given, means = given.repeat_interleave(draws, 0), []
        like = model.features.imitation(random.normal(*given.shape[1:]))
        guesses = snapped(given + between_points(like, self.grid, grid), source)
        for fields in (guesses, given[::draws]):
            chunks = fields.split(self.grid.rows_per_chunk(self.device))
            means.append(torch.cat([model.predict(model.features.familiar(chunk))[0] for chunk in chunks]))
        return means[0].unflatten(0, (-1, draws)) - means[1][:, None]

    def _leaving(self, found: Ensemble, grid: Grid, random: Draws | None = None) -> Ensemble:
        """On the caller's grid, and with the target's permanent gaps."""

        def moved(x: Tensor, random: Draws | None = None) -> Tensor:
            if grid == self.grid or not x.numel():
                return x
            fields = filled(self._masked(x, self.grid).flatten(0, -2 - grid.ndim), self.grid)
            result = resample(fields, self.grid, grid)
            if random:
                result = result + finer_detail(fields, self.grid, grid, random)
            return result.unflatten(0, x.shape[: -1 - grid.ndim])

        mean = None if found.mean is None else self._masked(self._pooled(moved(found.mean)), grid)
        if not found.samples.numel():
            return replace(found, mean=mean)
        samples, path = self._masked(self.admissible(moved(found.samples, random)), grid), found.path
        if path:  # calibration comes after the last step
            path = path[0], torch.cat([self._masked(moved(path[1][:, :-1]), grid), samples[:, :1]], 1)
        return replace(found, mean=mean, samples=samples, path=path)

    def admissible(self, x: Tensor) -> Tensor:
        """A draw takes only the values that the target can: one of two, or one for the whole grid."""
        return snapped(self._pooled(x), self.target)

    def randomness(self, seed: int | str, first_case: int = 0) -> Randomness:
        """A draw depends on the seed and its own case and number alone."""
        return lambda rows: Draws(
            [("sample", seed, first_case + c, draw) for c, draw in rows], 1, self.device
        )

    @torch.no_grad()
    def simulate(
        self, given: Tensor, draws: int, sampler: Sampler, randomness: Randomness, trace: bool = False
    ) -> Ensemble:
        """On the training grid, and before the inflation."""
        limit = self.grid.rows_per_chunk(self.device)
        distinct = min(draws, 1) if self.repeats(sampler) else draws
        means, paths, evaluations = [], [], 0
        samples = given.new_empty(len(given) * distinct, *self.grid.shape, self.target.channels)
        for first in range(0, len(given), limit):
            cases = given[first : first + limit]
            conditioned = self._condition(cases)
            means.append(conditioned.mean)
            rows = torch.arange(len(cases) * distinct)
            for part in rows.split(limit) if distinct else ():
                case, draw = part // distinct, part % distinct
                random = randomness(list(zip((first + case).tolist(), draw.tolist(), strict=True)))
                drift, self.calls = self.drift(conditioned, cases, case.to(self.device), random), 0
                family = exponential if sampler.solver == "exponential" else classical
                times, states = [0.0], [self._wanted(drift.origin)[draw == 0]] if trace else []
                for t, state in family.solve(drift, self.bridge.interpolant, sampler, self._noise(random)):
                    if trace:
                        times.append(t)
                        states.append(self._wanted(state)[draw == 0])
                drawn, evaluations = self._wanted(state), self.calls
                if conditioned.mean is not None and conditioned.scale is not None:
                    drawn = conditioned.mean[case].lerp(drawn, conditioned.scale[case])
                samples[first * distinct + part] = drawn
                paths += [torch.stack(states, 1)] if trace else []
        if not samples.isfinite().all():
            raise UserError(
                f"the `{sampler.solver}` solver diverged. Give it more steps, or use solver = exponential."
            )
        samples = samples.unflatten(0, (len(given), distinct)).expand(-1, draws, *samples.shape[1:])
        mean = None if means[0] is None else torch.cat([part for part in means if part is not None])
        return Ensemble(
            mean, samples, evaluations, (torch.tensor(times), torch.cat(paths)) if paths else None
        )

    def _condition(self, given: Tensor) -> Conditioned:
        found = self.model.condition(given)
        if self.likeness is None or found.scale is None or found.signature is None:
            return found
        factors = self.likeness.factors(found.signature).view(len(given), *[1] * self.grid.ndim, -1)
        return replace(found, scale=found.scale * factors)

    def drift(self, conditioned: Conditioned, given: Tensor, cases: Tensor, random: Draws) -> Drift:
        """For rows that start from these of the `given` cases."""
        ends = self.model.ends
        source = given[cases] if self.source else self.noise.draw(random, ends.channels)
        if self.mirrored:
            return conditioned.drift(
                cases, ends.embed_target(source.nan_to_num()).double(), random
            ).reversed()
        return conditioned.drift(cases, ends.embed_source(source).double(), random)

    def denoise(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        """E[x1 | x1 + σz = noisy] of an unconditional bridge, differentiable in `noisy`."""
        if self.source or not isinstance(self.model, ConditionalModel):
            raise UserError("this needs a conditional bridge from x0 = gaussian, with objective = target")
        mean, context = self.model.predict(noisy)
        return mean + self.model.denoise(noisy - mean, sigma, context)[0]

    def _noise(self, random: Draws) -> Callable[[], Tensor]:
        return lambda: self.noise.draw(random, self.model.ends.channels).double()

    def _wanted(self, state: Tensor) -> Tensor:
        channels = self.target.channels
        return (state[..., :channels] if self.mirrored else state[..., -channels:]).float()

    def _pooled(self, x: Tensor) -> Tensor:
        if not any(self.target.scalar):
            return x
        average = x.mean(tuple(range(-1 - self.grid.ndim, -1)), keepdim=True)
        return torch.where(torch.tensor(self.target.scalar, device=x.device), average, x)

    def _masked(self, x: Tensor, grid: Grid) -> Tensor:
        mask = self.target.mask_on(grid)
        return x if mask is None else x.masked_fill(mask.to(x.device), math.nan)

    def _count(self, *_: Any) -> None:
        self.calls += 1
