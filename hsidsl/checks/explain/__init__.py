"""`hsidsl explain`: the mathematics that the compiler derived from a spec, and each rule's documentation."""

import sympy
from sympy import S

from hsidsl.checks import RULES, check
from hsidsl.checks.analysis import Function, number
from hsidsl.checks.explain import bridge, estimates, process, questions
from hsidsl.checks.explain.typeset import Document
from hsidsl.checks.lattice import Lattice
from hsidsl.diagnostics import Verdict
from hsidsl.model import Coupling, Covariance, Formula, Process, Program, Schedule, Space
from hsidsl.model.named_spaces import spaces_in_use


def explain_rule(name: str) -> str:
    rule = RULES[name]
    return "\n\n".join([f"{name} ({rule.level})", *rule.paragraphs()]) + "\n"


def explain_program(program: Program, latex: bool = False) -> str:
    page, verdicts = Document(latex), check(program)[0]
    schedule, diffusion = program.one(Schedule), program.one(Process)
    _constants(page, program)
    if schedule:
        bridge.explain_bridges(page, program, schedule)
        questions.explain_questions(page, program)
    if diffusion:
        process.explain_process(page, program, diffusion)
    if (covariance := program.one(Covariance)) and not (diffusion and diffusion.bridge):
        largest = max(spaces_in_use(program), key=lambda space: space.dimension, default=None)
        _noise(page, covariance, largest, verdicts)
    elif program.one(Coupling) and not program.one(Space):
        page.heading("Noise")
        page.say("There is no space, so $C$ is the identity: each standardised entry has its own unit noise.")
    _verdicts(page, verdicts)
    if schedule or diffusion:
        page.heading("Assumed, not proved")
        for assumption in bridge.ASSUMED if schedule else process.ASSUMED:
            page.say(assumption)
    return str(page)


def _constants(page: Document, program: Program) -> None:
    formulas = [value for block in program.blocks for _, value in block if isinstance(value, Formula)]
    if constants := {symbol: value for each in formulas for symbol, value in each.constants.items()}:
        page.heading("Constants")
    for symbol, value in constants.items():
        page.show("{} = {}", symbol, value)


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
        with page.attempt("The trace"):
            if is_kernel:
                variance = Function(formula.expr, formula.variable, 0, S.Infinity).end(0).limit() or S.Zero
                volume = sympy.prod(axis.length for axis in space.axes)
                page.show(f"tr C = |D| k(0) = {number(variance * volume)}")
                if any(axis.basis == "fourier" for axis in space.axes):
                    page.say("On a torus, the kernel's periodic images add to this.")
            else:
                page.show(f"tr C ≈ {number(estimates.trace(formula.expr, Lattice(space.axes)), 3)}")
    if space and space.mesh:
        page.say("On a mesh, $C$ is that of the cube around it, whose side is the unit of length.")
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
