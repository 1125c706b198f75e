"""sinh, cosh, asinh, atan and erf, in formulas whose verdicts are known by construction."""

import pytest
import sympy
from checks.checking import diagnostics_of, verdicts_of
from flint import arb
from sympy import Rational, asinh, atan, cosh, erf, exp, oo, pi, sin, sinh, sqrt

from hsidsl.checks import calculus
from hsidsl.checks.analysis import budget
from hsidsl.checks.analysis.balls import ball, evaluate, x
from hsidsl.checks.analysis.scales import as_formula
from hsidsl.checks.analysis.series import Expansion
from hsidsl.model import t

ODD = ["sinh", "asinh", "atan", "erf"]  # each rises through 0 with a finite slope


def failures(text):
    return {rule: verdict for rule, verdict in verdicts_of(text).items() if verdict != "proved"}


@pytest.mark.parametrize("f", ODD)
@pytest.mark.parametrize(
    ("text", "refuted"),
    [
        ("schedule { β(t) = f(3*t)/f(3), α(t) = f(2 - 2*t)/f(2) }", ""),
        ("schedule { β(t) = (f(4*t - 2) + f(2))/(2*f(2)), γ(t) = sqrt(f(t*(1 - t))) }", ""),
        ("schedule { β(t) = f(3*t)/f(3.0000001) }", "boundary"),
        ("schedule { β(t) = f(sqrt(t))/f(1) }", "smooth"),
        ("schedule { β(t) = t*(f(t - 0.5)^2 - 1e-12)/(f(0.5)^2 - 1e-12) }", "nonnegative"),
        ("schedule { γ(t) = f(t*(1 - t)) }", "gamma_integrable"),
        ("sampler s { θ'(t) ∝ f(t)*f(1 - t), solver = em2 }", ""),
        ("sampler s { θ'(t) ∝ f(t^0.99)*f(1 - t), solver = em2 }", "time_change_bounded"),
        ("training { objective = velocity_denoiser, weight(t) = 1/f(t^0.99) }", ""),
        ("training { objective = velocity_denoiser, weight(t) = 1/f(t) }", "weight_integrable"),
    ],
)
def test_a_function_that_is_like_t_near_zero_gets_the_verdicts_of_t(f, text, refuted):
    assert failures(text.replace("f(", f"{f}(")) == dict.fromkeys(refuted.split(), "refuted")


@pytest.mark.parametrize(
    ("covariance", "refuted"),
    [
        ("spectrum(k) = 1/cosh(k/9)", ""),
        ("spectrum(k) = 1 - erf(k/9)", ""),
        ("spectrum(k) = 1.0000001 - erf(k/9)", "trace_class"),
        ("spectrum(k) = 0.9999999 - erf(k/9)", "trace_class positive_definite"),
        ("spectrum(k) = (pi/2 - atan(k))^1.01", ""),
        ("spectrum(k) = pi/2 - atan(k)", "trace_class"),
        ("spectrum(k) = 1/(1 + k*asinh(k)^2)", ""),
        ("spectrum(k) = 1/(1 + k*asinh(k))", "trace_class"),
        ("spectrum(k) = k/sinh(k)", ""),
        ("spectrum(k) = 1/sinh(k)", "trace_class"),
        ("k(r) = 2/cosh(9*r)^2 + r/sinh(9*r)", ""),
        ("k(r) = 1 - erf(9*r)", ""),
        ("k(r) = atan(9*r)*exp(-9*r)/r", ""),
        ("k(r) = 1/cosh(81*r^2)", "positive_definite"),
        ("k(r) = 1 - erf(81*r^2)^2", "positive_definite"),
    ],
)
def test_covariances(covariance, refuted):
    found = failures(f"space {{ D = box(16) }}\ncovariance {{ {covariance} }}")
    assert found == dict.fromkeys(refuted.split(), "refuted")


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((sinh(t) - t) / t**3, Rational(1, 6)),
        ((cosh(t) - 1) / t**2, Rational(1, 2)),
        ((asinh(-t) + t) / t**3, Rational(1, 6)),
        ((atan(t) - t) / t**3, Rational(-1, 3)),
        ((atan(1 + t) - pi / 4 - t / 2) / t**2, Rational(-1, 4)),
        ((atan(1 - 1 / t) + pi / 2) / t, 1),
        ((erf(t) * sqrt(pi) - 2 * t) / t**3, Rational(-2, 3)),
        (((1 - erf(1 / t)) * exp(1 / t**2) * sqrt(pi) - t) / t**3, Rational(-1, 2)),
        (asinh(-1 / t), -oo),
        (t * atan(sin(1 / t)), 0),
        (erf(sin(1 / t)), None),
    ],
)
def test_limits_at_zero(expr, expected):
    assert calculus.limit(expr, t, 0, 1) == expected


@pytest.mark.parametrize("f", [atan, erf])
@pytest.mark.parametrize("argument", [3 * x, 2 * x - Rational(3, 4), 1 / (8 * x), 1 - 1 / (8 * x)])
@pytest.mark.parametrize("length", [3, 5])
def test_a_series_is_within_its_stated_remainder(f, argument, length):
    with budget():
        series = Expansion(sympy.S.Zero, 1, length, 5).of(f(argument))
        scale, size = series.remainder
        for point in ({x: arb(1) / n} for n in (32, 50)):
            kept = sum(ball(c) * evaluate(as_formula(own, 1 / x), dict(point)) for own, c in series.terms)
            allowed = size * evaluate(as_formula(scale, 1 / x), dict(point))
            assert abs(evaluate(f(argument), dict(point)) - kept) < allowed.upper()


@pytest.mark.parametrize("beta", ["t + atan(1/0)", "t + asinh(sqrt(-1))", "t + 0*erf(log(t - 2))"])
def test_an_unreal_argument_is_named(beta):
    assert [each.rule for each in diagnostics_of(f"schedule {{ β(t) = {beta} }}")] == ["defined"]
