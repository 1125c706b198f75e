"""Syntax errors in words, with the fix for what people paste from papers and other languages."""

import unicodedata
from collections.abc import Collection

from lark import Token

from hsidsl.diagnostics import Diagnostic, Source
from hsidsl.syntax.layout import span_of

_CURES = {
    ":": "write `key = value`",
    ";": "separate bindings with a comma or a line end",
    "√": "write sqrt(…)",
    "|∣‖": "write abs(…)",
    "%/": "comments start with #",
    "\\$": "write plain text, not LaTeX: gamma(t) = sqrt(t*(1 - t))",
    "<>≤≥": "there are no comparisons: a condition takes a value, as in `Y = X(T), given = 1, noise = 0.1`",
    "~∼≈": "write `=`, or `∝` (also spelt `propto`)",
    "\"'“”‘’": "close the text with a matching quote on the same line",
    ".": "put a file's or a module's name in quotes (inside single quotes, in a shell)",
    "{": "blocks are never nested, and formulas group with ( )",
    "\0": "save the file as UTF-8",
}
_STARTS_VALUE = {"NAME", "NUMBER", "LPAR"}
_ENDS_VALUE = {"NAME", "NUMBER", "RPAR", "RSQB", "SUPERSCRIPT"}


def unexpected(token: Token, previous: Token | None, expected: Collection[str], source: Source) -> Diagnostic:
    at_end = token.type in ("_NEWLINE", "$END")
    found = "the end of the line" if at_end else f"`{token}`" if token.isprintable() else ascii(token.value)
    if "NUMBER" in expected:
        message = f"expected a value, found {found}"
    elif "EQUALS" in expected and "PLUS" not in expected:
        message = f"expected `=`, found {found}"
    elif "NAME" in expected and "PLUS" not in expected:
        message = f"expected a name, found {found}"
    else:
        message = f"did not expect {found}"
    span = span_of(previous if at_end and previous else token, source)
    return Diagnostic("syntax", message, span, help=_cure(token, previous))


def _cure(token: Token, previous: Token | None) -> str:
    if previous and previous.type == "SUPERSCRIPT" and token == "(":
        return "write L2(D) for the space, sin(t)^2 for a function's power, and t^2*(…) for a product"
    if previous and previous.type in _ENDS_VALUE and token.type in _STARTS_VALUE:
        product = f"{previous}*{token}" + ("…)" if token == "(" else "")
        return f"to multiply, write `{product}`; to start another binding, add a comma"
    if previous and previous == "," and token.type == "NUMBER":
        return "a comma separates values: write thousands as 10_000 and decimals as 0.05"
    if token.type == "EQUALS":
        return "a binding has one `=`, and needs a value before the next one starts"
    if token.type == "STRAY" and (plain := unicodedata.normalize("NFKC", token)) != token:
        is_typable = plain.isalpha() or plain.isascii()
        return f"write a plain `{plain}`" if is_typable else "write it in plain characters"
    return next((cure for marks, cure in _CURES.items() if token and token.value in marks), "")
