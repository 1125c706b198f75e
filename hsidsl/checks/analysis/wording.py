"""Numbers and formulas as a user would write them in a spec."""

from decimal import Decimal

import sympy
from flint import arb
from sympy import Expr
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from hsidsl.checks.analysis.balls import Root, Sealed, ball


class _SpecPrinter(StrPrinter):
    def _print_Rational(self, expr: sympy.Rational) -> str:
        is_decimal = expr.q > 4 and 10**24 % expr.q == 0 and abs(expr.p) < 10**24
        return f"{Decimal(expr.p) / expr.q:f}" if is_decimal else super()._print_Rational(expr)

    def _print_Mul(self, expr: Expr) -> str:
        factor, rest = expr.as_coeff_Mul()
        if "." in (decimal := self._print(factor)) and not factor.is_Float:
            text = self.parenthesize(rest, PRECEDENCE["Mul"], strict=True)
            return decimal + (text[1:] if text.startswith("1/") else f"*{text}")
        return super()._print_Mul(expr)

    def _print_Exp1(self, expr: Expr) -> str:
        return "exp(1)"

    def _print_Sealed(self, expr: Expr) -> str:
        return f"({self._print(expr.args[0])})"


def written(expr: Expr) -> str:
    text = _SpecPrinter().doprint(expr).replace("**", "^")
    return text.replace("Abs(", "abs(").replace("Min(", "min(").replace("Max(", "max(")


def number(value: Expr | arb, digits: int = 6) -> str:
    if isinstance(value, Expr) and value in (sympy.oo, -sympy.oo):
        return "∞" if value > 0 else "-∞"
    middle = (value if isinstance(value, arb) else ball(value)).mid()
    if middle.is_zero() or 1e-300 < abs(middle) < 1e300:
        return f"{float(middle):.{digits}g}"
    return middle.str(3, radius=False)


def closed_form(value: Expr) -> Expr:
    """The constant itself if anyone else can read it, and otherwise its decimals."""
    if not value.has(Root, Sealed):
        return value
    return sympy.Float(ball(value).mid().str(30, radius=False), 30)
