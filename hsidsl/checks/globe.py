"""A covariance on the sphere: a spectrum is used at the harmonics' wave numbers, and a kernel at chords."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import sympy
from flint import arb
from sympy import Expr, S

from hsidsl.checks import kernels
from hsidsl.checks.analysis import Function, Undecided, Witness, number, sign
from hsidsl.checks.analysis.balls import ball, evaluate, floor, symbols_in
from hsidsl.checks.analysis.budget import spend
from hsidsl.checks.analysis.exact import compare
from hsidsl.checks.analysis.trees import power
from hsidsl.checks.lattice import Lattice
from hsidsl.model import Axis, Space, r

POINTS = 48  # on each circle
CIRCLES = 24  # each 0.6 of the last


@dataclass(frozen=True)
class Degrees(Lattice):
    """The harmonics of degree l, where -Δ is l(l + 1)/radius²."""

    radius: Expr

    def wave_number(self, indices: tuple[int, ...]) -> Expr:
        degree = sum(indices)
        return power(sympy.Integer(degree * (degree + 1)), S.Half) / self.radius

    def has(self, point: Expr) -> bool:
        return any(compare(mode, point) == 0 for mode in self._near(point, point))

    def _near(self, start: Expr, end: Expr) -> Iterator[Expr]:
        if not (low := ball(start * self.radius)) < 2**200:
            raise Undecided("it changes sign at a wave number too large to work with")
        least = max(floor(low.lower()) - 1, 0)
        yield from (self.wave_number((degree,)) for degree in range(least, least + 4))


def lattice_of(space: Space, axes: tuple[Axis, ...]) -> Lattice:
    return Degrees(axes, space.sphere.radius) if space.sphere else Lattice(axes)


def kernel_flaw(kernel: Expr, radius: Expr, strict: bool = True) -> Witness | None:
    """A kernel of space is one of the sphere in it, where each eigenvalue is an integral of its transform.

    The converse is false, so only points on the sphere refute one.
    """
    with contextlib.suppress(Undecided):
        if kernels.is_definite(kernel, 3, periodic=False):
            return None
    function = Function(kernel, r, 0, 2 * radius)
    variance = function.end(0).limit()
    if variance is not None and ball(variance).is_finite():
        if sign(variance) < 0:
            return f"the variance k(0) is {number(variance)}"
        if strict and not symbols_in(kernel):
            return "it is constant, so at most one eigenvalue is positive"
        # A kernel with a jump proves nothing from single points, which have no area.
        if not function.discontinuity(ends=False) and (
            witness := _on_circles(kernel, ball(variance), radius)
        ):
            return witness
    raise Undecided(
        "it is no kernel of three dimensions that the checker knows, and on a sphere r is the chord. "
        "Numerical evidence, not a proof: no circle of points that was tried has a negative Gram matrix"
    )


def _on_circles(kernel: Expr, variance: arb, radius: Expr) -> Witness | None:
    """The Gram matrix of points spread evenly round a circle has the Fourier sums for its eigenvalues."""
    cosines = [(arb(2 * n) / POINTS).cos_pi() for n in range(POINTS)]
    for step in range(CIRCLES):
        spend(POINTS**2 // 8)
        size = ball(radius) * 0.99 * 0.6**step
        chords = (2 * size * (arb(n) / POINTS).sin_pi() for n in range(1, POINTS))
        values = [variance, *(evaluate(kernel, {r: chord}) for chord in chords)]
        for order in range(POINTS // 2 + 1):
            if sum((value * cosines[n * order % POINTS] for n, value in enumerate(values)), arb(0)) < 0:
                circle = f"{POINTS} points round a circle of radius {float(size):.3g}"
                return f"its Gram matrix on {circle} has a negative eigenvalue"
    return None


def trace(spectrum: Expr, variable: sympy.Symbol, radius: Expr, degrees: int = 64) -> arb:
    """Not certified. Past some degree, the sum is its integral."""
    size = ball(radius)
    at_zero = ball(Function(spectrum, variable, 0, S.Infinity).end(0).limit() or S.Zero)
    terms = (
        (2 * n + 1) * evaluate(spectrum, {variable: arb(n * (n + 1)).sqrt() / size})
        for n in range(1, degrees)
    )
    scaled = (degrees * arb((n + 0.5) / 16).exp() for n in range(3200))
    areas = (2 * u * u * evaluate(spectrum, {variable: u / size}) / 16 for u in scaled)
    return at_zero + sum(terms, arb(0)) + sum((x.mid() for x in areas if math.isfinite(x.mid())), arb(0))
