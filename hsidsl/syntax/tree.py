"""The syntax tree. Names are in their ASCII spelling; spans keep the user's."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from hsidsl.diagnostics import Span


@dataclass(frozen=True, eq=False)
class Node:
    span: Span

    def walk(self) -> Iterator["Node"]:
        pending: list[object] = [self]
        while pending:
            match pending.pop():
                case Node() as node:
                    yield node
                    pending.extend(vars(node).values())
                case tuple() as nodes:
                    pending.extend(nodes)


@dataclass(frozen=True, eq=False)
class Number(Node):
    value: Fraction


@dataclass(frozen=True, eq=False)
class Text(Node):
    value: str


@dataclass(frozen=True, eq=False)
class Name(Node):
    id: str


@dataclass(frozen=True, eq=False)
class Items(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Index(Node):
    items: Node
    subscripts: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Slice(Node):
    start: Node | None
    stop: Node | None


@dataclass(frozen=True, eq=False)
class Negation(Node):
    operand: Node


@dataclass(frozen=True, eq=False)
class Power(Node):
    base: Node
    exponent: Node


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """`a + b - c` or `a * b / c`, kept flat so that a long sum is not a deep tree."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Binding(Node):
    name: Name
    parameters: tuple[Name, ...]
    proportional: bool
    value: Node


@dataclass(frozen=True, eq=False)
class Call(Node):
    function: Name
    arguments: tuple[Node, ...]
    keywords: tuple[Binding, ...]


@dataclass(frozen=True, eq=False)
class Section(Node):
    """A block as written. Its span is that of its header."""

    kind: Name
    name: Name | None
    parent: Name | None
    bindings: tuple[Binding, ...]


@dataclass(frozen=True, eq=False)
class Base(Node):
    path: Text


@dataclass(frozen=True, eq=False)
class Setting(Node):
    """`--set sampler.ode.steps=10`."""

    target: tuple[Name, ...]
    binding: Binding


Statement = Base | Section | Binding
