"""`hsidsl explain`: the mathematics that the compiler derived from a spec, and each rule's documentation."""

import sympy
from sympy import S

from hsidsl.checks import RULES, check, globe
from hsidsl.checks.analysis import Function, number
from hsidsl.checks.explain import bridge, estimates, process, questions
from hsidsl.checks.explain.typeset import Document
from hsidsl.checks.lattice import Lattice
from hsidsl.checks.periodic_kernels import periods
from hsidsl.diagnostics import Verdict
from hsidsl.model import Coupling, Covariance, Process, Program, Schedule, Space
from hsidsl.model.covariance import Part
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
        _noise(page, covariance, spaces_in_use(program), verdicts)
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
    formulas = [formula for block in program.blocks for formula in block.formulas()]
    if constants := {symbol: value for each in formulas for symbol, value in each.constants.items()}:
        page.heading("Constants")
    for symbol, value in constants.items():
        page.show("{} = {}", symbol, value)


def _noise(page: Document, covariance: Covariance, spaces: list[Space], verdicts: list[Verdict]) -> None:
    page.heading("Noise")
    parts, space = covariance.parts, max(spaces, key=lambda space: space.dimension, default=None)
    verdict = next(each.verdict for each in verdicts if each.rule == "trace_class")
    if len(parts) > 1:
        page.say(f"The noise is the sum of {len(parts)} independent fields, each with a $C$ of its own.")
    for part in parts:
        _part(page, part, space if verdict == "proved" else None, bool(periods(part, spaces)))
    if verdict != "proved":
        page.say("Its trace is infinite." if verdict == "refuted" else "Its trace is not known to be finite.")
    if space and space.mesh:
        page.say("On a mesh, $C$ is that of the cube around it, whose side is the unit of length.")
    if parts[0].formula.proportional:
        page.say("That is before scaling: training scales $C$ to unit pointwise variance on its grid.")


def _part(page: Document, part: Part, space: Space | None, periodic: bool) -> None:
    """With a `space`, its trace there too."""
    formula, is_kernel = part.formula, part.form == "kernel"
    page.say("$C$ has the kernel" if is_kernel else "At the wave number $k$, $C$ has the eigenvalue")
    page.show(f"{'k(r)' if is_kernel else 'λ(k)'} {'∝' if formula.proportional else '='} {{}}", formula.named)
    if part.lengths:
        page.say("Along each axis, lengths are measured in units of")
        page.show(",  ".join(["{}"] * len(part.lengths)), *part.lengths)
    if periodic:
        page.say("It has the torus's period. On several axes $C$ is its product over them, scaled to $k(0)$.")
    if not space:
        return
    with page.attempt("The trace"):
        if is_kernel:
            variance = Function(formula.expr, formula.variable, 0, 1).end(0).limit() or S.Zero
            volume = sympy.prod(axis.length for axis in space.axes) * (2 / sympy.pi if space.sphere else 1)
            page.show(f"tr C = |D| k(0) = {number(variance * volume)}")
            if space.sphere:
                page.say("On a sphere, $r$ is the chord between two points.")
            elif any(axis.basis == "fourier" for axis in space.axes) and not periodic:
                page.say("On a torus, the kernel's periodic images add to this.")
        elif space.sphere:
            page.show(f"tr C ≈ {number(globe.trace(formula.expr, formula.variable, space.sphere.radius), 3)}")
            page.say("On a sphere of radius $R$, the harmonics of degree $l$ have $k^2 = l(l + 1)/R^2$.")
        else:
            page.show(
                f"tr C ≈ {number(estimates.trace(formula.expr, Lattice(part.measured(space.axes))), 3)}"
            )


def _verdicts(page: Document, verdicts: list[Verdict]) -> None:
    page.heading("Verdicts")
    open_rules = {verdict.rule for verdict in verdicts if verdict.verdict != "proved"}
    proved = dict.fromkeys(verdict.rule for verdict in verdicts if verdict.rule not in open_rules)
    page.say(f"Proved: {', '.join(proved) or 'nothing'}.")
    for verdict in verdicts:
        if verdict.verdict != "proved":
            waiver = ", and waived" if verdict.waived else ""
            page.say(f"{verdict.rule} is {verdict.verdict} for {verdict.subject}{waiver}.")
