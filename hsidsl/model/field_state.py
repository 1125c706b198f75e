"""The words over fields, on a process whose state is a field."""

import math
from dataclasses import replace

import sympy
from sympy import Expr

from hsidsl.diagnostics import Span, fault
from hsidsl.model import arrays, field_words
from hsidsl.model.arithmetic import substitute
from hsidsl.model.arrays import Array, extent_of
from hsidsl.model.formula import Formula, Value
from hsidsl.model.lists import leaves
from hsidsl.model.space import Space
from hsidsl.model.state import COORDINATES, DB, LAPLACIAN, X
from hsidsl.model.term import Term


def state_field(space: Space, time: Expr | None = None) -> Array:
    return Array("end", field_words.whole_field(space), settings=("X", time))


def words(space: Space) -> dict[str, Value]:
    """As on a bridge, but `mean` counts every point alike, as it did for the runs that users have stored."""
    names = field_words.names(space)

    def mean(arguments: list[Value], span: Span) -> Expr:
        if len(arguments) == 1 and arrays.is_array(value := arguments[0]):
            return arrays.reduced("sum", value, span) / math.prod(extent_of(value).axes)
        return names["mean"](arguments, span)

    return names | {"mean": mean}


def is_picked(value: Expr, space: Space) -> bool:
    """Whether it is the state, some of its points, or its mean."""
    state = state_field(space)
    while isinstance(value, Array) and value.operation == "index":
        (value,) = value.operands
    return value in (state, Array("sum", arrays.NUMBER, state) / math.prod(state.extent.axes))


def field_equation(term: Term, space: Space, names: dict[str, Value]) -> Formula:
    """`dX`, in the plain `names` at each point, with an array for each term that looks beyond its point."""
    whole, over_fields = field_words.whole_field(space), words(space)
    state, noise, laplacian = state_field(space), Array("noise", whole), Array("spectral_laplacian", whole)
    plain = {state: X, noise: DB, laplacian: LAPLACIAN}
    plain |= {over_fields[axis.name]: axis for axis in COORDINATES[: space.dimension]}

    def spectral(arguments: list[Value], span: Span) -> Expr:
        """With the basis's boundary condition, which is part of the equation."""
        names["Delta"]([X if argument == state else argument for argument in arguments], span)
        return laplacian

    def by_point(value: Value) -> Value:
        if isinstance(value, list):
            return [by_point(item) for item in value]
        found = arrays.arrays_in(value)
        filled = {array: by_point(array.operands[1]) for array in found if array.operation == "filled"}
        return substitute(value, plain | filled) if found else value

    own = {"X": state, "dB": noise, "dW": noise, "Delta": spectral, "DeltaX": laplacian}
    formula = term.formula(names | over_fields | own)
    if (extent := extent_of(*leaves(formula.expr))).axes and not extent.whole:
        raise fault("type", f"`dX` has {extent}, and `X` is a whole field", term.span)
    obligations = tuple(replace(each, expr=by_point(each.expr)) for each in formula.obligations)
    formula = replace(
        formula, expr=by_point(formula.expr), named=by_point(formula.named), obligations=obligations
    )
    for step in arrays.steps_of(sympy.Tuple(*leaves(formula.expr))):
        for symbol in sympy.Tuple(*step.operands).free_symbols:
            if symbol in (noise, laplacian) or not isinstance(symbol, Array):
                message = "a word over fields takes X and the coordinates here, so the rest stays outside it"
                raise fault("type", message, term.span, "write t*mean(X) for mean(t*X)")
    return formula
