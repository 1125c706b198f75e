"""The base of every block kind and constructor, and the types of their keys.

A schema's keys arrive as `Term`s. Each key's type reads its term, and pydantic gathers every fault.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator
from pydantic.fields import FieldInfo

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Label, Source, Span, SpecError, closest, fault, suggestion
from hsidsl.model.formula import Formula
from hsidsl.model.scope import DEFAULTS
from hsidsl.model.term import Term
from hsidsl.syntax import parse, tree

T = TypeVar("T")


@dataclass(frozen=True)
class Origin:
    name: str
    span: Span
    terms: Mapping[str, Term]
    declared: bool = True


class Word:
    """Marks a `Literal` key as written in bare words: `Annotated[Literal["x0", "x1"], Word]`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, literal: Any, handler: pydantic.GetCoreSchemaHandler) -> Any:
        read = BeforeValidator(lambda term: term.choice(get_args(literal)))
        return read.__get_pydantic_core_schema__(literal, handler)


def listed(read: Callable[[Term], T], length: int | None = None) -> Callable[[Term], tuple[T, ...]]:
    def read_all(term: Term) -> tuple[T, ...]:
        items = term.items()
        if length is not None and len(items) != length:
            raise term.expected(f"a list of {length}")
        return each(read, items)

    return read_all


def words(*choices: str) -> BeforeValidator:
    """One word or a list of them."""
    read_all = listed(lambda item: item.choice(choices))
    return BeforeValidator(lambda term: (term.choice(choices),) if term.word(choices) else read_all(term))


def each(read: Callable[[Term], T], terms: Sequence[Term]) -> tuple[T, ...]:
    values = []
    faults: list[Diagnostic] = []
    for term in terms:
        try:
            values.append(read(term))
        except SpecError as error:
            faults += error.diagnostics
            if len(faults) >= 10:
                break
    if faults:
        raise SpecError(*faults)
    return tuple(values)


def count(term: Term) -> int:
    if (value := term.integer()) < 1:
        raise term.expected("a whole number above 0")
    return value


def _rule_name(term: Term) -> str:
    return term.node.id if isinstance(term.node, tree.Name) else term.text()


