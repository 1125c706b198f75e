"""The `space` block, and the `covariance` of the noise on it."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import sympy
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from hsidsl.diagnostics import SpecError, fault
from hsidsl.model.arithmetic import guard_power, guarded, power
from hsidsl.model.coupling import File
from hsidsl.model.formula import Formula, k, r
from hsidsl.model.schema import (
    Block,
    Constructor,
    Count,
    Counts,
    Text,
    called,
    construct,
    each,
    listed,
    words,
)
from hsidsl.model.scope import DEFAULTS
from hsidsl.model.term import Term
from hsidsl.syntax import tree

MOST_AXES = 3


def _positive(term: Term) -> sympy.Expr:
    if not (value := term.number()).evalf() > 0:
        raise term.expected("a number above 0")
    return value


Exact = Annotated[sympy.Expr, PlainValidator(_positive)]


@dataclass(frozen=True)
class Axis:
    size: int
    basis: str
    points: str
    length: sympy.Expr


class Torus(Constructor):
    """Periodic axes, with points at i/n and a Fourier basis."""

    positional, variadic = "sizes", True

    sizes: Counts = Field(min_length=1, description="Points along each axis.")
    length: Annotated[tuple[sympy.Expr, ...], PlainValidator(listed(_positive))] = Field(
        (sympy.S.One,), description="Length of the sides: one for all, or a list."
    )

    def axes(self) -> list[Axis]:
        return [
            Axis(n, "fourier", "left", length) for n, length in zip(*self._per_axis("length"), strict=True)
        ]

    def _per_axis(self, *keys: str) -> list[tuple]:
        columns: list[tuple] = [self.sizes]
        for key in keys:
            values, axes = getattr(self, key), len(self.sizes)
            if len(values) not in (1, axes):
                message = f"`{key}` needs one value, or one for each of {axes} axes"
                raise fault("value", message, self.span_of(key))
            columns.append(values * (axes // len(values)))
        return columns


class Box(Torus):
    """Axes with two ends."""

    points: Annotated[tuple[str, ...], words("nodes", "centres", "left")] = Field(
        ("nodes",), description="`nodes` includes both ends, `centres` are those of cells, and `left` is i/n."
    )
    basis: Annotated[tuple[str, ...], words("neumann", "dirichlet")] = Field(
        ("neumann",), description="The noise's basis: `neumann` (cosines) or `dirichlet` (sines)."
    )

    def axes(self) -> list[Axis]:
        return [Axis(*values) for values in zip(*self._per_axis("basis", "points", "length"), strict=True)]


class Mesh(Constructor):
    """A mesh or a cloud of points: one for all cases, or each case's own. Mesh files need no keys."""

    positional = "dimension"

    dimension: Annotated[Count, Field(ge=2, le=3)] = Field(description="Coordinates of a point: 2 or 3.")
    points: Text | None = Field(None, description="The key of (point, d) or (case, point, d).")
    cells: Text | None = Field(None, description="The key of (cell, corner) or (case, cell, corner), if any.")
    data: Annotated[File, PlainValidator(lambda term: construct(term, {"file": File}))] | None = Field(
        None, description="Where the mesh is, if not in the coupling's `data`."
    )

    @model_validator(mode="after")
    def _has_points(self) -> Self:
        if self.cells and not self.points:
            raise fault(
                "value", "`cells` needs `points`, the key of their coordinates", self.span_of("cells")
            )
        return self

    def axes(self) -> list[Axis]:
        """Of the cube around it, on which its noise is defined."""
        return [Axis(2, "neumann", "nodes", sympy.S.One)] * self.dimension


DOMAINS: dict[str, type[Torus | Mesh]] = {"box": Box, "torus": Torus, "mesh": Mesh}


def _domain(term: Term) -> tuple[Axis, ...] | Mesh:
    parts: tuple[Any, ...] = each(lambda factor: construct(factor, DOMAINS), term.factors())
    if any(isinstance(part, Mesh) for part in parts):
        if len(parts) > 1:
            raise fault("value", "a mesh cannot be a factor of a product", term.span)
        return parts[0]
    axes = tuple(axis for part in parts for axis in part.axes())
    if not 1 <= len(axes) <= MOST_AXES:
        raise fault("value", f"a space has 1 to {MOST_AXES} axes, not {len(axes)}", term.span)
    return axes


def _is_l2(term: Term) -> bool:
    match term.followed().node:
        case tree.Call(function=tree.Name(id="L2"), arguments=(tree.Name(id="D"),), keywords=()):
            return True
    return False


