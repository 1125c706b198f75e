"""The edges of an equation's domain that its paths cannot cross, though an Euler step may."""

import contextlib

import sympy
from sympy import Expr

from hsidsl.checks.analysis import Undecided, budget, sign
from hsidsl.model import Process
from hsidsl.model.arithmetic import degree, substitute
from hsidsl.model.lists import leaves

HIGHEST_DEGREE = 8


def bounds(process: Process) -> list[tuple[Expr, Expr]] | None:
    """Each coordinate's least and greatest value, or None if all are free.

    A bound is the nearest root of a radicand or a logarithm's argument, if the coordinate's noise dies there,
    as it does for √X dB. Where the noise goes on, the equation's own paths do leave its domain.
    """
    state, parts = process.state, process.coefficients()
    if not (parts and process.equation) or state.layout != "vector" or process.manifold != "flat":
        return None
    operands = [each.expr for each in process.equation.obligations if each.kind != "denominator"]
    found = []
    for x, start, row in zip(leaves(state.entries), leaves(state.start), parts.diffusion, strict=True):
        roots = {root for operand in operands if operand.has(x) for root in _crossings(operand, x)}
        low = max((root for root in roots if root <= start), default=-sympy.oo)
        high = min((root for root in roots if root > start), default=sympy.oo)
        found.append(
            tuple(end if _silent(row, x, end) else side * sympy.oo for end, side in ((low, -1), (high, 1)))
        )
    return found if any(end.is_finite for ends in found for end in ends) else None


def _crossings(operand: Expr, x: Expr) -> list[Expr]:
    """The rational points at which its factors that hold x alone change sign."""
    factors = [each for each in sympy.Mul.make_args(operand) if each.free_symbols == {x}]
    roots = []
    for factor in factors:
        if factor.is_polynomial(x) and degree(factor) <= HIGHEST_DEGREE:
            polynomial = sympy.Poly(factor, x)
            if polynomial.domain.is_QQ or polynomial.domain.is_ZZ:
                roots += [root for root, times in polynomial.ground_roots().items() if times % 2]
    return roots


def _silent(noises: list[Expr], x: Expr, point: Expr) -> bool:
    if point.is_finite:
        with contextlib.suppress(Undecided), budget():
            values = [substitute(noise, {x: point}) for noise in noises]
            return any(noise != 0 for noise in noises) and all(
                v == 0 or (v.is_number and not sign(v)) for v in values
            )
    return False
