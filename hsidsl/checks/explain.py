"""`hsidsl explain`: the mathematics that the compiler derived from a spec, and each rule's documentation."""

import contextlib
import math
from collections.abc import Iterator

import sympy
from sympy import Expr, S

from hsidsl.checks import RULES, check, estimates
from hsidsl.checks.analysis import Function, Undecided, budget, number
from hsidsl.checks.analysis.balls import ball
from hsidsl.checks.analysis.trees import as_ratio, derivative, from_polynomial, rational
from hsidsl.checks.drift import Drift, total
from hsidsl.checks.explain_process import explain_process
from hsidsl.checks.lattice import Lattice
from hsidsl.checks.limits import drift_coefficient
from hsidsl.checks.typeset import Document
from hsidsl.diagnostics import Verdict
from hsidsl.model import Bridge, Covariance, Formula, Process, Program, Sampler, Schedule, Space, t

ASSUMED = (
    "Hypothesis 3, or a target of bounded support in the Cameron-Martin space of $C$: one of them makes the "
    "drift Lipschitz (Proposition 4).",
    "Theorem 6: the target's coefficients in the eigenbasis of $C$ are independent, so the strong solution "
    "is unique.",
    "Theorem 2: the Fokker-Planck equation has a unique solution.",
    "Proposition 11 and Theorem 8: the data have finite second moments, and the networks are Lipschitz.",
)


def explain_rule(name: str) -> str:
    rule = RULES[name]
    return "\n\n".join([f"{name} ({rule.level})", *rule.paragraphs()]) + "\n"


def explain_program(program: Program, latex: bool = False) -> str:
    page, verdicts = Document(latex), check(program)[0]
    if schedule := program.one(Schedule):
        _interpolant(page, program, schedule)
        _equations(page)
        for bridge in program.all(Bridge):
            _bridge(page, bridge, bridge.oriented(schedule), program.all(Sampler))
    if process := program.one(Process):
        explain_process(page, program, process)
    if (covariance := program.one(Covariance)) and not (process and process.bridge):
        _noise(page, covariance, program.one(Space), verdicts)
    _verdicts(page, verdicts)
    if schedule:
        page.heading("Assumed, not proved")
        page.say("These are about the data, which the checker never opens.")
        for assumption in ASSUMED:
            page.say(assumption)
    return str(page)


@contextlib.contextmanager
def _attempt(page: Document, what: str) -> Iterator[None]:
    try:
        with budget():
            yield
    except Undecided as obstacle:
        page.say(f"{what} could not be derived: {obstacle}.")


def _interpolant(page: Document, program: Program, schedule: Schedule) -> None:
    page.heading("Interpolant")
    page.show("x_t = α(t) x0 + β(t) x1 + γ(t) z,  z ~ N(0, C)")
    page.show(
        "α(t) = {},  β(t) = {},  γ(t) = {}", schedule.alpha.named, schedule.beta.named, schedule.gamma.named
    )
    formulas: list[object] = [schedule.alpha, schedule.beta, schedule.gamma]
    formulas += [f for sampler in program.all(Sampler) for f in (sampler.epsilon, sampler.rate)]
    formulas += [covariance.formula for covariance in program.all(Covariance)]
    used = {
        s: v for f in formulas if isinstance(f, Formula) for s, v in f.constants.items() if f.named.has(s)
    }
    for symbol, value in used.items():
        page.show("{} = {}", symbol, value)


def _equations(page: Document) -> None:
    page.heading("Drift")
    page.say("$W$ is a Wiener process of covariance $C$. The denoiser $η$ enters the drift with the factor")
    page.show("c(t) = γ' - ε/γ")
    page.say("On a conditional bridge, Proposition 4 bounds the drift's Lipschitz constant by")
    # The paper takes the larger of the two terms, which is too small when they share a sign.
    page.show("L(t) = |A| + |β' - β A| β/(β² + κ γ²),  A = c/γ")
    page.say("$κ$ is the data's strong convexity. Within a radius $R$, the last factor is $R² β/γ²$ instead.")


def _bridge(page: Document, bridge: Bridge, schedule: Schedule, samplers: list[Sampler]) -> None:
    given, other = ("x0", "x1") if bridge.given == "x0" else ("x1", "x0")
    known = f"{given}, x_t" if bridge.type == "conditional" else "x_t"
    page.heading(f"Bridge `{bridge.name}`: {bridge.type}, from {given} to {other}")
    if given == "x1":
        page.say("Time runs backwards, so on this bridge")
        page.show("x_t = α(t) x1 + β(t) x0 + γ(t) z")
        page.show(
            "α(t) = {},  β(t) = {},  γ(t) = {}",
            *(f.named for f in (schedule.alpha, schedule.beta, schedule.gamma)),
        )
    page.show(f"φ = E[α' {given} + β' {other} | {known}],  η = E[z | {known}]")
    for sampler in samplers:
        page.heading(f"Sampler `{sampler.name}` on `{bridge.name}`: {sampler.solver}")
        drift = Drift(schedule.gamma.expr, sampler.epsilon.expr)
        noise = "" if drift.epsilon == 0 else " + √(2ε) dW"
        page.show(f"dX = (φ + c(t) η) dt{noise},  X(0) = {given},  ε = {{}}", sampler.epsilon.named)
        with _attempt(page, "c(t)"):
            page.show("c(t) = {}", drift_coefficient(schedule.gamma.named, sampler.epsilon.named))
            if (rate := sampler.time_change) is not None:
                noise = noise.replace("2ε", "2ε θ'")
                page.show(f"dY = (φ + c(θ) η) θ' dt{noise},  Y(t) = X(θ(t))")
                _time_change(page, rate, drift, sampler.solver != "exponential")
        if sampler.solver == "exponential":
            page.say("This solver integrates the noise exactly, and never forms $c$.")
        if bridge.type == "conditional":
            with _attempt(page, "Where L is finite"):
                _lipschitz(page, schedule, sampler, drift)


