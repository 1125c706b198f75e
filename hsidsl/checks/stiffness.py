"""Whether a sampler's steps can follow its SDE, which pulls X back towards its mean at the rate -c/γ."""

import bisect
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from hsidsl.checks.calculus import drift_coefficient
from hsidsl.checks.findings import Failure, Finding, Rule, refutations
from hsidsl.checks.floats import Computed, computed
from hsidsl.model import Bridge, Formula, Program, Sampler, Schedule, Training
from hsidsl.solvers import ORDERS

RULES = (
    Rule(
        "solver_stable",
        "A sampler's steps can follow its SDE, and there need not be too many of them.",
        "The SDE forgets its noise at the rate ε/γ², and an explicit step that is long beside that "
        "overshoots and diverges. Steps are cut up to prevent it, except that `objective = "
        "velocity_denoiser` takes a given number of `steps` as published. This rule is reported only when "
        "it fails.",
        "Leave `steps` out, lower ε, or use `solver = exponential`.",
    ),
)
FINEST, COARSEST = 3e-3, 10  # the noise levels γ/β that a network tells apart
MOST_FORGETTING = 10_000  # ∫ ε/γ² dt, of which a step takes about a tenth
LARGEST_GROWTH = 1_000  # of the noise in X, beside the largest γ
LOGITS = [n / 20 for n in range(-400, 401)]
TIMES = [1 / (1 + math.exp(-logit)) for logit in LOGITS]


@dataclass(frozen=True)
class Equation:
    beta: Computed
    gamma: Computed
    epsilon: Computed
    c: Computed


def judge(program: Program) -> Iterator[Finding]:
    schedule, training = program.one(Schedule), program.one(Training)
    if not (schedule and training):
        return
    for sampler, bridge in itertools.product(program.all(Sampler), program.all(Bridge)):
        own, epsilon = bridge.oriented(schedule), sampler.epsilon_from(bridge.given)
        if epsilon.expr == 0 or (sampler.steps and sampler.solver == "exponential"):
            continue
        formulas = (
            own.beta.expr,
            own.gamma.expr,
            epsilon.expr,
            drift_coefficient(own.gamma.expr, epsilon.expr),
        )
        as_published = sampler.steps and training.objective != "target"
        test = partial(_diverges if as_published else _endless, sampler, Equation(*map(computed, formulas)))
        span = sampler.span_of("steps") if as_published else epsilon.span
        yield from (replace(f, partner=bridge) for f in refutations("solver_stable", sampler, span, test))


def _endless(sampler: Sampler, equation: Equation) -> Failure | None:
    """The exponential solver is stable, and needs short steps only once x1 shows through the noise."""
    coarsest, forgetting = 1 if sampler.solver == "exponential" else COARSEST, 0.0
    for before, time in itertools.pairwise(TIMES):
        if FINEST * equation.beta(time) < (gamma := equation.gamma(time)) < coarsest * equation.beta(time):
            forgetting += equation.epsilon(time) / gamma / gamma * (time - before)
    if not forgetting > MOST_FORGETTING:
        return None
    message = f"ε is so large beside γ² that `{sampler.solver}` would need about {10 * forgetting:.0e} steps"
    return Failure(message, help=f"divide ε by {2 * forgetting / MOST_FORGETTING:.2g} or more, or raise γ")


def _diverges(sampler: Sampler, equation: Equation) -> Failure | None:
    """Follows the variance along a direction in which the data are as certain as a network can tell."""
    variance, largest = 0.0, max(map(equation.gamma, TIMES))
    for (now, now_dt), (then, then_dt) in itertools.pairwise(_clock(sampler, equation)):
        first, second = (
            equation.c(time) * dt * (gamma := equation.gamma(time)) / (gamma * gamma + FINEST**2)
            for time, dt in ((now, now_dt), (then, then_dt))
        )
        growth = 1 + (first if ORDERS[sampler.solver].ode == 1 else (first + second + first * second) / 2)
        variance = growth * growth * variance + 2 * equation.epsilon((now + then) / 2) * (then - now)
        if math.sqrt(abs(variance)) > LARGEST_GROWTH * largest:
            message = (
                f"with this ε, {sampler.steps} equal steps of `{sampler.solver}` diverge by t = {then:.2g}"
            )
            return Failure(
                message, help="leave `steps` out, and long steps are cut up; or use solver = exponential"
            )
    return None


def _clock(sampler: Sampler, equation: Equation) -> Iterator[tuple[float, float]]:
    """θ and θ' dt at each node."""
    assert sampler.steps
    rate, steps = sampler.time_change, sampler.steps
    density = computed(rate.expr) if isinstance(rate, Formula) else lambda time: 1 + abs(equation.c(time))
    areas = (density((a + b) / 2) * (b - a) for a, b in itertools.pairwise(TIMES))
    totals = [0.0, *itertools.accumulate(areas)]
    if not 0 < totals[-1] < math.inf:
        return
    for share in (n / steps for n in range(steps + 1)):
        if isinstance(rate, Formula):
            time = min(max(share, TIMES[0]), TIMES[-1])
            theta = _interpolated(time, TIMES, totals) / totals[-1]
            yield min(max(theta, TIMES[0]), TIMES[-1]), density(time) / totals[-1] / steps
        else:
            theta = _interpolated(share * totals[-1], totals, TIMES)
            yield theta, totals[-1] / density(theta) / steps


def _interpolated(point: float, knots: list[float], values: list[float]) -> float:
    right = min(max(bisect.bisect_left(knots, point), 1), len(knots) - 1)
    share = (point - knots[right - 1]) / (knots[right] - knots[right - 1])
    return values[right - 1] + share * (values[right] - values[right - 1])
