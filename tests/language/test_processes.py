"""From a spec's text to its coefficients, its verdicts and its faults."""

import math
from pathlib import Path

import pytest
import torch
from processes.running import compiled

from hsidsl import compiler
from hsidsl.checks.explain import explain_program
from hsidsl.diagnostics import Source

SPECS = Path(__file__).parents[2] / "specs"
PLANE, FIELD = "process { dX = dB, X0 = [0, 0] }\n", "space { D = torus(8) }\n"
BROWNIAN = "process { dX = dB, X0 = 0, T = 2 }\n"
x = torch.tensor([[0.5, -1.0], [2.0, 3.0], [0.1, 0.2]]).double()
a, b, t = x[:, 0], x[:, 1], 0.25


def columns(*values):
    return torch.stack([value + 0 * a for value in values], 1)


@pytest.mark.parametrize(
    ("text", "drift", "kick"),
    [
        ("dX = dB", 0 * x, columns(1, 2)),
        ("dX = [1, t]*dt + [2, 3]*dW", columns(1, t), columns(2, 6)),
        ("dX = X*(c*dt + dB/2)", 3 * x, columns(a / 2, b)),
        ("dX = [X[1], sin(t)]*dt + exp(-t)*dB", columns(b, math.sin(t)), columns(1, 2) * math.exp(-t)),
        ("dX = -∇U(X)*dt + [[c, 0], [1, 2]]*dB", columns(-2 * a * b, -(a**2)), columns(3, 5)),
        ("dX = -∇W(X[0], X[1])*dt + [[1, t], [0, 1]]*dB", columns(-b, -a), columns(1 + 2 * t, 2)),
        ("dX = [dt + dB[0] + t*dB[1], X[0]*dB[1]]", columns(1, 0), columns(1 + 2 * t, 2 * a)),
    ],
)
def test_the_compiler_reads_off_drift_and_diffusion(text, drift, kick, tmp_path):
    top = "c = 3\nU(x) = x[0]^2*x[1]\nW(x, y) = x*y\n"
    chain = compiled(
        f"{top}process {{ {text}, X0 = [1, 1], steps = 4 }}\ncondition {{ }}", tmp_path
    ).process.chain()
    torch.testing.assert_close(chain.increment(1, x).shift * 4, drift)
    torch.testing.assert_close(chain.increment(1, x).factor.times(columns(1, 2)) * 2, kick)


@pytest.mark.parametrize(
    ("text", "drift", "kick"),
    [
        ("dX = -x*X*dt + c*dB", -a[:, None] * x, columns(b, 2 * b)),
        ("dX = [x, t*X[0]]*dt + [0, c]*dB", columns(a, t * a), columns(0, 2 * b)),
        ("dX = x*dt + [[c, t], [0, 1]]*dB", columns(a, a), columns(b + 2 * t, 2)),
    ],
)
def test_each_path_has_its_own_parameters(text, drift, kick, tmp_path):
    spec = f"x = parameter(0, 3)\nc = parameter(1, 4)\nprocess {{ {text}, X0 = [1, 1], steps = 4 }}\n"
    step = compiled(spec + "condition { Y = X(T)[1] }", tmp_path).process.chain().at(x).increment(1, x)
    torch.testing.assert_close(step.shift * 4, drift)
    torch.testing.assert_close(step.factor.times(columns(1, 2)) * 2, kick)


@pytest.mark.parametrize(
    ("noise", "bounds"),
    [
        ("sqrt(X)", ((0,), (math.inf,))),
        ("sqrt(X - X^2)", ((0,), (1,))),
        ("(2 - X)^0.7", ((-math.inf,), (2,))),
        ("(1 + sqrt(X))", None),
        ("sqrt(X^2)", None),
    ],
)
def test_paths_are_held_only_where_the_noise_dies(noise, bounds, tmp_path):
    assert compiled(process(f"{noise}*dB", "0.5") + "\ncondition { }", tmp_path).process.bounds == bounds


def test_several_noises_add_their_variances(tmp_path):
    spec = "process { dX = 3*dB[0] + 2*X*dB[1], X0 = 1, noises = 2, steps = 4 }\ncondition { }"
    chain, state = compiled(spec, tmp_path).process.chain(), torch.tensor([[2.0], [0.0]]).double()
    assert chain.increment(0, state).factor.times(torch.ones_like(state)).flatten().tolist() == [2.5, 1.5]


