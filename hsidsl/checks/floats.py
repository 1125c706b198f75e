"""Formulas in floating point, as the program computes them, and the rule that they fit into it."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.checks.analysis import first, number
from hsidsl.checks.analysis.balls import ball, evaluate
from hsidsl.checks.calculus import derivative
from hsidsl.checks.findings import Failure, Finding, Rule, name_of, refutations
from hsidsl.model import Block, Condition, Formula, Process, Program, Sampler, Schedule, Training, t
from hsidsl.model.arithmetic import substitute
from hsidsl.model.arrays import steps_of
from hsidsl.model.lists import leaves

RULES = (
    Rule(
        "representable",
        "Floating point can hold each number of a formula, and the values of each function of t.",
        "The checker is exact, but the program would turn 1e-400 into 0, and exp(800) into infinity. A "
        "process's paths are held in float32, and the rest in float64. This rule is reported only when it "
        "fails.",
        "Change the units, or write the formula so that no part of it is huge or tiny, as with `tanh`.",
    ),
)
TIMES = [(n + 0.371) / 64 for n in range(64)]
Computed = Callable[[float], float]

_OPERATIONS: dict[str, Callable[..., float]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": math.pow,
    "Abs": abs,
    "Min": min,
    "Max": max,
    "sign": lambda value: (value > 0) - (value < 0),
    "cot": lambda value: 1 / math.tan(value),
}


def computed(expr: Expr) -> Computed:
    """A formula of one variable. As in torch, an overflow is infinite and what has no value is NaN."""
    if expr.is_Symbol:
        return lambda value: value
    if expr.is_number:
        constant = float(ball(expr))
        return lambda _: constant
    name, parts = expr.func.__name__, [computed(part) for part in expr.args]
    operation = _OPERATIONS.get(name) or getattr(math, name)

    def apply(value: float) -> float:
        arguments = [part(value) for part in parts]
        try:
            return operation(*arguments)
        except OverflowError:
            return math.copysign(math.inf, arguments[0] if name == "sinh" else 1)
        except (ValueError, ZeroDivisionError):
            return math.nan if arguments[0] else -math.inf if name == "log" else math.inf

    return apply


def judge(program: Program) -> Iterator[Finding]:
    training = program.one(Training)
    sloped = (training and training.objective != "target") or any(
        sampler.solver != "exponential" for sampler in program.all(Sampler)
    )
    for block in program.blocks:
        for formula in block.formulas():
            tests = [partial(_stray_constant, block, formula)]
            if formula.variable == t and not isinstance(block, Process | Condition):
                tests.append(partial(_stray_values, block, formula, bool(sloped)))
            yield from refutations("representable", block, formula.span, partial(first, tests))


def _stray_constant(block: Block, formula: Formula) -> Failure | None:
    """Python works out a constant in float64, and it then meets a tensor."""
    narrow = limits.FLOAT32 if isinstance(block, Process | Condition) else limits.FLOAT64
    items = leaves([formula.expr, formula.named])
    items += [operand for item in items for step in steps_of(item) for operand in step.operands]
    for node, meets_tensor in (pair for item in items for pair in _constants(item, formula, True)):
        value, (least, most) = substitute(node, formula.constants), narrow if meets_tensor else limits.FLOAT64
        if (size := abs(ball(value))) > most or 0 < size < least:
            fate = "0" if size < 1 else "infinite"
            message = (
                f"in {name_of(formula)}, the number {number(value, 3)} would become {fate} in the program"
            )
            return Failure(message, help=f"numbers here must be 0, or between {least:g} and {most:g} in size")
    return None


def _constants(expr: Expr, formula: Formula, meets_tensor: bool) -> Iterator[tuple[Expr, bool]]:
    is_constant = expr.free_symbols <= formula.constants.keys()
    if is_constant:
        yield expr, meets_tensor
    for part in expr.args:
        yield from _constants(part, formula, not is_constant)


def _stray_values(block: Block, formula: Formula, sloped: bool) -> Failure | None:
    name, slopes = name_of(formula), [derivative(formula.expr, t)] * (sloped and isinstance(block, Schedule))
    for expr, spelling in zip([formula.expr, *slopes], [name, f"{name}'"], strict=False):
        function = computed(expr)
        for time in TIMES:
            if (
                not math.isfinite(function(time))
                and evaluate(expr, {t: ball(sympy.Rational(time))}).is_finite()
            ):
                return Failure(f"{spelling} overflows in floating point at t = {time:.3g}")
    # A rate is normalised in float64. Most others scale fields in float32, where they are squared.
    special = {"rate": limits.FLOAT64, "gamma": limits.GAMMA}
    least, most = next(
        (each for key, each in special.items() if formula is getattr(block, key, None)), limits.SCALES
    )
    peak = max(abs(value) for value in map(computed(formula.expr), TIMES))
    if peak > most or (peak < least and formula is not getattr(block, "epsilon", None)):
        message = (
            f"{name} peaks at {peak:.3g}, which is too {'small' if peak < 1 else 'large'} to compute with"
        )
        return Failure(message, help=f"scale it so that its largest value is between {least:g} and {most:g}")
    return None
