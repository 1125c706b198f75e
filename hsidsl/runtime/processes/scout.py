"""Finding the routes to an observation: the least costly paths, by Gauss–Newton descent from many starts.

A path costs half its noise's square, and its misfit. The starts are driven by smooth random forces, from
faint to overwhelming, so they set out in every direction and over every barrier.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.outlines import Outlines, along
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.processes.tubes import Problem, Site, Tubes, affine, fitted, solve, tether
from hsidsl.runtime.randomness import generator

WAVES = 8
STRONGEST = 3000.0  # the cost of a start's force, for each noise; the faintest is 1
# Iterations. The first only bend each start until it meets the observation.
REACHING, SHAPING, DESCENDING = 4, 6, 30
SOFTNESS, GRIP = 0.1, 0.1
SETTLED = 0.02  # nats gained in an iteration
NEGLIGIBLE = 15.0  # nats below the best route
DISTINCT = 2.0  # standard deviations between two routes, at their furthest
ENDS = (1, 1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125, 0.05)  # of an event at any time, as shares of T


class Routes(NamedTuple):
    """A few paths for each value of Y, the likeliest first. Arrays end in (slot, value[, size])."""

    states: Tensor
    noises: Tensor
    ends: Tensor  # the step at which each meets the last of the observation
    evidence: Tensor  # roughly the log of its share over the likeliest's; -inf in a spare slot
    labels: Tensor  # paths that differ only in when they meet an event are one route

    def refined(self, times: int, last: int) -> "Routes":
        """For a chain with this many steps in place of each, whose last stop is at step `last`."""
        places = torch.arange(last + 1).to(self.states) / times
        before = places.long().clamp_max(len(self.noises) - 1)
        states = self.states[before].lerp(self.states[before + 1], (places - before)[:, None, None, None])
        ends = (self.ends * times).masked_fill(self.ends == len(self.noises), last)
        return self._replace(states=states, noises=self.noises[before[:-1]] / math.sqrt(times), ends=ends)

    def stored(self, slots: int) -> dict[str, Tensor]:
        """As `Statistics`, whose shapes must not depend on how many routes were found."""
        filled = torch.arange(slots, device=self.ends.device).clamp_max(len(self.ends) - 1)
        parts = {
            name: part[..., filled, :, :] if part.ndim > 2 else part[filled]
            for name, part in self._asdict().items()
        }
        parts["evidence"][len(self.ends) :] = -math.inf
        return {f"route_{name}": part for name, part in parts.items()}

    @classmethod
    def within(cls, statistics: Statistics) -> "Routes | None":
        if not hasattr(statistics, "route_ends"):
            return None
        parts = cls(*(getattr(statistics, f"route_{name}") for name in cls._fields))
        count = max(int(parts.evidence.isfinite().sum()), 1)
        return cls(*(part[:, :count] if part.ndim > 2 else part[:count] for part in parts))


@torch.no_grad()
def scout(problem: Problem, starts: int, slots: int) -> Routes:
    groups, ends = len(problem.values), possible_ends(problem, starts)
    tubes = problem.follow(forces(problem, starts, STRONGEST))
    if _is_linear(problem, tubes):  # one start finds the only route to each end
        kept = slice(min(starts, len(ENDS) if problem.observation.any_time else 1) * groups)
        tubes, ends = tubes.take(kept), ends[kept]
        tubes = descend(problem, problem.follow(0 * tubes.noises), ends, 8, 1.0)
    else:
        tubes = descend(problem, tubes, ends, REACHING, 1.0, keep=1.0)
        tubes = descend(problem, tubes, ends, SHAPING, 0.25)
        evened = _evened(problem, tubes, ends)
        chosen = (torch.arange(len(ends), device=ends.device) // groups % 3 > 0) & evened.states.sum(
            (0, 2)
        ).isfinite()
        tubes = descend(problem, evened.where(chosen, tubes), ends, DESCENDING, 0.25)
    evidence, variances = _laplace(problem, tubes, ends)
    outlines = Outlines.of(problem.observation, tubes.states, variances, ends, groups)
    return distinct(problem, (tubes.states, tubes.noises), ends, evidence, outlines, slots)


def possible_ends(problem: Problem, starts: int) -> Tensor:
    """For each start and value, the step at which it is to meet the last of the observation."""
    shares = problem.values.new_tensor(ENDS if problem.observation.any_time else (1,))
    ends = (problem.observation.stops[-1].step * shares).ceil().long()
    return ends.repeat(starts)[:starts].repeat_interleave(len(problem.values))


def descend(
    problem: Problem, tubes: Tubes, ends: Tensor, count: int, stride: float, keep: float = 0.0
) -> Tubes:
    """Each tube has a stride of its own, which grows while it pays. With `keep`, only the misfit counts."""
    strides = torch.full_like(tubes.states[0, :, 0], stride)
    for _ in range(count):
        sites = problem.sites(tubes, ends, SOFTNESS)
        gains = solve(*affine(tubes, keep), sites).gains
        change = gains[..., -1] + (keep - 1) * tubes.noises
        trial = problem.follow(tubes.noises + strides[:, None] * change, tubes.states, gains[..., :-1])
        before, after = (_cost(problem, each, ends, sites, 1 - keep) for each in (tubes, trial))
        better = after < before
        tubes = trial.where(better, tubes)
        if not ((before - after).abs() > SETTLED).where(before.isfinite(), False).any():
            break
        strides = (2 * strides).clamp_max(1).where(better, strides / 4)
    return tubes


def _evened(problem: Problem, tubes: Tubes, ends: Tensor) -> Tubes:
    """The same curves at an even pace. Descent finds it slowly, from a start that leaves all to the end."""
    scale = tubes.factors.square().sum(3).mean(0).nan_to_num(0, 0, 0)
    scale = scale.where(scale > 0, tubes.states.diff(dim=0).square().mean(0)) + 1e-300
    states, first = tubes.states.transpose(0, 1).clone(), 0
    for last in (stop.step for stop in problem.observation.stops):
        part, steps = states[:, first : last + 1], torch.arange(first, last + 1, device=ends.device)
        moves = part.diff(dim=1) * (steps[1:] <= ends[:, None])[..., None]
        shares = ((steps - first) / (ends.clamp_max(last)[:, None] - first)).clamp_max(1)
        part[:] = along((moves.square() / scale[:, None]).sum(2).sqrt(), shares.to(part), part)[0]
        first = last
    curves = problem.follow(0 * tubes.noises, states.transpose(0, 1))
    holds = tether((1 / scale).expand_as(tubes.noises) * GRIP)
    gains = solve(*affine(curves), problem.sites(curves, ends, SOFTNESS), holds).gains
    return problem.follow(gains[..., -1], curves.states, gains[..., :-1])


def _cost(problem: Problem, tubes: Tubes, ends: Tensor, sites: dict[int, Site], effort: float = 1) -> Tensor:
    cost = effort * tubes.noises.square().sum((0, 2))
    for k, site in sites.items():
        misfit = (problem.gap(site.stop, k, tubes.states[k])[1].square() / site.variance).sum(1)
        cost = cost + (misfit.where(ends == k, 0) if problem.observation.any_time else misfit)
    sound = tubes.slopes.sum((0, 2, 3)).isfinite() & cost.isfinite()
    return (cost / 2).where(sound, math.inf)


def forces(problem: Problem, starts: int, strongest: float, count: int = WAVES) -> Tensor:
    """Each is a sum of `count` cosines in time. The first start has none."""
    chain, groups = problem.observation.chain, len(problem.values)
    steps, random = problem.observation.stops[-1].step, generator("forces")
    orders = torch.arange(count).double()
    waves = (math.pi * (torch.arange(steps)[:, None] + 0.5) / steps * orders).cos() / (1 + orders).sqrt()
    pushes = torch.randn(count, starts, groups, chain.size, generator=random).double()
    pushes = torch.einsum("kw,wsgd->ksgd", waves, pushes)
    shares = (
        torch.randperm(starts, generator=random)[:, None] + torch.rand(starts, groups, generator=random)
    ) / starts
    costs = chain.size * strongest ** shares.double()
    costs[0] = 0
    return chain.tensor(pushes * (2 * costs / pushes.square().sum((0, 3))).sqrt()[..., None]).flatten(1, 2)


def _is_linear(problem: Problem, tubes: Tubes) -> bool:
    each = [part.unflatten(1, (-1, len(problem.values))) for part in (tubes.slopes, tubes.factors)]
    alike = all(
        torch.allclose(part, part[:, :1], atol=1e-5 * float(part[:, 0].abs().max().nan_to_num()))
        for part in each
    )
    return alike and problem.observation.linear


def _laplace(problem: Problem, tubes: Tubes, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Each tube's log mass, and its states' variances."""
    sites = problem.sites(tubes, ends, SOFTNESS)
    solution, spreads, _ = fitted(problem, tubes, sites, ends)
    volume = torch.linalg.slogdet(solution.precisions).logabsdet.sum(0)
    volume = volume + sum(
        site.variance.log().where(site.active, site.spread.log()).sum(1) for site in sites.values()
    )
    evidence = (-_cost(problem, tubes, ends, sites) - volume / 2).nan_to_num(-math.inf, -math.inf, -math.inf)
    return evidence, spreads.diagonal(dim1=2, dim2=3)


