"""Every zero of a formula that is analytic on an interval: by structure, exact roots, or branch and bound."""

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator

import sympy
from flint import arb, arb_poly, fmpq, fmpq_poly, fmpz_mat, fmpz_poly
from sympy import Expr, Mul, Rational, S

from hsidsl.checks.analysis.balls import (
    Root,
    Sealed,
    ball,
    evaluate,
    excludes_zero,
    floor,
    narrow,
    symbols_in,
    taylor,
    x,
)
from hsidsl.checks.analysis.budget import PRECISION, Undecided, remembered, spend
from hsidsl.checks.analysis.exact import compare, is_zero, numerator, sign
from hsidsl.checks.analysis.germ import Germ
from hsidsl.checks.analysis.trees import (
    as_ratio,
    build,
    derivative,
    from_polynomial,
    power,
    rational,
    size,
    substitute,
)

ORDER = 8  # of the Taylor models, and one more than the highest multiplicity that they can isolate
MOST_BOXES = 1500
MOST_ZEROS = 200
OFF_CENTRE = 0.4871394637  # boxes are cut here, where no zero that anyone writes down will lie


def inside(start: Expr, end: Expr) -> Rational:
    """A short decimal near the middle of an interval."""
    low, high = ball(start), ball(end)
    for digits in range(1, 110):
        point = Rational(floor((low + high) / 2 * 10**digits + 0.5), 10**digits)
        if 3 * low + high < 4 * ball(point) < low + 3 * high:
            return point
    raise Undecided("two of its special points are too close together")


def sign_at(formula: Expr, point: Expr) -> int:
    if excludes_zero(value := evaluate(formula, {x: ball(point)})):
        return 1 if value > 0 else -1
    return sign(substitute(formula, x, point))


def in_order(points: Iterable[Expr]) -> tuple[Expr, ...]:
    """Sorted and without repeats, keeping a closed form where there is one."""
    closed_first = sorted(dict.fromkeys(points), key=lambda point: isinstance(point, Root))
    ranked = sorted(closed_first, key=functools.cmp_to_key(compare))
    if len(ranked) > MOST_ZEROS:
        raise Undecided(f"it has more than {MOST_ZEROS} zeros and kinks")
    return tuple(point for n, point in enumerate(ranked) if n == 0 or compare(ranked[n - 1], point))


@remembered
def zeros(formula: Expr, start: Expr, end: Expr) -> tuple[Expr, ...]:
    """The zeros strictly between two points, where no radicand or denominator has one."""
    if not symbols_in(formula):
        if not sign(formula):
            raise Undecided("a factor of it is zero throughout")
        return ()
    if formula.is_Mul or formula.func in (Sealed, sympy.atan, sympy.erf):
        return in_order(zero for factor in formula.args for zero in zeros(factor, start, end))
    if formula.is_Pow:
        return zeros(formula.base, start, end) if formula.exp.is_Integer and formula.exp > 0 else ()
    if formula.func is sympy.exp:
        return ()
    if formula.func is sympy.log:
        return zeros(formula.args[0] - 1, start, end)
    if (ratio := as_ratio(formula)) and ratio[0]:
        spend(len(ratio[0]) ** 2)
        roots = (root for factor, _ in ratio[0].factor()[1] for root in _real_roots(tuple(factor.coeffs())))
        return in_order(root for root in roots if compare(start, root) < 0 < compare(end, root))
    if formula.is_Add:
        with contextlib.suppress(Undecided):
            if _terms_agree(formula, start, end):
                return ()
        factor, rest = _factored(formula)
        if factor != 1:
            return in_order([*zeros(factor, start, end), *zeros(rest, start, end)])
    try:
        return _search(formula, start, end)
    except Undecided:
        # Over one denominator, terms that balls cannot cancel may cancel exactly.
        plain = numerator(formula)
        return _search(plain, start, end) if plain.is_Add or plain == formula else zeros(plain, start, end)


