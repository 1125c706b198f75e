import pytest
import sympy
from language.reading import DATA, ROOT, faults, gamma, program

from hsidsl import compiler
from hsidsl.model import (
    Axis,
    Bridge,
    Coupling,
    Covariance,
    Sampler,
    Schedule,
    Space,
    Training,
    k,
    r,
    resolve,
    t,
)
from hsidsl.model.coupling import PROBLEMS
from hsidsl.syntax import read_source

DARCY = (ROOT / "specs/darcy.hsi").read_text(encoding="utf-8")


def names(blocks):
    return [block.name for block in blocks]


def test_names_resolve_after_merging():
    darcy = program(DARCY, "b=0.04")
    assert darcy.one(Schedule).gamma.expr == sympy.sqrt(t * (1 - t)) / 5
    assert darcy.all(Sampler)[2].epsilon.expr == sympy.Rational(1, 50)


def test_parameters_then_the_block_then_the_top_level():
    spec = "t = 5\nalpha(s) = 7\nf(s) = alpha(s) + t\nschedule { β(t) = 1 - α(t), γ(t) = f(t) }"
    schedule = program(spec).one(Schedule)
    assert (schedule.beta.expr, schedule.gamma.expr) == (t, 12)


def test_a_top_level_name_captures_neither_a_default_nor_a_word():
    spec = program("d = 9\nnoise = 2\nspace { D = box(8, 8) }\nsampler { start = noise, ε = noise*d }")
    assert spec.one(Covariance).parts[0].formula.expr == (2500 + k**2) ** sympy.Rational(-11, 10)
    assert (spec.one(Sampler).start, spec.one(Sampler).epsilon.expr) == ("noise", 18)


def test_derivatives_and_gradients():
    assert gamma("∇V(t) + V''(1)", "V(x) = x^3").expr == 3 * t**2 + 6
    assert gamma("∇V([t, 2])[0] + ∇W(t, 3)[1]", "V(x) = x[0]^2*x[1]\nW(x, y) = x*y").expr == 5 * t


@pytest.mark.parametrize(
    "potential, slopes", [("abs(sqrt(x) - 1)", (-1, 0.25)), ("max(x, 1)^2 + min(x, 1/x)", (1, 8 - 1 / 16))]
)
def test_a_kink_is_differentiated_on_each_side(potential, slopes):
    expr = gamma("V'(t)", f"V(x) = {potential}").expr
    assert tuple(float(expr.subs(t, point)) for point in (0.25, 4)) == slopes
    assert not expr.has(sympy.Heaviside, sympy.re, sympy.Derivative)


def test_proportional_means_an_integral_of_one():
    spec = program(
        "f(t) ∝ t\nschedule { γ(t) ∝ t*(1 - t), β(t) = f(t)/2 }\ntraining { weight(t) ∝ sin(pi*t) }"
    )
    assert (spec.one(Schedule).gamma.expr, spec.one(Schedule).beta.expr) == (6 * (t * (1 - t)), t)
    assert float(spec.one(Training).weight.expr.subs(t, 0.5)) == pytest.approx(float(sympy.pi / 2), rel=1e-12)


def test_obligations_outlive_simplification():
    formula = gamma("sqrt(t - 2)^2 + f(t)", "f(s) = s/s")
    assert formula.expr == t - 1
    assert [(each.kind, each.expr) for each in formula.obligations] == [
        ("radicand", t - 2),
        ("denominator", t),
    ]


def test_the_reverse_schedule_swaps_the_ends():
    reverse = program("schedule { β(t) = t^2, γ(t) = t*sqrt(1 - t) }").one(Schedule).reversed()
    assert (reverse.alpha.expr, reverse.beta.expr) == ((1 - t) ** 2, t)
    assert reverse.gamma.expr == (1 - t) * sympy.sqrt(t)


def test_spaces():
    space = program("space { D = box(18, 3, length = [2, pi], points = left) × torus(4), H = L2(D) }").one(
        Space
    )
    boxes = (Axis(18, "neumann", "left", 2), Axis(3, "neumann", "left", sympy.pi))
    assert (space.axes, space.shared) == ((*boxes, Axis(4, "fourier", "left", 1)), True)


