"""The guide for a trained bridge, whose denoiser forecasts what will be read.

The forecast's error is nothing like a Brownian motion's: some pixels are settled from the start, and others
move together. A step with the wrong covariance in many directions has uneven weights whatever its mean, so
this guide measures the covariance, on unconditioned paths.
"""

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, Increment, jacobian
from hsidsl.runtime.processes.clipping import ClippedReadings
from hsidsl.runtime.processes.guide import Aim, PlainGuide
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.processes.proposals import Conditional, apply
from hsidsl.runtime.processes.statistics import Statistics

GRADIENTS = 512  # that are carried back through the pilot's paths
PIXEL_INPUTS = 6


def reader(observation: Observation) -> Tensor | None:
    """The matrix that takes the last state to what is read, before any view, if this guide can serve."""
    chain, stop = observation.chain, observation.stops[0]
    if not chain.process.denoising or stop.step < chain.steps or stop.pinned or observation.event:
        return None
    if observation.linear:
        return jacobian(observation, chain.start, stop.outputs)[0]
    pixels = observation.pixels if chain.process.view else None
    return None if pixels is None else torch.nn.functional.one_hot(pixels, chain.size).to(chain.start)


def forecast_errors(observation: Observation, pilot: Pilot) -> dict[str, Tensor]:
    """The `Statistics` of forecasts."""
    chain, matrix, states = observation.chain, reader(observation), pilot.states
    assert matrix is not None
    count = min(max(GRADIENTS // len(matrix), 1), states.shape[1])
    gradients, slopes, errors = matrix.repeat(count, 1), [], []
    for k in reversed(range(chain.steps)):
        with torch.enable_grad():
            x = states[k, :count].repeat_interleave(len(matrix), 0).requires_grad_()
            step = chain.increment(k, x)
        slopes.append(step.factor.transposed(gradients.unflatten(0, (count, -1)).mean(0)))
        gradients = gradients + torch.autograd.grad(step.shift, x, gradients)[0]
        forecast = states[k] + chain.increment(k, states[k]).shift * pilot.increments["remaining"][k]
        errors.append((states[-1] - forecast) @ matrix.T)
    deviation, bias = torch.std_mean(torch.stack(errors[::-1]).detach(), 1)
    return {"forecast_slope": torch.stack(slopes[::-1]), "forecast_bias": bias, "forecast_error": deviation}


class ForecastGuide(PlainGuide):
    def __init__(self, observation: Observation, statistics: Statistics) -> None:
        matrix, chain = reader(observation), observation.chain
        assert matrix is not None
        self.observation, self.statistics, self.matrix = observation, statistics, matrix
        self.remaining = statistics.remaining.tolist()
        # Mean slopes give the correlations, of which a pilot has too few paths to measure many.
        linear = (statistics.forecast_slope @ statistics.forecast_slope.mT).flip(0).cumsum(0).flip(0)
        stretch = statistics.forecast_error / linear.diagonal(dim1=1, dim2=2).sqrt().clamp_min(1e-150)
        covariances = linear * stretch[:, None] * stretch[..., None]
        self.rests = torch.cat([covariances[1:], 0 * covariances[:1]])
        self.spread = matrix / matrix.abs().amax(1, keepdim=True).clamp_min(1e-300)
        self.offset = observation(0 * chain.start)
        self.clipped = ClippedReadings(observation) if chain.process.view else None

    def aim(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor) -> Aim:
        """A walk asks for its steps in order."""
        statistics, slope, rest = self.statistics, self.statistics.forecast_slope[k, None], self.rests[k]
        image = x + step.shift * self.remaining[k]
        forecast = image @ self.matrix.T + statistics.forecast_bias[k]
        covariance = rest + slope @ slope.mT
        if self.clipped:
            reading, variance = self.clipped.as_gaussian(y, forecast, covariance, afresh=k == 0)
            target = self.clipped.likelihood.centre
        else:
            target = reading = y - self.offset
            variance = self.observation.noise.square()[None]
        proposal = Conditional(reading - forecast, slope, rest + torch.diag_embed(variance))
        if not step.shift.requires_grad:
            return Aim(proposal, statistics.mean[k])

        # The lead has the denoiser's own slope at this state. Alone, it would leave a heavy tail of weights.
        pull = apply(proposal.per_whole.mT, apply(proposal.per_whole, reading - forecast))
        local = pull @ self.matrix
        local = local + self.remaining[k] * torch.autograd.grad(step.shift, x, local)[0]
        own = covariance.diagonal(dim1=1, dim2=2)
        read = [pull * own.sqrt(), (target - forecast) / own.sqrt(), own / (own + variance), 1 + 0 * own]
        pixels = torch.stack([each.expand_as(pull) for each in read], 1) @ self.spread
        return Aim(
            proposal,
            statistics.mean[k],
            proposal.whiten(step.factor.transposed(local) - proposal.mean),
            torch.cat([torch.stack([x, image], 1), pixels], 1),
        )
