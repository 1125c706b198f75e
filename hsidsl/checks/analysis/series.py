"""Expansions in scales beside a point, with exact coefficients and a remainder that is bounded, not just O().

The sine or cosine of something that tends to infinity becomes a coefficient, as a function of a phase symbol.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import sympy
from flint import arb, fmpq, fmpq_poly
from sympy import Add, Expr, Mul, Rational, S

from hsidsl.checks.analysis import scales, trees
from hsidsl.checks.analysis.balls import NAN, Sealed, ball, evaluate, excludes_zero, symbols_in, x
from hsidsl.checks.analysis.budget import Undecided, remembered, spend
from hsidsl.checks.analysis.exact import is_zero, sign
from hsidsl.checks.analysis.scales import ONE, Scale, Term, X, largest, order, product, quotient
from hsidsl.checks.analysis.trees import NODE, as_ratio, build, power, rational

OSCILLATES = "it oscillates without end"
Bound = tuple[Scale, arb]  # at most this multiple of this scale, in absolute value


class Cancelled(Undecided):
    """Every term that was kept has cancelled, so a longer expansion is needed."""

    def __init__(self) -> None:
        super().__init__("its terms cancel to a higher order than the checker expands")


@dataclass(frozen=True)
class Series:
    terms: tuple[Term, ...]  # the largest first
    remainder: Bound | None = None  # smaller than every term

    def bounds(self) -> list[Bound]:
        bounds = [(scale, abs(spread(coefficient))) for scale, coefficient in self.terms]
        return [*bounds, self.remainder] if self.remainder else bounds


def over_a_period(coefficient: Expr, radius: float) -> list[arb]:
    """Values of a coefficient that has one phase, at 64 balls around the circle."""
    (phase,) = symbols_in(coefficient)
    return [evaluate(coefficient, {phase: arb(step / 10, radius)}) for step in range(64)]


@remembered
def spread(coefficient: Expr) -> arb:
    """Encloses every value that a coefficient takes."""
    phases = symbols_in(coefficient)
    if not phases:
        return ball(coefficient)
    rough = evaluate(coefficient, dict.fromkeys(phases, arb(0, 4)))
    if excludes_zero(rough) or len(phases) > 1:
        return rough
    return functools.reduce(arb.union, over_a_period(coefficient, 0.051))


def steady_sign(coefficient: Expr) -> int:
    if not symbols_in(coefficient):
        return sign(coefficient)
    if not excludes_zero(spread(coefficient)):
        raise Undecided(OSCILLATES)
    return 1 if spread(coefficient) > 0 else -1


@dataclass(frozen=True)
class Expansion:
    """Arithmetic on series of `length` terms at `point + direction * x`, for x in (0, 2^-bits]."""

    point: Expr
    direction: int
    length: int
    bits: int

    @remembered
    def of(self, expr: Expr) -> Series:
        if not symbols_in(expr):
            return self.constant(expr)
        if self.point.is_Rational and (ratio := as_ratio(expr)):
            shift = fmpq_poly([fmpq(self.point.p, self.point.q), self.direction])
            top, bottom = (self._polynomial(polynomial(shift)) for polynomial in ratio)
            return top if ratio[1] == 1 else self.times(top, self.power(bottom, S.NegativeOne))
        if expr == x:
            return self.gather([(ONE, [self.point]), (X, [S(self.direction)])])
        if expr.is_Pow:
            return self.power(self.of(expr.base), expr.exp)
        parts = [self.of(argument) for argument in expr.args]
        if expr.is_Add or expr.func is Sealed:
            return self.plus(*parts)
        if expr.is_Mul:
            return functools.reduce(self.times, parts)
        if expr.func in (sympy.sin, sympy.cos):
            return self.wave(expr.func, parts[0])
        functions = {sympy.exp: self.exp, sympy.log: self.log, sympy.atan: self.atan, sympy.erf: self.erf}
        return functions[expr.func](parts[0])

    def _polynomial(self, polynomial: fmpq_poly) -> Series:
        values = enumerate(polynomial.coeffs())
        return self.gather((scales.raised(X, n), [rational(value)]) for n, value in values if value)

    def constant(self, value: Expr, scale: Scale = ONE) -> Series:
        return self.gather([(scale, [value])])

    def gather(
        self, products: Iterable[tuple[Scale, Sequence[Expr]]], bounds: Iterable[Bound] = ()
    ) -> Series:
        """Add up products of coefficients. Those too small to keep go into the remainder, as balls."""
        by_scale, bounds = defaultdict(list), list(bounds)
        for scale, factors in products:
            by_scale[scale].append(factors)
        key = functools.cmp_to_key(order)
        floor = max((scale for scale, _ in bounds), key=key, default=None)
        ranked = sorted(by_scale, key=key, reverse=True)
        terms: list[Term] = []
        for scale, following in zip(ranked, [*ranked[1:], None], strict=False):
            group = by_scale[scale]
            spend(2 * len(group))
            if following is not None and order(scale, following) == 0:  # one scale, written in two ways
                by_scale[following] += group
            elif len(terms) == self.length or (floor is not None and order(scale, floor) <= 0):
                bounds += [(scale, abs(math.prod(map(spread, factors), start=arb(1)))) for factors in group]
            else:
                coefficient = Add(*(Mul(*factors) for factors in group))
                spend(NODE * len(group) + trees.size(coefficient) // 4)
                if excludes_zero(spread(coefficient)) or not is_zero(coefficient):
                    terms.append((scale, coefficient))
        return Series(tuple(terms), self.total(bounds) if bounds else None)

    def total(self, bounds: Sequence[Bound]) -> Bound:
        top = max((scale for scale, _ in bounds), key=functools.cmp_to_key(order))
        return top, sum((size * largest(quotient(scale, top), self.bits) for scale, size in bounds), arb(0))

    def plus(self, *parts: Series) -> Series:
        products = [(scale, [coefficient]) for part in parts for scale, coefficient in part.terms]
        return self.gather(products, [part.remainder for part in parts if part.remainder])

    def times(self, left: Series, right: Series) -> Series:
        products = [(product(a, b), [p, q]) for a, p in left.terms for b, q in right.terms]
        pairs = ((left.remainder, right), (right.remainder, Series(left.terms)))
        bounds = [(product(r[0], scale), r[1] * size) for r, by in pairs if r for scale, size in by.bounds()]
        return self.gather(products, bounds)

    def power(self, base: Series, exponent: Expr) -> Series:
        if exponent.is_Integer and 0 < exponent <= 8:
            return functools.reduce(self.times, [base] * int(exponent))
        (scale, coefficient), small = self._factored(base)
        binomials = [S.One]
        for n in range(self.length):
            binomials.append(binomials[-1] * (exponent - n) / (n + 1))
        growth = ((1 + self._reach(small)).log() * ball(exponent - self.length)).exp()
        lead = self.constant(power(coefficient, exponent), scales.raised(scale, exponent))
        return self.times(lead, self._taylor(binomials, small, growth))

    def log(self, argument: Series) -> Series:
        (scale, coefficient), small = self._factored(argument)
        levels = [part for part, _ in scale if isinstance(part, int)]
        if max(levels, default=0) > scales.DEEPEST_LOGARITHM:
            raise Undecided("its logarithms are nested too deeply")
        if not all(scales.level(n, self.bits) > 0 for n in levels):
            raise Cancelled  # a longer expansion also starts closer to the point
        large = Series(tuple((scales.as_scale(part), weight) for part, weight in scale))
        coefficients = [S.Zero, *(Rational((-1) ** n, n + 1) for n in range(self.length))]
        growth = (-self.length * (1 + self._reach(small)).log()).exp()
        constant = self.constant(build(sympy.log, [coefficient]))
        return self.plus(large, constant, self._taylor(coefficients, small, growth))

    def exp(self, argument: Series) -> Series:
        large, constant, small = self._separated(argument)
        scale = functools.reduce(product, (scales.exponential(*term) for term in large), ONE)
        coefficients = [Rational(1, math.factorial(n)) for n in range(self.length + 1)]
        rest = self._taylor(coefficients, small, self._reach(small).exp())
        return self.times(self.constant(build(sympy.exp, [constant]), scale), rest)

    def wave(self, function: type, argument: Series) -> Series:
        large, angle, small = self._separated(argument)
        if large:
            turning = sign(large[0][1])
            angle += turning * _phase(tuple((scale, turning * speed) for scale, speed in large))
        sine, cosine = build(sympy.sin, [angle]), build(sympy.cos, [angle])
        cycle = [sine, cosine, -sine, -cosine] if function is sympy.sin else [cosine, -sine, -cosine, sine]
        coefficients = [cycle[n % 4] / math.factorial(n) for n in range(self.length)]
        return self._taylor([*coefficients, Rational(1, math.factorial(self.length))], small, arb(1))

    def atan(self, argument: Series) -> Series:
        if side := _escapes(argument):
            inverse = self.atan(self.power(argument, S.NegativeOne))
            return self.plus(
                self.constant(side * sympy.pi / 2), self.times(self.constant(S.NegativeOne), inverse)
            )
        _, c, small = self._separated(argument)
        coefficients = [build(sympy.atan, [c])]
        for n in range(1, self.length):  # (-1)^(n - 1) Im (c + i)^n / n(1 + c²)^n, which is at most 1/n
            top = Add(*((-1) ** (j // 2) * math.comb(n, j) * c ** (n - j) for j in range(1, n + 1, 2)))
            coefficients.append(Rational((-1) ** (n - 1), n) * top / (1 + c**2) ** n)
        return self._taylor([*coefficients, Rational(1, self.length)], small, arb(1))

    def erf(self, argument: Series) -> Series:
        """Far out, the asymptotic series of 1 - erf errs by less than its first omitted term."""
        if side := _escapes(argument):
            inverse = self.power(argument, S.NegativeOne)
            odd = [Rational(math.prod(range(1, 2 * n, 2)), (-2) ** n) for n in range(self.length + 1)]
            bell = self.exp(functools.reduce(self.times, [self.constant(S.NegativeOne), argument, argument]))
            tail = [self.constant(-1 / sympy.sqrt(sympy.pi)), bell, inverse]
            tail.append(self._taylor(odd, self.times(inverse, inverse), arb(1)))
            return self.plus(self.constant(S(side)), functools.reduce(self.times, tail))
        _, c, small = self._separated(argument)
        slope = 2 * build(sympy.exp, [-(c**2)]) / sympy.sqrt(sympy.pi)
        coefficients = [build(sympy.erf, [c])]
        for n in range(self.length - 1):
            hermite = Add(*(weight * (-c) ** j for (j,), weight in sympy.hermite_poly(n, polys=True).terms()))
            coefficients.append(slope * hermite / math.factorial(n + 1))
        return self._taylor([*coefficients, S(2)], small, arb(1))  # Cramér's bound keeps each below 2.

    def _factored(self, series: Series) -> tuple[Term, Series]:
        """The leading term, and the s in series = leading term * (1 + s)."""
        if not series.terms or not steady_sign(series.terms[0][1]):
            raise Cancelled
        scale, coefficient = series.terms[0]
        inverse = self.constant(1 / coefficient, scales.raised(scale, -1))
        return series.terms[0], self.times(Series(series.terms[1:], series.remainder), inverse)

    def _separated(self, series: Series) -> tuple[list[Term], Expr, Series]:
        """The terms that grow, the constant term, and the rest."""
        if series.remainder and order(series.remainder[0]) >= 0:
            raise Cancelled
        large = [term for term in series.terms if order(term[0]) > 0]
        if any(symbols_in(coefficient) for _, coefficient in large):
            raise Undecided(OSCILLATES)
        large = [term for term in large if sign(term[1])]
        small = tuple(term for term in series.terms if order(term[0]) < 0)
        return large, dict(series.terms).get(ONE, S.Zero), Series(small, series.remainder)

    def _reach(self, small: Series) -> arb:
        """A ball around zero that holds every value of a series that tends to zero."""
        size = sum((size * largest(scale, self.bits) for scale, size in small.bounds()), arb(0))
        return arb(0, size.upper()) if size.is_finite() else NAN

    def _taylor(self, coefficients: Sequence[Expr], small: Series, growth: arb) -> Series:
        """Σ coefficients[n] small^n. The last term is Lagrange's remainder, at most `growth` times itself."""
        *kept, last = coefficients
        products, bounds = [(ONE, [kept[0]])], []
        if small.bounds():
            scale, size = self.total(small.bounds())
            size = math.prod([size] * len(kept)) * abs(ball(last) * growth)
            bounds.append((scales.raised(scale, len(kept)), size))
            powered = small
            for n, coefficient in enumerate(kept[1:], 1):
                powered = self.times(powered, small) if n > 1 else small
                products += [(scale, [coefficient, factor]) for scale, factor in powered.terms]
                if powered.remainder and coefficient != 0:
                    bounds.append((powered.remainder[0], powered.remainder[1] * abs(spread(coefficient))))
        return self.gather(products, bounds)


def _escapes(series: Series) -> int:
    """Its sign if it tends to infinity, and else 0."""
    if not series.terms or order(series.terms[0][0]) <= 0:
        return 0
    if not (side := steady_sign(series.terms[0][1])):
        raise Cancelled
    return side


@remembered
def _phase(angle: tuple[Term, ...]) -> sympy.Symbol:
    """One symbol for each way of tending to infinity."""
    return sympy.Dummy("phase")
