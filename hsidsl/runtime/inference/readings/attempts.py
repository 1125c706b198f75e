"""One try at drawing given the readings, with each draw checked against them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.inference.readings.constraints import met, missed
from hsidsl.runtime.inference.readings.guidance import guided
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.problem import Problem
from hsidsl.runtime.inference.readings.stacked import Readings
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import Draws, Key

IMPOSSIBLE = 10.0  # standard deviations. A model's own errors have heavy tails, and five are not rare


class Attempt(NamedTuple):
    inside: Tensor  # the draws on the training grid, (case, draw, *grid, channel)
    samples: Tensor  # on the caller's
    misfit: Tensor  # (case, draw, entry)
    good: Tensor  # (case, draw)
    surprise: Tensor  # (case, entry)

    @property
    def surprised(self) -> Tensor:
        return (self.surprise > IMPOSSIBLE).any(1)

    def of(self, case: int) -> "Attempt":
        """A view, so that changing it changes this."""
        return Attempt(*(x[case : case + 1] for x in self))


def attempt(prior: Prior, readings: Readings, draws: int, keys: Sequence[Key], particles: bool) -> Attempt:
    """With a key for each case."""
    simulator, grid = prior.simulator, prior.grid

    def randomness(cases: Tensor, count: int, purpose: Key) -> Draws:
        return Draws([(*keys[case], *purpose) for case in cases.tolist()], count, simulator.device)

    states, surprise = guided(Problem(prior, readings, randomness), draws, particles)
    inside, random = prior.drawn(states), randomness(torch.arange(len(keys)), draws, ("last",))
    samples = prior.bridge.leaving(Ensemble(None, inside), Regridding(simulator, grid), random).samples
    samples = met(prior, readings, samples, random)
    misfit = readings.misfit(simulator.target.physical(samples))
    good = fitting(readings, misfit) & states.isfinite().all(2)
    return Attempt(samples if grid == simulator.grid else inside, samples, misfit, good, surprise)


def fitting(readings: Readings, misfit: Tensor) -> Tensor:
    """Which draws miss no reading, and are not on the whole twice as far from them as their noise."""
    squares = (misfit / readings.noise).square().where(readings.noise > readings.rounding, 0.0).sum(2)
    return ~missed(readings, misfit).any(2) & (squares < 4 * readings.read.sum(2) + 36)
