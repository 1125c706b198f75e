"""The model.py being written: its imports, constants and definitions, each under a name of its own."""

import ast
import builtins
import keyword
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import sympy
from sympy import Expr

from hsidsl.codegen.literals import (
    INDENT,
    WIDTH,
    Call,
    Code,
    docstring,
    joined_signature,
    literal,
    text_literal,
)
from hsidsl.codegen.printer import SUM, Printer, number
from hsidsl.model import Formula
from hsidsl.model.flatten import relative_path
from hsidsl.model.formula import Value
from hsidsl.model.schema import Schema
from hsidsl.model.scope import DEFAULTS

# Besides Python's own: what the module imports, the functions' parameters and locals, and ruff's dislikes.
_TAKEN = {*keyword.kwlist, *dir(builtins), "math", "torch", "Path", "Tensor", "HERE", "PROGRAM", "value"}
_TAKEN |= {*"tkrsxyzXlIO", "x0", "x1", "coordinates", "distances", "laplacian", "on_grid", "fields"}
_METHOD = {"loss", "step"}  # which no constant of a spec may take from the functions that the manual names
_ROOM = WIDTH - 24  # for an expression, after its indent and the name it is given

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def quote(formula: Formula, sentence: str = "{}") -> str:
    """A sentence about a formula's line in the spec, and then the lines of the helpers that it uses."""
    spans = formula.span, *formula.helpers
    line, *helpers = (" ".join(re.sub("#.*", "", span.text).split()) for span in spans)
    if formula.span.source.name == DEFAULTS:
        line += ", by default"
    return sentence.format(line) + (f"\n\nwhere {' and '.join(helpers)}" if helpers else "")


class Module:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary = ""  # its docstring's account of the mathematics
        self.imports: dict[str, set[str]] = defaultdict(set)
        self.constants: list[str] = []
        self.sections: dict[str, list[str]] = {}
        self._definitions: list[str] = []
        self._scalars: dict[sympy.Symbol, str] = {}
        self._taken = _TAKEN | _METHOD
        self._reserved = set(_METHOD)
        self._defined: dict[tuple[str, str], Code] = {}

    def section(self, title: str) -> None:
        """Later definitions go under this heading."""
        self._definitions = self.sections.setdefault(title, [])

    def reserve(self, *names: str) -> None:
        """Keep more names for the method's functions and imports, before any constant can take them."""
        self._reserved.update(names)
        self._taken.update(names)

    def variable(self, wanted: str) -> Code:
        """A name for an argument of the spec's functions, which nothing else in the module takes."""
        return self._name(wanted)

    def runtime(self, path: str) -> Code:
        """The name of `hsidsl.runtime.PATH`, which is imported."""
        package, _, name = f"hsidsl.runtime.{path}".rpartition(".")
        self.imports[package].add(name)
        return Code(name)

    def call(self, path: str, /, *arguments: Any, **keywords: Any) -> Call:
        """A call of `hsidsl.runtime.PATH`, without the keywords that are None."""
        given = {key: value for key, value in keywords.items() if value is not None}
        return Call(self.runtime(path), arguments, given)

    def settings(self, path: str, schema: Schema, /, *arguments: Any, **others: Any) -> Call:
        """A call whose keywords are the keys that the spec sets in `schema`, with `others` in their place."""
        keys = [key for key in type(schema).model_fields if key in schema.model_fields_set]
        keywords = {key: getattr(schema, key) for key in keys} | others
        for key in ("origin", "allow", "enabled", "default"):
            keywords.pop(key, None)
        return self.call(path, *arguments, **keywords)

    def path(self, path: Path, as_written: bool = False) -> Code:
        if as_written:
            home = ".expanduser()" if path.parts[0] == "~" else ""
            return Code(f"Path({text_literal(path.as_posix())}){home}")
        return Code(f"HERE / {text_literal(relative_path(path, self.folder))}")

    def assign(self, name: str, value: Any) -> Code:
        """Define a module-level name, unless an earlier one has this very value."""
        key = ("", literal(value))
        if key not in self._defined:
            self._defined[key] = self._name(name)
            self._definitions.append(literal(value, f"{self._defined[key]} = "))
        return self._defined[key]

    def program(self, path: str, name: str, **parts: Any) -> None:
        """The last definition, which the scripts import."""
        self.section(
            "The program. A setting that is left out takes its default, or is chosen to suit the run."
        )
        self._definitions.append(
            literal(self.call(path, name=name, folder=Code("HERE"), **parts), "PROGRAM = ")
        )

    def scalar(self, expr: Expr, constants: Mapping[sympy.Symbol, Expr] | None = None) -> Code:
        """A constant expression, which may use the spec's named constants."""
        self._declare(expr, constants or {})
        return Code(float(expr) if expr.is_Integer else Printer({}, self._scalars).code(expr))

    def function(
        self,
        name: str,
        value: Value,
        doc: str,
        tensors: Mapping[sympy.Symbol, str],
        constants: Mapping[sympy.Symbol, Expr] | None = None,
        *,
        parameters: Sequence[str] | None = None,
        limits: Mapping[Expr, Expr] | None = None,
        role: str | None = None,
    ) -> Code:
        """Define a function of tensors. Two functions with one `role` and one body are defined once.

        `tensors` gives each variable's code, such as "x[..., 0]"; the first one sets the shape of a constant.
        A list is stacked along the last axis. `limits` are values at points of the first variable.
        """
        self._declare(value, constants or {})
        first = next(iter(tensors.values()))
        body = Body(Printer(tensors, self._scalars), first)
        result = body.value(value)
        for point, limit in (limits or {}).items():
            body.lines.append(literal(result, "value = ", indent=INDENT))
            result = Code(
                f"torch.where({first} == {number(point)}, {literal(float(limit))}, value)  # its limit there"
            )
        body.lines.append(literal(result, "return ", indent=INDENT))
        signature = ", ".join(f"{parameter}: Tensor" for parameter in parameters or tensors.values())
        key = (role or name, "\n".join([signature, *body.lines]))
        if key not in self._defined:
            self._defined[key] = self._name(name)
            header = f"def {self._defined[key]}({signature}) -> Tensor:"
            self._definitions.append("\n".join([header, docstring(doc, INDENT), *body.lines]))
        return self._defined[key]

    def body(self, values: Sequence[Expr], constants: Mapping[sympy.Symbol, Expr]) -> "Body":
        """For a function that computes these, with the constants in them declared."""
        self._declare(list(values), constants)
        return Body(Printer({}, self._scalars), "")

    def definition(self, name: str, signature: str, lines: Sequence[str]) -> Code:
        defined = self._name(name)
        self._definitions.append("\n".join([f"def {defined}{signature}:", *lines]))
        return defined

    @staticmethod
    def local(wanted: str, taken: set[str]) -> str:
        """A function's own variable, which hides nothing that the function uses. It joins `taken`."""
        stem = _identifier(wanted).lower()
        stem += "_" * (stem in _TAKEN - set("tkrsxyz"))
        name = next(n for n in (stem, *(f"{stem}_{i + 2}" for i in range(len(taken)))) if n not in taken)
        taken.add(name)
        return name

    def method(self, template: str, name: str, **slots: Any) -> Code:
        """Define a function of the method from templates/TEMPLATE.py.jinja, once however often it is used.

        There, `name` is its name, and `runtime("package.Name")` imports that from the runtime.
        """
        key = (template, name)
        if key not in self._defined:
            self._defined[key] = Code(name) if name in self._reserved else self._name(name)
            text = TEMPLATES.get_template(f"{template}.py.jinja").render(
                name=self._defined[key], runtime=lambda path: self.call(path).function, **slots
            )
            self._definitions.append(joined_signature(text.strip()))
        return self._defined[key]

    def names_used(self) -> set[str]:
        code = "\n".join([*self.constants, *(each for section in self.sections.values() for each in section)])
        return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}

    def _name(self, wanted: str) -> Code:
        name = _identifier(wanted)
        while name in self._taken or re.fullmatch("([A-Z][a-z]+)+", name):  # the runtime's classes
            name += "_"
        self._taken.add(name)
        return Code(name)

    def _declare(self, value: Value, constants: Mapping[sympy.Symbol, Expr]) -> None:
        used = sympy.Tuple(*sympy.flatten([value])).free_symbols
        for symbol, exact in constants.items():
            if symbol in used and symbol not in self._scalars:
                self._scalars[symbol] = self._name(symbol.name)
                code = Printer({}, {}).code(exact)
                self.constants.append(f"{self._scalars[symbol]} = {code if len(code) < 60 else float(exact)}")


