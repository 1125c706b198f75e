"""What an analytic formula does just beside a point: its limit, growth, integrability and sign."""

from collections.abc import Callable
from dataclasses import dataclass

from flint import arb
from sympy import Expr, S

from hsidsl.checks.analysis.balls import excludes_zero, symbols_in
from hsidsl.checks.analysis.budget import Undecided
from hsidsl.checks.analysis.scales import BARELY_DIVERGENT, ONE, Scale, Term, largest, order, quotient
from hsidsl.checks.analysis.series import (
    OSCILLATES,
    Cancelled,
    Expansion,
    Series,
    over_a_period,
    spread,
    steady_sign,
)

# Terms kept, and the interval (0, 2^-bits] on which the remainder is bounded.
ATTEMPTS = ((2, 4), (4, 8), (8, 32), (14, 32))
COLLAR_BITS = (4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Germ:
    """`formula` at `point + direction * x`, as x falls to zero."""

    formula: Expr
    point: Expr
    direction: int

    def lead(self) -> Term:
        """The leading term. Its coefficient is not zero, but may oscillate."""
        series = self._expand(lambda remainder: False)[0]
        if not series.terms:
            return ONE, S.Zero
        self._require_nonzero(series.terms[0][1])
        return series.terms[0]

    def below(self, scale: Scale) -> bool:
        """Whether it is negligible beside a scale."""
        bounds = self._expand(lambda remainder: order(remainder, scale) < 0)[0].bounds()
        # `lead` makes sure that the term in the way is not zero in disguise.
        return not bounds or order(bounds[0][0], scale) < 0 or order(self.lead()[0], scale) < 0

    def limit(self) -> Expr | None:
        """The limit, which may be infinite. None if there is provably none."""
        if self.below(ONE):
            return S.Zero
        scale, coefficient = self.lead()
        if not symbols_in(coefficient):
            return coefficient if scale == ONE else steady_sign(coefficient) * S.Infinity
        if scale != ONE and excludes_zero(spread(coefficient)):
            return steady_sign(coefficient) * S.Infinity
        if len(symbols_in(coefficient)) == 1:
            values = over_a_period(coefficient, 0)
            if any(value * values[7] < 0 if scale else excludes_zero(value - values[7]) for value in values):
                return None
        raise Undecided(OSCILLATES)

    def bounded(self) -> bool:
        return self.below(ONE) or order(self.lead()[0]) <= 0

    def integrable(self) -> bool:
        return self.below(BARELY_DIVERGENT) or not steady_sign(self.lead()[1])

    def collar(self, room: arb) -> arb:
        """A distance, less than `room`, within which there is no zero."""
        steady_sign(self.lead()[1])
        length = self._expand(lambda remainder: False)[1].length
        for bits in (bits for bits in COLLAR_BITS if arb(2) ** -bits < room):
            try:
                series = Expansion(self.point, self.direction, length, bits).of(self.formula)
            except Cancelled:
                continue
            (top, _), *others = series.bounds()
            rest = sum((size * largest(quotient(scale, top), bits) for scale, size in others), arb(0))
            if abs(spread(series.terms[0][1])) > rest:
                return arb(2) ** -bits
        raise Undecided("its sign settles too slowly beside one point")

    def largest(self, bits: int) -> arb:
        """A bound on its size within 2^-bits of the point."""
        length = self._expand(lambda remainder: order(remainder) <= 0)[1].length
        bounds = Expansion(self.point, self.direction, length, bits).of(self.formula).bounds()
        return sum((size * largest(scale, bits) for scale, size in bounds), arb(0))

    def _expand(self, enough: Callable[[Scale], bool]) -> tuple[Series, Expansion]:
        """The shortest series that has a term, or whose remainder alone is `enough` of an answer."""
        for length, bits in ATTEMPTS:
            expansion = Expansion(self.point, self.direction, length, bits)
            try:
                series = expansion.of(self.formula)
            except Cancelled:
                continue
            if series.terms or not series.remainder or enough(series.remainder[0]):
                return series, expansion
        raise Cancelled

    @staticmethod
    def _require_nonzero(coefficient: Expr) -> None:
        one_phase = len(symbols_in(coefficient)) == 1
        if one_phase and any(map(excludes_zero, over_a_period(coefficient, 0))):
            return
        if not steady_sign(coefficient):
            raise Cancelled
