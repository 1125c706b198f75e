"""Orders of growth as x → 0+, such as exp(-1/x) x^p log(1/x)^q, and bounds on them over (0, δ].

With ℓ0 = 1/x and ℓ(n+1) = log ℓn, a scale is stored as its logarithm: (part, coefficient) pairs, the
fastest part first. A part is an integer n ≥ 1, meaning ℓn, or any other scale that tends to infinity.
So x^p is ((1, -p),), and exp(-1/x) is ((((1, 1),), -1),).
"""

from typing import Any

import sympy
from flint import arb
from sympy import Expr, S

from hsidsl.checks.analysis.balls import NAN, ball
from hsidsl.checks.analysis.budget import remembered
from hsidsl.checks.analysis.exact import sign

Scale = tuple[tuple[Any, Expr], ...]
Term = tuple[Scale, Expr]  # a scale and its coefficient

DEEPEST_LOGARITHM = 6
ONE: Scale = ()
X: Scale = ((1, S.NegativeOne),)
# 1/(x ℓ1 ℓ2 ...), deeper than any formula may go: exactly the scales below it are integrable.
BARELY_DIVERGENT: Scale = ((1, S.One), *((n, S.NegativeOne) for n in range(2, DEEPEST_LOGARITHM + 4)))


def as_scale(part: Any) -> Scale:
    return ((part + 1, S.One),) if isinstance(part, int) else part


def exponential(large: Scale, coefficient: Expr) -> Scale:
    (part, times), *rest = large
    is_level = not rest and isinstance(part, int) and part > 1 and sign(times - 1) == 0
    return ((part - 1 if is_level else large, coefficient),)


def raised(scale: Scale, exponent: Expr | int) -> Scale:
    return tuple((part, coefficient * exponent) for part, coefficient in scale) if exponent != 0 else ONE


@remembered
def product(left: Scale, right: Scale) -> Scale:
    if not (left and right):
        return left or right
    (a, p), (b, q) = left[0], right[0]
    both_levels = isinstance(a, int) and isinstance(b, int)
    faster = b - a if both_levels else order(as_scale(a), as_scale(b))
    if faster > 0:
        return (left[0], *product(left[1:], right))
    if faster < 0:
        return (right[0], *product(left, right[1:]))
    rest = product(left[1:], right[1:])
    return ((a, p + q), *rest) if sign(p + q) else rest


@remembered
def quotient(left: Scale, right: Scale) -> Scale:
    return product(left, raised(right, -1))


@remembered
def order(left: Scale, right: Scale = ONE) -> int:
    """1 if left/right tends to infinity, -1 if it tends to zero, and 0 if they are the same."""
    ratio = ONE if left == right else quotient(left, right)
    return sign(ratio[0][1]) if ratio else 0


def leading_logarithm(scale: Scale) -> Term:
    return as_scale(scale[0][0]), scale[0][1]


def elasticity(scale: Scale) -> Term:
    """The leading term of x d/dx log(scale)."""
    part, coefficient = scale[0]
    if isinstance(part, int):
        return tuple((n, S.NegativeOne) for n in range(2, part + 1)), -coefficient
    inner, factor = elasticity(part)
    return product(part, inner), coefficient * factor


def as_formula(scale: Scale, reciprocal: Expr) -> Expr:
    """The scale for display, given what 1/x stands for."""
    result = S.One
    for part, coefficient in scale:
        if isinstance(part, int):
            level = reciprocal
            for _ in range(part - 1):
                level = sympy.log(level, evaluate=False)
            base, exponent = level.as_base_exp()
            result *= base ** (exponent * coefficient)
        else:
            result *= sympy.exp(coefficient * as_formula(part, reciprocal), evaluate=False)
    return result


@remembered
def level(n: int, bits: int) -> arb:
    """The least value of ℓn on (0, 2^-bits]; NaN unless it is positive."""
    value = arb.const_log2() * bits if n == 1 else level(n - 1, bits).log()
    return value if value > 0 else NAN


@remembered
def largest(scale: Scale, bits: int) -> arb:
    """A bound over (0, 2^-bits] on a scale that does not grow; NaN if that interval is too wide to tell."""
    if not scale:
        return arb(1)
    (fastest, coefficient), *others = scale
    decay = -ball(coefficient)
    for part, weight in others:
        decay -= ball(weight).max(0) * _largest_ratio(part, fastest, bits)
    least = level(fastest, bits) if isinstance(fastest, int) else 1 / largest(raised(fastest, -1), bits)
    return (-decay * least).exp().upper() if decay > 0 else NAN


def _largest_ratio(slow: Any, fast: Any, bits: int) -> arb:
    if not (isinstance(slow, int) and isinstance(fast, int)):
        return largest(quotient(as_scale(slow), as_scale(fast)), bits)
    ratio = arb(1) if level(slow, bits) > 0 else NAN
    for n in range(fast, slow):
        peak = level(n, bits).max(arb.const_e())  # log(y)/y falls from y = e onwards
        ratio *= peak.log() / peak
    return ratio
