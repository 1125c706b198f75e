"""The `target` objective for a marginal bridge: E[x0 | x_t] and E[x1 | x_t], which serve both directions."""

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.bridges.denoiser import Denoiser, noise_power
from hsidsl.runtime.bridges.difficulty import Difficulty
from hsidsl.runtime.bridges.features import mean_field
from hsidsl.runtime.bridges.fine_structure import fine_channels, fine_structure
from hsidsl.runtime.bridges.interpolant import Bridge, Instant, Schedule
from hsidsl.runtime.bridges.objective import Batch, Build, Conditioned, Objective, per_row, rows
from hsidsl.runtime.bridges.solvers.drift import Drift, NoiseLevels, TargetDrift
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.domains import Noise, weighed
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.replay import Bound

TIME_SPREAD = 3.0  # of logit(t), wide enough to reach the noise levels at both ends
FOLLOWING = 0.005


class MarginalModel(Objective):
    """The program's loss is `loss(model, x0, x1, z, at)`, with both ends embedded in H and NaN in gaps."""

    mean_fields: Tensor  # of both ends
    places: Tensor
    denoiser_type, difficulty_type = Denoiser, Difficulty

    def __init__(self, space: StateSpace, bridge: Bridge, build: Build) -> None:
        super().__init__(space, bridge)
        self.register_buffer("mean_fields", torch.zeros(2, *space.grid.shape, space.channels))
        self.register_buffer("places", space.grid.place_channels(), persistent=False)
        context = self.places.shape[-1] + self._field_channels()
        self.denoiser = self.denoiser_type(space.grid, 2, space.channels, context, build)
        self._difficulty = self.difficulty_type()

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor, noise: Noise) -> None:
        both = self._both(given, wanted)
        self.mean_fields.copy_(torch.stack([mean_field(end, self.space.grid) for end in both.unbind(1)]))
        self.denoiser.spectra.copy_(self.denoiser.spectra_of(both - self.mean_fields))
        self.denoiser.noise_power.copy_(noise_power(noise, self.space.grid, wanted.device))

    def follow(self, statistics: dict[str, Tensor]) -> None:
        self.denoiser.spectra.lerp_(statistics["spectra"], FOLLOWING)

    def batch(self, given: Tensor, wanted: Tensor, z: Tensor, draws: Draws) -> Batch:
        at = self.interpolant.for_rows((TIME_SPREAD * draws.normal()).double().sigmoid(), z)
        x0 = functional.pad(given, (0, z.shape[-1] - given.shape[-1]))
        return x0, self.space.embed_target(wanted), z, *at

    def forward(self, x0: Tensor, x1: Tensor, z: Tensor, *at: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self.loss(self, x0, x1, z, Schedule(*at))
        centred = torch.stack([x0, x1], 1).nan_to_num() - self.mean_fields
        return loss, {"loss": loss.detach(), "spectra": self.denoiser.spectra_of(centred)}

    def denoise(self, x: Tensor, at: Schedule) -> tuple[Tensor, Tensor]:
        """E[x0 | x_t] and E[x1 | x_t], stacked as (batch, 2, *grid, channel), and the mean square error that
        each would have if the ends were Gaussian."""
        noisy = x - at.alpha * self.mean_fields[0] - at.beta * self.mean_fields[1]
        weights = torch.stack([at.alpha.flatten(), at.beta.flatten()], 1)
        centred, error = self._denoise(x, noisy, weights, at.gamma.flatten(), at.t.flatten().logit().float())
        return centred + self.mean_fields, error

    def difficulty(self, at: Schedule) -> Tensor:
        """The denoiser's usual error at these times, over a Gaussian's, shaped as its errors are."""
        return self._difficulty(at.t.logit().float()[:, None] / (2 * TIME_SPREAD))

    def score(self, *batch: Tensor) -> Tensor:
        """Without the learned weights, which would make one step's score incomparable with another's."""
        (x0, x1, z), at = batch[:3], Schedule(*batch[3:])
        both = torch.stack([x0, x1], 1)
        estimates, error = self.denoise(
            at.alpha * x0.nan_to_num() + at.beta * x1.nan_to_num() + at.gamma * z, at
        )
        area = weighed(~both.sum(1, keepdim=True).isnan(), self.shares)
        return ((estimates - both.nan_to_num()).square() / error * area).mean()[None]

    def condition(self, given: Tensor) -> Conditioned:
        # In a shared space the ODE is a map from x0, which noise would blur.
        levels = self.denoiser.levels()
        shaped = self._difficulty.shaped and not (self.space.shared and self.space.source)
        return Conditioned(None, Bound(self._drift, (levels, shaped)))

    def _drift(
        self, levels: NoiseLevels, shaped: bool, cases: Tensor, origin: Tensor, random: Draws
    ) -> Drift:
        def estimate(at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
            noisy = state - at.alpha * self.mean_fields[0] - at.beta * self.mean_fields[1]
            weights = torch.stack([rows(at.alpha, state), rows(at.beta, state)], 1)
            gamma = rows(max(at.gamma, 1e-4 * levels.low), state)
            centred, _ = self._denoise(
                state.float(), noisy.float(), weights, gamma, rows(at.t, state).logit(1e-6)
            )
            x0, x1 = (centred + self.mean_fields).double().unbind(1)
            return x0, x1

        return TargetDrift(estimate, origin, True, levels, shaped=shaped, refined=True)

    def _both(self, given: Tensor, wanted: Tensor) -> Tensor:
        return torch.stack([self.space.embed_source(given), self.space.embed_target(wanted.nan_to_num())], 1)

    def _denoise(
        self, x: Tensor, noisy: Tensor, weights: Tensor, gamma: Tensor, logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        context = [self.places.expand(len(noisy), *self.places.shape), *self._field(x, per_row(gamma, x))]
        return self.denoiser(noisy, weights, gamma, logits / (2 * TIME_SPREAD), context)

    def _field_channels(self) -> int:
        return fine_channels(self.space.grid, self.space.channels)

    def _field(self, x: Tensor, gamma: Tensor) -> list[Tensor]:
        return fine_structure(x, gamma, self.space.grid)
