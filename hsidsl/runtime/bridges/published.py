"""The `velocity_denoiser` objective, as published: a network each for φ and η, at uniform times."""

import math

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.interpolant import Bridge, Instant, Schedule
from hsidsl.runtime.bridges.objective import Batch, Build, Conditioned, Objective, rows
from hsidsl.runtime.bridges.solvers.drift import Drift, NoiseLevels, VelocityDrift
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.replay import Bound

NOISE_LEVELS = NoiseLevels(3e-3, 10.0)  # uniform times train on little outside this range
TERMS = ("velocity", "denoising")


class PublishedModel(Objective):
    """The program's loss is `loss(model, given, x0, x1, z, at)`, which gives a term for each network.

    x0 and x1 are embedded in H, and x1 has NaN in its gaps.
    """

    places: Tensor

    def __init__(self, space: StateSpace, bridge: Bridge, build: Build) -> None:
        super().__init__(space, bridge)
        self.register_buffer("places", space.grid.place_channels(), persistent=False)
        given = space.source.channels if space.source else space.channels
        inputs = space.channels + self._context(torch.zeros(1, *space.grid.shape, given)).shape[-1]
        self.velocity, self.denoiser = (build(inputs, space.channels) for _ in range(2))

    def batch(self, given: Tensor, wanted: Tensor, z: Tensor, draws: Draws) -> Batch:
        at = self.interpolant.for_rows(draws.uniform().double().clamp_min(1e-8), z)
        return given, self.space.embed_source(given), self.space.embed_target(wanted), z, *at

    def forward(
        self, given: Tensor, x0: Tensor, x1: Tensor, z: Tensor, *at: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        terms = self.loss(self, given, x0, x1, z, Schedule(*at)).flatten()
        named = dict(zip(TERMS, terms.detach(), strict=True)) if len(terms) == len(TERMS) else {}
        return terms.sum(), {"loss": terms.detach().sum(), **named}

    def score(self, *batch: Tensor) -> Tensor:
        statistics = self(*batch)[1]
        return torch.stack([statistics.get(term, statistics["loss"]) for term in TERMS])

    def evaluated(self) -> list[nn.Module]:
        return [self.velocity, self.denoiser]

    def estimate(self, x: Tensor, given: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """φ and η."""
        inputs, time = torch.cat([x, self._context(given)], -1), 2 * t.flatten().float() - 1
        return self.velocity(inputs, time), self.denoiser(inputs, time)

    def condition(self, given: Tensor) -> Conditioned:
        drift = Bound(self._drift, (given,))
        start = self.interpolant.at(torch.zeros(1, dtype=torch.float64))[0]
        if self.space.marginal or not 0.1 < abs(start.beta_dot) < math.inf:  # then φ(0) says little of x1
            return Conditioned(None, drift)
        origin, cases = self.space.embed_source(given).double(), torch.arange(len(given), device=given.device)
        return Conditioned(drift(cases, origin, Draws([], 0)).endpoints(start, origin)[1].float(), drift)

    def _drift(self, given: Tensor, cases: Tensor, origin: Tensor, random: Draws) -> Drift:
        def estimate(at: Instant, state: Tensor) -> tuple[Tensor, Tensor]:
            phi, eta = self.estimate(state.float(), given[cases], rows(at.t, state))
            return phi.double(), eta.double()

        return VelocityDrift(estimate, origin, self.space.marginal, NOISE_LEVELS)

    def _context(self, given: Tensor) -> Tensor:
        """The printed algorithm leaves x0 out, and so trains the marginal bridge."""
        shown = [self.places.expand(len(given), *self.places.shape)]
        if not self.space.marginal:
            source = self.space.source
            shown += [given.nan_to_num()] + [given.isnan().float()] * bool(source and source.gappy)
        return torch.cat(shown, -1)
