"""Claims that must hold for every value of a process's parameters."""

import itertools
from collections.abc import Callable, Iterator, Mapping

from flint import arb
from sympy import Expr

from hsidsl.checks.analysis.balls import ball
from hsidsl.model import Process

Ranges = Mapping[Expr, tuple[Expr, Expr]]
MOST_BOXES = 256


def ranges_of(process: Process) -> dict[Expr, tuple[Expr, Expr]]:
    return {symbol: (each.low, each.high) for symbol, each in process.parameters.items()}


def landmarks(ranges: Ranges) -> Iterator[dict[Expr, Expr]]:
    """The middle, and each range's two ends with the others at their middle: where a claim may be refuted."""
    middle = {symbol: (low + high) / 2 for symbol, (low, high) in ranges.items()}
    yield middle
    yield from (middle | {symbol: end} for symbol, ends in ranges.items() for end in ends)


def throughout(ranges: Ranges, holds: Callable[[dict[Expr, arb]], bool]) -> bool:
    """Whether the ranges can be cut into boxes, on each of which ball arithmetic proves the claim."""
    symbols = list(ranges)
    pending = [(dict(ranges), 0)]
    for _ in itertools.repeat(None, MOST_BOXES):
        box, depth = pending.pop()
        if not holds({symbol: ball(low).union(ball(high)) for symbol, (low, high) in box.items()}):
            if not symbols:
                return False
            low, high = box[symbol := symbols[depth % len(symbols)]]
            halves = (low, (low + high) / 2), ((low + high) / 2, high)
            pending += [(box | {symbol: half}, depth + 1) for half in halves]
        if not pending:
            return True
    return False
