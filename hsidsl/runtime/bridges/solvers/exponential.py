"""The exponential solver: its times, spaced by noise level, and the integrals that make its steps exact."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.interpolant import Epsilon, Instant, Interpolant, Sampler
from hsidsl.runtime.bridges.solvers.drift import Drift
from hsidsl.runtime.bridges.solvers.estimates import Estimate, GaussianEstimate
from hsidsl.runtime.bridges.solvers.gaussian_part import GaussianPart
from hsidsl.runtime.bridges.solvers.spacing import first_state, forgotten, journey
from hsidsl.runtime.bridges.time_change import interpolate

USUAL_STEPS = 12
SHAPED_STEP = 0.28  # in log(γ/β), where the law is far from Gaussian
QUADRATURE_POINTS = 257
MUCH_FORGETTING, MOST_FORGETTING = 230, 30_000


class Integrals(NamedTuple):
    """Of the SDE's linear part over one step."""

    memory: float  # ρ = exp(-∫ ε/γ² dt), the share of ẑ that survives
    slopes: tuple[float, float]  # what X gains for each unit that a and m change by over the step


def solve(
    drift: Drift, interpolant: Interpolant, sampler: Sampler, noise: Callable[[], Tensor]
) -> Iterator[tuple[float, Tensor]]:
    """Yield (t, X) after each evaluation."""
    epsilon = None if sampler.chooses_epsilon and drift.shaped else sampler.epsilon
    noisy = sampler.start != "zero" or epsilon  # an SDE has made its own noise by now
    gaussian = drift.gaussian if noisy and epsilon == 0 and _falls(drift, interpolant) else None
    steps = sampler.steps or (gaussian and drift.enough_steps) or _default_steps(drift, interpolant, epsilon)
    logits = _nodes(drift, interpolant, steps, bool(gaussian))
    instants = interpolant.at(logits.sigmoid())
    if gaussian:
        state = _gaussian_start(drift, gaussian, instants[0], noise())
        estimate: Estimate = (near := GaussianEstimate(drift, gaussian, instants[0], state))
        state = near.caught_up(instants[0], state)
    else:
        state = first_state(drift, interpolant, instants[0], noise() if noisy else None)
        estimate = Estimate(drift, instants[0], state)

    for index in range(1, steps):
        now, then = instants[index - 1], instants[index]
        yield now.t, state
        integrals = _integrals(interpolant, epsilon, float(logits[index - 1]), float(logits[index]))
        estimate.hold(now, then, state)
        state = sampler.step(estimate, state, now, then, integrals, noise() if integrals.memory < 1 else 0.0)
    yield 1.0, estimate.end(instants[-1], state)


def _falls(drift: Drift, interpolant: Interpolant) -> bool:
    """Whether the schedule's noise only ever falls, and is not all gone at once."""
    times = journey(drift, interpolant).logits.sigmoid()
    return bool(((interpolant.gamma(times) / interpolant.beta(times)).diff() < 0).all())


def _gaussian_start(drift: Drift, gaussian: GaussianPart, at: Instant, z: Tensor) -> Tensor:
    """Drawn at one level and carried to the first, so that a seed's draws hardly depend on the steps."""
    assert drift.scatter
    high = drift.noise_levels.high
    noisy = gaussian.basis.analyse(drift.scatter() + high * z.float())
    return at.alpha * drift.origin + at.beta * gaussian.field(gaussian.carried(noisy, 0.0, high, at.sigma))


def _default_steps(drift: Drift, interpolant: Interpolant, epsilon: Epsilon | None) -> int:
    """Enough that no step forgets over a sixth of ẑ. At a third, a field of steps lost a tenth of them."""
    first, last = _nodes(drift, interpolant, USUAL_STEPS)[[0, -1]].tolist()
    forgetting = _forgetting(interpolant, epsilon, first, last)
    crossed = math.log(drift.noise_levels.high / drift.noise_levels.low) * drift.shaped
    least = 3 * USUAL_STEPS if drift.marginal else USUAL_STEPS // 2 if drift.shaped else USUAL_STEPS
    return math.ceil(max(least, crossed / SHAPED_STEP, forgetting / 0.18))


def _forgetting(interpolant: Interpolant, epsilon: Epsilon | None, first: float, last: float) -> float:
    """∫ ε/γ² dt. A γ that vanishes fast makes it vast while the noise drowns x1, where it matters little."""
    logits = torch.linspace(first, last, QUADRATURE_POINTS, dtype=torch.float64)
    panels, times = forgotten(interpolant, epsilon, logits), logits[1:].sigmoid()
    shaping = float(panels[interpolant.gamma(times) < interpolant.beta(times)].sum())
    return min(float(panels.sum()), max(3 * shaping, MUCH_FORGETTING), MOST_FORGETTING)


def _nodes(drift: Drift, interpolant: Interpolant, steps: int, gaussian: bool = False) -> Tensor:
    """Logits of the times. Their range widens with their number, so cutting it off is of second order too.

    What lies beyond the range is solved too if the `gaussian` part is, so then a few steps crowd more.
    """
    widening, (low, high) = steps / USUAL_STEPS, drift.noise_levels
    if widening < 1 and drift.shaped:  # its shapes are decided at the ends of the range too
        widening = 1
    elif widening < 1:
        widening = max(widening if gaussian else math.sqrt(widening), (low / high) ** 0.25)
    logits, travelled = journey(drift, interpolant, widening)
    return interpolate(torch.linspace(0, 1, steps, dtype=torch.float64) * travelled[-1], travelled, logits)


def _integrals(interpolant: Interpolant, epsilon: Epsilon | None, old: float, new: float) -> Integrals:
    logits = torch.linspace(old, new, QUADRATURE_POINTS, dtype=torch.float64)
    times = logits.sigmoid()
    gamma = interpolant.gamma(times).clamp_min(1e-150)
    panels = forgotten(interpolant, epsilon, logits)
    memory = torch.cat([(-panels.flip(0).cumsum(0).flip(0)).exp(), panels.new_ones(1)])
    carried = memory * gamma[-1] / gamma
    slopes = [
        float(weight[-1] - torch.trapezoid(carried * weight) / (QUADRATURE_POINTS - 1))
        for weight in (interpolant.alpha(times), interpolant.beta(times))
    ]
    return Integrals(float(memory[0]), (slopes[0], slopes[1]))
