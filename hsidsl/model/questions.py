"""The `quantity` and `condition` blocks of a bridge: what to ask of it once it is trained."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import sympy
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from hsidsl import limits
from hsidsl.diagnostics import Span, SpecError, fault
from hsidsl.model import arrays, coupling, field_words
from hsidsl.model.arrays import NUMBER, Array, Shape, extent_of
from hsidsl.model.bridge import Bridge
from hsidsl.model.coupling import Coupling, Problem
from hsidsl.model.evaluate import Constructed, Refused
from hsidsl.model.formula import Formula, Value
from hsidsl.model.lists import leaves, shape_of
from hsidsl.model.named_spaces import is_named, is_scalar, space_of, spaces_in_use
from hsidsl.model.program import Program, program_of
from hsidsl.model.schema import Block, construct, listed
from hsidsl.model.scope import Scope
from hsidsl.model.space import Space
from hsidsl.model.state import constant, described
from hsidsl.model.term import Term
from hsidsl.syntax import tree

ENDS = ("x0", "x1")
# What an output already holds, as arrays or as axes.
_OUTPUTS = {"samples", "mean", "std", "refused", "reason", "case", "draw", "step", "channel", "time", *"xyz"}
_OUTPUTS |= {"point", "cell"}
_OUTPUTS |= {"file", "allow_pickle"}  # which NumPy's `savez` takes for its own arguments


class _Ends:
    """x0 and x1, and the fields in them."""

    def __init__(self, pairs: Coupling, program: Program) -> None:
        self.pairs, self.program = pairs, program
        self.named = spaces_in_use(program) if is_named(program) else []
        # A field that both ends hold, as in a time series or under `observe`, stands for x1's.
        self.fields = {"x1": pairs.x1} | ({"x0": pairs.source_fields} if pairs.source_fields else {})

    def formula(self, term: Term) -> Formula:
        """Among named spaces, the coordinates are those of the one space that the formula's fields are on."""
        found, faults = [], []
        spaces: Sequence[Space | None] = self.named or self.program.all(Space)
        for space in spaces or [None]:
            try:
                formula = term.formula(self.names(space))
            except SpecError as error:
                faults.append(error)
                continue
            steps = [step for item in leaves(formula.expr) for step in arrays.steps_of(item)]
            if len(self.named) < 2 or not any(step.operation == "coordinate" for step in steps):
                return formula
            read = {step.extent.space for step in steps if step.operation in ("end", "field")}
            found += [formula] if space and space.name in read else []
        if len(found) == 1:
            return found[0]
        if faults and not found:
            raise min(faults, key=lambda error: "this combines a field on" in error.diagnostics[0].message)
        cure = "multiply them by a field, which shows the space, as in integral(x*u)"
        raise fault("type", "these coordinates could be those of several spaces", term.span, cure)

    def names(self, space: Space | None) -> dict[str, Value]:
        ends: dict[str, Value] = {end: self._end(end) for end in self.fields}
        for end in filter(self._is_mixed, self.fields):
            ends[end] = Refused(
                f"the fields of {end} are on several spaces: name one, as in u = field(…), and use that"
            )
        noise = Refused("x0 is Gaussian noise here, so a formula cannot read it")
        return field_words.names(space, self.named) | {"x0": noise, "field": Constructed(self._member)} | ends

    def refuse_slopes_of_angles(self, formula: Formula, span: Span) -> None:
        for step in (step for item in leaves(formula.expr) for step in arrays.steps_of(item)):
            if step.operation in ("derivative", "laplacian", "outflow") and self._has_angle(step.operands[0]):
                cure = "differentiate its `sin` and `cos`"
                raise fault("value", "an angle jumps at each full turn, so it has no derivative", span, cure)

    def _has_angle(self, value: sympy.Expr) -> bool:
        if not isinstance(value, Array) or value.operation not in ("end", "field"):
            return False
        end, picked = (value, None) if value.operation == "end" else (value.operands[0], value.settings[0])
        fields = enumerate(self.fields[end.settings[0]])
        return any(isinstance(f.period, float) and picked in (None, place, f.key) for place, f in fields)

    def _end(self, end: str) -> Array:
        extents = [self._extent(field) for field in self.fields[end]]
        counts = [extent.channels for extent in extents]
        channels = sum(filter(None, counts)) if all(counts) else None
        spatial = NUMBER if self._is_mixed(end) else max(extents, key=lambda extent: extent.whole)
        return Array("end", replace(spatial, channels=channels), settings=(end,))

    def _is_mixed(self, end: str) -> bool:
        return len({self._extent(field).space for field in self.fields[end]} - {None}) > 1

    def _extent(self, field: coupling.Field) -> Shape:
        single = isinstance(field.data or self.pairs.data, Problem) and not field.axes
        space = None if is_scalar(field) else space_of(field, self.program)
        return field_words.whole_field(space, 1 if single else None, bool(self.named))

    def _member(self, call: tree.Call, scope: Scope) -> Array:
        wanted = construct(Term(call, scope), {"field": coupling.Field})
        members = [(end, i, field) for end, fields in self.fields.items() for i, field in enumerate(fields)]
        same_key = [member for member in members if member[2].key == wanted.key]
        stated = wanted.model_fields_set - {"origin", "data"}
        found = [member for member in same_key if member[2].span == wanted.span] or [
            member for member in same_key if all(getattr(member[2], k) == getattr(wanted, k) for k in stated)
        ]
        if not found:
            message = "this field is in neither x0 nor x1, so a draw says nothing of it"
            raise fault("value", message, call.span, "add it to the coupling, which needs a new training")
        end, place, field = found[0]
        if len(self.fields[end]) == 1:
            return self._end(end)
        alone = [other.key for other in self.fields[end]].count(field.key) == 1
        return Array("field", self._extent(field), self._end(end), settings=(field.key if alone else place,))


