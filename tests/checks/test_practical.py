"""What the spec alone decides about whether its program can run."""

import pytest
from language.reading import DATA, model

from hsidsl import compiler
from hsidsl.checks import coupling, drawing
from hsidsl.diagnostics import Source
from hsidsl.runtime.domains import grid_noise
from hsidsl.runtime.domains.meshes.noise import MODES
from hsidsl.runtime.problems.recipes import RECIPES
from hsidsl.runtime.processes.fields import LARGEST_CONDITION

PUBLISHED = "training { objective = velocity_denoiser }\n"
LINE, ANGLE = 'field("u", axes = [sample, x])', 'field("u", axes = [sample, x], period = 360)'
FIELD = "process { dX = dB, X0 = 0 }\n"


def errors(text):
    found = compiler.check(Source("a.hsi", text))[1].diagnostics
    return [each for each in found if each.severity == "error"]


def problem(domain, data, more=""):
    ends = ("forcing", "pressure") if "1d" in data else ("permeability", "pressure")
    return (
        f'space {{ D = {domain} }}\ncoupling {{ data = {data}, x0 = field("%s"), x1 = field("%s"), {more} }}'
        % ends
    )


# A spec with a gap, what fills it to break a rule, and what fills it to pass.
NEAR_MISSES = {
    "representable": [
        ("b = #\nschedule { γ(t) = sqrt(b*t*(1 - t)) }", "1e-400", "1e-11"),
        ("b = #\nschedule { γ(t) = sqrt(b*t*(1 - t)) }", "1e-30", "1e4"),
        ("b = #\nschedule { γ(t) = sqrt(b*t*(1 - t)) }", "1e30", "1"),
        ("sampler s { ε = # }", "1e-400", "1e-200"),
        ("schedule { β(t) = sinh(#*t)/sinh(#) }", "800", "80"),
        ("sampler s { θ'(t) ∝ exp(-#/(t*(1 - t))), solver = em2 }", "200", "2"),
        ("training { objective = velocity_denoiser, weight(t) = exp(#*t)/(1 + exp(#*t)) }", "1000", "100"),
        (DATA + "quantity q { Q = max(#*x1) }", "1e-350", "1e-50"),
        (DATA + "a = #\nquantity q { Q = a*max(x1)*a }", "1e160", "1e30"),
        ("process { dX = -X*dt + #*dB, X0 = 0 }", "1e-50", "1e-5"),
    ],
    "solver_stable": [
        (PUBLISHED + "sampler s { ε = #, solver = em2, steps = 50 }", "1", "0.02"),
        (PUBLISHED + "sampler s { ε = 1, solver = euler# }", ", steps = 1000", ""),
        ("#sampler s { ε = 1, solver = heun, steps = 50 }", PUBLISHED, ""),
        (PUBLISHED + "sampler s { ε(t) = #, solver = em2, steps = 50, θ'(t) ∝ t*(1 - t) }", "t", "γ(t)^2"),
        ("sampler s { ε = #, solver = em2 }", "1e6", "1"),
        ("sampler s { ε = # }", "1e6", "1"),
    ],
    "steps_stable": [
        ("process { dX = -100*X*dt + dB, X0 = 1, steps = # }", "49", "51"),
        ("process { dX = [X[1], t - 900*X[0]]*dt + dB, X0 = [1, 0], steps = # }", "12", "300"),
        ("process { dX = -#*X*dt + dB, X0 = 1 }", "1e5", "1e3"),
        ("space { D = torus(16) }\nprocess { dX = (Δ(X)/9 - X^3)*dt + dB, X0 = 0, steps = # }", "130", "150"),
    ],
    "condition_possible": [
        ("process { dX = sqrt(X)*dB, X0 = 1 }\ncondition { given = # }", "-1", "0.1"),
        ("process { dX = dB, X0 = 0 }\ncondition { Y = 2*X(T)^2 + 1, given = 0.9# }", "", ", noise = 0.1"),
        ("process { dX = dB, X0 = 0 }\ncondition { Y = -erf(X(T)), below = # }", "-1.01", "-0.99"),
        ("process { dX = dB, X0 = [0, 1], manifold = sphere }\ncondition { given = [0.6, #] }", "0.6", "0.8"),
        (DATA + "condition c { Y = atan(mean(x1)), given = # }", "1.6", "1.5"),
        (DATA + "condition c { Y = mean(x1) }\nbridge b { type = # }", "marginal", "conditional"),
        (
            DATA + "condition c { Y = mean(x1) }\nbridge b { type = marginal }\ncoupling { x0 = # }",
            "field('a')",
            "gaussian",
        ),
    ],
    "event_uncertain": [
        ("process { dX = dB, X0 = [1, 3] }\ncondition { Y = abs(X(t)), above = # }", "0.5", "2"),
    ],
    "epsilon_nonnegative": [("sampler s { ε(t) = (t - 0.3)^2/99 # 1e-12 }", "-", "+")],
    "epsilon_continuous": [("sampler s { ε(t) = 0.01*t^# }", "-0.01", "0.01")],
    "time_change_bounded": [
        ("sampler s { ε(t) = #, θ'(t) ∝ 1 - t, solver = em2 }", "0.005*t", "0.005*(1 - t)")
    ],
    "noise_drawable": [
        (DATA + "covariance { k(r) = # + exp(-r) }", "1", "0"),
        (DATA + "covariance { C # 1e-90*rbf(0.1) }", "=", "∝"),
        (DATA + "covariance { spectrum(k) = sinh(#*k + 1)/cosh(#*k + 1)^2 }", "99", "9"),
        (FIELD + "space { D = torus(#) }\ncovariance { C = rbf(0.1) }", "32", "16"),
        (FIELD + "space { D = box(32) }\ncovariance { C = rbf(0.2) + #*matern(0.2) }", "0", "0.01"),
        (FIELD + "space { D = box(8, basis = dirichlet, points = #) }", "nodes", "centres"),
    ],
    "coupling_consistent": [
        (DATA + "coupling { x0 = gaussian }\nbridge b { given = # }", "x1", "x0"),
        (DATA + "coupling { x0 = observe(x1, count = 3) }\nbridge b { type = # }", "marginal", "conditional"),
        (DATA + "coupling { x0 = observe(x1, count = #) }", "9", "8"),
        (DATA + f"coupling {{ x0 = {ANGLE}, x1 = #, pairing = optimal_transport }}", LINE, ANGLE),
        (DATA + "coupling { x0 = field('a', stride = 2, slice = [[1, #]]) }", "15", "16"),
        (DATA + "coupling { x0 = field('a', axes = [#, x], time = 0) }", "sample", "time"),
        (DATA + "coupling { x0 = x1, x1 = field('a', axes = [#, x]), lag = 1 }", "sample", "time"),
        (problem("box(#, #)", "darcy_2d(99)"), "48", "32"),
        (problem("box(32, #)", "darcy_2d(99)"), "16", "32"),
        (problem("box(9)", "darcy_1d(#)"), "2", "3"),
        (problem("box(9)", "darcy_1d(99)", "split = [#, 9, 9]"), "82", "81"),
        (problem("box(9)", "darcy_1d(99)", "test = darcy_1d(9, seed = #)"), "0", "1"),
        (problem("box(9)", "darcy_1d(99)", "#"), "lag = 1", ""),
    ],
    "value": [(DATA + f"coupling {{ x1 = {ANGLE} }}\nquantity q {{ Q = ∇(#) }}", "x1", "sin(x1)")],
    "missing_block": [("#", "\n# Only a comment.\n", "b = 0.01")],
    "limit": [
        ("training { batch = # }", "1e9", "1e5"),
        ("training { steps = # }", "1e12", "1e8"),
        ("training { rate = # }", "1e3", "1"),
        ("training { rate = # }", "1e-50", "1e-9"),
        ("network { depth = # }", "1e5", "100"),
        ("network { width = # }", "1e9", "1e4"),
        ("network { width = 1000, multipliers = [1, #] }", "1000", "10"),
        ("space { D = box(512, 512) }\nnetwork { type = fno, width = #, modes = 256 }", "2048", "256"),
        ("space { D = box(1024, 1024) }\ntraining { batch = # }", "1e5", "256"),
        ("space { D = box(#, #, #) }", "1e4", "512"),
        ("space { D = box(8, length = #) }", "1e-40", "1e-9"),
        ("sampler s { steps = # }", "1e9", "1e4"),
        (problem("box(9)", "darcy_1d(#)"), "1e10", "1e7"),
        (problem("box(128, 128)", "darcy_2d(#)"), "1e8", "1e6"),
        (DATA + "coupling { x0 = field('a', noise = #) }", "1e-400", "1e-50"),
        ("process { dX = dB, X0 = # }", "1e-400", "1e-9"),
    ],
}


