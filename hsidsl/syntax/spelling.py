"""What a token means, whichever way it is spelt."""

import re
import unicodedata
from fractions import Fraction

from hsidsl import limits
from hsidsl.diagnostics import Span, fault

_SYMBOLS = str.maketrans({"ℓ": "ell", "∆": "Delta", "λ": "lambda", "Λ": "Lambda", "′": "'", "’": "'"})


def ascii_name(spelling: str) -> str:
    """`γ` is `gamma`, `x₀` is `x0`, `∇V` is `V'` and `∇` alone is `grad`."""
    if spelling == "∇":
        return "grad"
    name = unicodedata.normalize("NFKC", spelling.translate(_SYMBOLS))
    name = re.sub("[Α-Ωα-ω]", _greek, name)
    return name[1:] + "'" if name.startswith("∇") else name


def _greek(letter: re.Match[str]) -> str:
    word = unicodedata.name(letter[0], "_").split()[-1]
    return word.title() if letter[0].isupper() else word.lower()


def exact_number(span: Span) -> Fraction:
    spelling = span.text.replace("_", "")
    if re.match("0[0-9]", spelling):
        cure = "a comma separates values: write thousands as 10_000 and decimals as 0.05"
        raise fault("syntax", f"the number `{span.text}` starts with a zero", span, cure)
    spelling = unicodedata.normalize("NFKC", spelling).replace("−", "-")
    exponent = spelling.lower().partition("e")[2] or "0"
    if len(spelling) > limits.DIGITS or abs(int(exponent)) > limits.DIGITS:
        raise limits.exceeded("this number has too many digits", limits.DIGITS, span)
    return Fraction(spelling)


def unquoted(spelling: str) -> str:
    """A backslash escapes a quote or a backslash, and otherwise stays, as in a Windows path."""
    return re.sub(r"""\\(["'\\])""", r"\1", spelling[1:-1])


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
