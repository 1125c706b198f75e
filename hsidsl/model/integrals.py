"""Integrals over [0, 1], for `∝`. SymPy's `integrate` is slow, and wrong on some of these formulas."""

from functools import lru_cache, partial

import mpmath
import sympy
from sympy import Expr

from hsidsl.diagnostics import Span, fault
from hsidsl.model.arithmetic import FUNCTIONS, size

_HIGHEST_DEGREE = 60
_MOST_PARTS = 200
_OF_MANY = {"Add": mpmath.fsum, "Mul": mpmath.fprod, "Min": min, "Max": max}
_OF_FEW = {"Pow": mpmath.power, "Abs": abs} | {
    name: getattr(mpmath, name) for name in (*FUNCTIONS, "cot", "sign") if name not in ("abs", "min", "max")
}


def polynomial(expr: Expr, variable: sympy.Symbol) -> sympy.Poly | None:
    """`expr` as a polynomial, if it is one that is cheap to expand."""
    degree = _degree(expr, variable)
    return sympy.Poly(expr, variable) if degree is not None and degree <= _HIGHEST_DEGREE else None


def _degree(expr: Expr, variable: sympy.Symbol) -> int | None:
    if expr == variable or expr.is_Rational:
        return int(expr == variable)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        inner = _degree(expr.base, variable)
        return None if inner is None else inner * int(expr.exp)
    if not (expr.is_Add or expr.is_Mul):
        return None
    degrees = [degree for part in expr.args if (degree := _degree(part, variable)) is not None]
    return None if len(degrees) < len(expr.args) else max(degrees) if expr.is_Add else sum(degrees)


@lru_cache
def integral(expr: Expr, variable: sympy.Symbol) -> sympy.Rational | None:
    """Exact for a polynomial, else to 12 digits or more; None if the quadrature does not settle."""
    if size(expr) > _MOST_PARTS:
        return None
    if (exact := polynomial(expr, variable)) is not None:
        return exact.integrate().eval(1)
    try:
        with mpmath.workdps(30):
            total, error = mpmath.quad(partial(_at, expr), [0, 0.5, 1], error=True, maxdegree=5)
    except (TypeError, KeyError, ArithmeticError):  # complex or infinite somewhere
        return None
    settled = error <= 1e-12 * abs(total) and 1e-100 < abs(total) < 1e100
    return sympy.Rational(mpmath.nstr(total, 16)) if settled else None


def _at(expr: Expr, point: mpmath.mpf) -> mpmath.mpf:
    if expr.is_Symbol:
        return point
    if not expr.args:
        return mpmath.mpf(expr.p) / expr.q if expr.is_Rational else mpmath.mpf(expr.evalf(30))
    name, values = expr.func.__name__, [_at(part, point) for part in expr.args]
    value = mpmath.mpf(_OF_MANY[name](values) if name in _OF_MANY else _OF_FEW[name](*values))
    if not abs(value) < 1e300:
        raise OverflowError
    return value


def normalised(expr: Expr, variable: sympy.Symbol, span: Span) -> sympy.Rational:
    """The factor that makes the integral 1."""
    total = integral(expr, variable) if isinstance(expr, Expr) and expr.free_symbols <= {variable} else None
    if total is None or total <= 0:
        message = "`∝` needs a finite, positive integral over [0, 1], and none was found"
        raise fault("value", message, span, "write the constant yourself, with `=`")
    return 1 / total
