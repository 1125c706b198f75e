"""Work is counted in steps, not seconds, so that a verdict is the same on every machine."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import flint

STEPS = 300_000  # for one question; a step is about one operation on balls
PRECISION = 384  # bits

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_left: ContextVar[list[int]] = ContextVar("steps left")
_memories: list[dict[Any, Any]] = []


class Undecided(Exception):
    """Neither a proof nor a counterexample was found. The message says what stood in the way."""


class OutOfSteps(Undecided):
    def __init__(self) -> None:
        super().__init__("the formula is too intricate for the checker's step budget")


@contextmanager
def budget(steps: int = STEPS) -> Iterator[None]:
    """Give one question its steps, and Arb its working precision.

    A question within another is charged to it, and may overdraw it by half: a last resort then still runs.
    """
    outer = _left.get(None)
    granted = min(steps, outer[0] + STEPS // 2) if outer else steps
    token = _left.set(left := [granted])
    try:
        with flint.ctx.workprec(PRECISION):
            yield
    except RecursionError:
        raise Undecided("the formula is nested too deeply") from None
    finally:
        _left.reset(token)
        if outer:
            outer[0] -= granted - max(left[0], 0)


def spend(steps: int) -> None:
    if left := _left.get(None):
        left[0] -= steps
        if left[0] < 0:
            raise OutOfSteps


def remembered(function: F) -> F:
    """Cache answers and failures alike, until `forget`."""
    memory: dict[Any, Any] = {}
    _memories.append(memory)

    @functools.wraps(function)
    def lookup(*arguments: Any) -> Any:
        answer = memory.get(arguments, memory)
        if answer is memory:
            spend(1)
            try:
                answer = function(*arguments)
            except OutOfSteps:
                raise
            except Undecided as obstacle:
                answer = obstacle
            memory[arguments] = answer
        if isinstance(answer, Undecided):
            raise answer.with_traceback(None)
        return answer

    return cast(F, lookup)


def forget() -> None:
    """Remembered answers cost no steps, so each program starts without those of the last."""
    for memory in _memories:
        memory.clear()


def first(searches: Iterable[Callable[[], T | None]]) -> T | None:
    """The first counterexample that any search finds: one settles a claim, whatever the others leave open."""
    obstacle = None
    for search in searches:
        try:
            if (found := search()) is not None:
                return found
        except Undecided as error:
            obstacle = obstacle or error
    if obstacle:
        raise obstacle
    return None