def test_landmarks_share_noise_through_the_kernel(tmp_path):
    chain = compiled(SPECS / "shapes.hsi", tmp_path).process.chain()
    points, noise = chain.start.view(12, 2), torch.arange(24.0).double()[None]
    kernel = 0.2 * (-2 * torch.cdist(points, points) ** 2).exp() + 0.02 * torch.eye(12)
    kick = chain.increment(0, chain.start).factor.times(noise).view(12, 2) / math.sqrt(chain.dt)
    torch.testing.assert_close(kick, kernel @ noise.view(12, 2))


def test_a_fields_coefficients_may_use_its_coordinates(tmp_path):
    spec = "space { D = box(3, 2) }\nprocess { dX = (x + 10*y)*dt + (2 + X)*dB, X0 = x*y }\ncondition { }"
    chain = compiled(spec, tmp_path).process.chain()
    assert chain.start.flatten().tolist() == [0, 0, 0, 0.5, 0, 1]
    assert chain.drift(chain.times[0], chain.start)[0].tolist() == pytest.approx([0, 10, 0.5, 10.5, 1, 11])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("X(T)[1, 2]", lambda x: x[:, 1, 2]),
        ("X(T)[1]", lambda x: x[:, 1]),
        ("X(1)[0:2, 1:3]", lambda x: x[:, :2, 1:3]),
        ("X(T)[1:2, 1:3]", lambda x: x[:, 1:2, 1:3]),
        ("X(T)[0:3, 1]", lambda x: x[:, :, 1]),
        ("[X(T)[2, 0], X(T)[0, 1]]", lambda x: torch.stack([x[:, 2, 0], x[:, 0, 1]], 1)),
        ("[mean(X(T)), mean(X(T)[0])^2]", lambda x: torch.stack([x.mean((1, 2)), x[:, 0].mean(1) ** 2], 1)),
    ],
)
def test_observations_pick_the_entries_that_they_name(text, expected, tmp_path):
    spec = f"space {{ D = box(3, 4) }}\nprocess {{ dX = dB, X0 = 0 }}\ncondition c {{ Y = {text} }}"
    states = torch.arange(24.0).reshape(2, 3, 4)
    torch.testing.assert_close(compiled(spec, tmp_path).conditions["c"].observe(states), expected(states))


def test_a_weight_for_each_coordinate_replaces_an_inherited_name(tmp_path):
    spec = (
        PLANE + "condition a { weight = first }\ncondition b extends a { β(s) ∝ [1, T - s], default = true }"
    )
    program = compiled(spec, tmp_path)
    assert program.names == ["b", "a"]
    assert program.conditions["b"].weight.source(torch.tensor([0.25])).tolist() == [[1, 0.75]]


def verdict(text, rule):
    findings = compiler.check(Source("a.hsi", text))[1]
    return [each.verdict for each in findings.verdicts if each.rule == rule]


def process(equation, start="0"):
    return f"process {{ dX = {equation}, X0 = {start} }}"


def weight(formula):
    return f"{BROWNIAN}condition {{ β(s) ∝ {formula} }}"


