"""Whether a process's Euler steps can be taken, as far as its formulas tell."""

import math
from collections.abc import Iterator
from functools import partial

import sympy
from flint import arb_mat
from sympy import Expr

from hsidsl import limits
from hsidsl.checks.analysis.balls import ball
from hsidsl.checks.findings import Failure, Finding, Rule, refutations
from hsidsl.checks.lattice import Lattice
from hsidsl.model import Process, Program, Space
from hsidsl.model.arithmetic import by_differential
from hsidsl.model.lists import leaves
from hsidsl.model.state import LAPLACIAN, X

RULES = (
    Rule(
        "steps_stable",
        "A process's steps are shorter than 2 over the rate of its linear drift.",
        "Longer Euler steps overshoot and diverge. The rest of the drift is judged on trial paths when "
        "training starts. This rule is reported only when it fails.",
        "Raise `steps`, shorten `T`, or use a coarser grid.",
    ),
)
POWER = 64  # of the drift's matrix, whose trace then shows its largest eigenvalue


def judge(program: Program) -> Iterator[Finding]:
    if not ((process := program.one(Process)) and process.equation):
        return
    span = process.span_of("dX" if process.refined else "steps")
    yield from refutations("steps_stable", process, span, partial(_unstable, process, program.one(Space)))


def _unstable(process: Process, space: Space | None) -> Failure | None:
    if not (parts := process.coefficients()) or process.manifold != "flat":
        return None
    rate = (
        _on_a_grid(parts.drift[0], space)
        if space
        else _of_a_matrix(parts.drift, leaves(process.state.symbols))
    )
    most = max(min(limits.ADDED_STEPS, limits.PATH_NUMBERS // process.state.size), process.steps)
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
