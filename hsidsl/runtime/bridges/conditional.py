"""The `target` objective for a conditional bridge: E[x1 | x0, x_t] = μ(x0) + ℓ(x0)·a denoised residual."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges import case_factors
from hsidsl.runtime.bridges.denoiser import Denoiser, noise_power
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.features import Features, mean_square
from hsidsl.runtime.bridges.interpolant import Bridge, Instant
from hsidsl.runtime.bridges.local_scale import LocalScale
from hsidsl.runtime.bridges.objective import Batch, Build, Conditioned, Objective, per_row, rows
from hsidsl.runtime.bridges.regression import Regressed, Regression
from hsidsl.runtime.bridges.solvers.drift import Drift, TargetDrift
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.domains import Noise
from hsidsl.runtime.randomness import Draws

FOLLOWING = 0.05  # a step's part in the running scales
NOISE_WEIGHT = 5.0  # in a case's signature


class Guess(NamedTuple):
    """What x0 alone says of x1. Each is (batch, *grid, channel)."""

    mean: Tensor  # μ
    scale: Tensor  # ℓ, the size of μ's error relative to its average
    context: list[Tensor]  # what the denoiser is shown


class ConditionalModel(Objective):
    """The program's loss is `loss(model, guess, x1, z, sigma)`. z is None if only μ is to learn."""

    mean_square_error: Tensor  # of μ in each channel, over the last steps
    varies: Tensor  # False where the target is constant or always missing

    def __init__(self, space: StateSpace, bridge: Bridge, build: Build, design: Design) -> None:
        super().__init__(space, bridge)
        grid, source, target, channels = space.grid, space.source, space.target, space.target.channels
        varies = torch.tensor([not constant for constant in target.constant])
        self.register_buffer("varies", varies if target.mask is None else varies & ~target.mask, False)
        self.register_buffer("mean_square_error", torch.ones(channels))
        self.regression, context = Regression(space, build, design), channels
        if (features := self.regression.features) and source:
            kriged = source.channels * design.kriging
            self.local_scale = LocalScale(grid, features.channels + channels, channels, kriged)
            context += features.channels + source.channels + channels * (2 + self.regression.two_valued)
        # Most of the work is μ's. Beyond a line, the denoiser's cost would slow it down.
        self.denoiser = Denoiser(
            grid, 1, channels, context, partial(build, narrow=bool(features) and grid.ndim > 1)
        )

    @property
    def features(self) -> Features | None:
        return self.regression.features

    @property
    def usual_error(self) -> Tensor:
        """μ's mean square error, kept above rounding so that a loss may be divided by it."""
        return self.mean_square_error + 1e-6 * self.regression.spread**2 + 1e-12

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor, noise: Noise) -> None:
        residual = self.regression.fit(clean, given, wanted)
        self.mean_square_error.copy_(self.regression.spread**2)
        self.denoiser.spectra.copy_(self.denoiser.spectra_of(residual[:, None]))
        self.denoiser.noise_power.copy_(noise_power(noise, self.space.grid, wanted.device))

    def follow(self, statistics: dict[str, Tensor]) -> None:
        before = self.mean_square_error + 1e-30
        self.mean_square_error.lerp_(statistics["squares"], FOLLOWING)
        # A spectrum's size changes faster than its shape.
        self.denoiser.spectra.mul_((self.mean_square_error + 1e-30) / before)
        if "spectra" in statistics:
            self.denoiser.spectra.lerp_(statistics["spectra"], FOLLOWING / 2)

    def batch(self, given: Tensor, wanted: Tensor, z: Tensor, draws: Draws) -> Batch:
        return given, wanted, z.new_zeros(len(z), dtype=torch.long), z, 0.6 * draws.normal()

    def forward(
        self,
        given: Tensor,
        wanted: Tensor,
        orientation: Tensor,
        z: Tensor | None = None,
        level: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`level` places each row's noise in the denoiser's range, from -1 to 1. Without it only μ learns."""
        regressed = self.regression(given, orientation)
        with torch.set_grad_enabled(z is not None and torch.is_grad_enabled()):
            guess = self._guess(regressed, denoising=z is not None)
        sigma = None if level is None else per_row(self._sigma(level), wanted)
        loss = self.loss(self, guess, wanted, z, sigma)
        with torch.no_grad():
            error = (wanted - guess.mean).nan_to_num()
            squares = mean_square(error)
            statistics = {"loss": squares.mean() if self.features else loss.detach(), "squares": squares}
            if z is not None:
                statistics["spectra"] = self.denoiser.spectra_of((error / guess.scale)[:, None])
        return loss, statistics

    def score(self, *batch: Tensor) -> Tensor:
        """The error of μ, and of the denoiser at noise levels that follow the held-out residual's size."""
        given, wanted, _, z, level = batch
        mean, scale, context = self.guess(given)
        error = (wanted - mean).nan_to_num()
        squares = mean_square(error)
        growth = (squares.sum() / self.mean_square_error.sum().clamp_min(1e-30)).sqrt()
        sigma, residual = per_row(growth * self._sigma(level / 2), z), error / scale
        estimate, _ = self.denoise(residual + sigma * z, sigma, context)
        return torch.cat([squares, squares, mean_square((estimate - residual) * scale * ~wanted.isnan())])

    def guess(self, given: Tensor) -> Guess:
        return self._guess(self.regression(given))

    def denoise(self, noisy: Tensor, sigma: Tensor, context: list[Tensor]) -> tuple[Tensor, Tensor]:
        """E[r | r + σz] for the residual r, and the mean square error that a Gaussian r would leave."""
        sigma, (low, high) = sigma.flatten(), self.denoiser.log_levels()
        level = ((2 * sigma.log() - low - high) / (high - low)).clamp(-2, 2)
        estimate, error = self.denoiser(noisy, torch.ones_like(sigma), sigma, level, context)
        return estimate[:, 0] * self.varies, error[:, 0]

    def condition(self, given: Tensor) -> Conditioned:
        features = self.features
        regressed = self.regression(features.familiar(given) if features else given)
        means, scales, contexts = self._guess(regressed)
        low, high = (math.exp(level) for level in self.denoiser.log_levels())

        def drift(cases: Tensor, origin: Tensor, random: Draws) -> Drift:
            mean, context = means[cases].double(), [part[cases] for part in contexts]

            def estimate(at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
                if at.beta * high * 1e4 <= at.gamma:  # also at t = 0, where both vanish
                    return origin, mean
                seen = (state - at.alpha * origin) / at.beta
                if at.gamma <= at.beta * low * 1e-4:
                    return origin, seen
                residual, _ = self.denoise((seen - mean).float(), rows(at.gamma / at.beta, state), context)
                return origin, mean + residual

            def scatter(sigma: float) -> Tensor:
                prior = self.denoiser.spectra[0, 0]
                variances = prior / (1 + prior / (sigma**2 * self.denoiser.noise_power + 1e-30))
                modes = random.normal(*mean.shape[1:]) * variances.sqrt()
                return self.denoiser.basis.synthesise(modes) * self.varies

            return TargetDrift(estimate, origin, False, (low, high), scatter)

        return Conditioned(means, drift, scales, self._signature(regressed, scales))

    def _sigma(self, level: Tensor) -> Tensor:
        low, high = self.denoiser.log_levels()
        return ((low + high) / 2 + level * (high - low) / 2).exp()

    def _guess(self, regressed: Regressed, denoising: bool = True) -> Guess:
        (mean, shown, filled, doubtful), features = regressed, self.features
        if features is None or shown is None or filled is None:
            return Guess(mean, torch.ones_like(mean), [mean])
        variance = None
        if features.kriging:
            variance = features.kriging.variances(features.noise_summary(shown))
            variance = variance / (self.mean_square_error.mean() + 1e-20)
        # A two-valued channel's errors are rare rather than small.
        logs = self.local_scale(torch.cat([shown, mean.detach()], -1), variance) * self.regression.continuous
        if not denoising:
            return Guess(mean, logs.exp(), [])
        # Rescaled as the residual is, so that a linear relation between them survives.
        typical = logs.detach().mean(-1, keepdim=True).exp()
        rescaled = (torch.cat([mean.detach(), filled], -1) / typical).clamp(-10, 10)
        return Guess(mean, logs.exp(), [shown, mean.detach(), *doubtful, rescaled, logs.detach()])

    def _signature(self, regressed: Regressed, scale: Tensor) -> Tensor | None:
        """Of the input and its noise, of the network's part in μ, and of the error that is expected."""
        (mean, shown, filled, _), regression = regressed, self.regression
        if regression.features is None or shown is None or filled is None:
            return None
        fields = torch.cat([filled, mean - filled @ regression.linear - regression.mean_field], -1)
        # Calibration sees only the declared instrument, so a case from another must be like no known case.
        noise = NOISE_WEIGHT * regression.features.noise_summary(shown)
        spectra = case_factors.signature(fields, self.space.grid)
        return torch.cat([spectra, noise, scale.log().flatten(1, -2).mean(1)], 1)
