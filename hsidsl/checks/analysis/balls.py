"""Enclosures: Arb balls that are certain to hold the value of a tree, or its Taylor coefficients."""

import functools
import operator
from typing import Any

import flint
import sympy
from flint import arb, arb_series
from sympy import Expr

from hsidsl.checks.analysis.budget import PRECISION, Undecided, remembered, spend

# The variable of every analysis, on (0, 1). It has no assumptions, so SymPy rewrites little around it.
x = sympy.Symbol("<x>")

NAN = arb("nan")
SMOOTH = {sympy.exp: "exp", sympy.sin: "sin", sympy.cos: "cos", sympy.atan: "atan", sympy.erf: "erf"}
POINTWISE: dict[type, Any] = {  # these never reach a Taylor series, since `pieces` rewrites them first
    sympy.tan: arb.tan,
    sympy.cot: arb.cot,
    sympy.tanh: arb.tanh,
    sympy.sinh: arb.sinh,
    sympy.cosh: arb.cosh,
    sympy.asinh: arb.asinh,
    sympy.sign: arb.sgn,
    sympy.Abs: abs,
    sympy.Min: lambda *values: functools.reduce(arb.min, values),
    sympy.Max: lambda *values: functools.reduce(arb.max, values),
}


class Sealed(Expr):
    """The base of a power, hidden from SymPy. Its value is its argument."""

    is_commutative = True


class Root(sympy.Dummy):
    """A number with no closed form: the only zero of `equation` in `box`, where its slope has one sign."""

    equation: Expr
    box: arb
    polynomial: flint.fmpz_poly | None  # its minimal polynomial, if it is known to be algebraic

    @classmethod
    def of(cls, equation: Expr, box: arb, polynomial: flint.fmpz_poly | None = None) -> "Root":
        root = cls("root")
        root.equation, root.box, root.polynomial = equation, box, polynomial
        return root


@remembered
def symbols_in(expr: Expr) -> frozenset[sympy.Symbol]:
    """The symbols that stand for variables, as roots do not."""
    if expr.is_Symbol:
        return frozenset() if isinstance(expr, Root) else frozenset([expr])
    return frozenset().union(*map(symbols_in, expr.args))


def excludes_zero(value: arb) -> bool:
    return bool(value > 0 or value < 0)


def floor(value: arb) -> int:
    """Of its centre."""
    if not abs(value) < 2**1000:
        raise Undecided("a number in it is too large to work with")
    return -int(value.mid() < 0) if abs(value.mid()) < 1 else int(value.mid().fmpq().floor())


@remembered
def ball(constant: Expr, precision: int = PRECISION) -> arb:
    """Encloses a constant; NaN if it is not real, or is not shown to be."""
    with flint.ctx.workprec(precision):
        if constant.is_Rational:
            return arb(flint.fmpq(constant.p, constant.q))
        if isinstance(constant, Root):
            return narrow(constant.equation, constant.box)
        if not constant.args:
            return {sympy.pi: arb.pi(), sympy.E: arb.const_e()}.get(constant, NAN)
        spend((precision // PRECISION) ** 2 // 20)
        return _apply(constant, [ball(argument, precision) for argument in constant.args])


def evaluate(expr: Expr, values: dict[Expr, Any]) -> Any:
    """Encloses a tree, given a ball or a series for each symbol. `values` gathers the subtrees' values."""
    if (known := values.get(expr)) is None:
        spend(1)
        if not symbols_in(expr):
            known = ball(expr, max(flint.ctx.prec, PRECISION))
        else:
            known = _apply(expr, [evaluate(argument, values) for argument in expr.args])
        values[expr] = known
    return known


def taylor(expr: Expr, centre: arb, count: int) -> list[arb]:
    """The first Taylor coefficients of an analytic formula in x, at every point of a ball."""
    series = evaluate(expr, values := {x: arb_series([centre, 1], prec=count)})
    spend(len(values))
    if isinstance(series, arb):
        return [series] + [arb(0) if series.is_finite() else NAN] * (count - 1)
    return [series[order] for order in range(count)]


def narrow(equation: Expr, box: arb) -> arb:
    """Newton's method on intervals, from a box that holds exactly one zero."""
    for _ in range(200):
        spend((flint.ctx.prec // PRECISION) ** 2)
        step = evaluate(equation, {x: box.mid()}) / taylor(equation, box, 2)[1]
        if not step.is_finite():
            break
        smaller = (box.mid() - step).intersection(box)
        if not smaller.rad() < box.rad() * 0.9:
            break
        box = smaller
    return box


def _apply(node: Expr, values: list[Any]) -> Any:
    if not all(_head(value).is_finite() for value in values):
        return NAN
    if node.is_Add or node.is_Mul:
        return functools.reduce(operator.add if node.is_Add else operator.mul, values)
    if node.is_Pow:
        return _power(values[0], int(node.exp) if node.exp.is_Integer else values[1])
    if node.func is sympy.log:
        return values[0].log() if _head(values[0]) > 0 else NAN
    if node.func in SMOOTH:
        return getattr(values[0], SMOOTH[node.func])()
    if node.func in POINTWISE:
        return POINTWISE[node.func](*values)
    if node.func is Sealed:
        return values[0]
    raise Undecided(f"the checker cannot analyse `{node.func.__name__}`")


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int):
        if isinstance(base, arb) and base.is_zero() and exponent > 0:
            return base
        return (base.log() * exponent).exp() if _head(base) > 0 else NAN
    if exponent < 0:
        return _power(1 / base, -exponent) if excludes_zero(_head(base)) else NAN
    # Arb's own power of a ball around zero is NaN.
    result = base if exponent else arb(1)
    for bit in bin(exponent)[3:]:
        result = result * result * base if bit == "1" else result * result
    return result


def _head(value: Any) -> arb:
    return value if isinstance(value, arb) else value[0]
