"""Sampling from a trained condition, which refuses when its paths do not cover the observation."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.queries import Query, StepError, chunk_size
from hsidsl.runtime.processes.conditioning import ConditionTask
from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.importance import Quality
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.progress import stage
from hsidsl.runtime.threads import on_free_cores

MOST_NUMBERS = 2**30  # in the paths for one value of Y
MOST_LOST = 0.5
GOOD_ESS = 0.5
NOTABLE_LOSS, NOTABLE_STEP_ERROR = 0.01, 0.05
KEPT_QUERIES = 1024


@dataclass(frozen=True)
class Sample:
    """Paths as simulated, not resampled. Their mean weight estimates a density or a probability."""

    paths: Tensor  # (draw, time, *state), on the CPU
    times: Tensor
    log_weights: Tensor  # (draw,)
    quality: Quality
    routes: Tensor  # (draw,): the route that each took, numbered from the likeliest
    query: Query

    @property
    def log_density(self) -> float:
        return self.quality.log_density

    @property
    def standard_error(self) -> float:
        """Of `log_density`, from the finite number of draws."""
        return self.quality.density_error

    log_probability = log_density

    @property
    def step_error(self) -> StepError | None:
        """The chain's `log_density` less the equation's. A trained bridge has no other steps."""
        return self.query.step_error(len(self.times) - 1)

    @property
    def shares(self) -> tuple[Tensor, Tensor]:
        """Each route's share of the conditioned law, and that share's standard error."""
        weights = self.log_weights.softmax(0)
        shares, squares = (self.routes.bincount(each) for each in (weights, weights.square()))
        return shares, (squares * (1 - 2 * shares) + squares.sum() * shares.square()).clamp_min(0).sqrt()


def chunks(draws: int, numbers: int) -> Iterator[int]:
    """Sizes of batches that add up to `draws` paths of this many numbers each."""
    if draws < 1:
        raise UserError(f"draws must be at least 1, not {draws}")
    if draws * numbers > MOST_NUMBERS:
        raise UserError(
            f"at most {MOST_NUMBERS // numbers:,} paths of this process fit in one sample, not {draws:,}. "
            "Draw several samples with different seeds."
        )
    size = chunk_size(numbers)
    return (min(size, draws - done) for done in range(0, draws, size))


class TrainedCondition:
    def __init__(self, task: ConditionTask, statistics: Statistics, control: Control | None) -> None:
        """Without a control it is the untrained model."""
        self.task, self.statistics, self.control = task, statistics, control
        self.name, self.chain = task.name, task.chain
        self.condition, self.observation = task.condition, task.observation
        self.checked = 4 * task.paths
        self.numbers = (self.chain.steps + 1) * self.chain.size
        self._queries: dict[tuple[float, ...], Query] = {}

    @on_free_cores()
    @stage("sampling")
    def sample(
        self,
        given: Any = None,
        draws: int = 1000,
        seed: int = 0,
        case: int = 0,
        parameters: Mapping[str, float] | None = None,
        steps: int | None = None,
    ) -> Sample:
        """Paths for one value. Raises UserError rather than return paths that do not cover it.

        `steps` is a multiple of those in training. By default it is the spec's, or as many as are needed.
        """
        y = self.value(given, parameters)
        chunks(draws, self.numbers)  # refuses a bad number before the costly check
        if fault := self.fault(y):
            raise UserError(fault)
        sample = self.unchecked(y, draws, seed, case, steps)
        if fault := self.fault(y, sample):
            raise UserError(fault)
        return sample

    def untrained(self) -> "TrainedCondition":
        model = TrainedCondition(self.task, self.statistics, None)
        model._queries = {key: query.untrained() for key, query in self._queries.items()}
        return model

    def values(self, given: Any) -> Tensor:
        """Values of Y that have a density, (count, numbers), from an array shaped like one or several."""
        if self.condition.event:
            raise UserError(f"`{self.name}` is an event, so it takes no --given")
        values = self.observation.values(given)
        self.observation.require_density(values, self.statistics)
        return values

    def value(self, given: Any, parameters: Mapping[str, float] | None = None) -> Tensor:
        """One value of Y that this model serves, and then the parameters, as a row."""
        trained = self.task.given
        y = trained if given is None else self.values(given)
        if y is None:
            raise UserError(f"`{self.name}` serves any value of Y, so pass one with --given")
        if len(y) > 1:
            raise UserError(f"Y has {y.shape[1]} numbers, and {y.numel()} were given")
        if not self.condition.amortised and trained is not None and not torch.allclose(y, trained):
            raise UserError(
                f"`{self.name}` was trained for Y = {spelled(trained)} alone, not {spelled(y)}. "
                "Remove `given` from the condition and train again: one training then serves every value."
            )
        return torch.cat([y, self.parameters(parameters or {})], 1)

    def query(self, y: Tensor) -> Query:
        key = tuple(y.flatten().tolist())
        if self._queries and (latest := next(reversed(self._queries))) != key:
            self._queries[latest].rest()
        query = self._queries.pop(key, None) or Query(self.task, self.statistics, self.control, y)
        if len(self._queries) == KEPT_QUERIES:
            del self._queries[next(iter(self._queries))]
        self._queries[key] = query
        return query

    def steps_for(self, y: Tensor) -> int:
        if fault := self.fault(y):
            raise UserError(fault)
        return self.query(y).steps

    def label(self, y: Tensor) -> str:
        numbers, names = self.observation.numbers, self.chain.process.parameters
        parameters = (
            f"{name} = {value:.4g}" for name, value in zip(names, y[0, numbers:].tolist(), strict=True)
        )
        return ", ".join([f"Y = {spelled(y[:, :numbers])}" if numbers else "the event", *parameters])

    def quality(self, y: Tensor) -> Quality:
        """From a batch of its own, so that a few lucky draws cannot pass."""
        return self.query(y).check.quality

    def fault(self, y: Tensor, sample: Sample | None = None) -> str | None:
        """Why paths for y cannot be trusted, by the fixed batch or by a larger sample, which sees more."""
        if sample and len(sample.paths) < self.checked:
            return None
        quality = sample.quality if sample else self.quality(y)
        condition, start = self.condition, f"`{self.name}` does not cover {self.label(y)}"
        if quality.lost > MOST_LOST:
            return (
                f"{start}: {quality.lost:.0%} of its paths overflow, leave the process's domain or cannot "
                "land there. The value may be out of the process's reach, or need more `steps`."
            )
        if self.query(y).check.misses:
            cure = "Train for this value with `given`" if condition.amortised else "Train for longer"
            return f"{start}: the model has not learned a route that may be as likely as the others. {cure}."
        unfamiliar = condition.amortised and not self._familiar(y)
        least = max(condition.min_ess, GOOD_ESS) if unfamiliar else condition.min_ess
        if quality.ess >= least:
            return None
        cure = "Train for longer, or raise the process's `steps`"
        if not condition.guided:
            cure = "Unconditioned paths rarely come near it: use method = guided"
        elif condition.amortised:
            cure = "Train for this value with `given`" + ("" if unfamiliar else ", or train for longer")
        elif condition.weight.source not in ("learned", "window"):
            cure = "Train for longer, or use the default weight"
        where = " The value is far outside those that training saw." if unfamiliar else ""
        return (
            f"{start}: the effective sample size is {quality.ess:.2g} of the paths, and at least "
            f"{least:g} is needed.{where} {cure}."
        )

    def unchecked(self, y: Tensor, draws: int, seed: int, case: int = 0, steps: int | None = None) -> Sample:
        """Lost paths are drawn again, and the others' weights lowered to match."""
        query = self.query(y)
        level = query.level(query.steps if steps is None else steps)
        chain = level.sampler.chain
        sizes = list(chunks(draws, (chain.steps + 1) * chain.size))
        # Single precision would round away the motion of a state that is far from zero.
        fine = (self.statistics.std.amax(0) >= 1e-3 * chain.start.abs()).all()
        dtype = torch.float32 if fine else torch.float64
        paths = torch.empty(draws, chain.steps + 1, *chain.shape, dtype=dtype)
        every: list[Tensor] = []
        kept, labels = 0, []
        while kept < draws:
            size = min(sizes[0], draws - kept if len(every) < len(sizes) else 2 * (draws - kept) + 32)
            walk = level.walk(self.task.draws(size, "sample", seed, case, len(every)), query.check.unaided)
            sound = walk.log_weights.isfinite().nonzero()[: draws - kept, 0]
            paths[kept : kept + len(sound)] = chain.physical(walk.states[:, sound].transpose(0, 1))
            labels.append(query.check.labels[level.misfits(walk).argmin(0)[sound.cpu()]])
            kept += len(sound)
            every.append(walk.log_weights[: int(sound[-1]) + 1 if kept == draws else size].cpu())
            if len(every) > 10 * len(sizes) + 10:
                raise UserError(f"`{self.name}` loses nearly every path on the way to {self.label(y)}")
        log_weights = torch.cat(every)
        survivors = log_weights[log_weights.isfinite()] + math.log(draws / len(log_weights))
        # A small sample has seldom met its largest weights, so its own spread would understate its error.
        quality = Quality.of(log_weights)
        expected = math.sqrt(max(1 / max(query.check.quality.ess, 1e-9) - 1, 0) / len(log_weights))
        error = max(quality.density_error, expected)
        found = torch.cat(labels)
        ranks = found.bincount(survivors.softmax(0) + 1e-300).argsort(descending=True).argsort()
        return Sample(
            paths, chain.times.cpu(), survivors, replace(quality, density_error=error), ranks[found], query
        )

    def cautions(self, sample: Sample) -> list[str]:
        quality, step, found = sample.quality, sample.step_error, []
        if quality.ess < GOOD_ESS:
            found.append(
                f"has an effective sample size of {quality.ess:.2g} of the paths, so they are only roughly "
                "those of the conditioned process. Weight them by exp(log_weights), or train for longer."
            )
        if quality.lost > NOTABLE_LOSS:
            found.append(
                f"lost {quality.lost:.0%} of its paths, which overflowed, left the equation's domain or "
                "missed the observation. They were drawn again, and count as having no weight."
            )
        if step and abs(step.estimate) - step.standard_error > NOTABLE_STEP_ERROR:
            refine = self.chain.process.refine
            cure = "Set `steps` higher still." if refine else "Raise `steps`, or leave it out."
            found.append(
                f"with {len(sample.times) - 1} steps differs from the equation's own answer by about "
                f"{step}. {cure}"
            )
        where = f", given {self.label(sample.query.y)}," if self.task.varied else ""
        return [f"`{self.name}`{where} {each}" for each in found]

    def parameters(self, given: Mapping[str, float]) -> Tensor:
        ranges = self.chain.process.parameters
        if unknown := [name for name in given if name not in ranges]:
            raise UserError(
                f"the process has no parameter `{unknown[0]}`; it has {', '.join(ranges) or 'none'}"
            )
        for name, (low, high) in ranges.items():
            if name not in given:
                raise UserError(
                    f"`{name}` is a parameter, so give its value: --parameter {name}={(low + high) / 2:g}"
                )
            if not low - 1e-9 * (high - low) <= given[name] <= high + 1e-9 * (high - low):
                raise UserError(f"training served {name} from {low:g} to {high:g}, and not {given[name]:g}")
        return self.chain.tensor([[float(given[name]) for name in ranges]])

    def _familiar(self, y: Tensor) -> bool:
        gaps = (y - self.statistics.y_median)[:, : self.observation.numbers]
        return bool(gaps.abs().max() <= 2 * self.statistics.y_reach)


def spelled(y: Tensor) -> str:
    numbers = [f"{value:.4g}" for value in y.flatten()[:4].tolist()] + ["…"] * (y.numel() > 4)
    return numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
