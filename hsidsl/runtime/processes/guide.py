"""A Gaussian proposal for each conditioned step, and the last step, which lands exactly on the observation.

The proposal treats the noise still to come as a Brownian motion, and the observation as linear. It is exact
for a Brownian bridge. Everything here is in units of the step's standard normal noise ξ.
"""

import math

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Increment
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.proposals import Conditional, Isotropic, Proposal, apply, inverse_of_root, root
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.randomness import Draws

NEWTON_STEPS = 20
NEWTON_TOLERANCE = 1e-5  # in standard deviations of the last step


class Guide:
    def __init__(self, observation: Observation, statistics: Statistics) -> None:
        self.observation, self.chain = observation, observation.chain
        self.remaining = statistics.remaining.tolist()
        # How far the drift takes a typical path after each step.
        self.trend = statistics.shift.flip(0).cumsum(0).flip(0) - statistics.shift
        # The instrument's variance, and what linearising leaves out, which tames the proposal at a flat Y.
        to_come = 1 - self.chain.times[1:, None] / self.chain.process.horizon
        self.variance = observation.noise[: observation.outputs] ** 2 + statistics.curvature * to_come**2
        self.shared_slope = None
        if statistics.linear and not observation.pinned:
            x = statistics.mean[-1:]
            self.shared_slope = observation.jacobian(x, torch.zeros_like(x), observation(x))

    def propose(self, k: int, x: Tensor, step: Increment, y: Tensor) -> Proposal:
        observation, remaining = self.observation, self.remaining[k]
        travel = step.shift * remaining if self.chain.process.denoising else step.shift + self.trend[k]
        if observation.pinned:
            gap = observation.state(y) - x - travel
            return Isotropic(step.factor.solve(gap) / remaining, math.sqrt(1 - 1 / remaining))
        sensitivity = step.factor.after(self._slope(x, travel, y))
        rest = (remaining - 1) * sensitivity @ sensitivity.mT + self.variance[k].diag()
        return Conditional(-observation.residual(self.chain.move(x, travel), y), sensitivity, rest)

    def land(self, x: Tensor, step: Increment, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """The last step's ξ given Y = y, and the log of an unbiased estimate of p(y | x)."""
        chain, observation = self.chain, self.observation
        size, outputs = chain.size, observation.outputs
        constant = -outputs * math.log(2 * math.pi) / 2
        if observation.pinned:
            noise = step.factor.solve(observation.state(y) - x - step.shift)
            volume = step.factor.log_volume(size) + chain.unit.expand(chain.shape).log().sum()
            return noise, constant - noise.square().sum(1) / 2 - volume

        # The instrument's noise joins ξ, so a noisy Y is an exact constraint on both. The directions that
        # leave Y alone are drawn freely, and Newton's method finds the others.
        deviations = observation.noise[:outputs]

        def linearised(both: Tensor) -> tuple[Tensor, Tensor]:
            increment = step.at(both[:, :size])
            residual = observation.residual(chain.move(x, increment), y) + deviations * both[:, size:]
            slope = step.factor.after(self._slope(x, increment, y))
            return residual, torch.cat([slope, deviations.diag().expand(len(slope), -1, -1)], 2)

        both = draws.normal(size + outputs).double()
        slope = linearised(torch.zeros_like(both))[1]
        whiten = inverse_of_root(root(slope @ slope.mT))
        directions = whiten @ slope
        both = both - apply(directions.mT, apply(directions, both))
        for _ in range(NEWTON_STEPS):
            residual, slope = linearised(both)
            along, error = slope @ directions.mT, apply(whiten, residual).norm(dim=1)
            if not (error > NEWTON_TOLERANCE).any():
                break
            both = both - apply(directions.mT, apply(torch.linalg.inv_ex(along).inverse, residual))
        density = -apply(directions, both).square().sum(1) / 2 - torch.linalg.slogdet(along).logabsdet
        return both[:, :size], torch.where(error <= NEWTON_TOLERANCE, constant + density, -math.inf)

    def _slope(self, x: Tensor, increment: Tensor, y: Tensor) -> Tensor:
        return self.observation.jacobian(x, increment, y) if self.shared_slope is None else self.shared_slope
