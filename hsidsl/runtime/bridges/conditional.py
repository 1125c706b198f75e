"""The `target` objective for a conditional bridge: E[x1 | x0, x_t] = μ(x0) + s(x0)·a denoised residual."""

from functools import partial

import torch
from torch import Tensor

from hsidsl.runtime.bridges.denoiser import Denoiser, noise_power
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.difficulty import Difficulty
from hsidsl.runtime.bridges.discord import Discord, relative_size
from hsidsl.runtime.bridges.features import Features, case_size, mean_square
from hsidsl.runtime.bridges.fine_structure import beyond_bounds, bounds_of, fine_channels, fine_structure
from hsidsl.runtime.bridges.guess import Guess, rescaled, restrained
from hsidsl.runtime.bridges.interpolant import Bridge
from hsidsl.runtime.bridges.local_scale import LARGEST_LOG, LocalScale
from hsidsl.runtime.bridges.mesh_features import few_if_unplaced
from hsidsl.runtime.bridges.objective import Batch, Build, Conditioned, Objective, per_row
from hsidsl.runtime.bridges.own_spaces import OwnBases
from hsidsl.runtime.bridges.regression import Regressed, Regression
from hsidsl.runtime.bridges.residual_drift import ResidualDrifts
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.domains import Noise, weighed
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.runs import Json

LEVEL_SPREAD = 0.6  # of the noise levels in training, whose range is -1 to 1
CALM = 3.0  # times below its case's, where a point's error is scaled on its own
FLATTEST = 0.03  # of the profile's size
FAINTEST = 0.1  # of the largest channel's residual
FOLLOWING = 0.05  # a step's part in the running scales


