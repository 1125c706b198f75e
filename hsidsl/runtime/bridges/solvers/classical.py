"""The paper's solvers for dX = (θ'φ + c(θ)θ'η) dt + √(2εθ') dW, on equal steps of t."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.interpolant import Instant, Interpolant, Sampler
from hsidsl.runtime.bridges.solvers.drift import Drift
from hsidsl.runtime.bridges.time_change import EDGE, TimeChange

USUAL_STEPS = 50

Velocity = Callable[[Instant, Tensor], tuple[Tensor, Tensor]]  # φ and η


class Tick(NamedTuple):
    """One end of a step. The program's `step(estimate, x, now, then, epsilon, noise)` gets two."""

    at: Instant  # the schedule at θ
    c_dt: float  # c(θ)θ' dt


def solve(
    drift: Drift, interpolant: Interpolant, sampler: Sampler, noise: Callable[[], Tensor]
) -> Iterator[tuple[float, Tensor]]:
    """Yield (θ, X) after each step."""
    steps = sampler.steps or USUAL_STEPS
    theta, c_hat = _coefficients(interpolant, sampler, steps)
    instants = interpolant.at(theta)
    state = drift.origin
    eta = torch.zeros_like(state)

    def estimate(at: Instant, x: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal eta
        velocity, found = drift.velocity_and_noise(at, x)
        eta = eta if found is None else found  # at an end, its limit along the path
        return velocity, eta

    # γ(0) = 0, so the first ẑ can enter only by an exact step. A wide posterior makes that step stiff for an
    # SDE too, and would come out 9% too narrow at 50 steps; it is exact in mean and spectrum instead.
    # And the last step would leave its noise in the draw, however narrow the posterior.
    unborn = sampler.start == "noise" or bool(sampler.epsilon and drift.scatter)
    scatter = drift.scatter if unborn else None
    for node in range(steps):
        old, new = instants[node], instants[node + 1]
        elapsed = new.t - old.t
        if elapsed <= 0 or (unborn and new.t < steps**-2):  # a flat rate has yet to move
            continue
        if unborn:
            x0, x1 = drift.endpoints(instants[0], state)
            x1 = x1 + scatter(math.inf) if scatter else x1
            state, unborn = new.alpha * x0 + new.beta * x1 + new.gamma * noise(), False
        elif scatter and new.t == 1 and old.beta > 0:
            state = drift.endpoints(old, state)[1] + scatter(old.gamma / old.beta)
        else:
            now, then = Tick(old, c_hat[node] / steps), Tick(new, c_hat[node + 1] / steps)
            state = sampler.step(
                estimate, state, now, then, sampler.epsilon, noise() if sampler.epsilon else 0.0
            )
        yield new.t, state


def _coefficients(interpolant: Interpolant, sampler: Sampler, steps: int) -> tuple[Tensor, list[float]]:
    """θ and c(θ)θ' at each node. At the ends, which a flat rate reaches early, the product is 0·∞."""

    def c(t: Tensor) -> Tensor:
        return (
            sampler.c(t) if sampler.c else interpolant.gamma_dot(t) - sampler.epsilon / interpolant.gamma(t)
        )

    clock = sampler.time_change or TimeChange(slowness=lambda theta: 1 + c(theta).abs())
    theta, rate = clock.on(2 * steps)
    c_hat = c(theta.clamp(EDGE, 1 - EDGE)) * rate
    at_start, at_end = theta < EDGE, theta > 1 - EDGE
    if sampler.limits is not None:
        # An infinite limit, which needs a waiver, gives way to the value at the middle of the step.
        for reached, limit, middle in ((at_start, sampler.limits[0], 1), (at_end, sampler.limits[1], -2)):
            c_hat[reached] = limit if math.isfinite(limit) else float(c_hat[middle])
    return theta.masked_fill(at_start, 0).masked_fill(at_end, 1)[::2], c_hat[::2].tolist()
