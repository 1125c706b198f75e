"""The conditions on α, β and γ: Definition 1 and Lemma 7."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cmp_to_key, partial

import sympy
from flint import arb
from sympy import Expr, S

from hsidsl.checks.analysis import Function, Undecided, first, number, sign
from hsidsl.checks.analysis.balls import ball, floor
from hsidsl.checks.analysis.exact import compare
from hsidsl.checks.analysis.trees import derivative, power, substitute
from hsidsl.checks.findings import Failure, Finding, Rule, cure, decide, defined, name_of, passes
from hsidsl.model import Formula, Program, Schedule, t

RULES = (
    Rule(
        "boundary",
        "α(0) = β(1) = 1 and α(1) = β(0) = γ(0) = γ(1) = 0, as one-sided limits.",
        "Otherwise the path does not start at x0 or does not end at x1 (Definition 1). Decimals are exact, "
        "so `cos(3.14159*t/2)` misses 0 where `cos(pi*t/2)` meets it.",
        "Shift and rescale α or β by its end values; multiply γ by `sqrt(t*(1 - t))`.",
    ),
    Rule(
        "nonnegative",
        "α ≥ 0 and β ≥ 0 on [0, 1].",
        "Definition 1 asks for it. Touching zero is allowed.",
        "Look at the point that the message names: a dip may be far narrower than a plot's grid.",
    ),
    Rule(
        "smooth",
        "α and β are C¹ on [0, 1]; γ is continuous on [0, 1] and C¹ on (0, 1).",
        "The velocity α'x0 + β'x1 and the coefficient c(t) are made of these derivatives (Definition 1).",
        "Square a ramp, as in `max(1 - 2*t, 0)^2`, and write `cos(pi*t/2)` for `sqrt(1 - t^2)`.",
    ),
    Rule(
        "gamma_positive",
        "γ > 0 on (0, 1).",
        "The drift divides by γ, and where γ is zero x_t carries no noise to estimate (Definition 1).",
        "Use a γ such as `sqrt(b*t*(1 - t))`, with b as small as 1e-11.",
    ),
    Rule(
        "gamma_integrable",
        "The integral of 1/γ over (0, 1) is finite.",
        "With ε > 0 the drift holds ε/γ, and no time change can bound it unless this holds (Lemma 7). "
        "A waiver is sound if every sampler has ε = 0.",
        "Let γ vanish more slowly than t and 1 - t, as `sqrt(t*(1 - t))` does.",
    ),
    Rule(
        "gamma_product",
        "γγ' extends continuously to [0, 1].",
        "Lemma 7 builds its time change from this. It is sufficient and never necessary: "
        "`time_change_bounded` judges the time change that you use.",
        "Let γ vanish at least as fast as `sqrt(t)` and `sqrt(1 - t)`, with no kink between.",
        "warning",
    ),
)

ENDS = {"alpha": (1, 0), "beta": (0, 1), "gamma": (0, 0)}


def judge(program: Program) -> Iterator[Finding]:
    if (schedule := program.one(Schedule)) is None:
        return
    for key in ENDS:
        formula = getattr(schedule, key)
        yield defined(schedule, formula)
        advice = cache(partial(_cure, key, formula))
        for rule, test in _tests(key, name_of(formula), formula.expr).items():
            finding = decide(rule, schedule, formula.span, test)
            if finding.failure and not finding.unreal:
                waiver = "if every sampler has ε = 0, `allow = [gamma_integrable]` is sound"
                helps = [advice(), waiver if rule == "gamma_integrable" else ""]
                finding = replace(
                    finding, failure=replace(finding.failure, help="; ".join(filter(None, helps)))
                )
            if key == "gamma" and finding.failure and passes(partial(_is_ever_noisy, formula.expr)):
                finding = _noiseless(finding, formula)
            yield finding


def _is_ever_noisy(gamma: Expr) -> bool:
    return any(side for _, side in Function(gamma, t).cells())


def _noiseless(finding: Finding, gamma: Formula) -> Finding:
    if finding.rule != "gamma_positive":
        return replace(finding, follows="gamma_positive")
    message = f"{name_of(gamma)} is 0 at every time, but a bridge needs noise to make its draws from"
    cure = (
        f"write {name_of(gamma)}(t) = 0.1*sqrt(t*(1 - t)); for one answer with no randomness, use the "
        "output's `mean` or sampler point { ε = 0, start = zero }"
    )
    return replace(finding, failure=Failure(message, help=cure))


def _tests(key: str, name: str, expr: Expr) -> dict[str, Callable[[], Failure | None]]:
    function = Function(expr, t)
    boundary = [partial(_misses_end, name, function, end, ENDS[key][end]) for end in (0, 1)]
    slope = function.derivative()
    smooth = [
        lambda: _failure(f"{name} is not continuous", name, function.discontinuity()),
        lambda: _failure(f"{name} is not C¹", f"{name}'", slope.discontinuity(ends=key != "gamma")),
    ]
    tests: dict[str, Callable[[], Failure | None]]
    tests = {"boundary": lambda: first(boundary), "smooth": lambda: first(smooth)}
    if key != "gamma":
        tests["nonnegative"] = lambda: _failure(f"{name} goes negative", name, function.not_positive(False))
        return tests
    product = function.then(lambda gamma: derivative(gamma**2) / 2)
    return tests | {
        "gamma_positive": lambda: _failure(f"{name} is not positive", name, function.not_positive()),
        "gamma_integrable": lambda: _reciprocal_diverges(name, function),
        "gamma_product": lambda: _failure("γγ' does not extend continuously", "it", product.discontinuity()),
    }


def _failure(claim: str, name: str, witness: str | None) -> Failure | None:
    return Failure(f"{claim}: {name} {witness}") if witness else None


def _misses_end(name: str, function: Function, end: int, wanted: int) -> Failure | None:
    value = function.end(end).limit()
    if value is None:
        return Failure(f"{name}({end}) must be {wanted}, but {name} oscillates and has no limit there")
    is_infinite = value in (S.Infinity, S.NegativeInfinity)
    if not is_infinite and sign(value - wanted) == 0:
        return None
    found = number(value)
    if found == str(wanted):
        gap = ball(value) - wanted
        found += f" {'+' if gap > 0 else '-'} {number(abs(gap), 3)}"
    return Failure(f"{name}({end}) must be {wanted}, but it is {found}")


def _reciprocal_diverges(name: str, function: Function) -> Failure | None:
    claim = f"the integral of 1/{name} is infinite"
    reciprocal = function.then(lambda gamma: 1 / gamma, divides=True)
    return first(
        [
            lambda: _failure(claim, name, function.vanishing()),
            lambda: _failure(claim, f"1/{name}", reciprocal.not_integrable()),
        ]
    )


def _cure(key: str, formula: Formula) -> str:
    """The least change that meets every rule on this function, or else the usual choice."""
    function = Function(formula.expr, t)
    repair = partial(_with_square_root_ends if key == "gamma" else _rescaled, function)
    usual = {"alpha": 1 - t, "beta": t, "gamma": sympy.sqrt(t * (1 - t)) / 10}[key]
    repairs: list[Callable[[Expr], Expr]] = [_with_exact_pi, repair, lambda _: usual]
    return cure(formula, repairs, lambda expr: passes(*_tests(key, key, expr).values()))


def _with_exact_pi(expr: Expr) -> Expr:
    for decimal in expr.atoms(sympy.Rational):
        twelfths = 12 * ball(decimal) / arb.pi()
        if decimal.q >= 50 and abs(twelfths - (whole := floor(twelfths + 0.5))) < abs(twelfths) / 1000:
            expr = substitute(expr, decimal, whole * sympy.pi / 12)
    return expr


def _with_square_root_ends(function: Function, gamma: Expr) -> Expr:
    for end, distance in enumerate((t, 1 - t)):
        gamma *= power(distance, S.Half + dict(function.end(end).lead()[0]).get(1, 0))
    return gamma


def _rescaled(function: Function, weight: Expr) -> Expr:
    ends: list[Expr] = [function.end(end).limit() for end in (0, 1)]
    if any(value is None or not ball(value).is_finite() for value in ends):
        raise Undecided("it has no end values to rescale by")
    low, high = sorted(ends, key=cmp_to_key(compare))
    return (weight - low) / (high - low)
