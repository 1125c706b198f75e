"""Formulas: the user's mathematics as SymPy expressions that remember where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import sympy

from hsidsl.diagnostics import Span
from hsidsl.model.arithmetic import substitute

t, k, r = sympy.symbols("t k r", real=True)

# A SymPy expression, or a (nested) list of them.
Value = Any
Requirement = Literal["radicand", "denominator", "logarithm"]


@dataclass(frozen=True)
class Obligation:
    """What must hold for one operation in the user's text to be real.

    They are gathered before SymPy simplifies, which would turn sqrt(t - 2)^2 into t - 2.
    `radicand` (also the base of a fractional or varying power) must be ≥ 0, `logarithm` > 0, and
    `denominator` (also the base of a negative power, and the cosine under a tangent) ≠ 0.
    """

    kind: Requirement
    expr: sympy.Expr
    span: Span


@dataclass(frozen=True)
class Formula:
    expr: Value  # exact, with every name and function replaced by its definition
    variable: sympy.Symbol | None
    span: Span  # the whole binding, `γ(t) = sqrt(b*t*(1 - t))`
    body: Span  # its right side
    obligations: tuple[Obligation, ...]  # inner operations first
    proportional: bool  # written with ∝, and not yet normalised
    named: Value  # as `expr`, but the spec's top-level constants stay as symbols
    constants: Mapping[sympy.Symbol, sympy.Expr] = field(hash=False)  # their exact values
    helpers: tuple[Span, ...] = ()  # the other top-level bindings that it uses, such as `V(x) = …`

    def scaled(self, factor: sympy.Expr) -> "Formula":
        """The formula normalised by a factor, which holds only for its constants' present values."""
        expr = factor * self.expr
        return replace(self, expr=expr, named=expr, constants={}, proportional=False)

    def reflected(self) -> "Formula":
        """The same formula with time running backwards."""
        flip = {t: 1 - t}
        obligations = tuple(replace(each, expr=substitute(each.expr, flip)) for each in self.obligations)
        expr, named = substitute(self.expr, flip), substitute(self.named, flip)
        return replace(self, expr=expr, named=named, obligations=obligations)
