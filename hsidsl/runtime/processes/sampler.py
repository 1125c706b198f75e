"""Conditioned paths and their importance weights."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.control import Control
from hsidsl.runtime.processes.features import Features
from hsidsl.runtime.processes.guide import Aim, Guide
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


class Place(NamedTuple):
    """Where a batch of paths is. The chain has their parameters."""

    chain: Chain
    k: int
    x: Tensor
    step: Increment
    y: Tensor


class Move(NamedTuple):
    """One step's share of what `Paths` holds."""

    noise: Tensor
    log_weight: Tensor
    network_odds: Tensor
    record: Record | None = None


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
        self,
        guide: Guide,
        y: Tensor,
        draws: Draws,
        replay: Tensor | None = None,
        unaided: float = 0.0,
        aided: Tensor | None = None,
    ) -> Paths:
        """One path for each row of y. With `replay`, the first rows follow it, and steps are recorded."""
        observation = self.observation
        chain, last = observation.chain_for(y), observation.stops[-1].step
        if aided is None:
            aided = draws.uniform() >= unaided if unaided else y.new_ones(len(y), dtype=torch.bool)
        x, zero = chain.start.expand(len(y), -1), y.new_zeros(len(y))
        log_weights, odds, ends = zero, zero, zero.long() + (0 if observation.met_at_once else last)
        states, noises, records = [x], [], []
        for k in range(chain.steps):
            with torch.set_grad_enabled(chain.process.denoising and k < last):
                x = x.detach().requires_grad_(torch.is_grad_enabled())
                step = chain.increment(k, x)
            if k >= last:
                move = Move(draws.normal(chain.size).double(), zero, zero)
            else:
                move = self._move(guide, Place(chain, k, x, step, y), draws, aided, unaided)
            noise, gained, favoured, record = move
            if observation.any_time and k < last:  # once it has happened, the process goes its own way
                noise = noise.where((ends > k)[:, None], draws.normal(chain.size).double())
                gained, favoured = gained.where(ends > k, 0), favoured.where(ends > k, 0)
            if replay is not None:
                noise[: replay.shape[1]] = replay[k]
                records += [record] if record else []
            x = chain.move(x, step.at(noise)).detach()
            if k < last and (stop := observation.ahead[k]).step == k + 1 and not stop.lands:
                gained = gained + stop.log_likelihood(chain, x, y)
            elif k < last and observation.any_time:
                ends = ends.masked_fill((ends > k) & stop.holds(chain, x, k + 1), k + 1)
            log_weights, odds = log_weights + gained, odds + favoured
            states.append(x)
            noises.append(noise)
        path = torch.stack(states)
        sound = (
            log_weights.isfinite() & odds.isfinite() & x.isfinite().all(1) & observation.met_inside(path, y)
        )
        weights = log_weights.where(sound, -math.inf)
        return Paths(path, torch.stack(noises), ends, weights, odds.where(sound, 0), aided, unaided, records)

    def _move(self, guide: Guide, place: Place, draws: Draws, aided: Tensor, unaided: float) -> Move:
        chain, k, x, step, y = place
        stop, zero = self.observation.ahead[k], x.new_zeros(len(x))
        if not (stop.lands and stop.step == k + 1):
            return self._steer(guide, place, guide.aim(*place), draws, aided, unaided)
        if stop.interval:
            return Move(*enter(chain, stop, x, step, draws, guide.aim(*place).proposal), zero)
        noise, density = land(chain, stop, x, step, y, draws, guide.later(k, x, step))
        if self.guided:
            return Move(noise, density, zero)
        # Algorithm 1 is shown the landing, and pins nothing.
        aim = Aim(Isotropic(noise, 1.0), self.features.statistics.mean[k])
        return self._steer(guide, place, aim, draws, aided, unaided)._replace(log_weight=density)

    def _steer(
        self, guide: Guide, place: Place, aim: Aim, draws: Draws, aided: Tensor, unaided: float
    ) -> Move:
        chain = place.chain
        proposal = aim.proposal if self.guided else Isotropic(place.x.new_zeros(1, chain.size), 1.0)
        white, zero = draws.normal(chain.size).double(), place.x.new_zeros(len(place.x))
        if unaided == 1:
            alone = guide.alone(*place, aim)
            noise = alone.mean + alone.colour(white)
            return Move(noise, _log_normal(noise) - _log_normal(white) + alone.log_volume, zero)

        push, log_scale, record = self._correction(place, aim, proposal)
        noise = proposal.mean + proposal.colour(push + log_scale.exp() * white)
        volume = proposal.log_volume + log_scale.sum(1)
        if not unaided:
            return Move(noise, _log_normal(noise) - _log_normal(white) + volume, zero, record)

        alone = guide.alone(*place, aim)
        noise = noise.where(aided[:, None], alone.mean + alone.colour(white))
        by_guide = _log_normal(alone.whiten(noise - alone.mean)) - alone.log_volume
        by_network = _log_normal((proposal.whiten(noise - proposal.mean) - push) / log_scale.exp()) - volume
        return Move(noise, _log_normal(noise) - by_guide, by_network - by_guide, record)

    def _correction(self, place: Place, aim: Aim, proposal: Proposal) -> tuple[Tensor, Tensor, Record | None]:
        """The network's mean and log deviation, in the proposal's units."""
        chain, k, x, step, y = place
        if self.control is None:
            return x.new_zeros(1, 1), x.new_zeros(1, 1), None
        inputs, nearness = self.features.of(chain, k, x, y, step, aim)
        mean, log_scale, odds = self.control.heads(*inputs)
        push = mean / math.sqrt(chain.steps) * self.features.live
        push = push.clamp(-LARGEST_PUSH, LARGEST_PUSH) if self.guided else push
        log_scale = log_scale * self.features.live * self.features.fineness[k]
        return push, log_scale, Record(k, inputs, proposal, odds, push, nearness)


def _log_normal(noise: Tensor) -> Tensor:
    return -noise.square().sum(1) / 2
