"""What the compiler has to say about a spec, as data. `hsidsl.formats` renders it."""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

# Faults in a spec's text or files. The mathematical rules are in `hsidsl.checks`.
LANGUAGE_RULES = {
    "syntax": "The text does not follow the grammar.",
    "limit": "The spec is past one of the stated limits on size, nesting or numbers.",
    "file": "A file cannot be read or written.",
    "unknown_block": "No kind of block has this name, or `--set` names no single block.",
    "unknown_key": "The block or call has no such key. Names of your own go at the top level.",
    "unknown_name": "The name is not a parameter, a key of its block, a top-level binding or a built-in.",
    "unknown_rule": "`allow` names no rule.",
    "missing_key": "A key that has no default is left out.",
    "missing_block": "The spec is empty, or lacks a block that a program needs.",
    "duplicate": "Something is given twice in one place.",
    "cycle": "A name, block or file is defined by way of itself.",
    "type": "A value is of the wrong sort, such as text where a number belongs.",
    "value": "A value is of the right sort, but out of range or at odds with another.",
    "unused": "A binding has no effect: an error for a key outside its block or a `--set`, else a warning.",
    "data": "`init` cannot draft a spec from this data.",
    "edited": "Writing would overwrite your own work.",
    "stale": "`compile --check` found that compiling would change the generated folder.",
}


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

    def prose(self) -> str:
        """Everything it says, for a place that cannot draw the source."""
        labels = [Label(self.span, self.label)] if self.span and self.label else []
        notes = [f"`{label.span.text}`: {label.message}" for label in (*labels, *self.related)]
        return "\n".join([self.message, *notes, *([f"help: {self.help}"] if self.help else [])])


@dataclass(frozen=True)
class Verdict:
    rule: str
    subject: str
    verdict: Literal["proved", "refuted", "undecided"]
    waived: bool = False

    def as_json(self) -> dict[str, str | bool]:
        return {key: value for key, value in asdict(self).items() if value}


@dataclass(frozen=True)
class Findings:
    """All that one run learned about one spec."""

    path: str
    verdicts: tuple[Verdict, ...]
    diagnostics: tuple[Diagnostic, ...]

    @property
    def failed(self) -> bool:
        return any(diagnostic.severity == "error" for diagnostic in self.diagnostics)


class SpecError(ValueError):
    """Faults in a spec. It is a ValueError so that pydantic gathers one from every key of a block."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("; ".join(diagnostic.message for diagnostic in diagnostics))
        self.diagnostics = diagnostics


def fault(rule: str, message: str, span: Span | None, help: str = "") -> SpecError:
    return SpecError(Diagnostic(rule, message, span, help=help))


def closest(word: str, choices: Iterable[str]) -> str:
    """Offers the choice that a misspelt word is nearest to, if any is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:40].lower(), by_lower_case, n=1)  # slow on long text
    return f"did you mean `{by_lower_case[close[0]]}`?" if close else ""


def suggestion(word: str, choices: Collection[str]) -> str:
    """The closest choice, or else all of them if they are few."""
    listed = ", ".join(f"`{choice}`" for choice in choices)
    return closest(word, choices) or (f"choose from {listed}" if 0 < len(choices) <= 16 else "")
