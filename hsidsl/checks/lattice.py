"""The wave numbers of a space: the points at which a spectrum is used."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import sympy
from flint import arb
from sympy import Expr, S

from hsidsl.checks.analysis import Function, Germ, NotReal, Undecided, Witness, first, number, sign
from hsidsl.checks.analysis.balls import ball, evaluate, floor
from hsidsl.checks.analysis.budget import spend
from hsidsl.checks.analysis.exact import compare
from hsidsl.checks.analysis.function import real
from hsidsl.checks.analysis.pieces import Piece, signed
from hsidsl.checks.analysis.trees import power
from hsidsl.model import Axis

PROBES = 256


@dataclass(frozen=True)
class Lattice:
    """Every mode of the continuous space, not only those that the grid resolves."""

    axes: tuple[Axis, ...]

    @property
    def spacings(self) -> list[Expr]:
        return [(2 if axis.basis == "fourier" else 1) * sympy.pi / axis.length for axis in self.axes]

    @property
    def lowest(self) -> list[int]:
        return [int(axis.basis == "dirichlet") for axis in self.axes]

    @property
    def highest(self) -> tuple[int, ...]:
        """The last mode that the grid resolves."""
        return tuple(axis.size // 2 if axis.basis == "fourier" else axis.size - 1 for axis in self.axes)

    def wave_number(self, indices: tuple[int, ...]) -> Expr:
        squares = [(n * spacing / sympy.pi) ** 2 for n, spacing in zip(indices, self.spacings, strict=True)]
        return sympy.pi * power(sympy.Add(*squares), S.Half)

    def has(self, point: Expr) -> bool:
        if point == 0:
            return not any(self.lowest)
        if point.is_Rational and all(axis.length.is_Rational for axis in self.axes):
            return False  # as π is transcendental
        return any(compare(mode, point) == 0 for mode in self._near(point, point))

    def between(self, start: Expr, end: Expr) -> Expr | None:
        """A mode strictly between two wave numbers."""
        modes = self._near(start, end)
        return next(
            (k for k in modes if compare(start, k) < 0 and (end is S.Infinity or compare(k, end) < 0)), None
        )

    def _near(self, start: Expr, end: Expr) -> Iterator[Expr]:
        """On each line of modes along the first axis, the first few that may lie in a closed interval."""
        first_step, *steps = map(ball, self.spacings)
        low, high = ball(start), arb("inf") if end is S.Infinity else ball(end)
        if not low < 2**200:
            raise Undecided("it changes sign at a wave number too large to work with")
        counts = [min(float(high / step), 1e4) + 2 for step in steps]
        lines = [range(least, int(count)) for least, count in zip(self.lowest[1:], counts, strict=True)]
        for others in itertools.product(*lines):
            spend(4)
            across = sum((n * n * step * step for n, step in zip(others, steps, strict=True)), arb(0))
            along = ((low * low - across).max(0).lower().max(0).sqrt() / first_step).lower()
            least = max(floor(along), self.lowest[0])
            for n in range(least, least + 3):
                length = (across + n * n * first_step * first_step).sqrt()
                if not (length < low or length > high):
                    yield self.wave_number((n, *others))
        if max(counts, default=0) > 1e4:
            raise Undecided("it changes sign in a shell with too many modes to search")

    def not_positive(self, spectrum: Function, strict: bool = True) -> Witness | None:
        """A mode at which a function of k is negative, or if `strict`, zero."""

        def on_piece(piece: Piece) -> Witness | None:
            if piece.formula is S.NaN:
                if self.between(spectrum.place(piece.start), spectrum.place(piece.end)) is not None:
                    raise NotReal
                return None
            cells = signed(piece)
            for cell, side in cells:
                if side < strict:
                    mode = self.between(spectrum.place(cell.start), spectrum.place(cell.end))
                    if mode is not None:
                        return _is(side, mode)
            roots = [spectrum.place(cell.end) for cell, _ in cells[:-1]] if strict else []
            return next((_is(0, root) for root in roots if self.has(root)), None)

        def at_cut(germ: Germ) -> Witness | None:
            if not self.has(mode := spectrum.place(germ.point)):
                return None
            if (value := real(germ).limit()) is None:
                raise Undecided(f"it has no limit at k = {number(mode)}")
            side = int(sympy.sign(value)) if value in (S.Infinity, S.NegativeInfinity) else sign(value)
            return _is(side, mode) if side < strict else None

        def everywhere() -> Witness | None:
            germs = list(itertools.chain(*spectrum.sides()))[:-1]
            return first(
                [*(partial(at_cut, g) for g in germs), *(partial(on_piece, p) for p in spectrum.pieces)]
            )

        try:
            return everywhere()
        except Undecided:
            if witness := self._negative_probe(spectrum):
                return witness
            raise

    def vanishing(self, spectrum: Function) -> Witness | None:
        """A mode inside an interval on which a function of k is zero."""
        for piece in spectrum.pieces:
            if piece.formula is not S.NaN and spectrum.vanishing_on(piece):
                mode = self.between(spectrum.place(piece.start), spectrum.place(piece.end))
                if mode is not None:
                    return _is(0, mode)
        return None

    def pole(self, spectrum: Function) -> Witness | None:
        for germ in list(itertools.chain(*spectrum.sides()))[:-1]:
            if self.has(mode := spectrum.place(germ.point)) and not real(germ).bounded():
                return f"is infinite at the mode k = {number(mode)}"
        return None

    def _negative_probe(self, spectrum: Function) -> Witness | None:
        """For a spectrum with too many zeros to list."""
        side = math.ceil(PROBES ** (1 / len(self.axes)))
        for indices in itertools.product(*(range(least, side) for least in self.lowest)):
            mode = self.wave_number(indices)
            if evaluate(spectrum.expr, {spectrum.variable: ball(mode)}) < 0:
                return _is(-1, mode)
        return None


def _is(side: int, mode: Expr) -> Witness:
    return f"is {'negative' if side else 'zero'} at the mode k = {number(mode, 9)}"
