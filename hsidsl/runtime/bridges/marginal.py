"""The `target` objective for a marginal bridge: E[x0 | x_t] and E[x1 | x_t], which serve both directions."""

import math
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.bridges.denoiser import Denoiser, noise_power
from hsidsl.runtime.bridges.drift import Drift, TargetDrift
from hsidsl.runtime.bridges.ends import Batch, Conditioned, Ends, Model, rows, schedule_at
from hsidsl.runtime.bridges.features import mean_field, places
from hsidsl.runtime.bridges.interpolant import Instant, Interpolant
from hsidsl.runtime.domains import Noise
from hsidsl.runtime.networks import Network
from hsidsl.runtime.randomness import Draws

TIME_SPREAD = 3.0  # of logit(t), wide enough to reach the noise levels at both ends
FOLLOWING = 0.005


class MarginalModel(Model):
    climates: Tensor  # the mean fields of both ends
    places: Tensor

    def __init__(self, ends: Ends, interpolant: Interpolant, settings: Network, folder: Path | None) -> None:
        super().__init__(ends, interpolant, settings, folder)
        self.register_buffer("climates", torch.zeros(2, *ends.grid.shape, ends.channels))
        self.register_buffer("places", places(ends.grid), persistent=False)
        self.denoiser = Denoiser(ends.grid, 2, ends.channels, self.places.shape[-1], self.network)

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor, noise: Noise) -> None:
        both = self._both(given, wanted)
        self.climates.copy_(torch.stack([mean_field(end, self.ends.grid) for end in both.unbind(1)]))
        self.denoiser.spectra.copy_(self.denoiser.spectra_of(both - self.climates))
        self.denoiser.noise_power.copy_(noise_power(noise, self.ends.grid, wanted.device))

    def follow(self, statistics: dict[str, Tensor]) -> None:
        self.denoiser.spectra.lerp_(statistics["spectra"], FOLLOWING)

    def batch(self, given: Tensor, wanted: Tensor, z: Tensor, draws: Draws) -> Batch:
        logits = TIME_SPREAD * draws.normal()
        schedule = schedule_at(self.interpolant, logits.double().sigmoid())
        known = (
            self.ends.embed_target(wanted) + functional.pad(given, (0, z.shape[-1] - given.shape[-1]))
        ).isfinite()
        return self._both(given, wanted), known, z, schedule[1:3].T, schedule[3], logits

    def forward(
        self, both: Tensor, known: Tensor, z: Tensor, weights: Tensor, gamma: Tensor, logits: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        centred = both - self.climates
        noisy = torch.einsum("be,be...->b...", weights, centred) + torch.einsum("b,b...->b...", gamma, z)
        estimate, expected = self._denoise(noisy, weights, gamma, logits)
        loss = ((estimate - centred).square() / expected * known[:, None]).mean()
        return loss, {"loss": loss.detach(), "spectra": self.denoiser.spectra_of(centred)}

    def condition(self, given: Tensor) -> Conditioned:
        low, high = (math.exp(level) for level in self.denoiser.log_levels())

        def estimate(at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
            noisy = state - at.alpha * self.climates[0] - at.beta * self.climates[1]
            weights = torch.stack([rows(at.alpha, state), rows(at.beta, state)], 1)
            gamma = rows(max(at.gamma, 1e-4 * low), state)
            centred, _ = self._denoise(noisy.float(), weights, gamma, rows(at.t, state).logit(1e-6))
            x0, x1 = (centred + self.climates).double().unbind(1)
            return x0, x1

        def drift(cases: Tensor, origin: Tensor, random: Draws) -> Drift:
            return TargetDrift(estimate, origin, True, (low, high))

        return Conditioned(None, drift)

    def _both(self, given: Tensor, wanted: Tensor) -> Tensor:
        return torch.stack([self.ends.embed_source(given), self.ends.embed_target(wanted.nan_to_num())], 1)

    def _denoise(
        self, noisy: Tensor, weights: Tensor, gamma: Tensor, logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        context = [self.places.expand(len(noisy), *self.places.shape)]
        return self.denoiser(noisy, weights, gamma, logits / (2 * TIME_SPREAD), context)
