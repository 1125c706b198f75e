"""A key's value, left unevaluated until its schema says what it should be."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import sympy

from hsidsl import limits
from hsidsl.diagnostics import Span, SpecError, closest, fault
from hsidsl.model.evaluate import Evaluation
from hsidsl.model.formula import Formula, Value
from hsidsl.model.scope import Scope, cycle
from hsidsl.syntax import tree


@dataclass(frozen=True, eq=False)
class Term:
    node: tree.Node
    scope: Scope
    binding: tree.Binding | None = None  # of which `node` is the right side

    @property
    def span(self) -> Span:
        return self.node.span

    def within(self, node: tree.Node) -> "Term":
        return Term(node, self.scope)

    def expected(self, what: str, help: str = "") -> SpecError:
        shown = self.span.text if len(self.span.text) <= 40 else self.span.text[:39] + "…"
        return fault("type", f"expected {what}, found `{shown}`", self.span, help)

    def _aliases(self) -> Iterator["Term"]:
        """This term, then the definition of each name that it leads to."""
        term, seen = self, [self.binding] if self.binding else []
        while True:
            if term.binding and (term.binding.parameters or term.binding.proportional):
                name = term.binding.name.span.text
                raise fault(
                    "type", f"`{name}` must be a plain value here", term.binding.span, f"write {name} = …"
                )
            yield term
            found = term.scope.find(term.node.id, term.span) if isinstance(term.node, tree.Name) else None
            if found is None:
                return
            if found[0] in seen:
                raise cycle(seen[seen.index(found[0]) :])
            if len(seen) == limits.DEFINITIONS:
                raise limits.exceeded("definitions are nested too deeply", limits.DEFINITIONS, self.span)
            seen.append(found[0])
            term = Term(found[0].value, found[1], found[0])

    def followed(self) -> "Term":
        *_, last = self._aliases()
        return last

    def word(self, choices: Collection[str]) -> str | None:
        """The choice that this term spells. A choice wins over a binding of its name: `start = noise`."""
        if self.binding and (self.binding.parameters or self.binding.proportional):
            return None
        for term in self._aliases():
            match term.node:
                case tree.Name(id=word) | tree.Text(value=word) if word in choices:
                    return word
        return None

    def choice(self, choices: Collection[str]) -> str:
        if word := self.word(choices):
            return word
        term = self.followed()
        listed = ", ".join(f"`{choice}`" for choice in choices)
        raise term.expected(f"one of {listed}", closest(term.span.text, choices))

    def flag(self) -> bool:
        return self.choice(("true", "false")) == "true"

    def text(self) -> str:
        term = self.followed()
        if not isinstance(term.node, tree.Text):
            raise term.expected("text in quotes")
        return term.node.value

    def path(self) -> Path:
        """A file, relative to the spec in which its name is written."""
        name, span = self.text(), self.followed().span
        if not name or "\0" in name:
            raise self.expected("a file's name")
        folder = span.source.path.parent if span.source.path else self.scope.ledger.folder
        if name.startswith("~/") or Path(name).is_absolute():
            return Path(name)
        return self.scope.ledger.paths.setdefault(span, folder.resolve() / name)

    def is_list(self) -> bool:
        return isinstance(self.followed().node, tree.Items)

    def items(self) -> list["Term"]:
        """The items of a list. Anything else counts as a list of one."""
        term = self.followed()
        if not isinstance(term.node, tree.Items):
            return [self]
        self.scope.ledger.spend(len(term.node.items), self.span)
        return [term.within(item) for item in term.node.items]

    def factors(self) -> list["Term"]:
        """The factors of a product, such as `box(18) × torus(432)`."""
        term = self.followed()
        if isinstance(term.node, tree.Chain) and set(term.node.operators) == {"*"}:
            return [term.within(operand) for operand in term.node.operands]
        return [term]

    def number(self, sizes: tuple[float, float] = limits.FLOAT64) -> sympy.Expr:
        """An exact real number that is 0, or between two sizes."""
        self.followed()
        evaluation = Evaluation(self.scope, {})
        value = evaluation.value(self.node, self.scope, {})
        if isinstance(value, list):
            raise self.expected("a number")
        if not (value.is_Rational or value.evalf().is_Float):
            raise fault("value", f"`{self.span.text}` is not a real number", self.span)
        return self.held(value, sizes)

    def held(self, value: sympy.Expr, sizes: tuple[float, float]) -> sympy.Expr:
        """One of this term's numbers, if floating point can hold it where it is used."""
        if value != 0 and not sizes[0] <= abs(float(value.evalf())) <= sizes[1]:
            message = f"`{self.span.text[:40]}` is beyond the range {sizes[0]:g} to {sizes[1]:g}"
            raise fault(
                "limit", message, self.span, "floating point could not hold it here; change the units"
            )
        return value

    def real(self) -> float:
        return float(self.number())

    def integer(self) -> int:
        if not (value := self.number()).is_Integer:
            raise self.expected("a whole number")
        if abs(value) >= 2**63:
            raise limits.exceeded("this whole number is too large", 2**63 - 1, self.span)
        return int(value)

    def formula(
        self, supplied: Mapping[str, Value] | None = None, variable: sympy.Symbol | None = None
    ) -> Formula:
        """The term as mathematics. The binding's own parameter, whatever its name, stands for `variable`."""
        binding = self.binding or tree.Binding(self.span, tree.Name(self.span, ""), (), False, self.node)
        if len(binding.parameters) > (variable is not None):
            name = binding.name.span.text
            form = f"{name}({variable})" if variable is not None else name
            raise fault("type", f"`{name}` has too many parameters", binding.span, f"write {form} = …")
        arguments = [variable] * len(binding.parameters)
        exact = Evaluation(self.scope, supplied or {})
        expr = exact.expand(binding, self.scope, arguments)
        obligations = tuple(dict.fromkeys(exact.obligations))
        helpers = tuple(helper.span for helper in exact.helpers)
        formula = Formula(
            expr, variable, binding.span, self.span, obligations, binding.proportional, expr, {}, helpers
        )
        if not exact.constants:
            return formula
        symbolic = Evaluation(self.scope, supplied or {}, keep_constants=True)
        try:
            named = symbolic.expand(binding, self.scope, arguments)
        except SpecError:  # a constant that serves as an index, say, cannot stay a symbol
            return formula
        return replace(formula, named=named, constants=exact.constants)

    def function(self, variable: sympy.Symbol | None, supplied: Mapping[str, Value] | None = None) -> Formula:
        """A formula that gives one number."""
        formula = self.formula(supplied, variable)
        if isinstance(formula.expr, list):
            raise self.expected("a number, not a list", "formulas group with ( ), not [ ]")
        return formula