class ConditionalModel(Objective):
    """The program's loss is `loss(model, guess, x1, z, sigma)`. z is None if D is not to learn."""

    mean_square_error: Tensor  # of μ in each channel, over the last steps
    varies: Tensor  # False where the target is constant or always missing
    bounds: Tensor
    inflation: Tensor  # of s in each channel, because training's residuals understate real ones
    profile: Tensor  # of μ's error over the points, whatever the case: often none at a wall, or most
    enough_steps: int | None = None  # for the ODE, where calibration found that a few will do
    unevenness: Tensor | None  # of the Gaussian draws on a named space or on uneven cells, which s undoes
    denoiser_type, difficulty_type, largest_log = Denoiser, Difficulty, LARGEST_LOG
    clear_gap = 1 / 12  # noise of this share of the gap between two values leaves no doubt which is which

    def __init__(self, space: StateSpace, bridge: Bridge, build: Build, design: Design) -> None:
        super().__init__(space, bridge)
        grid, source, target, channels = space.grid, space.source, space.target, space.target.channels
        varies = torch.tensor([not constant for constant in target.constant])
        self.register_buffer("varies", varies if target.mask is None else varies & ~target.mask, False)
        self.register_buffer("inflation", torch.ones(channels), persistent=False)
        self.register_buffer("mean_square_error", torch.ones(channels))
        self.register_buffer("profile", torch.ones(*grid.shape, channels))
        self.register_buffer("bounds", bounds_of(target), persistent=False)
        self.vector, self.discord = design.perceptron, Discord(channels)
        self.regression, context = Regression(space, build, design), channels + self._field_channels()
        if self.features and source:
            kriged = source.channels * design.kriging
            self.local_scale = LocalScale(
                grid, self.features.channels + channels, channels, kriged, self.largest_log
            )
            context += self.features.channels + self._context_channels()
        # Most of the work is μ's. Beyond a line, the denoiser's cost would slow it down.
        narrow = bool(self.features) and not grid.is_line
        self.denoiser = self.denoiser_type(grid, 1, channels, context, partial(build, narrow=narrow))
        if target.spaces.copies:
            self.denoiser.noise_power = torch.ones(*grid.shape, channels)
            self.denoiser.basis = OwnBases(target.spaces)
            self.denoiser.whitening = self.denoiser.basis.whitening()
        uneven = target.spaces.copies or self.denoiser.basis.density is not None
        self.register_buffer("unevenness", torch.ones_like(self.profile) if uneven else None)
        self.denoiser.clear = self.clear_gap * self.regression.levels.diff(dim=0)[0]
        self._difficulty = self.difficulty_type()

    @property
    def features(self) -> Features | None:
        return self.regression.features

    @property
    def shaped(self) -> bool:
        return self._difficulty.shaped

    @property
    def intricate(self) -> bool:
        """Whether its shapes take long to learn. Two values do not: they are snapped to."""
        return self.shaped and bool(self.regression.continuous.any())

    @property
    def usual_error(self) -> Tensor:
        """μ's mean square error, kept above rounding so that a loss may be divided by it."""
        return self.mean_square_error + 1e-6 * self.regression.spread**2 + 1e-12

    @property
    def balance(self) -> Tensor | float:
        """A part of s. One channel may be known a million times better than another, and one range of
        noise levels must serve both."""
        if self.space.channels == 1:
            return 1.0
        sizes = (self.mean_square_error + 1e-14).sqrt()
        return (sizes / (FAINTEST * sizes.max())).clamp_max(1).where(self.regression.continuous, 1)

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor, noise: Noise) -> None:
        residual = self.regression.fit(clean, given, wanted)
        self.mean_square_error.copy_(self.regression.spread**2)
        residual = residual / self.balance
        grid, few = self.space.grid, few_if_unplaced(self.space.grid)
        self.denoiser.spectra.copy_(self.denoiser.spectra_of(residual[few, None], grid.place_of(given[few])))
        power = noise.power_in(self.denoiser.basis) if self.space.target.spaces.copies else None
        place = grid.place_of(given[:1])
        self.denoiser.noise_power.copy_(
            noise_power(noise, grid, wanted.device, place) if power is None else power
        )
        if self.unevenness is not None:
            draws = Draws([("unevenness",)], min(max(2**22 // grid.size, 16), 256), wanted.device)
            z = noise.draw(draws, self.space.channels)
            self.unevenness.copy_(self.denoiser.basis.unevenness(self.denoiser.spectra[0, 0], z))

    def follow(self, statistics: dict[str, Tensor]) -> None:
        before = (self.mean_square_error + 1e-30) / self.balance**2
        self.mean_square_error.lerp_(statistics["squares"], FOLLOWING)
        if "profile" in statistics:
            self.profile.lerp_(statistics["profile"], FOLLOWING / 4)
        # A spectrum's size changes faster than its shape.
        self.denoiser.spectra.mul_((self.mean_square_error + 1e-30) / self.balance**2 / before)
        if "spectra" in statistics:
            self.denoiser.spectra.lerp_(statistics["spectra"], FOLLOWING / 2)
        if self.unevenness is not None and "unevenness" in statistics:
            self.unevenness.lerp_(statistics["unevenness"], FOLLOWING / 2)

    def calibrate(self, facts: Json) -> None:
        self.inflation.copy_(torch.tensor(facts.get("inflation", 1.0)))
        self.enough_steps, self.regression.views = facts.get("enough_steps"), facts.get("views", [])
        self.denoiser.trusted.copy_(torch.tensor(facts.get("trusted", True)))
        for name, values in facts.get("discord", {}).items():
            self.discord.get_buffer(name).copy_(torch.tensor(values))

    def batch(self, given: Tensor, wanted: Tensor, z: Tensor, draws: Draws) -> Batch:
        return given, wanted, z.new_zeros(len(z), dtype=torch.long), z, LEVEL_SPREAD * draws.normal()

    def forward(
        self,
        given: Tensor,
        wanted: Tensor,
        orientation: Tensor | None,
        z: Tensor | None = None,
        level: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`level` places each row's noise in the denoiser's range, from -1 to 1.

        Without it D does not learn, without `z` nor does ℓ, and without an `orientation` μ does not.
        """
        with torch.set_grad_enabled(orientation is not None and torch.is_grad_enabled()):
            regressed = self.regression(given, orientation)
        scaling, z = z is not None, None if level is None else z
        with torch.set_grad_enabled(scaling and torch.is_grad_enabled()):
            guess = self._guess(regressed, denoising=z is not None)
        sigma = None if level is None else per_row(self.denoiser.sigma(level), wanted)
        loss = self.loss(self, guess, wanted, z, sigma)
        with torch.no_grad():
            error = (wanted - guess.mean).nan_to_num()
            squares = mean_square(weighed(error, guess.shares, 0.5))
            statistics = {"loss": squares.mean() if self.features else loss.detach(), "squares": squares}
            if scaling:
                statistics["profile"] = self._profile_of(error, guess, ~wanted.isnan())
            if z is not None:
                statistics["spectra"] = self.denoiser.spectra_of(
                    (error / guess.scale)[:, None], regressed.features
                )
                if self.unevenness is not None:
                    statistics["unevenness"] = self.denoiser.basis.unevenness(self.denoiser.spectra[0, 0], z)
        return loss, statistics

    def score(self, *batch: Tensor) -> Tensor:
        """The error of μ, and of the denoiser at noise levels that follow the held-out residual's size."""
        given, wanted, _, z, level = batch
        guess = self.guess(given)
        error = (wanted - guess.mean).nan_to_num()
        squares = mean_square(weighed(error, guess.shares, 0.5))
        growth = (squares.sum() / self.mean_square_error.sum().clamp_min(1e-30)).sqrt().clamp_min(1e-3)
        sigma, residual = per_row(growth * self.denoiser.sigma(level / 2), z), error / guess.scale
        estimate, _ = self.denoise(residual + sigma * z, sigma, guess)
        # As in a likelihood, s counts by its geometric mean. Otherwise finding its profile would cost.
        size = guess.scale.log().mean(tuple(range(1, error.ndim - 1)), keepdim=True).exp()
        missed = weighed((estimate - residual) * size * ~wanted.isnan(), guess.shares, 0.5)
        return torch.cat([squares, squares, mean_square(missed)])

    def guess(self, given: Tensor) -> Guess:
        return self._guess(self.regression(given))

    def denoise(self, noisy: Tensor, sigma: Tensor, guess: Guess) -> tuple[Tensor, Tensor]:
        """E[r | r + σz] for the residual r = (x1 - μ)/s, and its mean square error for a Gaussian r."""
        noisy = (evened := self.space.target.spaces.evened)(noisy)
        context = [*guess.context, *self._field(noisy, per_row(sigma, noisy), guess)]
        sigma = sigma.flatten()
        estimate, error = self.denoiser(
            noisy, torch.ones_like(sigma), sigma, self.denoiser.level(sigma), context
        )
        return evened(estimate[:, 0]) * self.varies, error[:, 0]

    def difficulty(self, sigma: Tensor) -> Tensor:
        """The denoiser's usual error at this noise, over a Gaussian's."""
        return self._difficulty(self.denoiser.level(sigma))

    def calibrated_guess(self, given: Tensor) -> Guess:
        features, denoiser = self.features, self.denoiser
        guesses = self._calibrated_guess(self.regression(features.familiar(given) if features else given))
        if features and features.kriging:
            guesses = restrained(guesses, given, self.regression.variance, denoiser.variance)
        return guesses

    def condition(self, given: Tensor, guesses: Guess | None = None) -> Conditioned:
        guesses, denoiser = guesses or self.calibrated_guess(given), self.denoiser
        drifts = ResidualDrifts(
            guesses, self.denoise, denoiser, self.varies, denoiser.levels(), self.shaped, self.enough_steps
        )
        return Conditioned(guesses.mean, drifts, guesses.scale, guesses.local_scale)

    def _calibrated_guess(self, regressed: Regressed) -> Guess:
        """The denoiser judges shapes on the field itself, so a larger s moves draws along them, not off."""
        remote, deviation, factor = self.regression.remoteness, regressed.deviation, self.inflation
        if remote or deviation is not None:
            scale = self._guess(regressed, denoising=False).scale
            factor = factor * remote(regressed.filled, scale) if remote else factor
            if deviation is not None:
                factor = factor * self.discord(relative_size(deviation * self.varies, scale))
        return self._guess(regressed, factor)

    def _guess(self, regressed: Regressed, inflation: Tensor | float = 1.0, denoising: bool = True) -> Guess:
        (mean, shown, filled, doubt, *_), features = regressed, self.features
        shares = self.space.grid.shares(shown, mean.device)
        shares = None if shares is None else shares.expand(len(mean), *shares.shape[1:])
        if features is None or shown is None or filled is None:
            return Guess(mean, torch.ones_like(mean), torch.ones_like(mean), [mean], shares)
        logs, profile = (
            self.space.target.spaces.evened(self._logs(mean, shown, shares)),
            (self.profile / case_size(self.profile[None])).clamp_min(FLATTEST),
        )
        logs = logs if doubt is None else logs + doubt.log()
        local = logs.exp()
        # Even but for very calm parts, since an uneven scale blurs what x0 fixes, such as a total.
        scale = profile * case_size(weighed(local, shares, 0.5)).minimum(CALM * local).detach() * inflation
        scale = scale if self.unevenness is None else scale * self.unevenness.clamp_min(0.25).rsqrt()
        plain, scale = scale, scale * self.balance
        if not denoising:
            return Guess(mean, profile * local, scale, [], shares)
        context = [shown, mean.detach(), rescaled(regressed, plain), logs.detach()]
        if self.vector:
            # A posterior's sharp part often follows x0 in a line, where μ bends away from a bound.
            bend = mean.detach() - filled @ self.regression.linear - self.regression.mean_field
            context.append((bend / (plain * self.usual_error.sqrt())).clamp(-10, 10))
        return Guess(mean, profile * local, scale, context, shares)

    def _logs(self, mean: Tensor, shown: Tensor, shares: Tensor | None) -> Tensor:
        variance = None
        if self.features and self.features.kriging:
            variance = self.features.kriging.variances(self.features.noise_summary(shown))
            variance = variance / (self.mean_square_error.mean() + 1e-20)
        # A two-valued channel's errors are rare rather than small.
        return (
            self.local_scale(torch.cat([shown, mean.detach()], -1), variance, shares)
            * self.regression.continuous
        )

    def _profile_of(self, error: Tensor, guess: Guess, known: Tensor) -> Tensor:
        relative = error.abs() / (case_size(guess.local_scale) * self.usual_error.sqrt())
        own = relative.where(known & self.varies & self.regression.continuous, self.profile)
        return self.space.grid.pooled(own.mean(0))

    def _context_channels(self) -> int:
        assert self.space.source
        return self.space.source.channels + self.space.channels * (2 + self.vector)

    def _field_channels(self) -> int:
        return self.space.channels * (3 if self.vector else 1) + fine_channels(
            self.space.grid, self.space.channels
        )

    def _field(self, noisy: Tensor, sigma: Tensor, guess: Guess) -> list[Tensor]:
        """x1 + sσz itself, at its own scale and at the noise's."""
        mean, residual, noise = guess.mean.detach(), guess.scale * noisy, guess.scale * sigma
        signal = (self.usual_error / (self.usual_error + (sigma * self.balance) ** 2)).sqrt()
        shown = [mean + signal * residual, *fine_structure(mean + residual, noise, self.space.grid)]
        return [*shown, *beyond_bounds(mean + residual, noise, self.bounds)] if self.vector else shown
