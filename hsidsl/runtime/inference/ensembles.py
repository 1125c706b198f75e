"""A bridge's calibrated ensembles and rollouts, in standardised units and on any grid of its domain."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import Tensor

from hsidsl.runtime.bridges.extrapolation import Extrapolation
from hsidsl.runtime.bridges.interpolant import Sampler
from hsidsl.runtime.bridges.physical_mean import PhysicalMean
from hsidsl.runtime.bridges.simulation import Ensemble, Randomness, Simulator
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.feedback import advance
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import Correlated, Draws

RUNAWAY = 100.0  # standard deviations


class Ensembles:
    def __init__(
        self,
        simulator: Simulator,
        persistence: float,
        physical_mean: PhysicalMean,
        extrapolation: Extrapolation | None,
    ) -> None:
        """`persistence` is the correlation between the errors of a rollout's steps."""
        self.simulator, self.persistence, self.physical_mean = simulator, persistence, physical_mean
        self.name, self.model, self.device = simulator.name, simulator.model, simulator.device
        self.grid, self.source, self.target = simulator.grid, simulator.source, simulator.target
        self.noise, self.extrapolation = simulator.noise, extrapolation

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
        simulator, outside = self.simulator, Regridding(self.simulator, grid)
        settings, given = simulator.sampler(sampler), outside.entering(given)
        found = self._draw(given, draws, settings, simulator.randomness(seed, first_case), trace)
        # A member keeps its random numbers at every step, since the model keeps its errors.
        doubts = [("doubt", seed, first_case + case, n) for case in range(len(given)) for n in range(draws)]
        extrapolation = self.extrapolation if draws and not simulator.repeats(settings) else None
        if extrapolation and (shifts := extrapolation.shifts(given, doubts)) is not None:
            found = replace(found, samples=found.samples + shifts)
        if grid != self.grid and draws and not simulator.repeats(settings):
            keys = [("resolution", seed, first_case + case) for case in range(len(given))]
            random = Draws(keys, draws, self.device)
            found = replace(found, samples=found.samples + outside.unseen_effect(given, draws, random))
            yield outside.leaving(found, random)
        else:
            yield outside.leaving(found)

        # From here on each member is a case of its own, with one draw.
        assert self.source is not None
        members, given = (len(given), draws), given.repeat_interleave(draws, 0)

        def later(step: int, rows: list[tuple[int, int]]) -> Draws:
            numbers = [first_case * draws + member for member, _ in rows]
            keys = [("sample", seed, step, number, 0) for number in numbers]
            anchors = [("sample", seed, *divmod(number, draws)) for number in numbers]
            return Correlated(keys, anchors, math.sqrt(self.persistence), self.device)

        drift = given.new_zeros(())
        for step in itertools.count(2):
            latest = Regridding(simulator, self.grid).leaving(found).samples.flatten(0, 1)
            if latest.nan_to_num().abs().max() > RUNAWAY:
                raise UserError(
                    f"the rollout ran away at step {step - 1}, to over {RUNAWAY:g} standard deviations. "
                    "Train for longer, or give x0 a little `noise` so that the model learns to damp errors."
                )
            given = advance(given, latest, self.source, self.target)
            each = self._draw(given, 1, settings, partial(later, step))
            mean = None if each.mean is None else self.target.average(each.mean.unflatten(0, members), 1)
            found = replace(each, mean=mean, samples=each.samples[:, 0].unflatten(0, members))
            # Later shifts add up beside the members. Fed back, each would enlarge the next without limit.
            if extrapolation and (shifts := extrapolation.shifts(given, doubts, fed_back=True)) is not None:
                drift = extrapolation.limited(drift + shifts[:, 0].unflatten(0, members))
            yield outside.leaving(replace(found, samples=found.samples + drift))

    def _draw(
        self, given: Tensor, draws: int, sampler: Sampler, randomness: Randomness, trace: bool = False
    ) -> Ensemble:
        given = self.extrapolation.shown(given) if self.extrapolation else given
        found = self.simulator.simulate(given, draws, sampler, randomness, trace)
        return replace(found, mean=self.physical_mean(self.model, given, found.mean))