@pytest.mark.parametrize(
    ("rule", "refuted", "proved"),
    [
        ("process_linear", process("-X + dB"), process("-X*dt + dB")),
        ("process_linear", process("sqrt(dt)*dB"), process("sqrt(2)*(dB - X*dt)")),
        ("process_linear", process("X*dt*dB + dB"), process("X*dt + dB")),
        ("process_linear", process("abs(dB)"), process("abs(1 + X)*dB")),
        ("process_linear", process("dB^2 + dB"), process("2^2*dB")),
        ("diffusion_nondegenerate", process("dt"), process("dt + 1e-9*dB")),
        ("diffusion_nondegenerate", process("X*dB"), process("X*dB", "1")),
        ("diffusion_nondegenerate", process("t*dB"), process("(1 - t)*dB")),
        ("diffusion_nondegenerate", process("(1 - 2*t)*dB"), process("(3 - 2*t)*dB")),
        ("diffusion_nondegenerate", process("max(1 - 2*t, 0)*dB"), process("max(1 - 2*t, 0.1)*dB")),
        ("diffusion_nondegenerate", process("[0, 1]*dB", "[0, 0]"), process("[0.1, 1]*dB", "[0, 0]")),
        ("diffusion_nondegenerate", process("[dB[0], dB[0]]", "[0, 0]"), process("[dB[1], dB[0]]", "[0, 0]")),
        (
            "diffusion_nondegenerate",
            process("[[sqrt(2), 2], [1, sqrt(2)]]*dB", "[0, 0]"),
            process("[[sqrt(2), 2], [1, 1.4142135623730951]]*dB", "[0, 0]"),
        ),
        (
            "diffusion_nondegenerate",
            process("[[1, 2*t], [2*t, 1]]*dB", "[0, 0]"),
            process("[[cos(t), -sin(t)], [sin(t), cos(t)]]*dB", "[0, 0]"),
        ),
        (
            "diffusion_nondegenerate",
            process("exp(-distances(X))*dB", "[[0, 0], [0, 0]]"),
            process("(exp(-distances(X)) + identity/9)*dB", "[[0, 0], [0, 0]]"),
        ),
        ("diffusion_nondegenerate", FIELD + process("X*dB", "x - 1/2"), FIELD + process("X*dB", "x - 0.3")),
        ("defined", process("sqrt(X)*dt + dB", "-1"), process("sqrt(2)*dt + dB", "-1")),
        ("defined", process("sqrt(0.5 - t)*dt + dB"), process("sqrt(1 - t)*dt + dB")),
        ("weight_normalisable", weight("1 - s"), weight("T - s")),
        ("weight_normalisable", weight("1/(T - s)"), weight("1/sqrt(T - s)")),
        ("weight_normalisable", weight("max(1 - s, 0)"), weight("max(s - 1, 0)")),
        ("weight_normalisable", weight("0"), weight("sin(9*s)^2")),
    ],
)
def test_each_rule_refutes_a_bad_spec_and_proves_a_near_miss(rule, refuted, proved):
    assert (verdict(refuted, rule), verdict(proved, rule)) == (["refuted"], ["proved"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("process { X0 = 0 }", "needs `dX`"),
        ("process { dX = dB }", "needs `X0`"),
        ("condition { }", "needs a `process`"),
        (BROWNIAN, "needs a `condition`"),
        (process("[dB, dB]"), "`dX` has 2 numbers, and `X` has one number"),
        (process("dB", "sqrt(-1)"), "must be real"),
        (process("distances(X)*dt + dB", "circle(4, 1)"), "may only multiply `dB`"),
        (process("dB", "circle(1000, 1)"), "2 to 64 landmarks"),
        ("space { D = box(99, 99) }\n" + process("dB"), "too many points"),
        (FIELD + process("Δ(X^2)*dt + dB"), "applies to the state alone"),
        (BROWNIAN + "covariance { C = rbf(0.1) }", "no effect"),
        ("process { dX = dB, X0 = [1, 1], manifold = sphere }", "unit vector"),
        ("T = 2\n" + process("T*dB"), "has its own `T`"),
        ('process { bridge = "generated/digits" }', "needs its `run`"),
        (BROWNIAN + "condition { Y = X(3) }", "up to T = 2"),
        (BROWNIAN + "condition { Y = X(0) }", "after 0"),
        (BROWNIAN + "condition { Y = X(1, 2) }", "takes one time"),
        (BROWNIAN + "condition { Y = X(sqrt(2)) }", "on no grid"),
        (BROWNIAN + "condition { Y = X(0.000001) }", "20,000 even steps"),
        ("process { dX = dB, X0 = 0, steps = 10 }\ncondition { Y = X(0.25) }", "between two of the 10 steps"),
        (BROWNIAN + "condition { Y = X(T) - X(1) }", "at one time"),
        (BROWNIAN + "condition { Y = X(t) }", "needs `above` or `below`"),
        (BROWNIAN + "condition { Y = X(t) - t, above = 1 }", "only as X(t)"),
        (BROWNIAN + "condition { Y = [X(t), X(1)], above = 1 }", "cannot be listed"),
        (BROWNIAN + "condition { above = 1, below = -1 }", "no value is both"),
        (BROWNIAN + "condition { above = 1, given = 2 }", "has no `given`"),
        (BROWNIAN + "condition { above = [1, 2] }", "`Y` has one number"),
        (BROWNIAN + "condition { above = 1, method = reference }", "Algorithm 1"),
        (process("parameter(1, 2)*dB"), "a name of its own"),
        ("a = parameter(2, 1)\n" + process("a*dB"), "below its greatest"),
        ("a = parameter(2)\n" + process("a*dB"), "least and greatest"),
        ("a = parameter(1, 2)\n" + process("dB", "a"), "`parameter` is not defined"),
        ("a = parameter(1, 2)\n" + process("a*dB") + "\nscore { }", "no `parameter`"),
        (BROWNIAN + "condition { Y = 3 }", "must depend on X(T)"),
        (BROWNIAN + "condition { Y = [X(T), X(T)^2] }", "no density"),
        (BROWNIAN + "condition { noise = -1 }", "standard deviation"),
        (BROWNIAN + "condition { weight = avrage }", "found `avrage`"),
        (BROWNIAN + "condition { weight = first, window = 1 }", "no effect"),
        (PLANE + "condition { given = 1 }", "this has one number, and `Y` has 2 numbers"),
        (PLANE + "condition { β(s) ∝ [1, 1, 1] }", "one for each of 2"),
        (BROWNIAN + "condition a { }\nscore a { }", "also called"),
        (BROWNIAN + "condition { }\nnetwork { type = fno }", "does not apply to a process"),
    ],
)
def test_a_faulty_spec_gets_one_message_that_names_the_cause(text, message, tmp_path):
    files, findings = compiler.generate(Source("a.hsi", text), tmp_path)
    assert not files and [message in each.message for each in findings.diagnostics] == [True]


