"""`a = parameter(0.5, 2)`: a number of a process's equation that is given when sampling."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import Span, fault
from hsidsl.model.formula import Value
from hsidsl.model.scope import Scope
from hsidsl.model.term import Term
from hsidsl.syntax import tree

MOST_PARAMETERS = 16


class Parameter(NamedTuple):
    spelling: str
    low: Expr
    high: Expr
    span: Span  # of its call


def declared(scope: Scope) -> dict[sympy.Symbol, Parameter]:
    found: dict[sympy.Symbol, Parameter] = {}
    for name, binding in scope.top.items():
        call = binding.value
        if binding.parameters or not (isinstance(call, tree.Call) and call.function.id == "parameter"):
            continue
        if call.keywords or len(call.arguments) != 2:
            raise fault("type", "`parameter` takes its least and greatest values", call.span)
        low, high = (Term(argument, scope).number(limits.FLOAT32) for argument in call.arguments)
        if not low < high:
            raise fault("value", "a parameter's least value must be below its greatest", call.span)
        if len(found) == MOST_PARAMETERS:
            raise fault("limit", f"a process has at most {MOST_PARAMETERS} parameters", call.span)
        symbol = sympy.Symbol(name, parameter=True, real=True)
        found[symbol] = Parameter(binding.name.span.text, low, high, call.span)
    return found


def built_in(parameters: Mapping[sympy.Symbol, Parameter]) -> Callable[[list[Value], Span], Expr]:
    """What `parameter(…)` stands for in `dX`."""
    symbols = {parameter.span: symbol for symbol, parameter in parameters.items()}

    def apply(_: list[Value], span: Span) -> Expr:
        if span not in symbols:
            cure = "write a = parameter(0.5, 2) at the top level, and use `a` here"
            raise fault("value", "a parameter needs a name of its own", span, cure)
        return symbols[span]

    return apply
