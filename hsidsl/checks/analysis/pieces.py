"""Cutting an interval at a formula's kinks and poles, so that it is analytic on each piece."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy
from sympy import Expr, S

from hsidsl.checks.analysis.balls import (
    SMOOTH,
    Sealed,
    ball,
    evaluate,
    excludes_zero,
    symbols_in,
    x,
)
from hsidsl.checks.analysis.budget import Undecided, remembered
from hsidsl.checks.analysis.exact import compare, is_zero
from hsidsl.checks.analysis.trees import build, in_exponentials, power
from hsidsl.checks.analysis.zeros import in_order, inside, sign_at, zeros


class Piece(NamedTuple):
    """An open interval, and a formula of + * ^ exp log sin cos atan erf. NaN stands for no real value."""

    start: Expr
    end: Expr
    formula: Expr


@remembered
def pieces(expr: Expr, start: Expr, end: Expr) -> tuple[Piece, ...]:
    if not expr.args:
        return (Piece(start, end, expr if expr == x or ball(expr).is_finite() else S.NaN),)
    if (plainer := _rewritten(expr)) is not None:
        return pieces(plainer, start, end)
    result: list[Piece] = []
    for low, high, parts in _overlaid([pieces(argument, start, end) for argument in expr.args]):
        result += [Piece(low, high, S.NaN)] if S.NaN in parts else _resolved(expr, parts, low, high)
    return tuple(result)


@remembered
def signed(piece: Piece) -> tuple[tuple[Piece, int], ...]:
    """A piece cut again at its own zeros, with the sign on each part."""
    start, end, formula = piece
    if not excludes_zero(evaluate(formula, {x: ball(inside(start, end))})) and is_zero(formula):
        return ((Piece(start, end, S.Zero), 0),)
    cells = itertools.pairwise([start, *zeros(formula, start, end), end])
    return tuple((Piece(low, high, formula), sign_at(formula, inside(low, high))) for low, high in cells)


def _rewritten(expr: Expr) -> Expr | None:
    argument = expr.args[0]
    if expr.func is Sealed:
        return argument
    if expr.func in (sympy.tan, sympy.cot):
        ratio = build(sympy.sin, [argument]) / build(sympy.cos, [argument])
        return ratio if expr.func is sympy.tan else 1 / ratio
    if expr.func in (sympy.Min, sympy.Max) and len(expr.args) > 2:
        half = len(expr.args) // 2
        halves = (expr.args[:half], expr.args[half:])
        return build(expr.func, [build(expr.func, part) if len(part) > 1 else part[0] for part in halves])
    return in_exponentials(expr)


def _overlaid(partitions: Sequence[tuple[Piece, ...]]) -> Iterator[tuple[Expr, Expr, tuple[Expr, ...]]]:
    """The common refinement of several partitions, with each one's formula on every cell."""
    cuts = in_order(piece.end for partition in partitions for piece in partition[:-1])
    places = [0] * len(partitions)
    for low, high in itertools.pairwise([partitions[0][0].start, *cuts, partitions[0][-1].end]):
        current = [partition[place] for partition, place in zip(partitions, places, strict=True)]
        yield low, high, tuple(piece.formula for piece in current)
        places = [n + (compare(piece.end, high) == 0) for n, piece in zip(places, current, strict=True)]


def _resolved(node: Expr, parts: tuple[Expr, ...], start: Expr, end: Expr) -> list[Piece]:
    """One operation on analytic arguments, cut wherever its critical argument is zero."""
    is_natural_power = node.is_Pow and parts[1].is_Integer and parts[1] > 0
    if node.is_Add or node.is_Mul or node.func in SMOOTH or is_natural_power:
        return [Piece(start, end, node if parts == node.args else build(node.func, parts))]
    critical = parts[0] - parts[1] if node.func in (sympy.Min, sympy.Max) else parts[0]
    cells = signed(Piece(start, end, critical))
    return [cell._replace(formula=_branch(node.func, parts, cell, side)) for cell, side in cells]


def _branch(function: type, parts: tuple[Expr, ...], cell: Piece, side: int) -> Expr:
    if function is sympy.Abs:
        return side * parts[0]
    if function is sympy.sign:
        return S(side)
    if function in (sympy.Min, sympy.Max):
        if side == 0 and not symbols_in(parts[1]):
            return parts[1]
        return parts[0] if (side > 0) == (function is sympy.Max) or side == 0 else parts[1]
    if function is sympy.asinh:  # by its sign, so that nothing cancels in the logarithm
        return side * build(sympy.log, [side * parts[0] + power(1 + power(parts[0], S(2)), S.Half)])
    if function is sympy.log:
        return build(sympy.log, parts) if side > 0 else S.NaN
    if function is not sympy.Pow:
        raise Undecided(f"the checker cannot analyse `{function.__name__}`")
    base, exponent = parts
    if side == 0:
        sides = {side for _, side in signed(cell._replace(formula=exponent))}
        return S.NaN if -1 in sides else S.Zero if 1 in sides else S.One
    if side < 0 and not exponent.is_Integer:
        return S.NaN
    if symbols_in(exponent):
        return build(sympy.exp, [exponent * build(sympy.log, [base])])
    return power(base, exponent)
