"""The part of `hsidsl explain` about bridges: the interpolant, and each sampler's SDE."""

import math

from sympy import Expr, S

from hsidsl.checks.analysis import Function, Undecided, number
from hsidsl.checks.analysis.balls import ball
from hsidsl.checks.analysis.trees import as_ratio, derivative, from_polynomial, rational
from hsidsl.checks.calculus import drift_coefficient
from hsidsl.checks.drift import Drift, total
from hsidsl.checks.explain import estimates
from hsidsl.checks.explain.typeset import Document
from hsidsl.model import Bridge, Formula, Program, Sampler, Schedule, t

ASSUMED = (
    "These are about the data, which the checker never opens.",
    "Hypothesis 3, or a target of bounded support in the Cameron-Martin space of $C$: one of them makes the "
    "drift Lipschitz (Proposition 4).",
    "Theorem 6: the target's coefficients in the eigenbasis of $C$ are independent, so the strong solution "
    "is unique.",
    "Theorem 2: the Fokker-Planck equation has a unique solution.",
    "Proposition 11 and Theorem 8: the data have finite second moments, and the networks are Lipschitz.",
)


def explain_bridges(page: Document, program: Program, schedule: Schedule) -> None:
    page.heading("Interpolant")
    _interpolant(page, schedule, "x0", "x1")
    _equations(page)
    for bridge in program.all(Bridge):
        _bridge(page, bridge, bridge.oriented(schedule), program.all(Sampler))


def _interpolant(page: Document, schedule: Schedule, start: str, end: str) -> None:
    page.show(f"x_t = α(t) {start} + β(t) {end} + γ(t) z,  z ~ N(0, C)")
    formulas = schedule.alpha.named, schedule.beta.named, schedule.gamma.named
    page.show("α(t) = {},  β(t) = {},  γ(t) = {}", *formulas)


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
        _interpolant(page, schedule, given, other)
    page.show(f"φ = E[α' {given} + β' {other} | {known}],  η = E[z | {known}]")
    for sampler in samplers:
        page.heading(f"Sampler `{sampler.name}` on `{bridge.name}`: {sampler.solver}")
        epsilon = sampler.epsilon_from(given)
        drift = Drift(schedule.gamma.expr, epsilon.expr)
        noise = "" if drift.epsilon == 0 else " + √(2ε) dW"
        page.show(
            f"dX = (φ + c(t) η) dt{noise},  X(0) = {given},  ε{'(t)' * sampler.varies} = {{}}", epsilon.named
        )
        with page.attempt("c(t)"):
            page.show("c(t) = {}", drift_coefficient(schedule.gamma.named, epsilon.named))
            if (rate := sampler.time_change) is not None:
                noise = noise.replace("2ε", "2ε θ'")
                page.show(f"dY = (φ + c(θ) η) θ' dt{noise},  Y(t) = X(θ(t))")
                _time_change(page, rate, drift, sampler.solver != "exponential")
        if sampler.solver == "exponential":
            page.say("This solver integrates the noise exactly, and never forms $c$.")
        if sampler.chooses_epsilon:
            page.say("If the trained model is far from Gaussian, it takes an SDE with the same law.")
        if bridge.type == "conditional":
            with page.attempt("Where L is finite"):
                _lipschitz(page, schedule, epsilon, drift)


def _time_change(page: Document, rate: Formula | str, drift: Drift, forms_c: bool) -> None:
    if isinstance(rate, Formula):
        function = Function(rate.expr, t)
        ratio = as_ratio(function.pieces[0].formula) if len(function.pieces) == 1 else None
        if ratio and ratio[1] == 1 and (area := ratio[0].integral()(1)):
            theta = from_polynomial(ratio[0].integral() / area, t)
            page.show("θ'(t) = {},  θ(t) = {}", rate.expr / rational(area), theta)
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


def _lipschitz(page: Document, schedule: Schedule, epsilon: Formula, drift: Drift) -> None:
    gamma, beta = schedule.gamma, schedule.beta.expr
    top = drift_coefficient(gamma.named, epsilon.named) * gamma.named
    page.show("A(t) = {}", top / gamma.named**2)
    if Function(gamma.expr, t).not_positive():
        page.say("$L$ is infinite where $γ$ is zero.")
        return
    pull = drift_coefficient(gamma.expr, drift.epsilon) / gamma.expr
    # L's second term is taken at κ = 1, which changes no growth.
    terms = [pull, (derivative(beta, t) - beta * pull) * beta / (beta**2 + gamma.expr**2)]
    cuts = [germs for term in terms for germs in list(Function(term, t).sides())[1:-1]]
    if not all(germ.bounded() for germs in cuts for germ in germs):
        page.say("$L$ is unbounded inside $(0, 1)$.")
        return
    start, end = (all(Function(term, t).end(end).bounded() for term in terms) for end in (0, 1))
    interval = f"{'[' if start else '('}0, 1{']' if end else ')'}"
    theorem = " gives a strong solution" if start else ", which needs it at 0, does not apply"
    page.say(f"$L$ is bounded on each closed part of ${interval}$, so Theorem 5{theorem}.")
