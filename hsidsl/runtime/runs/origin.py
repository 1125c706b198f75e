"""The program that a run came from, and whether its user has edited the method in it."""

import inspect
import json
import linecache
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hsidsl.fingerprints import fingerprints
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import write_atomically
from hsidsl.runtime.runs.storage import Json

AS_COMPILED = "as compiled"
ORIGIN = "origin.json"
# Whatever these hold that a result depends on is among a run's settings, and is compared there.
SETTINGS_ALONE = {"HERE", "COUPLING", "PROGRAM"}


def manifest_in(folder: Path) -> Json:
    """Empty for a hand-written model."""
    return _read(folder / "manifest.json", "Compile the spec again.")


def version_of(function: Callable) -> str:
    """A function of the method as a setting. A later compiler may spell its own otherwise, to no effect.

    Call it as the program is built, since the file may be edited afterwards.
    """
    function = inspect.unwrap(getattr(function, "func", function))
    file = inspect.getfile(function if inspect.isfunction(function) else type(function))
    linecache.checkcache(file)
    with suppress(SyntaxError):  # a notebook's cell need not be Python
        found = fingerprints("".join(linecache.getlines(file)))
        name = getattr(function, "__qualname__", type(function).__qualname__).partition(".")[0]
        if name in found:
            compiled = manifest_in(Path(file).parent).get("definitions", {}).get(name)
            return AS_COMPILED if found[name] == compiled else f"edited ({found[name]})"
    return "edited"


def keep_origin(program: Path, task: Path) -> None:
    """Even a finished task takes the latest spec that fits it, so that `hsidsl.load` knows its samplers."""
    names = [name for name in ("spec.hsi", "manifest.json") if (program / name).is_file()]
    if not names:
        return
    origin = {"folder": Path(os.path.relpath(program, task.resolve())).as_posix(), "edited": _edits(program)}
    files = {name: (program / name).read_bytes() for name in names} | {ORIGIN: json.dumps(origin).encode()}
    for name, content in files.items():
        if not ((task / name).is_file() and (task / name).read_bytes() == content):
            write_atomically(task / name, content)


def edits_behind(task: Path) -> tuple[Path, list[str]]:
    """The task's program, and the definitions in it that were edited: before its training, or since."""
    origin = _read(task / ORIGIN, "Run train.py to write it again.")
    program = (task / str(origin.get("folder", "."))).resolve()
    return program, list(dict.fromkeys([*origin.get("edited", ()), *(_edits(program) if origin else ())]))


def _edits(program: Path) -> list[str]:
    if not (program / "model.py").is_file() or not (compiled := manifest_in(program).get("definitions")):
        return []
    try:
        found = fingerprints((program / "model.py").read_text(encoding="utf-8-sig"))
    except (SyntaxError, ValueError):
        return ["model.py"]
    return [n for n, digest in compiled.items() if found.get(n, digest) != digest and n not in SETTINGS_ALONE]


def _read(path: Path, cure: str) -> Json:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). {cure}") from error
