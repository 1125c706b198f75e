"""What rules ask about a function of one variable. Each gives a witness, None, or `Undecided`."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import sympy
from flint import arb
from sympy import Expr, Rational, S

from hsidsl.checks.analysis.balls import ball, evaluate, x
from hsidsl.checks.analysis.budget import STEPS, Undecided, budget, first
from hsidsl.checks.analysis.exact import sign
from hsidsl.checks.analysis.germ import Germ
from hsidsl.checks.analysis.pieces import Piece, pieces, signed
from hsidsl.checks.analysis.scales import as_formula
from hsidsl.checks.analysis.trees import derivative, substitute
from hsidsl.checks.analysis.wording import number, written
from hsidsl.checks.analysis.zeros import inside

Witness = str  # completes a sentence about the function: "is -0.3 at t = 0.5"
WHOLE, MIDDLE = (S.Zero, S.One), (Rational(3, 97), Rational(94, 97))
SAMPLES = [(n + 0.371) / 128 for n in range(128)] + [1.37 * 2.0**-n for n in range(8, 40)]


class NotReal(Undecided):
    def __init__(self) -> None:
        super().__init__("it is not real throughout")


def question(search: Callable[..., Witness | None]) -> Callable[..., Witness | None]:
    """Where the ends defeat a search, a witness from the middle still refutes; else samples are reported."""

    @functools.wraps(search)
    def asked(function: "Function", *arguments: Any, **keywords: Any) -> Witness | None:
        try:
            return search(function, *arguments, **keywords)
        except NotReal:
            raise
        except Undecided as obstacle:
            try:
                with budget(STEPS // 4):
                    if witness := search(replace(function, window=MIDDLE), *arguments, **keywords):
                        return witness
            except Undecided:
                pass
            raise Undecided(f"{obstacle}{function.evidence()}") from None

    return asked


@dataclass(frozen=True)
class Function:
    """`expr` for `variable` between `low` and `high`, analysed as a function of x in (0, 1).

    Its value at a removable singularity is its limit there.
    """

    expr: Expr
    variable: sympy.Symbol | None
    low: Any = 0
    high: Any = 1
    steps: tuple[tuple[Callable[[Expr], Expr], bool], ...] = ()
    window: tuple[Expr, Expr] = WHOLE

    def then(self, step: Callable[[Expr], Expr], divides: bool = False) -> "Function":
        """Transform the formula on each piece. A step that `divides` may bring new poles."""
        return replace(self, steps=(*self.steps, (step, divides)))

    def derivative(self) -> "Function":
        return self.then(lambda formula: derivative(formula) / derivative(self.coordinate))

    @property
    def coordinate(self) -> Expr:
        """The variable, in terms of x."""
        low, high = S(self.low), S(self.high)
        if low is S.NegativeInfinity:
            return (2 * x - 1) / (x * (1 - x)) if high is S.Infinity else high - (1 - x) / x
        return low + (x / (1 - x) if high is S.Infinity else (high - low) * x)

    def place(self, point: Expr) -> Expr:
        if point in WHOLE:
            return S(self.high if point else self.low)
        return substitute(self.coordinate, x, point)

    @functools.cached_property
    def pieces(self) -> tuple[Piece, ...]:
        parts = pieces(substitute(self.expr, self.variable, self.coordinate), *self.window)
        for step, divides in self.steps:
            parts = tuple(p if p.formula is S.NaN else p._replace(formula=step(p.formula)) for p in parts)
            if divides:
                parts = tuple(cut for start, end, formula in parts for cut in pieces(formula, start, end))
        return parts

    def sides(self) -> Iterator[tuple[Germ, ...]]:
        """The germs at each end and cut, in order: one at an end, and two at a cut."""
        germs = [(Germ(formula, start, 1), Germ(formula, end, -1)) for start, end, formula in self.pieces]
        yield (germs[0][0],)
        yield from ((before[1], after[0]) for before, after in itertools.pairwise(germs))
        yield (germs[-1][1],)

    def end(self, which: int) -> Germ:
        """The germ at `low` for 0, and at `high` for 1."""
        return real(list(self.sides())[-which][0])

    def cells(self) -> list[tuple[Piece, int]]:
        """Intervals on which it has one sign, with that sign."""
        return [cell for piece in self.pieces for cell in signed(real(piece))]

    def zeros(self) -> list[Expr]:
        """The isolated zeros strictly between the ends, as values of the variable."""
        points = [cell.end for piece in self.pieces for cell, _ in signed(real(piece))[:-1]]
        points += [germs[0].point for germs in self.sides() if len(germs) == 2 and _both_vanish(germs)]
        return [self.place(point) for point in points]

    def at(self, point: Expr) -> str:
        return f"{self.variable or 't'} = {number(self.place(point), 9)}"

    def growth(self, germ: Germ) -> Witness:
        """How it behaves beside a point."""
        place, variable = self.place(germ.point), sympy.Symbol(str(self.variable or "t"))
        if place in (S.Infinity, S.NegativeInfinity):
            reciprocal = variable if place > 0 else sympy.Symbol(f"|{variable}|")
        elif germ.direction < 0:
            reciprocal = 1 / sympy.Symbol(f"({number(place)} - {variable})")
        else:
            reciprocal = 1 / (variable if place == 0 else sympy.Symbol(f"({variable} - {number(place)})"))
        size = re.sub(r"\((\([^()]*\))\)", r"\1", written(as_formula(germ.lead()[0], reciprocal)))
        return f"like {size} as {variable} → {number(place)}"

    @question
    def not_positive(self, strict: bool = True) -> Witness | None:
        """A point strictly between the ends where it is negative, or if `strict`, zero."""
        searches = [partial(self._not_positive_on, piece, strict) for piece in self.pieces]
        if strict:
            searches += [partial(self._zero_at, germs) for germs in self.sides() if len(germs) == 2]
        return first(searches)

    @question
    def vanishing(self) -> Witness | None:
        """An interval on which it is zero."""
        return first(partial(self.vanishing_on, piece) for piece in self.pieces)

    @question
    def discontinuity(self, ends: bool = True) -> Witness | None:
        """A point to which it does not extend continuously."""
        return first(partial(self._break_at, germs) for germs in self.sides() if ends or len(germs) == 2)

    @question
    def not_integrable(self) -> Witness | None:
        """A point beside which the integral of its absolute value is infinite."""
        weighted = self.then(lambda formula: formula * derivative(self.coordinate))

        def search(plain: Germ, germ: Germ) -> Witness | None:
            return None if real(germ).integrable() else f"behaves {self.growth(plain)}"

        germs = zip(itertools.chain(*self.sides()), itertools.chain(*weighted.sides()), strict=True)
        return first(partial(search, *pair) for pair in germs)

    def samples(self) -> list[tuple[arb, arb]]:
        """Points x and the values there, found without cutting it into pieces. NaN where that fails."""
        found = []
        try:
            with budget(STEPS // 4):
                formula = substitute(self.expr, self.variable, self.coordinate)
                formula = functools.reduce(lambda result, step: step[0](result), self.steps, formula)
                for point in (*map(arb, SAMPLES), *(1 - arb(near) for near in SAMPLES[128:])):
                    found.append((point, evaluate(formula, {x: point})))
        except Undecided:
            pass
        return found

    def evidence(self) -> str:
        values = [float(value) for _, value in self.samples()]
        if not (values := [value for value in values if not math.isnan(value)]):
            return ""
        span = f"between {min(values):.3g} and {max(values):.3g}"
        return f". Numerical evidence, not a proof: at {len(values)} points it lies {span}"

    def _not_positive_on(self, piece: Piece, strict: bool) -> Witness | None:
        try:
            cells = signed(real(piece))
        except NotReal:
            raise
        except Undecided:
            for point, value in self.samples():
                if value < 0:
                    return f"is {number(value, 3)} at {self.at(Rational(float(point)))}"
            if not strict and _never_negative(piece):
                return None
            raise
        for (start, end, formula), side in cells:
            if side < 0:
                point = inside(start, end)
                return f"is {number(evaluate(formula, {x: ball(point)}), 3)} at {self.at(point)}"
        if strict and len(cells) > 1:
            return f"is 0 at {self.at(cells[0][0].end)}"
        return self.vanishing_on(piece) if strict else None

    def vanishing_on(self, piece: Piece) -> Witness | None:
        start, end, formula = real(piece)
        # An analytic formula that is not zero at one point is zero on no interval.
        if abs(evaluate(formula, {x: ball(inside(start, end))})) > 0 or signed(piece)[0][1]:
            return None
        return f"is 0 from {self.at(start)} to {number(self.place(end))}"

    def _zero_at(self, germs: tuple[Germ, ...]) -> Witness | None:
        return f"is 0 at {self.at(germs[0].point)}" if _both_vanish(germs) else None

    def _break_at(self, germs: tuple[Germ, ...]) -> Witness | None:
        limits = []
        for germ in germs:
            limits.append(limit := real(germ).limit())
            if limit is None:
                return f"oscillates, and has no limit at {self.at(germ.point)}"
            if limit in (S.Infinity, S.NegativeInfinity):
                return f"grows {self.growth(germ)}"
        if len(limits) == 2 and sign(limits[0] - limits[1]):
            digits = next((n for n in (4, 9) if number(limits[0], n) != number(limits[1], n)), 17)
            before, after = (number(limit, digits) for limit in limits)
            return f"jumps from {before} to {after} at {self.at(germs[0].point)}"
        return None


def real(part: Any) -> Any:
    """A piece or a germ, if its formula has real values."""
    if part.formula is S.NaN:
        raise NotReal
    return part


def _both_vanish(germs: tuple[Germ, ...]) -> bool:
    return all(real(germ).below(()) for germ in germs)


def _never_negative(piece: Piece) -> bool:
    """By its shape alone, for a formula such as sin(1/t)^2 whose zeros are too many to list."""
    formula = piece.formula
    if formula.is_Pow and not (formula.exp.is_Integer and formula.exp % 2):
        return True
    if (formula.is_Add or formula.is_Mul) and all(
        _never_negative(piece._replace(formula=f)) for f in formula.args
    ):
        return True
    if formula.is_Add and all(term.is_Rational or _is_wave(term) for term in formula.args):
        constant, waves = formula.as_coeff_add()
        if constant >= sum(abs(wave.as_coeff_Mul()[0]) for wave in waves):
            return True
    try:
        return all(side >= 0 for _, side in signed(piece))
    except Undecided:
        return False


def _is_wave(term: Expr) -> bool:
    return term.as_coeff_Mul()[1].func in (sympy.sin, sympy.cos)
