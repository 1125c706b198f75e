"""The `condition` and `score` blocks: what to learn about a process."""

from collections import Counter
from itertools import compress
from typing import Annotated, Any, Literal, Self, get_args

import sympy
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from hsidsl.diagnostics import SpecError, fault
from hsidsl.model.formula import Formula, Value
from hsidsl.model.lists import leaves
from hsidsl.model.process import Process
from hsidsl.model.program import program_of
from hsidsl.model.readings import Readings, read_observation
from hsidsl.model.schema import Block, Number, Positive, Word
from hsidsl.model.space import Space
from hsidsl.model.state import constant, described, profile, shape_of
from hsidsl.model.term import Term

s = sympy.Symbol("s", real=True)
MOST_SCORED = 16  # the score lemma inverts each step's Jacobian

Weight = Literal["learned", "window", "average", "optimal", "first", "last", "reparametrisation"]


def _process(info: ValidationInfo) -> Process:
    if not (process := program_of(info).one(Process)):
        raise SpecError  # its own fault is reported, or compiling asks for it
    return process


def _observation(term: Term, info: ValidationInfo) -> Readings:
    return read_observation(term, _process(info), program_of(info).one(Space))


def _shaped_like_y(term: Term, value: Value, info: ValidationInfo) -> Value:
    if "observation" not in info.data:
        raise SpecError
    found, wanted = shape_of(value), shape_of(info.data["observation"].expr)
    if found != wanted:
        raise fault("type", f"this has {described(found)}, and `Y` has {described(wanted)}", term.span)
    return value


def _given(term: Term, info: ValidationInfo) -> Formula | Value:
    """Numbers, or for a whole field a formula in the coordinates."""
    process, observation = _process(info), info.data.get("observation")
    whole = observation and observation.expr == process.state.entries
    if whole and (space := program_of(info).one(Space)) and not term.is_list():
        return profile(term, space)
    return _shaped_like_y(term, constant(term), info)


def _noise(term: Term, info: ValidationInfo) -> Value:
    value = constant(term)
    if any(deviation < 0 for deviation in leaves(value)):
        raise term.expected("a standard deviation of 0 or more")
    return _shaped_like_y(term, value, info) if isinstance(value, list) else value


def _threshold(term: Term, info: ValidationInfo) -> Value:
    value = constant(term)
    return _shaped_like_y(term, value, info) if isinstance(value, list) else value


def _beta(term: Term, info: ValidationInfo) -> Formula:
    process = _process(info)
    formula = term.formula({"T": process.horizon}, s)
    if (shape := shape_of(formula.expr)) not in ((), (process.state.size,)):
        message = f"β has {described(shape)}; give one, or one for each of {process.state.size} coordinates"
        raise fault("type", message, term.span)
    return formula


def _spelt(term: Term) -> str:
    return "reparametrisation" if term.word(["reparametrization"]) else term.choice(get_args(Weight))


