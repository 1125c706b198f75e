"""Rules, what judging one finds, and the rule that every family shares: `defined`."""

import contextlib
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import sympy
from sympy import Expr

from hsidsl.checks.analysis import Function, NotReal, Undecided, Witness, budget, first, written
from hsidsl.checks.analysis.budget import STEPS
from hsidsl.diagnostics import Label, Span
from hsidsl.model import Block, Formula, Obligation, t

LONGEST_CURE = 100  # characters


@dataclass(frozen=True)
class Rule:
    """A condition, with the text that `hsidsl explain` and the manual print."""

    name: str
    statement: str
    reason: str
    cure: str
    level: Literal["error", "warning"] = "error"

    def paragraphs(self) -> list[str]:
        texts = (self.statement, self.reason, f"Cure: {self.cure}")
        return [textwrap.fill(text, 100, break_on_hyphens=False) for text in texts]


@dataclass(frozen=True)
class Failure:
    message: str
    label: str = ""
    help: str = ""
    related: tuple[Label, ...] = ()
    span: Span | None = None  # if more precise than the finding's


@dataclass(frozen=True)
class Finding:
    rule: str
    block: Block
    span: Span
    verdict: Literal["proved", "refuted", "undecided"]
    failure: Failure | None = None
    partner: Block | None = None  # a second block that the claim is about, which may waive it too
    unreal: bool = False  # undecided only because `defined` fails
    follows: str | None = None  # a rule whose failure, if it is reported, says all that this one would


def decide(rule: str, block: Block, span: Span, test: Callable[[], Failure | None]) -> Finding:
    """Run one test within its own budget."""
    try:
        with budget():
            failure = test()
    except Undecided as obstacle:
        failure = Failure(f"this could be neither proved nor refuted: {obstacle}")
        return Finding(rule, block, span, "undecided", failure, unreal=isinstance(obstacle, NotReal))
    return Finding(rule, block, span, "refuted" if failure else "proved", failure)


def refutations(rule: str, block: Block, span: Span, test: Callable[[], Failure | None]) -> list[Finding]:
    """For a rule whose test finds faults but proves nothing, so that it has a verdict only when it fails."""
    return [finding for finding in [decide(rule, block, span, test)] if finding.verdict == "refuted"]


def passes(*tests: Callable[[], object]) -> bool:
    """Whether every test is proved to find nothing. No cure is offered without this."""
    with contextlib.suppress(Undecided), budget(STEPS // 4):
        return not any(test() for test in tests)
    return False


def cure(
    formula: Formula, repairs: Iterable[Callable[[Expr], Expr]], is_sound: Callable[[Expr], bool]
) -> str:
    """The binding that the first sound repair gives, in the user's own names."""
    for repair in repairs:
        with contextlib.suppress(Undecided), budget(STEPS // 4):
            text = written(repair(formula.named))
            if len(text) <= LONGEST_CURE and is_sound(repair(formula.expr)):
                relation = "∝" if formula.proportional else "="
                return f"write {name_of(formula)}({formula.variable}) {relation} {text}"
    return ""


def name_of(formula: Formula) -> str:
    """The key, as the user spelt it."""
    left_side = formula.span.source.text[formula.span.start : formula.body.start]
    return left_side.replace("(", " ").replace("=", " ").replace("∝", " ").split()[0]


DEFINED = Rule(
    "defined",
    "Each expression is real wherever it is used.",
    "It is judged as written, so `sqrt(t - 2)^2` fails although it simplifies to `t - 2`. A removable "
    "singularity takes its limit, and an isolated pole is left to the rule that it breaks. A spectrum is "
    "used only at the space's wave numbers. Where a process's paths go is not known, so a formula of its "
    "state can be refuted at the start, but not proved.",
    "Keep radicands and the bases of fractional powers nonnegative, and logarithms' arguments positive.",
)
OPERANDS = {
    "radicand": "the base of this root or power",
    "logarithm": "the argument of this logarithm",
    "denominator": "this denominator",
}


def _outside_domain(function: Function, kind: str) -> Witness | None:
    negative = function.not_positive(strict=False) if kind != "denominator" else None
    return negative or (function.vanishing() if kind != "radicand" else None)


def defined(
    block: Block,
    *formulas: Formula,
    high: Expr = sympy.S.One,
    search: Callable[[Function, str], Witness | None] = _outside_domain,
) -> Finding:
    """Judge formulas from 0 to `high`."""

    def test(formula: Formula, obligation: Obligation) -> Failure | None:
        if witness := search(Function(obligation.expr, formula.variable or t, 0, high), obligation.kind):
            message = f"{name_of(formula)} has no real value: {OPERANDS[obligation.kind]} {witness}"
            return Failure(message, witness, span=obligation.span)
        return None

    tests = [partial(test, formula, obligation) for formula in formulas for obligation in formula.obligations]
    return decide("defined", block, formulas[0].span, lambda: first(tests))