def _is_shared(term: Term) -> bool:
    factors = term.factors()
    if len(factors) > 2 or not all(map(_is_l2, factors)):
        raise term.expected("`L2(D)` or `L2(D) × L2(D)`", "the coupling's fields set the number of channels")
    return len(factors) == 1


class Space(Block):
    """A domain, its grid, and the Hilbert space on it. Vectors need none, and fields may name several."""

    kind, several = "space", True
    defaults = "H = L2(D) × L2(D)"

    domain: Annotated[tuple[Axis, ...] | Mesh, PlainValidator(_domain)] = Field(
        alias="D",
        description="`box(n, …)`, `torus(n, …)`, a product such as `box(18) × torus(432)`, or `mesh(…)`.",
    )
    shared: Annotated[bool, BeforeValidator(_is_shared)] = Field(
        alias="H",
        description="`L2(D)` if source and target share channels; `L2(D) × L2(D)` for different quantities.",
    )

    @property
    def mesh(self) -> Mesh | None:
        return self.domain if isinstance(self.domain, Mesh) else None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(self.domain.axes()) if isinstance(self.domain, Mesh) else self.domain

    @property
    def dimension(self) -> int:
        return len(self.axes)


class Rbf(Constructor):
    """The kernel exp(-r²/2ℓ²)."""

    positional = "length"

    length: Exact = Field(description="The correlation length ℓ.")


class Matern(Rbf):
    """The Matérn kernel, of variance 1."""

    nu: Exact = Field(sympy.Rational(3, 2), description="The smoothness ν.")

    def spectrum(self, dimension: sympy.Integer) -> sympy.Expr:
        decay, scale = self.nu + dimension / 2, self.length**2 / (2 * self.nu)
        guard_power(k, decay, self.span)
        ratio = sympy.gamma(decay.evalf(20)) / sympy.gamma(self.nu.evalf(20))
        peak = ratio * (4 * sympy.pi * scale).evalf(20) ** (dimension / 2)
        return sympy.Rational(str(peak.evalf(15))) * power(1 + scale * k**2, -decay)


KERNELS: dict[str, type[Rbf]] = {"rbf": Rbf, "matern": Matern}


def _dimension(info: ValidationInfo) -> dict[str, sympy.Integer]:
    from hsidsl.model.named_spaces import spaces_in_use

    spaces = spaces_in_use(info.context) if info.context else []
    return {"d": sympy.Integer(max(space.dimension for space in spaces))} if spaces else {}


def _function_of(variable: sympy.Symbol) -> PlainValidator:
    return PlainValidator(lambda term, info: term.function(variable, _dimension(info)))


def _operator(term: Term, info: ValidationInfo) -> Formula:
    assert term.binding
    dimension = _dimension(info)
    if not dimension and term.span.source.name == DEFAULTS:
        raise SpecError  # no space, so no default covariance
    right_side = term.within(term.node)
    if term.binding.parameters or called(right_side) not in KERNELS:
        return replace(term.function(None, {"Delta": -(k**2), **dimension}), variable=k)
    kernel = construct(right_side, KERNELS)
    if not isinstance(kernel, Matern):
        variable, expr = r, sympy.exp(-(r**2) / (2 * kernel.length**2))
    elif not dimension:
        raise fault("value", "`matern` needs a valid `space`, for its dimension", term.span)
    else:
        variable, expr = k, kernel.spectrum(dimension["d"])
    expr = guarded(expr, term.span)
    return Formula(expr, variable, term.binding.span, term.span, (), term.binding.proportional, expr, {})


class Covariance(Block):
    """The noise N(0, C) on standardised fields. `=` takes it as written; `∝` scales it to unit variance."""

    kind, built_in = "covariance", "covariance"
    defaults = "C ∝ (2500 - Δ)^(-d/2 - 0.1)"
    alternatives = (("k", "spectrum", "C"),)

    kernel: Annotated[Formula, _function_of(r)] | None = Field(
        None, alias="k", description="A kernel `k(r)` of the distance."
    )
    spectrum: Annotated[Formula, _function_of(k)] | None = Field(
        None, description="Eigenvalues `spectrum(k)`, where k is the length of the angular wave number."
    )
    operator: Annotated[Formula, PlainValidator(_operator)] | None = Field(
        None,
        alias="C",
        description="A function of the Laplacian `Δ`, or `rbf(…)` or `matern(…)`. `d` is the dimension.",
    )

    @property
    def formula(self) -> Formula:
        formula = self.kernel or self.spectrum or self.operator
        assert formula
        return formula

    @property
    def form(self) -> Literal["kernel", "spectrum"]:
        return "kernel" if self.formula.variable == r else "spectrum"
