"""Sampling from a trained condition, which refuses when its paths do not cover the observation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.conditioning import ConditionTask
from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.importance import Quality
from hsidsl.runtime.processes.statistics import Statistics

CHUNK_NUMBERS = 2**22
LARGEST_CHUNK = 2048
MOST_NUMBERS = 2**30  # in the paths for one value of Y
MOST_LOST = 0.5
GOOD_ESS = 0.5


@dataclass(frozen=True)
class Sample:
    """Paths as simulated, not resampled. Their mean weight estimates Y's density at the value given."""

    paths: Tensor  # (draw, time, *state), on the CPU
    times: Tensor
    log_weights: Tensor  # (draw,)
    quality: Quality


def chunks(draws: int, numbers: int) -> Iterator[int]:
    """Sizes of batches that add up to `draws` paths of this many numbers each."""
    if draws < 1:
        raise UserError(f"draws must be at least 1, not {draws}")
    if draws * numbers > MOST_NUMBERS:
        raise UserError(
            f"at most {MOST_NUMBERS // numbers:,} paths of this process fit in one sample, not {draws:,}. "
            "Draw several samples with different seeds."
        )
    size = min(max(CHUNK_NUMBERS // numbers, 1), LARGEST_CHUNK)
    return (min(size, draws - done) for done in range(0, draws, size))


class TrainedCondition:
    def __init__(self, task: ConditionTask, statistics: Statistics, control: Control | None) -> None:
        """Without a control it is the untrained model."""
        self.task, self.statistics, self.sampler = task, statistics, task.sampler(statistics, control)
        self.name, self.chain = task.name, task.chain
        self.condition, self.observation = task.condition, task.observation
        self.checked = 4 * task.paths
        self.numbers = (self.chain.steps + 1) * self.chain.size

    def sample(self, given: Any = None, draws: int = 1000, seed: int = 0, case: int = 0) -> Sample:
        """Paths for one value of Y. Raises UserError rather than return paths that do not cover it."""
        y = self.value(given)
        chunks(draws, self.numbers)  # refuses a bad number before the costly check
        if fault := self.fault(y):
            raise UserError(fault)
        sample = self.unchecked(y, draws, seed, case)
        if fault := self.fault(y, sample):
            raise UserError(fault)
        return sample

    def untrained(self) -> "TrainedCondition":
        return TrainedCondition(self.task, self.statistics, None)

    def values(self, given: Any) -> Tensor:
        """Values of Y that have a density, (count, outputs), from an array shaped like one or several."""
        values = self.observation.values(given)
        self.observation.require_density(values, self.statistics)
        return values

    def value(self, given: Any) -> Tensor:
        """One value of Y that this model serves, (1, outputs)."""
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
        return y

    def quality(self, y: Tensor) -> Quality:
        """From a batch of its own, so that a few lucky draws cannot pass."""
        draws = self.task.draws(self.checked, "coverage")
        return Quality.of(self.sampler.walk(y.expand(draws.count, -1), draws).log_weights)

    def fault(self, y: Tensor, sample: Sample | None = None) -> str | None:
        """Why paths for y cannot be trusted, by the fixed batch or by a larger sample, which sees more."""
        if sample and len(sample.paths) < self.checked:
            return None
        quality = sample.quality if sample else self.quality(y)
        condition, start = self.condition, f"`{self.name}` does not cover Y = {spelled(y)}"
        if quality.lost > MOST_LOST:
            return (
                f"{start}: {quality.lost:.0%} of its paths overflow, leave the process's domain or cannot "
                "land there. The value may be out of the process's reach, or need more `steps`."
            )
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

    def unchecked(self, y: Tensor, draws: int, seed: int, case: int = 0) -> Sample:
        """Lost paths are drawn again, and the others' weights lowered to match."""
        chain, sizes = self.chain, list(chunks(draws, self.numbers))
        # Single precision would round away the motion of a state that is far from zero.
        fine = (self.statistics.std.amax(0) > 1e-3 * chain.start.abs()).all()
        dtype = torch.float32 if fine else torch.float64
        paths = torch.empty(draws, chain.steps + 1, *chain.shape, dtype=dtype)
        every: list[Tensor] = []
        kept = 0
        while kept < draws:
            size = min(sizes[0], draws - kept if len(every) < len(sizes) else 2 * (draws - kept) + 32)
            random = self.task.draws(size, "sample", seed, case, len(every))
            walk = self.sampler.walk(y.expand(size, -1), random)
            sound = walk.log_weights.isfinite().nonzero()[: draws - kept, 0]
            paths[kept : kept + len(sound)] = chain.physical(walk.states[:, sound].transpose(0, 1))
            kept += len(sound)
            every.append(walk.log_weights[: int(sound[-1]) + 1 if kept == draws else size].cpu())
            if len(every) > 10 * len(sizes) + 10:
                raise UserError(f"`{self.name}` loses nearly every path on the way to Y = {spelled(y)}")
        log_weights = torch.cat(every)
        survivors = log_weights[log_weights.isfinite()] + math.log(draws / len(log_weights))
        return Sample(paths, chain.times.cpu(), survivors, Quality.of(log_weights))

    def _familiar(self, y: Tensor) -> bool:
        return bool((y - self.statistics.y_median).abs().max() <= 2 * self.statistics.y_reach)


def caution(name: str, quality: Quality) -> str | None:
    if quality.ess >= GOOD_ESS:
        return None
    return (
        f"`{name}` has an effective sample size of {quality.ess:.2g} of the paths, so they are only roughly "
        "those of the conditioned process. Weight them by exp(log_weights), or train for longer."
    )


def spelled(y: Tensor) -> str:
    numbers = [f"{value:.4g}" for value in y.flatten()[:4].tolist()] + ["…"] * (y.numel() > 4)
    return numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