@pytest.mark.parametrize(
    ("rule", "case"), [(rule, case) for rule, cases in NEAR_MISSES.items() for case in cases]
)
def test_one_error_for_what_cannot_run_and_none_for_its_near_miss(rule, case):
    text, broken, sound = case
    assert [each.rule for each in errors(text.replace("#", broken))] == [rule]
    assert not errors(text.replace("#", sound))


@pytest.mark.parametrize("gamma", ["0", "0*t", "max(t - 2, 0)"])
def test_no_noise_at_all_is_one_error_whose_cure_works(gamma):
    (found,) = errors(f"schedule {{ γ(t) = {gamma} }}")
    assert found.message == "γ is 0 at every time, but a bridge needs noise to make its draws from"
    assert not errors(found.help.partition(" or ")[2])


def test_an_older_run_with_a_sampler_that_diverges_still_opens(tmp_path):
    spec = Source("a.hsi", DATA + PUBLISHED + "sampler s { ε = 1, solver = em2, steps = 50 }")
    assert not compiler.generate(spec, tmp_path)[0]
    assert compiler.generate(spec, tmp_path, trained=True)[0]


def test_a_tiny_constant_that_fits_reaches_the_program():
    assert (
        model(DATA + "b = 1e-200\nsampler s { ε = b }")["PROGRAM"].bridges["forward"].samplers["s"].epsilon
        == 1e-200
    )


def test_the_checker_has_the_runtimes_own_figures():
    own = (drawing.KERNEL_TAIL, drawing.LARGEST_EMBEDDING, drawing.LARGEST_CONDITION, drawing.MESH_MODES)
    assert own == (grid_noise.KERNEL_TAIL, grid_noise.LARGEST_EMBEDDING, LARGEST_CONDITION, MODES)
    assert {name: each.finest for name, each in RECIPES.items() if each.ndim == 2} == coupling.SOLVED_SIZES
