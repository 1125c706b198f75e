"""The `space` block, and the domains that it can name."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import sympy
from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from hsidsl import limits
from hsidsl.diagnostics import fault
from hsidsl.model.coupling import File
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
from hsidsl.model.term import Term
from hsidsl.syntax import tree

MOST_AXES = 3


def _positive(term: Term) -> sympy.Expr:
    if not (value := term.number(limits.SCALES)).evalf() > 0:
        raise term.expected("a number above 0")
    return value


Exact = Annotated[sympy.Expr, PlainValidator(_positive)]
Lengths = Annotated[tuple[sympy.Expr, ...], PlainValidator(listed(_positive))]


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
    length: Lengths = Field((sympy.S.One,), description="Length of the sides: one for all, or a list.")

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
