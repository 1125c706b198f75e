"""Whether a condition leaves anything to draw, as far as the range of its formula tells."""

import functools
import math
from collections.abc import Iterator, Mapping
from functools import partial

import sympy
from sympy import Expr

from hsidsl.checks.analysis import first, number, sign
from hsidsl.checks.analysis.balls import ball
from hsidsl.checks.bounds import bounds
from hsidsl.checks.findings import Failure, Finding, Rule, refutations
from hsidsl.checks.floats import computed
from hsidsl.model import Bridge, Condition, Coupling, FieldCondition, Formula, Process, Program, t
from hsidsl.model.arithmetic import substitute
from hsidsl.model.formula import Value
from hsidsl.model.lists import leaves

RULES = (
    Rule(
        "condition_possible",
        "`Y` can take the value, or pass the threshold, that a condition names. A bridge's condition needs a "
        "conditional bridge, or `x0 = gaussian`.",
        "Otherwise no draw can meet it. The range of `Y` is judged from its formula and the process's bounds "
        "alone, so this rule is reported only when it fails.",
        "Move the value or the threshold into the range of `Y`, or give an exact reading some `noise`.",
    ),
    Rule(
        "event_uncertain",
        "An event that may happen at any time does not hold at the start already.",
        "Otherwise every path meets it, and there is nothing to learn. This rule is reported only when it "
        "fails.",
        "Move the threshold past the value that `Y` starts from, or ask about one time, as with `X(T)`.",
    ),
)
Range = tuple[float, float]
ANY, ROUNDING = (-math.inf, math.inf), 1e-9
RISING = (sympy.exp, sympy.sinh, sympy.tanh, sympy.asinh, sympy.atan, sympy.erf)


def judge(program: Program) -> Iterator[Finding]:
    for asked in program.all(FieldCondition):
        tests = [partial(_has_no_law, program.one(Coupling), program.all(Bridge))]
        if asked.given is not None and not any(leaves(asked.noise or 0)):
            tests += [
                partial(_beyond, asked.observation.expr, {}, each, each) for each in leaves(asked.given)
            ]
        yield from refutations("condition_possible", asked, asked.span_of("Y"), partial(first, tests))
    if (process := program.one(Process)) and process.equation:
        for condition in program.all(Condition):
            span, holds = condition.span_of("Y"), partial(_already_holds, process, condition)
            tests = [partial(test, process, condition) for test in (_off_the_sphere, _unreached)]
            yield from refutations("event_uncertain", condition, span, holds)
            yield from refutations("condition_possible", condition, span, partial(first, tests))


def _has_no_law(coupling: Coupling | None, bridges: list[Bridge]) -> Failure | None:
    """From noise there is no input, so a marginal bridge's own law is the one to condition."""
    if (coupling and coupling.x0 == "gaussian") or any(bridge.type != "marginal" for bridge in bridges):
        return None
    message = "a marginal bridge cannot take a condition, since it does not learn the law of x1 given x0"
    return Failure(message, help="use type = conditional")


def _each(value: Value, condition: Condition) -> list[Expr | None]:
    return leaves(value) if isinstance(value, list) else [value] * len(condition.observation.times)


def _already_holds(process: Process, condition: Condition) -> Failure | None:
    readings, state = condition.observation, process.state
    if not readings.any_time or state.layout == "field":
        return None
    start = dict(zip(leaves(state.entries), leaves(state.start), strict=True))
    values = [substitute(each, start) for each in leaves(readings.expr)]
    for side, threshold in ((1, condition.above), (-1, condition.below)):
        pairs = zip(values, _each(threshold, condition), strict=True)
        if threshold is not None and not all(x.is_number and sign(x - edge) == side for x, edge in pairs):
            return None
    return Failure("this event holds at the start already, so its probability is 1")


def _off_the_sphere(process: Process, condition: Condition) -> Failure | None:
    is_whole = (
        condition.observation.expr == process.state.entries and len({*condition.observation.times}) == 1
    )
    if process.manifold != "sphere" or not (is_whole and condition.given and all(condition.exact)):
        return None
    if abs(math.hypot(*map(float, condition.given)) - 1) < 1e-3:
        return None
    return Failure(
        "`given` is not on the unit sphere", help="divide it by its length", span=condition.span_of("given")
    )


def _unreached(process: Process, condition: Condition) -> Failure | None:
    entries = leaves(process.state.entries)
    edges = [(-1, 1)] * len(entries) if process.manifold == "sphere" else bounds(process) or []
    ranges = {x: (float(low), float(high)) for x, (low, high) in zip(entries, edges, strict=False)}
    given = None if isinstance(condition.given, Formula) else condition.given
    lows, highs = (_each(condition.above, condition), _each(condition.below, condition))
    if not condition.event:
        lows = highs = [
            x if exact else None for x, exact in zip(_each(given, condition), condition.exact, strict=True)
        ]
    parts = zip(leaves(condition.observation.expr), lows, highs, strict=True)
    return first(partial(_beyond, each, ranges, low, high) for each, low, high in parts)


def _beyond(
    observed: Expr, ranges: Mapping[Expr, Range], low: Expr | None, high: Expr | None
) -> Failure | None:
    """If no value of Y lies from `low` to `high`."""
    least, most = _range(observed, ranges)
    if low is not None and float(low) > most + ROUNDING * abs(most):
        return Failure(f"`Y` is never above {most:.6g}, so it cannot reach {number(low)}")
    if high is not None and float(high) < least - ROUNDING * abs(least):
        return Failure(f"`Y` is never below {least:.6g}, so it cannot reach {number(high)}")
    return None


def _range(expr: Expr, ranges: Mapping[Expr, Range]) -> Range:
    """An interval that holds every value."""
    if not expr.free_symbols:
        return (float(ball(expr)),) * 2
    parts = [_range(part, ranges) for part in expr.args]
    if expr.is_Add:
        return sum(low for low, _ in parts), sum(high for _, high in parts)
    if expr.is_Mul:
        return functools.reduce(_product, parts)
    if expr.func in RISING:
        function = computed(expr.func(t))
        return function(parts[0][0]), function(parts[0][1])
    if expr.func in (sympy.sin, sympy.cos):
        return -1, 1
    if expr.func is sympy.Abs or (expr.is_Pow and expr.exp.is_Rational and not expr.exp.is_odd):
        return 0, math.inf
    return (1, math.inf) if expr.func is sympy.cosh else ranges.get(expr, ANY)


def _product(left: Range, right: Range) -> Range:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)
