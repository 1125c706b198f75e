"""Certified answers about functions of one variable, from SymPy trees and Arb balls.

`pieces` cuts an interval so that a formula is analytic on each part. Beside a cut, `series` expands it in
`scales`, which gives limits, integrability and a collar free of zeros; between collars `zeros` does
branch and bound. `exact` signs constants. Whatever cannot be proved either way raises `Undecided`.
"""

from hsidsl.checks.analysis.budget import Undecided, budget, first
from hsidsl.checks.analysis.exact import is_zero, sign
from hsidsl.checks.analysis.function import Function, NotReal, Witness
from hsidsl.checks.analysis.germ import Germ
from hsidsl.checks.analysis.wording import number, written

__all__ = [
    "Function",
    "Germ",
    "NotReal",
    "Undecided",
    "Witness",
    "budget",
    "first",
    "is_zero",
    "number",
    "sign",
    "written",
]
