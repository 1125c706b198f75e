"""What the first rank tells the user."""

import shutil
import sys
from datetime import timedelta
from typing import TextIO

from hsidsl.runtime import ranks

_showing = False  # whether a terminal's last line is a status


def say(message: str) -> None:
    _print(message, sys.stdout)


def warn(message: str) -> None:
    _print(f"warning: {message}", sys.stderr)


def note(message: str) -> None:
    _print(f"note: {message}", sys.stderr)


def status(message: str) -> None:
    """On a terminal, whatever is said next takes its place. An empty one only clears it."""
    global _showing
    if not sys.stderr.isatty():
        if message:
            _print(message, sys.stderr)
    elif ranks.rank() == 0 and (message or _showing):
        _showing = bool(message)
        line = message[: shutil.get_terminal_size().columns - 1]
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def _print(message: str, stream: TextIO) -> None:
    if ranks.rank() == 0:
        if _showing:
            status("")
        print(message, file=stream, flush=True)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
