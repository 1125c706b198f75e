"""The conditions on a sampler: its ε, its time change, and the drift that they leave."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr, S

from hsidsl.checks.analysis import Function, Undecided, budget, first, number, sign, written
from hsidsl.checks.analysis.balls import ball
from hsidsl.checks.analysis.trees import derivative
from hsidsl.checks.analysis.wording import closed_form
from hsidsl.checks.drift import Drift, automatic_rate
from hsidsl.checks.findings import Failure, Finding, Rule, cure, decide, defined, name_of, passes
from hsidsl.diagnostics import Label
from hsidsl.model import Bridge, Formula, Program, Sampler, Schedule, t

RULES = (
    Rule(
        "epsilon_nonnegative",
        "ε ≥ 0 on [0, 1].",
        "The noise enters the SDE with the factor √(2ε).",
        "Write `ε = 0` for the ODE, or a positive number for an SDE.",
    ),
    Rule(
        "epsilon_continuous",
        "ε(t) extends continuously to [0, 1].",
        "Every such ε gives the same law at each time, and the noise that it adds has a finite variance.",
        "Use an ε such as `b*(1 - t)` or `γ(t)^2`, and cap a pole with `min`.",
    ),
    Rule(
        "time_change_monotone",
        "The rate θ' extends continuously to [0, 1], is nonnegative, and vanishes on no interval.",
        "Then θ is a C¹, strictly increasing map of [0, 1] onto itself, and the sampler follows the same SDE "
        "on another clock (Lemma 7).",
        "Use a rate such as `t*(1 - t)` or `exp(-1/(t*(1 - t)))`, with its minus sign.",
    ),
    Rule(
        "time_change_bounded",
        "c(θ)θ' is bounded, where c = γ' - ε/γ.",
        "It multiplies the denoiser, so where it is unbounded a small error in the network is a large one in "
        "the sample (Theorem 8). It is judged for each sampler on each bridge, since reversal changes an "
        "asymmetric γ. The `exponential` solver never forms c, and is exempt.",
        "If c grows like x^-r at a distance x from an end, let the rate vanish there like x^m with "
        "m ≥ r/(1 - r). `θ' = auto` takes θ' ∝ 1/(1 + |c(θ)|), which works whenever any time change does. "
        "For γ = `sqrt(b*t*(1 - t))`, ε = b/2 removes the singularity at t = 0.",
    ),
)


def judge(program: Program) -> Iterator[Finding]:
    schedule, bridges = program.one(Schedule), program.all(Bridge)
    gammas = [bridge.oriented(schedule).gamma for bridge in bridges] if schedule else []
    for sampler in program.all(Sampler):
        epsilons, rate = [sampler.epsilon_from(bridge.given) for bridge in bridges], sampler.time_change
        for epsilon in dict.fromkeys(epsilons or [sampler.epsilon]):
            yield defined(sampler, epsilon, *([rate] if isinstance(rate, Formula) else []))
            yield decide("epsilon_nonnegative", sampler, epsilon.span, partial(_negative, epsilon))
            if sampler.varies:
                yield decide("epsilon_continuous", sampler, epsilon.span, partial(_breaks, epsilon))
        if rate is None:
            continue
        span = sampler.span_of("theta'")
        drifts = [Drift(gamma.expr, epsilon.expr) for gamma, epsilon in zip(gammas, epsilons, strict=False)]
        is_monotone = True
        if isinstance(rate, Formula):
            monotone = decide("time_change_monotone", sampler, span, partial(_not_monotone, rate, drifts))
            is_monotone = monotone.verdict != "refuted"
            yield monotone
        if sampler.solver == "exponential":
            continue
        for bridge, gamma, drift in zip(bridges, gammas, drifts, strict=False):
            where = f" on bridge `{bridge.name}`" if len(set(drifts)) > 1 else ""
            test = partial(_unbounded, sampler, where, gamma, drift, drifts)
            bounded = decide("time_change_bounded", sampler, span, test)
            if is_monotone or bounded.verdict != "undecided":  # else there may be no θ to judge
                yield replace(bounded, partner=bridge)
            if rate == "auto" and bounded.verdict == "proved":
                yield decide("time_change_monotone", sampler, span, partial(_automatic_jumps, drift))


def _breaks(epsilon: Formula) -> Failure | None:
    witness = Function(epsilon.expr, t).discontinuity()
    return Failure(f"{name_of(epsilon)} is not continuous: it {witness}") if witness else None


def _negative(epsilon: Formula) -> Failure | None:
    if epsilon.expr.has(t):
        witness = Function(epsilon.expr, t).not_positive(strict=False)
        return Failure(f"{name_of(epsilon)} goes negative: it {witness}") if witness else None
    value = Function(epsilon.expr, t).end(0).formula
    return Failure(f"{name_of(epsilon)} is negative: {number(value)}") if sign(value) < 0 else None


def _flaw(rate: Expr) -> str | None:
    function = Function(rate, t)
    return first([function.discontinuity, lambda: function.not_positive(strict=False), function.vanishing])


def _not_monotone(rate: Formula, drifts: Sequence[Drift]) -> Failure | None:
    if not (witness := _flaw(rate.expr)):
        return None
    repairs = [lambda old: 1 / old, lambda old: -old, lambda _: _slow_at_ends(drifts)]
    advice = cure(replace(rate, proportional=True), repairs, lambda new: _works(new, drifts))
    return Failure(f"θ is not a smooth, increasing time change: {name_of(rate)} {witness}", help=advice)


def _automatic_jumps(drift: Drift) -> Failure | None:
    for germs in drift.coefficient.sides():
        rates: list[Expr] = [automatic_rate(germ) for germ in germs]
        if None in rates or sign(rates[0] - rates[-1]):
            return Failure(
                f"the automatic rate 1/(1 + |c|) has no limit at {drift.coefficient.at(germs[0].point)}"
            )
    return None


def _unbounded(
    sampler: Sampler, where: str, gamma: Formula, drift: Drift, drifts: Sequence[Drift]
) -> Failure | None:
    claim = f"the drift of sampler `{sampler.name}`{where} is unbounded"
    if drift.epsilon != 0 and (witness := Function(drift.gamma, t).vanishing()):
        return Failure(claim, related=(Label(gamma.span, f"c(t) divides by γ, which {witness}"),))
    rate = sampler.rate
    blowup = drift.unbounded(Function(rate.expr, t)) if isinstance(rate, Formula) else drift.incurable()
    if blowup is None:
        return None
    growth, _, place = drift.coefficient.growth(blowup.germ).partition(" as ")
    related = (Label(gamma.span, f"c(t) = γ' - ε/γ grows {growth}"),)
    label = "does not slow down enough there" if blowup.curable else "no time change can bound it"
    return Failure(f"{claim} as {place}", label, _advice(rate, gamma, drifts), related)


def _works(rate: Expr, drifts: Sequence[Drift]) -> bool:
    return passes(partial(_flaw, rate), *(partial(drift.unbounded, Function(rate, t)) for drift in drifts))


def _slow_at_ends(drifts: Sequence[Drift]) -> Expr:
    """t^m (1 - t)^n with the least whole powers that suit every bridge."""
    powers = [0, 0]
    for drift in drifts:
        for end in (0, 1):
            if not (germ := drift.coefficient.end(end)).bounded():
                scale = germ.lead()[0]
                growth = dict(scale).get(1, S.Zero)
                if not growth.is_Rational or growth > S(99) / 100:
                    raise Undecided("no modest power is enough")
                least = growth / (1 - growth)
                has_logarithm = any(part != 1 for part, _ in scale)
                powers[end] = max(
                    powers[end], sympy.floor(least) + 1 if has_logarithm else sympy.ceiling(least)
                )
    return t ** powers[0] * (1 - t) ** powers[1]


def _advice(rate: Formula | str | None, gamma: Formula, drifts: Sequence[Drift]) -> str:
    """Changes that were each proved to bound the drift on every bridge."""
    options = []
    if isinstance(rate, Formula):
        slower = [lambda _: _slow_at_ends(drifts)]
        options.append(cure(replace(rate, proportional=True), slower, lambda new: _works(new, drifts)))
        tests = [test for drift in drifts for test in (drift.incurable, partial(_automatic_jumps, drift))]
        if not options[0] and passes(*tests):
            options[0] = f"write {name_of(rate)} = auto"
        with contextlib.suppress(Undecided), budget():
            product = Function(gamma.expr, t).then(lambda formula: derivative(formula**2) / 2)
            balance = closed_form(product.end(0).limit() or S.Zero)
            if ball(balance) > 0 and _works(rate.expr, [replace(each, epsilon=balance) for each in drifts]):
                options.append(
                    f"set ε = {written(_in_names(balance, gamma))}, which cancels this singularity"
                )
    if not any(options) and passes(*(replace(drift, epsilon=S.Zero).incurable for drift in drifts)):
        options.append("set ε = 0" + (f" and {name_of(rate)} = auto" if isinstance(rate, Formula) else ""))
    return ", or ".join(filter(None, options))


def _in_names(value: Expr, formula: Formula) -> Expr:
    """b/2 rather than 0.005, so that the cure follows the constant."""
    for symbol, constant in formula.constants.items():
        if formula.named.has(symbol) and value / constant in (S.Half, S.One):
            return symbol * value / constant
    return value
