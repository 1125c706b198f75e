"""SymPy expressions as Python. A part that involves a tensor calls torch, and a constant part calls math."""

from collections.abc import Mapping

import sympy
from sympy import Expr

from hsidsl.checks.analysis.balls import Sealed
from hsidsl.diagnostics import fault
from hsidsl.model.arithmetic import FUNCTIONS

SUM, PRODUCT, POWER, CALL, ATOM = range(5)  # how tightly a piece of code binds
Piece = tuple[str, int]

_FUNCTIONS = FUNCTIONS.keys() - {"abs", "min", "max"}  # which torch and math call by the same names


def number(value: Expr) -> str:
    if value.is_infinite:
        return "math.inf" if value > 0 else "-math.inf"
    if value.is_Integer and abs(value) < 2**53:
        return f"{int(value):_}" if abs(value) >= 10_000 else str(value)
    if abs(value) > 1e308:
        raise fault("limit", f"the constant {value.evalf(3)} is too large for floating point", None)
    return repr(float(value)).replace("e+", "e")


class Printer:
    """`tensors` and `scalars` give the code of each symbol."""

    def __init__(self, tensors: Mapping[sympy.Symbol, str], scalars: Mapping[sympy.Symbol, str]) -> None:
        self.tensors, self.scalars = dict(tensors), dict(scalars)

    def code(self, expr: Expr, binds: int = SUM) -> str:
        text, strength = self._piece(expr)
        return text if strength >= binds else f"({text})"

    def is_tensor(self, expr: Expr) -> bool:
        return not expr.free_symbols.isdisjoint(self.tensors)

    def _piece(self, expr: Expr) -> Piece:
        if expr.is_Symbol:
            text = self.tensors.get(expr) or self.scalars[expr]
            return text, ATOM if text.isidentifier() else CALL
        if isinstance(expr, Sealed):
            return self._piece(expr.args[0])
        if expr in (sympy.pi, sympy.E):
            return f"math.{str(expr).lower()}", ATOM
        if expr.is_Rational and not _is_decimal(expr) and max(abs(expr.p), expr.q) < 10**6:
            return f"{expr.p} / {expr.q}", PRODUCT
        if expr.is_Number and expr is not sympy.nan:
            return number(expr), PRODUCT if expr < 0 else ATOM
        if expr.is_Add:
            return self._sum(expr), SUM
        if expr.is_Mul or _is_reciprocal(expr):
            return self._product(expr), PRODUCT
        if expr.is_Pow and expr.exp != sympy.S.Half:
            return self._power(expr), POWER
        return self._call(expr)

    def _sum(self, expr: Expr) -> str:
        terms = sympy.flatten(expr.as_ordered_terms(), cls=sympy.Add)
        first, *rest = sorted(terms, key=_is_negated)  # 1 - t, not -t + 1
        signed = (f" - {self.code(-x, PRODUCT)}" if _is_negated(x) else f" + {self.code(x)}" for x in rest)
        return self.code(first) + "".join(signed)

    def _product(self, expr: Expr) -> str:
        factor, rest = expr.as_coeff_Mul()
        sign, factor = "-" * bool(factor < 0), abs(factor)
        above, below = [factor], []
        if factor.is_Rational and (factor.q < 10 or (not _is_decimal(factor) and factor.q < 10**6)):
            above, below = [sympy.Integer(factor.p)], [sympy.Integer(factor.q)]
        for part in sorted(rest.as_ordered_factors(), key=self.is_tensor):
            if _is_reciprocal(part):
                below.append(sympy.Pow(part.base, -part.exp, evaluate=False) if part.exp != -1 else part.base)
            else:
                above.append(part)
        top, bottom = ([self.code(part, POWER) for part in parts if part != 1] for parts in (above, below))
        if sign and top and self._piece(next(part for part in above if part != 1))[1] == POWER:
            top[0] = f"({top[0]})"
        text = sign + (" * ".join(top) or "1")
        if len(bottom) > 1:
            return f"{text} / ({' * '.join(bottom)})"
        return f"{text} / {bottom[0]}" if bottom else text

    def _power(self, expr: Expr) -> str:
        base, exponent = self._piece(expr.base), self._piece(expr.exp)
        if expr.exp.is_Number and _is_decimal(expr.exp):
            exponent = exponent[0], ATOM
        sides = (text if strength >= CALL else f"({text})" for text, strength in (base, exponent))
        return ("**" if base[1] == exponent[1] == ATOM else " ** ").join(sides)

    def _call(self, expr: Expr) -> Piece:
        tensor = self.is_tensor(expr)
        name, arguments = ("sqrt", expr.args[:1]) if expr.is_Pow else (expr.func.__name__.lower(), expr.args)
        if name == "cot":  # SymPy's spelling of tan(pi/2 - x)
            return f"1 / {self.code(sympy.tan(arguments[0], evaluate=False))}", PRODUCT
        if name in ("min", "max") and tensor:
            return self._extreme(name, arguments), CALL
        inside = ", ".join(map(self.code, arguments))
        if name in _FUNCTIONS or (tensor and name in ("abs", "sign")):
            return f"{'torch' if tensor else 'math'}.{name}({inside})", CALL
        if name in ("abs", "min", "max"):
            return f"{name}({inside})", CALL
        if name == "sign":
            return f"math.copysign(1, {inside})", CALL
        raise fault("value", f"`{expr}` is not a real number that can be computed", None)

    def _extreme(self, name: str, arguments: tuple[Expr, ...]) -> str:
        tensors = [self.code(argument) for argument in arguments if self.is_tensor(argument)]
        bounds = [self.code(argument) for argument in arguments if not self.is_tensor(argument)]
        text = tensors[0]
        for other in tensors[1:]:
            text = f"torch.{name}imum({text}, {other})"
        for bound in bounds:
            text = f"torch.clamp({text}, {'max' if name == 'min' else 'min'}={bound})"
        return text


def _is_decimal(value: Expr) -> bool:
    return not value.is_Rational or 10**15 % value.q == 0


def _is_negated(term: Expr) -> bool:
    return bool(term.as_coeff_Mul()[0].is_negative)


def _is_reciprocal(expr: Expr) -> bool:
    return bool(expr.is_Pow and expr.exp.is_Rational and expr.exp < 0 and expr.exp.q <= 2)