def distinct(
    problem: Problem,
    paths: tuple[Tensor, Tensor],
    ends: Tensor,
    evidence: Tensor,
    outlines: Outlines,
    slots: int,
    apart: float = DISTINCT,
) -> Routes:
    """Of these states and noises, the likeliest that are this far `apart` from every likelier one."""
    groups = len(problem.values)
    evidence, ends = evidence.view(-1, groups), ends.view(-1, groups)
    top, each = evidence.amax(0), torch.arange(groups, device=ends.device)
    # An event at any time keeps a path that meets it at the last step, to guide those that have not yet.
    left = (evidence > top - NEGLIGIBLE) | (
        problem.observation.any_time & (ends == ends.max()) & evidence.isfinite()
    )
    labels = torch.full_like(ends, -1)
    chosen: list[tuple[Tensor, Tensor, Tensor]] = []
    for slot in range(slots):
        latest = 1e6 * (ends == ends.max()) * (slot == 0)
        best = (evidence + latest).where(left, -math.inf).argmax(0)
        best = best.where(left.any(0), chosen[0][0]) if chosen else best
        label = labels[best, each].where(labels[best, each] >= 0, slot)
        chosen.append((best, (evidence[best, each] - top).where(left.any(0), -math.inf), label))
        close = outlines.distance(best) < apart
        close[best, each] = True
        labels = label.where(close & (labels < 0), labels)
        left = left & ~(close & (ends == ends[best, each]))
        if not left.any():
            break
    best, shares, labels = (torch.stack(column) for column in zip(*chosen, strict=True))
    states, noises = (part[:, best * groups + each] for part in paths)
    return Routes(states, noises, ends[best, each], shares, labels)
