"""Turn an expression's tree into SymPy, node by node. No text is ever handed to SymPy or to Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Span, SpecError, fault
from hsidsl.model import arrays, lists
from hsidsl.model.arithmetic import FUNCTIONS, differentiated, guard_power, guarded, power, size, substitute
from hsidsl.model.formula import Obligation, Requirement, Value, t
from hsidsl.model.integrals import normalised
from hsidsl.model.scope import Scope, cycle
from hsidsl.syntax import tree

Arguments = Mapping[str, Value]

# In operations, of which a sum of two numbers takes two.
_FUNCTION_COST = 10
FAULT_COST = 100  # looking for a suggestion is slow


@dataclass(frozen=True)
class Constructed:
    """A built-in function that reads its call as written, since its arguments are not numbers."""

    read: Callable[[tree.Call, Scope], Value]


@dataclass(frozen=True)
class Refused:
    """A built-in name that has no meaning in this spec."""

    reason: str


class Evaluation:
    """One formula's expansion. `supplied` holds the built-in names of its key, such as Δ or dt."""

    def __init__(self, scope: Scope, supplied: Arguments, keep_constants: bool = False) -> None:
        self.ledger = scope.ledger
        self.supplied = {"pi": sympy.pi, **supplied}
        self.keep_constants = keep_constants
        self.obligations: list[Obligation] = []
        self.constants: dict[sympy.Symbol, Expr] = {}
        self.helpers: dict[tree.Binding, None] = {}  # the other top-level bindings used, in order
        self._values: dict[tree.Binding, Value] = {}
        self._active: list[tree.Binding] = []
        self._depth = 0

    def value(self, node: tree.Node, scope: Scope, local: Arguments) -> Value:
        if self._depth == limits.DEFINITIONS:
            raise limits.exceeded("definitions are nested too deeply", limits.DEFINITIONS, node.span)
        self._depth += 1
        try:
            match node:
                case tree.Number():
                    return sympy.Rational(node.value.numerator, node.value.denominator)
                case tree.Name():
                    return self._name(node, scope, local)
                case tree.Call():
                    return self._call(node, scope, local)
                case tree.Items():
                    return self._list(self._each(node.items, scope, local), node.span)
                case tree.Index():
                    items, *subscripts = self._each((node.items, *node.subscripts), scope, local)
                    return _select(items, subscripts, node.span)
                case tree.Slice():
                    return slice(*(end and self.value(end, scope, local) for end in (node.start, node.stop)))
                case tree.Negation():
                    return self._map(lambda x: -x, node.span, self.value(node.operand, scope, local))
                case tree.Power():
                    values = self._each((node.base, node.exponent), scope, local)
                    return self._map(partial(self._power, node), node.span, *values)
                case tree.Chain():
                    return self._chain(node, self._each(node.operands, scope, local))
            raise fault("type", "expected a number, found text", node.span, "remove the quotes")
        finally:
            self._depth -= 1

    def expand(self, binding: tree.Binding, scope: Scope, arguments: Sequence[Value]) -> Value:
        """The right side of a binding, as written: `∝` is left to the caller."""
        if binding in self._active:
            raise cycle(self._active[self._active.index(binding) :])
        self.ledger.spend(1, binding.span)
        local = {name.id: value for name, value in zip(binding.parameters, arguments, strict=True)}
        if self._active and not scope.block:
            self.helpers[binding] = None
        self._active.append(binding)
        try:
            return self.value(binding.value, scope, local)
        finally:
            self._active.pop()

    def _each(self, nodes: Sequence[tree.Node], scope: Scope, local: Arguments) -> list[Value]:
        """Every operand's value, or every operand's fault."""
        values = []
        faults: list[Diagnostic] = []
        for node in nodes:
            try:
                values.append(self.value(node, scope, local))
            except SpecError as error:
                if any(diagnostic.rule in ("limit", "cycle") for diagnostic in error.diagnostics):
                    raise
                faults += error.diagnostics
                self.ledger.spend(FAULT_COST, node.span)
        if faults:
            raise SpecError(*dict.fromkeys(faults))
        return values

    def _name(self, name: tree.Name, scope: Scope, local: Arguments) -> Value:
        if name.id in local:
            return local[name.id]
        found = scope.find(name.id, name.span)
        if found is None and name.id not in self.supplied and name.id not in FUNCTIONS:
            if "grad" in self.supplied and (call := _as_operator(name, {*local, *self.supplied, *scope.top})):
                return self._call(call, scope, local)
            raise scope.unknown(name, [*local, *self.supplied, *FUNCTIONS])
        if found is None and isinstance(refused := self.supplied.get(name.id), Refused):
            raise fault("value", refused.reason, name.span)
        if found is None and name.id in self.supplied and not _is_function(self.supplied[name.id]):
            return self.supplied[name.id]
        if found is None or found[0].parameters:
            cure = f"write {name.span.text}(…)" + ", or div(…) for a divergence" * (name.id == "grad")
            raise fault("type", f"`{name.span.text}` is a function", name.span, cure)
        binding, home = found
        if binding not in self._values:
            value = self._apply(binding, home, [])
            if not home.block and isinstance(value, Expr) and value.free_symbols <= self.constants.keys():
                symbol = sympy.Symbol(name.id, constant=True, real=True)
                self.constants[symbol] = value
                self.helpers.pop(binding, None)
                value = symbol if self.keep_constants else value
            self._values[binding] = value
        return self._values[binding]

    def _apply(self, binding: tree.Binding, scope: Scope, arguments: Sequence[Value]) -> Value:
        if not binding.proportional:
            return self.expand(binding, scope, arguments)
        if len(arguments) != 1:
            raise fault("type", "`∝` needs a function of one variable", binding.span, "write `=`")
        shape = Evaluation(scope, self.supplied)
        shape._active, shape._depth = self._active, self._depth
        self.ledger.spend(100, binding.span)
        factor = normalised(shape.expand(binding, scope, [t]), t, binding.span)
        return self._map(lambda x: factor * x, binding.span, self.expand(binding, scope, arguments))

    def _call(self, call: tree.Call, scope: Scope, local: Arguments) -> Value:
        name, spelling = call.function.id, call.function.span.text
        stem = name.rstrip("'")
        found = scope.find(name, call.span) or scope.find(stem, call.span)
        if stem in local:
            known = False
        elif found:
            known = bool(found[0].parameters)
        elif isinstance(constructor := self.supplied.get(name), Constructed):
            if any(
                isinstance(node, tree.Name) and node.id in local
                for part in call.arguments
                for node in part.walk()
            ):
                message = f"`{spelling}(…)` cannot take a function's parameter"
                raise fault("type", message, call.span, "write the call out for each value")
            return constructor.read(call, scope)
        elif stem in self.supplied:
            known = _is_function(self.supplied[stem])
        elif not (known := stem in (*FUNCTIONS, "sum")):
            raise scope.unknown(call.function, [*local, *self.supplied, *FUNCTIONS, "sum"])
        if not known:
            product = f"{spelling}*{call.span.text[len(spelling) :].lstrip()}"
            cure = f"to multiply, write `{product}`"
            raise fault("type", f"`{spelling}` is not a function", call.span, cure)
        if call.keywords:
            raise fault("type", f"`{spelling}` takes no keys", call.keywords[0].span)
        arguments = self._each(call.arguments, scope, local)

        function: Callable[[list[Value]], Value]
        if found:
            _expect_arguments(call, len(found[0].parameters))
            function, stem = partial(self._apply, *found), found[0].name.id
        elif stem in self.supplied:
            function = partial(lambda values: self.supplied[stem](values, call.span))
        else:
            function = partial(self._built_in, stem, call)
        if len(name) - len(stem) > 4:
            raise limits.exceeded("too many derivatives", 4, call.function.span)
        for _ in name[len(stem) :]:
            function = partial(self._derivative, function, call.span)
        return function(arguments)

    def _built_in(self, name: str, call: tree.Call, arguments: list[Value]) -> Value:
        if name in ("sum", "min", "max") and len(arguments) == 1 and arrays.is_array(arguments[0]):
            return arrays.reduced(name, arguments[0], call.span)
        if name in ("sum", "min", "max") and len(arguments) == 1 and isinstance(arguments[0], list):
            arguments = arguments[0]
        elif name not in ("sum", "min", "max") or not arguments:
            _expect_arguments(call, 1)

        def apply(*values: Expr) -> Expr:
            self.ledger.spend(_FUNCTION_COST, call.span)
            if name == "sqrt":
                guard_power(values[0], sympy.S.Half, call.span)
                self._require("radicand", values[0], call.span)
            elif name == "log":
                self._require("logarithm", values[0], call.span)
            elif name == "tan":
                self._require("denominator", sympy.cos(values[0]), call.span)
            elif name in ("exp", "sinh", "cosh"):
                guard_power(sympy.E, values[0], call.span)
            return FUNCTIONS.get(name, sympy.Add)(*values)

        return self._map(apply, call.span, *arguments)

    def _derivative(self, function: Callable[[list[Value]], Value], span: Span, arguments: list) -> Value:
        """The gradient of a function that gives a number, and else the derivative of each element."""
        first = len(self.obligations)
        point = self._map(arrays.variable_like, span, arguments)
        back = dict(zip(lists.leaves(point), lists.leaves(arguments), strict=True))
        value = function(point)
        self.obligations[first:] = [
            replace(o, expr=substitute(o.expr, back)) for o in self.obligations[first:]
        ]

        def slope(expr: Expr, variable: sympy.Symbol) -> Expr:
            self.ledger.spend(size(expr) * (1 + size(expr) // 50), span)
            result = guarded(differentiated(expr, variable), span)
            if result.has(sympy.Derivative) or (result := substitute(result, back)).has(sympy.DiracDelta):
                message = "`abs`, `min` and `max` can be differentiated only once"
                raise fault("value", message, span, "write this derivative out")
            return result

        return self._map(slope, span, value, point[0] if len(point) == 1 else point)

    def _power(self, node: tree.Power, base: Expr, exponent: Expr) -> Expr:
        guard_power(base, exponent, node.span)
        self.ledger.spend(0 if exponent.is_Integer else _FUNCTION_COST, node.span)
        if not exponent.is_Integer:
            self._require("radicand", base, node.span)
        if exponent.is_number and exponent.is_negative:
            self._require("denominator", base, node.span)
        return power(base, exponent)

    def _chain(self, node: tree.Chain, values: list[Value]) -> Value:
        signs = ("+", *node.operators)
        if node.operators[0] in "+-":

            def add(*terms: Expr) -> Expr:
                return sympy.Add(*(-x if sign == "-" else x for sign, x in zip(signs, terms, strict=True)))

            return self._map(add, node.span, *values)
        total = values[0]
        for sign, value, operand in zip(node.operators, values[1:], node.operands[1:], strict=True):
            if sign == "/":
                for denominator in lists.leaves(value):
                    self._require("denominator", denominator, operand.span)
                value = self._map(lambda x: 1 / x, operand.span, value)
            if sign == "*" and lists.rank(total) == 2 and _is_vector(value):
                total = [self._row_times(row, value, node.span) for row in total]
            else:
                total = self._map(sympy.Mul, node.span, total, value)
        return total

    def _row_times(self, row: Value, right: Value, span: Span) -> Value:
        if not isinstance(right, list):
            self.ledger.spend(len(row), span)
            return arrays.row_times(row, right, span)
        return self._map(sympy.Add, span, *self._map(sympy.Mul, span, row, right))

    def _map(self, operation: Callable[..., Expr], span: Span, *values: Value) -> Value:
        """Apply an operation to numbers, or element by element to lists."""
        values = tuple(arrays.met(values, span))
        lengths = {len(value) for value in values if isinstance(value, list)}
        if not lengths:
            # SymPy's work grows with the terms and factors that it has to merge.
            self.ledger.spend(sum(1 + len(value.args) // 2 for value in values), span)
            return arrays.kept(guarded(operation(*values), span), values, span)
        if len(lengths) > 1:
            listed = " and ".join(map(str, sorted(lengths)))
            raise fault("type", f"these lists differ in length: {listed}", span)
        rows = ([value[i] if isinstance(value, list) else value for value in values] for i in range(*lengths))
        return [self._map(operation, span, *row) for row in rows]

    def _list(self, items: list[Value], span: Span) -> list[Value]:
        lengths = {len(item) if isinstance(item, list) else 0 for item in items}
        if len(lengths) != 1 or lists.rank(items) > 2:
            raise fault("type", "a list in a formula holds numbers, or equally long rows of numbers", span)
        self.ledger.spend(len(lists.leaves(items)) // 10, span)
        return items

    def _require(self, kind: Requirement, expr: Expr, span: Span) -> None:
        if not (expr.is_Rational and expr > 0):
            self.obligations.append(Obligation(kind, expr, span))


def _is_function(built_in: Value) -> bool:
    return isinstance(built_in, Constructed) or (callable(built_in) and not isinstance(built_in, Expr))


def _as_operator(name: tree.Name, known: set[str]) -> tree.Call | None:
    """∇p and Δp, which are each read as one name."""
    for word, stem in (("grad", name.id.removesuffix("'")), ("Delta", name.id.removeprefix("Delta"))):
        if stem != name.id and stem in known:
            return tree.Call(name.span, tree.Name(name.span, word), (tree.Name(name.span, stem),), ())
    return None


def _is_vector(value: Value) -> bool:
    """Whether a matrix multiplies it by the matrix product."""
    return lists.rank(value) > 0 or (arrays.is_array(value) and len(arrays.extent_of(value).axes) < 2)


def _select(items: Value, subscripts: Sequence[Value], span: Span) -> Value:
    """A list's subscripts come first, and then those of the fields in it."""
    own, rest = subscripts[: lists.rank(items)], subscripts[lists.rank(items) :]
    if not rest or not all(map(arrays.is_array, lists.leaves(items))):
        return lists.select(items, subscripts, span)
    picked = lists.select(items, own, span)
    if isinstance(picked, list):
        return [_select(item, [*[slice(None)] * lists.rank(item), *rest], span) for item in picked]
    return arrays.select(picked, rest, span)


def _expect_arguments(call: tree.Call, count: int) -> None:
    if len(call.arguments) != count:
        takes = f"{count} argument{'s' * (count > 1)}, not {len(call.arguments)}"
        raise fault("type", f"`{call.function.span.text}` takes {takes}", call.span)
