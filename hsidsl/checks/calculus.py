"""Derivatives and limits, for generated code and for `explain`. Nothing here raises or hangs."""

import contextlib
import math
from collections.abc import Iterator

import sympy
from sympy import Expr, S

from hsidsl.checks.analysis import Function, Undecided, budget, sign, trees
from hsidsl.checks.analysis.balls import Sealed, symbols_in
from hsidsl.checks.analysis.exact import compare, multiplied_out
from hsidsl.checks.analysis.wording import closed_form
from hsidsl.checks.drift import Drift
from hsidsl.model import t


def derivative(expr: Expr, variable: sympy.Symbol) -> Expr:
    """Abs, min and max are differentiated through `sign`."""
    return trees.derivative(expr, variable).replace(Sealed, lambda base: base)


def limit(expr: Expr, variable: sympy.Symbol, point: Expr | int, side: int) -> Expr | None:
    """The limit from above (+1) or below (-1); None if there is none, or none was found."""
    with contextlib.suppress(Undecided), budget():
        beside = trees.substitute(expr, variable, point + side * variable / 64)
        value = Function(beside, variable).end(0).limit()
        return None if value is None else closed_form(value)
    return None


def removable(expr: Expr, variable: sympy.Symbol, low: Expr | int, high: Expr | int) -> dict[Expr, Expr]:
    """The limit at each point where a denominator or a logarithm's argument is zero, if it has one there."""
    points: list[Expr] = []
    for operand in dict.fromkeys(_operands(expr)):
        function = Function(operand, variable, low, high)
        for end, place in enumerate((S(low), S(high))):
            with contextlib.suppress(Undecided), budget():
                points += [place] if place.is_finite and function.end(end).below(()) else []
        with contextlib.suppress(Undecided), budget():
            points += [zero for zero in function.zeros() if all(compare(zero, known) for known in points)]
    values = {}
    for point in dict.fromkeys(points):
        sides = [side for side, end in ((1, high), (-1, low)) if point != end]
        value, *others = (limit(expr, variable, point, side) for side in sides)
        with contextlib.suppress(Undecided), budget():
            if value is not None and all(_same(value, other) for other in others):
                values[closed_form(point)] = value
    return values


def _operands(expr: Expr) -> Iterator[Expr]:
    for node in sympy.preorder_traversal(expr):
        is_quotient = node.is_Pow and not (node.exp.is_Rational and node.exp > 0)
        if (is_quotient or node.func is sympy.log) and symbols_in(node.args[0]):
            yield node.args[0]
        elif node.func in (sympy.tan, sympy.cot):
            yield (sympy.cos if node.func is sympy.tan else sympy.sin)(node.args[0])


def _same(value: Expr, other: Expr | None) -> bool:
    if other is None or any(each.has(sympy.Float) or each.is_infinite for each in (value, other)):
        return value == other
    return value == other or sign(value - other) == 0


def drift_coefficient(gamma: Expr, epsilon: Expr) -> Expr:
    """c = γ' - ε/γ. For a square root it is (γγ' - ε)/γ, so that ε = b/2 cancels before rounding."""
    with contextlib.suppress(Undecided), budget():
        if trees.size(gamma**2) < trees.size(gamma):
            top = multiplied_out(derivative(gamma**2, t) / 2 - epsilon)
            if trees.size(top) <= 2 * trees.size(gamma) and not top.has(Sealed):
                return top / gamma
    return derivative(gamma, t) - (epsilon / gamma if epsilon != 0 else 0)


def drift_limits(gamma: Expr, epsilon: Expr, rate: Expr) -> tuple[float, float]:
    """c(θ)θ' at t = 0 and t = 1, with the rate normalised: infinite if unbounded, and NaN if unknown."""
    limits = [math.nan, math.nan]
    for end in (0, 1):
        with contextlib.suppress(Undecided), budget():
            limits[end] = Drift(gamma, epsilon).limit_value(Function(rate, t), end)
    return limits[0], limits[1]
