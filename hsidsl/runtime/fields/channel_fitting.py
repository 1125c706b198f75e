"""Choosing each channel's transform, from its training values in float64."""

import math

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.transforms import Standardise, Transform, TwoValues


def fit_channels(column: Column, rows: np.ndarray) -> tuple[tuple[Channel, ...], np.ndarray]:
    """The column's channels, and the points that are missing in all these rows."""
    tallies = [_Tally() for _ in range(column.shape[-1])]
    missing = np.full(column.shape, column.gappy)
    for block in column.blocks(rows):
        if column.gappy:
            missing &= np.isnan(block).all(0)
        for index, tally in enumerate(tallies):
            values = block[..., index].ravel()
            tally.add(values[~np.isnan(values)] if column.gappy else values)
    key, scalar = column.layout.field.key, column.selection.scalar
    named = zip(_names(column), tallies, strict=True)
    return tuple(Channel(name, key, scalar, _transform(column, name, t)) for name, t in named), missing


class _Tally:
    def __init__(self) -> None:
        self.count, self.mean, self.squares = 0, 0.0, 0.0
        self.low, self.high = math.inf, -math.inf
        self.levels: set[float] | None = set()  # None once there are more than two

    def add(self, values: np.ndarray) -> None:
        if not len(values):
            return
        low, high = float(values.min()), float(values.max())
        self.low, self.high = min(self.low, low), max(self.high, high)
        if self.levels is not None:
            self.levels |= {low, high}
            if len(self.levels) > 2 or ((values != low) & (values != high)).any():
                self.levels = None
        centred = values.astype(np.float64)
        mean, total = float(centred.mean()), self.count + len(values)
        centred -= mean
        shift = mean - self.mean
        self.squares += float(np.square(centred, out=centred).sum())
        self.squares += shift * shift * self.count * len(values) / total
        self.mean, self.count = self.mean + shift * len(values) / total, total


def _transform(column: Column, name: str, tally: _Tally) -> Transform:
    field, scalar = column.layout.field, column.selection.scalar
    if not tally.count:
        raise UserError(f"`{name}` is missing at every point of every training case")
    if not math.isfinite(tally.squares):
        largest = max(tally.high, -tally.low)
        raise UserError(f"`{name}` reaches {largest:.3g}. If that marks a gap, set `fill`")
    values = (tally.low, tally.high) if tally.levels and len(tally.levels) == 2 and not scalar else None
    if field.values is not None and not column.averaged:  # Averages lie between the two.
        declared, found = sorted(field.values), tally.levels or [math.nan]
        if len(declared) != 2 or not all(np.isclose(v, declared, rtol=1e-5, atol=0).any() for v in found):
            seen = "the values {:g} and {:g}" if tally.levels else "many values, from {:g} to {:g}"
            raise UserError(
                f"`{name}` is declared with values = {list(field.values)}, "
                f"but it takes {seen.format(tally.low, tally.high)}"
            )
    if tally.high - tally.low <= 1e-14 * abs(tally.mean):
        return Standardise(tally.low, 0.0)
    std = math.sqrt(tally.squares / tally.count)
    return TwoValues(tally.mean, std, values) if values else Standardise(tally.mean, std)


def _names(column: Column) -> list[str]:
    key, count = column.layout.field.key, column.layout.channels
    names = [key] if count == 1 else [f"{key}[{index}]" for index in range(count)]
    parts = (".real", ".imag") if column.layout.complex else ("",)
    return [name + part for name in names for part in parts]
