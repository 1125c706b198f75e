"""A process's state, and the names that its formulas may use: X, dB, and those of fields and landmarks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import Span, fault
from hsidsl.model.formula import Formula, Value, t
from hsidsl.model.lists import leaves, rank, shape_of
from hsidsl.model.space import Space
from hsidsl.model.term import Term

X, DT, DB, LAPLACIAN, DISTANCE, IDENTITY, MEAN = sympy.symbols(
    "X dt dB Δ(X) distances(X) identity mean(X)", real=True
)
COORDINATES = sympy.symbols("x y z", real=True)
MOST_COORDINATES, MOST_LANDMARKS, MOST_POINTS = 64, 64, 4096


def described(shape: tuple[int, ...]) -> str:
    if shape == (1,):
        return "a list of 1"
    return f"{' × '.join(map(str, shape))} numbers" if shape else "one number"


def numbered_like(shape: tuple[int, ...], name: str, index: tuple[int, ...] = ()) -> Value:
    """A symbol for each number of this shape, in nested lists."""
    if len(index) < len(shape):
        return [numbered_like(shape, name, (*index, i)) for i in range(shape[len(index)])]
    return sympy.Symbol(f"{name}[{', '.join(map(str, index))}]" if index else name, real=True)


@dataclass(frozen=True)
class State:
    """A vector's coordinates each have a symbol. In a field or among landmarks, X stands for any entry."""

    layout: Literal["vector", "landmarks", "field"]
    shape: tuple[int, ...]
    start: Value  # numbers, or for a field a formula in the coordinates
    profile: Formula | None = None  # a field's `X0`, as written

    @classmethod
    def read(cls, term: Term, space: Space | None) -> "State":
        if space:
            formula = profile(term, space)
            return replace(cls.on(space, term.span), start=formula.expr, profile=formula)
        start = constant(term)
        layout: Literal["vector", "landmarks"] = "landmarks" if rank(start) == 2 else "vector"
        shape = shape_of(start)
        if shape and shape[0] > MOST_COORDINATES or math.prod(shape) > 3 * MOST_LANDMARKS:
            raise limits.exceeded("X0 has too many coordinates or landmarks", MOST_COORDINATES, term.span)
        return cls(layout, shape, start)

    @classmethod
    def on(cls, space: Space, span: Span) -> "State":
        """A field that starts from 0."""
        shape = tuple(axis.size for axis in space.axes)
        if math.prod(shape) > MOST_POINTS:
            raise limits.exceeded("the grid has too many points for a process", MOST_POINTS, span)
        return cls("field", shape, sympy.S.Zero)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def entries(self) -> Value:
        """A symbol for each number in the state, nested like it."""
        return numbered_like(self.shape, "X")

    @property
    def symbols(self) -> Value:
        """X in the equation."""
        return self.entries if self.layout == "vector" else X

    def noises(self, count: int | None) -> Value:
        """dB in the equation."""
        if count is None and (self.layout != "vector" or not self.shape):
            return DB
        return [sympy.Symbol(f"dB[{i}]", real=True) for i in range(count or self.size)]

    def names(self, noises: int | None) -> dict[str, Value]:
        """The built-in names of `dX`."""
        names = {"X": self.symbols, "t": t, "dt": DT, "dB": self.noises(noises), "dW": self.noises(noises)}
        if self.layout == "landmarks":
            names |= {"distances": _of_state("distances", DISTANCE), "identity": IDENTITY}
        if self.layout == "field":
            names |= {"Delta": _of_state("Δ", LAPLACIAN), "DeltaX": LAPLACIAN, **_axes(len(self.shape))}
        return names


def constant(term: Term, sizes: tuple[float, float] = limits.FLOAT32) -> Value:
    """A number, a list of them, or landmarks such as `circle(12, 1.5)`."""
    value = term.formula({"circle": _circle}).expr
    for number in leaves(value):
        if not (number.is_Rational or number.evalf().is_Float):
            raise fault("value", f"`{term.span.text[:40]}` must be real", term.span)
        term.held(number, sizes)
    return value


def profile(term: Term, space: Space) -> Formula:
    """A function of the coordinates."""
    return term.function(None, _axes(space.dimension))


def _axes(dimension: int) -> dict[str, Expr]:
    return {symbol.name: symbol for symbol in COORDINATES[:dimension]}


def _of_state(name: str, symbol: Expr) -> Callable[[list[Value], Span], Expr]:
    def apply(arguments: list[Value], span: Span) -> Expr:
        if arguments != [X]:
            raise fault("type", f"`{name}` applies to the state alone", span, f"write {name}(X)")
        return symbol

    return apply


def _circle(arguments: list[Value], span: Span) -> Value:
    if len(arguments) != 2 or rank(arguments) > 1 or rank(arguments[1]) or not arguments[0].is_Integer:
        raise fault("type", "`circle` takes a whole number of landmarks and a radius", span)
    count, radius = arguments
    if not 2 <= count <= MOST_LANDMARKS:
        raise fault("limit", f"a circle has 2 to {MOST_LANDMARKS} landmarks", span)
    angles = [2 * math.pi * i / int(count) for i in range(count)]
    return [[radius * sympy.Rational(f"{wave(a):.12f}") for wave in (math.cos, math.sin)] for a in angles]
