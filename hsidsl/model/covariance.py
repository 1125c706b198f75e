"""The `covariance` block: the noise on a space, as a kernel, a spectrum or a sum of them."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import sympy
from pydantic import Field, PlainValidator, ValidationInfo

from hsidsl.diagnostics import SpecError, fault
from hsidsl.model.arithmetic import by_differential, guard_power, guarded, power
from hsidsl.model.evaluate import Constructed
from hsidsl.model.formula import Formula, k, r
from hsidsl.model.named_spaces import spaces_in_use
from hsidsl.model.schema import Block, Constructor, construct
from hsidsl.model.scope import DEFAULTS, Scope
from hsidsl.model.space import Axis, Exact, Lengths, Space
from hsidsl.model.term import Term
from hsidsl.syntax import tree


class Rbf(Constructor):
    """The kernel exp(-r²/2ℓ²)."""

    positional = "length"

    length: Lengths = Field(description="The correlation length ℓ: one for all axes, or a list.")

    def formula(self, length: sympy.Expr, dimension: sympy.Integer | None) -> tuple[sympy.Symbol, sympy.Expr]:
        return r, sympy.exp(-(r**2) / (2 * length**2))


class Matern(Rbf):
    """The Matérn kernel, of variance 1."""

    nu: Exact = Field(sympy.Rational(3, 2), description="The smoothness ν.")

    def formula(self, length: sympy.Expr, dimension: sympy.Integer | None) -> tuple[sympy.Symbol, sympy.Expr]:
        if dimension is None:
            raise fault("value", "`matern` needs a valid `space`, for its dimension", self.span)
        decay, scale = self.nu + dimension / 2, length**2 / (2 * self.nu)
        guard_power(k, decay, self.span)
        ratio = sympy.gamma(decay.evalf(20)) / sympy.gamma(self.nu.evalf(20))
        peak = ratio * (4 * sympy.pi * scale).evalf(20) ** (dimension / 2)
        return k, sympy.Rational(str(peak.evalf(15))) * power(1 + scale * k**2, -decay)


KERNELS: dict[str, type[Rbf]] = {"rbf": Rbf, "matern": Matern}


@dataclass(frozen=True)
class Part:
    """The covariance of one of the independent fields that add up to the noise."""

    formula: Formula  # a kernel in r, or a spectrum in k
    lengths: tuple[sympy.Expr, ...] = ()  # its unit of length along each axis, if they differ

    @property
    def form(self) -> Literal["kernel", "spectrum"]:
        return "kernel" if self.formula.variable == r else "spectrum"

    def measured(self, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        """The axes in its own units, where it is the same in every direction."""
        pairs = zip(axes, self.lengths, strict=False)
        return tuple(replace(axis, length=axis.length / unit) for axis, unit in pairs) or axes


def _spaces(info: ValidationInfo) -> list[Space]:
    return spaces_in_use(info.context) if info.context else []


def _dimension(info: ValidationInfo) -> dict[str, sympy.Integer]:
    spaces = _spaces(info)
    return {"d": sympy.Integer(max(space.dimension for space in spaces))} if spaces else {}


def _function_of(variable: sympy.Symbol) -> PlainValidator:
    return PlainValidator(lambda term, info: term.function(variable, _dimension(info)))


def _lengths(kernel: Rbf, spaces: list[Space]) -> tuple[sympy.Expr, ...]:
    """Nothing if one length serves every axis."""
    span, count = kernel.span_of("length"), len(kernel.length)
    if count != 1 and len(spaces) != 1:
        raise fault("value", "a length for each axis needs one valid `space`", span, "give one length")
    if count != 1 and spaces[0].sphere:
        raise fault("value", "a sphere's noise is the same in every direction", span, "give one length")
    if count != 1 and count != (axes := spaces[0].dimension):
        raise fault("value", f"`length` needs one value, or one for each of {axes} axes", span)
    return kernel.length if len(set(kernel.length)) > 1 else ()


def _operator(term: Term, info: ValidationInfo) -> tuple[Part, ...]:
    """Terms of one form and with the same lengths make one part."""
    dimension = _dimension(info)
    if not dimension and term.span.source.name == DEFAULTS:
        raise SpecError  # no space, so no default covariance
    kernels: dict[sympy.Expr, Rbf] = {}

    def stand_in(call: tree.Call, scope: Scope) -> sympy.Symbol:
        symbol = sympy.Symbol(f"<{call.span.source.name}:{call.span.start}>", positive=True)
        kernels[symbol] = construct(Term(call, scope), KERNELS)
        return symbol

    names = {"Delta": -(k**2), **dimension, **dict.fromkeys(KERNELS, Constructed(stand_in))}
    whole = replace(term.function(None, names), variable=k)
    if not kernels:
        return (Part(whole),)
    weights = by_differential(whole.expr, frozenset(kernels))
    divided = any(not each.expr.free_symbols.isdisjoint(kernels) for each in whole.obligations)
    if weights is None or divided or any(weight.has(k) for each, weight in weights.items() if each != 1):
        message = "`rbf` and `matern` can only be added, and multiplied by numbers"
        raise fault("value", message, term.span, "write a product of kernels out, as k(r) = …")
    sums: dict[tuple[sympy.Symbol, tuple], sympy.Expr] = defaultdict(lambda: sympy.S.Zero)
    for symbol, weight in weights.items():
        if (kernel := kernels.get(symbol)) is None:
            sums[k, ()] += weight
            continue
        lengths = _lengths(kernel, _spaces(info))
        variable, expr = kernel.formula(sympy.S.One if lengths else kernel.length[0], dimension.get("d"))
        sums[variable, lengths] += weight * expr * (sympy.prod(lengths) if variable == k else 1)
    parts = []
    for (variable, lengths), expr in sorted(sums.items(), key=str):
        obligations = tuple(
            o for o in whole.obligations if (variable, lengths) == (k, ()) or o.expr.is_number
        )
        own = replace(whole, expr=guarded(expr, term.span), named=expr, constants={}, variable=variable)
        parts.append(Part(replace(own, obligations=obligations), lengths))
    return tuple(parts)


class Covariance(Block):
    """The noise N(0, C) on standardised fields. `=` takes it as written; `∝` scales it to unit variance."""

    kind, built_in = "covariance", "covariance"
    defaults = "C ∝ (2500 - Δ)^(-d/2 - 0.1)"
    alternatives = (("k", "spectrum", "C"),)

    kernel: Annotated[Formula, _function_of(r)] | None = Field(
        None,
        alias="k",
        description="A kernel `k(r)` of the distance, which on a sphere is the chord. "
        "A periodic one is multiplied over a torus's axes.",
    )
    spectrum: Annotated[Formula, _function_of(k)] | None = Field(
        None, description="Eigenvalues `spectrum(k)`, where k is the length of the angular wave number."
    )
    operator: Annotated[tuple[Part, ...], PlainValidator(_operator)] | None = Field(
        None,
        alias="C",
        description="A function of the Laplacian `Δ`, `rbf(…)`, `matern(…)`, or a sum of multiples of them. "
        "`d` is the dimension.",
    )

    @property
    def parts(self) -> tuple[Part, ...]:
        formula = self.kernel or self.spectrum
        return (Part(formula),) if formula else self.operator or ()

    def formulas(self) -> list[Formula]:
        return [part.formula for part in self.parts]
