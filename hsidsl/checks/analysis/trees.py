"""Building SymPy trees without setting off the evaluations that can run for ever."""

from collections.abc import Sequence

import sympy
from flint import fmpq, fmpq_poly
from sympy import Add, Expr, Mul, Pow, S

from hsidsl.checks.analysis.balls import Sealed, ball, symbols_in, x
from hsidsl.checks.analysis.budget import Undecided, remembered, spend

LARGEST_DEGREE = 256  # past this a polynomial is treated as any other function
LARGEST_BITS = 40_000
NODE = 8  # steps that building one SymPy node is worth


def build(function: type, arguments: Sequence[Expr]) -> Expr:
    spend(NODE + len(arguments))
    if function is Pow:
        return power(*arguments)
    if function in (sympy.exp, sympy.sin, sympy.cos, sympy.sinh, sympy.cosh):
        # SymPy asks mpmath for the sign of what it builds.
        constant = Add(*(term for term in Add.make_args(arguments[0]) if not symbols_in(term)))
        if not abs(ball(constant)) < 2**100:
            raise Undecided("a number in it is too large to work with")
    if function is sympy.exp and arguments[0].has(sympy.log):
        return _exponential(arguments[0])
    if function in (sympy.Abs, sympy.Min, sympy.Max, sympy.sign):
        return function(*arguments, evaluate=all(argument.is_Rational for argument in arguments))
    if function in (sympy.atan, sympy.asinh, sympy.erf) and arguments[0].has(S.NaN, S.ComplexInfinity):
        return S.NaN
    return function(*arguments)


def in_exponentials(expr: Expr) -> Expr | None:
    """A hyperbolic function, as the analysis knows it."""
    if expr.func is sympy.tanh:
        return 1 - 2 / (1 + build(sympy.exp, [2 * expr.args[0]]))
    if expr.func in (sympy.sinh, sympy.cosh):
        rising, falling = (build(sympy.exp, [side * expr.args[0]]) for side in (1, -1))
        return (rising + falling if expr.func is sympy.cosh else rising - falling) / 2
    return None


def power(base: Expr, exponent: Expr) -> Expr:
    """base^exponent, sealing what SymPy would take too long over.

    It works out 12^0.123456789 through integers of a billion bits, and for a power of a power it multiplies
    out the inner base to find its argument.
    """
    numbers, others = sympy.sift(Mul.make_args(base), lambda factor: factor.is_number, binary=True)
    rest = Mul(*others)
    if all(_is_cheap(number, exponent) for number in numbers) and (
        exponent.is_Integer or not _is_power(rest)
    ):
        return Pow(base, exponent)
    powers = []
    for number in numbers:
        if ball(number) < 0:
            number, rest = -number, -rest
        elif not ball(number) > 0:
            raise Undecided("a number in it is too close to zero to work with")
        powers.append(Pow(number if _is_cheap(number, exponent) else Sealed(number), exponent))
    return Mul(*powers, Pow(Sealed(rest) if _is_power(rest) else rest, exponent))


def _is_power(expr: Expr) -> bool:
    return expr.is_Pow or expr.func is sympy.exp


def _is_cheap(number: Expr, exponent: Expr) -> bool:
    if number in (0, 1, -1) or number.func is Sealed:
        return True
    cost = _bits(number) * max(abs(exponent.p), exponent.q) if exponent.is_Rational else 0
    if exponent.is_Integer:
        return cost <= LARGEST_BITS
    is_plain = all(argument.is_Rational or argument is sympy.pi for argument in number.args)
    return is_plain and cost <= (1000 if exponent.is_Rational and 12 % exponent.q == 0 else 0)


def _bits(constant: Expr) -> int:
    if constant.is_Rational:
        return constant.p.bit_length() + constant.q.bit_length()
    if constant.is_Pow and constant.exp.is_Rational:
        return _bits(constant.base) * max(abs(constant.exp.p), constant.exp.q)
    return sum(map(_bits, constant.args)) if constant.is_Mul else 0


def _exponential(argument: Expr) -> Expr:
    """SymPy turns exp(c log b) into b^c, so `power` has to see it first."""
    powers, others = [], []
    for term in Add.make_args(argument):
        logarithms = [factor for factor in Mul.make_args(term) if factor.func is sympy.log]
        if len(logarithms) == 1 and not symbols_in(term / logarithms[0]):
            powers.append(power(logarithms[0].args[0], term / logarithms[0]))
        else:
            others.append(term)
    rest = Add(*others)
    return Mul(*powers, sympy.exp(rest, evaluate=not rest.has(sympy.log)))


