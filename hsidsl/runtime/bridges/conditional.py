"""The `target` objective for a conditional bridge: E[x1 | x0, x_t] = μ(x0) + a denoised residual."""

import math
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges import likeness
from hsidsl.runtime.bridges.denoiser import Denoiser, noise_power
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.drift import Drift, TargetDrift
from hsidsl.runtime.bridges.ends import Batch, Conditioned, Ends, Model, per_row, rows
from hsidsl.runtime.bridges.features import Features, mean_field, mean_square
from hsidsl.runtime.bridges.interpolant import Instant, Interpolant
from hsidsl.runtime.bridges.local_scale import Doubt
from hsidsl.runtime.bridges.orientations import Orientations
from hsidsl.runtime.domains import Noise
from hsidsl.runtime.networks import Network
from hsidsl.runtime.randomness import Draws

FOLLOWING = 0.05  # a step's part in the running scales
NOTE_WEIGHT = 5.0
LOGIT_SCALE = 4.0
CARRIED_SHARE = 0.75  # of a channel's variance


class ConditionalModel(Model):
    """μ = x0·carry + climate + anomaly·network(x0)."""

    carry: Tensor  # a pointwise linear map, where one explains most of the target, as over a short time
    climate: Tensor  # the mean field of what that leaves
    anomaly: Tensor  # each channel's spread about both
    variance: Tensor  # and about its mean field alone
    running_loss: Tensor
    temperature: Tensor  # of the two-valued channels' logits
    levels: Tensor
    present: Tensor

    def __init__(
        self, ends: Ends, interpolant: Interpolant, settings: Network, folder: Path | None, design: Design
    ) -> None:
        super().__init__(ends, interpolant, settings, folder)
        grid, target, channels = ends.grid, ends.target, ends.target.channels
        self.two_valued = any(target.levels) and ends.informative
        levels = torch.tensor([pair or (0.0, 0.0) for pair in target.levels]).T
        present = torch.tensor([not constant for constant in target.constant])
        self.register_buffer("levels", levels, persistent=False)
        self.register_buffer("present", present if target.mask is None else present & ~target.mask, False)
        self.register_buffer("climate", torch.zeros(*grid.shape, channels))
        for name in ("anomaly", "variance", "running_loss", "temperature"):
            self.register_buffer(name, torch.ones(channels))

        self.features = Features(grid, ends.source, design) if ends.source and ends.informative else None
        context, smaller = channels, None
        if self.features and ends.source:
            inputs = self.features.channels + channels
            self.regression = self.network(inputs, channels, timed=False, patch=design.patch)
            self.register_buffer("carry", torch.zeros(ends.source.channels, channels))
            self.orientations = Orientations(grid, self.features.sloped, inputs)
            self.doubt = Doubt(grid, self.features.channels + channels, channels)
            if design.kriging:
                self.reliance = nn.Parameter(torch.zeros(ends.source.channels, channels))
            context += self.features.channels + ends.source.channels + channels * (2 + self.two_valued)
            # Most of the work is μ's. Beyond a line, the denoiser's cost would slow it down.
            if settings.width and grid.ndim > 1:
                smaller = max(settings.width // 2, 1)
        self.denoiser = Denoiser(grid, 1, channels, context, partial(self.network, width=smaller))

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor, noise: Noise) -> None:
        grid = self.ends.grid
        anomalies = (wanted - mean_field(wanted, grid)).nan_to_num()
        self.variance.copy_(mean_square(anomalies))
        if self.features:
            filled = self.features.fit(clean, given)
            source = ((filled - self.features.mean) * ~wanted.isnan().all(-1, keepdim=True)).flatten(0, -2)
            x, y = source.double(), anomalies.flatten(0, -2).double()
            carry = (torch.linalg.pinv(x.T @ x, rtol=1e-8) @ x.T @ y).float()
            enough = mean_square(source @ carry) > CARRIED_SHARE * self.variance
            self.carry.copy_(carry * (enough & (self.levels[0] == self.levels[1])))
            wanted = wanted - filled @ self.carry
        self.climate.copy_(mean_field(wanted, grid))
        residual = (wanted - self.climate).nan_to_num()
        self.anomaly.copy_(mean_square(residual).sqrt())
        self.running_loss.copy_(self.anomaly**2)
        self.denoiser.spectra.copy_(self.denoiser.spectra_of(residual[:, None]))
        self.denoiser.noise_power.copy_(noise_power(noise, self.ends.grid, wanted.device))

    def follow(self, statistics: dict[str, Tensor]) -> None:
        before = self.running_loss + 1e-30
        self.running_loss.lerp_(statistics["squares"], FOLLOWING)
        self.denoiser.spectra.mul_(
            (self.running_loss + 1e-30) / before
        )  # its size changes faster than its shape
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
        mean, context = self.predict(given, orientation)
        residual = (wanted - mean).nan_to_num() if self.ends.target.gappy else wanted - mean
        with torch.set_grad_enabled(z is not None and torch.is_grad_enabled()):
            scale = self.scale(context)
        # A weight that depends on x0 alone leaves the optimum at the mean. This one keeps a few violent or
        # poorly observed cases from taking the network over.
        weights = scale.detach().square().flatten(1, -2).mean(1).rsqrt()
        by_case, residual = residual.square().flatten(1, -2).mean(1), residual.detach()
        squares = by_case.mean(0)
        # Over its running value, a loss has the gradient of its logarithm, and still averages over ranks.
        loss = (weights * by_case / (self.running_loss + 1e-6 * self.anomaly**2 + 1e-12)).mean()
        statistics = {"loss": squares.mean(), "squares": squares}
        if z is not None and level is not None:
            known, residual, context = ~wanted.isnan(), residual / scale, self.shown(context, scale)
            surprise = residual.square() / (2 * self.running_loss + 1e-20) + scale.log()
            residual = residual.detach()
            errors, expected = self._denoising_errors(residual, z, level, context)
            denoising = (errors.square() / expected * known).mean()
            loss = loss + denoising + (surprise * known * self.present).mean()
            statistics["spectra"] = self.denoiser.spectra_of(residual[:, None])
            statistics["loss"] = statistics["loss"] if self.features else denoising
        return loss, {name: value.detach() for name, value in statistics.items()}

    def score(self, *batch: Tensor) -> Tensor:
        """The error of μ, and of the denoiser at noise levels that follow the held-out residual's size."""
        given, wanted, _, z, level = batch
        mean, context = self.predict(given)
        scale = self.scale(context)
        context = self.shown(context, scale)
        residual = (wanted - mean).nan_to_num()
        squares = mean_square(residual)
        growth = (squares.sum() / self.running_loss.sum().clamp_min(1e-30)).sqrt()
        errors, _ = self._denoising_errors(residual / scale, z, level / 2, context, growth)
        return torch.cat([squares, squares, mean_square(errors * scale * ~wanted.isnan())])

    def _denoising_errors(
        self, residual: Tensor, z: Tensor, level: Tensor, context: list[Tensor], growth: Tensor | float = 1
    ) -> tuple[Tensor, Tensor]:
        low, high = self.denoiser.log_levels()
        sigma = growth * ((low + high) / 2 + level * (high - low) / 2).exp()
        estimate, expected = self.denoise(residual + per_row(sigma, z) * z, sigma, context)
        return estimate - residual, expected

    def scale(self, context: list[Tensor]) -> Tensor:
        """What the residual is divided by before it is denoised."""
        if not self.features:
            return torch.ones_like(context[0])
        logs = self.doubt(torch.cat(context[:2], -1))
        if kriging := self.features.kriging:
            # Layouts can differ a thousandfold in accuracy. Kriging knows by how much, so only the power of
            # its own error is learned.
            relative = kriging.variances(self.features.notes(context[0])) / (self.running_loss.mean() + 1e-20)
            logs = logs + (relative.log() @ self.reliance).clamp(-8, 8).view(
                len(logs), *[1] * self.ends.grid.ndim, -1
            )
        # A two-valued channel's errors are rare rather than small.
        return (logs * (self.levels[0] == self.levels[1])).exp()

    def shown(self, context: list[Tensor], scale: Tensor) -> list[Tensor]:
        """What the denoiser is shown."""
        if not self.features:
            return context
        (features, mean, filled, *unsure), logs = context, scale.detach().log()
        # Rescaled as the residual is, so that a linear relation between them survives.
        rescaled = (torch.cat([mean, filled], -1) / logs.mean(-1, keepdim=True).exp()).clamp(-10, 10)
        return [features, mean, *unsure, rescaled, logs]

    def predict(self, given: Tensor, orientation: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        """μ, and the context from which its error is judged."""
        climate = self.climate.expand(len(given), *self.climate.shape)
        if not self.features:
            return climate, [climate]
        features, filled = self.features(given)
        inputs = torch.cat([features, climate], -1)
        if orientation is None:
            output = self.regression(inputs)
        else:
            turned = self.regression(self.orientations.turn(inputs, orientation))
            output = self.orientations.turn_back(turned, orientation)
        mean, unsure = filled @ self.carry + climate + self.anomaly * output, []
        if self.two_valued:
            low, high = self.levels
            chance = (LOGIT_SCALE * output / self.temperature).sigmoid()
            mean = torch.where(high > low, low + (high - low) * chance, mean)
            unsure = [4 * (chance * (1 - chance)).detach().sqrt()]
        return mean, [features, mean.detach(), filled, *unsure]

    def denoise(self, noisy: Tensor, sigma: Tensor, context: list[Tensor]) -> tuple[Tensor, Tensor]:
        """E[r | r + σz] for the residual r, and the error that a Gaussian r would leave."""
        low, high = self.denoiser.log_levels()
        level = ((2 * sigma.log() - low - high) / (high - low)).clamp(-2, 2)
        estimate, error = self.denoiser(noisy, torch.ones_like(sigma), sigma, level, context)
        return estimate[:, 0] * self.present, error[:, 0]

    def condition(self, given: Tensor) -> Conditioned:
        means, contexts = self.predict(self.features.familiar(given) if self.features else given)
        scales = self.scale(contexts)
        signature = self._signature(self.features, contexts, scales) if self.features else None
        contexts = self.shown(contexts, scales)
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
                return self.denoiser.basis.synthesise(modes) * self.present

            return TargetDrift(estimate, origin, False, (low, high), scatter)

        return Conditioned(means, drift, scales, signature)

    def _signature(self, features: Features, context: list[Tensor], scale: Tensor) -> Tensor:
        """Of the input and its noise, of the network's part in μ, and of the error that is expected."""
        shown, mean, filled, *_ = context
        fields = torch.cat([filled, mean - filled @ self.carry - self.climate], -1)
        # Calibration sees only the declared instrument, so a case from another must be like no known case.
        notes = NOTE_WEIGHT * features.notes(shown)
        return torch.cat(
            [likeness.signature(fields, self.ends.grid), notes, scale.log().flatten(1, -2).mean(1)], 1
        )
