"""Lists inside formulas: vectors, and matrices as lists of rows."""

from collections.abc import Sequence

import sympy

from hsidsl.diagnostics import Span, fault
from hsidsl.model.formula import Value


def leaves(value: Value) -> list[sympy.Expr]:
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list) else [value]


def rank(value: Value) -> int:
    return 1 + rank(value[0]) if isinstance(value, list) else 0


def select(items: Value, subscripts: Sequence[Value], span: Span) -> Value:
    """`items[i, start:stop]`, counting from 0 as in Python, except that a slice must lie inside the list."""
    if not subscripts:
        return items
    if not isinstance(items, list):
        raise fault("type", "only a list can be indexed", span, "formulas group with ( ), not [ ]")
    first, *rest = subscripts
    if isinstance(first, slice):
        ends, last = [end for end in (first.start, first.stop) if end is not None], len(items)
    else:
        ends, last = [first], len(items) - 1
    if not all(isinstance(end, sympy.Integer) and -len(items) <= end <= last for end in ends):
        raise fault("type", f"an index here must be a whole number from 0 to {last}", span)
    if not isinstance(first, slice):
        return select(items[first], rest, span)
    if not items[first]:
        raise fault("type", "this slice is empty", span)
    return [select(item, rest, span) for item in items[first]]
