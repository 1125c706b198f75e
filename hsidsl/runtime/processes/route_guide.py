"""The guide for small states, which knows the routes to the observation.

It offers two steps. One follows the routes, each as much as the path's state is likely to belong to it, and
so takes them all, but each at one pace. The other treats the chain as linear round the places where the
routes are read. That one varies slowly, and is the one that the network corrects. Both are exact for a linear
equation with linear readings, however many there are and whatever the noise reaches.
"""

import copy
import math

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.guide import Aim
from hsidsl.runtime.processes.outlines import Outlines
from hsidsl.runtime.processes.proposals import Dense, inverse_of_root, root
from hsidsl.runtime.processes.scout import Routes
from hsidsl.runtime.processes.tubes import Problem
from hsidsl.runtime.processes.twisting import Twist

LEAST_SHARE, DOUBT = 0.4, 3.5  # Laplace's shares can be out by several nats, so no route gets very little


class RouteGuide:
    def __init__(self, problem: Problem, routes: Routes) -> None:
        observation = self.observation = problem.observation
        shape, ends, states = routes.ends.shape, routes.ends.flatten(), routes.states.flatten(1, 2)
        self.labels, self.evidence = routes.labels, routes.evidence
        self.along = Twist(problem, problem.follow(routes.noises.flatten(1, 2), states), ends, tethered=True)

        stops = ends.new_tensor([0, *(stop.step for stop in observation.ahead)])[:, None].minimum(ends)
        read = states.take_along_dim(stops[..., None], 0)
        if all(stop.pinned for stop in observation.stops):
            read = read[:, : shape[1]]
        resting = problem.follow(0 * read[1:], read)
        self.resting = Twist(problem, resting, ends.amax().expand(read.shape[1]), tethered=False)

        variances = self.along.spreads.diagonal(dim1=2, dim2=3)
        self.outlines = Outlines.of(observation, states, variances, ends, shape[1])
        usual = variances.unflatten(1, shape).nan_to_num(0, 0, 0).amax((0, 1)).repeat(shape[0], 1)
        spreads = self.along.spreads + torch.diag_embed(1e-3 * usual + 1e-300)
        self.whiten = inverse_of_root(root(spreads)).unflatten(1, shape)
        odds = self.whiten.diagonal(dim1=3, dim2=4).log().sum(3)
        over = torch.arange(len(states), device=ends.device)[:, None, None] >= routes.ends
        self.odds = odds.masked_fill(over | odds.isnan(), -math.inf)

    @property
    def doubts(self) -> Tensor:
        """In proportion to how much each route may yet turn out to matter."""
        return (self.evidence / DOUBT).exp()

    def take(self, chosen: Tensor | slice) -> "RouteGuide":
        """The guide for some of the values."""
        other = copy.copy(self)
        other.along, other.resting = self.along.take(chosen), self.resting.take(chosen)
        other.whiten, other.odds = self.whiten[:, :, chosen], self.odds[:, :, chosen]
        other.labels, other.evidence = self.labels[:, chosen], self.evidence[:, chosen]
        other.outlines = Outlines(*(each[:, chosen] for each in self.outlines))
        return other

    def aim(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor) -> Aim:
        (heed, wary), states = self._heed(k, x), self.along.states[k]
        if wary is None:
            centre = states[0].repeat_interleave(len(x) // states.shape[1], 0)
        else:
            centre = (wary.permute(1, 2, 0) @ states.transpose(0, 1)).flatten(0, 1)
        resting = self.resting.propose(chain, k, x, step, y, heed)
        return Aim(resting, centre, self.along.propose(chain, k, x, step, y, wary))

    def later(self, k: int, x: Tensor, step: Increment) -> Dense | None:
        if k + 1 == self.observation.stops[-1].step:
            return None
        return self.resting.later(k, x, step, self._heed(k, x)[0])

    def misfits(self, states: Tensor, ends: Tensor) -> Tensor:
        """How far each path is from each route, (route, value, path). A spare route is infinitely far."""
        if not self.labels.any():
            return states.new_zeros(1, *ends.view(self.labels.shape[1], -1).shape)
        misfit = self.outlines.misfit(self.observation, states, ends).nan_to_num(math.inf)
        misfit = misfit.where(self.evidence.isfinite()[..., None], math.inf).sqrt()
        labels = self.labels[..., None].expand_as(misfit)
        return torch.full_like(misfit, math.inf).scatter_reduce(0, labels, misfit, "amin")

    def _heed(self, k: int, x: Tensor) -> tuple[Tensor, Tensor] | tuple[None, None]:
        """Each route's say: by Laplace's shares, and by shares that allow for their error."""
        if len(self.labels) == 1:
            return None, None
        away = x.reshape(self.labels.shape[1], -1, x.shape[1]) - self.along.states[k, :, :, None]
        odds = self.odds[k, ..., None] - (away @ self.whiten[k].mT).square().sum(3).nan_to_num(math.inf) / 2
        wary = (self.evidence.exp() + LEAST_SHARE * self.doubts).log()
        return (odds + self.evidence[..., None]).softmax(0), (odds + wary[..., None]).softmax(0)
