"""A short mathematical document, as plain text or as LaTeX for amsmath."""

import re
import textwrap

import sympy
from sympy import Expr
from sympy.printing.latex import LatexPrinter

from hsidsl.checks.analysis import written

SYMBOLS = {
    "α": r"\alpha",
    "β": r"\beta",
    "γ": r"\gamma",
    "ε": r"\varepsilon",
    "η": r"\eta",
    "θ": r"\theta",
    "κ": r"\kappa",
    "λ": r"\lambda",
    "σ": r"\sigma",
    "φ": r"\varphi",
    "→": r"\to",
    "∞": r"\infty",
    "≈": r"\approx",
    "∝": r"\propto",
    "∫": r"\int",
    "∇": r"\nabla",
    "√": r"\sqrt",
    "×": r"\times",
    "Δ": r"\Delta",
    "ℓ": r"\ell",
    "~": r"\sim",
}
ESCAPES = {c: "\\" + c for c in "_{}%&#$"} | {"\\": r"\textbackslash{}", "^": r"\^{}", "`": ""}


class _Printer(LatexPrinter):
    def _print_Sealed(self, expr: Expr) -> str:
        return rf"\left({self._print(expr.args[0])}\right)"


class Document:
    """Mathematics is written once, in Unicode: between $ signs in prose, and with {} for each formula."""

    def __init__(self, latex: bool) -> None:
        self.latex = latex
        self.lines: list[str] = []

    def heading(self, title: str) -> None:
        self.lines += ["", rf"\paragraph{{{_escaped(title)}}}" if self.latex else title]

    def say(self, prose: str) -> None:
        parts = prose.split("$")
        if self.latex:
            self.lines.append(
                "".join(f"${_math(p)}$" if n % 2 else _escaped(p) for n, p in enumerate(parts)) + "\n"
            )
        else:
            self.lines.append(textwrap.fill("".join(parts), 100, initial_indent="  ", subsequent_indent="  "))

    def show(self, template: str, *formulas: Expr | int) -> None:
        write = _Printer().doprint if self.latex else written
        first, *rest = map(_math, template.split("{}")) if self.latex else template.split("{}")
        line = first + "".join(write(sympy.S(f)) + after for f, after in zip(formulas, rest, strict=True))
        self.lines.append(rf"\[ {line} \]" if self.latex else f"    {line}")

    def __str__(self) -> str:
        return "\n".join(self.lines).strip() + "\n"


def _escaped(text: str) -> str:
    return "".join(f"${SYMBOLS[c]}$" if c in SYMBOLS else ESCAPES.get(c, c) for c in text)


def _math(text: str) -> str:
    text = re.sub(r"√\(((?:[^()]|\([^()]*\))*)\)", r"√{\1}", text)
    text = re.sub(r"\bx([01])\b", r"x_\1", text).replace("²", "^2").replace(",  ", r",\quad ")
    text = re.sub(r"(\d)e([+-]\d+)", r"\1 \\cdot 10^{\2}", text)
    text = re.sub(r"\b(tr|log) ", r"\\operatorname{\1} ", text)
    return "".join(SYMBOLS[c] + " " if c in SYMBOLS else c for c in text)
