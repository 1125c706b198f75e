"""The `schedule`, `bridge` and `sampler` blocks."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, model_validator

from hsidsl.diagnostics import Span, fault
from hsidsl.model.arithmetic import guarded, substitute
from hsidsl.model.formula import Formula, Value, t
from hsidsl.model.integrals import integral, normalised
from hsidsl.model.program import program_of
from hsidsl.model.schema import Block, Count, Word
from hsidsl.model.scope import DEFAULTS
from hsidsl.model.term import Term
from hsidsl.solvers import ORDERS, Solver


def _coefficient(term: Term, supplied: Mapping[str, Value] | None = None) -> Formula:
    formula = term.function(t, supplied)
    return formula.scaled(normalised(formula.expr, t, formula.span)) if formula.proportional else formula


Coefficient = Annotated[Formula, PlainValidator(lambda term: _coefficient(term))]


class Schedule(Block):
    """The interpolant x_t = α(t) x0 + β(t) x1 + γ(t) z."""

    kind, family, built_in = "schedule", "bridge", "schedule"
    defaults = "α(t) = 1 - t, β(t) = t, γ(t) = sqrt(0.01*t*(1 - t))"

    alpha: Coefficient = Field(description="The source's weight, from 1 to 0.")
    beta: Coefficient = Field(description="The target's weight, from 0 to 1.")
    gamma: Coefficient = Field(description="The noise's weight: 0 at both ends, and positive between.")

    def reversed(self) -> "Schedule":
        """The same path from x1 to x0."""
        ends = {"alpha": self.beta, "beta": self.alpha, "gamma": self.gamma}
        return self.model_copy(update={key: formula.reflected() for key, formula in ends.items()})


class Bridge(Block):
    """A direction to learn. Declaring one drops the built-in `forward`."""

    kind, family, several, built_in = "bridge", "bridge", True, "forward"

    given: Annotated[Literal["x0", "x1"], Word] = Field(
        "x0", description="The end that is known: `x0` or `x1`."
    )
    type: Annotated[Literal["conditional", "marginal"], Word] = Field(
        "conditional",
        description="`conditional` samples the other end given this one; `marginal` only carries law to law.",
    )

    def oriented(self, schedule: Schedule) -> Schedule:
        return schedule.reversed() if self.given == "x1" else schedule


def _epsilon(term: Term, schedule: Schedule | None) -> Formula:
    """A number, or a function of the bridge's own time, which may use the schedule as that bridge runs it."""
    if not (term.binding and term.binding.parameters):
        term.followed()  # refuses ε ∝
        return term.function(None)

    def apply(formula: Formula, arguments: list[Value], span: Span) -> Value:
        if len(arguments) != 1 or isinstance(arguments[0], list):
            raise fault("type", "this takes one number", span)
        return guarded(substitute(formula.expr, {t: arguments[0]}), span)

    keys = ("alpha", "beta", "gamma") if schedule else ()
    return _coefficient(term, {key: partial(apply, getattr(schedule, key)) for key in keys})


def _rate(term: Term) -> Formula | Literal["auto"]:
    if term.word(["auto"]):
        return "auto"
    formula = term.function(t)
    total = None if formula.proportional else integral(formula.expr, t)
    if total is not None and abs(total - 1) > 1e-9:
        message = f"θ must run from 0 to 1, but this rate integrates to {total.evalf(4)}"
        raise fault("value", message, formula.span, "write `∝` (or `propto`) in place of `=`")
    return formula


def _schedule(info: ValidationInfo) -> Schedule | None:
    return program_of(info).one(Schedule)


class Sampler(Block):
    """A way to draw from every bridge. Declaring one drops the built-in `ensemble`."""

    kind, family, several, built_in = "sampler", "bridge", True, "ensemble"
    defaults = "ε = 0"

    epsilon: Annotated[Formula, PlainValidator(lambda term, info: _epsilon(term, _schedule(info)))] = Field(
        description="The diffusion coefficient, a number or `ε(t)`: 0 gives the ODE, and more gives an SDE. "
        "If it is left out, the exponential solver raises it where the posterior is far from Gaussian."
    )
    rate: Annotated[Formula | Literal["auto"], PlainValidator(_rate)] | None = Field(
        None,
        alias="theta'",
        description="The time change's rate: `θ'(t) ∝ …`, or `θ' = auto`, which derives one from γ. "
        "The default is `auto`. The exponential solver needs none, and spaces its steps by noise level.",
    )
    solver: Annotated[Solver, Word] = Field(
        "exponential",
        description=f"One of {', '.join(f'`{name}`' for name in ORDERS)}. The first is exact in the noise.",
    )
    steps: Count | None = Field(
        None, description="The solver's steps. By default there are enough for this ε and γ."
    )
    start: Annotated[Literal["noise", "zero"], Word] | None = Field(
        None,
        description="`noise` makes an ODE a true sampler, and `zero` a point estimate. "
        "By default `noise` for `exponential`, for `ε(t)` and for a marginal bridge in the product space, "
        "else `zero`.",
    )

    _reverse_epsilon: Formula

    @model_validator(mode="after")
    def _both_ways(self, info: ValidationInfo) -> Self:
        schedule = _schedule(info) if self.varies else None
        term = self.origin.terms["epsilon"]
        self._reverse_epsilon = _epsilon(term, schedule.reversed()) if schedule else self.epsilon
        return self

    def epsilon_from(self, given: str) -> Formula:
        """On a bridge that is given this end."""
        return self._reverse_epsilon if given == "x1" else self.epsilon

    @property
    def varies(self) -> bool:
        return self.epsilon.variable is not None

    @property
    def chooses_epsilon(self) -> bool:
        left_out = self.epsilon.span.source.name == DEFAULTS
        return left_out and self.solver == "exponential" and self.start != "zero"

    @property
    def time_change(self) -> Formula | Literal["auto"] | None:
        return self.rate or (None if self.solver == "exponential" else "auto")

    def idle_keys(self) -> dict[str, str]:
        if self.rate and "solver" not in self.model_fields_set:
            return {"theta'": "the default solver, `exponential`, needs no time change; add `solver = em2`"}
        return {}
