"""Proposition 11's conditions on the loss weights."""

from collections.abc import Iterator
from functools import partial

import sympy
from sympy import Expr

from hsidsl.checks.analysis import Function
from hsidsl.checks.analysis.trees import build, power
from hsidsl.checks.findings import Failure, Finding, Rule, cure, decide, defined, name_of, passes
from hsidsl.model import Formula, Program, Training, t

RULES = (
    Rule(
        "weight_positive",
        "Each loss weight is positive on (0, 1).",
        "Where a weight is zero nothing is learned, and where it is negative the loss has no minimum "
        "(Proposition 11). It may tend to zero at the ends.",
        "Add a small constant, or leave the weight out.",
    ),
    Rule(
        "weight_integrable",
        "Each loss weight has a finite integral over (0, 1).",
        "Otherwise the expected loss is infinite for every network (Proposition 11).",
        "Let it grow more slowly than 1/t and 1/(1 - t), as `1/sqrt(t*(1 - t))` does.",
    ),
)
QUESTIONS = {
    "weight_positive": (Function.not_positive, "is not positive"),
    "weight_integrable": (Function.not_integrable, "has an infinite integral"),
}


def judge(program: Program) -> Iterator[Finding]:
    for training in program.all(Training):
        for weight in filter(None, (training.weight, training.denoiser_weight)):
            yield defined(training, weight)
            yield from (
                decide(rule, training, weight.span, partial(_test, rule, weight)) for rule in QUESTIONS
            )


def _test(rule: str, weight: Formula) -> Failure | None:
    ask, claim = QUESTIONS[rule]
    if not (witness := ask(Function(weight.expr, t))):
        return None
    repairs = [
        lambda old: build(sympy.Max, [old, sympy.Rational(1, 100)]),
        lambda old: build(sympy.Min, [old, sympy.Integer(100)]),
        lambda _: sympy.S.One,
    ]
    if rule == "weight_integrable":
        repairs[0] = lambda old: power(old, sympy.S.Half)
    return Failure(f"{name_of(weight)} {claim}: it {witness}", help=cure(weight, repairs, _is_sound))


def _is_sound(weight: Expr) -> bool:
    return passes(*(partial(ask, Function(weight, t)) for ask, _ in QUESTIONS.values()))
