"""The `space` block, and the `covariance` of the noise on it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import sympy
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from hsidsl import limits
from hsidsl.diagnostics import SpecError, fault
from hsidsl.model.arithmetic import by_differential, guard_power, guarded, power
from hsidsl.model.coupling import File
from hsidsl.model.evaluate import Constructed
from hsidsl.model.formula import Formula, k, r
from hsidsl.model.schema import (
    Block,
    Constructor,
    Count,
    Counts,
    Text,
    construct,
    each,
    listed,
    words,
)
from hsidsl.model.scope import DEFAULTS, Scope
from hsidsl.model.term import Term
from hsidsl.syntax import tree

MOST_AXES = 3


def _positive(term: Term) -> sympy.Expr:
    if not (value := term.number(limits.SCALES)).evalf() > 0:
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


class Sphere(Constructor):
    """Latitudes by longitudes that go round the globe. Positions are [latitude, longitude] in degrees."""

    positional, variadic = "sizes", True

    sizes: Counts = Field(
        description="The numbers of latitudes and of longitudes. The data say where they lie."
    )
    radius: Exact = Field(sympy.S.One, description="Sets the unit of areas, derivatives and the covariance.")

    @model_validator(mode="after")
    def _has_two_axes(self) -> Self:
        if len(self.sizes) != 2 or self.sizes[0] < 3 or self.sizes[1] < 4:
            message = "a sphere takes at least 3 latitudes and then at least 4 longitudes"
            raise fault("value", message, self.span, "write sphere(73, 144); levels of height are channels")
        return self

    def axes(self) -> list[Axis]:
        """A meridian and the equator."""
        north, east, half = *self.sizes, sympy.pi * self.radius
        return [Axis(north, "neumann", "centres", half), Axis(east, "fourier", "left", 2 * half)]


DOMAINS: dict[str, type[Constructor]] = {"box": Box, "torus": Torus, "sphere": Sphere, "mesh": Mesh}
Domain = tuple[Axis, ...] | Mesh | Sphere  # Boxes and tori become their axes, and other kinds stay whole.


def _domain(term: Term) -> Domain:
    parts: tuple[Any, ...] = each(lambda factor: construct(factor, DOMAINS), term.factors())
    for part in parts:
        if not isinstance(part, Torus):
            if len(parts) > 1:
                kind = type(part).__name__.lower()
                raise fault("value", f"a {kind} cannot be a factor of a product", term.span)
            return part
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

    domain: Annotated[Domain, PlainValidator(_domain)] = Field(
        alias="D",
        description="`box(n, …)`, `torus(n, …)`, a product of those with `×`, `sphere(…)` or `mesh(…)`.",
    )
    shared: Annotated[bool, BeforeValidator(_is_shared)] = Field(
        alias="H",
        description="`L2(D)` if source and target share channels; `L2(D) × L2(D)` for different quantities.",
    )

    @property
    def mesh(self) -> Mesh | None:
        return self.domain if isinstance(self.domain, Mesh) else None

    @property
    def sphere(self) -> Sphere | None:
        return self.domain if isinstance(self.domain, Sphere) else None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.domain if isinstance(self.domain, tuple) else tuple(self.domain.axes())

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """Of a grid's coordinates."""
        return [(-90, 90), (-360, 360)] if self.sphere else [(0, float(axis.length)) for axis in self.axes]

    @property
    def region(self) -> str:
        return " × ".join(f"[{low:g}, {high:g}]" for low, high in self.ranges)

    def holds(self, position: tuple[float, ...], wrapping: bool = False) -> bool:
        """With `wrapping`, a position may have gone round a circle."""
        return all(
            -1e-9 <= (x - low) / (high - low) <= 1 + 1e-9 or (wrapping and axis.basis == "fourier")
            for x, (low, high), axis in zip(position, self.ranges, self.axes, strict=False)
        )

    @property
    def dimension(self) -> int:
        return len(self.axes)


class Rbf(Constructor):
    """The kernel exp(-r²/2ℓ²)."""

    positional = "length"

    length: Annotated[tuple[sympy.Expr, ...], PlainValidator(listed(_positive))] = Field(
        description="The correlation length ℓ: one for all axes, or a list."
    )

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
    from hsidsl.model.named_spaces import spaces_in_use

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
