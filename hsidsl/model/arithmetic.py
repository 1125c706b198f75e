"""Exact arithmetic within the stated limits. SymPy evaluates eagerly, so each guard comes before its call."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import Span

_LARGEST = 10**limits.DIGITS
_LARGEST_LOGARITHM = 10**6


def _left_as_written(function: type[sympy.Function]) -> Callable[..., Expr]:
    """SymPy would rewrite abs with complex parts, and decide min and max by rounded values."""
    return lambda *values: function(*values, evaluate=all(value.is_Rational for value in values))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "sqrt": lambda value: power(value, sympy.S.Half),
    "exp": sympy.exp,
    "log": sympy.log,
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tan": sympy.tan,
    "tanh": sympy.tanh,
    "abs": _left_as_written(sympy.Abs),
    "min": _left_as_written(sympy.Min),
    "max": _left_as_written(sympy.Max),
}


def power(base: Expr, exponent: Expr) -> Expr:
    """base^exponent. SymPy would write 12^0.623456789 as the root of a number with 10^8 digits."""
    factor, rest = base.as_coeff_Mul(rational=True)
    if not (exponent.is_Rational and exponent.q > 12 and factor.is_Rational and factor != 0):
        return base**exponent
    primes = sympy.factorrat(abs(factor), limit=1000)
    roots = (sympy.Integer(prime) ** (count * exponent) for prime, count in primes.items())
    return sympy.Mul(*roots, (sympy.sign(factor) * rest) ** exponent)


def substitute(expr: Expr, values: Mapping[sympy.Symbol, Expr]) -> Expr:
    """As `xreplace`, with the same care over powers, abs, min and max as when a spec is read."""
    if not expr.args:
        return values.get(expr, expr)
    arguments = [substitute(argument, values) for argument in expr.args]
    if isinstance(expr, sympy.Abs | sympy.Min | sympy.Max):
        return _left_as_written(expr.func)(*arguments)
    return power(*arguments) if expr.is_Pow else expr.func(*arguments)


def guard_power(base: Expr, exponent: Expr, span: Span) -> None:
    for term in sympy.Add.make_args(exponent):
        factor, rest = term.as_coeff_Mul(rational=True)
        if not factor.is_Rational:
            continue
        if base is sympy.E and not term.has(sympy.log):  # exp(n*log(a)) becomes a^n
            if rest == 1 and abs(factor) > _LARGEST_LOGARITHM:
                raise limits.exceeded("this number has too many digits", limits.DIGITS, span)
        elif abs(factor) > limits.EXPONENT:
            raise limits.exceeded("this exponent is too large", limits.EXPONENT, span)


def size(expr: Expr) -> int:
    return _measure(expr)[0]


def guarded(expr: Expr, span: Span) -> Expr:
    nodes, depth, digits_fit, powers = _measure(expr)
    if nodes > limits.NODES:
        raise limits.exceeded("with its names expanded, this formula has too many parts", limits.NODES, span)
    if depth > limits.NESTING:
        raise limits.exceeded(
            "with its names expanded, this formula is nested too deeply", limits.NESTING, span
        )
    if not digits_fit:
        raise limits.exceeded("this number has too many digits", limits.DIGITS, span)
    for base, exponent in powers:
        guard_power(base, exponent, span)
    return expr


@lru_cache(maxsize=4 * limits.OPERATIONS)
def _measure(expr: Expr) -> tuple[int, int, bool, frozenset[tuple[Expr, Expr]]]:
    """Size as a tree, depth, whether every number fits, and the powers within."""
    if expr.is_Rational:
        return 1, 1, max(abs(expr.p), expr.q) <= _LARGEST, frozenset()
    if not expr.args:
        return 1, 1, True, frozenset()
    nodes, depths, fits, inner = zip(*map(_measure, expr.args), strict=True)
    fit, powers = all(fits), frozenset().union(*inner)
    if isinstance(expr, sympy.Pow | sympy.exp):
        powers |= {(expr.base, expr.exp)}
        if fit and expr.is_number:  # a tower such as exp(exp(exp(9))) must stop at its first huge floor
            magnitude = abs(expr.evalf(5, maxn=20))
            fit = not magnitude.is_Float or bool(magnitude < _LARGEST)
    return 1 + sum(nodes), 1 + max(depths), fit, powers
