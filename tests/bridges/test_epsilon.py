"""ε(t), and the steps that a large ε needs, from a spec to the law of its draws."""

import math
from dataclasses import replace

import pytest
import torch
from bridges.gaussian import SOLVERS, Coupled
from language.reading import DATA, model

from hsidsl.runtime.bridges.solvers import solve
from hsidsl.runtime.bridges.solvers.drift import NoiseLevels

GIVEN, DRAWS = 1.3, 3000


def error_of_draws(bridge, solver, objective):
    """In the mean and the standard deviation, for the exact drift. Chance alone gives about 0.016."""
    coupling, marginal = Coupled() if bridge.given == "x0" else Coupled().swapped(), bridge.type == "marginal"
    random = torch.Generator().manual_seed(0)

    def noise():
        return torch.randn(DRAWS, generator=random).double()

    origin = coupling.m0 + coupling.s0 * noise() if marginal else GIVEN + 0 * noise()
    drift = coupling.drift(objective, origin, marginal)
    drift = replace(drift, noise_levels=NoiseLevels(0.03, 10), refined=objective == "target")
    for _, state in solve(drift, bridge.interpolant, bridge.samplers[solver], noise):  # noqa: B007
        pass
    exact = (coupling.m1, coupling.s1) if marginal else (coupling.mean_given(GIVEN), coupling.s)
    return math.dist((state.mean(), state.std()), exact)


def bridges(schedule, keys, kinds):
    samplers = "\n".join(f"sampler {solver} {{ solver = {solver}, {keys} }}" for solver in SOLVERS)
    spec = f"{DATA}{schedule}\n{samplers}\n{kinds}\ntraining {{ objective = velocity_denoiser }}"
    return model(spec)["PROGRAM"].bridges


@pytest.mark.parametrize("epsilon", ["2*γ(t)^2*α(t)", "max(sinh(2*t - 1), 0)"])
def test_every_solver_and_objective_draws_the_right_law_under_a_varying_epsilon(epsilon):
    kinds = "bridge there { }\nbridge back { given = x1 }\nbridge law { type = marginal }"
    schedule = "schedule { γ(t) = sqrt(t*(1 - t))*(1 + t)/2 }"
    for bridge in bridges(schedule, f"ε(t) = {epsilon}, steps = 100", kinds).values():
        for solver in SOLVERS:
            for objective in ("target", "velocity_denoiser"):
                assert error_of_draws(bridge, solver, objective) < 0.05, (bridge.given, solver, objective)


def test_on_each_bridge_epsilon_has_that_bridges_time_and_schedule():
    found = bridges(
        "schedule { β(t) = t^2 }", "ε(t) = t*β(t)/9", "bridge there { }\nbridge back { given = x1 }"
    )
    values = [float(bridge.samplers["em2"].epsilon(torch.tensor(0.3))) for bridge in found.values()]
    assert values == pytest.approx([0.003, 0.01])


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_default_steps_are_enough_for_a_large_epsilon(solver):
    (bridge,) = bridges("schedule { γ(t) = sqrt(0.04*t*(1 - t)) }", "ε = 1", "").values()
    assert error_of_draws(bridge, solver, "velocity_denoiser") < 0.05
