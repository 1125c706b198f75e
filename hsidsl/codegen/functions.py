"""Functions of one variable, safe to evaluate on the whole closed interval."""

from collections.abc import Callable

import sympy
from sympy import Expr

from hsidsl.checks.calculus import removable
from hsidsl.codegen.literals import Code
from hsidsl.codegen.module import Module, quote
from hsidsl.model import Formula, t
from hsidsl.model.arithmetic import substitute


def define(
    module: Module,
    name: str,
    formula: Formula,
    doc: str | None = None,
    derive: Callable[[Expr], Expr] = lambda expr: expr,
    role: str | None = None,
) -> Code:
    """Define a formula, or what `derive` makes of it. Removable singularities take their limits."""
    variable, expr = formula.variable, derive(formula.named)
    assert variable is not None
    exact = substitute(expr, formula.constants)
    limits = removable(exact, variable, sympy.S.Zero, sympy.S.One if variable == t else sympy.oo)
    finite = {point: limit for point, limit in sorted(limits.items()) if limit.is_finite}
    safe = _clamped(expr, formula)
    tensors = {variable: variable.name}
    return module.function(
        name, safe, doc or quote(formula), tensors, formula.constants, limits=finite, role=role
    )


def _clamped(expr: Expr, formula: Formula) -> Expr:
    """Rounding must not push a radicand below 0, as it does sin(pi*t) at t = 1."""
    if not expr.has(formula.variable) or not expr.args:
        return expr
    arguments = [_clamped(argument, formula) for argument in expr.args]
    if expr.is_Pow:
        exact_base, exact_exponent = (substitute(side, formula.constants) for side in expr.args)
        if not exact_exponent.is_Integer and not _never_negative(exact_base):
            arguments[0] = sympy.Max(arguments[0], 0, evaluate=False)
    return expr if tuple(arguments) == expr.args else expr.func(*arguments, evaluate=False)


def _never_negative(expr: Expr) -> bool:
    """Whether the form alone shows it."""
    if expr.is_Symbol or (expr.is_Add and expr.as_coeff_Add()[1] == -expr.as_coeff_Add()[0] * t):  # c - c*t
        return not expr.as_coeff_Add()[0].is_negative
    if expr.is_Pow:
        return bool(expr.exp.is_even or not expr.exp.is_Integer) or _never_negative(expr.base)
    if expr.is_Add or expr.is_Mul:
        return all(map(_never_negative, expr.args))
    return isinstance(expr, sympy.exp | sympy.cosh | sympy.Abs) or bool(
        expr.is_number and expr.is_nonnegative
    )