def _factored(formula: Expr) -> tuple[Expr, Expr]:
    """The lowest power of each base that every term has, and the rest. SymPy's division may not cancel."""
    spend(size(formula))
    terms: list[Counter[Expr]] = [Counter() for _ in formula.args]
    for powers, term in zip(terms, formula.args, strict=True):
        for part in Mul.make_args(term):
            base, exponent = part.args if part.is_Pow and part.exp.is_Rational else (part, 1)
            powers[base] += exponent
    bases = [base for base in terms[0] if all(base in powers for powers in terms)]
    shared = Counter({base: min(powers[base] for powers in terms) for base in bases})
    rest = (Mul(*(power(base, S(n - shared[base])) for base, n in powers.items())) for powers in terms)
    return Mul(*(power(base, S(n)) for base, n in shared.items())), sympy.Add(*rest)


def _terms_agree(formula: Expr, start: Expr, end: Expr) -> bool:
    """Whether every term keeps one sign, and the same one."""
    values = [evaluate(term, {x: ball(inside(start, end))}) for term in formula.args]
    agree = all(value > 0 for value in values) or all(value < 0 for value in values)
    return agree and not any(zeros(term, start, end) for term in formula.args)


@remembered
def _real_roots(coefficients: tuple) -> list[Expr]:
    """Those in (0, 1) of an irreducible polynomial, and perhaps others."""
    polynomial = fmpq_poly(list(coefficients))
    if polynomial.degree() == 1:
        return [rational(-polynomial[0] / polynomial[1])]
    if polynomial.degree() == 2:
        c, b, a = map(rational, coefficients)
        if (square := b * b - 4 * a * c) < 0:
            return []
        return [(side * power(square, S.Half) - b) / (2 * a) for side in (-1, 1)]
    return [_root(polynomial, *interval) for interval in _isolating(polynomial, fmpq(0), fmpq(1))]


