"""The `process` block, whose equation is split into a drift and a diffusion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import sympy
from pydantic import Field, PlainValidator, ValidationInfo, model_validator
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import SpecError, fault
from hsidsl.model.arithmetic import by_differential
from hsidsl.model.arrays import arrays_in
from hsidsl.model.covariance import Covariance
from hsidsl.model.field_state import field_equation
from hsidsl.model.formula import Formula, Value
from hsidsl.model.lists import leaves
from hsidsl.model.parameters import Parameter, built_in, declared
from hsidsl.model.program import program_of
from hsidsl.model.schema import Block, Count, Word
from hsidsl.model.scope import DEFAULTS
from hsidsl.model.space import Exact, Space
from hsidsl.model.state import (
    DISTANCE,
    DT,
    IDENTITY,
    LAPLACIAN,
    MOST_COORDINATES,
    State,
    X,
    described,
    shape_of,
)
from hsidsl.model.term import Term

MOST_STEPS, MOST_PATH_NUMBERS = 20_000, limits.PATH_NUMBERS


@dataclass(frozen=True)
class Coefficients:
    """dX = b dt + σ dB, with one entry of b and one row of σ for each line of the equation."""

    drift: list[Expr]
    diffusion: list[list[Expr]]

    @property
    def diagonal(self) -> list[Expr] | None:
        """σ's diagonal, if each line has a noise of its own."""
        rows = self.diffusion
        coupled = any(entry != 0 for i, row in enumerate(rows) for j, entry in enumerate(row) if i != j)
        if coupled or len(rows) != len(rows[0]):
            return None
        return [row[i] for i, row in enumerate(rows)]

    @property
    def pairwise(self) -> bool:
        """Whether σ is a formula for each pair of landmarks."""
        return self.diffusion[0][0].has(DISTANCE, IDENTITY)


def _start(term: Term, info: ValidationInfo) -> State:
    return State.read(term, program_of(info).one(Space))


def _equation(term: Term, info: ValidationInfo) -> Formula:
    if "start" not in info.data or "noises" not in info.data:
        raise SpecError  # their own faults are reported
    if (state := info.data["start"]) is None:
        raise fault("missing_key", "`process` needs `X0`", term.span, "add the start, such as X0 = 0")
    if info.data["noises"] and state.layout != "vector":
        message = "a field or a set of landmarks has one noise for each of its numbers"
        raise fault("value", message, term.span, "remove `noises`")
    program = program_of(info)
    names = state.names(info.data["noises"]) | {"parameter": built_in(declared(program.scope))}
    formula = field_equation(term, space, names) if (space := program.one(Space)) else term.formula(names)
    found, wanted = shape_of(formula.expr), shape_of(state.symbols)
    if found != wanted:
        raise fault("type", f"`dX` has {described(found)}, and `X` has {described(wanted)}", term.span)
    return formula


Folder = Annotated[Path, PlainValidator(Term.path)]


