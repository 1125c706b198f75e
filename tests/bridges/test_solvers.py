import math
from dataclasses import replace

import pytest
import torch
from bridges.gaussian import (
    ASYMMETRIC,
    LINEAR,
    SOLVERS,
    STEPS,
    Coupled,
    final_law,
    interpolant,
    reverse,
    sampler,
)

from hsidsl.runtime.bridges import Sampler, TimeChange
from hsidsl.runtime.bridges.solvers import solve
from hsidsl.runtime.bridges.solvers.drift import NoiseLevels, TargetDrift, VelocityDrift
from hsidsl.runtime.evaluation.theory import log_bound
from hsidsl.solvers import ORDERS

GIVEN = 1.3


def error_of(kind, schedule, objective, solver, epsilon, steps, start="noise"):
    forward, backward, marginal = Coupled(), kind.startswith("reverse"), kind.endswith("marginal")
    coupling, schedule = (forward.swapped(), reverse(schedule)) if backward else (forward, schedule)

    def drift(origin):
        if backward and marginal:  # the forward model, used the other way
            return forward.drift(objective, origin, True).reversed()
        return coupling.drift(objective, origin, marginal)

    settings = sampler(schedule, solver, epsilon, steps, start)
    start_law = (coupling.m0, coupling.s0) if marginal else (GIVEN, 0)
    exact = (coupling.m1, coupling.s1) if marginal else (coupling.mean_given(GIVEN), coupling.s)
    if not marginal and not epsilon and start == "zero":
        exact = (exact[0], 0)
    return math.dist(final_law(drift, schedule, settings, *start_law), exact)


@pytest.mark.parametrize("kind", ["conditional", "reverse conditional", "marginal", "reverse marginal"])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("objective", ["target", "velocity_denoiser"])
def test_the_exact_drift_gives_the_exact_law(kind, solver, objective):
    steps, tolerance = (400, 0.012) if ORDERS[solver].sde == 1 else (100, 0.004)
    for schedule, epsilon, start in [
        (LINEAR, 0, "zero"),
        (LINEAR, 0.5, "zero"),
        (ASYMMETRIC, 0, "noise"),
        (ASYMMETRIC, 0.3, "noise"),
    ]:
        assert error_of(kind, schedule, objective, solver, epsilon, steps, start) < tolerance


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", ["conditional", "marginal"])
def test_each_solver_shows_its_order(solver, kind):
    ode, sde = ORDERS[solver]
    for epsilon, order in ((0, ode), (0.3, sde), (1, sde)):
        counts, shrinking = (40, 160), 4
        if (
            solver == "exponential"
        ):  # its range of noise levels, 50-fold at 12 steps, widens with their number
            counts = (320, 1280)
            shrinking = 4 * math.log(50 * (320 / 12) ** 2) / math.log(50 * (1280 / 12) ** 2)
        coarse, fine = (error_of(kind, ASYMMETRIC, "target", solver, epsilon, steps) for steps in counts)
        assert math.log(coarse / fine, shrinking) == pytest.approx(order, abs=0.35)


def test_the_exponential_solver_is_within_three_percent_at_twelve_evaluations():
    for epsilon in (0, 0.5):
        assert error_of("conditional", LINEAR, "target", "exponential", epsilon, 12) < 0.03 * Coupled().s


def test_the_exponential_solver_follows_a_noise_level_that_is_not_monotone():
    wavy = interpolant(lambda t: 1 - t, lambda t: (9 * t**3 - 6 * t**2 + t) / 4, LINEAR.gamma)
    for epsilon in (0, 0.5):
        assert error_of("conditional", wavy, "target", "exponential", epsilon, 200) < 0.01


@pytest.mark.parametrize(
    "clock",
    [
        {"time_change": None, "limits": None},
        {"time_change": TimeChange(rate=lambda t: torch.exp(-1 / (t * (1 - t)))), "limits": (0, 0)},
        {"time_change": TimeChange(rate=torch.ones_like), "limits": (math.inf, -math.inf)},
    ],
    ids=["auto", "flat", "waived"],
)
def test_other_time_changes_reach_the_same_law(clock):
    coupling = Coupled()
    for epsilon in (0, 0.5):
        settings = replace(sampler(LINEAR, "em2", epsilon, 300, "noise"), **clock)
        law = final_law(lambda origin: coupling.drift("target", origin, False), LINEAR, settings, GIVEN, 0)
        assert law == pytest.approx((coupling.mean_given(GIVEN), coupling.s), abs=0.02)


