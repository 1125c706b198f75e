"""Whether noise that enters only some directions is carried by the drift to all that is observed.

Hörmander's brackets at the start prove it. For a linear equation, Kalman's rank decides it both ways.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import sympy
from flint import arb
from sympy import Expr

from hsidsl.checks.analysis import Undecided, first, sign
from hsidsl.checks.analysis.balls import ball, evaluate, excludes_zero
from hsidsl.checks.analysis.budget import spend
from hsidsl.checks.findings import Failure
from hsidsl.checks.ranges import ranges_of, throughout
from hsidsl.model import Condition, Process, t
from hsidsl.model.arithmetic import by_differential, size, substitute
from hsidsl.model.lists import leaves
from hsidsl.model.process import Coefficients
from hsidsl.model.state import MEAN

Field = tuple[Expr, ...]  # a vector field, with an entry for each coordinate that matters
KINKS = (sympy.Abs, sympy.Min, sympy.Max, sympy.sign)
EXTRA_DEPTH, WIDEST = 3, 64  # of the brackets: beyond the number of coordinates, and at each depth
LARGEST_IRRATIONAL = 6  # coordinates of a linear equation whose rank needs more than fractions
DERIVATIVE_COST = 10
CURE = "give it noise of its own, or let the drift couple it to a coordinate that has some"


class Seen(NamedTuple):
    """Numbers that are read at one time."""

    numbers: list[Expr]
    exact: list[Expr]  # those among them that need a joint density


def unreached(process: Process, parts: Coefficients, conditions: list[Condition]) -> Failure | None:
    """With no condition, the whole state counts as observed."""
    entries = leaves(process.state.entries)
    groups = [seen for each in conditions for seen in _by_time(each, entries)] or [Seen(entries, entries)]
    equation = _Equation(process, parts)
    return first(partial(equation.misses, Seen(*map(list, seen))) for seen in _distinct(groups))


def _distinct(groups: Iterable[Seen]) -> Iterable[tuple[tuple[Expr, ...], ...]]:
    return dict.fromkeys(tuple(map(tuple, seen)) for seen in groups)


def _by_time(condition: Condition, entries: list[Expr]) -> Iterator[Seen]:
    mean = {MEAN: sympy.Add(*entries) / len(entries)}
    numbers = [substitute(number, mean) for number in leaves(condition.observation.expr)]
    read = list(zip(condition.observation.times, numbers, condition.exact, strict=True))
    for time in dict.fromkeys(condition.observation.times):
        now = [(number, exact) for when, number, exact in read if when == time]
        yield Seen([number for number, _ in now], [number for number, exact in now if exact])


class _Equation:
    def __init__(self, process: Process, parts: Coefficients) -> None:
        self.entries = entries = leaves(process.state.entries)
        self.drift = dict(zip(entries, parts.drift, strict=True))
        self.noise = dict(zip(entries, parts.diffusion, strict=True))
        self.start = {t: sympy.S.Zero, **dict(zip(entries, leaves(process.state.start), strict=True))}
        self.ranges = ranges_of(process)
        self.inputs = {
            x: sympy.Tuple(self.drift[x], *self.noise[x]).free_symbols & {*entries} for x in entries
        }
        self.random = {x for x in entries if any(each != 0 for each in self.noise[x])}
        while more := {x for x in entries if x not in self.random and self.inputs[x] & self.random}:
            self.random |= more

    def misses(self, seen: Seen) -> Failure | None:
        for number in seen.numbers:
            if number.free_symbols.isdisjoint(self.random):
                return Failure(f"no noise reaches {number}", help=CURE)
        read = set().union(*(number.free_symbols for number in seen.numbers))
        feeding = set(read)
        while more := set().union(*(self.inputs[x] for x in feeding)) - feeding:
            feeding |= more
        moved = [x for x in self.entries if x in feeding & self.random]
        if len(seen.exact) > len(moved):
            return Failure(
                f"noise reaches {len(moved)} of the directions that `Y` reads, and not all", help=CURE
            )
        span = self._kalman(moved)
        if span is None and self._hormander([x for x in self.entries if x in feeding], len(moved)):
            span = sympy.eye(len(moved))
        if span is None:
            raise Undecided(
                "Hörmander's brackets at the start do not span the coordinates that `Y` depends on"
            )
        free = _rank(span[[i for i, x in enumerate(moved) if x in read], :]) == len(read & self.random)
        if free and (read <= self.random or not all(map(_is_linear, seen.exact))):
            return None
        if not all(map(_is_linear, seen.numbers)):
            raise Undecided("the noise stays in a subspace, and `Y` is not linear")

        def rank(numbers: list[Expr]) -> int:
            return _rank(sympy.Matrix([[number.diff(x) for x in moved] for number in numbers]) * span)

        if not all(rank([number]) for number in seen.numbers):
            return Failure("the noise cancels in a number of `Y`", help=CURE)
        if seen.exact and (found := rank(seen.exact)) < len(seen.exact):
            message = f"noise reaches only {found} of the {len(seen.exact)} directions that are observed"
            return Failure(message, help="observe fewer, or add `noise` to the condition")
        return None

    def _kalman(self, moved: list[Expr]) -> sympy.Matrix | None:
        """Columns that span [σ, Aσ, A²σ, …], if the drift is AX + c and both A and σ are constant."""
        rows = [by_differential(self.drift[x], frozenset(moved)) for x in moved]
        if any(row is None for row in rows):
            return None
        slope = sympy.Matrix([[row.get(x, 0) for x in moved] for row in rows if row is not None])
        span = sympy.Matrix([self.noise[x] for x in moved])
        numbers = [*slope, *span]
        if not all(each.is_number for each in numbers):
            return None
        if not all(each.is_Rational for each in numbers) and len(moved) > LARGEST_IRRATIONAL:
            return None
        span = newest = span[:, _pivots(span)]
        while newest.cols and span.cols < len(moved):
            both = span.row_join(slope * newest)
            newest = both[:, [j for j in _pivots(both) if j >= span.cols]]
            span = span.row_join(newest)
        return span

    def _hormander(self, entries: list[Expr], wanted: int) -> bool:
        noises = [
            tuple(map(self._smooth, column)) for column in zip(*(self.noise[x] for x in entries), strict=True)
        ]
        noises = [field for field in noises if any(each != 0 for each in field)]
        # The theorem is about Stratonovich's drift.
        drift = tuple(
            self._smooth(self.drift[x])
            - sympy.Add(*(_along(field, field[i], entries) for field in noises)) / 2
            for i, x in enumerate(entries)
        )
        found, newest = list(noises), noises
        for _ in range(wanted + EXTRA_DEPTH):
            if throughout(self.ranges, partial(self._spans, found, wanted)):
                return True
            brackets = itertools.chain(
                (_bracket(drift, field, entries, timed=True) for field in newest),
                (_bracket(noise, field, entries) for field in newest for noise in noises),
            )
            fresh = (field for field in brackets if any(each != 0 for each in field) and field not in found)
            if not (newest := list(dict.fromkeys(itertools.islice(fresh, WIDEST)))):
                break
            found += newest
        return False

    def _smooth(self, expr: Expr) -> Expr:
        """A kink becomes the branch that holds near the start, or else an unknown function."""
        if not expr.args:
            return expr
        arguments = [self._smooth(argument) for argument in expr.args]
        if not isinstance(expr, KINKS):
            return expr.func(*arguments)
        box = {symbol: ball(low).union(ball(high)) for symbol, (low, high) in self.ranges.items()}
        values = [self._value(argument, box) for argument in arguments]
        if isinstance(expr, sympy.Abs | sympy.sign) and excludes_zero(values[0]):
            return (1 if values[0] > 0 else -1) * (
                arguments[0] if isinstance(expr, sympy.Abs) else sympy.S.One
            )
        side = -1 if isinstance(expr, sympy.Min) else 1
        for i, value in enumerate(values if isinstance(expr, sympy.Min | sympy.Max) else ()):
            if all(side * (value - other) > 0 for j, other in enumerate(values) if j != i):
                return arguments[i]
        return sympy.Function(f"kink {expr}")(*sorted(expr.free_symbols, key=str))

    def _value(self, expr: Expr, box: dict[Expr, arb]) -> arb:
        if expr.atoms(sympy.core.function.AppliedUndef):
            return arb(math.nan)
        return evaluate(expr, box | {symbol: ball(value) for symbol, value in self.start.items()})

    def _spans(self, fields: list[Field], wanted: int, box: dict[Expr, arb]) -> bool:
        """Gaussian elimination on balls. An exact 0 spreads no unknown."""
        basis: list[tuple[int, list[arb]]] = []
        for field in fields:
            spend(len(field) * (1 + len(basis)) // 16)
            row = [arb(0) if entry == 0 else self._value(entry, box) for entry in field]
            for pivot, other in basis:
                if not row[pivot].is_zero():
                    factor = row[pivot] / other[pivot]
                    row = [a if b.is_zero() else a - factor * b for a, b in zip(row, other, strict=True)]
                    row[pivot] = arb(0)
            if pivots := [i for i, entry in enumerate(row) if excludes_zero(entry)]:
                basis.append((pivots[0], row))
        return len(basis) >= wanted


def _along(field: Field, expr: Expr, entries: list[Expr]) -> Expr:
    """The derivative of `expr` in the field's direction."""
    pairs = [(speed, x) for speed, x in zip(field, entries, strict=True) if speed != 0 and expr.has(x)]
    spend(DERIVATIVE_COST * size(expr) * len(pairs))
    return sympy.Add(*(speed * expr.diff(x) for speed, x in pairs))


def _bracket(left: Field, right: Field, entries: list[Expr], timed: bool = False) -> Field:
    """With `timed`, time passes along `left`."""
    spend(len(entries))
    return tuple(
        _along(left, b, entries) - _along(right, a, entries) + (b.diff(t) if timed else 0)
        for a, b in zip(left, right, strict=True)
    )


def _is_linear(number: Expr) -> bool:
    return by_differential(number, frozenset(number.free_symbols)) is not None


def _pivots(matrix: sympy.Matrix) -> list[int]:
    """The first columns that are independent, exactly."""
    spend(matrix.rows * matrix.cols // 4)
    if all(entry.is_Rational for entry in matrix):
        return list(matrix.to_DM().to_field().rref()[1])
    rows, pivots = matrix.tolist(), []
    for j in range(matrix.cols):
        if (at := next((i for i, row in enumerate(rows) if sign(row[j])), None)) is not None:
            top = rows.pop(at)
            rows = [[a * top[j] - b * row[j] for a, b in zip(row, top, strict=True)] for row in rows]
            spend(DERIVATIVE_COST * sum(size(entry) for row in rows for entry in row))
            pivots.append(j)
    return pivots


def _rank(matrix: sympy.Matrix) -> int:
    return len(_pivots(matrix))
