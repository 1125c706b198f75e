"""The built-in names of a formula over fields, on a bridge's ends and on a process's state alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy
from sympy import Expr

from hsidsl.diagnostics import Span, fault
from hsidsl.model import arrays
from hsidsl.model.arrays import Array, Shape, applied, extent_of
from hsidsl.model.formula import Value
from hsidsl.model.lists import leaves, rank, shape_of
from hsidsl.model.space import Space

AXES = "xyz"
_LINEAR = {"field", "index", "channel", "at", "mean", "integral", "sum", "blocks", "derivative", "laplacian"}
_LINEAR |= {"outflow", "stack", "channels", "entry", "counted", "joined"}


def whole_field(space: Space | None, channels: int | None = 1, named: bool = False) -> Shape:
    if space and space.mesh:
        return Shape(arrays.ON_MESH, True, channels, space.name if named else None)
    if not space:
        return Shape(channels=channels)
    return Shape(tuple(axis.size for axis in space.axes), True, channels, space.name if named else None)


def names(space: Space | None, named: Sequence[Space] = ()) -> dict[str, Value]:
    """The coordinates are those of `space`. Among `named` spaces, each field has its own."""
    words, extent = _Words(space, named), whole_field(space, named=bool(named))
    axes = AXES[: space.dimension if space else 0]
    return {axis: Array("coordinate", extent, settings=(i,)) for i, axis in enumerate(axes)} | {
        "at": _each("at", words.at, 2),
        "blocks": _each("blocks", words.blocks, 2),
        "integral": _each("integral", words.integral),
        "grad": _each("∇", words.gradient),
        "Delta": _each("Δ", words.laplacian),
        "step": _each("step", _step),
        "div": words.divergence,
        "mean": _mean,
    }


@lru_cache(maxsize=4096)
def degree(expr: Expr, field: Array) -> float:
    """0 if an expression ignores the field, 1 if its form shows it to be affine in it, and else more."""
    if isinstance(expr, Array):
        operands = expr.operands[1:] if expr.operation == "filled" else expr.operands
        inner = max((degree(operand, field) for operand in operands), default=float(expr == field))
        return inner if inner == 0 or expr == field or expr.operation in (*_LINEAR, "filled") else math.inf
    degrees = [degree(part, field) for part in expr.args]
    if expr.is_Add or expr.is_Mul:
        return max(degrees) if expr.is_Add else sum(degrees)
    return math.inf if any(degrees) else 0


def refuse_steps(observed: Expr, drawn: list[Array], span: Span) -> None:
    for array in arrays.steps_of(observed):
        if array.operation == "step" and any(degree(array, field) for field in drawn):
            cure = "write a smooth one, such as (1 + tanh(f/width))/2"
            raise fault("value", "`step` has no slope that could lead a draw to the value", span, cure)


def _each(name: str, word: Callable[..., Value], count: int = 1) -> Callable[[list[Value], Span], Value]:
    """A word that applies to each item of a list."""

    def apply(arguments: list[Value], span: Span) -> Value:
        if len(arguments) != count:
            takes = f"{count} argument{'s' * (count > 1)}, not {len(arguments)}"
            raise fault("type", f"`{name}` takes {takes}", span)
        first, *rest = arguments
        if not isinstance(first, list):
            return word(first, *rest, span)
        results = [apply([item, *rest], span) for item in first]
        if rank(results) > 2:
            raise fault("type", "a list in a formula holds numbers, or equally long rows of numbers", span)
        return results

    return apply


def _mean(arguments: list[Value], span: Span) -> Expr:
    if not arguments:
        raise fault("type", "`mean` takes a field or a list", span)
    if len(arguments) == 1 and arrays.is_array(arguments[0]):
        return arrays.reduced("mean", arguments[0], span)
    items = leaves(arguments)
    return arrays.kept(sympy.Add(*items) / len(items), items, span)


def _step(value: Expr, span: Span) -> Expr:
    if not arrays.arrays_in(value):
        raise fault("type", "`step` takes a formula of the fields, as in step(x1 - 2)", span)
    return applied("step", extent_of(value), span, value)


@dataclass(frozen=True)
class _Words:
    space: Space | None
    named: Sequence[Space] = ()

    def at(self, value: Expr, where: Value, span: Span) -> Expr:
        space = self._space_of("at", value, span)
        shape, dimension = shape_of(where), space.dimension
        lone = shape == ((dimension,) if dimension > 1 else ())
        if not (lone or shape[1:] == (dimension,) or (dimension == 1 and len(shape) == 1)):
            example = f"[[{', '.join(AXES[:dimension])}], …]"
            raise fault("type", f"`at` takes positions in a {dimension}D space, as {example}", span)
        if not all(number.is_number and number.evalf().is_real for number in leaves(where)):
            raise fault("type", "the positions of `at` must be fixed numbers", span)
        positions = tuple(tuple(map(float, leaves(each))) for each in ([where] if lone else where))
        for position in () if space.mesh else positions:
            if not space.holds(position, wrapping=True):
                place = ", ".join(f"{x:g}" for x in position)
                cure = "`at` takes coordinates, in the space's `length`; indices such as f[3] count points"
                cure = "on a sphere, `at` takes [latitude, longitude] in degrees" if space.sphere else cure
                raise fault("value", f"[{place}] is outside the space, which is {space.region}", span, cure)
        extent = Shape((len(positions),), False, extent_of(value).channels)
        found = applied("at", extent, span, value, settings=(positions,))
        return arrays.select(found, [sympy.S.Zero], span) if lone else found

    def blocks(self, value: Expr, size: Value, span: Span) -> Expr:
        extent = extent_of(value)
        if extent.axes in ((), arrays.ON_MESH):
            raise fault(
                "type", f"`blocks` takes a grid's field or a slice of one, and this is {extent}", span
            )
        sizes = size if isinstance(size, list) else [size] * len(extent.axes)
        if shape_of(sizes) != (len(extent.axes),) or not all(
            each.is_Integer and 1 <= each <= most for each, most in zip(sizes, extent.axes, strict=True)
        ):
            message = f"`blocks` takes the points along a block's side, or along each, within {extent}"
            raise fault("type", message, span)
        axes = tuple(-(-count // int(each)) for count, each in zip(extent.axes, sizes, strict=True))
        return applied(
            "blocks", replace(extent, axes=axes, whole=False), span, value, settings=(*map(int, sizes),)
        )

    def integral(self, value: Expr, span: Span) -> Expr:
        if self.space and not arrays.arrays_in(value):
            x = names(self.space, self.named)["x"]
            value = Array("filled", extent_of(x), x, value)
        if not _has_volume(value):
            cure = "`sum` adds up any values"
            raise fault("type", "`integral` takes a field, or a slice or blocks of one", span, cure)
        return arrays.reduced("integral", value, span)

    def gradient(self, value: Expr, span: Span) -> Value:
        parts = [self._slope("∇", value, i, span) for i in range(self._space_of("∇", value, span).dimension)]
        return parts if len(parts) > 1 else parts[0]

    def divergence(self, arguments: list[Value], span: Span) -> Expr:
        parts = leaves(arguments)
        dimension = space.dimension if (space := self._own(extent_of(*parts))) else 1
        if len(arguments) == 1 and arrays.is_array(arguments[0]) and dimension > 1:
            vector = arrays.counted(arguments[0], dimension, span)
            one = replace(extent_of(vector), channels=1)
            parts = [applied("channel", one, span, vector, settings=(i,)) for i in range(dimension)]
        if len(arguments) != 1 or len(parts) != dimension or rank(arguments[0]) > 1:
            message = f"`div` takes a list with a field for each of the space's {dimension} axes"
            raise fault("type", message, span, "write div(k*∇(p)) or div([u, v])")
        if space and space.sphere:  # Meridians converge, so even a constant northward flow has a divergence.
            x = names(space)["x"]
            parts = [
                part if arrays.is_array(part) else Array("filled", extent_of(x), x, part) for part in parts
            ]
            return sympy.Add(*(self._slope("div", part, i, span, "outflow") for i, part in enumerate(parts)))
        slopes = [self._slope("div", part, i, span) for i, part in enumerate(parts) if arrays.is_array(part)]
        return sympy.Add(*slopes) if slopes else self._slope("div", parts[0], 0, span)

    def laplacian(self, value: Expr, span: Span) -> Expr:
        self._space_of("Δ", value, span)
        return applied("laplacian", extent_of(value), span, value)

    def _slope(self, name: str, value: Expr, direction: int, span: Span, word: str = "derivative") -> Expr:
        self._space_of(name, value, span)
        return applied(word, extent_of(value), span, value, settings=(direction,))

    def _space_of(self, name: str, value: Expr, span: Span) -> Space:
        if self.space is None:
            raise fault("type", f"`{name}` needs a `space`", span, "pick a vector's entries as in x1[0]")
        if not (extent := extent_of(value)).whole:
            cure = "apply it to the whole field, and pick afterwards" * bool(extent.axes)
            raise fault("type", f"`{name}` takes a whole field, and this is {extent}", span, cure)
        return self._own(extent) or self.space

    def _own(self, extent: Shape) -> Space | None:
        return next((space for space in self.named if space.name == extent.space), self.space)


def _has_volume(value: Expr) -> bool:
    """Whether its values stand for parts of the domain, as readings and a list's items do not."""
    return any(
        array.extent.whole
        or (array.extent.axes and array.operation not in ("at", "stack") and _has_volume(array.operands[0]))
        for array in arrays.arrays_in(value)
    )
