"""The chain made linear round some paths, where conditioning is a Riccati recursion.

A state is its deviation δ from the path, with a 1 appended, so that one matrix holds an affine map or a
quadratic. Arrays are (step, tube, …). Tubes go through the values of Y in turn, as often as needed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.proposals import apply
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.processes.stops import Stop

TETHERINGS = 3
ARM = 1.5  # standard deviations from a tube's middle, at which its linear map is tried
TAUTNESS = 0.3  # the share of the strain there that a tether charges


class Tubes(NamedTuple):
    states: Tensor  # (steps + 1, tubes, size)
    noises: Tensor
    slopes: Tensor  # of the next state in this one, at the path's own noise
    factors: Tensor
    defects: Tensor  # by how much each step overshoots the next state

    def where(self, chosen: Tensor, other: "Tubes") -> "Tubes":
        masks = (chosen.reshape(-1, *[1] * (each.ndim - 2)) for each in self)
        return Tubes(*(a.where(mask, b) for a, mask, b in zip(self, masks, other, strict=True)))

    def take(self, chosen: Tensor | slice) -> "Tubes":
        return Tubes(*(each[:, chosen] for each in self))


class Site(NamedTuple):
    """A stop, made linear and Gaussian: gap = slope · δ + N(0, variance), where it is active."""

    stop: Stop
    value: Tensor  # the residual
    gap: Tensor
    slope: Tensor
    variance: Tensor
    active: Tensor
    spread: Tensor  # the variance that the last step's noise gives the reading

    @property
    def quadratic(self) -> Tensor:
        rows = torch.cat([self.slope, -self.gap[..., None]], 2)
        return rows.mT @ (rows * (self.active / self.variance)[..., None])


class Solution(NamedTuple):
    """Of the linear problem. Each noise has the mean gains · δ_k, and -2 log h is `ahead` at δ_{k+1}."""

    ahead: Tensor
    gains: Tensor
    precisions: Tensor


@dataclass(frozen=True)
class Problem:
    observation: Observation
    statistics: Statistics
    values: Tensor  # (groups, numbers)

    def follow(self, noises: Tensor, near: Tensor | None = None, gains: Tensor | None = None) -> Tubes:
        """The paths that these noises drive, with feedback on the deviation from the states `near`.

        Without `gains`, the tubes lie along `near` itself, which the noises need not quite follow.
        """
        chain, statistics = self.observation.chain_for(self.values), self.statistics
        size, count = chain.size, noises.shape[1]
        nudges = 1e-5 * statistics.std.amax(0) + 1e-8 * statistics.mean.abs().amax(0)
        nudges = nudges.where(nudges > 0, 1e-6)
        offsets = pad(nudges.diag(), (0, 0, 1, 0))[:, None]
        states, rows = [chain.start.expand(count, -1)], []
        for k, noise in enumerate(noises):
            if near is not None and gains is not None:
                noise = noise + apply(gains[k], states[k] - near[k])
            points = (states[k] + offsets).flatten(0, 1)
            step = chain.increment(k, points)
            reached = (points + step.at(noise.repeat(size + 1, 1))).view(size + 1, count, size)
            rows.append((reached, noise, step.factor.dense(size, count).expand(count, -1, -1)))
            states.append(near[k + 1] if near is not None and gains is None else reached[0])
        reached, used, factors = (torch.stack(column) for column in zip(*rows, strict=True))
        path, slopes = torch.stack(states), (reached[:, 1:] - reached[:, :1]).permute(0, 2, 3, 1) / nudges
        return Tubes(path, used, slopes, factors, reached[:, 0] - path[1:])

    def strain(self, tubes: Tubes, arms: Tensor) -> Tensor:
        """The squared noise that would undo what the next step's linear map misses, at δ_{k+1} = ±arms."""
        chain, size = self.observation.chain_for(self.values), arms.shape[2]
        offsets = torch.diag_embed(arms[:-1]).permute(0, 2, 1, 3)
        points = tubes.states[1:-1, None] + torch.cat([0 * offsets[:, :1], offsets, -offsets], 1)
        shifts = [
            chain.increment(k + 1, each.flatten(0, 1)).shift.view_as(each) for k, each in enumerate(points)
        ]
        if not shifts:
            return torch.zeros_like(arms)
        middle, ahead, behind = torch.stack(shifts).split([1, size, size], 1)
        bends = (ahead + behind) / 2 - middle
        slopes = tubes.slopes[1:].permute(0, 3, 1, 2) * arms[:-1].transpose(1, 2)[..., None] - offsets
        noise = tubes.factors[1:].square().sum(3)[:, None]
        missed = (bends.square() + ((ahead - behind) / 2 - slopes).square()) / noise.where(
            noise > 0, math.inf
        )
        return pad(missed.sum(3).transpose(1, 2), (0, 0, 0, 0, 0, 1))

    def steps_read(self, ends: Tensor) -> dict[int, Stop]:
        """For an event at any time, each tube has an end of its own."""
        stops = self.observation.stops
        if self.observation.any_time:
            return dict.fromkeys(ends.unique().tolist(), stops[0])
        return {stop.step: stop for stop in stops}

    def gap(self, stop: Stop, k: int, x: Tensor) -> tuple[Tensor, Tensor]:
        """The residual, and the way from it to the reading or into the event."""
        y = self.values.repeat(len(x) // len(self.values), 1)
        value = stop.residual(self.observation.chain_for(self.values), x, y, k)
        return value, value.clamp(*stop.interval) - value if stop.interval else -value

    def sites(self, tubes: Tubes, ends: Tensor, softness: float) -> dict[int, Site]:
        """An exact reading is given `softness` times the variance of one step."""
        chain, sites = self.observation.chain_for(self.values), {}
        y = self.values.repeat(len(ends) // len(self.values), 1)
        for k, stop in self.steps_read(ends).items():
            x = tubes.states[k]
            value, gap = self.gap(stop, k, x)
            rows = 1 if stop.linear else len(x)
            about = chain.start if stop.linear else x
            slope = stop.slope(chain, about, torch.zeros_like(about), y[:rows], k).expand(len(x), -1, -1)
            spread = (slope @ tubes.factors[k - 1]).square().sum(2)
            spread = spread + 1e-3 * spread.nanmedian(0).values + 1e-300
            active = torch.ones_like(gap, dtype=torch.bool)
            if stop.interval:  # a path just inside is held at the edge, or it would be let go and fall out
                low, high = stop.interval[0] - value, stop.interval[1] - value
                edge = low.where(low > -high, high)
                active = (gap != 0) | (edge.square() < spread)
                gap = edge.where(active, 0)
            if self.observation.any_time:
                active = active & (ends == k)[:, None]
            variance = stop.deviations.square().where(stop.deviations > 0, softness * spread)
            sites[k] = Site(stop, value, gap, slope, variance, active, spread)
        return sites


def affine(tubes: Tubes, keep: float = 0.0) -> tuple[Tensor, Tensor]:
    """Each step's map of [δ, 1], and its noise's factor. The noise is centred on `keep` times the path's."""
    offset = (keep - 1) * (tubes.factors @ tubes.noises[..., None]) + tubes.defects[..., None]
    maps = pad(torch.cat([tubes.slopes, offset], 3), (0, 0, 0, 1))
    maps[..., -1, -1] = 1
    return maps, pad(tubes.factors, (0, 0, 0, 1))


def integrate(quadratic: Tensor, factor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Over one step's noise: what is left of the quadratic, the noise's gain, and its precision."""
    pushed = quadratic @ factor
    precision = torch.baddbmm(torch.eye(factor.shape[2]).to(factor), factor.mT, pushed)
    if factor.shape[2] == 1:
        gain = -pushed.mT / precision
    else:
        gain = -torch.linalg.solve_ex(precision, pushed.mT).result
    left = torch.baddbmm(quadratic, pushed, gain)
    return (left + left.mT) / 2, gain, precision


def solve(maps: Tensor, factors: Tensor, sites: dict[int, Site], tethers: Tensor | None = None) -> Solution:
    """`tethers` are quadratics that hold each δ_{k+1} near 0."""
    quadratic, rows = torch.zeros_like(maps[0]), []
    for k in reversed(range(len(maps))):
        ahead = quadratic + sites[k + 1].quadratic if k + 1 in sites else quadratic
        ahead = ahead if tethers is None else ahead + tethers[k]
        left, gain, precision = integrate(ahead, factors[k])
        quadratic = maps[k].mT @ left @ maps[k]
        rows.append((ahead, gain, precision))
    aheads, gains, precisions = (torch.stack(column[::-1]) for column in zip(*rows, strict=True))
    return Solution(aheads, gains @ maps, precisions)


def tether(precisions: Tensor) -> Tensor:
    return torch.diag_embed(pad(precisions, (0, 1)))


def fitted(
    problem: Problem, tubes: Tubes, sites: dict[int, Site], ends: Tensor, tethered: bool = True
) -> tuple[Solution, Tensor, Tensor]:
    """The solution, its covariances, and tethers that keep it to where the chain is about linear.

    A tube would otherwise spread without limit wherever timing is free, as it is on a barrier's top, and
    leave its paths behind in a well that it knows nothing of.
    """
    maps, factors = affine(tubes)
    tethers = torch.zeros_like(maps)
    solution = solve(maps, factors, sites)
    spreads = covariances(tubes, solution)
    extent = (tubes.states.amax(0) - tubes.states.amin(0)) / 4 + problem.statistics.std.amin(0)
    arms = None
    going = torch.arange(1, len(maps) + 1, device=ends.device)[:, None, None] < ends[:, None]
    for _ in range(TETHERINGS * tethered):
        wanted = spreads[1:].diagonal(dim1=2, dim2=3).sqrt().nan_to_num(0, 1e100)
        arms = wanted.minimum(extent + wanted.median(0).values) if arms is None else (arms * wanted).sqrt()
        strain = problem.strain(tubes, ARM * arms).nan_to_num(0, 0, 0) * going
        if not (strain > 1e-8).any():
            break
        tethers = tether((TAUTNESS * strain / (ARM * arms).square()).nan_to_num(0, 0, 0))
        solution = solve(maps, factors, sites, tethers)
        spreads = covariances(tubes, solution)
    return solution, spreads, tethers


def covariances(tubes: Tubes, solution: Solution) -> Tensor:
    """Of the conditioned states, (steps + 1, tubes, size, size)."""
    closed = tubes.slopes + tubes.factors @ solution.gains[..., :-1]
    added = tubes.factors @ torch.linalg.solve_ex(solution.precisions, tubes.factors.mT).result
    found = [torch.zeros_like(added[0])]
    for slope, noise in zip(closed, added, strict=True):
        found.append(torch.baddbmm(noise, slope @ found[-1], slope.mT))
    return torch.stack(found)
