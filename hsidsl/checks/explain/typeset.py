"""A short mathematical document, as plain text or as LaTeX for amsmath."""

import contextlib
import re
import textwrap
from collections.abc import Iterator

import sympy
from sympy import Expr
from sympy.printing.latex import LatexPrinter, greek_letters_set, translate

from hsidsl.checks.analysis import Undecided, budget, written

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
NOTATION = {
    r"√\(((?:[^()]|\([^()]*\))*)\)": r"√{\1}",
    r"\bx([01])\b": r"x_\1",
    r"²": "^2",
    r"(?<=[\w)'}]) (?=d[tsBW]\b)": r"\\, ",
    r",  ": r",\\quad ",
    r"(\d)e(?:\+|(-))0*(\d+)": r"\1 \\cdot 10^{\2\3}",
    r"\b(log|det|max)\b": r"\\\1",
    r"\b(tr|E)\b": r"\\operatorname{\1}",
    r" \| ": r" \\mid ",
    r"\.\.\.": r"\\dots",
}
ESCAPES = {c: "\\" + c for c in "_{}%&#$"} | {"\\": r"\textbackslash{}", "^": r"\^{}", "`": ""}


class _Printer(LatexPrinter):
    def _print_Symbol(self, expr: sympy.Symbol) -> str:
        """SymPy would leave Δ as it is, and read the name `term` as an upright `te`."""
        return re.sub(r"([^\W\d]\w*?)(\d*)\b", _name, expr.name)

    def _print_Sealed(self, expr: Expr) -> str:
        return rf"\left({self._print(expr.args[0])}\right)"


class Document:
    """Mathematics is written once, in Unicode: between $ signs in prose, and with {} for each formula."""

    def __init__(self, latex: bool) -> None:
        self.latex = latex
        self.lines: list[str] = []

    def heading(self, title: str) -> None:
        self._continue()
        self.lines += ["", rf"\paragraph{{{_escaped(title)}}}" if self.latex else title]

    def say(self, prose: str) -> None:
        parts = prose.split("$")
        if self.latex:
            line = "".join(f"${_math(p)}$" if n % 2 else _escaped(p) for n, p in enumerate(parts))
            self.lines += [line, ""]
        else:
            self.lines.append(textwrap.fill("".join(parts), 100, initial_indent="  ", subsequent_indent="  "))

    def show(self, template: str, *formulas: Expr | int) -> None:
        write = _Printer({"mul_symbol": r"\, "}).doprint if self.latex else written
        first, *rest = map(_math, template.split("{}")) if self.latex else template.split("{}")
        line = first + "".join(write(sympy.S(f)) + after for f, after in zip(formulas, rest, strict=True))
        self._continue()
        self.lines.append(rf"\[ {line} \]" if self.latex else f"    {line}")

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            with budget():
                yield
        except Undecided as obstacle:
            self.say(f"{what} could not be derived: {obstacle}.")

    def _continue(self) -> None:
        """After a blank line, LaTeX would set an empty paragraph above a display."""
        if self.lines[-1:] == [""]:
            self.lines.pop()

    def __str__(self) -> str:
        return "\n".join(self.lines).strip() + "\n"


def _escaped(text: str) -> str:
    return "".join(f"${SYMBOLS[c]}$" if c in SYMBOLS else ESCAPES.get(c, c) for c in text)


def _name(match: re.Match[str]) -> str:
    stem, digits = match.groups()
    if stem == "epsilon":
        stem = SYMBOLS["ε"]
    elif stem in SYMBOLS:
        stem = SYMBOLS[stem]
    elif stem == "ell" or (stem.lower() in greek_letters_set and stem[1:].islower()):
        stem = translate(stem)
    elif not re.fullmatch("[A-Za-z]", stem):
        stem = rf"\text{{{_escaped(stem)}}}"
    return f"{stem}_{{{digits}}}" if digits else stem


def _math(text: str) -> str:
    for pattern, replacement in NOTATION.items():
        text = re.sub(pattern, replacement, text)
    return "".join(SYMBOLS[c] + " " if c in SYMBOLS else c for c in text)
