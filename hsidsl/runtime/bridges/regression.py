"""μ(x0), the regression for the posterior mean."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.colouring import Colouring
from hsidsl.runtime.bridges.crossing import Crossing, OtherWays, same_space
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.emulator import Emulator
from hsidsl.runtime.bridges.features import Features, mean_field, mean_square
from hsidsl.runtime.bridges.mesh_features import MeshFeatures
from hsidsl.runtime.bridges.objective import Build
from hsidsl.runtime.bridges.orientations import Orientations, View
from hsidsl.runtime.bridges.remoteness import Remoteness
from hsidsl.runtime.bridges.state_space import StateSpace
from hsidsl.runtime.bridges.symmetries import Symmetries

LOGIT_SCALE = 4.0
LINEAR_SHARE = 0.75  # of a channel's variance


class Regressed(NamedTuple):
    mean: Tensor
    features: Tensor | None = None  # None where x0 says nothing of x1
    filled: Tensor | None = None  # x0 with its gaps filled
    doubt: Tensor | None = None  # the emulator's, in each case and channel
    learned: Tensor | None = None  # the network's part of the mean
    deviation: Tensor | None = None  # of the views from their average, if there are any


class Regression(nn.Module):
    """μ = x0·linear + mean_field + spread·network(x0). Without an informative x0, it is the mean field."""

    linear: Tensor  # a pointwise map, where one explains most of the target, as over a short time
    mean_field: Tensor  # of what that leaves
    spread: Tensor  # of each channel about both
    variance: Tensor  # and about its mean field alone
    temperature: Tensor  # of the two-valued channels' logits
    levels: Tensor
    joined: Tensor  # the channels that `linear` may join

    def __init__(self, space: StateSpace, build: Build, design: Design) -> None:
        super().__init__()
        grid, source, channels = space.grid, space.source, space.target.channels
        self.grid, self.two_valued = grid, any(space.target.levels) and space.informative
        levels = torch.tensor([pair or (0.0, 0.0) for pair in space.target.levels]).T
        self.register_buffer("levels", levels, persistent=False)
        self.register_buffer("mean_field", torch.zeros(*grid.shape, channels))
        for name in ("spread", "variance", "temperature"):
            self.register_buffer(name, torch.ones(channels))
        self.design, on_grid = design, design.stepping and not design.perceptron and grid.regular
        self.colouring = Colouring(grid, channels, design.drifting) if on_grid or design.smooth else None
        self.views: list[View] = []  # to average over, once training has ended
        self.remoteness = Remoteness((*grid.shape, source.channels)) if source and design.drifting else None
        kind: type[Any] = Features if grid.regular else MeshFeatures
        self.features: Features | None = kind(grid, source, design) if source and space.informative else None
        self.spaces, self.ways = space.target.spaces, OtherWays(space)
        self.crossing = Crossing(space) if Crossing.is_needed(space) and not design.stepping else None
        self.emulator = Emulator(space, design.centres) if design.centres else None
        if self.features and source:
            inputs = self.features.channels + channels + self.ways.inputs
            inputs += self.crossing.shown if self.crossing else 0
            self.register_buffer("joined", same_space(space), persistent=False)
            kinds = [[(c.name, c.is_sine) for c in side.scales] for side in (source, space.target)]
            self.persistence = torch.tensor([[float(old == new) for new in kinds[1]] for old in kinds[0]])
            self.register_buffer("linear", torch.zeros(source.channels, channels))
            self.orientations = (
                Symmetries(space, self.features, inputs)
                if on_grid
                else Orientations(grid, self.features.sloped, inputs, design.flagged)
            )
            self.network = build(
                inputs + self.orientations.flags,
                channels + self.ways.outputs,
                timed=False,
                patch=design.patch,
            )

    @property
    def continuous(self) -> Tensor:
        return self.levels[0] == self.levels[1]

    def fit(self, clean: Tensor, given: Tensor, wanted: Tensor) -> Tensor:
        """Returns what the untrained regression leaves of these targets."""
        anomalies = (wanted - mean_field(wanted, self.grid, self.design)).nan_to_num()
        self.variance.copy_(mean_square(anomalies))
        if self.features:
            filled = self.features.fit(clean, given)
            if self.remoteness:
                self.remoteness.fit(filled)
            source = ((filled - self.features.mean) * ~wanted.isnan().all(-1, keepdim=True)).flatten(0, -2)
            x, y = source.double(), anomalies.flatten(0, -2).double()
            linear = (torch.linalg.pinv(x.T @ x, rtol=1e-8) @ x.T @ y).float() * self.joined
            enough = mean_square(source @ linear) > LINEAR_SHARE * self.variance
            if self.design.drifting:  # a trend would go on for ever where the network knows nothing
                linear = self.persistence.to(linear.device)
            self.linear.copy_(linear * (enough & self.continuous))
            carried = filled @ self.linear
            if self.colouring:
                self.colouring.fit_carried((source @ self.linear).view(anomalies.shape), anomalies)
                carried = self.colouring(carried)
            wanted = wanted - carried
            if self.crossing:
                self.crossing.fit(filled, (wanted - wanted.nanmean(0)).nan_to_num(), self.continuous)
                wanted = wanted - self.crossing(filled)[0]
        self.mean_field.copy_(self.spaces.evened(mean_field(wanted, self.grid, self.design)))
        if self.emulator:
            self.emulator.fit(filled, (wanted - self.mean_field).nan_to_num(), self.continuous, self.variance)
            wanted = wanted - self.emulator(filled)[0]
        residual = (wanted - self.mean_field).nan_to_num()
        self.spread.copy_(mean_square(residual).sqrt())
        if self.colouring:
            self.colouring.fit(anomalies, residual, self.continuous)
        return residual

    def error_by_mode(self, error: Tensor) -> Tensor | float:
        """Where μ is fed back in, the loss also counts each mode's error against that mode's own power."""
        fed_back = self.design.stepping and not self.design.drifting
        return self.colouring.relative(error) if self.colouring and fed_back else 0.0

    def forward(self, given: Tensor, orientation: Tensor | None = None) -> Regressed:
        usual = self.mean_field.expand(len(given), *self.mean_field.shape)
        if not self.features:
            return Regressed(usual)
        features, filled = self.features(given)
        shown = [features, usual]
        if self.crossing:
            anomaly, components = self.crossing(filled)
            shown = [features, usual := usual + anomaly, components]
        doubt = None
        if self.emulator:
            anomaly, doubt = self.emulator(filled)
            shown[1] = usual = usual + anomaly
        inputs, linear = torch.cat([*shown, *self.ways.shown(filled)], -1), filled @ self.linear

        def completed(output: Tensor) -> tuple[Tensor, Tensor]:
            output = self.ways.summed(output)
            learned = self.spread * (output if doubt is None else doubt * output)
            mean = self.colouring(linear, learned) + usual if self.colouring else linear + usual + learned
            if self.two_valued:
                low, high = self.levels
                chance = (LOGIT_SCALE * output / self.temperature).sigmoid()
                mean = torch.where(high > low, low + (high - low) * chance, mean)
            return self.spaces.evened(mean), learned

        if self.views:
            outputs = self.orientations.in_views(self.network, inputs, self.views)
            mean, learned = completed(outputs.mean(0))
            deviation = torch.stack([completed(x)[0] - mean for x in outputs]).square().mean(0).sqrt()
            return Regressed(mean, features, filled, doubt, learned, deviation)
        mean, learned = completed(self.orientations.through(self.network, inputs, orientation))
        return Regressed(mean, features, filled, doubt, learned)
