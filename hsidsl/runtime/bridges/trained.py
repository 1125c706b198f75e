"""A trained bridge, and the ensembles that it draws in standardised units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hsidsl.runtime.bridges import classical, exponential
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.drift import Drift
from hsidsl.runtime.bridges.ends import Conditioned, Model
from hsidsl.runtime.bridges.interpolant import Sampler
from hsidsl.runtime.bridges.prediction import DEFAULT_DRAWS, Prediction, Predictor
from hsidsl.runtime.bridges.resolution import filled, onto_training_grid, snapped
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import Draws, Key
from hsidsl.runtime.space import Grid, resample

if TYPE_CHECKING:
    from hsidsl.runtime.bridges.program import BridgeProgram


@dataclass(frozen=True)
class Ensemble:
    mean: Tensor | None  # (case, *grid, channel); None where only the draws can tell it
    samples: Tensor  # (case, draw, *grid, channel)
    evaluations: int = 0  # of the networks that each draw ran. μ runs once more for each case
    path: tuple[Tensor, Tensor] | None = (
        None  # times, and the first draws' states (case, time, *grid, channel)
    )


class TrainedBridge:
    def __init__(
        self,
        program: "BridgeProgram",
        name: str,
        model: Model,
        device: torch.device,
        inflation: Sequence[float] | None = None,
    ) -> None:
        self.name, self.bridge, self.model, self.device = name, program.bridges[name], model, device
        self.grid, self.noise = program.grid, program.covariance.on(program.grid, device)
        self.inflation = None if inflation is None else torch.tensor(inflation, device=device)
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
        return samplers[name or next(iter(samplers))]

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
        found = self.simulate(
            self.entering(given, grid), draws, self.sampler(sampler), (seed,), first_case, trace
        )
        return self.leaving(found, grid)

    def entering(self, given: Tensor, grid: Grid) -> Tensor:
        given = given.to(self.device)
        return onto_training_grid(given, grid, self.source) if self.source else given

    def leaving(self, found: Ensemble, grid: Grid) -> Ensemble:
        """Calibrated, on the caller's grid, and with the target's permanent gaps."""

        def moved(x: Tensor) -> Tensor:
            if grid == self.grid or not x.numel():
                return x
            fields = self._masked(x, self.grid).flatten(0, -2 - grid.ndim)
            return resample(filled(fields, self.grid), self.grid, grid).unflatten(
                0, x.shape[: -1 - grid.ndim]
            )

        mean, samples = found.mean, found.samples
        if mean is not None:
            if self.inflation is not None:
                samples = mean[:, None].lerp(samples, self.inflation)
            mean = self._masked(self._pooled(moved(mean)), grid)
        path = found.path and (found.path[0], self._masked(moved(found.path[1]), grid))
        samples = self._masked(self.admissible(moved(samples)), grid) if samples.numel() else samples
        return replace(found, mean=mean, samples=samples, path=path)

    def admissible(self, x: Tensor) -> Tensor:
        """A draw takes only the values that the target can: one of two, or one for the whole grid."""
        return snapped(self._pooled(x), self.target)

    @torch.no_grad()
    def simulate(
        self, given: Tensor, draws: int, sampler: Sampler, key: Key, first_case: int, trace: bool = False
    ) -> Ensemble:
        """Uncalibrated, on the training grid. A draw depends on the key and its own case and number alone."""
        limit = self.grid.rows_per_chunk(self.device)
        alike = self.source is not None and sampler.start == "zero" and not sampler.epsilon
        distinct = min(draws, 1) if alike else draws
        means, paths, evaluations = [], [], 0
        samples = given.new_empty(len(given) * distinct, *self.grid.shape, self.target.channels)
        for first in range(0, len(given), limit):
            cases = given[first : first + limit]
            conditioned = self.model.condition(cases)
            means.append(conditioned.mean)
            rows = torch.arange(len(cases) * distinct)
            for part in rows.split(limit) if distinct else ():
                case, draw = part // distinct, part % distinct
                numbers = zip((first_case + first + case).tolist(), draw.tolist(), strict=True)
                random = Draws([("sample", *key, *pair) for pair in numbers], 1, self.device)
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

    def _noise(self, random: Draws) -> Any:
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
