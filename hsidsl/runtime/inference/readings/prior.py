"""What a bridge knows of its target before the readings: a denoiser, and a Gaussian that approximates it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.denoiser import noise_power
from hsidsl.runtime.bridges.interpolant import Instant, Sampler
from hsidsl.runtime.bridges.objective import Conditioned
from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.bridges.solvers.exponential import SHAPED_STEP, USUAL_STEPS
from hsidsl.runtime.domains import Basis, Grid
from hsidsl.runtime.domains.basis import basis_of
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.randomness import Draws

PLAIN_DRAWS = 32  # for the mean and spectrum of a model that keeps none


@dataclass(frozen=True)
class Prior:
    """Of some cases. A draw is mean + scale·r, and a state is r's coefficients, as (case, draw, mode).

    Where an input is in doubt, a state goes on with as many Gaussian coefficients for the doubt.
    """

    bridge: Ensembles
    conditioned: Conditioned
    given: Tensor
    grid: Grid  # that fields are read on
    sigmas: tuple[float, ...]  # the noise levels of a draw's steps, falling
    cases: Tensor  # among those given
    mean: Tensor  # (case, 1, *grid, channel)
    scale: Tensor
    spectrum: Tensor  # (case, 1, mode)
    noise_power: Tensor
    shaped: bool  # far from Gaussian
    gaussian: bool = False  # so that it needs no denoiser
    doubt: Tensor | None = None  # its scale, like `scale`

    @staticmethod
    def of_cases(bridge: Ensembles, given: Tensor, grid: Grid, sampler: Sampler) -> "Prior":
        simulator = bridge.simulator
        given = bridge.extrapolation.shown(given) if bridge.extrapolation else given
        model, cases = simulator.model, torch.arange(len(given), device=given.device)
        conditioned = model.condition(given)
        if isinstance(model, ConditionalModel):
            assert conditioned.mean is not None and conditioned.scale is not None
            mean, scale = conditioned.mean, conditioned.scale * model.varies
            spectrum, power = model.denoiser.spectra[0], model.denoiser.noise_power
        else:
            same = lambda case, draw: simulator.randomness("spectrum")(0 * case, draw)  # noqa: E731
            noisy = replace(sampler, start="noise")
            plain = simulator.simulate(given, PLAIN_DRAWS, noisy, same).samples
            mean, power = plain.mean(1), noise_power(simulator.noise, simulator.grid, given.device)
            scale, spectrum = torch.ones_like(mean), _spectrum(plain - mean[:, None], simulator.grid)
        drift = simulator.drift(conditioned, given, cases[:1], Draws([("levels",)], 1, given.device))
        own = sampler.steps if sampler.solver == "exponential" else None
        low, high = drift.noise_levels
        steps = max(own or math.ceil(math.log(high / low) * drift.shaped / SHAPED_STEP), USUAL_STEPS)
        low, high = low * USUAL_STEPS / steps, high * steps / USUAL_STEPS
        sigmas = tuple(high * (low / high) ** (step / (steps - 1)) for step in range(steps))
        spectrum, power = (x.expand_as(mean).flatten(1)[:, None] for x in (spectrum, power))
        scale, mean = scale.expand_as(mean)[:, None], mean[:, None]
        mean = bridge.invariants.kept(mean, given) if _plain_units(bridge) else mean
        return Prior(
            bridge, conditioned, given, grid, sigmas, cases, mean, scale, spectrum, power, drift.shaped
        )

    @property
    def basis(self) -> Basis:
        """That `spectrum` is in."""
        model = self.simulator.model
        if isinstance(model, ConditionalModel):
            return model.denoiser.basis
        return basis_of(self.simulator.grid, self.mean.device)

    @property
    def simulator(self) -> Simulator:
        return self.bridge.simulator

    def of(self, cases: Tensor) -> "Prior":
        parts = {
            key: getattr(self, key) for key in ("cases", "mean", "scale", "spectrum", "noise_power", "doubt")
        }
        return replace(self, **{key: x[cases] for key, x in parts.items() if x is not None})

    def doubting(self, shifts: Tensor) -> "Prior":
        """Widened by a Gaussian with the local size and spectrum of these (case, shift, *grid, channel)."""
        size = shifts.square().mean(1, keepdim=True).sqrt()
        spectrum = _spectrum(shifts / size.clamp_min(1e-20), self.simulator.grid).flatten(1)[:, None] + 1e-20
        size, spectrum = size.expand_as(self.mean), spectrum.expand_as(self.spectrum)
        # Every mode of the doubt comes out of the noise halfway down.
        power = spectrum / (self.sigmas[0] * self.sigmas[-1])
        spectrum, power = torch.cat([self.spectrum, spectrum], 2), torch.cat([self.noise_power, power], 2)
        return replace(self, spectrum=spectrum, noise_power=power, doubt=size)

    def as_gaussian(self, amplitudes: Tensor) -> "Prior":
        """With these standard deviations in each mode, for a scale that is even over each case."""
        size = self.scale.square().mean(tuple(range(2, self.scale.ndim - 1)), keepdim=True).sqrt()
        spectrum = amplitudes.square().flatten().expand_as(self.spectrum)
        return replace(self, scale=size * (self.scale > 0), spectrum=spectrum, gaussian=True)

    def signal(self, sigma: float) -> Tensor:
        """The Gaussian's share in each mode of a noisy state, which is its Wiener filter."""
        return self.spectrum / (self.spectrum + sigma**2 * self.noise_power)

    def variance(self, sigma: float) -> Tensor:
        """What a noisy state leaves of the Gaussian's spectrum."""
        return self.signal(sigma) * sigma**2 * self.noise_power

    def shift(self, states: Tensor) -> Tensor:
        """From the mean, on the training grid. It is linear."""
        own, *doubt = (self._synthesised(part) for part in states.split(self._modes, 2))
        own = self.scale * own
        own = self.bridge.invariants.allowed(own) if _plain_units(self.bridge) else own
        return own if self.doubt is None else own + self.doubt * doubt[0]

    def drawn(self, states: Tensor) -> Tensor:
        """On the training grid, and with the data's invariants as plain draws have them."""
        fields, invariants = (self.mean + self.shift(states)).nan_to_num(0, 0, 0), self.bridge.invariants
        if not invariants:
            return fields
        doubt = 0.0 if self.doubt is None else self.doubt * self._synthesised(states[..., self._modes :])
        lawful = self.bridge.target.confined(self.simulator.admissible(fields - doubt))
        lawful = invariants.kept(lawful, self.given[self.cases])
        return lawful if self.doubt is None else invariants.restored(lawful + doubt, lawful)

    def shown(self, fields: Tensor) -> Tensor:
        """Fields of the training grid as they are read. It is linear too."""
        fields, own = self.simulator.pooled(fields), self.simulator.grid
        return (
            fields
            if own == self.grid
            else own.move(fields.flatten(0, 1), self.grid).unflatten(0, fields.shape[:2])
        )

    def fields(self, states: Tensor) -> Tensor:
        return self.shown(self.mean + self.shift(states))

    def largest(self, states: Tensor) -> Tensor:
        """r's largest value, (case, draw, 1)."""
        return self._synthesised(states[..., : self._modes]).flatten(2).abs().amax(2, keepdim=True)

    def noise(self, random: Draws) -> Tensor:
        """Draws of z, as many for each case."""
        z = self._analysed(self.simulator.noise.draw(random, self.mean.shape[-1])).unflatten(
            0, (len(self.cases), -1)
        )
        if self.doubt is None:
            return z
        return torch.cat(
            [z, random.normal(self._modes).view_as(z) * self.noise_power[..., self._modes :].sqrt()], 2
        )

    def denoised(self, noisy: Tensor, sigma: float) -> Tensor:
        """E[state | state + σz = noisy]."""
        if self.gaussian:
            return self.signal(sigma) * noisy
        simulator, at, modes = self.simulator, self._instant(sigma), self._modes
        limit, cases = (
            simulator.grid.rows_per_chunk(noisy.device),
            self.cases.repeat_interleave(noisy.shape[1]),
        )
        own_mean = self.conditioned.mean if self.conditioned.scale is not None else None
        means = (
            (self.mean[:, 0] if own_mean is None else own_mean[self.cases])
            .double()
            .repeat_interleave(noisy.shape[1], 0)
        )
        fields, estimates = self._synthesised(noisy[..., :modes]).flatten(0, 1), []
        for own, mean, field in zip(cases.split(limit), means.split(limit), fields.split(limit), strict=True):
            origin = (
                simulator.model.space.embed_source(self.given[own]).double()
                if at.alpha and simulator.source
                else torch.zeros_like(mean)
            )
            drift = self.conditioned.drift(own, origin, Draws([], 0))
            estimates.append(
                (drift.endpoints(at, at.alpha * origin + at.beta * (mean + field))[1] - mean).float()
            )
        found = self._analysed(torch.cat(estimates)).unflatten(0, noisy.shape[:2])
        return (
            found if self.doubt is None else torch.cat([found, (self.signal(sigma) * noisy)[..., modes:]], 2)
        )

    @property
    def _modes(self) -> int:
        return math.prod(self.mean.shape[2:])

    def _synthesised(self, states: Tensor) -> Tensor:
        return self.basis.synthesise(states.reshape(-1, *self.mean.shape[2:])).unflatten(0, states.shape[:2])

    def _analysed(self, fields: Tensor) -> Tensor:
        return self.basis.analyse(fields).flatten(1)

    def _instant(self, sigma: float) -> Instant:
        """When the bridge has this much noise. A Gaussian x0 that the model is not given is noise too."""
        model, interpolant = self.simulator.model, self.simulator.bridge.interpolant
        if isinstance(model, ConditionalModel):  # it knows no schedule
            return Instant(0.5, 0.0, 1.0, sigma, math.nan, math.nan)
        times = torch.linspace(-20, 20, 4001, dtype=torch.float64).sigmoid()
        noise = interpolant.gamma(times).hypot(interpolant.alpha(times) * model.space.marginal)
        missed = (noise / interpolant.beta(times).abs() / sigma).log().abs().nan_to_num(math.inf)
        return interpolant.at(times[missed.argmin(), None])[0]


def _plain_units(bridge: Ensembles) -> bool:
    """Whether the model's units are the standard deviations that the invariants are in."""
    return bridge.target.affine and bridge.target.channels == len(bridge.target.physical_scales)


def _spectrum(fields: Tensor, grid: Grid) -> Tensor:
    """Of each case, from (case, draw, *grid, channel)."""
    modes = basis_of(grid, fields.device).analyse(fields.flatten(0, 1))
    return modes.square().unflatten(0, fields.shape[:2]).mean(1)
