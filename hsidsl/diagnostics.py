"""What the compiler has to say about a spec, as data. `hsidsl.formats` renders it."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Source:
    """A spec file, or text that stands in for one: a `--set` option or the built-in defaults."""

    name: str
    text: str = field(repr=False)
    path: Path | None = None


@dataclass(frozen=True)
class Span:
    """Characters `start` to `end` of a source. Lines and columns count from 1."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        """The user's own spelling."""
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def to(self, last: "Span") -> "Span":
        return Span(self.source, self.start, last.end)


@dataclass(frozen=True)
class Label:
    """A second place that helps to explain a diagnostic."""

    span: Span
    message: str


@dataclass(frozen=True)
class Diagnostic:
    rule: str
    message: str
    span: Span | None = None
    severity: Literal["error", "warning"] = "error"
    label: str = ""  # printed under `span`
    related: tuple[Label, ...] = ()
    help: str = ""


@dataclass(frozen=True)
class Verdict:
    rule: str
    subject: str
    verdict: Literal["proved", "refuted", "undecided"]
    waived: bool = False


class SpecError(ValueError):
    """Faults in a spec. It is a ValueError so that pydantic gathers one from every key of a block."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("; ".join(diagnostic.message for diagnostic in diagnostics))
        self.diagnostics = diagnostics


def fault(rule: str, message: str, span: Span | None, help: str = "") -> SpecError:
    return SpecError(Diagnostic(rule, message, span, help=help))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The closest of `choices` to a misspelt word, or else all of them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean `{by_lower_case[close[0]]}`?"
    listed = ", ".join(f"`{choice}`" for choice in by_lower_case.values())
    return f"choose from {listed}" if 0 < len(by_lower_case) <= 16 else ""
