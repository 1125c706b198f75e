import ast
import math
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from language.reading import DATA, ROOT, gamma, model, model_text

from hsidsl import compiler
from hsidsl.codegen.literals import text_literal
from hsidsl.codegen.module import Module
from hsidsl.diagnostics import Source
from hsidsl.model import t
from hsidsl.syntax.spelling import quoted

TIMES = torch.linspace(0.03, 0.97, 24, dtype=torch.float64)
ENDS = torch.tensor([0.0, 1.0], dtype=torch.float64)
BOTH = "bridge forward { }\nbridge inverse { given = x1 }\n"
ASYMMETRIC = (
    DATA
    + BOTH
    + """
p = 0.75
lambda = 2
schedule {
  α(t) = cos(pi*t/2)^lambda
  β(t) = t^2
  γ(t) = sqrt(t)*(1 - t)^p*(1 + tanh(t)/7 + atan(sinh(t))*erf(asinh(t))/cosh(t)
    + max(t - 1/2, 0)^2 + exp(-lambda*t)*log(2 + t) + sin(3*t)^2/3)
}
sampler ode { solver = em2, θ'(t) ∝ t*(1 - t) }
sampler sde { solver = heun, ε = p/10, allow = [time_change_monotone] }
"""
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asymmetric")
    compiler.write(compiler.generate(Source("a.hsi", ASYMMETRIC), folder)[0], folder, Path("a.hsi"))
    return folder


@pytest.fixture(scope="module")
def asymmetric(folder):
    return runpy.run_path(str(folder / "model.py"))["PROGRAM"].bridges


@pytest.mark.parametrize("bridge", ["forward", "inverse"])
@pytest.mark.parametrize("name", ["alpha", "beta", "gamma"])
def test_derivatives_agree_with_autograd(asymmetric, bridge, name):
    interpolant, times = asymmetric[bridge].interpolant, TIMES.clone().requires_grad_()
    (slope,) = torch.autograd.grad(getattr(interpolant, name)(times).sum(), times)
    torch.testing.assert_close(getattr(interpolant, f"{name}_dot")(TIMES), slope)


def test_the_reverse_bridge_runs_the_same_path_backwards(asymmetric):
    forward, inverse = asymmetric["forward"].interpolant, asymmetric["inverse"].interpolant
    torch.testing.assert_close(inverse.alpha(TIMES), forward.beta(1 - TIMES))
    torch.testing.assert_close(inverse.beta(TIMES), forward.alpha(1 - TIMES))
    torch.testing.assert_close(inverse.gamma(TIMES), forward.gamma(1 - TIMES))


@pytest.mark.parametrize("bridge", ["forward", "inverse"])
def test_each_bridge_has_its_own_drift(asymmetric, bridge):
    path, sampler = asymmetric[bridge].interpolant, asymmetric[bridge].samplers["sde"]
    c = path.gamma_dot(TIMES) - 0.075 / path.gamma(TIMES)
    torch.testing.assert_close(sampler.c(TIMES), c)
    torch.testing.assert_close(sampler.time_change.slowness(TIMES), 1 + c.abs())


def test_darcy_s_time_changes_and_limits():
    names = model((ROOT / "specs/darcy.hsi").read_text(encoding="utf-8"))
    ode, sde = names["SAMPLERS"]["ode"], names["SAMPLERS"]["sde"]
    assert ode.limits == pytest.approx((math.sqrt(0.03), -math.sqrt(0.03)))
    assert (sde.limits, sde.epsilon, names["b"]) == (pytest.approx((0, -0.2)), 0.005, 0.01)
    torch.testing.assert_close(ode.time_change.theta(TIMES), 3 * TIMES**2 - 2 * TIMES**3)


def test_nothing_is_defined_twice():
    samplers = "sampler a { solver = em2, θ'(t) ∝ t*(1 - t) }\nsampler b extends a { solver = heun }"
    text = model_text(DATA + BOTH + "schedule { γ(t) = sqrt(sin(pi*t)) }\n" + samplers)
    defined = [node.name for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    assert defined == [
        "spectrum",
        "alpha",
        "beta",
        "gamma",
        "alpha_dot",
        "beta_dot",
        "gamma_dot",
        "loss",
        "increment",
        "em2_step",
        "heun_step",
        "calibration_step",
        "a_rate",
        "a_theta",
    ]


def test_a_function_quotes_the_helpers_of_its_line():
    top = "a = 5\nwell(x) = x^2 - 1\nV(x) = a*well(x)^2  # a note\n"
    drift = model(top + "process { dX = -∇V(X)*dt + dB, X0 = 1 }\ncondition { }")["drift"]
    assert drift.__doc__.strip().endswith("where V(x) = a*well(x)^2 and well(x) = x^2 - 1")


def test_removable_singularities_take_their_limits():
    names = model(
        DATA + "covariance { spectrum(k) = tanh(k)/k/(1 + k^2) }\n"
        "schedule { β(t) = t^2/sin(t)*sin(1), γ(t) = sqrt(-t*log(t)) }\n"
        "training { objective = velocity_denoiser, weight(t) = sin(t - 0.5)/(t - 0.5) }"
    )
    assert names["spectrum"](ENDS)[0] == 1 and names["weight"](torch.tensor(0.5)) == 1
    assert names["gamma"](ENDS).tolist() == [0, 0]
    assert names["beta"](ENDS).tolist() == pytest.approx([0, 1])
    assert names["beta_dot"](ENDS)[0] == pytest.approx(math.sin(1))


def test_rounding_makes_no_radicand_negative():
    value = model(DATA + "schedule { γ(t) = sqrt(sin(pi*t)) }")["gamma"](ENDS.float())
    assert (value.tolist(), value.dtype) == ([0, 0], torch.float32)


_LEAVES = st.sampled_from(["t", "t", "b", "2", "0.3", "(1/3)", "pi", "12_345.678"])
_FORMS = [
    "({} + {})",
    "({} - {})",
    "{} * {}",
    "-({}) / (2 + ({})^2)",
    "(1 + abs({}))^-0.5 * {}",
    "min({}, {})",
]
_FORMS += ["max({}, {}, t)", "2^tanh({}) / -(3 + cos(tanh({})))", "-tanh({})^2 - log(1 + abs({}))^3"]


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(
    st.recursive(
        _LEAVES, lambda inner: st.builds(str.format, st.sampled_from(_FORMS), inner, inner), max_leaves=12
    )
)
def test_printed_formulas_have_their_exact_values(text):
    formula, module = gamma(f"0*b + {text}", "b = -0.7"), Module(Path())
    module.section("")
    module.function("f", formula.named, "", {t: "t"}, formula.constants)
    code = "\n".join([*module.constants, *module.sections[""]])
    exec(code, names := {"torch": torch, "math": math, "Tensor": torch.Tensor})
    exact = formula.expr.evalf(30, subs={t: sympy.Rational(3, 8)})
    assert names["f"](torch.tensor(0.375, dtype=torch.float64)).item() == pytest.approx(
        float(exact), abs=1e-9
    )
    assert max(map(len, code.splitlines())) <= 110


@settings(derandomize=True, database=None)
@given(st.text() | st.text("\"'\\{}\n\r\0a\u202e"))
def test_text_becomes_a_literal_of_itself(text):
    assert ast.literal_eval(text_literal(text)) == text


def test_text_stays_text(tmp_path):
    awkward = "a\"\"\"b'''{{ 1 + 1 }}{% x %}\\n\\"
    spec = tmp_path / f"{awkward}.hsi"
    coupling = f"coupling {{ data = file({quoted(awkward)}), x0 = gaussian, x1 = field({quoted(awkward)}) }}"
    spec.write_text(f"space {{ D = box(8) }}\n{coupling}")
    files, _ = compiler.generate(spec, tmp_path / "out")
    exec(files["model.py"], names := {"__file__": str(tmp_path / "out/model.py")})
    program = names["PROGRAM"]
    assert program.name == program.coupling.x1[0].key == awkward
    assert program.coupling.data.path.resolve() == tmp_path / awkward


@pytest.mark.parametrize(
    "name", ["torch", "lambda", "value", "gamma", "Grid", "HERE", "t", "part1", "max", "é", "l"]
)
def test_a_constant_s_name_breaks_nothing(name):
    names = model(DATA + f"{name} = 0.25\nf(s) = {name}*s\nschedule {{ γ(s) = sqrt(f(s)*(1 - s)) }}")
    assert names["PROGRAM"].bridges["forward"].interpolant.gamma(torch.tensor(0.5)) == 0.25


def test_the_flattened_spec_compiles_to_the_same_program(tmp_path):
    (tmp_path / "base.hsi").write_text(ASYMMETRIC, encoding="utf-8")
    (tmp_path / "spec.hsi").write_text('extends "base.hsi"\nsampler sde { enabled = false }\np = 0.5')
    files, _ = compiler.generate(tmp_path / "spec.hsi", tmp_path / "out", ["ode.steps=9"])
    again, _ = compiler.generate(
        Source("spec.hsi", files["spec.hsi"], tmp_path / "out/spec.hsi"), tmp_path / "out"
    )
    assert again == files and "steps=9" in files["model.py"]


@pytest.mark.parametrize("configuration", [["--isolated"], ["--config", str(ROOT / "pyproject.toml")]])
def test_an_intricate_program_is_clean_under_ruff(configuration, folder):
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", *configuration, str(folder)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_only_the_exponential_solver_chooses_an_epsilon_that_is_left_out():
    keys = {"a": "steps = 9", "b": "ε = 0", "c": "start = zero", "d": "solver = em2"}
    samplers = model(DATA + "".join(f"\nsampler {name} {{ {key} }}" for name, key in keys.items()))[
        "SAMPLERS"
    ]
    assert [name for name, sampler in samplers.items() if sampler.chooses_epsilon] == ["a"]
    assert model(DATA)["SAMPLERS"]["ensemble"].chooses_epsilon
