"""The schemas in Markdown, for hovers and for the manual's tables."""

import inspect
import re
from typing import Any, Literal, get_args, get_origin

from hsidsl.model import Block, Formula
from hsidsl.model.covariance import Part
from hsidsl.model.kinds import CONSTRUCTORS, ON_BRIDGES, SCHEMAS
from hsidsl.model.schema import Schema


def summary(schema: type[Schema]) -> str:
    return " ".join(inspect.cleandoc(schema.__doc__ or "").split("\n\n")[0].split())


def default(schema: type[Schema], key: str) -> str:
    if issubclass(schema, Block) and key in schema.default_bindings():
        return f"`{schema.default_bindings()[key].span.text}`"
    info = schema.keys()[key]
    if info.is_required():
        return "required"
    return "" if info.default in (None, ()) else f"`{_spelling(info.default)}`"


def _spelling(value: Any) -> str:
    if isinstance(value, tuple):
        return _spelling(value[0]) if len(value) == 1 else f"[{', '.join(map(_spelling, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def describe(schema: type[Schema], key: str) -> str:
    value = default(schema, key)
    note = "Required." if value == "required" else f"Default: {value}." if value else "Optional."
    return f"**{key}**: {schema.keys()[key].description}\n\n{note}"


def offered_values(schema: type[Schema], key: str) -> list[str]:
    """The words and calls that a key's description names."""
    if (info := schema.keys().get(key)) is None:
        return []
    if info.annotation is bool:
        return ["true", "false"]
    if choices := get_args(info.annotation) if get_origin(info.annotation) is Literal else ():
        return list(choices)
    named = re.findall(r"`(?:[^`=]*= )?([A-Za-z]\w+)(?:\([^`]*)?`", info.description or "")
    return [name for name in dict.fromkeys(named) if name != key]


def is_formula(schema: type[Schema], key: str | None) -> bool:
    def holds(annotation: Any) -> bool:
        return annotation in (Formula, Part) or any(map(holds, get_args(annotation)))

    return key in (keys := schema.keys()) and holds(keys[key].annotation)


def tables() -> str:
    """Every block kind and call, with its keys."""
    common = list(Block.keys())
    parts = ["### Every block", _table(Block, common)]
    for block in SCHEMAS:
        parts += [
            f"### `{block.kind}`" + f" on a {block.family}" * (block.kind in ON_BRIDGES),
            summary(block),
            _table(block, [k for k in list(block.keys()) if k not in common]),
        ]
    for call in dict.fromkeys(CONSTRUCTORS.values()):
        names = ", ".join(f"`{name}(…)`" for name, other in CONSTRUCTORS.items() if other is call)
        first = f"`{call.positional}` may come first, without its key."
        parts += [f"### {names}", f"{summary(call)} {first}", _table(call, list(call.keys()))]
    return "\n\n".join(parts) + "\n"


def _table(schema: type[Schema], keys: list[str]) -> str:
    rows = [(f"`{key}`", default(schema, key), schema.keys()[key].description or "") for key in keys]
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *(f"| {line} |" for line in lines)])
