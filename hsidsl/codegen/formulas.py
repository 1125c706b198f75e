"""Formulas over fields as functions of `Values`, and the quantities and conditions that use them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from sympy import Expr

from hsidsl.codegen.literals import INDENT, Call, Code, docstring, literal, numbers
from hsidsl.codegen.module import Body, Module, quote
from hsidsl.codegen.printer import CALL
from hsidsl.model import FieldCondition, Formula, Program, Quantity
from hsidsl.model.arrays import Array, arrays_in, steps_of
from hsidsl.model.field_words import AXES
from hsidsl.model.questions import degrees

_INLINE = 40  # characters, past which a step gets a line of its own


def questions(module: Module, program: Program) -> dict[str, Code | None]:
    """Written last, so that no name of theirs moves one of the method's."""
    module.section("Questions for the trained bridges. No run depends on them.")
    quantities = {
        block.name: module.call(
            "inference.quantities.Quantity",
            _of_ends(module, f"{block.name}_value", block.formula),
            above=block.above,
            below=block.below,
        )
        for block in program.all(Quantity)
    }
    conditions = {block.name: _condition(module, block) for block in program.all(FieldCondition)}
    return {
        key: module.assign(key.upper(), blocks) if blocks else None
        for key, blocks in (("quantities", quantities), ("conditions", conditions))
    }


def _condition(module: Module, block: FieldCondition) -> Call:
    affine = [f'"{end}"' for end, degree in degrees(block.observation).items() if degree == 1]
    return module.call(
        "inference.conditions.FieldCondition",
        _of_ends(module, f"{block.name}_observe", block.observation),
        noise=None if block.noise is None else numbers(block.noise),
        affine=Code(f"frozenset({{{', '.join(affine)}}})") if affine else None,
        given=None if block.given is None else numbers(block.given),
    )


def _of_ends(module: Module, name: str, formula: Formula) -> Call:
    values = module.runtime("domains.Values")
    lines, result = statements(module, formula.named, formula.constants, like="x1")
    body = [docstring(quote(formula), INDENT), *lines, literal(result, "return ", indent=INDENT)]
    function = module.definition(name, f"(x0: {values}, x1: {values}) -> {values}", body)
    return module.call("fields.formulas.Formula", function, reads=tuple(degrees(formula)))


def of_state(module: Module, name: str, doc: str, value: Expr, constants: Mapping, grid: Code) -> Code:
    """A function of a process's fields, (path, *grid), that gives a plain tensor."""
    values = module.runtime("domains.Values")
    lines, result = statements(module, value, constants, like="X")
    start = f"{INDENT}X = {values}.of(fields[..., None], {grid}, gaps=False)"
    last = [literal(result, "value = ", indent=INDENT), f"{INDENT}return value.tensor()"]
    return module.definition(
        name, "(fields: Tensor) -> Tensor", [docstring(doc, INDENT), start, *lines, *last]
    )


def statements(module: Module, value: Expr, constants: Mapping, like: str) -> tuple[list[str], Code | Call]:
    """The lines that lead up to a value, and its own code. `like` names some `Values` on the domain."""
    steps = list(steps_of(value))
    parts = [value, *(operand for step in steps for operand in step.operands)]
    body = module.body(parts, constants)
    uses = Counter(array for part in parts for array in arrays_in(part) for _ in range(part.count(array)))
    result, taken = None, {*body.printer.scalars.values(), like}
    for step in steps:
        code = _code(module, body, step, like)
        text = literal(code)
        if step == value:
            result = code
        elif step.operation != "end" and (uses[step] > 1 or len(text) > _INLINE or _label(step)):
            text = module.local(_label(step) or step.operation, taken)
            body.lines.append(literal(code, f"{text} = ", indent=INDENT))
        body.printer.tensors[step] = text
    result = result or Code(body.code(value))
    return body.lines, result


def _label(step: Array) -> str:
    if step.operation == "coordinate":
        return AXES[step.settings[0]]
    return re.sub(r"^\d+$", "field", str(step.settings[0])) if step.operation == "field" else ""


def _code(module: Module, body: Body, step: Array, like: str) -> Code | Call:
    if step.operation == "end":
        return Code(step.settings[0])
    if step.operation == "coordinate":
        space = [Code(f"SPACES[{literal(step.extent.space)}]")] if step.extent.space else []
        return Call(f"{like}.coordinate", (*step.settings, *space))
    if step.operation in ("stack", "channels"):
        keywords: dict[str, Any] = {"like": Code(like)} | (
            {"channels": True} if step.operation != "stack" else {}
        )
        items = tuple(Code(body.code(item)) for item in step.operands)
        return Call(f"{module.runtime('domains.Values')}.stack", items, keywords)
    own = body.code(step.operands[0], CALL)
    if step.operation == "index":
        return Code(f"{own}[{', '.join(map(_subscript, step.settings))}]")
    others = tuple(Code(body.code(operand)) for operand in step.operands[1:])
    return Call(f"{own}.{step.operation}", (*others, *step.settings))


def _subscript(part: int | slice) -> str:
    if isinstance(part, int):
        return str(part)
    return ":".join("" if end is None else str(end) for end in (part.start, part.stop))
