"""The part of `hsidsl explain` about a bridge's quantities and conditions."""

from hsidsl.checks.explain.typeset import Document
from hsidsl.model import FieldCondition, Formula, Program, Quantity
from hsidsl.model.arrays import extent_of
from hsidsl.model.lists import leaves
from hsidsl.model.questions import degrees, wanted_ends

_KINDS: dict[float, str] = {0: "does not depend on", 1: "is affine in"}


def explain_questions(page: Document, program: Program) -> None:
    for quantity in program.all(Quantity):
        page.heading(f"Quantity `{quantity.name}`")
        page.say(f"$Q$ is {_described(quantity.formula)}, computed for every draw.")
        for low, high in _ranges(quantity):
            page.show(f"P({low}Q{high})")
    for condition in program.all(FieldCondition):
        page.heading(f"Condition `{condition.name}`")
        exact = not any(leaves(condition.noise or 0))
        how = "Every draw meets it." if exact else "It is read with Gaussian noise."
        page.say(f"$Y$ is {_described(condition.observation)}. {how}")
        for name, end in wanted_ends(program).items():
            kind = _KINDS.get(degrees(condition.observation).get(end, 0), "is not known to be affine in")
            page.say(f"It {kind} ${end}$, which bridge `{name}` draws.")


def _described(formula: Formula) -> str:
    extent = extent_of(formula.expr)
    channels = " for each channel" * (extent.channels is None)
    return f"{extent}{channels}, from {' and '.join(f'${end}$' for end in degrees(formula))}"


def _ranges(quantity: Quantity) -> list[tuple[str, str]]:
    lows, highs = [f"{x:g} < " for x in quantity.above or ()], [f" < {x:g}" for x in quantity.below or ()]
    return list(zip(lows or [""] * len(highs), highs or [""] * len(lows), strict=True))
