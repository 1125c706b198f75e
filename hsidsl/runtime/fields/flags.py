"""Telling the numbers that mark a missing value from real ones, over all of a field's data."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from hsidsl.runtime.console import note
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.settings import Fill
from hsidsl.runtime.io import Array
from hsidsl.runtime.io.packing import equals

Verdicts = tuple[tuple[float, bool], ...]  # each usual flag that the data hold, and whether it is one there

HUGE = tuple(sign * size for size in (1e20, 1e30, 1e34, 1e35, 1e36, 9.969209968386869e36) for sign in (1, -1))
MODEST = (-999.0, -999.9, -9999.0, -9999.9, -99999.0, -32767.0, -32768.0, -2147483647.0)
USUAL = np.array(HUGE + MODEST)
# A real value this share of the way from zero to a usual flag, or beyond it, casts doubt on the flag.
REACH = np.array([1e-3] * len(HUGE) + [0.5] * len(MODEST))
NEIGHBOURS = 50  # on either side, the round numbers whose counts show how common a real value would be


@dataclass
class _Suspect:
    """What has been seen of one usual flag."""

    name: str = ""  # of the first array that holds it
    channels: set[int] = field(default_factory=set)
    removed: int = 0
    kept: int = 0
    neighbours: np.ndarray = field(default_factory=lambda: np.zeros(2 * NEIGHBOURS + 1, int))

    @property
    def ordinary(self) -> bool:
        return not self.removed and self.kept <= 3 * self.neighbours.max()


class Flags:
    """Puts NaN for the flags in each block of a field, in one pass. `settle` must follow the last block.

    The spec's `fill` and the file's attributes decide. Where they are silent, a usual flag is one if it lies
    far from every other value, and is real if it is no commoner than the numbers beside it.
    """

    def __init__(self, fill: Fill = None, trained: Verdicts = ()) -> None:
        self.fill = fill if fill is None or isinstance(fill, tuple) else (fill,)
        self.listed = isinstance(fill, tuple)  # A list leaves no room for other flags.
        self.trained = dict(trained)
        self._suspects: dict[float, _Suspect] = defaultdict(_Suspect)
        self._low, self._high = np.array(np.nan), np.array(np.nan)  # of each channel, without the suspects
        self._declared = fill is not None  # The spec or a file names a flag.
        self._invalid: list[tuple[str, tuple[float, float], int, float, float]] = []

    def clean(self, stored: np.ndarray, array: Array, name: str, scalar: bool = False) -> np.ndarray:
        """A copy in native floats of a block whose last axis is its channels."""
        dtype = np.result_type(stored.dtype.newbyteorder("="), np.float32)
        block = np.array(stored, {"g": "d", "G": "D"}.get(dtype.char, dtype.char), order="C")
        for flag in self.fill or ():
            block[equals(block, flag)] = np.nan
        if block.dtype.kind == "f" and self.fill != ():
            self._remove_undeclared(block, array, name, scalar)
        gaps = np.isnan(block)  # one NaN for all, whatever its bits, so that equal data hash equally
        block[gaps] = complex(np.nan, np.nan) if block.dtype.kind == "c" else np.nan
        return block

    @property
    def invalid(self) -> int:
        """How many values lay outside a valid range."""
        return sum(count for _, _, count, _, _ in self._invalid)

    def doubtful(self) -> list[float]:
        return [flag for flag, suspect in self._suspects.items() if self._verdict(flag, suspect) is None]

    def settle(self) -> Verdicts:
        """Raises if a value may be a flag or real. New inputs are then read by what this returns."""
        for flag in self.doubtful():
            suspect = self._suspects[flag]
            count = suspect.removed + suspect.kept
            named = ", ".join(f"{one:g}" for one in self.fill or ())
            flag_too, real = (f"[{named}, {flag:g}]", f"[{named}]") if named else (f"{flag:g}", "none")
            raise UserError(
                f"{suspect.name} holds {flag:g} ({count:,} in the whole field), which may be a real value or "
                f"may mark a missing one. Give the field `fill = {flag_too}` if it marks one, and "
                f"`fill = {real}` if it is real. In an input to a trained model, put NaN for missing values, "
                "or give the array a `valid_range` attribute"
            )
        if self._invalid:
            self._report_invalid()
        seen = {flag: one for flag, one in self._suspects.items() if one.channels}
        return tuple((self.trained | {flag: bool(one.removed) for flag, one in seen.items()}).items())

    def _remove_undeclared(self, block: np.ndarray, array: Array, name: str, scalar: bool) -> None:
        """The flags that the spec does not name."""
        if array.valid:
            self._remove_invalid(block, array.valid, name)
        self._remove_usual(block.reshape(-1, block.shape[-1]), array, name, scalar)

    def _remove_invalid(self, block: np.ndarray, valid: tuple[float, float], name: str) -> None:
        outside = (block < np.float64(valid[0])) | (block > np.float64(valid[1]))
        if (values := block[outside]).size:
            self._invalid.append((name, valid, values.size, values.min(), values.max()))
            block[outside] = np.nan

    def _report_invalid(self) -> None:
        names, ranges, counts, lows, highs = zip(*self._invalid, strict=True)
        more = f" and {len(set(names)) - 1:,} more arrays" * (len(set(names)) > 1)
        cause = f"All are {lows[0]:.6g}."
        if min(lows) < max(highs):
            cause = f"They run from {min(lows):.6g} to {max(highs):.6g}: if real, `fill = none` keeps them."
        note(
            f"{sum(counts):,} values of {names[0]}{more} lie outside "
            f"its valid range of {ranges[0][0]:.5g} to {ranges[0][1]:.5g}, and by the CF conventions are "
            f"dropped as missing. {cause}"
        )

    def _remove_usual(self, rows: np.ndarray, array: Array, name: str, scalar: bool) -> None:
        huge = np.arange(len(USUAL)) < len(HUGE)
        # A parameter may well be 1e20, and a valid range or a list leaves no question about the rest.
        looked_for = np.where(huge, not scalar, not (array.valid or self.listed))
        low, high = np.fmin.reduce(rows, None), np.fmax.reduce(rows, None)
        margin = np.maximum(abs(USUAL) * 1e-5, NEIGHBOURS)
        hits = {}
        for flag in USUAL[looked_for & (low <= USUAL + margin) & (USUAL - margin <= high)].tolist():
            self._suspects[flag].neighbours += _neighbours(rows, flag)
            if (hit := equals(rows, flag)).any():
                hits[flag] = hit, rows[hit]
                rows[hit] = np.nan
        self._low = np.fmin(self._low, np.fmin.reduce(rows))
        self._high = np.fmax(self._high, np.fmax.reduce(rows))
        self._declared |= array.flagged
        for flag, (hit, values) in hits.items():
            suspect = self._suspects[flag]
            suspect.name = suspect.name or name
            suspect.channels.update(np.flatnonzero(hit.any(0)).tolist())
            if self.trained.get(flag, not self._reached(flag, suspect)):
                suspect.removed += len(values)
            else:
                suspect.kept += len(values)
                rows[hit] = values

    def _reached(self, flag: float, suspect: _Suspect) -> bool:
        furthest = (self._high if flag > 0 else self._low)[list(suspect.channels)]
        return bool((furthest / flag > REACH[flag == USUAL]).any())

    def _verdict(self, flag: float, suspect: _Suspect) -> bool | None:
        """Whether it is a flag, or None if that is in doubt."""
        if flag in self.trained or not suspect.channels:
            return self.trained.get(flag, False)
        if self._reached(flag, suspect):
            return False if suspect.ordinary or (self._declared and not suspect.removed) else None
        channels = list(suspect.channels)
        two_valued = (self._low[channels] == self._high[channels]).all()
        # Where one flag is named and the data hold what looks like another, either may be right.
        return None if flag in MODEST and (self._declared or two_valued) else True


def _neighbours(rows: np.ndarray, flag: float) -> np.ndarray:
    """How often each of the round numbers around the flag occurs."""
    step = max(1.0, abs(float(np.spacing(np.float32(flag)))))
    centre = float(np.float32(flag)) if step > 1 else flag
    near = rows[(rows >= centre - NEIGHBOURS * step) & (rows <= centre + NEIGHBOURS * step)].astype(float)
    offsets = np.rint((near - centre) / step)
    with np.errstate(over="ignore"):
        exact = (near == (centre + offsets * step).astype(rows.dtype)) & (offsets != 0)
    exact &= ~np.isin(near, MODEST) & (abs(offsets) <= NEIGHBOURS)
    return np.bincount(offsets[exact].astype(int) + NEIGHBOURS, minlength=2 * NEIGHBOURS + 1)