def test_covariances():
    def covariance(binding):
        return program(f"space {{ D = box(8) }}\ncovariance {{ {binding} }}").one(Covariance).parts[0]

    assert covariance("C = (9 - Δ)^(-2)").formula.expr == (9 + k**2) ** -2
    assert (covariance("C = rbf(0.5)").formula.expr, covariance("C = rbf(1)").form) == (
        sympy.exp(-2 * r**2),
        "kernel",
    )
    # In one dimension ν = 1/2 is exp(-r/ℓ), whose Fourier transform is 2ℓ/(1 + ℓ²k²).
    assert float(covariance("C = matern(3, nu = 0.5)").formula.expr.subs(k, 2)) == pytest.approx(6 / 37)


def test_built_in_blocks_give_way():
    assert (names(program("").all(Bridge)), names(program("").all(Sampler))) == (["forward"], ["ensemble"])
    assert names(program("sampler a { }\nsampler b extends ensemble { default = true }").all(Sampler)) == [
        "b",
        "a",
    ]


def test_blocks_inherit_keys_but_not_being_default_or_disabled():
    spec = """sampler a { steps = 7, enabled = false }
              sampler b extends a { default = true }
              sampler c extends b { }"""
    assert [(s.name, s.steps, s.default) for s in program(spec).all(Sampler)] == [
        ("b", 7, True),
        ("c", 7, False),
    ]


def test_a_file_extends_its_base(tmp_path):
    (tmp_path / "bases").mkdir()
    (tmp_path / "bases/base.hsi").write_text(
        DATA + "covariance { k(r) = exp(-r) }\ntraining { minutes = 5, batch = 3 }\n"
        "sampler a { default = true }\nsampler b { }\nsampler c { }"
    )
    (tmp_path / "child.hsi").write_text(
        'extends "bases/base.hsi"\ncovariance { spectrum(k) = exp(-k) }\ntraining { steps = 9 }\n'
        'sampler b { default = true }\nsampler c { enabled = false }\ncoupling { test = file("t.npz") }'
    )
    child, diagnostics = resolve(read_source(tmp_path / "child.hsi"))
    training, coupling = child.one(Training), child.one(Coupling)
    assert diagnostics == []
    assert (training.steps, training.minutes, training.batch) == (9, None, 3)
    assert (child.one(Covariance).parts[0].form, names(child.all(Sampler))) == ("spectrum", ["b", "a"])
    assert (coupling.data.path, coupling.test.path) == (tmp_path / "bases/d.npz", tmp_path / "t.npz")


@pytest.mark.parametrize("other, rule", [('extends "a.hsi"', "cycle"), ('extends "none.hsi"', "file")])
def test_a_bad_base_is_named(other, rule, tmp_path):
    (tmp_path / "a.hsi").write_text('extends "b.hsi"')
    (tmp_path / "b.hsi").write_text(other)
    (diagnostic,) = compiler.check(tmp_path / "a.hsi")[1].diagnostics
    assert (diagnostic.rule, diagnostic.span.source.path.name) == (rule, "b.hsi")


def test_set_reaches_any_block():
    darcy = program(
        DARCY, "training.steps=200", "sampler.ode.steps = 5", "ensemble.steps=3", "sde.default=true"
    )
    assert (darcy.one(Training).steps, darcy.one(Training).minutes) == (200, None)
    assert [(s.name, s.steps) for s in darcy.all(Sampler)] == [("sde", 5), ("ensemble", 3), ("ode", 5)]
    assert [(s.name, s.steps) for s in program("", "sampler.steps=4").all(Sampler)] == [("ensemble", 4)]


@pytest.mark.parametrize(
    "setting, cure",
    [
        ("bb=1", "`b`"),
        ("minutes=1", "training.minutes"),
        ("sampler.steps=3", "sampler.ode"),
        ("trainig.steps=1", "`training`"),
    ],
)
def test_a_set_that_would_do_nothing_is_an_error(setting, cure):
    (diagnostic,) = faults(DARCY, setting)
    assert diagnostic.severity == "error" and cure in diagnostic.help