def _time_change(page: Document, rate: Formula | str, drift: Drift, forms_c: bool) -> None:
    if isinstance(rate, Formula):
        function = Function(rate.expr, t)
        ratio = as_ratio(function.pieces[0].formula) if len(function.pieces) == 1 else None
        if ratio and ratio[1] == 1 and (area := ratio[0].integral()(1)):
            page.show(
                "θ'(t) = {},  θ(t) = {}",
                rate.expr / rational(area),
                from_polynomial(ratio[0].integral() / area, t),
            )
        else:
            page.show("Z θ'(t) = {},  θ(0) = 0", rate.named)
            page.show(f"Z ≈ {number(total(function))}")
        limits = [drift.limit_value(function, end) for end in (0, 1)] if forms_c else []
    elif drift.incurable():
        page.say("No time change bounds this drift, since $c$ is not integrable.")
        return
    else:
        speed = float(estimates.automatic_speed(drift))
        page.show(f"θ' = K/(1 + |c(θ)|),  K = ∫ (1 + |c|) dt ≈ {speed:.3g}")
        limits = [speed * _squashed(drift.coefficient.end(end).limit()) for end in (0, 1)] if forms_c else []
    for end, limit in enumerate(limits):
        page.say(f"As $t → {end}$, $c(θ) θ' → {f'{limit:.3g}'.replace('inf', '∞')}$.")


def _squashed(limit: Expr | None) -> float:
    if limit is None:
        raise Undecided("it oscillates")
    value = float(limit if limit in (S.Infinity, S.NegativeInfinity) else ball(limit))
    return math.copysign(1, value) if math.isinf(value) else value / (1 + abs(value))


def _lipschitz(page: Document, schedule: Schedule, sampler: Sampler, drift: Drift) -> None:
    gamma, beta = schedule.gamma, schedule.beta.expr
    top = drift_coefficient(gamma.named, sampler.epsilon.named) * gamma.named
    page.show("A(t) = {}", top / gamma.named**2)
    if Function(gamma.expr, t).not_positive():
        page.say("$L$ is infinite where $γ$ is zero.")
        return
    pull = drift_coefficient(gamma.expr, drift.epsilon) / gamma.expr
    terms = [
        pull,
        (derivative(beta, t) - beta * pull) * beta / (beta**2 + gamma.expr**2),
    ]  # κ changes no growth
    bounded = [
        all(germ.bounded() for germ in germs)
        for term in terms
        for germs in list(Function(term, t).sides())[1:-1]
    ]
    if not all(bounded):
        page.say("$L$ is unbounded inside $(0, 1)$.")
        return
    start, end = (all(Function(term, t).end(end).bounded() for term in terms) for end in (0, 1))
    interval = f"{'[' if start else '('}0, 1{']' if end else ')'}"
    theorem = (
        "so Theorem 5 gives a strong solution"
        if start
        else "so Theorem 5, which needs it at 0, does not apply"
    )
    page.say(f"$L$ is bounded on each closed part of ${interval}$, {theorem}.")


def _noise(page: Document, covariance: Covariance, space: Space | None, verdicts: list[Verdict]) -> None:
    page.heading("Noise")
    formula, relation = covariance.formula, "∝" if covariance.formula.proportional else "="
    is_kernel = covariance.form == "kernel"
    page.say("$C$ has the kernel" if is_kernel else "At the wave number $k$, $C$ has the eigenvalue")
    page.show(f"{'k(r)' if is_kernel else 'λ(k)'} {relation} {{}}", formula.named)
    verdict = next(each.verdict for each in verdicts if each.rule == "trace_class")
    if verdict != "proved":
        page.say("Its trace is infinite." if verdict == "refuted" else "Its trace is not known to be finite.")
    elif space:
        with _attempt(page, "The trace"):
            if is_kernel:
                variance = Function(formula.expr, formula.variable, 0, S.Infinity).end(0).limit() or S.Zero
                images = any(axis.basis == "fourier" for axis in space.axes)
                page.show(
                    f"tr C = |D| k(0) = {number(variance * sympy.prod(axis.length for axis in space.axes))}"
                )
                if images:
                    page.say("On a torus, the kernel's periodic images add to this.")
            else:
                page.show(f"tr C ≈ {number(estimates.trace(formula.expr, Lattice(space.axes)), 3)}")
    if formula.proportional:
        page.say("That is before scaling: training scales $C$ to unit pointwise variance on its grid.")


def _verdicts(page: Document, verdicts: list[Verdict]) -> None:
    page.heading("Verdicts")
    open_rules = {verdict.rule for verdict in verdicts if verdict.verdict != "proved"}
    proved = dict.fromkeys(verdict.rule for verdict in verdicts if verdict.rule not in open_rules)
    page.say(f"Proved: {', '.join(proved) or 'nothing'}.")
    for verdict in verdicts:
        if verdict.verdict != "proved":
            waiver = ", and waived" if verdict.waived else ""
            page.say(f"{verdict.rule} is {verdict.verdict} for {verdict.subject}{waiver}.")