def degrees(formula: Formula) -> dict[str, float]:
    """In each end that the formula depends on. It is affine in one of degree 1, with the other held fixed."""
    ends = [array for array in arrays.steps_of(formula.expr) if array.operation == "end"]
    found = {end.settings[0]: field_words.degree(formula.expr, end) for end in ends}
    return {end: found[end] for end in ENDS if end in found}


def _over_fields(term: Term, info: ValidationInfo) -> Formula:
    program = program_of(info)
    pairs = program.one(Coupling)
    if Coupling.kind not in program.declared:
        raise fault("missing_block", "this needs a `coupling`", term.span, f"add {Coupling.example()}")
    if not pairs or len(program.all(Space)) < len(program.names[Space.kind]):
        raise SpecError  # its own fault is reported
    term.followed()  # refuses ∝
    formula = (ends := _Ends(pairs, program)).formula(term)
    for item in leaves(formula.expr):
        parts = [item, *(operand for step in arrays.steps_of(item) for operand in step.operands)]
        unreal = any(part.has(sympy.nan, sympy.zoo) for part in parts)  # which the checker names
        if not (unreal or any(degrees(replace(formula, expr=item)).values())):
            what = "each item of this list" if isinstance(formula.expr, list) else "this"
            raise fault("value", f"{what} must depend on x0, x1 or one of their fields", term.span)
    ends.refuse_slopes_of_angles(formula, term.span)
    exact, named = (arrays.packed(value, term.span) for value in (formula.expr, formula.named))
    return replace(formula, expr=exact, named=named)


OverFields = Annotated[Formula, PlainValidator(_over_fields)]


def _thresholds(term: Term) -> tuple[float, ...]:
    if not term.items():
        raise term.expected("at least one threshold")
    return listed(Term.real)(term)


Thresholds = Annotated[tuple[float, ...], BeforeValidator(_thresholds)]


class Quantity(Block):
    """A number, or an array, to compute for every draw of a bridge. It needs no training."""

    kind, family, several = "quantity", "bridge", True

    formula: OverFields = Field(alias="Q", description="A formula over fields, such as `max(x1)`.")
    above: Thresholds | None = Field(
        None, description="Thresholds: the output has the probability that `Q` exceeds each."
    )
    below: Thresholds | None = Field(
        None, description="Likewise, that `Q` is under each. With both, that it lies between."
    )

    @model_validator(mode="after")
    def _whole(self, info: ValidationInfo) -> Self:
        if self.name in _OUTPUTS or self.name.endswith(("_probability", "_threshold")):
            raise fault("duplicate", f"outputs already use the name `{self.name}`", self.span, "rename it")
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,47}", self.name):
            message = "a quantity's name goes into files, so it is up to 48 plain letters, digits and `_`"
            raise fault("value", message, self.span, "start it with a letter")
        if self.above and self.below:
            if len(self.above) != len(self.below):
                message = "`above` and `below` together are the ends of ranges, so they must be equally long"
                raise fault("value", message, self.span_of("below"))
            if any(low >= high for low, high in zip(self.above, self.below, strict=True)):
                cure = "for the chance of lying outside, swap them and take it from 1"
                raise fault("value", "nothing is both above and below these", self.span_of("below"), cure)
        return self


def _shaped_like_y(term: Term, info: ValidationInfo) -> Value:
    if "observation" not in info.data:
        raise SpecError
    fixed = Refused("this takes fixed numbers. For a formula, subtract it in `Y`, and write given = 0")
    term.formula(dict.fromkeys([*field_words.AXES, *ENDS], fixed))
    value, extent = constant(term, limits.FLOAT64), extent_of(info.data["observation"].expr)
    found, count = shape_of(value), len(extent.axes)
    channels = found[count:] or (1,)
    if found and (found[:count] != extent.axes or channels != (extent.channels or channels[0],)):
        raise fault("type", f"this has {described(found)}, and `Y` has {extent}", term.span)
    return value


def _noise(term: Term, info: ValidationInfo) -> Value:
    value = _shaped_like_y(term, info)
    if any(deviation < 0 for deviation in leaves(value)):
        raise term.expected("a standard deviation of 0 or more")
    return value


def wanted_ends(program: Program) -> dict[str, str]:
    """The end that each bridge draws."""
    return {bridge.name: "x1" if bridge.given == "x0" else "x0" for bridge in program.all(Bridge)}


class FieldCondition(Block):
    """On a bridge: new readings or a constraint, to draw given. It needs no training."""

    kind, family, several = "condition", "bridge", True

    observation: OverFields = Field(
        alias="Y", description="A formula over fields, such as `at(x1, [[0.2, 0.3]])` or `mean(x1)`."
    )
    noise: Annotated[Any, PlainValidator(_noise)] = Field(
        None,
        description="The standard deviation of Gaussian noise on `Y`: one for all its numbers, or a list. "
        "With none, every draw meets the condition.",
    )
    given: Annotated[Any, PlainValidator(_shaped_like_y)] = Field(
        None, description="The value of `Y` in every case: one for all its numbers, or a list."
    )

    @model_validator(mode="after")
    def _whole(self, info: ValidationInfo) -> Self:
        span, wanted = self.span_of("Y"), set(wanted_ends(program_of(info)).values())
        if wanted and not any(degrees(self.observation).get(end) for end in wanted):
            message = f"`Y` does not depend on {wanted.pop()}, which is what the bridge draws"
            raise fault("value", message, span, "what it is given goes in its input")
        ends = (array for array in arrays.steps_of(self.observation.expr) if array.operation == "end")
        field_words.refuse_steps(
            self.observation.expr, [end for end in ends if end.settings[0] in wanted], span
        )
        return self