@pytest.mark.parametrize(
    "text, rule, culprit",
    [
        ("schedul { }", "unknown_block", "schedul"),
        ("training { step = 1 }", "unknown_key", "step"),
        ("training { steps = 1, minutes = 1 }", "value", "minutes = 1"),
        ("training { steps = 1, steps = 2 }", "duplicate", "steps"),
        ("training { steps = 2.5 }", "type", "2.5"),
        ("training { steps(t) = 2 }", "type", "steps(t) = 2"),
        ("training { rate = 0 }", "value", "0"),
        ("training { rate = 1/0 }", "value", "1/0"),
        ("training { rate = min(1, exp(1/0)) }", "value", "min(1, exp(1/0))"),
        ("training { rate = sqrt(-1) }", "value", "sqrt(-1)"),
        ('training { rate = "1" }', "type", '"1"'),
        ("training a { }\ntraining b { }", "duplicate", "training b"),
        ("γ(t) = t", "unused", "γ"),
        ("sampler { θ' = auto }", "unused", "θ' = auto"),
        ("training { weight(t) = t }", "unused", "weight(t) = t"),
        ("a = c\nc = a\nsampler { ε = c }", "cycle", "a"),
        ("f(t) = f(t)\nschedule { γ(t) = f(t) }", "cycle", "f"),
        ("sampler a extends a { }", "cycle", "sampler a extends a"),
        ("sampler a { default = true }\nsampler b { default = true }", "duplicate", "default = true"),
        ("sampler { ε(t, s) = t }", "type", "ε(t, s) = t"),
        ("space { D = box([], length = []) }", "value", "[]"),
        ("V(x) = abs(x)\nschedule { γ(t) = V''(t) }", "value", "V''(t)"),
        ("V(x) = abs(log(x))\nschedule { γ(t) = V''(t) }", "value", "V''(t)"),
        ("space { }", "missing_key", "space"),
        ("space { D = box(2, 2, 2, 2) }", "value", "box(2, 2, 2, 2)"),
        ("space { D = torus(8, points = nodes) }", "unknown_key", "points"),
        ("space { D = box(8, 8, length = [1, 2, 3]) }", "value", "length = [1, 2, 3]"),
        ("network { type = __import__ }", "type", "__import__"),
        (DATA + "coupling { split = [0.5, 0.6] }", "type", "[0.5, 0.6]"),
        (DATA + "coupling { x0 = observe(x1, fraction = 2) }", "value", "2"),
        (DATA + "coupling { x0 = observe(x1) }", "missing_key", "observe(x1)"),
        (DATA + 'coupling { x1 = field("u", 3) }', "type", "3"),
        (DATA + 'coupling { x1 = field("u", lower = 1, upper = 0) }', "value", "upper = 0"),
        (DATA + 'coupling { x1 = field("u", period = 360, lower = 0) }', "value", "lower = 0"),
        (DATA + 'coupling { x1 = field("u", period = 0) }', "value", "period = 0"),
        (DATA + 'coupling { x1 = field("u", transform = sqrt) }', "type", "sqrt"),
        (DATA + 'coupling { data = darcy_1d(9), x0 = field("forcing") }', "value", '"u"'),
    ],
)
def test_each_fault_points_at_its_cause(text, rule, culprit):
    assert [(each.rule, each.span.text) for each in faults(text)] == [(rule, culprit)]


def test_one_run_reports_every_fault(tmp_path):
    (tmp_path / "a.hsi").write_text(
        "spare = 1\ntraining { step = 1, rate = -1 }\nsampler { ε = p + q }\nschedule { beta(t) = t/2 }",
        encoding="utf-8",
    )
    found = [(each.rule, each.severity) for each in compiler.check(tmp_path / "a.hsi")[1].diagnostics]
    errors = ["unknown_key", "value", "unknown_name", "unknown_name", "boundary"]
    assert found == [("unused", "warning"), *((rule, "error") for rule in errors)]


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_problems_keys_are_the_runtime_s(name):
    from hsidsl.runtime.problems import RECIPES

    assert PROBLEMS.keys() == RECIPES.keys() and PROBLEMS[name] == tuple(RECIPES[name].keys)
