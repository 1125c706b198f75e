"""Seeded formulas whose verdicts are known by construction, and enclosures held against plain evaluation."""

import contextlib
import random
from fractions import Fraction

import mpmath
import pytest
import sympy
from checks.checking import verdicts_of

from hsidsl.checks.analysis import Function, Undecided, budget
from hsidsl.checks.analysis.balls import ball, evaluate, symbols_in, x
from hsidsl.checks.analysis.scales import as_formula
from hsidsl.checks.analysis.series import Expansion

# Analytic and positive on [0, 1], so they change no verdict.
HARMLESS = ["1", "exp(3*t)", "(1.01 + sin(9*t))", "(t^2 - t + 0.2501)", "1/(2 - tanh(5*t))", "log(2 + t)"]
# Each behaves like d, the distance from an end or from a point inside.
DISTANCES = [
    "{d}",
    "sin({d})",
    "(exp({d}) - 1)",
    "log(1 + {d})",
    "tanh(7*{d})",
    "(sqrt(1 + {d}) - 1)",
    "tan({d})",
]
POWERS = [Fraction(n, 1000) for n in (100, 250, 499, 500, 501, 750, 999, 1000, 1001, 2000)]


def verdict(holds):
    return "proved" if holds else "refuted"


def vanishing(rng, distance, power, logarithm=0):
    base = rng.choice(DISTANCES).format(d=f"({distance})")
    return f"{base}^({power})*log(3/({distance}))^({logarithm})"


@pytest.mark.parametrize("seed", range(60))
def test_gamma_with_chosen_ends_and_interior(seed):
    rng = random.Random(seed)
    ends = [(rng.choice(POWERS), rng.choice([0, 0, -1, 1, 2])) for _ in range(2)]
    centre, tiny = rng.randrange(1, 9999) / 10000, f"1e-{rng.randrange(3, 20)}"
    offset = rng.choice(DISTANCES).format(d=f"(t - {centre})")
    # The factor, then whether it is positive, C¹, has an integrable reciprocal, and has a C¹ square.
    inner, positive, smooth, integrable, product = rng.choice(
        [
            ("1", True, True, True, True),
            (f"({offset}^2 + {tiny})", True, True, True, True),
            (f"({offset}^2 - {tiny}/1e6)", False, True, False, True),
            (f"{offset}^2", False, True, False, True),
            (f"(1 + {tiny}*abs({offset}))", True, False, True, False),
            (f"(1 + max({offset}, 0)^2)", True, True, True, True),
            (f"abs({offset})^0.6", False, False, True, True),
        ]
    )
    factors = [vanishing(rng, "t", *ends[0]), vanishing(rng, "1 - t", *ends[1]), inner, rng.choice(HARMLESS)]
    found = verdicts_of(f"schedule {{ gamma(t) = {'*'.join(factors)} }}")
    assert found["defined"] == found["boundary"] == "proved"
    assert found["gamma_positive"] == verdict(positive)
    assert found["smooth"] == verdict(smooth)
    assert found["gamma_integrable"] == verdict(integrable and all((-p, q) > (-1, 1) for p, q in ends))
    assert found["gamma_product"] == verdict(product and all((2 * p, -q) >= (1, 0) for p, q in ends))


@pytest.mark.parametrize("seed", range(30))
def test_beta_with_a_chosen_start_and_dip(seed):
    rng = random.Random(seed)
    power, centre = rng.choice(POWERS), rng.randrange(100, 900) / 1000
    depth, miss = rng.choice(["0", "0.999", "1.001"]), rng.choice(["0", "0", "1e-30"])
    dip = f"(1 - {depth}*exp(-1e{rng.randrange(3, 6)}*(t - {centre})^2))"
    shape = f"f(t) = {vanishing(rng, 't', power)}*{dip}*{rng.choice(HARMLESS)}"
    found = verdicts_of(f"{shape}\nschedule {{ beta(t) = f(t)/f(1) + {miss}*t^2 }}")
    assert found["boundary"] == verdict(miss == "0")
    assert found["nonnegative"] == verdict(depth != "1.001")
    assert found["smooth"] == verdict(power >= 1)


@pytest.mark.parametrize("seed", range(30))
def test_rates_at_and_beside_the_least_power_that_works(seed):
    rng = random.Random(seed)
    epsilon, gamma, rate, bounded = rng.choice([0, 0.3]), [], [rng.choice(HARMLESS)], True
    for distance in ("t", "1 - t"):
        power = rng.choice([power for power in POWERS[:6] if 2 * power != 1])
        growth = max(1 - power, power if epsilon else 0)
        slack = rng.choice([0, 0, Fraction(1, 1000), Fraction(-1, 1000)])
        gamma.append(vanishing(rng, distance, power))
        rate.append(vanishing(rng, distance, growth / (1 - growth) + slack))
        bounded &= slack >= 0
    found = verdicts_of(
        f"schedule {{ gamma(t) = {'*'.join(gamma)} }}\n"
        f"sampler s {{ epsilon = {epsilon}, theta'(t) propto {'*'.join(rate)}, solver = em2 }}"
    )
    assert (found["time_change_monotone"], found["time_change_bounded"]) == ("proved", verdict(bounded))


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(
            [x, x, 1 - x, x + sympy.Rational(rng.randrange(1, 30), 10), rng.randrange(2, 6) * x]
        )
    a, b = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    power = sympy.Rational(rng.choice([-3, -1, 1, 3, 5]), rng.choice([1, 2, 3]))
    unary = [sympy.exp(-a), sympy.log(a), sympy.sin(a), sympy.cos(a), sympy.Pow(a, power), a - 1]
    return rng.choice([a + b, a - b, a - b, a * b, a / b, *unary])


@pytest.mark.parametrize("seed", range(10))
def test_a_series_encloses_its_formula(seed):
    rng, held = random.Random(seed), 0
    for _ in range(25):
        formula, bits = random_formula(rng, 3), rng.choice([4, 8])
        with contextlib.suppress(Undecided), budget():
            germ = Function(formula, x).end(rng.randrange(2))
            series = Expansion(germ.point, germ.direction, rng.choice([2, 4]), bits).of(germ.formula)
            if any(symbols_in(coefficient) for _, coefficient in series.terms):
                continue
            for distance in (sympy.Rational(1, 2**bits * n) for n in (1, 3, 1000)):
                near = {x: ball(distance)}
                error = evaluate(formula, {x: ball(germ.point + germ.direction * distance)})
                error -= sum(ball(c) * evaluate(as_formula(scale, 1 / x), near) for scale, c in series.terms)
                scale, size = series.remainder or ((), 0)
                bound = size * evaluate(as_formula(scale, 1 / x), near)
                assert not abs(error) > bound, formula
                held += bool(abs(error) <= bound)
    assert held >= 10


@pytest.mark.parametrize("seed", range(10))
def test_each_cell_has_the_sign_that_mpmath_finds(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(10):
        formula = random_formula(rng, 2) - random_formula(rng, 2)
        with contextlib.suppress(Undecided), budget(30_000), mpmath.workdps(60):
            cells, plain = Function(formula, x).cells(), sympy.lambdify(x, formula, "mpmath")
            for (start, end, _), side in cells:
                low, high = (mpmath.mpf(ball(point).mid().str(60, radius=False)) for point in (start, end))
                points = [
                    low + (high - low) * share for share in (0.01, *(rng.random() for _ in range(20)), 0.99)
                ]
                assert side == 0 or {mpmath.sign(plain(point)) for point in points} == {side}, formula
                compared += 1
    assert compared >= 3
