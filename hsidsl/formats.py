"""Findings as text for people, as JSON for programs, and as annotations for GitHub Actions."""

import json
from collections.abc import Callable, Sequence
from itertools import groupby

from hsidsl.diagnostics import Diagnostic, Findings, Label, Span

_MOST_SHOWN = 50
_CONTEXT = 60  # characters of a long line on each side of a span's start


def text(files: Sequence[Findings]) -> str:
    return "\n".join(f"{diagnostics(findings.diagnostics)}{summary(findings)}" for findings in files)


def diagnostics(found: Sequence[Diagnostic]) -> str:
    more = f"… and {len(found) - _MOST_SHOWN} more\n\n" if len(found) > _MOST_SHOWN else ""
    return "".join(f"{_diagnostic(each)}\n\n" for each in found[:_MOST_SHOWN]) + more


def summary(findings: Findings) -> str:
    counts = {
        "error": sum(each.severity == "error" for each in findings.diagnostics),
        "warning": sum(each.severity == "warning" for each in findings.diagnostics),
    }
    parts = [f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count]
    if findings.verdicts:
        proved = sum(each.verdict == "proved" for each in findings.verdicts)
        parts.append(f"{proved} of {len(findings.verdicts)} rules proved")
    if waived := sum(each.waived and each.verdict != "proved" for each in findings.verdicts):
        parts.append(f"{waived} waived")
    return _visible(f"{findings.path}: {', '.join(parts) or 'no errors'}")


def _diagnostic(diagnostic: Diagnostic) -> str:
    lines = [f"{diagnostic.severity}[{diagnostic.rule}]: {diagnostic.message}"]
    marks = [(label, "-") for label in diagnostic.related]
    if diagnostic.span:
        marks.insert(0, (Label(diagnostic.span, diagnostic.label), "^"))
    gutter = " " * max((len(str(label.span.line)) for label, _ in marks), default=1)
    sources = list(dict.fromkeys(label.span.source for label, _ in marks))
    for source in sources:
        here = [mark for mark in marks if mark[0].span.source == source]
        lines.append(f"{gutter}--> {source.name}:{here[0][0].span.line}:{here[0][0].span.column}")
        here.sort(key=lambda mark: mark[0].span.start)
        for (number, shown), group in groupby(
            here, lambda mark: (mark[0].span.line, _excerpt(mark[0].span)[0])
        ):
            lines.append(f"{number:>{len(gutter)}} | {shown}")
            for label, mark in group:
                _, offset, width = _excerpt(label.span)
                lines.append(f"{gutter} | {' ' * offset}{mark * width} {label.message}")
    if diagnostic.help:
        lines.append(f"{gutter} = help: {diagnostic.help}")
    return "\n".join(_visible(line).rstrip() for line in lines)


def _excerpt(span: Span) -> tuple[str, int, int]:
    """The span's first line, cut if it is very long, and the span's offset and width in it."""
    offset = span.column - 1
    line = span.source.text[span.start - offset :].partition("\n")[0]
    if offset > 2 * _CONTEXT:
        line, offset = "…" + line[offset - _CONTEXT :], _CONTEXT + 1
    if len(line) > 4 * _CONTEXT:
        line = line[: 4 * _CONTEXT] + "…"
    return line, offset, max(1, min(span.end - span.start, len(line) - offset))


def _visible(line: str) -> str:
    """One column for each character, and nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "�" for c in line)


def as_json(files: Sequence[Findings]) -> str:
    def entry(diagnostic: Diagnostic, path: str) -> dict[str, str | int]:
        span = diagnostic.span
        return {
            "rule": diagnostic.rule,
            "severity": diagnostic.severity,
            "message": diagnostic.message,
            "line": span.line if span else 1,
            "column": span.column if span else 1,
            "source": span.source.name if span else path,
            "label": diagnostic.label,
            "help": diagnostic.help,
        }

    entries = [
        {
            "path": findings.path,
            "verdicts": [verdict.as_json() for verdict in findings.verdicts],
            "diagnostics": [entry(diagnostic, findings.path) for diagnostic in findings.diagnostics],
        }
        for findings in files
    ]
    return json.dumps({"files": entries}, indent=2)


def github(files: Sequence[Findings]) -> str:
    lines = []
    for findings in files:
        for each in findings.diagnostics:
            span = each.span if each.span and each.span.source.path else None
            place = {"file": span.source.name, "line": span.line, "col": span.column} if span else {}
            properties = ({"file": findings.path} | place | {"title": each.rule}).items()
            listed = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in properties)
            lines.append(f"::{each.severity} {listed}::{_escaped(each.prose())}")
    return "\n".join(lines)


def _escaped(value: str, also: str = "") -> str:
    return value.translate({ord(c): f"%{ord(c):02X}" for c in "%\r\n" + also})


FORMATS: dict[str, Callable[[Sequence[Findings]], str]] = {"text": text, "json": as_json, "github": github}
