"""The denoiser's coefficient c = γ' - ε/γ, and what a time change θ makes of it."""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial

from flint import arb
from sympy import Expr, S

from hsidsl.checks.analysis import Function, Germ, Undecided, first, scales, sign
from hsidsl.checks.analysis.balls import ball, symbols_in, x
from hsidsl.checks.analysis.function import real
from hsidsl.checks.analysis.quadrature import integral
from hsidsl.checks.analysis.scales import ONE, Scale, Term, X, order, product
from hsidsl.checks.analysis.series import OSCILLATES, steady_sign
from hsidsl.checks.analysis.trees import derivative, power, substitute
from hsidsl.model import t


@dataclass(frozen=True)
class Blowup:
    """Where c(θ)θ' is unbounded."""

    germ: Germ  # of c
    curable: bool  # by some other time change


@dataclass(frozen=True)
class Drift:
    gamma: Expr
    epsilon: Expr

    @cached_property
    def coefficient(self) -> Function:
        gamma, epsilon = Function(self.gamma, t), self.epsilon
        if epsilon == 0:
            return gamma.derivative()
        epsilon = substitute(epsilon, t, x)
        return gamma.then(lambda formula: derivative(formula) - epsilon / formula, divides=True)

    def incurable(self) -> Blowup | None:
        """c(θ)θ' is the derivative of ∫c, so no θ bounds it unless c is integrable. Then `auto` does."""
        germs = itertools.chain(*self.coefficient.sides())
        return first(partial(lambda g: None if real(g).integrable() else Blowup(g, False), g) for g in germs)

    def unbounded(self, rate: Function) -> Blowup | None:
        start, *cuts, end = self.coefficient.sides()
        searches = [partial(self._at_end, rate, *germs) for germs in (start, end)]
        searches += [partial(self._within, rate, germ) for germ in itertools.chain(*cuts)]
        _stays_inside(rate)
        return first([partial(self.incurable), *searches])

    def limit(self, rate: Function, end: int) -> tuple[Expr, Expr]:
        """c(θ)θ' at an end, as (K, p): it is K/Z^p, where Z is the integral of the rate as written."""
        germ = self.coefficient.end(end)
        if germ.below(ONE) and rate.end(end).bounded():
            return S.Zero, S.Zero
        if not germ.integrable():
            return steady_sign(germ.lead()[1]) * S.Infinity, S.Zero
        scale, coefficient = _changed(germ.lead(), rate.end(end).lead())
        if order(scale) < 0:
            return S.Zero, S.Zero
        if order(scale) > 0:
            return steady_sign(coefficient) * S.Infinity, S.Zero
        if symbols_in(coefficient):
            raise Undecided(OSCILLATES)
        return coefficient, 1 - dict(germ.lead()[0]).get(1, S.Zero)

    def limit_value(self, rate: Function, end: int) -> float:
        value, exponent = self.limit(rate, end)
        if value in (S.Zero, S.Infinity, S.NegativeInfinity):
            return float(value)
        result = ball(value) / total(rate) ** ball(exponent)
        if not result.rad() < abs(result) * 1e-6:
            raise Undecided("the rate's integral could not be enclosed")
        return float(result)

    def _at_end(self, rate: Function, germ: Germ) -> Blowup | None:
        speed = rate.end(int(germ.point))
        if real(germ).bounded() and speed.bounded():
            return None
        return Blowup(germ, True) if order(_changed(germ.lead(), speed.lead())[0]) > 0 else None

    def _within(self, rate: Function, germ: Germ) -> Blowup | None:
        if real(germ).bounded():
            return None
        if rate.not_positive():
            raise Undecided("c(t) has a pole inside (0, 1), where the rate may or may not be zero")
        return Blowup(germ, True)


def automatic_rate(coefficient: Germ) -> Expr | None:
    """The limit of 1/(1 + |c|), if there is one."""
    if (limit := real(coefficient).limit()) is None:
        return None
    return S.Zero if limit in (S.Infinity, S.NegativeInfinity) else 1 / (1 + sign(limit) * limit)


def total(rate: Function) -> arb:
    return sum((integral(real(piece)) for piece in rate.pieces), arb(0))


def _stays_inside(rate: Function) -> None:
    """Raises unless θ' is bounded inside (0, 1), and θ reaches 0 and 1 only at the ends."""
    _, *cuts, _ = rate.sides()
    if not all(real(germ).bounded() for germ in itertools.chain(*cuts)):
        raise Undecided("the rate has a pole")
    if rate.not_positive(strict=False):
        areas = [integral(cell) for cell, _ in rate.cells()]
        if not all(sum(areas[: n + 1]) > 0 and sum(areas[n:]) > 0 for n in range(len(areas))):
            raise Undecided("θ may leave [0, 1]")


def _changed(coefficient: Term, rate: Term) -> Term:
    """The leading term of c(θ)θ' at an end, from those of an integrable c and of θ'."""
    (scale, size), (speed_scale, speed) = coefficient, rate
    if speed == 0 or size == 0:
        return X, S.Zero  # θ rests at the end
    if symbols_in(speed) and steady_sign(speed) and scale:
        # Its integral is then known only up to a bounded factor, which is enough for boundedness.
        size *= speed
        speed = S.One
    level = _integrated(speed_scale, speed)
    level = scales.raised(level[0], -1), 1 / level[1]  # 1/θ, then log(1/θ), and so on
    result, factor, depth = speed_scale, size * speed, 1
    for part, exponent in scale:
        if not isinstance(part, int):
            raise Undecided("c(t) has an exponential factor")
        for _ in range(depth, part):
            level = scales.leading_logarithm(level[0])
        depth = part
        result = product(result, scales.raised(level[0], exponent))
        factor *= power(level[1], exponent)
    return result, factor


def _integrated(scale: Scale, coefficient: Expr) -> Term:
    """∫ m dx from 0 is asymptotic to x m over its elasticity, if x m falls as fast as a power of x."""
    area = product(scale, X)
    if order(area) >= 0 or order(scales.leading_logarithm(area)[0], scales.as_scale(1)) < 0:
        raise Undecided("the rate is barely integrable, or not at all")
    steepness, factor = scales.elasticity(area)
    return scales.quotient(area, steepness), coefficient / factor
