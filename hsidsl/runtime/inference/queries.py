"""What is settled once for each value of a condition: its routes, its mixture, and how many steps it needs.

All of it comes from batches with seeds of their own, so every command gives a value the same chain.
"""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.conditioning import ConditionTask
from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.features import Features
from hsidsl.runtime.processes.guide import Guide
from hsidsl.runtime.processes.importance import Quality
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.outlines import merged
from hsidsl.runtime.processes.pilot import MOST_PATH_NUMBERS, MOST_STEPS
from hsidsl.runtime.processes.sampler import Paths, Sampler
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.processes.tubes import Problem
from hsidsl.runtime.randomness import Draws

CHUNK_NUMBERS, LARGEST_CHUNK = 2**22, 2048
MIXTURES = (0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0)  # shares of the guide alone
CHECKED_UNAIDED = 0.25
PLAUSIBLE = 3.0  # nats more costly than the best route
SHUNNED, MEASURED = 0.1, 10  # the network's share of a route over the guide's; effective paths on it
TOLERANCE = 0.025  # of the step's error, as estimated; it leaves room for that estimate's own error
PRECISION = 0.005  # of each density that is compared
COMPARED_NUMBERS, COMPARED_PATHS = 2**22, 2**15  # at most, for each. Landing costs as much on a short path


class StepError(NamedTuple):
    """The chain's log density less the equation's."""

    estimate: float
    standard_error: float

    def __str__(self) -> str:
        return f"{math.expm1(min(self.estimate, 700)):+.1%} ± {self.standard_error:.1%}"


class Check(NamedTuple):
    unaided: float  # the share of the paths that are to follow the guide alone
    quality: Quality
    labels: Tensor  # of the routes that the search found; some may turn out to be one
    misses: bool = False  # whether the weights know too little of a route that may matter


class Level(NamedTuple):
    """The trained model on a chain with some multiple of its steps."""

    sampler: Sampler
    guide: Guide
    y: Tensor

    def walk(self, draws: Draws, unaided: float) -> Paths:
        return self.sampler.walk(self.guide, self.y.expand(draws.count, -1), draws, unaided=unaided)

    def misfits(self, paths: Paths) -> Tensor:
        if not self.guide.atlas:
            return torch.zeros(1, len(paths.ends))
        return self.guide.atlas.misfits(paths.states, paths.ends)[:, 0].cpu()


