"""Gaussian couplings of independent scalars, whose drifts and laws are known exactly."""

import math
from dataclasses import dataclass
from typing import get_args

import torch
from language.reading import DATA, model

from hsidsl.runtime.bridges import Interpolant, Sampler, TimeChange
from hsidsl.runtime.bridges.solvers import solve
from hsidsl.runtime.bridges.solvers.drift import NoiseLevels, TargetDrift, VelocityDrift
from hsidsl.solvers import Solver

SOLVERS = get_args(Solver)
GENERATED = model(DATA + "\n".join(f"sampler {solver} {{ solver = {solver} }}" for solver in SOLVERS))
STEPS = {solver: GENERATED[f"{solver}_step"] for solver in SOLVERS}


def interpolant(alpha, beta, gamma):
    return Interpolant(alpha, beta, gamma).differentiated()


def reverse(forward):
    return interpolant(*(lambda t, f=f: f(1 - t) for f in (forward.beta, forward.alpha, forward.gamma)))


LINEAR = interpolant(lambda t: 1 - t, lambda t: t, lambda t: (t * (1 - t)).sqrt())
ASYMMETRIC = interpolant(
    lambda t: torch.cos(math.pi * t / 2),
    lambda t: t * (1 + t) / 2,
    lambda t: (t * (1 - t)).sqrt() * (1 + t) / 2,
)


def sampler(schedule, solver, epsilon, steps, start):
    """θ' ∝ t(1 - t), for which c(θ)θ' tends to 2√3 (γγ' - ε)/√|2γγ'| at each end."""
    ends = torch.tensor([1e-12, 1 - 1e-9], dtype=torch.float64)
    product = schedule.gamma(ends) * schedule.gamma_dot(ends)
    limits = tuple((2 * math.sqrt(3) * (product - epsilon) / (2 * product).abs().sqrt()).tolist())
    return Sampler(
        STEPS[solver], solver, epsilon, steps, start, TimeChange(rate=lambda t: t * (1 - t)), None, limits
    )


@dataclass
class Coupled:
    """x0 ~ N(m0, s0²), and x1 given x0 is N(m1 + slope (x0 - m0), s²)."""

    m0: float = 0.5
    s0: float = 0.8
    m1: float = -1.0
    slope: float = 0.6
    s: float = 0.7

    @property
    def s1(self):
        return math.hypot(self.slope * self.s0, self.s)

    def swapped(self):
        slope = self.slope * self.s0**2 / self.s1**2
        return Coupled(self.m1, self.s1, self.m0, slope, self.s0 * self.s / self.s1)

    def mean_given(self, x0):
        return self.m1 + self.slope * (x0 - self.m0)

    def posterior(self, at, state, x0):
        """E[x0 | ·], E[x1 | ·] and E[z | ·]; given x0 too unless it is None."""
        s0 = self.s0 if x0 is None else 0.0
        m0, m1 = (self.m0, self.m1) if x0 is None else (x0, self.mean_given(x0))
        with_x0 = (at.alpha + at.beta * self.slope) * s0**2
        with_x1 = self.slope * with_x0 + at.beta * self.s**2
        variance = at.alpha * with_x0 + at.beta * with_x1 + at.gamma**2
        surprise = (state - at.alpha * m0 - at.beta * m1) / (variance or math.inf)
        return m0 + with_x0 * surprise, m1 + with_x1 * surprise, at.gamma * surprise

    def drift(self, objective, origin, marginal):
        def estimate(at, state):
            x0, x1, z = self.posterior(at, state, None if marginal else origin)
            return (x0, x1) if objective == "target" else (at.alpha_dot * x0 + at.beta_dot * x1, z)

        kind = TargetDrift if objective == "target" else VelocityDrift
        return kind(estimate, origin, marginal, NoiseLevels(0.1, 5.0))


def final_law(make_drift, schedule, settings, start_mean, start_deviation):
    """The exact mean and standard deviation of the solver's result, which is affine in its random inputs.

    Row 0 gets no noise, and each other row gets one unit of one input.
    """
    units = torch.eye(settings.steps + 3, dtype=torch.float64)
    noises = iter(units[2:])
    drift = make_drift(start_mean + start_deviation * units[1])
    *_, (t, state) = solve(drift, schedule, settings, lambda: next(noises))
    assert t == 1
    return float(state[0]), float((state - state[0]).norm())