def test_theta_by_quadrature_matches_its_closed_form():
    t = torch.linspace(0, 1, 8, dtype=torch.float64)
    theta, rate = TimeChange(rate=lambda t: 3 * torch.sin(math.pi * t)).on(7)
    torch.testing.assert_close(theta, (1 - torch.cos(math.pi * t)) / 2)
    torch.testing.assert_close(rate, math.pi / 2 * torch.sin(math.pi * t))
    theta, _ = TimeChange(slowness=lambda theta: theta**-0.5).on(7)
    torch.testing.assert_close(theta, t**2, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("shift", "stretch"), [(0.1, 0.0), (0.0, 0.3), (-0.05, -0.2)])
def test_a_perturbed_drift_stays_within_the_wasserstein_bound(shift, stretch):
    """ε = b/2 up to t = 0.8. Both laws are Gaussian, so W₂ is the distance in (mean, deviation)."""
    coupling, horizon, steps = Coupled(), 0.8, 400
    mean, exact = coupling.mean_given(GIVEN), coupling.drift("velocity_denoiser", GIVEN, False)

    def perturbed(at, state):
        velocity, noise = exact.estimate(at, state)
        return velocity + shift + stretch * state, noise

    def true_law(t):
        return (1 - t) * GIVEN + t * mean, (t**2 * coupling.s**2 + t * (1 - t)) ** 0.5

    units = torch.eye(steps + 1, dtype=torch.float64)
    noises, clock = iter(units[1:]), TimeChange(rate=torch.ones_like)
    drift = VelocityDrift(perturbed, GIVEN + 0 * units[0], False, NoiseLevels(0.1, 5))
    path = solve(drift, LINEAR, Sampler(STEPS["em2"], "em2", 0.5, steps, "zero", clock), lambda: next(noises))
    state = next(state for t, state in path if t > horizon - 1e-9)
    distance = math.dist((state[0], (state - state[0]).norm()), true_law(horizon))

    edges = torch.linspace(0, horizon, 201, dtype=torch.float64)
    t = (edges[1:] + edges[:-1]) / 2
    centre, deviation = true_law(t)
    lipschitz = ((coupling.s**2 - 1) / (t * coupling.s**2 + 1 - t) + stretch).abs()
    bound = math.exp(
        log_bound(edges, lipschitz, (shift + stretch * centre) ** 2 + (stretch * deviation) ** 2)
    )
    assert bound / 6 < distance < bound


def spike_and_slab(settings, shaped=True, leak=0.0):
    """x1 is 0 with chance 0.7, and else N(1, 0.5²). The default γ is far smaller than that.

    Like a network, the estimate may `leak` a share of the noise where that is low.
    """
    chances, means, variances = torch.tensor([[0.7, 0.3], [0, 1], [0, 0.25]], dtype=torch.float64)[..., None]

    def estimate(at, x):
        if not at.beta:
            return 0 * x, 0 * x + 0.3
        seen, totals = x / at.beta, variances + (at.gamma / at.beta) ** 2
        odds = chances.log() - (seen - means) ** 2 / (2 * totals) - totals.log() / 2
        exact = (odds.softmax(0) * (means + variances / totals * (seen - means))).sum(0)
        return 0 * x, exact.lerp(seen, leak * (at.gamma < 0.2 * at.beta))

    def noise():
        return torch.randn(6000, dtype=torch.float64)

    torch.manual_seed(0)
    schedule = interpolant(LINEAR.alpha, LINEAR.beta, lambda t: LINEAR.gamma(t) / 10)
    levels = NoiseLevels(0.01, 3.2)
    drift = TargetDrift(
        estimate, 0 * noise(), False, levels, lambda: 0.53 * noise(), shaped=shaped, refined=True
    )
    *_, (_, x) = solve(drift, schedule, settings, noise)
    return x


CHOOSING = Sampler(STEPS["exponential"], start="noise", chooses_epsilon=True)


@pytest.mark.parametrize(
    "settings",
    [CHOOSING, *(Sampler(STEPS[solver], solver, ε, start="noise") for solver in SOLVERS for ε in (0, 0.02))],
    ids=lambda settings: f"{settings.solver}-{'chosen' if settings.chooses_epsilon else settings.epsilon}",
)
def test_every_sampler_draws_a_spike_and_a_slab_at_its_default_steps(settings):
    x = spike_and_slab(settings)
    slab = x[x.abs() > 0.02]
    assert len(slab) / len(x) == pytest.approx(0.3, abs=0.03)
    assert (slab.mean(), slab.std()) == pytest.approx((1, 0.5), abs=0.05)


def test_the_chosen_epsilon_leaves_a_plateau_flatter_than_the_ode():
    ode = replace(CHOOSING, chooses_epsilon=False)
    chosen, carried = (
        float(spike_and_slab(each, leak=0.25).abs().quantile(0.35)) for each in (CHOOSING, ode)
    )
    assert chosen / carried == pytest.approx(0.62, abs=0.1)  # from the linear equation for the variance of z
    assert torch.equal(spike_and_slab(CHOOSING, shaped=False), spike_and_slab(ode, shaped=False))
