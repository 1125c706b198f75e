"""The driver: parse, resolve, check, emit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hsidsl import checks, codegen
from hsidsl.codegen import output
from hsidsl.diagnostics import Diagnostic, Findings, Source, Span, SpecError, fault
from hsidsl.model import Program, resolve
from hsidsl.syntax import read_source


def check(
    spec: Path | Source, settings: Sequence[str] = (), trained: bool = False
) -> tuple[Program | None, Findings]:
    """A spec's program, unless it has errors, and the findings. Raises OSError if it is unreadable.

    The spec of a `trained` run is not asked whether it can run, so that no later rule of that kind shuts it.
    """
    name = spec.name if isinstance(spec, Source) else str(spec)
    try:
        program, faults = resolve(source := spec if isinstance(spec, Source) else read_source(spec), settings)
    except SpecError as error:
        return None, Findings(name, (), error.diagnostics)
    if not (program.declared or program.scope.top or faults):
        cure = "`hsidsl init DATA` drafts one from your data"
        return None, Findings(
            name, (), (Diagnostic("missing_block", "the spec is empty", Span(source, 0, 0), help=cure),)
        )
    verdicts, diagnostics = checks.check(program, practical=not trained)
    findings = Findings(name, tuple(verdicts), tuple(sorted([*faults, *diagnostics], key=_position)))
    return (None if findings.failed else program), findings


def generate(
    spec: Path | Source, folder: Path, settings: Sequence[str] = (), trained: bool = False
) -> tuple[dict[str, str], Findings]:
    """The text of each generated file, or no files if the spec has errors."""
    program, findings = check(spec, settings, trained)
    if program is None:
        return {}, findings
    try:
        return output.with_manifest(codegen.generate(program, folder), program, findings.verdicts), findings
    except SpecError as error:
        return {}, replace(findings, diagnostics=findings.diagnostics + error.diagnostics)


def write(files: dict[str, str], folder: Path, spec: Path, force: bool = False) -> None:
    """Raises SpecError, with nothing written, if that would lose the user's work."""
    edited = output.edited(files, folder)
    if any(path.samefile(spec) for path in edited):
        raise fault(
            "edited", f"compiling into {folder} would overwrite {spec} itself", None, "choose another --out"
        )
    if edited and not force:
        names = ", ".join(path.name for path in edited)
        cure = "keep your changes by choosing another --out, or discard them with --force"
        raise fault(
            "edited", f"{folder} has files that were edited, or are not the compiler's: {names}", None, cure
        )
    output.write(files, folder)


def _position(diagnostic: Diagnostic) -> tuple[str, int]:
    return (diagnostic.span.source.name, diagnostic.span.start) if diagnostic.span else ("", 0)
