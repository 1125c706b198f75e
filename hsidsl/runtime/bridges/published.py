"""The `velocity_denoiser` objective, as published: a network each for φ and η, at uniform times."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.drift import Drift, VelocityDrift
from hsidsl.runtime.bridges.ends import Batch, Conditioned, Ends, Model, per_row, rows, schedule_at
from hsidsl.runtime.bridges.features import places
from hsidsl.runtime.bridges.interpolant import Instant, Interpolant
from hsidsl.runtime.networks import Network
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.training import Training

NOISE_LEVELS = (3e-3, 10.0)  # of γ/β: uniform times train on little outside this range


class PublishedModel(Model):
    places: Tensor

    def __init__(
        self, ends: Ends, interpolant: Interpolant, settings: Network, folder: Path | None, training: Training
    ) -> None:
        super().__init__(ends, interpolant, settings, folder)
        self.weights = training.weight, training.denoiser_weight
        self.register_buffer("places", places(ends.grid), persistent=False)
        given = ends.source.channels if ends.source else ends.channels
        inputs = ends.channels + self._context(torch.zeros(1, *ends.grid.shape, given)).shape[-1]
        self.velocity, self.denoiser = (self.network(inputs, ends.channels) for _ in range(2))

    def batch(self, given: Tensor, wanted: Tensor, z: Tensor, draws: Draws) -> Batch:
        t = draws.uniform().double().clamp_min(1e-8)
        _, alpha, beta, gamma, alpha_dot, beta_dot = (per_row(f, z) for f in schedule_at(self.interpolant, t))
        x0, x1 = self.ends.embed_source(given), self.ends.embed_target(wanted.nan_to_num())
        weights = [per_row((weight or torch.ones_like)(t).float(), z) for weight in self.weights]
        state, velocity = alpha * x0 + beta * x1 + gamma * z, alpha_dot * x0 + beta_dot * x1
        known = self.ends.embed_target(wanted).isfinite()
        return state, self._context(given), t.float(), velocity, z, weights[0] * known, weights[1]

    def forward(
        self, state: Tensor, context: Tensor, t: Tensor, velocity: Tensor, z: Tensor, *weights: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        phi, eta = self._estimate(state, context, t)
        losses = (weights[0] * (phi - velocity) ** 2).mean(), (weights[1] * (eta - z) ** 2).mean()
        total = losses[0] + losses[1]
        return total, {
            "loss": total.detach(),
            "velocity": losses[0].detach(),
            "denoising": losses[1].detach(),
        }

    def score(self, *batch: Tensor) -> Tensor:
        statistics = self(*batch)[1]
        return torch.stack([statistics["velocity"], statistics["denoising"]])

    def evaluated(self) -> list[nn.Module]:
        return [self.velocity, self.denoiser]

    def condition(self, given: Tensor) -> Conditioned:
        contexts = self._context(given)

        def drift(cases: Tensor, origin: Tensor, random: Draws) -> Drift:
            def estimate(at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
                phi, eta = self._estimate(state.float(), contexts[cases], rows(at.t, state))
                return phi.double(), eta.double()

            return VelocityDrift(estimate, origin, self.ends.marginal, NOISE_LEVELS)

        start = self.interpolant.at(torch.zeros(1, dtype=torch.float64))[0]
        if self.ends.marginal or not 0.1 < abs(start.beta_dot) < math.inf:  # then φ(0) says little of x1
            return Conditioned(None, drift)
        origin, cases = self.ends.embed_source(given).double(), torch.arange(len(given))
        return Conditioned(drift(cases, origin, Draws([], 0)).ends(start, origin)[1].float(), drift)

    def _context(self, given: Tensor) -> Tensor:
        """The printed algorithm leaves x0 out, and so trains the marginal bridge."""
        shown = [self.places.expand(len(given), *self.places.shape)]
        if not self.ends.marginal:
            source = self.ends.source
            shown += [given.nan_to_num()] + [given.isnan().float()] * bool(source and source.gappy)
        return torch.cat(shown, -1)

    def _estimate(self, state: Tensor, context: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([state, context], -1)
        return self.velocity(inputs, 2 * t - 1), self.denoiser(inputs, 2 * t - 1)
