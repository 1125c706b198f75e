"""Conditioned paths and their importance weights."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.features import Features
from hsidsl.runtime.processes.guide import Guide
from hsidsl.runtime.processes.landing import enter, land
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.proposals import Isotropic, Proposal
from hsidsl.runtime.randomness import Draws

LARGEST_PUSH = 3.0  # standard deviations a step; beyond it, a poor network drives its own paths to overflow


class Record(NamedTuple):
    """What training needs to know of a step."""

    step: int
    inputs: tuple[Tensor, Tensor]
    proposal: Proposal
    odds: Tensor
    push: Tensor
    nearness: Tensor | None


@dataclass
class Paths:
    states: Tensor  # (steps + 1, rows, size)
    noises: Tensor  # (steps, rows, size), as the unconditioned process would have needed them
    ends: Tensor  # the step at which each met the last of the observation
    guide_weights: Tensor  # the log of the process's density over the guide's; -inf if lost
    network_odds: Tensor  # the log of the network's density over the guide's
    aided: Tensor  # False where the guide drew it alone
    unaided: float  # the chance of that
    records: list[Record] = field(default_factory=list)

    @property
    def log_weights(self) -> Tensor:
        """Their mean estimates the density of Y, or the event's probability."""
        return self.weights_at(self.unaided)

    def weights_at(self, unaided: float) -> Tensor:
        """Against a mixture with this share of the guide alone."""
        shares = self.network_odds.new_tensor([unaided, 1 - unaided]).log()
        return self.guide_weights - torch.logaddexp(shares[0], shares[1] + self.network_odds)


class Sampler:
    """Draws each step's noise from a guide's proposal, as the control corrects it if there is one."""

    def __init__(
        self, observation: Observation, features: Features, control: Control | None, guided: bool = True
    ) -> None:
        self.observation, self.chain, self.features = observation, observation.chain, features
        self.control, self.guided = control, guided

    @torch.no_grad()
    def walk(
        self, guide: Guide, y: Tensor, draws: Draws, replay: Tensor | None = None, unaided: float = 0.0
    ) -> Paths:
        """One path for each row of y. With `replay`, the first rows follow it, and steps are recorded."""
        observation, root = self.observation, math.sqrt(self.chain.steps)
        chain, last = observation.chain_for(y), observation.stops[-1].step
        control = self.control if unaided < 1 or replay is not None else None
        aided = draws.uniform() >= unaided if unaided else y.new_ones(len(y), dtype=torch.bool)
        x, log_weights, odds = chain.start.expand(len(y), -1), y.new_zeros(len(y)), y.new_zeros(len(y))
        ends = torch.full_like(odds, 0 if observation.met_at_once else last).long()
        states, noises, records = [x], [], []
        for k in range(chain.steps):
            with torch.set_grad_enabled(chain.process.denoising and k < last):
                x = x.detach().requires_grad_(torch.is_grad_enabled())
                step = chain.increment(k, x)
            if k >= last:
                noises.append(noise := draws.normal(chain.size).double())
                states.append(x := chain.move(x, step.at(noise)))
                continue
            stop, gained, favoured = observation.ahead[k], 0 * odds, 0 * odds
            landing = stop.lands and stop.step == k + 1
            if landing and stop.interval:
                noise, gained = enter(chain, stop, x, step, draws, guide.aim(chain, k, x, step, y).proposal)
            elif landing:
                noise, gained = land(chain, stop, x, step, y, draws, guide.later(k, x, step))
            if not (landing and self.guided):
                aim = self.features.still(k, noise) if landing else guide.aim(chain, k, x, step, y)
                proposal = aim.proposal if self.guided else Isotropic(x.new_zeros(1, chain.size), 1.0)
                white, alone = draws.normal(chain.size).double(), aim.alone or proposal
                if control is None or unaided:
                    noise = alone.mean + alone.colour(white)
                    proposed = -white.square().sum(1) / 2 - alone.log_volume
                if control is not None:
                    inputs, nearness = self.features.of(chain, k, x, y, step, aim)
                    mean, log_scale, shares = control.heads(*inputs)
                    push = (mean / root).clamp(-LARGEST_PUSH, LARGEST_PUSH) if self.guided else mean / root
                    push, log_scale = (
                        push * self.features.live,
                        log_scale * self.features.live * self.features.fineness[k],
                    )
                    steered = proposal.mean + proposal.colour(push + log_scale.exp() * white)
                    volume = proposal.log_volume + log_scale.sum(1)
                    if unaided:
                        noise = steered.where(aided[:, None], noise)
                        proposed = -alone.whiten(noise - alone.mean).square().sum(1) / 2 - alone.log_volume
                        own = (proposal.whiten(noise - proposal.mean) - push) / log_scale.exp()
                        favoured = -own.square().sum(1) / 2 - volume - proposed
                    else:
                        noise, proposed = steered, -white.square().sum(1) / 2 - volume
                    if replay is not None:
                        records.append(Record(k, inputs, proposal, shares, push, nearness))
                if not landing:
                    gained = -noise.square().sum(1) / 2 - proposed
            if observation.any_time:  # once it has happened, the process goes its own way
                seeking = ends > k
                noise = noise.where(seeking[:, None], draws.normal(chain.size).double() if landing else white)
                gained, favoured = gained.where(seeking, 0), favoured.where(seeking, 0)
            if replay is not None:
                noise[: replay.shape[1]] = replay[k]
            x = chain.move(x, step.at(noise)).detach()
            if observation.any_time:
                ends = ends.masked_fill(seeking & stop.holds(chain, x, k + 1), k + 1)
            elif stop.step == k + 1 and not landing:
                misfit = stop.residual(chain, x, y) / stop.deviations
                gained = gained - (
                    misfit.square() / 2 + (stop.deviations * math.sqrt(2 * math.pi)).log()
                ).sum(1)
            log_weights, odds = log_weights + gained, odds + favoured
            states.append(x)
            noises.append(noise)
        path = torch.stack(states)
        sound = log_weights.isfinite() & odds.isfinite() & x.isfinite().all(1)
        if self.guided:
            sound = sound & observation.met_inside(path, y)
        weights = log_weights.where(sound, -math.inf)
        return Paths(path, torch.stack(noises), ends, weights, odds.where(sound, 0), aided, unaided, records)
