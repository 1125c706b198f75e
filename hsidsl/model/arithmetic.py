"""Exact arithmetic within the stated limits. SymPy evaluates eagerly, so each guard comes before its call."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import sympy
from sympy import Expr

from hsidsl import limits
from hsidsl.diagnostics import Span

Excess = tuple[str, int]  # what is past a limit, and the limit

_DIGITS = "this number has too many digits", limits.DIGITS
_LARGEST = 10**limits.DIGITS
_LARGEST_LOGARITHM = 10**6


def _left_as_written(function: type[sympy.Function]) -> Callable[..., Expr]:
    """SymPy would rewrite abs with complex parts, and decide min and max by rounded values."""

    def apply(*values: Expr) -> Expr:
        if sympy.nan in values or sympy.zoo in values:  # from 1/0, say, which the checker will name
            return sympy.nan
        return function(*values, evaluate=all(value.is_Rational for value in values))

    return apply


def _of_reals(function: type[sympy.Function]) -> Callable[[Expr], Expr]:
    """SymPy would answer atan(1/0) with an interval, and asinh(sqrt(-1)) with a function that specs lack."""
    return lambda value: sympy.nan if value.has(sympy.nan, sympy.zoo, sympy.I) else function(value)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "sqrt": lambda value: power(value, sympy.S.Half),
    "exp": sympy.exp,
    "log": sympy.log,
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tan": sympy.tan,
    "tanh": sympy.tanh,
    **{name: _of_reals(getattr(sympy, name)) for name in ("sinh", "cosh", "asinh", "atan", "erf")},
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
    if isinstance(expr, sympy.asinh | sympy.atan | sympy.erf):
        return _of_reals(expr.func)(*arguments)
    return power(*arguments) if expr.is_Pow else expr.func(*arguments)


class _RealAbs(sympy.Function):
    """SymPy differentiates its own Abs through complex parts, unless it can see that the argument is real."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.sign(self.args[0], evaluate=False)


def differentiated(expr: Expr, variable: sympy.Symbol) -> Expr:
    """With abs, min and max differentiated through `sign`, which the checker and the generated code know."""
    slope = expr.replace(sympy.Abs, _RealAbs).diff(variable).replace(_RealAbs, FUNCTIONS["abs"])
    return slope.replace(sympy.Heaviside, lambda side, *_: (1 + sympy.sign(side, evaluate=False)) / 2)


def by_differential(expr: Expr, differentials: frozenset[Expr]) -> dict[Expr, Expr] | None:
    """Each differential's coefficient, with 1 for a term that has none. None unless it is plainly linear."""
    if expr in differentials:
        return {expr: sympy.S.One}
    moving = [part for part in expr.args if not part.free_symbols.isdisjoint(differentials)]
    if not moving:
        return {sympy.S.One: expr}
    if not (expr.is_Add or (expr.is_Mul and len(moving) == 1)):
        return None
    factor = sympy.Mul(*(part for part in expr.args if part is not moving[0])) if expr.is_Mul else sympy.S.One
    terms = defaultdict(list)
    for part in moving if expr.is_Mul else expr.args:
        if (inner := by_differential(part, differentials)) is None:
            return None
        for differential, coefficient in inner.items():
            terms[differential].append(factor * coefficient)
    return {differential: sympy.Add(*parts) for differential, parts in terms.items()}


def guard_power(base: Expr, exponent: Expr, span: Span) -> None:
    if excess := _power_excess(base, exponent):
        raise limits.exceeded(*excess, span)
    # To take a root of a power, SymPy multiplies out the real part of what it cannot see to be real.
    for factor in () if exponent.is_Integer else sympy.Mul.make_args(base):
        if isinstance(factor, sympy.Pow | sympy.exp) and any(
            degree(part) > limits.DEGREE_UNDER_ROOT and not part.is_real for part in factor.args
        ):
            raise limits.exceeded("the degree under this root is too high", limits.DEGREE_UNDER_ROOT, span)


@lru_cache(maxsize=limits.OPERATIONS)
def degree(expr: Expr) -> int:
    """As a polynomial in its symbols and functions, once multiplied out."""
    if expr.is_Mul:
        return sum(map(degree, expr.args))
    if expr.is_Pow and expr.exp.is_Integer:
        return abs(int(expr.exp)) * degree(expr.base)
    return max(map(degree, expr.args), default=int(expr.is_Symbol))


def guarded(expr: Expr, span: Span) -> Expr:
    if excess := _measure(expr).excess:
        raise limits.exceeded(*excess, span)
    return expr


def size(expr: Expr) -> int:
    return _measure(expr).nodes


class _Measure(NamedTuple):
    nodes: int
    depth: int
    excess: Excess | None


def _power_excess(base: Expr, exponent: Expr) -> Excess | None:
    for term in sympy.Add.make_args(exponent):
        factor, rest = term.as_coeff_Mul(rational=True)
        if base is sympy.E and not term.has(sympy.log):  # exp(n*log(a)) becomes a^n
            if rest == 1 and abs(factor) > _LARGEST_LOGARITHM:
                return _DIGITS
        elif abs(factor) > limits.EXPONENT:
            return "this exponent is too large", limits.EXPONENT
    return None


@lru_cache(maxsize=4 * limits.OPERATIONS)
def _measure(expr: Expr) -> _Measure:
    if not expr.args:
        return _Measure(1, 1, _DIGITS if expr.is_Rational and max(abs(expr.p), expr.q) > _LARGEST else None)
    parts = [_measure(part) for part in expr.args]
    nodes, depth = 1 + sum(part.nodes for part in parts), 1 + max(part.depth for part in parts)
    excess = next((part.excess for part in parts if part.excess), None)
    if nodes > limits.NODES:
        excess = "with its names expanded, this formula has too many parts", limits.NODES
    elif depth > limits.NESTING:
        excess = "with its names expanded, this formula is nested too deeply", limits.NESTING
    elif not excess and isinstance(expr, sympy.Pow | sympy.exp):
        excess = _power_excess(expr.base, expr.exp)
        # A tower such as exp(exp(exp(9))) must stop at its first huge floor.
        if not excess and expr.is_number and _is_huge(abs(expr.evalf(5, maxn=20))):
            excess = _DIGITS
    elif not excess and isinstance(expr, sympy.sinh | sympy.cosh) and expr.is_number:
        excess = _DIGITS if _is_huge(abs(expr.evalf(5, maxn=20))) else None
    return _Measure(nodes, depth, excess)


def _is_huge(magnitude: Expr) -> bool:
    return bool(magnitude.is_Float and magnitude > _LARGEST)
