"""μ(x0), the regression for the posterior mean."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.features import Features, mean_field, mean_square
from hsidsl.runtime.bridges.objective import Build
from hsidsl.runtime.bridges.orientations import Orientations
from hsidsl.runtime.bridges.state_space import StateSpace

LOGIT_SCALE = 4.0
LINEAR_SHARE = 0.75  # of a channel's variance


class Regressed(NamedTuple):
    mean: Tensor
    features: Tensor | None = None  # None where x0 says nothing of x1
    filled: Tensor | None = None  # x0 with its gaps filled


class Regression(nn.Module):
    """μ = x0·linear + mean_field + spread·network(x0). Without an informative x0, it is the mean field."""

    linear: Tensor  # a pointwise map, where one explains most of the target, as over a short time
    mean_field: Tensor  # of what that leaves
    spread: Tensor  # of each channel about both
    variance: Tensor  # and about its mean field alone
    temperature: Tensor  # of the two-valued channels' logits
    levels: Tensor

    def __init__(self, space: StateSpace, build: Build, design: Design) -> None:
        super().__init__()
        grid, source, channels = space.grid, space.source, space.target.channels
        self.grid, self.two_valued = grid, any(space.target.levels) and space.informative
        levels = torch.tensor([pair or (0.0, 0.0) for pair in space.target.levels]).T
        self.register_buffer("levels", levels, persistent=False)
        self.register_buffer("mean_field", torch.zeros(*grid.shape, channels))
        for name in ("spread", "variance", "temperature"):
            self.register_buffer(name, torch.ones(channels))
        self.features = Features(grid, source, design) if source and space.informative else None
        if self.features and source:
            inputs = self.features.channels + channels
            self.network = build(inputs, channels, timed=False, patch=design.patch)
            self.register_buffer("linear", torch.zeros(source.channels, channels))
            self.orientations = Orientations(grid, self.features.sloped, inputs)

    @property
    def continuous(self) -> Tensor:
        return self.levels[0] == self.levels[1]

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor) -> Tensor:
        """Returns what the untrained regression leaves of these targets."""
        anomalies = (wanted - mean_field(wanted, self.grid)).nan_to_num()
        self.variance.copy_(mean_square(anomalies))
        if self.features:
            filled = self.features.fit(clean, given)
            source = ((filled - self.features.mean) * ~wanted.isnan().all(-1, keepdim=True)).flatten(0, -2)
            x, y = source.double(), anomalies.flatten(0, -2).double()
            linear = (torch.linalg.pinv(x.T @ x, rtol=1e-8) @ x.T @ y).float()
            enough = mean_square(source @ linear) > LINEAR_SHARE * self.variance
            self.linear.copy_(linear * (enough & self.continuous))
            wanted = wanted - filled @ self.linear
        self.mean_field.copy_(mean_field(wanted, self.grid))
        residual = (wanted - self.mean_field).nan_to_num()
        self.spread.copy_(mean_square(residual).sqrt())
        return residual

    def forward(self, given: Tensor, orientation: Tensor | None = None) -> Regressed:
        usual = self.mean_field.expand(len(given), *self.mean_field.shape)
        if not self.features:
            return Regressed(usual)
        features, filled = self.features(given)
        inputs = torch.cat([features, usual], -1)
        if orientation is None or self.grid.size == 1:
            output = self.network(inputs)
        else:
            turned = self.network(self.orientations.turn(inputs, orientation))
            output = self.orientations.turn_back(turned, orientation)
        mean = filled @ self.linear + usual + self.spread * output
        if self.two_valued:
            low, high = self.levels
            chance = (LOGIT_SCALE * output / self.temperature).sigmoid()
            mean = torch.where(high > low, low + (high - low) * chance, mean)
        return Regressed(mean, features, filled)
