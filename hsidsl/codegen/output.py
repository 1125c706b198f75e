"""A generated folder and its manifest, which tells the compiler's files from edited ones."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from hsidsl import __version__
from hsidsl.atomic import write_texts
from hsidsl.diagnostics import Verdict
from hsidsl.fingerprints import fingerprints
from hsidsl.model import Program

MANIFEST = "manifest.json"


def with_manifest(files: Mapping[str, str], program: Program, verdicts: Sequence[Verdict]) -> dict[str, str]:
    manifest = {
        "version": __version__,
        "name": program.name,
        "verdicts": [verdict.as_json() for verdict in verdicts],
        "waivers": [
            {"rule": rule, "subject": block.subject} for block in program.blocks for rule in block.allow
        ],
        "files": {name: _digest(text) for name, text in files.items()},
        "definitions": fingerprints(files["model.py"]),
    }
    return {**files, MANIFEST: json.dumps(manifest, indent=2) + "\n"}


def stale(files: Mapping[str, str], folder: Path) -> list[Path]:
    """The files that are missing from the folder, or differ."""
    return [folder / name for name, text in files.items() if _read(folder / name) != text]


def edited(files: Mapping[str, str], folder: Path) -> list[Path]:
    """The files that writing would change, though the compiler did not leave them so."""
    try:
        digests = dict(json.loads(_read(folder / MANIFEST) or "")["files"])
    except (ValueError, KeyError, TypeError):
        digests = {}
    ours = {name for name in files if digests.get(name) == _digest(_read(folder / name) or "")}
    if "model.py" in digests:
        ours.add(MANIFEST)
    return [path for path in stale(files, folder) if path.exists() and path.name not in ours]


def write(files: Mapping[str, str], folder: Path) -> None:
    write_texts({path: files[path.name] for path in stale(files, folder)})


def _read(path: Path) -> str | None:
    """With universal newlines, so that a checkout with CRLF does not count as edited."""
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
