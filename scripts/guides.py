"""Follows a guide as a reader would, in the current folder and in this process."""

import re
import runpy
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hsidsl import cli

ROOT = Path(__file__).resolve().parents[1]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))


def blocks(guide: Path) -> list[tuple[str, str]]:
    return re.findall(r"(?s)```(\w+)\n(.*?)```", guide.read_text(encoding="utf-8"))


def follow(guide: Path, edited: Callable[[str], str] = str) -> dict[str, Any]:
    """Returns the names that its Python left. Each block of code is `edited` first."""
    shutil.copytree(ROOT / "specs", "specs", dirs_exist_ok=True)
    names: dict[str, Any] = {}
    for language, text in blocks(guide):
        if language == "python":
            exec(edited(text), names)
        elif language == "sh":
            for line in text.splitlines():
                _run(*shlex.split(edited(line)))
    return names


def _run(program: str, *arguments: str) -> None:
    try:
        if program == "hsidsl":
            cli.execute(list(arguments))
        else:
            script = Path(arguments[0]) if Path(arguments[0]).exists() else ROOT / arguments[0]
            with (
                patch.object(sys, "argv", list(arguments)),
                patch.object(sys, "path", [str(script.parent), *sys.path]),
            ):
                runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    finally:
        sys.modules.pop("model", None)  # the next program has its own