@remembered
def substitute(expr: Expr, old: Expr, new: Expr) -> Expr:
    if expr == old:
        return new
    arguments = tuple(substitute(argument, old, new) for argument in expr.args)
    needs_seal = expr.is_Pow and expr.is_number and not _is_cheap(*expr.args)
    return expr if arguments == expr.args and not needs_seal else build(expr.func, arguments)


@remembered
def size(expr: Expr) -> int:
    return 1 + sum(map(size, expr.args))


@remembered
def derivative(expr: Expr, variable: sympy.Symbol = x) -> Expr:
    """Exact wherever no argument of abs, min or max changes branch."""
    if variable not in symbols_in(expr):
        return S.Zero
    if expr == variable:
        return S.One
    spend(NODE * len(expr.args) ** (2 if expr.is_Mul else 1))
    parts, slopes = expr.args, [derivative(argument, variable) for argument in expr.args]
    if expr.is_Add or expr.func is Sealed:
        return Add(*slopes)
    if expr.is_Mul:
        return Add(*(Mul(*parts[:i], slope, *parts[i + 1 :]) for i, slope in enumerate(slopes) if slope != 0))
    if expr.is_Pow:
        through_exponent = expr * sympy.log(expr.base) * slopes[1] if slopes[1] != 0 else 0
        return Mul(expr.exp, power(expr.base, expr.exp - 1), slopes[0]) + through_exponent
    if expr.func is sympy.Abs:
        return build(sympy.sign, parts) * slopes[0]
    if expr.func in (sympy.Min, sympy.Max):
        rest = build(expr.func, parts[1:]) if len(parts) > 2 else parts[1]
        side = build(sympy.sign, [parts[0] - rest]) * (1 if expr.func is sympy.Max else -1)
        return ((1 + side) * slopes[0] + (1 - side) * derivative(rest, variable)) / 2
    return S.Zero if expr.func is sympy.sign else expr.fdiff() * slopes[0]


@remembered
def as_ratio(expr: Expr) -> tuple[fmpq_poly, fmpq_poly] | None:
    """Numerator and denominator in lowest terms, if this is a rational function of x over the rationals."""
    one = fmpq_poly([1])
    if expr.is_Rational or expr == x:
        return fmpq_poly([fmpq(expr.p, expr.q)] if expr.is_Rational else [0, 1]), one
    if expr.is_Pow and expr.exp.is_Integer and (ratio := as_ratio(expr.base)):
        top, bottom = ratio if expr.exp > 0 else ratio[::-1]
        times = abs(int(expr.exp))
        return (top**times, bottom**times) if _fits(top, times) and _fits(bottom, times) and bottom else None
    if not (expr.is_Add or expr.is_Mul):
        return None
    top, bottom = one * int(expr.is_Mul), one
    for argument in expr.args:
        if not (ratio := as_ratio(argument)):
            return None
        top = top * ratio[0] if expr.is_Mul else top * ratio[1] + bottom * ratio[0]
        bottom = bottom * ratio[1]
        common = top.gcd(bottom)
        top, bottom = top // common, bottom // common
        spend(len(top) + len(bottom))
        if not (_fits(top) and _fits(bottom)):
            return None
    return top, bottom


def in_lowest_terms(expr: Expr) -> Expr:
    """Keeps the repeated derivatives of a rational function small."""
    ratio = as_ratio(expr)
    return from_polynomial(ratio[0]) / from_polynomial(ratio[1]) if ratio else expr


def _fits(polynomial: fmpq_poly, times: int = 1) -> bool:
    bits = polynomial.numer().height_bits() + polynomial.denom().bit_length()
    return polynomial.degree() * times <= LARGEST_DEGREE and bits * times * len(polynomial) <= LARGEST_BITS


def rational(number: fmpq) -> sympy.Rational:
    return sympy.Rational(int(number.p), int(number.q))


def from_polynomial(polynomial: fmpq_poly, variable: Expr = x) -> Expr:
    return Add(*(rational(value) * variable**order for order, value in enumerate(polynomial.coeffs())))
