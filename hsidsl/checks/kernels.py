"""Proofs that a radial kernel is positive definite: a few known families, closed under + * ^ and exp."""

import contextlib
from enum import IntEnum

import sympy
from sympy import Add, Expr, Mul, S

from hsidsl.checks.analysis import Function, Undecided, budget, sign
from hsidsl.checks.analysis.balls import ball, symbols_in
from hsidsl.checks.analysis.budget import STEPS, spend
from hsidsl.checks.analysis.exact import multiplied_out
from hsidsl.checks.analysis.function import real
from hsidsl.checks.analysis.trees import build, derivative, in_lowest_terms, power, substitute
from hsidsl.model import k, r

HIGHEST_POWER = 8  # of r, in an exact transform
AVERAGES = (sympy.tanh, sympy.atan, sympy.asinh, sympy.erf)  # for which f(r)/r is a mixture of Gaussians
DESCENTS = 3  # enough for Wendland's C⁶ kernel


class Grade(IntEnum):
    UNKNOWN = 0
    SEMIDEFINITE = 1  # and not zero
    DEFINITE = 2


def is_definite(kernel: Expr, dimension: int, periodic: bool) -> bool:
    """On a torus the Fourier transform must be positive everywhere; on a box, on any open set."""
    return _grade(in_cosines(_for_distances(kernel)), dimension, periodic) == Grade.DEFINITE


def in_cosines(expr: Expr) -> Expr:
    """With |sin|, |cos| and their even powers written in the cosine of twice the angle."""
    if not symbols_in(expr) or not expr.args:
        return expr
    is_even = expr.func is sympy.Abs or (expr.is_Pow and expr.exp.is_even)
    if is_even and (wave := expr.args[0]).func in (sympy.sin, sympy.cos):
        side = 1 if wave.func is sympy.cos else -1
        square = (1 + side * build(sympy.cos, [2 * wave.args[0]])) / 2
        return power(square, expr.exp / 2 if expr.is_Pow else S.Half)
    parts = tuple(map(in_cosines, expr.args))
    return expr if parts == expr.args else build(expr.func, parts)


def _for_distances(expr: Expr) -> Expr:
    """Drop what SymPy adds for a negative r, as in sqrt(r^2) = abs(r)."""
    return substitute(expr, build(sympy.Abs, [r]), r)


