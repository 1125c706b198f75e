"""The formulas of a bridge's quantities and conditions are real, as far as the spec alone can tell."""

from collections.abc import Iterator

from hsidsl.checks.findings import Finding
from hsidsl.checks.process import unreal
from hsidsl.model import FieldCondition, Program, Quantity

RULES = ()


def judge(program: Program) -> Iterator[Finding]:
    for quantity in program.all(Quantity):
        yield from unreal(quantity, quantity.formula, [{}], None)
    for condition in program.all(FieldCondition):
        yield from unreal(condition, condition.observation, [{}], None)
