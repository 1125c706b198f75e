"""Conditioned paths and their importance weights."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.condition import Condition
from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.features import Features
from hsidsl.runtime.processes.guide import Guide
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.proposals import Isotropic, Proposal
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.randomness import Draws

LARGEST_PUSH = 3.0  # standard deviations a step; beyond it, a poor network drives its own paths to overflow


class Record(NamedTuple):
    """What training needs to know of a step."""

    inputs: tuple[Tensor, Tensor]
    proposal: Proposal
    odds: Tensor


@dataclass
class Paths:
    states: Tensor  # (steps + 1, rows, size)
    noises: Tensor  # (steps, rows, size), as the unconditioned process would have needed them
    log_weights: Tensor  # reference over proposal density; their mean estimates p(y | X0); -inf if lost
    records: list[Record] = field(default_factory=list)


class Sampler:
    """Draws each step's noise from the guide's proposal, as the control corrects it if there is one."""

    def __init__(
        self, observation: Observation, condition: Condition, statistics: Statistics, control: Control | None
    ) -> None:
        self.chain, self.guided, self.control = observation.chain, condition.guided, control
        self.guide = Guide(observation, statistics)
        self.features = Features(self.chain, statistics, condition.amortised)

    @torch.no_grad()
    def walk(self, y: Tensor, draws: Draws, replay: Tensor | None = None) -> Paths:
        """One path for each row of y. With `replay`, the first rows follow it, and steps are recorded."""
        chain, control, root = self.chain, self.control, math.sqrt(self.chain.steps)
        x, log_weights = chain.start.expand(len(y), -1), y.new_zeros(len(y))
        states, noises, records = [x], [], []
        for k in range(chain.steps):
            with torch.set_grad_enabled(chain.process.denoising and control is not None):
                x = x.detach().requires_grad_(torch.is_grad_enabled())
                step = chain.increment(k, x)
            last = k == chain.steps - 1
            if last:
                noise, density = self.guide.land(x, step, y, draws)
                log_weights = log_weights + density
            if not (last and self.guided):
                proposal = Isotropic(noise, 1.0) if last else self.guide.propose(k, x, step, y)
                w = white = draws.normal(chain.size).double()
                pull = proposal.mean * root
                proposal = proposal if self.guided else Isotropic(x.new_zeros(1, chain.size), 1.0)
                volume = proposal.log_volume
                if control is not None:
                    inputs = self.features.inputs(k, x, y, pull), self.features.directions(k, x, step, pull)
                    mean, log_scale, odds = control.heads(*inputs)
                    push = (mean / root).clamp(-LARGEST_PUSH, LARGEST_PUSH) if self.guided else mean / root
                    w = push + log_scale.exp() * white
                    volume = volume + log_scale.sum(1)
                    if replay is not None:
                        records.append(Record(inputs, proposal, odds))
                noise = proposal.mean + proposal.colour(w)
                if not last:
                    log_weights = log_weights + (white.square() - noise.square()).sum(1) / 2 + volume
            if replay is not None:
                noise[: replay.shape[1]] = replay[k]
            x = chain.move(x, step.at(noise))
            states.append(x)
            noises.append(noise)
        sound = log_weights.isfinite() & x.isfinite().all(1)
        return Paths(torch.stack(states), torch.stack(noises), log_weights.where(sound, -math.inf), records)
