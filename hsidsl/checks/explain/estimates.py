"""Numbers that `explain` prints after ≈. They are not certified, and no verdict rests on them."""

import itertools
import math
from collections.abc import Callable

from flint import arb
from sympy import Expr, S

from hsidsl.checks.analysis import Function
from hsidsl.checks.analysis.balls import ball, evaluate, x
from hsidsl.checks.analysis.budget import spend
from hsidsl.checks.analysis.function import real
from hsidsl.checks.drift import Drift
from hsidsl.checks.lattice import Lattice
from hsidsl.model import k

SPHERES = {1: 2, 2: 2 * math.pi, 3: 4 * math.pi}
SUMMED_MODES = 12  # along each axis, about; an integral stands in for the rest


def _from_zero_to_infinity(integrand: Callable[[arb], arb]) -> arb:
    """The trapezium rule in log u. Points so far out that balls lose all accuracy count for nothing."""
    points = [(arb(n) / 32).exp() for n in range(-400, 400)]
    areas = (integrand(u) * u / 32 for u in points)
    return sum((area.mid() for area in areas if area.rel_accuracy_bits() > 20), arb(0))


def automatic_speed(drift: Drift) -> arb:
    """The K in θ' = K/(1 + |c(θ)|)."""

    def beside(formula: Expr, end: arb, half: arb) -> arb:
        return _from_zero_to_infinity(
            lambda u: abs(evaluate(formula, {x: end + half / u.exp()}) * half / u.exp())
        )

    total = arb(1)
    for start, end, formula in map(real, drift.coefficient.pieces):
        half = ball(end - start) / 2
        total += beside(formula, ball(start), half) + beside(formula, ball(end), -half)
    return total


def trace(spectrum: Expr, lattice: Lattice) -> arb:
    """A smooth window splits the sum, so that what it leaves out is an integral to high accuracy."""
    spacings = [float(ball(spacing)) for spacing in lattice.spacings]
    radius = SUMMED_MODES * max(spacings)
    counts = [math.ceil(1.5 * radius / spacing) for spacing in spacings]
    spend(math.prod(counts))

    def windowed(length: arb, inner: bool) -> arb:
        share = -((length / radius) ** 8)
        value = evaluate(spectrum, {k: length})
        if not value.is_finite() and length.is_zero():
            value = ball(Function(spectrum, k, 0, S.Infinity).end(0).limit() or S.Zero)
        return value * (share.exp() if inner else -share.expm1())

    total = arb(0)
    for indices in itertools.product(*map(range, lattice.lowest, counts)):
        copies = math.prod(
            1 + (n > 0 and a.basis == "fourier") for n, a in zip(indices, lattice.axes, strict=True)
        )
        length = math.hypot(*(n * spacing for n, spacing in zip(indices, spacings, strict=True)))
        total += copies * windowed(arb(length), True)

    def shell(dimension: int) -> arb:
        start = arb(radius / 8)
        return SPHERES[dimension] * _from_zero_to_infinity(
            lambda u: windowed(start * u.exp(), False) * (start * u.exp()) ** dimension
        )

    # On a box, a sum over n ≥ 0 or n ≥ 1 is half the sum over all n, plus or minus half of the term n = 0.
    shells = {dimension: shell(dimension) for dimension in range(1, len(spacings) + 1)}
    choices = [
        [(1, 1 / step)] if axis.basis == "fourier" else [(1, 0.5 / step), (0, 0.5 - least)]
        for axis, step, least in zip(lattice.axes, spacings, lattice.lowest, strict=True)
    ]
    for choice in itertools.product(*choices):
        total += shells.get(sum(n for n, _ in choice), 0) * math.prod(weight for _, weight in choice)
    return total
