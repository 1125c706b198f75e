"""A program's quantities and conditions, made ready for the fields of one run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.formulas import Formula
from hsidsl.runtime.inference.conditions import FieldCondition
from hsidsl.runtime.inference.quantities import Quantity


@dataclass(frozen=True)
class Questions:
    quantities: Mapping[str, Quantity]
    conditions: Mapping[str, FieldCondition]

    @staticmethod
    def about(
        sides: Mapping[str, FieldSet],
        quantities: Mapping[str, Quantity],
        conditions: Mapping[str, FieldCondition],
    ) -> "Questions":
        """A function written by hand takes plain tensors, and is left as it is."""

        def quantity(name: str, one: Quantity) -> Quantity:
            formula = one.value
            if not isinstance(formula, Formula):
                return one
            return replace(one, value=formula.on(sides, f"quantity `{name}`"))

        def condition(name: str, one: FieldCondition) -> FieldCondition:
            if not isinstance(one.observe, Formula):
                return one
            formula = one.observe.on(sides, f"condition `{name}`")
            return replace(one, observe=formula, affine=frozenset() if formula.reads_angles else one.affine)

        return Questions(
            {name: quantity(name, one) for name, one in quantities.items()},
            {name: condition(name, one) for name, one in conditions.items()},
        )
