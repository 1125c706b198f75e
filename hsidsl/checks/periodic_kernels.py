"""Kernels that have a torus's own period, and so are not summed over its images.

On a circle of length L, such a kernel is a function of the chord |sin(πr/L)|, and r stands for that chord in
what `_of_chord` gives. On several axes the noise has the product of the kernel along each.
"""

import math
from collections.abc import Sequence

import sympy
from flint import arb
from sympy import Expr, S

from hsidsl.checks import kernels
from hsidsl.checks.analysis import Function, Undecided, Witness, number
from hsidsl.checks.analysis.balls import Sealed, ball, evaluate
from hsidsl.checks.analysis.budget import spend
from hsidsl.checks.analysis.trees import build, substitute
from hsidsl.model import Space, r
from hsidsl.model.covariance import Part

HIGHEST_HARMONIC = 64
POINTS = 127  # around the circle, in the search for a negative eigenvalue


def periods(part: Part, spaces: Sequence[Space]) -> list[Expr]:
    """The lengths of the torus, if the kernel repeats after each. Else nothing."""
    if part.form != "kernel" or len(spaces) != 1 or not part.formula.expr.has(r):
        return []
    lengths = list(dict.fromkeys(axis.length for axis in spaces[0].axes))
    is_torus = all(axis.basis == "fourier" for axis in spaces[0].axes)
    repeats = is_torus and all(_in_harmonics(part.formula.expr, length) for length in lengths)
    return lengths if repeats else []


def unbounded(kernel: Expr, length: Expr) -> Witness | None:
    function = Function(kernel, r, 0, length)
    germs = (germ for germs in function.sides() for germ in germs)
    return next((f"grows {function.growth(germ)}" for germ in germs if not germ.bounded()), None)


def flaw(kernel: Expr, length: Expr) -> Witness | None:
    """A kernel that is positive definite in the plane is so on a circle in it, where distances are chords."""
    found = _in_harmonics(kernel, length)
    assert found
    form, harmonics = found
    if (repeats := math.gcd(*harmonics.values())) > 1:
        return f"it repeats {repeats} times around the torus, so its eigenvalue is zero at the first mode"
    chordal = _of_chord(form, harmonics)
    if chordal.is_polynomial(r) and chordal == substitute(chordal, r, -r):
        return "it is a finite sum of cosines, so all but a few of its eigenvalues are zero"
    if kernels.is_definite(chordal, 2, periodic=False):
        return None
    if witness := _negative_mode(kernel, length):
        return witness
    raise Undecided(
        "it belongs to no family that the checker knows. Numerical evidence, not a proof: "
        f"on {POINTS} points around the torus it has no negative eigenvalue"
    )


def _in_harmonics(kernel: Expr, length: Expr) -> tuple[Expr, dict[Expr, int]] | None:
    """The kernel with a symbol for each cos(2πnr/L), and each symbol's n. None if any r is left."""
    harmonics: dict[Expr, int] = {}

    def symbol(cosine: Expr) -> Expr:
        turns = cosine.args[0] * length / (2 * sympy.pi * r)
        if not (turns.is_Integer and abs(turns) <= HIGHEST_HARMONIC):
            return cosine
        harmonics[named := sympy.Symbol(f"<cos {abs(turns)}>")] = abs(int(turns))
        return named

    form = kernels.in_cosines(kernel).replace(lambda node: node.func is sympy.cos, symbol)
    return None if form.has(r) or not harmonics else (form, harmonics)


def _of_chord(form: Expr, harmonics: dict[Expr, int]) -> Expr:
    for symbol, n in harmonics.items():
        form = substitute(form, symbol, sympy.chebyshevt_poly(2 * n, r) * (-1) ** n)
    form = form.replace(
        lambda node: node.is_Pow and node.base == Sealed(r**2), lambda node: r ** (2 * node.exp)
    )
    return substitute(form, build(sympy.Abs, [r]), r)


def _negative_mode(kernel: Expr, length: Expr) -> Witness | None:
    """The Gram matrix of evenly spaced points has the discrete Fourier transform as its eigenvalues."""
    function = Function(kernel, r, 0, length)
    if function.discontinuity():  # single points, which have no volume, then prove nothing
        return None
    variance = ball(function.end(0).limit() or S.Zero)
    values = [evaluate(kernel, {r: ball(length) * j / POINTS}) for j in range(1, POINTS // 2 + 1)]
    cosines = [(2 * arb(j) / POINTS).cos_pi() for j in range(POINTS)]
    for mode in range(POINTS // 2 + 1):
        spend(len(values))
        total = variance + 2 * sum(value * cosines[mode * j % POINTS] for j, value in enumerate(values, 1))
        if total < 0:
            return f"its Gram matrix on {POINTS} points of a circle has the eigenvalue {number(total, 3)}"
    return None