class Condition(Block):
    """An observation of the process, or an event, and how to learn the paths that lead to it."""

    kind, family, several = "condition", "process", True
    defaults = "Y = X(T)"
    alternatives = (("weight", "beta"), ("window", "beta"))

    observation: Annotated[Readings, PlainValidator(_observation)] = Field(
        alias="Y",
        description="Functions of the state at one time or several, such as `mean(X(T))` or "
        "`[X(0.5), X(T)[0]]`. In an event, `X(t)` is the state at any step.",
    )
    noise: Annotated[Any, PlainValidator(_noise)] = Field(
        None,
        description="The standard deviation of Gaussian noise on `Y`: one for all its numbers, or a list.",
    )
    given: Annotated[Any, PlainValidator(_given)] = Field(
        None, description="The value of `Y` to train for. Without it, one training serves every value."
    )
    above: Annotated[Any, PlainValidator(_threshold)] = Field(
        None, description="The event that every number of `Y` is above this: one value, or a list."
    )
    below: Annotated[Any, PlainValidator(_threshold)] = Field(
        None, description="The event that every number of `Y` is below this. With `above`, it lies between."
    )
    weight: Annotated[Weight, BeforeValidator(_spelt)] = Field(
        "learned", description="Which part of the future noise the network predicts."
    )
    beta: Annotated[Formula, PlainValidator(_beta)] | None = Field(
        None, description="`β(s) ∝ …` in place of a named weight: one formula, or one for each coordinate."
    )
    window: Positive | None = Field(
        None,
        description="How far `window` looks ahead, and `learned` at first. The drift sets the default.",
    )
    method: Annotated[Literal["guided", "reference"], Word] = Field(
        "guided",
        description="`guided` trains on steered, weighted paths; `reference` is the slides' Algorithm 1.",
    )
    min_ess: Number = Field(
        0.05, ge=0, le=1, description="Sampling fails if the effective share of the paths is below this."
    )

    @model_validator(mode="after")
    def _whole(self, info: ValidationInfo) -> Self:
        process = _process(info)
        _refuse_idle_window(self, ("learned", "window"))
        self._check_event()
        times = self.observation.times
        if max(Counter(compress(times, self.exact)).values(), default=0) > process.state.size:
            message = "`Y` has more exact numbers than the state, so it has no density"
            raise fault("value", message, self.span_of("Y"), "observe fewer, or add `noise`")
        if self.method == "reference" and (self.event or process.parameters or {*times} != {process.horizon}):
            message = "Algorithm 1 conditions on a value at `T`, with no event, other time or parameter"
            raise fault("value", message, self.span_of("method"), "use method = guided")
        return self

    @property
    def event(self) -> bool:
        return self.above is not None or self.below is not None

    @property
    def exact(self) -> list[bool]:
        """Which numbers of Y need a density."""
        return [noise == 0 and not self.event for noise in _each(self.noise or 0, self.observation)]

    def _check_event(self) -> None:
        if self.observation.any_time and not self.event:
            message = "X(t) asks for an event at any time, so it needs `above` or `below`"
            raise fault("missing_key", message, self.span_of("Y"), "to observe the end, write X(T)")
        for key in ("given", "noise") if self.event else ():
            if getattr(self, key) is not None:
                raise fault("value", f"an event, with `above` or `below`, has no `{key}`", self.span_of(key))
        if self.above is not None and self.below is not None:
            pairs = zip(_each(self.above, self.observation), _each(self.below, self.observation), strict=True)
            if not all(low < high for low, high in pairs):
                message = "no value is both above `above` and below `below`"
                cure = "for leaving a band, write Y = abs(…) and `above` alone"
                raise fault("value", message, self.span_of("below"), cure)


def _each(value: Value, observation: Readings) -> list[sympy.Expr]:
    return leaves(value) if isinstance(value, list) else [value] * len(observation.times)


class Score(Block):
    """Learns ∇log p_t, the score of the unconditioned process at every time."""

    kind, family, several = "score", "process", True

    weight: Annotated[Literal["window", "average"], Word] = Field(
        "window", description="Which part of the past noise the network predicts."
    )
    window: Positive | None = Field(
        None, description="The time that `window` looks back. The drift sets the default."
    )

    @model_validator(mode="after")
    def _whole(self, info: ValidationInfo) -> Self:
        process = _process(info)
        _refuse_idle_window(self, ("window",))
        if process.bridge or process.manifold != "flat" or process.state.size > MOST_SCORED:
            message = (
                f"a `score` needs an equation `dX` in flat space, with at most {MOST_SCORED} coordinates"
            )
            raise fault("value", message, self.span)
        if process.parameters:
            raise fault("value", "a `score` needs an equation with no `parameter`", self.span)
        if any(condition.name == self.name for condition in program_of(info).all(Condition)):
            raise fault("duplicate", f"a condition is also called `{self.name}`", self.span)
        return self


def _refuse_idle_window(block: Condition | Score, users: tuple[str, ...]) -> None:
    if block.window and block.weight not in users:
        raise fault("value", f"`window` has no effect with weight = {block.weight}", block.span_of("window"))
