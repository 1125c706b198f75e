"""A bridge's calibrated ensembles, in standardised units and on any grid of its domain."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

from torch import Tensor

from hsidsl.runtime.bridges.extrapolation import Extrapolation
from hsidsl.runtime.bridges.interpolant import Sampler
from hsidsl.runtime.bridges.invariants import Invariants
from hsidsl.runtime.bridges.physical_mean import PhysicalMean
from hsidsl.runtime.bridges.simulation import Ensemble, Randomness, Simulator
from hsidsl.runtime.bridges.stepping import Stepping
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.inference.questions import Questions
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import Draws, Rows, members


class Ensembles:
    questions = Questions({}, {})
    placing: Callable[[Any], Any] | None = None  # gives what `on` does, where the space is a mesh

    def __init__(
        self,
        simulator: Simulator,
        stepping: Stepping,
        physical_mean: PhysicalMean,
        extrapolation: Extrapolation | None,
        invariants: Invariants,
    ) -> None:
        self.simulator, self.stepping, self.physical_mean = simulator, stepping, physical_mean
        self.name, self.model, self.device = simulator.name, simulator.model, simulator.device
        self.grid, self.source, self.target = simulator.grid, simulator.source, simulator.target
        self.noise, self.extrapolation, self.invariants = simulator.noise, extrapolation, invariants

    @cached_property
    def noise_rms(self) -> float:
        """The root mean square of the covariance's noise."""
        random = Draws([("noise size",)], min(max(2**20 // self.grid.size, 32), 1024), self.device)
        return float(self.noise.draw(random, 1).square().mean().sqrt())

    def on(self, grid: Grid) -> Self:
        """For cases on this mesh. A grid's bridge serves every resolution as it is."""
        return self.placing(grid) if self.placing and grid != self.grid else self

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
        simulator, inside = self.simulator, Regridding(self.simulator, grid).entering(given)
        found = self.draw(
            inside, draws, simulator.sampler(sampler), simulator.randomness(seed, first_case), trace
        )
        return self.widened(found, given, grid, sampler, seed, first_case)[1]

    def widened(
        self, found: Ensemble, given: Tensor, grid: Grid, sampler: str | None, seed: int, first_case: int
    ) -> tuple[Ensemble, Ensemble]:
        """By what unfamiliar inputs and another grid leave in doubt. On the training grid, and on `grid`."""
        simulator, outside, draws = self.simulator, Regridding(self.simulator, grid), found.samples.shape[1]
        settings, given = simulator.sampler(sampler), outside.entering(given)
        extrapolation, own = (
            self.doubting(sampler, draws),
            members(range(first_case, first_case + len(given)), draws),
        )
        if extrapolation and (shifts := extrapolation.shifts(given, ("doubt", seed), own)) is not None:
            found = self.shifted(found, shifts)
        if grid == self.grid or not draws or simulator.repeats(settings):
            return found, self.leaving(found, outside)
        random = Rows(("resolution", seed), own.flatten(0, 1), self.device)
        found = self.shifted(found, outside.unseen_effect(given, draws, random))
        return found, self.leaving(found, outside, random)

    def shifted(self, found: Ensemble, shifts: Tensor | float) -> Ensemble:
        return replace(found, samples=self.invariants.restored(found.samples + shifts, found.samples))

    def leaving(self, found: Ensemble, outside: Regridding, random: Draws | None = None) -> Ensemble:
        found = outside.leaving(found, random)
        if outside.grid == self.grid or not self.invariants:
            return found
        pinned = partial(self.invariants.pinned, grid=outside.grid)
        mean = None if found.mean is None else pinned(found.mean)
        return replace(
            found, mean=mean, samples=pinned(found.samples) if found.samples.numel() else found.samples
        )

    def doubting(self, sampler: str | None, draws: int) -> Extrapolation | None:
        """None where there is no spread to widen."""
        repeats = self.simulator.repeats(self.simulator.sampler(sampler))
        return self.extrapolation if draws and not repeats else None

    def draw(
        self, given: Tensor, draws: int, sampler: Sampler, randomness: Randomness, trace: bool = False
    ) -> Ensemble:
        given = self.extrapolation.shown(given) if self.extrapolation else given
        return self.finished(self.simulator.simulate(given, draws, sampler, randomness, trace), given)

    def finished(self, found: Ensemble, given: Tensor) -> Ensemble:
        """With the mean of the physical values, and with the data's invariants."""
        mean, samples = self.physical_mean(self.model, given, found.mean), found.samples
        if self.invariants:
            mean = (
                None
                if mean is None
                else self.invariants.kept(self.simulator.pooled(mean)[:, None], given)[:, 0]
            )
            samples = self.invariants.kept(self.target.confined(self.simulator.admissible(samples)), given)
        return replace(found, mean=mean, samples=samples)
