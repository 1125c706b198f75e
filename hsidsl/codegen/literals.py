"""Settings as Python source, laid out as a formatter would. A user's text only ever becomes a literal."""

import math
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

WIDTH = 110
INDENT = "    "


class Code(str):
    """Python source, as opposed to text."""


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


def literal(value: Any, before: str = "", after: str = "", indent: str = "") -> str:
    """`before`, the value and `after` on one line if they fit, and else with one item on each line."""
    line = f"{indent}{before}{_flat(value)}{after}"
    if len(line) <= WIDTH:
        return line
    if (parts := _parts(value)) is None:
        return f"{line}  # noqa: E501"
    opener, items, closer = parts
    lines = [literal(item, label, ",", indent + INDENT) for label, item in items]
    return "\n".join([f"{indent}{before}{opener}", *lines, f"{indent}{closer}{after}"])


def docstring(text: str, indent: str = "") -> str:
    """Paragraphs as a docstring, with whatever could end it early escaped. Indented ones are not wrapped."""
    text = '"""' + _printable(text.strip()).replace('"', "'")
    if "\n" not in text and len(line := f'{indent}{text}"""') <= WIDTH:
        return line
    wrapper = textwrap.TextWrapper(
        WIDTH, indent, indent, break_on_hyphens=False, break_long_words="\\" not in text
    )
    paragraphs = (each if each.startswith(" ") else wrapper.fill(each) for each in text.split("\n\n"))
    return "\n\n".join(paragraphs) + f'\n{indent}"""'


def numbers(value: Any) -> Any:
    """A number or a nested list of them, as floats in tuples."""
    return tuple(map(numbers, value)) if isinstance(value, list) else float(value)


def text_literal(text: str) -> str:
    if '"' in text and "'" not in text:
        return repr(text)
    return '"' + _printable(text).replace("\n", "\\n").replace('"', '\\"') + '"'


def _printable(text: str) -> str:
    return re.sub(".", lambda c: c[0] if c[0].isprintable() and c[0] != "\\" else ascii(c[0])[1:-1], text)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    match value:
        case Call(function, arguments, keywords):
            items = [("", item) for item in arguments] + [(f"{key}=", item) for key, item in keywords.items()]
            return f"{function}(", items, ")"
        case dict():
            return "{", [(f"{_flat(key)}: ", item) for key, item in value.items()], "}"
        case tuple():
            return "(", [("", item) for item in value], ")"
        case list():
            return "[", [("", item) for item in value], "]"
    return None


def _flat(value: Any) -> str:
    if parts := _parts(value):
        opener, items, closer = parts
        lone = isinstance(value, tuple) and len(value) == 1
        return opener + ", ".join(label + _flat(item) for label, item in items) + "," * lone + closer
    match value:
        case Code():
            return value
        case str():
            return text_literal(value)
        case float() if not math.isfinite(value):
            return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
        case int() if abs(value) >= 1_000:
            return f"{value:_}"
    return repr(value).replace("e+", "e")


def joined_signature(function: str) -> str:
    """Its parameters on the line of its name, if they fit there under the name that it was given."""
    found = re.match(r"(def \w+\()\n    (.*[^,])\n(\).*)", function)
    line = "".join(found.groups()) if found else ""
    return line + function[found.end() :] if found and len(line) <= WIDTH else function