class Process(Block):
    """A diffusion to condition. With a `space`, its state is a function, with the `covariance` as noise."""

    kind, family = "process", "process"
    defaults = "T = 1, steps = 100"
    alternatives = (("dX", "bridge"), ("X0", "bridge"))

    horizon: Exact = Field(alias="T", description="The time at which paths end.")
    steps: Count = Field(
        ge=2,
        le=MOST_STEPS,
        description="Euler–Maruyama steps from 0 to `T`. Left out, they are added until the density settles.",
    )
    noises: Count | None = Field(
        None, le=4 * MOST_COORDINATES, description="The length of `dB`, if it is not that of `X`."
    )
    manifold: Annotated[Literal["flat", "sphere"], Word] = Field(
        "flat", description="On the unit `sphere`, each step is projected and follows a great circle."
    )
    start: Annotated[State, PlainValidator(_start)] | None = Field(
        None,
        alias="X0",
        description="A number, a list, landmarks such as `circle(12, 1)`, or a function of `x`, `y`, `z`.",
    )
    equation: Annotated[Formula, PlainValidator(_equation)] | None = Field(
        None, alias="dX", description="The Itô equation, `… * dt + … * dB`, in `X` and `t`."
    )
    bridge: Folder | None = Field(
        None, description="In place of `dX`: the compiled folder of a bridge whose `x0` is `gaussian`."
    )
    run: Folder | None = Field(None, description="The run in which that bridge was trained.")

    _state: State
    _parameters: dict[sympy.Symbol, Parameter]

    @model_validator(mode="after")
    def _whole(self, info: ValidationInfo) -> Self:
        program = program_of(info)
        space, covariance = program.one(Space), program.one(Covariance)
        if self.bridge and not (space and self.run):
            cure = 'add run = "…" to the process, and the bridge\'s own `space` to the spec'
            raise fault("missing_key", "a trained bridge needs its `run` and a `space`", self.span, cure)
        if not (self.bridge or self.equation):
            raise fault("missing_key", "`process` needs `dX`", self.span, "add dX = … * dt + … * dB")
        for key in ("T", "steps"):
            if key in program.scope.top and self.span_of(key).source.name == DEFAULTS:
                message = f"the process has its own `{key}`, which this does not set"
                raise fault("value", message, program.scope.top[key].span, "move it into `process { }`")
        if self.run and not self.bridge:
            raise fault("value", "`run` goes with `bridge`, not with `dX`", self.span_of("run"))
        if covariance and covariance.declared and (self.bridge or not space):
            cause = "a trained bridge brings its own noise" if space else "the process has no `space`"
            raise fault("value", f"this `covariance` would have no effect: {cause}", covariance.span)
        if self.start:
            self._state = self.start
        elif space:
            self._state = State.on(space, space.span)
        if self.steps * self._state.size > MOST_PATH_NUMBERS:
            raise limits.exceeded(
                "steps times the state's size is too large", MOST_PATH_NUMBERS, self.span_of("steps")
            )
        used = sympy.Tuple(*leaves(self.equation.expr)).free_symbols if self.equation else set()
        self._parameters = {a: each for a, each in declared(program.scope).items() if a in used}
        self._check_layout(self.coefficients())
        return self

    def _check_layout(self, parts: Coefficients | None) -> None:
        state, span = self._state, self.span_of("dX")
        if self.manifold == "sphere":
            if state.layout != "vector" or state.size < 2 or abs(sum(x**2 for x in state.start) - 1) > 1e-6:
                message = "on the sphere, `X0` is a unit vector"
                raise fault("value", message, self.span_of("X0"), "write X0 = [0, 0, 1]")
            if parts and len(set(parts.diagonal or ())) != 1:
                message = "on the sphere, `dB` is multiplied by one number for all coordinates"
                raise fault("value", message, span)
        if not parts:
            return
        noise = parts.diffusion[0][0]
        if parts.drift[0].has(DISTANCE, IDENTITY) or (parts.pairwise and noise.has(X)):
            message = "`distances(X)` and `identity` make a matrix, which may only multiply `dB`"
            raise fault("type", message, span)
        if arrays_in(noise):
            raise fault("type", "a word over fields, such as `mean(X)`, belongs in the drift", span)
        if noise.has(LAPLACIAN):
            raise fault("type", "`Δ(X)` belongs in the drift", span, "shape the noise with a `covariance`")

    @property
    def state(self) -> State:
        return self._state

    @property
    def parameters(self) -> dict[sympy.Symbol, Parameter]:
        return self._parameters

    @property
    def refined(self) -> bool:
        """Whether the steps are left to the runtime, which takes at least `steps`."""
        return self.span_of("steps").source.name == DEFAULTS and not self.bridge

    @property
    def differentials(self) -> list[Expr]:
        return [DT, *leaves(self.state.noises(self.noises))]

    def coefficients(self, equation: Value = None) -> Coefficients | None:
        """b and σ of the equation, or of its form with named constants. None if it is not linear."""
        if not self.equation:
            return None
        differentials, rows = self.differentials, []
        for line in leaves(self.equation.expr if equation is None else equation):
            found = by_differential(line, frozenset(differentials))
            if found is None or found.get(sympy.S.One, 0) != 0:
                return None
            rows.append([found.get(differential, sympy.S.Zero) for differential in differentials])
        return Coefficients([row[0] for row in rows], [row[1:] for row in rows])
