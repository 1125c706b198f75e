"""Certified integrals of bounded formulas."""

import heapq
import itertools

from flint import arb, arb_poly

from hsidsl.checks.analysis.balls import ball, taylor
from hsidsl.checks.analysis.budget import Undecided, remembered
from hsidsl.checks.analysis.germ import Germ
from hsidsl.checks.analysis.pieces import Piece
from hsidsl.checks.analysis.trees import as_ratio
from hsidsl.checks.analysis.zeros import ORDER, cut

COLLAR_BITS = 64
MOST_BOXES = 600
TOLERANCE = 1e-12


@remembered
def integral(piece: Piece) -> arb:
    """Encloses the integral over a piece, tightly unless the boxes run out."""
    start, end, formula = piece
    left, right = ball(start), ball(end)
    if (ratio := as_ratio(formula)) and ratio[1].degree() == 0:
        primitive = arb_poly((ratio[0] // ratio[1]).integral())
        return primitive(right) - primitive(left)
    margin = arb(2) ** -COLLAR_BITS
    ends = Germ(formula, start, 1).largest(COLLAR_BITS) + Germ(formula, end, -1).largest(COLLAR_BITS)
    if not (ends.is_finite() and right - left > 4 * margin):
        raise Undecided("its integral could not be enclosed")

    boxes: list[tuple[float, int, arb, arb, arb]] = []  # the least certain first
    count = itertools.count()

    def add(low: arb, high: arb) -> None:
        area = _area(piece, low, high)
        doubt = float((area.rad() + 1e-300).log()) if area.is_finite() else float("inf")
        heapq.heappush(boxes, (-doubt, next(count), low, high, area))

    add((left + margin / 2).mid(), (right - margin / 2).mid())
    for step in range(MOST_BOXES):
        if step % 16 == 0 or step == MOST_BOXES - 1:
            total = sum((box[-1] for box in boxes), arb(0))
            if total.rad() < abs(total) * TOLERANCE:
                break
        *_, low, high, _ = heapq.heappop(boxes)
        middle = cut(low, high, left, right)
        add(low, middle)
        add(middle, high)
    return total + arb(0, (ends * margin).upper())


def _area(piece: Piece, low: arb, high: arb) -> arb:
    """By Taylor's theorem at the centre. ORDER is even, so the remainder's weight has one sign."""
    half = (high - low) / 2
    rough = taylor(piece.formula, low.union(high), ORDER + 1)
    coefficients = [*taylor(piece.formula, low + half, ORDER), rough[ORDER]]
    fine = sum((2 * coefficients[n] * half ** (n + 1) / (n + 1) for n in range(0, ORDER + 1, 2)), arb(0))
    crude = 2 * half * rough[0]
    return fine if fine.is_finite() and not crude.rad() < fine.rad() else crude