def chunk_size(numbers: int) -> int:
    return min(max(CHUNK_NUMBERS // numbers, 1), LARGEST_CHUNK)


class Query:
    def __init__(
        self, task: ConditionTask, statistics: Statistics, control: Control | None, y: Tensor
    ) -> None:
        self.task, self.statistics, self.control, self.y = task, statistics, control, y
        self.routes = task.routes(statistics, y) if task.searches else None
        self.trained = task.chain.steps
        self.order = 0.5 if task.condition.any_time else 1  # at which the error falls with the step
        self._levels: dict[int, Level] = {}
        self._densities: dict[int, Quality] = {}

    def untrained(self) -> "Query":
        other = copy.copy(self)
        other.control, other._levels, other._densities = None, {}, {}
        for name in ("check", "steps"):
            vars(other).pop(name, None)
        return other

    def rest(self) -> None:
        """Frees what is large and quick to make again."""
        self._levels = {}

    def level(self, steps: int) -> Level:
        if steps < 1 or steps % self.trained:
            raise UserError(f"steps must be a multiple of the {self.trained} in training, not {steps}")
        if steps not in self._levels:
            task, finer = self.task, steps // self.trained
            observation, statistics = task.observation, self.statistics
            if finer > 1:
                observation = Observation(task.chain.changed(steps=steps), task.condition)
                statistics = statistics.refined(finer)
            features = Features(observation, statistics, task.condition.amortised, finer)
            routes = self.routes and self.routes.refined(finer, observation.stops[-1].step)
            guide = task.guide(Problem(observation, statistics, self.y), routes)
            self._levels[steps] = Level(
                Sampler(observation, features, self.control, task.condition.guided), guide, self.y
            )
        return self._levels[steps]

    @cached_property
    def steps(self) -> int:
        """The spec's, or else enough that the density is the equation's."""
        chain, steps = self.task.chain, self.trained
        most = min(MOST_STEPS, MOST_PATH_NUMBERS // chain.size)
        while chain.process.refine and 2 * steps <= most and (error := self.step_error(steps)):
            size = abs(error.estimate)
            if size + error.standard_error < TOLERANCE or (steps > self.trained and size < TOLERANCE):
                break
            if steps > self.trained and size < 2 * error.standard_error:  # more steps could not be told apart
                break
            halvings = math.log2(max(size - error.standard_error, TOLERANCE) / TOLERANCE) / self.order
            steps *= 2 ** min(max(math.ceil(halvings), 1), int(math.log2(most / steps)))
        return steps

    def step_error(self, steps: int) -> StepError | None:
        """By Richardson's extrapolation from the last coarser chain that was tried, or a finer one."""
        if self.task.chain.process.denoising:
            return None
        other = max((each for each in self._densities if each < steps), default=2 * steps)
        here, there = self._density(steps), self._density(other)
        factor = 1 / (1 - (steps / other) ** self.order)
        spread = abs(factor) * math.hypot(here.density_error, there.density_error)
        found = StepError(factor * (here.log_density - there.log_density), spread)
        return found if math.isfinite(found.estimate + spread) else None

    @cached_property
    def check(self) -> Check:
        """The guide takes every route. So its paths show what the network misses, and then make up for it."""
        aided = self.routes is not None
        level = self.level(self.trained)
        paths = level.walk(self.task.draws(4 * self.task.paths, "coverage"), aided * CHECKED_UNAIDED)
        log_weights, quality = paths.log_weights, Quality.of(paths.log_weights)
        misfits = level.misfits(paths)
        labels = merged(misfits[:, (paths.aided & log_weights.isfinite()).cpu()])
        if not (aided and quality.ess):
            return Check(0.0, quality, labels)
        count, scale = len(log_weights), 2 * quality.log_density + math.log(len(log_weights))
        squares = {
            a: float(((log_weights + paths.weights_at(a)).logsumexp(0) - scale).exp()) for a in MIXTURES
        }
        # The guide's paths are poorer without their weights, so they must earn their place.
        unaided = min(MIXTURES, key=lambda share: squares[share] * (1 + 0.02 * (0 < share < 1)))
        square = max(squares[unaided], 1)
        quality = replace(quality, ess=1 / square, density_error=math.sqrt((square - 1) / count))
        return Check(unaided, quality, labels, self._misses(paths, misfits.argmin(0)))

    def _misses(self, paths: Paths, routes: Tensor) -> bool:
        """Where the chain is not made linear, the guide's own paths may be too poor to measure a route."""
        if self.task.linearised or not self.routes or len(self.routes.ends) == 1:
            return False
        aided, log_weights = paths.aided.cpu(), paths.log_weights.cpu()
        for route in (self.routes.evidence[:, 0] > -PLAUSIBLE).nonzero()[:, 0].tolist():
            taken = routes == route
            if taken[~aided].sum() >= MEASURED:
                ess = Quality.of(log_weights[taken]).ess
                shunned = taken[aided].double().mean() < SHUNNED * taken[~aided].double().mean()
                if ess < self.task.condition.min_ess or (shunned and ess * taken.sum() < MEASURED):
                    return True
        return False

    def _density(self, steps: int) -> Quality:
        if steps not in self._densities:
            level, numbers = self.level(steps), steps * self.task.chain.size
            wanted = (1 / max(self.check.quality.ess, 1e-9) - 1) / PRECISION**2
            count = max(math.ceil(min(wanted, COMPARED_NUMBERS / numbers, COMPARED_PATHS)), 256)
            parts = math.ceil(count / (2 * chunk_size(numbers)))
            walks = (
                level.walk(self.task.draws(count // parts, "steps", steps, i), self.check.unaided)
                for i in range(parts)
            )
            self._densities[steps] = Quality.of(torch.cat([walk.log_weights for walk in walks]))
        return self._densities[steps]
