"""Fields inside formulas. To SymPy each is one symbol, which knows its shape and how it is computed."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import Span, fault
from hsidsl.model.formula import Value
from hsidsl.model.lists import check_subscript, leaves, shape_of

ON_MESH = (2**31,)  # the axes of a field whose number of points only the data can tell


@dataclass(frozen=True)
class Shape:
    axes: tuple[int, ...] = ()
    whole: bool = False  # the axes are the space's, so derivatives and positions apply
    channels: int | None = 1  # None if only the data can tell
    space: str | None = None  # of a whole field, where the spec names its spaces

    def __str__(self) -> str:
        if self.axes == ON_MESH:
            return "a field on a mesh"
        if self.axes:
            sizes = " × ".join(map(str, self.axes))
            if self.whole and self.space:
                return f"a field on `{self.space}`"
            return f"a field of {sizes} points" if self.whole else f"{sizes} values"
        return f"{self.channels} channels" if self.channels and self.channels > 1 else "one number"


NUMBER = Shape()


class Array(sympy.Symbol):
    """An operation that is not element by element, on `operands` and with plain `settings`."""

    __slots__ = ("operation", "operands", "settings", "extent")
    operation: str
    operands: tuple[Expr, ...]
    settings: tuple[Any, ...]
    extent: Shape

    def __new__(cls, operation: str, extent: Shape, *operands: Expr, settings: tuple = ()) -> "Array":
        # The name holds all that tells two apart, so SymPy merges those that are the same.
        digest = hashlib.sha256(repr((extent, sympy.srepr(operands), settings)).encode()).hexdigest()[:20]
        new = sympy.Symbol.__xnew__(cls, f"{operation}_{digest}", real=True)
        new.operation, new.operands, new.settings, new.extent = operation, operands, settings, extent
        return new

    def _sympystr(self, printer: Any) -> str:
        """For `explain`, which needs it readable and no more."""
        if self.operation in ("end", "coordinate"):
            return self.settings[0] if self.operation == "end" else "xyz"[self.settings[0]]
        return (
            f"{self.operation}({', '.join([*map(printer._print, self.operands), *map(str, self.settings)])})"
        )

    def _latex(self, printer: Any) -> str:
        return rf"\texttt{{{str(self).replace('_', ' ')}}}"


def applied(operation: str, extent: Shape, span: Span, *operands: Expr, settings: tuple = ()) -> Array:
    if any(_is_variable(symbol) for operand in operands for symbol in operand.free_symbols):
        message = "a function's derivative is taken number by number, so it cannot pass through this"
        raise fault("type", message, span, "write the derivative out, or pass a list such as [x1[0], x1[1]]")
    array = Array(operation, extent, *operands, settings=settings)
    if _depth(array) > limits.NESTING:
        raise limits.exceeded(
            "with its names expanded, this formula is nested too deeply", limits.NESTING, span
        )
    return array


def variable_like(value: Expr) -> sympy.Symbol:
    """What a function is differentiated by, where `value` is its argument."""
    dummy = sympy.Dummy(real=True)
    return Array("variable", extent_of(value), settings=(dummy.dummy_index,)) if is_array(value) else dummy


def _is_variable(symbol: sympy.Symbol) -> bool:
    return symbol.is_Dummy or (isinstance(symbol, Array) and symbol.operation == "variable")


@lru_cache(maxsize=limits.OPERATIONS)
def _depth(array: Array) -> int:
    return 1 + max((_depth(inner) for operand in array.operands for inner in arrays_in(operand)), default=0)


@lru_cache(maxsize=limits.OPERATIONS)
def arrays_in(expr: Expr) -> tuple[Array, ...]:
    if isinstance(expr, Array):
        return (expr,)
    return tuple(dict.fromkeys(array for part in expr.args for array in arrays_in(part)))


def steps_of(expr: Expr, seen: set[Array] | None = None) -> Iterator[Array]:
    """Every array that an expression needs, once, and after those that it needs itself."""
    seen = set() if seen is None else seen
    for array in arrays_in(expr):
        if array not in seen:
            seen.add(array)
            for operand in array.operands:
                yield from steps_of(operand, seen)
            yield array


def extent_of(*values: Expr) -> Shape:
    """Of an operation on these, element by element. `kept` has refused those that do not fit."""
    extents = [array.extent for value in values for array in arrays_in(value)]
    spatial = [extent for extent in extents if extent.axes]
    counts = {extent.channels for extent in extents} - {1}
    channels = max(filter(None, counts), default=None) if counts else 1
    whole = bool(spatial) and all(e.whole for e in spatial)
    return Shape(spatial[0].axes if spatial else (), whole, channels, spatial[0].space if whole else None)


def is_array(value: Value) -> bool:
    return isinstance(value, Expr) and extent_of(value) != NUMBER


def kept(result: Expr, operands: Sequence[Expr], span: Span) -> Expr:
    """A result element by element, with the shape that SymPy drops in writing f/f as 1."""
    arrays = [operand for operand in operands if is_array(operand)]
    if not arrays:
        return result
    extents = [extent_of(array) for array in arrays]
    if len(spaces := {e.space: e for e in extents if e.whole}) > 1:
        one, other, *_ = spaces.values()
        raise fault(
            "type", f"this combines {one} with {other}", span, "reduce one first, or read it with `at`"
        )
    for differ in ([e for e in extents if e.axes], [Shape(channels=e.channels) for e in extents]):
        sizes = {(e.axes, 0 if e.axes else e.channels): e for e in differ if e.axes or (e.channels or 1) > 1}
        if len(sizes) > 1:
            one, other, *_ = sizes.values()
            cure = "combine whole fields first and pick afterwards, as in (x*f)[0]"
            raise fault("type", f"this combines {one} with {other}", span, cure * (one.whole or other.whole))
    for array in arrays:
        if extent_of(result, array) != extent_of(result):
            result = Array("filled", extent_of(result, array), array, result)
    return result


def met(values: Sequence[Value], span: Span) -> Sequence[Value]:
    """Operands among which lists meet arrays, with one kind turned into the other.

    A list of numbers goes along an array's axes if it is meant to. Otherwise each item meets the whole array,
    as in k*∇(p), or one of its channels if it has several, as in u*∇(p).
    """
    lists, arrays = [value for value in values if isinstance(value, list)], list(filter(is_array, values))
    if not (lists and arrays):
        return values
    extent, shape = extent_of(*arrays), shape_of(lists[0])
    numbers = not any(extent_of(leaf).axes for leaf in leaves(lists))
    if numbers and extent.axes and (shape == extent.axes or not extent.whole):
        return [packed(value, span) for value in values]

    def dealt(array: Expr) -> Value:
        own = extent_of(array)
        if own.channels == 1 or len(shape) > 1:
            return counted(array, 1, span)
        array = counted(array, shape[0], span) if own.channels else array
        one = replace(own, channels=1)
        return [applied("entry", one, span, array, settings=(i, shape[0])) for i in range(shape[0])]

    return [dealt(value) if is_array(value) else value for value in values]


def counted(value: Expr, channels: int, span: Span) -> Expr:
    """A value that must have so many channels. If only the data can tell, the program checks."""
    extent = extent_of(value)
    if extent.channels is None:
        return applied("counted", replace(extent, channels=channels), span, value, settings=(channels,))
    if extent.channels != channels:
        raise fault("type", f"this needs {channels} channels, and has {extent.channels}", span)
    return value


def row_times(row: list[Expr], vector: Expr, span: Span) -> Expr:
    """One number of a matrix product. The vector lies along an axis, or else across the channels."""
    if extent_of(vector).axes:
        weights = packed(row, span)
    else:
        weights = applied("channels", Shape(channels=len(row)), span, *row)
        vector = counted(vector, len(row), span)
    return reduced("sum", kept(weights * vector, [weights, vector], span), span)


def packed(value: Value, span: Span) -> Expr:
    """A list as one array, with its items along a new first axis."""
    if not isinstance(value, list):
        return value
    items = [packed(item, span) for item in value]
    extents = {extent_of(item).axes: extent_of(item) for item in items if arrays_in(item)}
    if len(extents) > 1:
        one, other, *_ = extents.values()
        raise fault("type", f"this list holds both {one} and {other}", span, "give each a block of its own")
    inner = extent_of(*items)
    return applied("stack", Shape((len(items), *inner.axes), False, inner.channels), span, *items)


def in_a_row(value: Value, span: Span) -> Expr:
    """As `packed`, but a list of items that differ in shape, or are tables, is all their numbers in a row."""
    shapes = [extent_of(item).axes for item in leaves(value)]
    if not isinstance(value, list) or (len(set(shapes)) == 1 and len(shape_of(value) + shapes[0]) <= 2):
        return packed(value, span)
    return applied("joined", Shape((sum(map(math.prod, shapes)),)), span, *leaves(value))


def select(value: Expr, subscripts: Sequence[Value], span: Span) -> Expr:
    """One subscript for each axis, or fewer. One more picks channels."""
    extent = extent_of(value)
    count = len(extent.axes)
    if len(subscripts) > count + (extent.channels != 1):
        most = f"{count}" if extent.channels == 1 else f"{count}, and one more for its channels"
        raise fault("type", f"this has {len(subscripts)} indices, but {extent} takes {most}", span)
    parts = [check_subscript(each, size, span) for each, size in zip(subscripts, extent.axes, strict=False)]
    if any(part != slice(None) for part in parts):
        if extent.axes == ON_MESH and isinstance(parts[0], slice):
            cure = (
                "pick one point as in f[7], read it at a position with `at`, or mask a part as in f*step(x)"
            )
            raise fault("type", "a range of a mesh's points is no part of the region", span, cure)
        sliced = zip([*parts, *[slice(None)] * count], extent.axes, strict=False)
        axes = tuple(len(range(size)[part]) for part, size in sliced if isinstance(part, slice))
        extent = Shape(axes, False, extent.channels)
        value = applied("index", extent, span, value, settings=tuple(parts))
    for subscript in subscripts[count:]:
        part = check_subscript(subscript, extent.channels, span)
        channels = (extent.channels and len(range(extent.channels)[part])) if isinstance(part, slice) else 1
        value = applied("channel", replace(extent, channels=channels), span, value, settings=(part,))
    return value


def reduced(operation: str, value: Expr, span: Span) -> Expr:
    """Over the axes, each channel apart. With no axes left, over the channels."""
    extent = extent_of(value)
    return applied(operation, Shape(channels=extent.channels if extent.axes else 1), span, value)
