"""What is observed of a path: Y = function(X_T) + noise · N(0, I). Values of Y are flat, (rows, numbers)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain, jacobian
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.processes.sphere import normal_coordinates
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.randomness import Draws, generator

EXTRA_NOISE = 1.5  # rare observations come from paths with up to this much more noise
PLATEAU_PROBES = 256


class Observation:
    def __init__(self, chain: Chain, function: Callable[[Tensor], Tensor] | None, noise: Any) -> None:
        """`function` takes states as users see them. None is X_T itself."""
        self.chain, self.function = chain, function or (lambda x: x)
        self.shape = tuple(self.function(chain.physical(chain.start)).shape[1:])
        self.noise = chain.tensor(noise).expand(self.shape).flatten()
        whole = function is None and not self.noise.any()
        self.charted = whole and chain.on_sphere
        """Whether Y is a point of the sphere, which has a coordinate fewer than it has numbers."""
        self.pinned = whole and not self.charted
        """Whether Y is the whole state, exactly, in flat space."""
        self.outputs = len(self.noise) - self.charted

    def __call__(self, x: Tensor) -> Tensor:
        """Y without its noise."""
        return self.function(self.chain.physical(x)).reshape(len(x), -1)

    def state(self, y: Tensor) -> Tensor:
        """The state that y pins."""
        chain = self.chain
        return ((y.reshape(len(y), *chain.shape) - chain.offset) / chain.unit).reshape(len(y), -1)

    def residual(self, x: Tensor, y: Tensor) -> Tensor:
        """By how much a state misses y, (rows, outputs)."""
        return normal_coordinates(x, y) if self.charted else self(x) - y

    def jacobian(self, x: Tensor, increment: Tensor, y: Tensor) -> Tensor:
        """Of the residual after this increment, (rows, outputs, size)."""
        x, y = x.repeat(self.outputs, 1), y.repeat(self.outputs, 1)
        return jacobian(lambda z: self.residual(self.chain.move(x, z), y), increment, self.outputs)

    def simulate(self, draws: Draws, exploring: Tensor) -> tuple[Tensor, Tensor]:
        """Unconditioned paths' noises and values of Y. Rows that are `exploring` reach rarer values."""
        gain = 1 + exploring[:, None] * EXTRA_NOISE * draws.uniform(1).double() / math.sqrt(self.outputs)
        noises = self.chain.noises(draws) * gain
        y = self(self.chain.simulate(noises)[-1])
        return noises, y + self.noise * gain * draws.normal(y.shape[1])

    def values(self, given: Any) -> Tensor:
        """Values of Y, from an array shaped like one or several."""
        values, count = self.chain.tensor(given), len(self.noise)
        if not values.numel() or values.numel() % count or not values.isfinite().all():
            raise UserError(f"Y has {count} finite numbers, which the value given does not match")
        values = values.reshape(-1, count)
        if not self.charted:
            return values
        if not torch.allclose(values.norm(dim=1), values.new_ones(1), atol=1e-3):
            raise UserError("the process stays on the unit sphere, so the value given must be a unit vector")
        return values / values.norm(dim=1, keepdim=True)

    def require_density(self, y: Tensor, statistics: Statistics) -> None:
        """Refuses a value that an exact Y takes on a whole region, as max(X, 0) takes 0."""
        mean, std = statistics.mean[-1], statistics.std[-1]
        near, far = torch.randn(2, PLATEAU_PROBES, len(mean), generator=generator("plateaus")).to(mean)
        ends = mean + std * near
        reach = torch.logspace(-1, 2, PLATEAU_PROBES).to(ends)[:, None] * (std + ends.abs())
        seen = self(ends + reach * far)
        if any(((seen == value) & (self.noise == 0)).any() for value in y):
            raise UserError(
                "Y equals the value given on a whole region, so it has no density there. To condition on "
                "such an event, add a little `noise` to the condition."
            )

    def linearity(self, pilot: Pilot) -> dict[str, Tensor]:
        """The `linear` and `curvature` of `Statistics`."""
        ends, linear = pilot.states[-1], self.pinned
        if not (self.pinned or self.chain.on_sphere):
            x = torch.cat([ends[:4], -ends[:4], 10 * pilot.normal("slopes", *ends[:4].shape)])
            slopes = self.jacobian(x, torch.zeros_like(x), self(x))
            linear = torch.allclose(slopes, slopes[:1])
        curvature = self.noise.new_zeros(self.outputs)
        if not (linear or self.charted):
            half = (ends.roll(1, 0) - ends) / 2
            ahead, behind = (self(self.chain.move(ends, step)) for step in (half, -half))
            curvature = 4 * (ahead + behind - 2 * self(ends)).square().nan_to_num().mean(0)
        return {"linear": ends.new_tensor(float(linear)), "curvature": curvature}
