"""Where each route runs, how wide it is, and so which one a path is on."""

import copy
import math

import torch
from torch import Tensor

from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.outlines import Outlines
from hsidsl.runtime.processes.proposals import inverse_of_root, root
from hsidsl.runtime.processes.scout import Routes

LEAST_SHARE, DOUBT = 0.4, 3.5  # a route's share can be out by several nats, so none gets very little


class Atlas:
    """A large state is seen in a few coordinates, x @ `chart`. `spreads` are covariances in those."""

    def __init__(
        self, observation: Observation, routes: Routes, spreads: Tensor, chart: Tensor | None = None
    ) -> None:
        self.observation, self.chart = observation, chart
        self.labels, self.evidence = routes.labels, routes.evidence
        self.states = self.seen(routes.states).nan_to_num(0, 0, 0)
        shape, variances = routes.ends.shape, spreads.diagonal(dim1=2, dim2=3)
        self.outlines = Outlines.of(
            observation, self.states.flatten(1, 2), variances, routes.ends.flatten(), shape[1]
        )
        usual = variances.unflatten(1, shape).nan_to_num(0, 0, 0).amax((0, 1)).repeat(shape[0], 1)
        spreads = spreads + torch.diag_embed(1e-3 * usual + 1e-300)
        self.whiten = inverse_of_root(root(spreads)).unflatten(1, shape)
        odds = self.whiten.diagonal(dim1=3, dim2=4).log().sum(3)
        over = torch.arange(len(odds), device=odds.device)[:, None, None] >= routes.ends
        self.odds = odds.masked_fill(over | odds.isnan(), -math.inf)

    @property
    def doubts(self) -> Tensor:
        """In proportion to how much each route may yet turn out to matter."""
        return (self.evidence / DOUBT).exp()

    def seen(self, x: Tensor) -> Tensor:
        return x if self.chart is None else x @ self.chart

    def take(self, chosen: Tensor | slice) -> "Atlas":
        """For some of the values."""
        other = copy.copy(self)
        other.states, other.whiten = self.states[:, :, chosen], self.whiten[:, :, chosen]
        other.labels, other.evidence = self.labels[:, chosen], self.evidence[:, chosen]
        other.odds, other.outlines = self.odds[:, :, chosen], Outlines(*(a[:, chosen] for a in self.outlines))
        return other

    def away(self, k: int, x: Tensor) -> Tensor:
        """From each route, (route, value, path, coordinate)."""
        return self.seen(x).unflatten(0, (self.labels.shape[1], -1)) - self.states[k, :, :, None]

    def heed(self, k: int, x: Tensor, wary: bool) -> Tensor:
        """Each route's say, (route, value, path): by its share, or `wary` of that share's error."""
        if len(self.labels) == 1:
            return x.new_ones(len(x)).view(1, self.labels.shape[1], -1)
        misfit = (self.away(k, x) @ self.whiten[k].mT).square().sum(3).nan_to_num(math.inf)
        shares = (self.evidence.exp() + LEAST_SHARE * self.doubts).log() if wary else self.evidence
        return ((self.odds[k] + shares)[..., None] - misfit / 2).softmax(0)

    def misfits(self, states: Tensor, ends: Tensor) -> Tensor:
        """How far each path is from each route, (route, value, path). A spare route is infinitely far."""
        if not self.labels.any():
            return states.new_zeros(1, *ends.view(self.labels.shape[1], -1).shape)
        misfit = self.outlines.misfit(self.observation, self.seen(states), ends).nan_to_num(math.inf)
        misfit = misfit.where(self.evidence.isfinite()[..., None], math.inf).sqrt()
        labels = self.labels[..., None].expand_as(misfit)
        return torch.full_like(misfit, math.inf).scatter_reduce(0, labels, misfit, "amin")


def blended(heed: Tensor, each: Tensor) -> Tensor:
    """Each path's mean of something that the routes have, (route, value, size)."""
    return (heed.permute(1, 2, 0) @ each.transpose(0, 1)).flatten(0, 1)
