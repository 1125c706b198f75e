"""What code generation asks of the checker, and the exact arithmetic under it."""

import math

import pytest
import sympy
from sympy import Abs, Max, Min, Rational, cos, exp, log, oo, pi, sin, sqrt

from hsidsl.checks import calculus
from hsidsl.checks.analysis import Undecided, budget, sign
from hsidsl.model import k, t

HALF, B = Rational(1, 2), Rational(1, 100)
GAMMA = sqrt(B * t * (1 - t))


@pytest.mark.parametrize(
    ("expr", "point", "side", "expected"),
    [
        (sin(pi * t) / t, 0, 1, pi),
        (t**t, 0, 1, 1),
        ((1 + t) ** (1 / t), 0, 1, sympy.E),
        ((t - sin(t)) / t**3, 0, 1, Rational(1, 6)),
        (sqrt(1 + 1 / t**2) - 1 / t, 0, 1, 0),
        (log(1 - t), 1, -1, -oo),
        (Abs(t - HALF) / (t - HALF), HALF, -1, -1),
        (Min(t, sqrt(t)) / t, 0, 1, 1),
        (t * sin(1 / t), 0, 1, 0),
        (sin(1 / t), 0, 1, None),
        (sqrt(-t), 0, 1, None),
    ],
)
def test_one_sided_limits(expr, point, side, expected):
    assert calculus.limit(expr, t, point, side) == expected


def test_removable_lists_only_the_points_that_cannot_be_evaluated():
    assert calculus.removable(GAMMA, t, 0, 1) == {}
    assert calculus.removable(t * log(t) + sin(t - HALF) / (t - HALF), t, 0, 1) == {
        0: 2 * sin(HALF),
        HALF: 1 - log(2) / 2,
    }
    assert calculus.removable(calculus.derivative(GAMMA, t), t, 0, 1) == {0: oo, 1: -oo}
    assert calculus.removable((1 - exp(-(k**2))) / k**2, k, 0, oo) == {0: 1}
    assert calculus.removable(Abs(t - HALF) / (t - HALF), t, 0, 1) == {}


@pytest.mark.parametrize("point", [Rational(1, 10), Rational(2, 5), Rational(9, 10)])
def test_derivatives_follow_the_branch(point):
    expr = Max(t, t**2 + Rational(1, 5), HALF - t) * Abs(t - HALF) + t**t
    step = sympy.Float("1e-12", 40)
    difference = (expr.subs(t, point + step) - expr.subs(t, point - step)) / (2 * step)
    assert float(calculus.derivative(expr, t).subs(t, point)) == pytest.approx(float(difference.evalf(30)))


def test_the_balanced_epsilon_cancels_before_any_rounding():
    assert calculus.drift_coefficient(GAMMA, B / 2) == -B * t / GAMMA


@pytest.mark.parametrize(
    ("epsilon", "rate", "expected"),
    [
        (0, t * (1 - t), (math.sqrt(0.03), -math.sqrt(0.03))),
        (0, sin(pi * t), (0.05 * math.pi, -0.05 * math.pi)),
        (0, Min(t, 1 - t), (math.sqrt(0.02), -math.sqrt(0.02))),
        (B / 2, 1 - t, (0, -0.2)),
        (0, 1 - t, (math.inf, -0.1)),
        (B, exp(-1 / (t * (1 - t))), (0, 0)),
    ],
)
def test_the_time_changed_coefficient_at_the_ends(epsilon, rate, expected):
    assert calculus.drift_limits(GAMMA, sympy.S(epsilon), rate) == pytest.approx(expected, rel=1e-10)


def test_the_rate_is_normalised_by_its_true_integral_however_narrow_a_bump():
    rate = t * (1 - t) * (1 + 10**4 * exp(-(10**8) * (t - Rational(3, 10)) ** 2))
    total = 1 / 6 + math.sqrt(math.pi) * (0.21 - 0.5e-8)
    assert calculus.drift_limits(GAMMA, sympy.S.Zero, rate)[0] == pytest.approx(
        math.sqrt(0.005 / total), rel=1e-9
    )


@pytest.mark.parametrize(
    "zero",
    [
        sqrt(2) + sqrt(3) - sqrt(5 + 2 * sqrt(6)),
        cos(pi / 7) - cos(2 * pi / 7) + cos(3 * pi / 7) - HALF,
        1 / (1 + exp(4)) + 1 / (1 + exp(-4)) - 1,
        log(12) - log(3) - 2 * log(2),
        sin(2) - 2 * sin(1) * cos(1),
    ],
)
def test_zero_needs_an_identity_and_a_near_miss_is_not_zero(zero):
    with budget():
        assert [sign(zero + Rational(n, 10**300)) for n in (-1, 0, 1)] == [-1, 0, 1]


def test_a_number_too_small_to_see_is_never_called_zero():
    with budget(), pytest.raises(Undecided):
        sign(cos(exp(-(10**5))) - 1)
