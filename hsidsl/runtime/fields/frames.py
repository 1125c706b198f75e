"""Lining up fields that vary with the sample, with time, with the file, or not at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.column import Column


@dataclass(frozen=True)
class Frames:
    """A frame is one sample at one time. Without a lag, every frame is a sample of its own."""

    sample: np.ndarray  # of each frame, ascending
    rows: dict[Column, np.ndarray]  # each frame's row in each column

    def blank(self, columns: Sequence[Column]) -> np.ndarray:
        """Frames in which one of these fields has no value at all."""
        return np.any([np.array(column.blank)[self.rows[column]] for column in columns], axis=0)


def line_up(columns: Sequence[Column], lagged: bool) -> Frames:
    counts = {column: np.array(_counts(column, lagged)) for column in columns}
    longest = max(columns, key=lambda column: counts[column][:, 0].sum())
    samples = {column: _samples(column, longest, counts, lagged) for column in columns}
    lengths = {column: np.repeat(counts[column][:, 1], counts[column][:, 0]) for column in columns}
    times = np.max([lengths[column][samples[column]] for column in columns], axis=0)
    sample = np.repeat(np.arange(len(times)), times)
    time = np.arange(len(sample)) - (times.cumsum() - times)[sample]
    rows = {}
    for column in columns:
        own, moves = lengths[column], lagged and column.selection.series
        if moves and (short := np.flatnonzero(own[samples[column]] != times)).size:
            found, wanted = own[samples[column]][short[0]], times[short[0]]
            raise UserError(f"{column.name} has {found} times where another field has {wanted}")
        rows[column] = (own.cumsum() - own)[samples[column]][sample] + time * moves
    return Frames(sample, rows)


def _counts(column: Column, lagged: bool) -> list[tuple[int, int]]:
    if not lagged:
        return [(samples * times, 1) for samples, times in column.counts]
    file_for_each_time = column.selection.series and set(column.counts) == {(1, 1)}
    return [(1, len(column.counts))] if file_for_each_time else column.counts


def _samples(column: Column, longest: Column, counts: dict[Column, np.ndarray], lagged: bool) -> np.ndarray:
    """Which of the column's samples serves each sample of the longest column."""
    own, wanted = counts[column][:, 0], counts[longest][:, 0]
    if own.sum() == wanted.sum():
        return np.arange(own.sum())
    shared = "sample" not in column.selection.axes and (lagged or not column.selection.series)
    shared |= column.selection.scalar and bool((own == 1).all())
    if shared and len(own) == 1 and column.selection.grid == (wanted.sum(),) and not column.layout.field.axes:
        raise UserError(f"{column.name} may be a field or a parameter: write axes = [x] or axes = [sample]")
    if shared and len(own) == 1:
        return np.zeros(wanted.sum(), int)
    if shared and len(own) == len(wanted):
        return np.repeat(np.arange(len(own)), wanted)
    raise UserError(
        f"the fields do not pair up: {longest.name} gives {wanted.sum():,} cases, "
        f"but {column.name} gives {own.sum():,}. Check their `axes`; for unpaired sets, set `pairing`"
    )
