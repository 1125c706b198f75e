"""Whether a process's Euler steps can be taken, and leave an event open, as far as its formulas tell."""

import math
from collections.abc import Iterator
from functools import partial

import sympy
from flint import arb_mat
from sympy import Expr

from hsidsl.checks.analysis import sign
from hsidsl.checks.analysis.balls import ball
from hsidsl.checks.findings import Failure, Finding, Rule, refutations
from hsidsl.checks.lattice import Lattice
from hsidsl.model import Condition, Process, Program, Space
from hsidsl.model.arithmetic import by_differential, substitute
from hsidsl.model.lists import leaves
from hsidsl.model.process import MOST_PATH_NUMBERS
from hsidsl.model.state import LAPLACIAN, X

RULES = (
    Rule(
        "steps_stable",
        "A process's steps are shorter than 2 over the rate of its linear drift.",
        "Longer Euler steps overshoot and diverge. The rest of the drift is judged on trial paths when "
        "training starts. This rule is reported only when it fails.",
        "Raise `steps`, shorten `T`, or use a coarser grid.",
    ),
    Rule(
        "event_uncertain",
        "An event at any time does not hold at the start.",
        "Its probability would be 1, and there would be nothing to learn. This rule is reported only when it "
        "fails.",
        "Move the threshold past the start, or swap `above` and `below`.",
    ),
)
MOST_ADDED_STEPS = 3200  # that the runtime takes where `steps` is left out
POWER = 64  # of the drift's matrix, whose trace then shows its largest eigenvalue


def judge(program: Program) -> Iterator[Finding]:
    if not ((process := program.one(Process)) and process.equation):
        return
    span = process.span_of("dX" if process.refined else "steps")
    yield from refutations("steps_stable", process, span, partial(_unstable, process, program.one(Space)))
    for condition in program.all(Condition):
        test = partial(_already_holds, process, condition)
        yield from refutations("event_uncertain", condition, condition.span_of("Y"), test)


def _unstable(process: Process, space: Space | None) -> Failure | None:
    if not (parts := process.coefficients()) or process.manifold != "flat":
        return None
    rate = (
        _on_a_grid(parts.drift[0], space)
        if space
        else _of_a_matrix(parts.drift, leaves(process.state.symbols))
    )
    most = max(min(MOST_ADDED_STEPS, MOST_PATH_NUMBERS // process.state.size), process.steps)
    steps, needed = most if process.refined else process.steps, rate * float(process.horizon)
    if not 2 * steps < needed < math.inf:
        return None
    message = f"the drift changes at a rate of {rate:.3g}, so {steps:,} Euler steps are unstable"
    return Failure(message, help=f"it takes about {needed:.2g} `steps`, or fewer with a shorter `T`")


def _of_a_matrix(drift: list[Expr], state: list[Expr]) -> float:
    """At most the size of the largest eigenvalue, if the drift is a constant matrix times X and a forcing."""
    rows = [by_differential(line, frozenset(state)) for line in drift]
    slopes = [[row.get(x, sympy.S.Zero) for x in state] for row in rows if row is not None]
    if len(slopes) < len(state) or not all(each.is_number for each in leaves(slopes)):
        return 0.0
    trace = abs((arb_mat([[ball(each) for each in row] for row in slopes]) ** POWER).trace()).lower()
    return float((trace / len(state)).root(POWER)) if trace > 0 else 0.0


def _on_a_grid(drift: Expr, space: Space) -> float:
    """Of the terms in Δ(X) and in X alone, at the grid's last mode."""
    terms = [by_differential(term, frozenset([X, LAPLACIAN])) or {} for term in sympy.Add.make_args(drift)]
    diffusion, growth = (sympy.Add(*(term.get(each, 0) for term in terms)) for each in (LAPLACIAN, X))
    if not (diffusion.is_number and growth.is_number):
        return 0.0
    lattice = Lattice(space.axes)
    return float(abs(ball(growth) - ball(diffusion) * ball(lattice.wave_number(lattice.highest)) ** 2))


def _already_holds(process: Process, condition: Condition) -> Failure | None:
    readings, state = condition.observation, process.state
    if not readings.any_time or state.layout == "field":
        return None
    start = dict(zip(leaves(state.entries), leaves(state.start), strict=True))
    for n, number in enumerate(leaves(readings.expr)):
        if not (value := substitute(number, start)).is_number:
            return None
        for side, bound in ((1, condition.above), (-1, condition.below)):
            if (
                bound is not None
                and sign(value - (leaves(bound)[n] if isinstance(bound, list) else bound)) != side
            ):
                return None
    return Failure("this event holds at the start already, so its probability is 1")
