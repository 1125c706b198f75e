"""Draws given readings. A draw that misses them is made again, and a case that has no others is refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.quantities import member_ends
from hsidsl.runtime.inference.readings.attempts import Attempt, attempt
from hsidsl.runtime.inference.readings.faults import fault_in
from hsidsl.runtime.inference.readings.given import Given
from hsidsl.runtime.inference.readings.linearisation import MOST_SHARED, unclipped
from hsidsl.runtime.inference.readings.particles import FEWEST_DRAWS
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.stacked import Readings
from hsidsl.runtime.inference.resolution import Regridding
from hsidsl.runtime.randomness import Draws, Key, members

BATCH_VALUES = 2**18  # in the draws that are made together. Their particles hold several times as many
FEWEST_GOOD = 0.1  # the share of the draws that must meet the readings, for others to be worth making
DOUBTS = 32  # shifts, from which the size of a doubt is found


@dataclass(frozen=True)
class Conditioner:
    bridge: Ensembles
    given: Given
    grid: Grid  # the caller's
    sampler: str | None
    seed: int

    @torch.no_grad()
    def ensemble(
        self, inputs: Tensor, cases: range, draws: int, disturbed: Mapping[int, float], faults: list[str]
    ) -> Ensemble:
        """For measured, standardised inputs. A refused case's reason is put among the `faults`."""
        parts, outside = [], Regridding(self.bridge.simulator, self.grid)
        step = max(self._batch // max(draws, FEWEST_DRAWS, min(self.given.most[0], MOST_SHARED) // 8), 1)
        for first in range(0, len(cases), step):
            own, given = cases[first : first + step], inputs[first : first + step].to(self.bridge.device)
            entered, sizes = outside.entering(given), [disturbed.get(case, 0.0) for case in own]
            prior = self._doubted(self.prior(entered), entered, sizes)
            readings = self.given.readings(own, 0, self.known_end(given))
            samples, reasons = self._drawn(prior, readings, draws, [("read", self.seed, n) for n in own])
            for case, reason in zip(own, reasons, strict=True):
                faults[case - cases.start] = reason and f"for case {case}, {reason}"
            parts.append(samples)
        return Ensemble(None, torch.cat(parts))

    def known_end(self, inputs: Tensor) -> Tensor | None:
        """In physical units, as (case, 1, *grid, channel)."""
        simulator = self.bridge.simulator
        nothing = inputs.new_zeros(1, 1, *simulator.grid.shape, simulator.target.channels)
        return member_ends(simulator, inputs[:, None], nothing).get(simulator.bridge.given)

    def prior(self, given: Tensor) -> Prior:
        return Prior.of_cases(self.bridge, given, self.grid, self.bridge.simulator.sampler(self.sampler))

    def measured(self, readings: Readings, fields: Tensor) -> tuple[Readings, list[str]]:
        """Near these fields, one for each case, and each case's fault if it reads where Y has no value."""
        physical = unclipped(fields, self.bridge.target)[0]
        lacking, faults = readings.predicted(physical).isnan(), [""] * len(fields)
        stated = self.given.entries(readings, [name for name, one in self.given.asked.items() if one.stated])
        for case, _, entry in (lacking & ~stated).nonzero().tolist():
            faults[case] = faults[case] or (
                f"{self.given.entry(int(readings.places[case, 0, entry]))[1]} is given where Y has no value, "
                "as at a point that the data lack. Make it NaN"
            )
        return readings.among(~lacking).measured_at(physical, self.bridge.target), faults

    @property
    def _batch(self) -> int:
        size = max(self.grid.size, self.bridge.grid.size) * self.bridge.target.channels
        return max(BATCH_VALUES // size, FEWEST_DRAWS)

    def _drawn(
        self, prior: Prior, readings: Readings, draws: int, keys: Sequence[Key]
    ) -> tuple[Tensor, list[str]]:
        readings, faults = self.measured(readings, prior.shown(prior.mean))
        batches = torch.arange(draws).tensor_split(-(-draws // self._batch))
        parts = [
            attempt(prior, readings, len(batch), [(*key, number) for key in keys], particles=True)
            for number, batch in enumerate(batches)
        ]
        *each, surprises = zip(*parts, strict=True)
        found = Attempt._make([*(torch.cat(part, 1) for part in each), torch.stack(surprises).amax(0)])
        for case in (~found.good.all(1) | found.surprised).nonzero():
            one = (prior.of(case), readings.of(case), found.of(int(case)), keys[case])
            if not faults[case] and (found.surprised[case] or not self._mended(*one)):
                faults[case] = fault_in(self.given, *one)
        return found.samples, faults

    def _mended(self, prior: Prior, readings: Readings, found: Attempt, key: Key) -> bool:
        """Replaces one case's draws that miss the readings, as in a mode that those rule out."""
        good, made = int(found.good.sum()), found.good.numel()
        while len(bad := (~found.good[0]).nonzero()[:, 0]):
            if made >= 2 * FEWEST_DRAWS and good < FEWEST_GOOD * made:
                return False
            count = min(max(2 * len(bad), FEWEST_DRAWS), self._batch)
            again = attempt(prior, readings, count, [(*key, "again", made)], particles=True)
            new = again.good[0].nonzero()[: len(bad), 0]
            found.samples[0, bad[: len(new)]], found.good[0, bad[: len(new)]] = again.samples[0, new], True
            good, made = good + int(again.good.sum()), made + count
        return True

    def _doubted(self, prior: Prior, given: Tensor, disturbances: list[float]) -> Prior:
        """Widened as plain draws are: for an input beyond the training data, a coarse one, or a noisy one."""
        bridge, shifts = self.bridge, torch.zeros_like(prior.mean)
        if bridge.extrapolation:
            found = bridge.extrapolation.shifts(given, ("doubt",), members(range(1), DOUBTS))
            shifts = shifts if found is None else found
        if self.grid != bridge.grid:
            random = Draws([("doubt",)] * len(given), DOUBTS, bridge.device)
            shifts = shifts + Regridding(bridge.simulator, self.grid).unseen_effect(given, DOUBTS, random)
        if any(disturbances):
            z = bridge.noise.draw(Draws([("disturbed",)], DOUBTS, bridge.device), shifts.shape[-1])
            sizes = z.new_tensor(disturbances).view(-1, *[1] * z.ndim)
            shifts = shifts + sizes * z / bridge.noise_rms
        return prior.doubting(shifts) if shifts.any() else prior