def reaching(drift, noise, condition="", start="[0, 0]"):
    return f"a = parameter(1, 2)\n{process(f'{drift}*dt + {noise}', start)}\ncondition {{ {condition} }}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (reaching("[X[1], -X[0]]", "[0, 1]*dB"), "proved"),
        (reaching("[X[1], -X[0]]", "[0, 1]*dB", "method = reference"), "refuted"),
        (reaching("[-X[0], X[0]]", "[0, 1]*dB"), "refuted"),
        (reaching("[-X[0], X[0]]", "[0, 1]*dB", "Y = X(T)[1]"), "proved"),
        (reaching("[-X[0], X[0]]", "[0, 1]*dB", "Y = [X(T)[1], X(T)[1] + X(T)[0]]"), "refuted"),
        (reaching("[a*X[1], -sin(X[0])]", "[0, a]*dB"), "proved"),
        (reaching("[(a - 1.3)*X[1], 0]", "[0, 1]*dB"), "undecided"),
        (reaching("[X[1]^3, 0]", "[0, 1]*dB"), "proved"),
        (reaching("[t*X[1], 0]", "[0, 1]*dB"), "proved"),
        (reaching("[X[1], -abs(X[1])*X[1]]", "[0, 1]*dB"), "proved"),
        (reaching("[max(X[1] - 1, 0), 0]", "[0, 1]*dB"), "undecided"),
        (reaching("[X[0]*X[1], 0]", "[0, 1]*dB"), "undecided"),  # X[0] stays 0
        (reaching("[X[0]*X[1], 0]", "[0, 1]*dB", start="[1, 0]"), "proved"),
        (reaching("0", "[dB[0], 2*X[0]*dB[0]]"), "undecided"),  # X[1] is X[0]² - t
        (reaching("-X", "[dB[0], dB[0]]"), "refuted"),
        (reaching("-X", "[dB[0], dB[0]]", "Y = X(T)[0] - X(T)[1], above = 1"), "refuted"),
        (reaching("-X", "[dB[0], dB[0]]", "noise = 0.1"), "proved"),
        (reaching("-[1, 2]*X", "[dB[0], dB[0]]"), "proved"),
        (reaching("[X[2], X[2], 0]", "[0, 0, 1]*dB", "Y = X(T)[0:2]", "[0, 0, 0]"), "refuted"),
        (reaching("[X[1], X[2], 0]", "[0, 0, 1]*dB", "Y = X(T)[0:2]", "[0, 0, 0]"), "proved"),
        (reaching("0", "(a^2 + X[0])*dB"), "proved"),
        (reaching("0", "(a - 1)*dB"), "refuted"),
        (reaching("0", "(a - 1.3)*dB"), "undecided"),
        (reaching("0", "(1 - a*t*0.6)*dB"), "refuted"),
        (reaching("0", "exp(-a*t)*dB"), "proved"),
    ],
)
def test_the_drift_must_carry_the_noise_to_what_is_observed(text, expected):
    assert verdict(text, "diffusion_nondegenerate") == [expected]


@pytest.mark.parametrize(
    ("spec", "phrase"),
    [
        ("oscillator", "read at these times"),
        ("events", "Y > 7/2"),
        ("unknown_rate", "1/4 < a < 3"),
        ("square_root", "paths are held"),
    ],
)
def test_explain_shows_times_events_parameters_and_bounds(spec, phrase):
    program, _ = compiler.check(SPECS / f"{spec}.hsi")
    assert phrase in explain_program(program) and explain_program(program, latex=True).isascii()


def test_explain_shows_the_coefficients_and_each_weight():
    program, _ = compiler.check(SPECS / "double_well.hsi")
    text = explain_program(program)
    assert "b = -20*X*(X^2 - 1)" in text and "λ_k = dt/(T - t_k)" in text and "β(s) = exp(-20*s)" in text
    assert explain_program(program, latex=True).isascii()
