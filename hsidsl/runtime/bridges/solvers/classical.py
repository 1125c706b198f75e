"""The paper's solvers for dX = (θ'φ + c(θ)θ'η) dt + √(2εθ') dW, on equal steps of t."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.bridges.interpolant import Instant, Interpolant, Sampler, epsilon_at
from hsidsl.runtime.bridges.solvers.drift import Drift
from hsidsl.runtime.bridges.solvers.spacing import first_state, forgotten, journey
from hsidsl.runtime.bridges.time_change import EDGE, TimeChange, interpolate
from hsidsl.runtime.errors import UserError
from hsidsl.solvers import ORDERS

USUAL_STEPS = 50
# In log(γ²/β²) and in the z that is forgotten, by the solver's order.
LONGEST_STEP = {1: 0.1, 2: 0.3}
STABLE_STEP = 2  # an explicit step that pulls by more than this many times the distance makes it grow
MOST_STEPS = 1_000_000

Velocity = Callable[[Instant, Tensor], tuple[Tensor, Tensor]]  # φ and η


class Tick(NamedTuple):
    """One end of a step. The program's `step(estimate, x, now, then, epsilon, noise)` gets two.

    It gets no time between them, so a stage in the middle of a step must interpolate these.
    """

    at: Instant  # the schedule at θ
    c_dt: float  # c(θ)θ' dt


def solve(
    drift: Drift, interpolant: Interpolant, sampler: Sampler, noise: Callable[[], Tensor]
) -> Iterator[tuple[float, Tensor]]:
    """Yield (θ, X) after each step."""
    state, eta = drift.origin, torch.zeros_like(drift.origin)

    def estimate(at: Instant, x: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal eta
        velocity, found = drift.velocity_and_noise(at, x)
        eta = eta if found is None else found  # at an end, its limit along the path
        return velocity, eta

    steps = _equal_steps(interpolant, sampler)
    if sampler.start == "noise":  # which needs a clock that has moved, as a flat rate's has not at first
        steps = [step for step in steps if step[0].at.t >= len(steps) ** -2]
    refined = bool(sampler.start == "noise" or sampler.epsilon) and (
        drift.refined or not steps or (sampler.steps is None and _is_stiff(drift, steps))
    )
    steps = _refined_steps(drift, interpolant, sampler) if refined else steps
    if refined or sampler.start == "noise":  # γ(0) = 0, so the first z can enter only by an exact step
        state = first_state(drift, interpolant, steps[0][0].at, noise())
        yield steps[0][0].at.t, state
    middles = torch.tensor([(now.at.t + then.at.t) / 2 for now, then in steps], dtype=torch.float64)
    for (now, then), epsilon in zip(steps, epsilon_at(sampler.epsilon, middles).tolist(), strict=True):
        if then.at.t > now.at.t:
            state = sampler.step(estimate, state, now, then, epsilon, noise() if sampler.epsilon else 0.0)
            yield then.at.t, state
    if refined:  # a last step would leave its noise in the draw, however narrow the posterior
        yield 1.0, drift.endpoints(steps[-1][1].at, state)[1]


def _is_stiff(drift: Drift, steps: list[tuple[Tick, Tick]]) -> bool:
    """Whether an equal step would overshoot in a direction that the model knows as finely as it can.

    More equal steps are no cure: towards an end, each crosses a fixed share of the way that is left.
    """
    finest = drift.noise_levels.low
    ticks = (tick for step in steps for tick in step)
    return any(-c_dt * at.gamma / (at.gamma**2 + finest**2) > STABLE_STEP for at, c_dt in ticks)


def _equal_steps(interpolant: Interpolant, sampler: Sampler) -> list[tuple[Tick, Tick]]:
    count = sampler.steps or USUAL_STEPS
    theta, c_hat = _coefficients(interpolant, sampler, count)
    return list(pairwise(Tick(at, c / count) for at, c in zip(interpolant.at(theta), c_hat, strict=True)))


def _refined_steps(drift: Drift, interpolant: Interpolant, sampler: Sampler) -> list[tuple[Tick, Tick]]:
    """The clock's steps within the model's range of noise, each cut up if it would cross too much of it.

    A clock knows nothing of the data's scales, and its first or last step may hold all that shapes a draw.
    """
    count = sampler.steps or USUAL_STEPS
    logits, travelled = journey(drift, interpolant)
    lengths = 2 * travelled + functional.pad(
        forgotten(interpolant, sampler.epsilon, logits).cumsum(0), (1, 0)
    )
    own = _coefficients(interpolant, sampler, count)[0].logit().clamp(logits[0], logits[-1]).unique()
    order = ORDERS[sampler.solver].sde if sampler.epsilon else ORDERS[sampler.solver].ode
    longest = LONGEST_STEP[min(order, 2)] * min(USUAL_STEPS / count, 3)  # beyond, a step is unstable
    if not lengths[-1] / longest < MOST_STEPS:
        raise UserError(
            f"with this ε, the `{sampler.solver}` solver would need over {MOST_STEPS:,} steps. "
            "Lower ε, or use solver = exponential."
        )
    pieces = [
        torch.linspace(a, b, math.ceil((b - a) / longest) + 1, dtype=torch.float64)[1:]
        for a, b in pairwise(interpolate(own, logits, lengths).tolist())
    ]
    theta = interpolate(torch.cat([lengths[:1], *pieces]), lengths, logits).sigmoid()
    nodes = zip(interpolant.at(theta), _c(interpolant, sampler, theta).tolist(), strict=True)
    return [
        (Tick(now, c_now * (then.t - now.t)), Tick(then, c_then * (then.t - now.t)))
        for (now, c_now), (then, c_then) in pairwise(nodes)
    ]


def _c(interpolant: Interpolant, sampler: Sampler, t: Tensor) -> Tensor:
    if sampler.c:
        return sampler.c(t)
    return interpolant.gamma_dot(t) - epsilon_at(sampler.epsilon, t) / interpolant.gamma(t)


def _coefficients(interpolant: Interpolant, sampler: Sampler, steps: int) -> tuple[Tensor, list[float]]:
    """θ and c(θ)θ' at each node. At the ends, which a flat rate reaches early, the product is 0·∞."""
    c = partial(_c, interpolant, sampler)
    clock = sampler.time_change or TimeChange(slowness=lambda theta: 1 + c(theta).abs())
    theta, rate = clock.on(2 * steps)
    c_hat = c(theta.clamp(EDGE, 1 - EDGE)) * rate
    at_start, at_end = theta < EDGE, theta > 1 - EDGE
    if sampler.limits is not None:
        # An infinite limit, which needs a waiver, gives way to the value at the middle of the step.
        for reached, limit, middle in ((at_start, sampler.limits[0], 1), (at_end, sampler.limits[1], -2)):
            c_hat[reached] = limit if math.isfinite(limit) else float(c_hat[middle])
    return theta.masked_fill(at_start, 0).masked_fill(at_end, 1)[::2], c_hat[::2].tolist()
