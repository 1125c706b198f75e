"""One field's frames, copied out of its files into a form that can be read in any order."""

import hashlib
import io
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.blocks import frames
from hsidsl.runtime.fields.flags import Flags
from hsidsl.runtime.fields.layout import Layout, Selection, first_layout, select_like_first, select_new
from hsidsl.runtime.fields.records import Record, Source, records
from hsidsl.runtime.fields.settings import Field
from hsidsl.runtime.io import scratch
from hsidsl.runtime.io.scratch import no_room, scratch_file


class Column:
    """Rows of shape (*grid, channel) in physical units. A complex channel is two: real, then imaginary.

    An axis of the grid that the field lacks has size 1. Small columns stay in memory, large ones go to disk.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.counts: list[tuple[int, int]] = []  # the samples and times of each record
        self.hashes = bytearray()  # 16 bytes a row, of its values alone
        self.blank: list[bool] = []  # rows with no value at all
        self.gappy = False  # some other row has a gap
        self._file: IO[bytes] = io.BytesIO()
        self._flags = Flags(layout.field.fill, layout.flags)

    def __len__(self) -> int:
        return len(self.blank)

    def append(self, record: Record, selection: Selection) -> None:
        if not self.counts:
            self.name, self.selection = record.name, selection
        elif selection.shape[2:] != self.selection.shape[2:]:
            raise UserError(f"{record.name} has shape {record.array.shape}, unlike {self.name}")
        self.counts.append((selection.shape[0], selection.shape[1]))
        for block in frames(record, selection, self._flags):
            if not len(self):
                self._dtype = block.real.dtype
            if self.layout.complex is None:
                self.layout = replace(self.layout, complex=block.dtype.kind == "c")
            if block.dtype.kind == "c" and not self.layout.complex:
                raise UserError(f"{record.name} is complex, but the field's first training data was real")
            self._write(_split_complex(block) if self.layout.complex else block)

    def finished(self) -> "Column":
        """After the last record, since only then can a flag be told from a real value."""
        self.layout = replace(self.layout, flags=self._flags.settle())
        return self

    def make_series(self) -> None:
        """Take the samples of each record for its times."""
        axes = tuple("time" if axis == "sample" else axis for axis in self.layout.axes)
        self.layout = replace(self.layout, axes=axes, series=True)
        self.selection = replace(self.selection, axes=axes, series=True)
        self.counts = [(1, samples) for samples, _ in self.counts]

    def read(self, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), *self.shape), self._dtype)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            self._file.seek(int(rows[start]) * values[0].nbytes)
            self._file.readinto(values[start:stop].data)  # type: ignore[attr-defined]
        return values

    def blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, scratch.LARGE // 16 // math.prod(self.shape))
        return (self.read(rows[start : start + step]) for start in range(0, len(rows), step))

    def _write(self, block: np.ndarray) -> None:
        self.shape = block.shape[1:]
        gaps = np.isnan(block).reshape(len(block), -1)
        self.blank += gaps.all(1).tolist()
        self.gappy |= bool((gaps.any(1) & ~gaps.all(1)).any())
        for row in block:
            self.hashes += hashlib.sha256(row.astype("<f8")).digest()[:16]
        try:
            if isinstance(self._file, io.BytesIO) and self._file.tell() + block.nbytes > 4 * scratch.LARGE:
                held, self._file = self._file, scratch_file()
                weakref.finalize(self, self._file.close)
                self._file.write(held.getbuffer())
            self._file.write(block.astype(self._dtype, copy=False).data)
            self._file.flush()
        except OSError as error:
            raise no_room(error) from error


def _split_complex(block: np.ndarray) -> np.ndarray:
    imaginary = np.where(np.isnan(block), np.nan, block.imag)
    return np.stack([block.real, imaginary], -1).reshape(*block.shape[:-1], -1)


def read_first(source: Source, field: Field, grid: tuple[int, ...], lagged: bool) -> Column:
    """Training data, whose first array settles the layout."""
    column = None
    for record in records(source, field.key):
        if column is None:
            column = Column(first_layout(field, record, grid, lagged))
        column.append(record, select_like_first(column.layout, record))
    assert column is not None
    return column.finished()


def read_new(
    source: Source,
    layout: Layout,
    grid: tuple[int, ...],
    need_time: bool,
    narrow: Callable[[Selection, bool], Selection] = lambda selection, grouped: selection,
) -> Column:
    """Test data or new inputs for a field that training has seen."""
    column = Column(layout)
    for record in records(source, layout.field.key):
        column.append(record, narrow(select_new(layout, record, grid, need_time), record.grouped))
    return column.finished()
