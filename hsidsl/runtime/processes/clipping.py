"""Readings of pixels through a view that may clip them, made Gaussian by expectation propagation.

A pixel that is read at its bound says only that the state is somewhere beyond it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.intervals import truncated
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.proposals import apply

REACH, NODES = 12.0, 4801  # of the table of the view; a bridge's fields are standardised
FLAT = 5e-3  # of the view's spread: it may creep by this much beside a bound
FIRST_PASSES = 4
VAGUEST = 1e-3  # the least precision of a reading, in units of the forecast's


class Likelihood(NamedTuple):
    """In the state: constant below the lower edge, Gaussian between the edges, and constant above."""

    centre: Tensor
    variance: Tensor
    levels: Tensor  # (3, rows, numbers): the log of each piece's height


class ClippedReadings:
    def __init__(self, observation: Observation) -> None:
        chain = observation.chain
        self.noise, self.nodes = observation.noise, torch.linspace(-REACH, REACH, NODES).to(chain.start)
        self.table = observation(self.nodes[:, None].expand(-1, chain.size)).T.contiguous()
        self.low, self.high = self.table[:, 0], self.table[:, -1]
        slack = FLAT * self.table[:, self.nodes.abs() < 2].std(1, keepdim=True)
        self.first = (self.table <= self.low[:, None] + slack).sum(1) - 1
        self.last = NODES - (self.table >= self.high[:, None] - slack).sum(1)
        far = torch.full_like(self.low, math.inf)
        self.edges = torch.stack([-far, self.nodes[self.first], self.nodes[self.last], far])[:, None]

    def as_gaussian(
        self, y: Tensor, forecast: Tensor, covariance: Tensor, afresh: bool
    ) -> tuple[Tensor, Tensor]:
        """Readings of the state, and their variances. Unless `afresh`, one pass refines the last ones."""
        if afresh:
            self.likelihood = self._likelihood(y)
            self.reading, self.variance = forecast, covariance.diagonal(dim1=1, dim2=2).expand_as(y) / VAGUEST
        for _ in range(FIRST_PASSES if afresh else 1):
            inverse = torch.linalg.inv_ex(covariance + torch.diag_embed(self.variance)).inverse
            whole = 1 / inverse.diagonal(dim1=1, dim2=2)
            # Each pixel's forecast, given the readings of the others.
            mean = self.reading - apply(inverse, self.reading - forecast) * whole
            variance = (whole - self.variance).clamp_min(1e-12)
            shift, kept = self._posterior(mean, variance)
            removed = (1 - kept / variance).clamp(VAGUEST, 1 - 1e-9)
            self.reading, self.variance = mean + shift / removed, variance * (1 / removed - 1)
        return self.reading, self.variance

    def _posterior(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The shift in the mean, and the variance."""
        centre, width, levels = self.likelihood
        gain = variance / (variance + width)
        means = torch.stack([mean, mean.lerp(centre, gain), mean])
        variances = torch.stack([variance, gain * width, variance])
        log_masses, shifts, removed = truncated(means, variances, self.edges[:-1], self.edges[1:])
        log_masses[1] += ((1 - gain).log() - (centre - mean).square() / (variance + width)) / 2
        shares, shifts = (log_masses + levels).softmax(0), means - mean + shifts
        shift = (shares * shifts).sum(0)
        return shift, (shares * (variances * (1 - removed) + (shifts - shift).square())).sum(0)

    def _likelihood(self, y: Tensor) -> Likelihood:
        noise, inside = self.noise.maximum(1e-6 * y.abs() + 1e-9), y.clamp(self.low, self.high)
        below, above = (inside - noise).maximum(self.low), (inside + noise).minimum(self.high)
        per_unit = ((self._state(above) - self._state(below)) / (above - below)).clamp_min(1e-12)
        levels = torch.stack([y - self.low, 0 * y, y - self.high]) / noise
        centre = self._state(inside) + (y - inside) * per_unit
        return Likelihood(centre, (noise * per_unit).square(), -levels.square() / 2)

    def _state(self, values: Tensor) -> Tensor:
        """Between the edges, the state that is seen as these values."""
        after = torch.searchsorted(self.table, values.T.contiguous()).T.clamp(self.first + 1, self.last)
        low, high = self.table.T.gather(0, after - 1), self.table.T.gather(0, after)
        return self.nodes[after - 1].lerp(self.nodes[after], ((values - low) / (high - low)).nan_to_num())
