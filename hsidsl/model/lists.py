"""Lists inside formulas: vectors, and matrices as lists of rows."""

from collections.abc import Sequence

import sympy

from hsidsl.diagnostics import Span, fault
from hsidsl.model.formula import Value


def leaves(value: Value) -> list[sympy.Expr]:
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def rank(value: Value) -> int:
    return 1 + rank(value[0]) if isinstance(value, list) else 0


def shape_of(value: Value) -> tuple[int, ...]:
    return (len(value), *shape_of(value[0])) if isinstance(value, list) else ()


def select(items: Value, subscripts: Sequence[Value], span: Span) -> Value:
    """`items[i, start:stop]`, counting from 0 as in Python, except that a slice must lie inside the list."""
    if not subscripts:
        return items
    if not isinstance(items, list):
        raise fault("type", "only a list can be indexed", span, "formulas group with ( ), not [ ]")
    first, rest = check_subscript(subscripts[0], len(items), span), subscripts[1:]
    if not isinstance(first, slice):
        return select(items[first], rest, span)
    return [select(item, rest, span) for item in items[first]]


def check_subscript(subscript: Value, size: int | None, span: Span) -> int | slice:
    """In Python's own numbers. `size` is None if only the data can tell it."""
    sliced = isinstance(subscript, slice)
    ends = [end for end in (subscript.start, subscript.stop) if end is not None] if sliced else [subscript]
    length = 2**31 if size is None else size
    last = length - (not sliced)
    if not all(isinstance(end, sympy.Integer) and -length <= end <= last for end in ends):
        raise fault("type", "an index here must be a whole number" + f" from 0 to {last}" * bool(size), span)
    if not sliced:
        return int(subscript)
    part = slice(*(None if end is None else int(end) for end in (subscript.start, subscript.stop)))
    if not range(length)[part] and (size or min(ends) >= 0):
        raise fault("type", "this slice is empty", span)
    return part
