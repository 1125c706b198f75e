"""Brackets and line ends: which line ends separate statements, and which only continue one."""

from collections.abc import Iterator

from lark import Token
from lark.lark import PostLex

from hsidsl import limits
from hsidsl.diagnostics import Diagnostic, Source, Span

_OPERATORS = {"PLUS", "MINUS", "TIMES", "OVER", "_POWER"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Spelling(PostLex):
    """Keeps the two terminals that no rule mentions."""

    always_accept = ("STRAY", "PROPTO_SIGN")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return (token.update("PROPTO") if token.type == "PROPTO_SIGN" else token for token in stream)


def span_of(token: Token, source: Source) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def join_lines(tokens: list[Token], source: Source) -> tuple[list[Token], list[Diagnostic]]:
    """Drop the line ends that continue a statement, and report brackets that do not pair up."""
    kept: list[Token] = []
    faults: list[Diagnostic] = []
    opened: list[Token] = []

    def unclosed() -> None:
        bracket = opened.pop()
        message, cure = f"this `{bracket}` is never closed", f"add `{_CLOSERS[bracket.value]}`"
        faults.append(Diagnostic("syntax", message, span_of(bracket, source), help=cure))

    for token in tokens:
        if token.value in ("{", "}"):
            while opened and opened[-1].value != "{":
                unclosed()
        if token.value in _CLOSERS:
            opened.append(token)
            if len(opened) > limits.NESTING:
                raise limits.exceeded(
                    "brackets are nested too deeply", limits.NESTING, span_of(token, source)
                )
        elif token.value in _CLOSERS.values():
            if opened and _CLOSERS[opened[-1].value] == token.value:
                opened.pop()
            else:
                faults.append(Diagnostic("syntax", f"this `{token}` closes nothing", span_of(token, source)))
        elif token.type == "_NEWLINE":
            in_brackets = opened and opened[-1].value != "{"
            if in_brackets or (kept and kept[-1].type in {*_OPERATORS, "EQUALS", "PROPTO", "_NEWLINE"}):
                continue
        if token.type in {*_OPERATORS, "LBRACE"} and kept and kept[-1].type == "_NEWLINE":
            kept.pop()
        kept.append(token)
    while opened:
        unclosed()
    return kept, faults
