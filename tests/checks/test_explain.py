"""What `hsidsl explain` derives, against closed forms."""

import math
import re
from pathlib import Path

import pytest
from checks.checking import program_of

from hsidsl.checks import RULES
from hsidsl.checks.explain import explain_program, explain_rule

SCHEDULE = "b = 0.01\nschedule { γ(t) = sqrt(b*t*(1 - t)) }\n"


def explained(text, latex=False):
    return explain_program(program_of(text), latex)


def test_the_ode_with_its_time_change_and_limits():
    text = explained(SCHEDULE + "sampler ode { θ'(t) ∝ t*(1 - t), solver = em2 }")
    assert "θ(t) = -2*t^3 + 3*t^2" in text
    assert f"As t → 0, c(θ) θ' → {math.sqrt(0.03):.3g}." in text
    assert "each closed part of (0, 1)" in text
    assert "Hypothesis 3" in text.partition("Assumed, not proved")[2]


def test_the_lipschitz_bound_is_finite_at_0_for_the_balanced_epsilon():
    text = explained(SCHEDULE + "sampler sde { ε = b/2, solver = em2 }")
    assert "each closed part of [0, 1)" in text
    assert f"dt ≈ {1 + 0.1 * math.pi / 2:.3g}" in text  # the automatic rate's ∫(1 + |c|)


@pytest.mark.parametrize(
    ("domain", "covariance", "trace"),
    [
        ("torus(8)", "C = 1/(1 - Δ)", 0.5 / math.tanh(0.5)),
        ("box(8)", "C = 1/(2500 - Δ)", (1 / 50 + 1 / 2500) / 2),
        ("box(8, basis = dirichlet)", "C = (-Δ)^(-0.55)", 10.584448464950810 / math.pi**1.1),  # ζ(1.1)
        ("box(8, 8)", "spectrum(k) = exp(-k^2/1e4)", ((100 / math.sqrt(math.pi) + 1) / 2) ** 2),
        ("box(8, 8, length = 2)", "k(r) = 3*exp(-r)", 12),
    ],
)
def test_the_trace(domain, covariance, trace):
    text = explained(f"space {{ D = {domain} }}\ncovariance {{ {covariance} }}")
    assert float(re.search(r"tr C .*?(\S+)\n", text)[1]) == pytest.approx(trace, rel=5e-3)


def test_latex_is_ascii_with_balanced_groups_and_escaped_names():
    text = explained(SCHEDULE + "space { D = box(8) }\nsampler my_sde { ε = b, solver = heun }", latex=True)
    assert text.isascii()
    assert text.count("{") == text.count("}")
    assert text.count(r"\[") == text.count(r"\]") > 5
    assert r"my\_sde" in text
    assert r"\gamma (t) = \sqrt{b\, t\, \left(1 - t\right)}" in text


@pytest.mark.parametrize(
    ("name", "typeset"),
    [
        ("term", r"\text{term}"),
        ("my_rate2", r"\text{my\_rate}_{2}"),
        ("ε", r"\varepsilon"),
        ("Ω₀", r"\Omega_{0}"),
    ],
)
def test_latex_keeps_a_constant_s_name(name, typeset):
    text = explained(f"{name} = 2\nprocess {{ dX = {name}*dB, X0 = 0 }}", latex=True)
    assert rf"\[ {typeset} = 2 \]" in text


def test_latex_of_a_field_has_no_bare_unicode_or_operator():
    spec = "space { D = torus(8) }\nprocess { dX = Δ(X)*dt + dB, X0 = 0 }\ncondition { weight = window }"
    text = explained(spec, latex=True)
    assert text.isascii() and r"b = \Delta(X)" in text and "\n\n\\[" not in text
    assert not re.search(r"(?<!\\)\b(log|det|max)\b", text)


def test_a_faulty_spec_is_explained_as_far_as_it_goes():
    text = explained("schedule { γ(t) = 0, allow = [gamma_positive] }\nsampler s { ε = 1, solver = em2 }")
    assert "gamma_positive is refuted for schedule, and waived." in text


@pytest.mark.parametrize("name", RULES)
def test_a_rule_reads_the_same_here_as_in_the_manual(name):
    manual, told = (Path(__file__).parents[2] / "docs/rules.md").read_text("utf-8"), explain_rule(name)
    assert RULES[name].statement in manual and RULES[name].statement in " ".join(told.split())
    assert "Cure:" in told
