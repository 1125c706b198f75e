"""What the first rank tells the user."""

import sys
from datetime import timedelta

from hsidsl.runtime import ranks


def say(message: str) -> None:
    if ranks.rank() == 0:
        print(message, flush=True)


def warn(message: str) -> None:
    if ranks.rank() == 0:
        print(f"warning: {message}", file=sys.stderr, flush=True)


def note(message: str) -> None:
    if ranks.rank() == 0:
        print(f"note: {message}", file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
