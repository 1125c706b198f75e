"""Certified counterexamples for a kernel: a weighted sum over a grid of points, of negative variance."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

from flint import arb
from sympy import Expr, Rational, S

from hsidsl.checks.analysis import Function, Witness, number, sign
from hsidsl.checks.analysis.balls import NAN, ball, evaluate, symbols_in, x
from hsidsl.checks.analysis.budget import spend
from hsidsl.checks.analysis.function import real
from hsidsl.checks.analysis.trees import substitute
from hsidsl.model import Axis, r

ALONG, ACROSS = 24, 10  # points along the first axis, and along each of the others
SPACINGS = 24  # each 0.6 of the last
IMAGES = 30  # bounds Σ (2 max|n| - 1)^-(d + 1) over nonzero n in up to three dimensions


def counterexample(kernel: Expr, axes: Sequence[Axis]) -> Witness | None:
    function = Function(kernel, r, 0, S.Infinity)
    variance = function.end(0).limit()
    if variance is None or not ball(variance).is_finite():
        return None
    if not symbols_in(kernel):
        return "it is constant, so at most one eigenvalue is positive"
    periods = [ball(axis.length) for axis in axes if axis.basis == "fourier"]
    if not periods and sign(variance) <= 0:
        return f"the variance k(0) is {number(variance)}"
    extent = min(float(ball(axis.length)) for axis in axes) / (2 if periods else 1)
    doubt = arb(0, _images(kernel, Rational(extent), len(periods)).upper()) if periods else arb(0)
    # A kernel with a jump proves nothing from single points, which have no volume.
    if witness := function.discontinuity(ends=False):
        return None if periods else _jump(function, witness, extent)

    for step in range(SPACINGS):
        spacing = extent / ALONG * 0.6**step

        @cache
        def value(square: int, spacing: float = spacing) -> arb:
            return (evaluate(kernel, {r: arb(square).sqrt() * spacing}) if square else ball(variance)) + doubt

        for dimension in sorted({1, len(axes)}):
            if count := _negative_form(_between_sheets(value, dimension)):
                points = " × ".join(map(str, [count] + [ACROSS] * (dimension - 1)))
                return f"its Gram matrix on {points} points, {spacing:.3g} apart, has a negative eigenvalue"
    return None


def _jump(function: Function, witness: Witness, extent: float) -> Witness | None:
    """Crum: a positive definite kernel that is continuous at 0 is continuous, up to a null set."""
    _, *cuts, _ = function.sides()
    is_inside = all(ball(function.place(germs[0].point)) < extent for germs in cuts)
    return f"it {witness}, though it is continuous at 0" if is_inside else None


def _between_sheets(value: Callable[[int], arb], dimension: int) -> list[arb]:
    """The covariance of sums over parallel sheets of points, by how many spacings they are apart."""
    pairs: Counter[int] = Counter()
    for offset in itertools.product(range(1 - ACROSS, ACROSS), repeat=dimension - 1):
        pairs[sum(n * n for n in offset)] += math.prod(ACROSS - abs(n) for n in offset)
    spend(ALONG * len(pairs))
    return [
        sum((count * value(n * n + square) for square, count in pairs.items()), arb(0)) for n in range(ALONG)
    ]


def _negative_form(covariances: list[arb]) -> int | None:
    """Levinson's recursion proposes weights; balls certify their variance. Returns how many it took."""
    centres = [value.mid() for value in covariances]
    weights, variance = [arb(1)], centres[0]
    while variance > 0 and len(weights) < len(centres):
        size = len(weights)
        spend(size)
        reflection = (-sum(weight * centres[size - n] for n, weight in enumerate(weights)) / variance).mid()
        padded = [*weights, arb(0)]
        weights = [(a + reflection * b).mid() for a, b in zip(padded, reversed(padded), strict=True)]
        variance *= 1 - reflection * reflection
    pairs = itertools.product(enumerate(weights), repeat=2)
    is_negative = variance < 0 and sum(a * b * covariances[abs(i - j)] for (i, a), (j, b) in pairs) < 0
    return len(weights) if is_negative else None


def _images(kernel: Expr, reach: Expr, dimension: int) -> arb:
    """A bound on what a torus's other images add, when all of them are at least `reach` away."""
    far = substitute(kernel, r, reach / x) / x ** (dimension + 1)
    function = Function(far, x)
    if not ball(function.pieces[0].end) > 2**-8:
        return NAN
    bound = real(function.end(0)).largest(8)
    edges = [arb(2) ** (-arb(n) / 32) for n in range(8 * 32 + 1)]
    for high, low in itertools.pairwise(edges):
        bound = bound.max(abs(evaluate(far, {x: low.union(high)})))
    return IMAGES * bound
