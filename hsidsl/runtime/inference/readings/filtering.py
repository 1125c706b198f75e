"""A rollout given readings along the way.

A learned step has little spread of its own, so the readings first move the states that the members step from.
The step is then taken again from those, given the same readings. For a linear Gaussian model that is exact.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.simulation import Ensemble, snapped
from hsidsl.runtime.domains import weighed
from hsidsl.runtime.fields.channels import physical_places
from hsidsl.runtime.fields.feedback import feedback
from hsidsl.runtime.inference.readings.attempts import IMPOSSIBLE, attempt, fitting
from hsidsl.runtime.inference.readings.drawing import DOUBTS, Conditioner
from hsidsl.runtime.inference.readings.ensemble_update import (
    MOST_SHARE,
    EnsembleUpdate,
    Forecast,
    unexplained,
)
from hsidsl.runtime.inference.readings.faults import fault_in, impossible
from hsidsl.runtime.inference.readings.linearisation import slopes_at, unclipped
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.stacked import Readings
from hsidsl.runtime.inference.rollouts import Later, Rollout
from hsidsl.runtime.randomness import Draws

FEWEST_MEMBERS = 40  # however few draws are asked for
BATCH = 256  # readings that are taken together
NEGLIGIBLE = 0.01  # the step's own variance over the readings' noise, below which they say nothing of it


def filtered(
    conditioner: Conditioner, inputs: Tensor, cases: range, draws: int, later: Later | None, faults: list[str]
) -> Iterator[Ensemble]:
    """Each step's draws. A refused case's reason is put among the `faults`."""

    def own(row: int) -> Later | None:
        return later and (lambda step: later(step)[row, None])

    filters = [
        Filter(conditioner, inputs[row, None], case, draws, own(row)) for row, case in enumerate(cases)
    ]
    while True:
        members = torch.cat([one.step() for one in filters])
        faults[:] = [one.fault for one in filters]
        yield Ensemble(conditioner.bridge.target.average(members, 1), members[:, :draws])


class _RefusedError(Exception):
    """Of one case, while the others go on."""


class Filter:
    """Of one case."""

    def __init__(
        self, conditioner: Conditioner, given: Tensor, case: int, draws: int, later: Later | None
    ) -> None:
        self.conditioner, self.case, self.bridge = conditioner, case, conditioner.bridge
        self.members, self.update = max(draws, FEWEST_MEMBERS), EnsembleUpdate(self.bridge.grid)
        self.rollout = Rollout(
            self.bridge,
            given,
            conditioner.grid,
            self.members,
            conditioner.sampler,
            conditioner.seed,
            case,
            later,
        )
        self.climate, self.fault = self._climate(), ""
        self._latest: Tensor | None = None

    @torch.no_grad()
    def step(self) -> Tensor:
        """The members on the caller's grid, (1, member, *grid, channel)."""
        rollout, given = self.rollout, self.conditioner.given
        if not self.fault:
            if self._latest is not None:
                rollout.feed(self._latest)
            readings = given.readings(range(self.case, self.case + 1), rollout.step - 1, None)
            if not readings.read.any():
                found = rollout.draw()
                self._latest = found.samples
                return rollout.shown(found).samples
            try:
                self._latest, shown = self._given(readings.picked(readings.read[0, 0].nonzero()[:, 0]))
            except _RefusedError as error:
                self.fault = f"at step {rollout.step} of case {self.case}, {error}"
            else:
                return shown
        shape = (1, self.members, *self.conditioner.grid.shape, self.bridge.target.channels)
        return torch.full(shape, math.nan, device=self.bridge.device)

    def _given(self, readings: Readings) -> tuple[Tensor, Tensor]:
        """The members on the training grid, and on the caller's."""
        rollout, prior = self.rollout, self._prior(self.rollout.inputs[0])
        middle, usual = prior.mean.mean(0, keepdim=True), self._known(prior.given.mean(0, keepdim=True))
        readings, (fault,) = self.conditioner.measured(replace(readings, source=usual), prior.shown(middle))
        if fault:
            raise _RefusedError(fault)
        share, batches = self._smooth(prior, readings, middle)
        inputs = rollout.inputs[0]
        if not share and all(_negligible(*batch) for batch in batches):
            found = rollout.draw()
            shown = self.bridge.leaving(found, rollout.outside).samples
            own = replace(readings, source=self._known(inputs).transpose(0, 1))
            if fitting(readings, own.misfit(self.bridge.target.physical(shown))).all():
                return found.samples, shown
        prior, (batch, forecast) = self._prior(inputs), batches[0]
        misfits = self._misfits(prior, batch, inputs, prior.mean[:, 0])
        each = replace(readings.of(torch.zeros_like(prior.cases)), source=self._known(inputs))
        return self._stepped(prior, each, max(share, unexplained(misfits, forecast.noise, forecast.climate)))

    def _smooth(
        self, prior: Prior, readings: Readings, middle: Tensor
    ) -> tuple[float, list[tuple[Readings, Forecast]]]:
        """Moves the members' inputs. Their forecasts move too, so that each batch starts from the last."""
        inputs, source, update = self.rollout.inputs[0], self.bridge.source, self.update
        assert source is not None
        both, count, batches = torch.cat([inputs, prior.mean[:, 0]], -1), -(-readings.count // BATCH), []
        for first in range(count):
            batch = readings.picked(torch.arange(first, readings.count, count))
            forecast = self._forecast(prior, batch, middle, both.tensor_split([source.channels], -1))
            if not (surprise := update.surprise(forecast)).max() <= IMPOSSIBLE:
                worst = batch.picked(surprise.nan_to_num(math.inf).argmax()[None])
                raise _RefusedError(
                    impossible(self.conditioner.given, worst, prior.shown(middle), self.bridge.target)
                )
            if not first:
                share = update.adapt(forecast)
                both, forecast = update.inflated(both, forecast)
            both = update.updated(both, forecast, share)
            batches.append((batch, forecast))
        inputs = source.standardise(source.physical(source.confined(both[..., : source.channels])))
        self.rollout.restart(snapped(inputs, source)[None])
        return share, batches

    def _stepped(self, prior: Prior, readings: Readings, share: float) -> tuple[Tensor, Tensor]:
        """Each member's step given the readings, with an error of this share of the data's variance added.

        A member that still cannot meet them is given more, up to the error of knowing nothing.
        """
        left, step = prior.cases, (self.conditioner.seed, self.case, self.rollout.step)
        inside, samples = torch.empty_like(prior.mean), torch.empty_like(prior.shown(prior.mean))
        while True:
            own = prior.of(left).doubting(share**0.5 * self.climate[None]) if share else prior.of(left)
            keys = [("filter", *step, member) for member in left.tolist()]
            found = attempt(own, readings.of(left), 1, keys, particles=False)
            inside[left], samples[left] = found.inside, found.samples
            failed = (~found.good[:, 0] | found.surprised).nonzero()[:, 0]
            if len(failed) and share >= MOST_SHARE:
                one = (own.of(failed[:1]), readings.of(left[failed[:1]]), found.of(int(failed[0])), keys[0])
                raise _RefusedError(fault_in(self.conditioner.given, *one))
            if not len(failed):
                return inside.transpose(0, 1), samples.transpose(0, 1)
            left, share = left[failed], min(max(30 * share, 1e-4), MOST_SHARE)

    def _prior(self, inputs: Tensor) -> Prior:
        prior, amplitudes = self.conditioner.prior(inputs), self.bridge.stepping.amplitudes
        return prior if amplitudes is None or self.conditioner.sampler else prior.as_gaussian(amplitudes)

    def _known(self, inputs: Tensor) -> Tensor:
        own, grid = self.bridge.grid, self.conditioner.grid
        known = self.conditioner.known_end(inputs if own == grid else own.move(inputs.nan_to_num(), grid))
        assert known is not None
        return known

    def _misfits(self, prior: Prior, batch: Readings, inputs: Tensor, means: Tensor) -> Tensor:
        fields = unclipped(prior.shown(means[None]), self.bridge.target)[0]
        return replace(batch, source=self._known(inputs).transpose(0, 1)).misfit(fields)[0].nan_to_num()

    def _forecast(
        self, prior: Prior, batch: Readings, middle: Tensor, members: tuple[Tensor, ...]
    ) -> Forecast:
        grid = self.bridge.grid
        rows, basis = slopes_at(prior, batch, middle), prior.basis

        def covariance(scale: Tensor | float, spectrum: Tensor) -> Tensor:
            root = (
                basis.analyse(weighed(rows * scale, basis.density, -1)).flatten(1)
                * grid.size
                * spectrum.sqrt()
            ).double()
            return root @ root.T

        noise = (
            covariance(prior.scale.square().mean(0).sqrt(), prior.spectrum.mean(0))
            + batch.variance[0, 0].diag()
        )
        climate = covariance(1.0, basis.analyse(self.climate).square().mean(0).flatten())
        footprints = rows.abs().sum(-1).double()
        footprints = footprints / footprints.flatten(1).sum(1).clamp_min(1e-100).view(-1, *[1] * grid.ndim)
        return Forecast(self._misfits(prior, batch, *members), noise, climate, footprints)

    def _climate(self) -> Tensor:
        """Draws of a Gaussian with the spectrum of the training data's states, in the target's channels."""
        bridge, source, features = self.bridge, self.bridge.source, self.bridge.model.features
        assert source is not None
        random = Draws([("climate",)], DOUBTS, bridge.device)
        climate = bridge.noise.draw(random, bridge.target.channels)
        if features:
            like = features.imitation(random.normal(*bridge.grid.shape, source.channels)) - features.mean
            own, outputs = physical_places(source.scales), physical_places(bridge.target.scales)
            places, known = feedback(source, bridge.target), len(source.physical_scales)
            for channel, place in enumerate(own):
                if places[place] >= known:
                    climate[..., outputs.index(places[place] - known) + source.scales[channel].is_sine] = (
                        like[..., channel]
                    )
        return climate


def _negligible(batch: Readings, forecast: Forecast) -> bool:
    """By a bound on the largest eigenvalue."""
    deviations = batch.variance[0, 0].sqrt()
    relative = forecast.noise / deviations / deviations[:, None]
    return bool(relative.abs().sum(1).max() < 1 + NEGLIGIBLE) and not batch.exact.any()
