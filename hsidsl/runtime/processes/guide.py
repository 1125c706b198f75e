"""Guides: a Gaussian proposal for each conditioned step, in units of the step's standard normal noise ξ."""

import math
from dataclasses import replace
from typing import NamedTuple, Protocol

import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor

from hsidsl.runtime.processes.atlas import Atlas
from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.factor import Factor
from hsidsl.runtime.processes.intervals import as_reading
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.proposals import Conditional, Dense, Isotropic, Proposal
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.processes.stops import Stop

NODES = 9


class Aim(NamedTuple):
    proposal: Proposal  # which the network corrects
    centre: Tensor  # the network is shown the state's difference from it
    lead: Tensor | None = None  # a way in which the step may need correcting, in the proposal's units
    pixels: Tensor | None = None  # (rows, channel, size): what a network for each pixel is shown


class Guide(Protocol):
    """`chain` has the parameters of y's rows. The step has a graph if the process denoises."""

    @property
    def atlas(self) -> Atlas | None:
        """Of the routes, if it knows any."""

    def aim(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor) -> Aim: ...

    def alone(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor, aim: Aim) -> Proposal:
        """For paths that do without the network. It takes every route."""

    def later(self, k: int, x: Tensor, step: Increment) -> Dense | None:
        """For a step that lands on a reading: its law given those after it, if the guide looks that far."""


class PlainGuide:
    """One that knows no routes, and looks only as far as the next reading."""

    atlas = None

    def alone(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor, aim: Aim) -> Proposal:
        return aim.proposal

    def later(self, k: int, x: Tensor, step: Increment) -> None:
        return None


class BrownianGuide(PlainGuide):
    """Treats the noise until the next reading as a Brownian motion, and that reading as linear.

    It is exact for a Brownian bridge, and costs little however large the state is.
    """

    def __init__(self, observation: Observation, statistics: Statistics) -> None:
        self.observation, self.statistics = observation, statistics
        chain, shift = observation.chain, statistics.shift
        self.remaining = statistics.remaining_until([stop.step for stop in observation.ahead]).tolist()
        # How far the drift takes a typical path after each step.
        self.trend = shift.flip(0).cumsum(0).flip(0) - shift
        x = statistics.mean[-1:]
        y = observation(x)
        self.slopes = {
            stop.step: stop.slope(chain, x, torch.zeros_like(x), y)
            for stop in observation.stops
            if stop.linear and not stop.pinned
        }

    def aim(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor) -> Aim:
        proposal, lead = self._propose(chain, self.observation.ahead[k], k, x, step, y), None
        if step.shift.requires_grad:
            lead = denoisers_lead(x, step, proposal.mean, self.remaining[k])
        return Aim(proposal, self.statistics.mean[k], lead)

    def _propose(self, chain: Chain, stop: Stop, k: int, x: Tensor, step: Increment, y: Tensor) -> Proposal:
        remaining, trend = self.remaining[k], self.trend[k] - self.trend[stop.step - 1]
        travel = step.shift * remaining if chain.process.denoising else step.shift + trend
        if stop.pinned:
            state = (stop.pick(y).reshape(len(y), *chain.shape) - chain.offset) / chain.unit
            gap = state.reshape(len(y), -1) - x - travel
            return Isotropic(step.factor.solve(gap) / remaining, math.sqrt(1 - 1 / remaining))
        slope, residual = self.slopes.get(stop.step), stop.residual(chain, chain.move(x, travel), y)
        if chain.process.view:
            residual, slope = self._blurred(stop, x + travel, step.factor * math.sqrt(remaining), y)
        sensitivity = step.factor.after(stop.slope(chain, x, travel, y) if slope is None else slope)
        # The instrument's variance, and what linearising leaves out, which tames the proposal at a flat Y.
        curvature = stop.pick(self.statistics.curvature[None])[0] * (not (stop.charted or chain.process.view))
        variance = (stop.deviations**2 + curvature * (1 - (k + 1) / stop.step) ** 2)[: stop.outputs]
        shared = sensitivity @ sensitivity.mT
        rest, gap = (remaining - 1) * shared + variance.diag(), -residual
        if stop.interval:
            gap, variance = as_reading(-gap, (rest + shared).diagonal(dim1=1, dim2=2), *stop.interval)
            rest = rest + torch.diag_embed(variance)
        return Conditional(gap, sensitivity, rest)

    def _blurred(self, stop: Stop, end: Tensor, spread: Factor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The residual and its slope, through the view smoothed over the noise that is still to come.

        A view may be flat at a bound, where its own slope would steer nothing.
        """
        chain, function = self.observation.chain, self.observation.function
        width = spread.dense(chain.size).norm(dim=2)
        nodes, masses = (end.new_tensor(each)[:, None, None] for each in hermegauss(NODES))
        seen = chain.physical(end + nodes * width).flatten(2) * masses / masses.sum()
        mean, gain = seen.sum(0), (nodes * seen).sum(0) / width
        direct = replace(stop, function=lambda x: function(x.view(-1, *chain.shape)).reshape(len(x), -1))
        return direct.residual(chain, mean, y), direct.slope(chain, mean, 0 * mean, y) * gain[:, None]


def denoisers_lead(x: Tensor, step: Increment, pull: Tensor, remaining: float) -> Tensor:
    """The denoiser knows how the rest of an image moves with the part that is observed."""
    (carried,) = torch.autograd.grad(step.shift, x, step.factor.solve_transposed(pull))
    return step.factor.transposed(carried) * remaining