def _grade(kernel: Expr, dimension: int, periodic: bool) -> Grade:
    if not symbols_in(kernel):
        return Grade.SEMIDEFINITE if ball(kernel) > 0 else Grade.UNKNOWN
    if _is_mixture_of_gaussians(kernel) or _is_classical(kernel):
        return Grade.DEFINITE
    if kernel.func is sympy.cos and dimension == 1 and not symbols_in(kernel.args[0] / r):
        return Grade.SEMIDEFINITE
    for parts in _ways_to_combine(kernel):
        if all(grades := [_grade(part, dimension, periodic) for part in parts]):
            return max(grades)
    for criterion in (_has_positive_transform, _meets_askey):
        spend(1)
        with contextlib.suppress(Undecided), budget(STEPS // 10):
            if criterion(kernel, dimension, periodic):
                return Grade.DEFINITE
    return Grade.UNKNOWN


def _ways_to_combine(kernel: Expr) -> list[tuple[Expr, ...]]:
    """Sets of parts whose being positive definite makes the kernel so."""
    if kernel.is_Mul:
        # A Matérn kernel's polynomial is not positive definite without its exponential.
        matern = Mul(*(f for f in kernel.args if f.is_polynomial(r) or _decay(f, 1) is not None))
        pairs = [f * by for f in kernel.args for by in (r, 1 / r) if _is_classical(f * by)]
        return [kernel.args] + [(part, kernel / part) for part in (matern, *pairs) if part not in (kernel, 1)]
    if kernel.is_Pow and kernel.exp.is_Integer and kernel.exp > 0:
        return [(kernel.base,)]
    if kernel.func is sympy.exp:
        return [(Add(*filter(symbols_in, Add.make_args(sympy.expand_mul(kernel.args[0], deep=False)))),)]
    return [kernel.args] if kernel.is_Add else []


def _is_mixture_of_gaussians(kernel: Expr) -> bool:
    """Schoenberg: exp(-B) and B^-p are completely monotone in r², so they serve in every dimension."""
    if kernel.func is sympy.exp:
        return _is_bernstein(-Add(*filter(symbols_in, Add.make_args(kernel.args[0]))))
    if not kernel.is_Pow:
        return False
    if not symbols_in(kernel.base):
        return bool(ball(kernel.base) > 1 and _is_bernstein(-kernel.exp))
    if symbols_in(kernel.exp) or not ball(kernel.exp) < 0 or not _is_bernstein(kernel.base):
        return False
    return not Function(kernel.base, r, 0, S.Infinity).end(0).below(())


def _is_classical(kernel: Expr) -> bool:
    """More mixtures of Gaussians: f(ar)/r for the `AVERAGES`, r/sinh(ar), cosh(ar)^-p and 1 - erf(ar)."""
    forms = [(kernel * r, AVERAGES), (r / kernel, (sympy.sinh,)), (1 - kernel, (sympy.erf,))]
    if kernel.is_Pow and not symbols_in(kernel.exp) and ball(kernel.exp) < 0:
        forms.append((kernel.base, (sympy.cosh,)))
    rates = (form.args[0] / r for form, functions in forms if form.func in functions)
    return any(not symbols_in(rate) and ball(rate) > 0 for rate in rates)


def _is_bernstein(expr: Expr) -> bool:
    """As a function of r²: nonnegative, with a completely monotone derivative."""
    if not symbols_in(expr):
        return bool(ball(expr) > 0)
    if expr.is_Add:
        return all(map(_is_bernstein, expr.args))
    if expr.is_Mul:
        varying = [factor for factor in expr.args if symbols_in(factor)]
        return len(varying) == 1 and bool(ball(expr / varying[0]) > 0) and _is_bernstein(varying[0])
    if expr.func is sympy.log:
        return _is_bernstein(expr.args[0] - 1)
    base, exponent = expr.as_base_exp()
    if symbols_in(exponent) or not ball(exponent) > 0:
        return False
    if not symbols_in(base / r) and ball(base / r) > 0:
        return sign(exponent - 2) <= 0
    return expr.is_Pow and sign(exponent - 1) <= 0 and _is_bernstein(base)


def _decay(factor: Expr, exponent: int) -> Expr | None:
    """The a in exp(-a r^exponent)."""
    rate = -factor.args[0] / r**exponent if factor.func is sympy.exp else r
    return None if symbols_in(rate) or not ball(rate) > 0 else rate


def transform(kernel: Expr, dimension: int) -> Expr | None:
    """The Fourier transform of a sum of terms r^n exp(-a r) and r^2n exp(-a r²)."""
    a = sympy.Symbol("<decay>")
    known = {
        1: (2, 2 * sympy.pi, 8 * sympy.pi)[dimension - 1] * a * (a**2 + k**2) ** (-S(dimension + 1) / 2),
        2: sympy.pi ** (S(dimension) / 2) * a ** (-S(dimension) / 2) * sympy.exp(-(k**2) / (4 * a)),
    }
    terms = []
    for term in Add.make_args(multiplied_out(_for_distances(kernel))):
        waves = [factor for factor in Mul.make_args(term) if factor.func is sympy.exp and symbols_in(factor)]
        coefficient, degree = (term / Mul(*waves)).as_coeff_exponent(r)
        wave = sympy.exp(Add(*(factor.args[0] for factor in waves)), evaluate=False)
        exponent = next((n for n in known if _decay(wave, n) is not None), None)
        if not exponent or symbols_in(coefficient) or degree not in range(0, HIGHEST_POWER + 1, exponent):
            return None
        image = known[exponent]
        for _ in range(degree // exponent):
            image = -derivative(image, a)
        terms.append(coefficient * substitute(image, a, _decay(wave, exponent)))
    return Add(*terms)


def _has_positive_transform(kernel: Expr, dimension: int, periodic: bool) -> bool:
    if (expr := transform(kernel, dimension)) is None:
        return False
    spectrum = Function(expr, k, 0, S.Infinity)
    if periodic and spectrum.end(0).below(()):
        return False
    return not (spectrum.not_positive(strict=periodic) or spectrum.vanishing())


def _meets_askey(kernel: Expr, dimension: int, periodic: bool) -> bool:
    """Whether it is a mixture of Askey's (1 - r/s)₊^n with n ≥ (d + 1)/2, or -k'(r)/r is, for d + 2."""
    function = Function(kernel, r, 0, S.Infinity)
    distance = function.coordinate
    for descent in range(DESCENTS + 1):
        if function.discontinuity() or function.end(0).below(()) or not function.end(1).below(()):
            return False
        # The triangle's transform has zeros, which a torus may meet.
        if _is_monotone(function, max((dimension + 2 * descent) // 2 + 1, 1 + periodic)):
            return True
        function = function.derivative().then(lambda slope: in_lowest_terms(-slope / distance))
    return False


def _is_monotone(function: Function, times: int) -> bool:
    """Williamson: its derivatives alternate in sign up to order `times`, and that one falls towards zero."""
    for order in range(times + 1):
        if function.not_positive(strict=False) or (order < times and function.discontinuity(ends=False)):
            return False
        last, function = function, function.derivative().then(lambda slope: in_lowest_terms(-slope))
    _, *cuts, _ = last.sides()
    jumps = [[real(germ).limit() for germ in germs] for germs in cuts]
    if any(limit is None or not ball(limit).is_finite() for jump in jumps for limit in jump):
        return False
    only_falls = all(sign(before - after) >= 0 for before, after in jumps)
    return only_falls and not function.not_positive(strict=False)
