"""The drift of a conditional bridge, from its denoiser of the residual r = (x1 - μ)/s."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from hsidsl.runtime.bridges.denoiser import TINY, Denoiser
from hsidsl.runtime.bridges.guess import Guess
from hsidsl.runtime.bridges.interpolant import Instant
from hsidsl.runtime.bridges.objective import rows
from hsidsl.runtime.bridges.solvers.drift import Drift, NoiseLevels, TargetDrift
from hsidsl.runtime.bridges.solvers.gaussian_part import GaussianPart
from hsidsl.runtime.randomness import Draws


@dataclass(frozen=True)
class ResidualDrifts:
    """Makes the drift that leads to μ + r, for rows that start from some of the guessed cases."""

    guesses: Guess
    denoise: Callable[[Tensor, Tensor, Guess], tuple[Tensor, Tensor]]
    denoiser: Denoiser
    varies: Tensor
    levels: NoiseLevels
    shaped: bool
    enough_steps: int | None  # None where no Gaussian part is solved

    def __call__(self, cases: Tensor, origin: Tensor, random: Draws) -> Drift:
        guess, levels = self.guesses.of(cases), self.levels
        mean, basis = guess.mean.double(), self.denoiser.basis.at(guess.context[0])
        spectrum = self.denoiser.spectra[0, 0]

        def estimate(at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
            if at.beta * levels.high * 1e4 <= at.gamma:  # also at t = 0, where both vanish
                return origin, mean
            seen = (state - at.alpha * origin) / at.beta
            if at.gamma <= at.beta * levels.low * 1e-4:
                return origin, seen
            sigma = rows(at.sigma, state[:1])  # one for all rows, so that the filters are made once
            residual, _ = self.denoise((seen - mean).float(), sigma, guess)
            return origin, mean + residual

        def scatter() -> Tensor:
            modes = random.normal(*mean.shape[1:]) * spectrum.sqrt()
            return basis.synthesise(modes) * self.varies

        drift = TargetDrift(estimate, origin, False, levels, scatter, refined=True, shaped=self.shaped)
        if self.enough_steps:
            drift.gaussian = GaussianPart(basis, mean, spectrum + TINY, self.denoiser.noise_power + TINY)
            drift.enough_steps = self.enough_steps
        return drift