def _isolating(polynomial: fmpq_poly, low: fmpq, high: fmpq) -> list[tuple[fmpq, fmpq]]:
    """By Descartes' rule of signs. FLINT's own root finder cannot be stopped when roots cluster."""
    stretched = polynomial(fmpq_poly([low, high - low])).numer()
    spend(len(stretched) * (1 + len(stretched) * stretched.height_bits() // 20_000))
    signs = [each > 0 for each in fmpz_poly(stretched.coeffs()[::-1])(fmpz_poly([1, 1])).coeffs() if each]
    if (changes := sum(a != b for a, b in itertools.pairwise(signs))) < 2:
        return [(low, high)] * changes
    middle = (low + high) / 2
    return _isolating(polynomial, low, middle) + _isolating(polynomial, middle, high)


def _root(polynomial: fmpq_poly, low: fmpq, high: fmpq) -> Root:
    """Bisect exactly until Newton's method can take over."""
    equation, rising = from_polynomial(polynomial), polynomial(low) < 0
    for _ in range(PRECISION // 32):
        spend(8 * len(polynomial))
        for _ in range(32):
            middle = (low + high) / 2
            low, high = (middle, high) if (polynomial(middle) < 0) == rising else (low, middle)
        box = arb(low).union(arb(high))
        slope = taylor(equation, box, 2)[1]
        if abs(slope) > 8 * slope.rad():
            return Root.of(equation, box, polynomial.numer())
    raise Undecided("two of its zeros are too close together")


@remembered
def _search(formula: Expr, start: Expr, end: Expr) -> tuple[Expr, ...]:
    left, right = ball(start), ball(end)
    room = (right - left) / 3
    low = (left + Germ(formula, start, 1).collar(room) * OFF_CENTRE).mid()
    high = (right - Germ(formula, end, -1).collar(room) * OFF_CENTRE).mid()
    boxes = [(low, high)]
    found: list[Expr] = []
    for _ in range(MOST_BOXES):
        if not boxes:
            return in_order(found)
        low, high = boxes.pop()
        is_tiny = (high - low) * 2**12 < (low - left).min(right - high)
        if (within := _isolate(formula, low, high, is_tiny)) is not None:
            found += within
        elif (high - low) * 2**100 < (low - left).min(right - high):
            break
        else:
            middle = cut(low, high, left, right)
            boxes += [(middle, high), (low, middle)]
    raise Undecided(f"its sign could not be settled about {float(low):.6g} of the way along")


def cut(low: arb, high: arb, left: arb, right: arb) -> arb:
    """Where to halve a box: by ratio when it nears an end of the interval, where formulas are steep."""
    if 16 * (low - left) < high - left:
        return (left + ((low - left) * (high - left)).sqrt() * 2 * OFF_CENTRE).mid()
    if 16 * (right - high) < right - low:
        return (right - ((right - high) * (right - low)).sqrt() * 2 * OFF_CENTRE).mid()
    return (low + (high - low) * OFF_CENTRE).mid()


def _isolate(formula: Expr, low: arb, high: arb, is_tiny: bool) -> list[Expr] | None:
    """The zeros in a box, or None if it has to be cut.

    If the nth derivative has one sign there are at most n zeros, so a zero of multiplicity n is the only one.
    """
    box = low.union(high)
    rough = taylor(formula, box, ORDER + 1)
    if excludes_zero(rough[0]):
        return []
    spend(size(formula))
    model = arb_poly([*taylor(formula, box.mid(), ORDER), rough[ORDER]])
    for n in range(ORDER if is_tiny else 2):
        slope = model(arb(0, box.rad())) / math.factorial(n)
        if excludes_zero(slope) or excludes_zero(rough[n]):
            break
        model = model.derivative()
    else:
        return None
    if n == 0:
        return []
    change = taylor(formula, low, n)[-1] * taylor(formula, high, n)[-1]
    if not change < 0:
        return [] if n == 1 and change > 0 else None
    derivatives = [formula]
    while len(derivatives) < n:
        derivatives.append(derivative(derivatives[-1]))
    value = narrow(derivatives[-1], box)
    if not value.rad() * 2**200 < box.rad() or any(map(excludes_zero, taylor(formula, value, n))):
        return None
    for root in (
        *filter(lambda guess: box.contains(ball(guess)), _closed_forms(value)),
        Root.of(derivatives[-1], box),
    ):
        conditions = derivatives[:-1] if isinstance(root, Root) else derivatives
        if all(is_zero(substitute(each, x, root)) for each in conditions):
            return [root]
    raise Undecided(f"it seems to touch zero about {float(value):.6g} of the way along")


def _closed_forms(value: arb) -> Iterator[Expr]:
    """Guesses at a number, for an exact identity to confirm. Unbounded intervals have k = x/(1 - x)."""
    for number, back in ((value, lambda y: y), (value / (1 - value), lambda y: y / (1 + y))):
        for image, unit, undo in (
            (number, sympy.pi, lambda y: y),
            (number, 1 / sympy.pi, lambda y: y),
            (number * number, sympy.sqrt(5), sympy.sqrt),
            (number * number, sympy.pi**2, sympy.sqrt),
            (number, sympy.log(2), lambda y: y),
            (number.log(), sympy.log(2), lambda y: build(sympy.exp, [y])),
            (number.exp(), sympy.E, sympy.log),
        ):
            if (guess := _combination(image, unit)) is not None:
                yield back(undo(guess))


def _combination(number: arb, unit: Expr) -> Expr | None:
    """The number as p + q * unit with small rationals, found by lattice reduction."""
    if not 2**-60 < abs(number) < 2**60:
        return None
    spend(30)
    scaled = [floor(each * 2**180) for each in (number, arb(1), ball(unit))]
    rows = [[int(i == j) for j in range(3)] + [entry] for i, entry in enumerate(scaled)]
    a, b, c, _ = map(int, fmpz_mat(rows).lll().tolist()[0])
    return -(b + c * unit) / a if a and max(abs(a), abs(b), abs(c)) < 2**44 else None
