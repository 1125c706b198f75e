"""The guide for small states, which makes the chain linear round the routes to the observation.

It offers two steps. One follows the routes, each as much as the path's state is likely to belong to it, and
so takes them all, but each at one pace. The other treats the chain as linear round the places where the
routes are read. That one varies slowly, and is the one that the network corrects. Both are exact for a linear
equation with linear readings, however many there are and whatever the noise reaches.

The network is shown only where a path is going, and not the route there. A route's pace is all but free, so
it is whatever the search happened to leave, and differs from one value of Y to the next.
"""

import copy

from torch import Tensor

from hsidsl.runtime.processes.atlas import Atlas, blended
from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.guide import Aim
from hsidsl.runtime.processes.proposals import Dense
from hsidsl.runtime.processes.scout import Routes
from hsidsl.runtime.processes.tubes import Problem
from hsidsl.runtime.processes.twisting import Twist


class RouteGuide:
    def __init__(self, problem: Problem, routes: Routes) -> None:
        observation = self.observation = problem.observation
        ends, states = routes.ends.flatten(), routes.states.flatten(1, 2)
        self.along = Twist(problem, problem.follow(routes.noises.flatten(1, 2), states), ends, tethered=True)
        self.atlas = Atlas(observation, routes, self.along.spreads)

        stops = ends.new_tensor([0, *(stop.step for stop in observation.ahead)])[:, None].minimum(ends)
        read = states.take_along_dim(stops[..., None], 0)
        if all(stop.pinned for stop in observation.stops):
            read = read[:, : len(problem.values)]
        resting = problem.follow(0 * read[1:], read)
        self.resting = Twist(problem, resting, ends.amax().expand(read.shape[1]), tethered=False)

    def take(self, chosen: Tensor | slice) -> "RouteGuide":
        """The guide for some of the values."""
        other = copy.copy(self)
        other.along, other.resting = self.along.take(chosen), self.resting.take(chosen)
        other.atlas = self.atlas.take(chosen)
        return other

    def aim(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor) -> Aim:
        heed, goals = self._heed(k, x), self.resting.states[k + 1]
        goal = (
            goals[0].repeat_interleave(len(x) // goals.shape[1], 0) if heed is None else blended(heed, goals)
        )
        proposal = self.resting.propose(chain, k, x, step, y, heed)
        straight = (goal - x - step.shift) / (self.observation.ahead[k].step - k)
        return Aim(proposal, goal, proposal.whiten(chain.noise_for(step.factor, straight) - proposal.mean))

    def alone(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor, aim: Aim) -> Dense:
        return self.along.propose(chain, k, x, step, y, self.atlas.heed(k, x, wary=True))

    def later(self, k: int, x: Tensor, step: Increment) -> Dense | None:
        if k + 1 == self.observation.stops[-1].step:
            return None
        return self.resting.later(k, x, step, self._heed(k, x))

    def _heed(self, k: int, x: Tensor) -> Tensor | None:
        return self.atlas.heed(k, x, wary=False) if self.resting.states.shape[1] > 1 else None
