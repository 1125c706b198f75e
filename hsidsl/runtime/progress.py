"""Telling that a long stage is under way. A short one says nothing."""

import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from hsidsl.runtime import console

T = TypeVar("T")

TICK_SECONDS = 0.5
QUIET_SECONDS = 5.0  # before a stage first speaks
LINE_SECONDS = (9.0, 60.0)  # between a log's lines, at least and at most
LINE_SHARE = 0.1  # of the time so far


@dataclass
class Stage:
    title: str
    started: float
    counts: list[list[int]] = field(default_factory=list)  # done and in all, of each loop, outermost first

    def __str__(self) -> str:
        share, seconds = 0.0, time.monotonic() - self.started
        for done, total in reversed(self.counts.copy()):
            share = (done + share) / max(total, 1)
        if not share:
            return f"{self.title}: {console.clock(seconds)} so far"
        return f"{self.title}: {share:.0%}, about {console.clock(seconds * (1 - share) / share)} left"


_OPEN: ContextVar[list[Stage] | None] = ContextVar("stages", default=None)


@contextmanager
def stage(title: str) -> Iterator[None]:
    """The innermost stage is told: on a terminal in one line that is rewritten, and in a log now and then."""
    if stages := _OPEN.get():
        stages.append(Stage(title, time.monotonic()))
        try:
            yield
        finally:
            stages.pop()
        return
    stages = [first := Stage(title, time.monotonic())]
    due = first.started + QUIET_SECONDS

    def tell() -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            console.status(str(stages[-1]))
            pause = min(max(LINE_SHARE * (now - first.started), LINE_SECONDS[0]), LINE_SECONDS[1])
            due = now if sys.stderr.isatty() else now + pause

    token = _OPEN.set(stages)
    try:
        with ticking(tell, TICK_SECONDS):
            yield
    finally:
        _OPEN.reset(token)
        console.status("")


def counted(items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Lets the stage say how far it has come. The loop should be most of it, or of a counted loop's turn."""
    stages, count = _OPEN.get(), [0, len(items) if isinstance(items, Collection) else total or 1]
    counts = stages[-1].counts if stages else []
    depth = len(counts)
    counts.append(count)
    try:
        for item in items:
            yield item
            count[0] += 1
    finally:
        del counts[depth:]


@contextmanager
def ticking(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `action` this often, from another thread."""

    def tick() -> None:
        while not over.wait(seconds):
            action()

    over, thread = threading.Event(), threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