def _identifier(wanted: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", wanted.replace("'", "_prime"))[:40].strip("_")
    return name if name.isidentifier() and not re.fullmatch(r"(?i)part\d+", name) else f"v_{name}"


class Body:
    """A function's statements. Parts of a long formula get names, so that every line fits."""

    def __init__(self, printer: Printer, template: str) -> None:
        self.printer, self.template = printer, template
        self.lines: list[str] = []
        self.parts: dict[Expr, sympy.Symbol] = {}

    def value(self, value: Value) -> Code | Call:
        if isinstance(value, list):
            axis = -2 if isinstance(value[0], list) else -1
            return Call("torch.stack", ([self.value(item) for item in value],), {"dim": axis})
        if value in (0, 1):
            return Call("torch.ones_like" if value else "torch.zeros_like", (Code(self.template),))
        code = Code(self.printer.code(self._shortened(value)))
        return code if self.printer.is_tensor(value) else Call("torch.full_like", (Code(self.template), code))

    def code(self, expr: Expr, binds: int = SUM) -> str:
        return self.printer.code(self._shortened(expr), binds)

    def _shortened(self, expr: Expr) -> Expr:
        if not expr.args or len(self.printer.code(expr)) <= _ROOM:
            return expr
        arguments = list(expr.as_ordered_terms() if expr.is_Add else expr.args)
        if len(arguments) > 4:
            half = len(arguments) // 2
            arguments = [expr.func(*group, evaluate=False) for group in (arguments[:half], arguments[half:])]
        sizes = [len(self.printer.code(argument)) for argument in arguments]
        while sum(sizes) > _ROOM - 16 * len(sizes) and max(sizes) > 8:
            longest = sizes.index(max(sizes))
            arguments[longest], sizes[longest] = self._named(arguments[longest]), 8
        return expr.func(*arguments, evaluate=False)

    def _named(self, expr: Expr) -> sympy.Symbol:
        if expr not in self.parts:
            code = self.printer.code(self._shortened(expr))
            symbol = self.parts[expr] = sympy.Symbol(f"part{len(self.parts) + 1}", local=True)
            names = self.printer.tensors if self.printer.is_tensor(expr) else self.printer.scalars
            names[symbol] = symbol.name
            self.lines.append(literal(Code(code), f"{symbol} = ", indent=INDENT))
        return self.parts[expr]
