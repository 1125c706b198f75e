"""Gives a guide that knows no routes a second step, which takes them all."""

import copy

import torch
from torch import Tensor

from hsidsl.runtime.processes.atlas import Atlas, blended
from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.guide import Aim, Guide
from hsidsl.runtime.processes.proposals import Proposal
from hsidsl.runtime.processes.scout import Routes
from hsidsl.runtime.processes.sketches import sketch
from hsidsl.runtime.processes.tubes import Problem


class TetheredGuide:
    """To the plain guide's step it adds the force that makes up a route's own noise, and feedback.

    The routes are those to one value, and serve all paths whatever their parameters.
    """

    def __init__(self, plain: Guide, problem: Problem, routes: Routes) -> None:
        self.plain, self.aim, self.later = plain, plain.aim, plain.later
        chain, states = problem.observation.chain_for(problem.values), routes.states[:, :, 0]
        self.sketch = sketch(problem, states, routes.evidence[:, 0].isfinite())
        self.atlas = Atlas(problem.observation, routes, self.sketch.spreads, self.sketch.chart)
        y = problem.values.expand(states.shape[1], -1)
        pulls = [
            plain.aim(chain, k, x, chain.increment(k, x), y).proposal.mean for k, x in enumerate(states[:-1])
        ]
        self.forces = (routes.noises - torch.stack(pulls)[:, :, None]).nan_to_num(0, 0, 0)

    def alone(self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor, aim: Aim) -> Proposal:
        heed, proposal = self.atlas.heed(k, x, wary=True), copy.copy(aim.proposal)
        held = (heed[:, 0, :, None] * (self.atlas.away(k, x)[:, 0] @ self.sketch.holds[k])).sum(0)
        proposal.mean = (
            proposal.mean + blended(heed, self.forces[k]) - step.factor.solve(held @ self.sketch.axes)
        )
        return proposal