Whole = Annotated[int, BeforeValidator(Term.integer), Field(ge=0)]
Count = Annotated[int, BeforeValidator(count)]
Counts = Annotated[tuple[int, ...], BeforeValidator(listed(count))]
Number = Annotated[float, BeforeValidator(Term.real)]
Positive = Annotated[float, BeforeValidator(lambda term: float(term.number(limits.FLOAT32))), Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Flag = Annotated[bool, BeforeValidator(Term.flag)]
Text = Annotated[str, BeforeValidator(Term.text)]


class Schema(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = ()  # keys that replace each other

    origin: Annotated[Origin, PlainValidator(lambda origin: origin)] = Field(repr=False)

    @classmethod
    @cache
    def keys(cls) -> dict[str, FieldInfo]:
        return {info.alias or name: info for name, info in cls.model_fields.items() if name != "origin"}

    @classmethod
    def read(cls, origin: Origin, context: Any = None) -> Self:
        keys = cls.keys()
        what = origin.span.text.partition("(")[0]
        known = {key: term for key, term in origin.terms.items() if key in keys}
        faults = [_unknown_key(term, what, keys) for key, term in origin.terms.items() if key not in keys]
        for group in cls.alternatives:
            if len(present := [key for key in known if key in group]) > 1:
                first, second = (_whole(known[key]) for key in present[:2])
                message = f"`{present[0]}` and `{present[1]}` are alternatives"
                faults.append(Diagnostic("value", message, second, related=(Label(first, "keep only one"),)))
        try:
            schema = cls.model_validate({**known, "origin": origin}, context=context)
        except pydantic.ValidationError as errors:
            for error in errors.errors(include_url=False):
                key, cause = str(error["loc"][0]) if error["loc"] else "", error.get("ctx", {}).get("error")
                if isinstance(cause, SpecError):
                    faults += cause.diagnostics
                elif error["type"] == "missing":
                    cure = keys[key].description or ""
                    faults.append(
                        Diagnostic("missing_key", f"`{what}` needs `{key}`", origin.span, help=cure)
                    )
                else:
                    message = error["msg"].replace("Input", f"`{key}`", 1)
                    faults.append(Diagnostic("value", message, known[key].span if key else origin.span))
            raise SpecError(*faults) from None
        if faults:
            raise SpecError(*faults)
        return schema

    @property
    def span(self) -> Span:
        return self.origin.span

    def span_of(self, key: str) -> Span:
        """The key's whole binding, or the header if the key is left out."""
        return _whole(self.origin.terms[key]) if key in self.origin.terms else self.span


class Constructor(Schema):
    """A call such as `field("pressure", stride = 2)`."""

    positional: ClassVar[str]  # the key that needs no name
    variadic: ClassVar[bool] = False  # whether several such values make a list


C = TypeVar("C", bound=Constructor)


def called(term: Term) -> str | None:
    node = term.followed().node
    return node.function.id if isinstance(node, tree.Call) else None


def construct(term: Term, constructors: Mapping[str, type[C]]) -> C:
    term = term.followed()
    call = term.node
    if isinstance(call, tree.Name) and call.id in constructors:
        call = tree.Call(call.span, call, (), ())
    if not (isinstance(call, tree.Call) and call.function.id in constructors):
        close = closest(call.function.id, constructors) if isinstance(call, tree.Call) else ""
        forms = " or ".join(f"`{name}(…)`" for name in constructors)
        raise term.expected(forms, close)
    schema, terms = constructors[call.function.id], {}
    if len(call.arguments) == 1:
        terms[schema.positional] = term.within(call.arguments[0])
    elif call.arguments and schema.variadic:
        span = call.arguments[0].span.to(call.arguments[-1].span)
        terms[schema.positional] = term.within(tree.Items(span, call.arguments))
    elif call.arguments:
        raise fault("type", "this value needs a key", call.arguments[-1].span, suggestion("", schema.keys()))
    for keyword in call.keywords:
        if keyword.name.id in terms:
            raise fault("duplicate", f"`{keyword.name.span.text}` is given twice", keyword.span)
        terms[keyword.name.id] = Term(keyword.value, term.scope, keyword)
    return schema.read(Origin(call.function.id, call.span, terms))


class Block(Schema):
    kind: ClassVar[str]
    family: ClassVar[str | None] = None  # the kind of program that it belongs to; None for any
    several: ClassVar[bool] = False  # whether a spec may have more than one
    built_in: ClassVar[str | None] = None  # the name of the one that exists when the spec declares none
    defaults: ClassVar[str] = ""  # bindings, merged under the spec's

    allow: Annotated[tuple[str, ...], BeforeValidator(listed(_rule_name))] = Field(
        (), description="Rules to waive for this block. The manifest and the report record each waiver."
    )
    enabled: Flag = Field(True, description="`false` drops the block, such as one from a base file.")
    default: Flag = Field(False, description="Among several, commands use this one; else the first declared.")

    @classmethod
    @cache
    def default_bindings(cls) -> dict[str, tree.Binding]:
        statements = parse(Source(DEFAULTS, cls.defaults))
        return {each.name.id: each for each in statements if isinstance(each, tree.Binding)}

    @classmethod
    def example(cls) -> str:
        """The shortest block of this kind."""
        needed = [
            key
            for key, info in cls.keys().items()
            if info.is_required() and key not in cls.default_bindings()
        ]
        return f"`{cls.kind} {{ {', '.join(f'{key} = …' for key in needed)} }}`"

    def formulas(self) -> list[Formula]:
        return [value for _, value in self if isinstance(value, Formula)]

    def idle_keys(self) -> dict[str, str]:
        """The keys that are set but have no effect, each with the reason."""
        return {}

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def declared(self) -> bool:
        return self.origin.declared

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.name}" if self.several and self.name != self.kind else self.kind


def _whole(term: Term) -> Span:
    return term.binding.span if term.binding else term.span


def _unknown_key(term: Term, what: str, keys: Mapping[str, FieldInfo]) -> Diagnostic:
    assert term.binding
    name = term.binding.name
    cure = closest(name.id, keys) or f"{suggestion(name.id, keys)}; names of your own go at the top level"
    return Diagnostic("unknown_key", f"`{what}` has no key `{name.span.text}`", name.span, help=cure)
