"""Finding routes with no matrix over the state: for large states, the sphere and trained bridges.

The curves themselves descend, by L-BFGS, and each step is charged for the noise that keeps it on its curve.
Descent in the noises would be hopeless, since a path that crosses a barrier is unstable.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.factor import Factor
from hsidsl.runtime.processes.outlines import Outlines
from hsidsl.runtime.processes.scout import NEGLIGIBLE, SETTLED, Routes, distinct, forces, possible_ends
from hsidsl.runtime.processes.sketches import sketch
from hsidsl.runtime.processes.sphere import transport
from hsidsl.runtime.processes.tubes import Problem
from hsidsl.runtime.randomness import generator

REACHING, SETTLING = 5, 60  # iterations; the first only bend each start until it meets the observation
LOCALITY = 0.3  # the rate at which a local change fades, as a share of the drift's own
STRONGEST = 300.0  # as in `scout`, but a wilder start would not settle in time
APART = (3.0, 5.0, 8.0, 15.0)  # standard deviations between two routes, at their furthest
CLOSE = (0.5, 0.7, 1.0, 1.5)  # on the sphere, which is so small that even its opposite sides are close
MEMORY = 6
KICKS = 8


@torch.no_grad()
def relaxed_routes(problem: Problem, starts: int, slots: int) -> Routes:
    """To one value."""
    chain, ends = problem.observation.chain_for(problem.values), possible_ends(problem, starts)
    driven = chain.simulate(forces(problem, starts, STRONGEST))
    calm = driven[:, :1].expand_as(driven)
    # The drift leads most paths to the same few places, so most starts ignore it. Each makes one wide
    # detour, since a narrow loop would slip over whatever it went round.
    strayed = _Curves(problem, calm, ends, {}, 0.0).walk(forces(problem, starts, STRONGEST, 2))[0]
    states = driven.where(torch.arange(starts, device=ends.device)[:, None] % 4 == 0, strayed)
    states = states.where(states.isfinite().all(2).all(0)[:, None], calm)
    variances = _variances(problem, states, ends)
    fading = min(LOCALITY * chain.dt / float(problem.statistics.relaxation), LOCALITY)
    # A curve that descended as a whole would straighten, and forget which way it went round.
    bent = _Curves(problem, states, ends, variances, 0.0)
    states = bent.follow(_minimum(bent.bending, torch.zeros_like(states[1:]), REACHING))[1]
    curves = _Curves(problem, states, ends, variances, fading)
    misfit, states, noises = curves.follow(_minimum(curves.cost, torch.zeros_like(states[1:]), SETTLING))
    cost = misfit + _effort(noises)
    evidence = (-cost).nan_to_num(-math.inf, -math.inf, -math.inf)
    drawn = sketch(problem, states, evidence >= evidence.max() - NEGLIGIBLE)
    spreads = drawn.spreads.diagonal(dim1=2, dim2=3)
    outlines = Outlines.of(problem.observation, states @ drawn.chart, spreads, ends, 1)
    # Variants of the likeliest route must not take all the slots, and crowd out another.
    for apart in CLOSE * chain.on_sphere + APART:
        routes = distinct(problem, (states, noises), ends, evidence, outlines, slots, apart)
        if len(routes.ends) < slots:
            break
    return routes


class _Curves:
    """Each change to them is in units of a step's noise, and fades at this `rate` a step."""

    def __init__(
        self, problem: Problem, states: Tensor, ends: Tensor, variances: dict[int, Tensor], rate: float
    ) -> None:
        self.problem, self.states, self.ends, self.variances, self.rate = (
            problem,
            states,
            ends,
            variances,
            rate,
        )

    def cost(self, changes: Tensor) -> Tensor:
        misfit, _, noises = self.follow(changes)
        return misfit + _effort(noises)

    def bending(self, changes: Tensor) -> Tensor:
        return self.follow(changes)[0] + _effort(changes)

    def follow(self, changes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The misfits, states and noises."""
        problem, (states, noises) = self.problem, self.walk(changes)
        total = torch.zeros_like(states[0, :, 0])
        for k, stop in problem.steps_read(self.ends).items():
            misfit = (problem.gap(stop, k, states[k])[1].square() / self.variances[k]).sum(1)
            total = total + (misfit.where(self.ends == k, 0) if problem.observation.any_time else misfit)
        return total / 2, states, noises

    def walk(self, changes: Tensor) -> tuple[Tensor, Tensor]:
        chain = self.problem.observation.chain_for(self.problem.values)
        states, noises, bend = [self.states[0]], [], torch.zeros_like(self.states[0])
        for k, change in enumerate(changes):
            x = states[k]
            shift, factor = chain.increment(k, x)
            bend = (1 - self.rate) * bend + factor.times(change)
            states.append(chain.move(self.states[k + 1], bend))
            noise = _solved(factor, states[-1] - x - shift)
            noises.append(transport(noise, x, x) if chain.on_sphere else noise)
        return torch.stack(states), torch.stack(noises)


def _effort(noises: Tensor) -> Tensor:
    return noises.square().sum((0, 2)) / 2


def _solved(factor: Factor, increment: Tensor) -> Tensor:
    """`solve` alone holds a matrix fixed when it is differentiated."""
    if factor.matrix is None or not factor.matrix.requires_grad:
        return factor.solve(increment)
    noise = factor.solve(increment).detach()
    return noise + factor.solve(increment - factor.times(noise))


def _variances(problem: Problem, states: Tensor, ends: Tensor) -> dict[int, Tensor]:
    """Of each reading: the instrument's, and that of an average step, which makes an exact one soft."""
    chain: Chain = problem.observation.chain_for(problem.values)
    noises, found = chain.tensor(torch.randn(KICKS, *states.shape[1:], generator=generator("kicks"))), {}
    for k, stop in problem.steps_read(ends).items():
        x, squares = states[k], []
        for i, noise in enumerate(noises):
            kicked = chain.move(x, chain.increment((2 * i + 1) * k // (2 * KICKS), x).factor.times(noise))
            squares.append((problem.gap(stop, k, kicked)[0] - problem.gap(stop, k, x)[0]).square())
        spread = torch.stack(squares).mean(0).nan_to_num(0, 0, 0)
        found[k] = (
            stop.deviations[: stop.outputs] ** 2 + spread.median(0).values + 1e-3 * spread.mean() + 1e-300
        )
    return found


def _minimum(cost: Callable[[Tensor], Tensor], at: Tensor, count: int) -> Tensor:
    """L-BFGS for each curve of `at`, (step, curve, size). torch's would give them all one stride."""

    def measured(point: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            value = cost(point := point.detach().requires_grad_())
            (slope,) = torch.autograd.grad(value.sum(), point)
        sound = (value + slope.sum((0, 2))).isfinite()
        return value.detach().where(sound, math.inf)[:, None], slope.nan_to_num(0, 0, 0)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((0, 2))[:, None]

    pairs: list[tuple[Tensor, Tensor, Tensor]] = []
    value, slope = measured(at)
    scale, stride = (value / dot(slope, slope)).nan_to_num(0, 0, 0).clamp_max(1), torch.ones_like(value)
    for _ in range(count):
        way, amounts = -slope, []
        for moved, change, weight in reversed(pairs):
            amounts.append(weight * dot(moved, way))
            way = way - amounts[-1] * change
        way = scale * way
        for (moved, change, weight), amount in zip(pairs, reversed(amounts), strict=True):
            way = way + (amount - weight * dot(change, way)) * moved
        moved = stride * way
        new_value, new_slope = measured(at + moved)
        change, better = new_slope - slope, new_value < value
        curved = (dot(moved, change) > 0) & better
        weight = (1 / dot(moved, change)).where(curved, 0)
        pairs = [*pairs[1 - MEMORY :], (moved.where(curved, 0), change.where(curved, 0), weight)]
        scale = (dot(moved, change) / dot(change, change)).where(curved, scale)
        gained = (value - new_value).abs().where(value.isfinite(), 0)
        at, slope = (at + moved).where(better, at), new_slope.where(better, slope)
        value, stride = new_value.where(better, value), (4 * stride).clamp_max(1).where(better, stride / 4)
        if not (gained > SETTLED).any():
            break
    return at
