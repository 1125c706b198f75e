"""Signs of constants. A ball can show that a number is not zero; only an exact identity shows that it is."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator

import sympy
from flint import arb, fmpz
from sympy import Add, Expr, Mul, S

from hsidsl.checks.analysis.balls import Root, Sealed, ball, excludes_zero, symbols_in, x
from hsidsl.checks.analysis.budget import PRECISION, Undecided, remembered, spend
from hsidsl.checks.analysis.trees import NODE, build, derivative, in_exponentials, power, size, substitute

LARGEST_SEPARATION = 16_000  # bits


def sign(constant: Expr) -> int:
    if constant.is_Rational:
        return (constant.p > 0) - (constant.p < 0)
    for precision in (PRECISION, 16 * PRECISION):
        if excludes_zero(value := ball(constant, precision)):
            return 1 if value > 0 else -1
        if is_zero(constant):
            return 0
    raise Undecided("two numbers in it could be neither told apart nor shown to be equal")


def compare(left: Expr, right: Expr) -> int:
    """The sign of left - right."""
    if left == right:
        return 0
    if excludes_zero(gap := ball(left) - ball(right)):
        return 1 if gap > 0 else -1
    for root, other in ((left, right), (right, left)):
        inside = isinstance(root, Root) and root.box.contains(ball(other))
        if inside and is_zero(substitute(root.equation, x, other)):
            return 0
    return sign(left - right)


@remembered
def is_zero(expr: Expr) -> bool:
    """Whether an identity shows that this is zero wherever it is defined. False is not a proof."""
    if expr.is_Rational or (not symbols_in(expr) and excludes_zero(ball(expr))):
        return expr == 0
    return _cancels(expr) or any(map(_cancels, _using_equations(expr)))


@remembered
def numerator(expr: Expr) -> Expr:
    """A sum of plain products that is zero exactly where `expr` is."""
    for _ in range(3):  # a product of radicals can bring back a sum or a quotient
        spend(NODE * size(expr))
        expr, before = multiplied_out(expr.as_numer_denom()[0]), expr
        if expr == before:
            break
    return expr


def _cancels(expr: Expr) -> bool:
    """Whether each product of transcendental factors has an algebraic coefficient of zero."""
    if _algebraic_zero(expr):
        return True
    coefficients = defaultdict(list)
    for term in Add.make_args(numerator(expr)):
        algebraic, others = sympy.sift(Mul.make_args(term), lambda f: _height(f) is not None, binary=True)
        coefficients[Mul(*others)].append(Mul(*algebraic))
    return all(_algebraic_zero(Add(*terms)) for terms in coefficients.values())


def _algebraic_zero(number: Expr) -> bool:
    """Liouville: an algebraic number of degree d and height h is either zero or at least 2^(-d h) in size."""
    if number.is_Rational or (measured := _height(number)) is None or excludes_zero(ball(number)):
        return number == 0
    height, generators = measured
    bits = (height + 1) * math.prod(degree for _, degree in generators)
    return bits <= LARGEST_SEPARATION and bool(abs(ball(number, 2 * bits + PRECISION)) < arb(2) ** -bits)


@remembered
def _height(number: Expr) -> tuple[int, frozenset[tuple[Expr, int]]] | None:
    """For an algebraic number: a bound on its height in bits, and its field's generators with degrees."""
    if number.is_Rational:
        return max(number.p.bit_length(), number.q.bit_length()), frozenset()
    if isinstance(number, Root) and number.polynomial:
        degree = number.polynomial.degree()
        return number.polynomial.height_bits() + degree.bit_length(), frozenset([(number, degree)])
    if number.func in (sympy.sin, sympy.cos) and (turns := number.args[0] / sympy.pi).is_Rational:
        return 2, frozenset([(sympy.pi / turns.q, 2 * turns.q)])
    if number.is_Pow and number.exp.is_Rational and (base := _height(number.base)):
        return base[0] * (abs(number.exp.p) // number.exp.q + 1), base[1] | {(number.base, number.exp.q)}
    if number.is_Add or number.is_Mul or number.func is Sealed:
        parts = [part for part in map(_height, number.args) if part]
        if len(parts) == len(number.args):
            return sum(height + 1 for height, _ in parts), frozenset().union(*(field for _, field in parts))
    return None


def _using_equations(expr: Expr) -> Iterator[Expr]:
    """The same number, with one function of a root replaced by what the root's equation says that it is."""
    unknown = sympy.Symbol("<unknown>")
    for root in sorted(expr.atoms(Root), key=lambda root: root.dummy_index):
        equation = substitute(root.equation, x, root)
        for stated, target in ((equation, expr), (numerator(equation), numerator(expr))):
            for part in dict.fromkeys(sympy.preorder_traversal(stated)):
                if not (part.has(root) and target.has(part)):
                    continue
                line = substitute(stated, part, unknown)
                slope = derivative(line, unknown)
                if not symbols_in(slope) and excludes_zero(ball(slope)):
                    yield substitute(target, part, -substitute(line, unknown, S.Zero) / slope)


@remembered
def multiplied_out(expr: Expr) -> Expr:
    """As `sympy.expand`, with the addition formulas, but counting its steps."""
    if not expr.args:
        return expr
    if expr.func is Sealed:
        return multiplied_out(expr.args[0])
    if (plainer := in_exponentials(expr)) is not None:
        return multiplied_out(plainer)
    parts = [multiplied_out(argument) for argument in expr.args]
    if expr.is_Mul:
        return functools.reduce(_distribute, parts)
    if expr.is_Pow and parts[0].is_Add and parts[1].is_Rational and 1 < parts[1] < 64:
        whole = parts[1].p // parts[1].q
        return functools.reduce(_distribute, [parts[0]] * whole + [power(parts[0], parts[1] - whole)])
    if expr.is_Pow and parts[0].func is sympy.cos and parts[1].is_Integer and 1 < parts[1] < 64:
        square = 1 - sympy.sin(parts[0].args[0]) ** 2
        return functools.reduce(_distribute, [square] * (parts[1] // 2) + [parts[0] ** (parts[1] % 2)])
    if expr.is_Pow and parts[0].func is sympy.exp:
        return multiplied_out(build(sympy.exp, [parts[0].args[0] * parts[1]]))
    if expr.func is sympy.exp:
        return Mul(*(build(sympy.exp, [term]) for term in Add.make_args(parts[0])))
    if expr.func is sympy.log:
        return _logarithm(parts[0])
    if expr.func in (sympy.sin, sympy.cos) and (angles := _two_angles(parts[0])):
        (sin_a, sin_b), (cos_a, cos_b) = ([build(f, [a]) for a in angles] for f in (sympy.sin, sympy.cos))
        is_sine = expr.func is sympy.sin
        return multiplied_out(sin_a * cos_b + cos_a * sin_b if is_sine else cos_a * cos_b - sin_a * sin_b)
    return build(expr.func, parts)


def _distribute(left: Expr, right: Expr) -> Expr:
    lefts, rights = Add.make_args(left), Add.make_args(right)
    spend(2 * NODE * len(lefts) * len(rights))
    return Add(*(a * b for a in lefts for b in rights))


def _two_angles(angle: Expr) -> tuple[Expr, Expr] | None:
    if angle.is_Add:
        return angle.as_two_terms()
    times, unit = angle.as_coeff_Mul()
    return (unit, angle - unit) if times.is_Integer and 1 < times <= 12 else None


def _logarithm(argument: Expr) -> Expr:
    if argument.is_Rational and max(argument.p, argument.q) < 2**64:
        above, below = (fmpz(whole).factor() for whole in (argument.p, argument.q))
        primes = [*above, *((prime, -times) for prime, times in below)]
        return Add(*(times * sympy.log(int(prime)) for prime, times in primes))
    if argument.func is sympy.exp:
        return argument.args[0]
    if argument.func is Sealed:
        return _logarithm(argument.args[0])
    if argument.is_Pow and (not argument.exp.is_Integer or ball(argument.base) > 0):
        return _distribute(argument.exp, _logarithm(argument.base))
    if argument.is_Mul and (positive := next((f for f in argument.args if ball(f) > 0), None)) is not None:
        return _logarithm(positive) + _logarithm(argument / positive)
    return sympy.log(argument)
