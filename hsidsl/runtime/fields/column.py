"""One field's frames, copied out of its files into a form that can be read in any order."""

import hashlib
import io
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import curvilinear
from hsidsl.runtime.fields.alignment import Alignment
from hsidsl.runtime.fields.blocks import frames
from hsidsl.runtime.fields.flags import Flags
from hsidsl.runtime.fields.labelling import kept_coordinate
from hsidsl.runtime.fields.layout import SPACE, Layout
from hsidsl.runtime.fields.literal import LiteralFlags
from hsidsl.runtime.fields.records import Record, Source
from hsidsl.runtime.fields.stamps import Part
from hsidsl.runtime.io import scratch
from hsidsl.runtime.io.scratch import no_room, scratch_file


class Column:
    """Rows of shape (*grid, channel) in physical units. A complex channel is two: real, then imaginary.

    An axis of the grid that the field lacks has size 1. Small columns stay in memory, large ones go to disk.
    """

    def __init__(self, layout: Layout, source: Source) -> None:
        self.layout, self.source = layout, source
        self.parts: list[Part] = []
        self.hashes = bytearray()  # 16 bytes a row, of its values alone
        self.blank: list[bool] = []  # rows with no value at all
        self.interpolated: list[str] = []  # the records that lay on other points
        self.neighbours: list[str] = []  # the fields in its first file, if it is new data
        self.gappy = False  # some other row has a gap
        self.meshes = np.empty(0, int)  # the number of each row's, if the space is a mesh
        self.averaged = False  # from a mesh's cells to its points, or the other way
        self._gaps: list[bool] = []
        self._extremes: list[np.ndarray] = []
        self._file: IO[bytes] = io.BytesIO()
        self._flags = (LiteralFlags if layout.literal else Flags)(layout.field.fill, layout.flags)

    def __len__(self) -> int:
        return len(self.blank)

    @property
    def counts(self) -> list[tuple[int, int]]:
        """The samples and times of each record."""
        return [(part.samples, part.times) for part in self.parts]

    @property
    def is_history(self) -> bool:
        """Its rows are times, and not a set of trajectories."""
        return self.selection.series and not (self.grouped or "sample" in self.selection.axes)

    def append(self, record: Record, alignment: Alignment) -> None:
        selection, field = alignment.selection, self.layout.field
        if not self.parts:
            self.name, self.selection, self.alignment = record.name, selection, alignment
            self.dims, self.labels, self.grouped = record.array.dims, record.labels, record.grouped
            self.space = [kept_coordinate(record, selection, role) for role in SPACE]
            self.curvilinear = curvilinear.coordinates(record, selection)
        elif alignment.grid != self.alignment.grid:
            raise UserError(f"{record.name} has shape {record.array.shape}, unlike {self.name}")
        self.parts.append(Part.of(record, selection, chosen_time=field.time is not None))
        self.interpolated += [record.name] * alignment.interpolates
        for block in map(alignment, frames(record, selection, self._flags)):
            if not len(self):
                self._dtype = block.real.dtype
            if self.layout.complex is None:
                self.layout = replace(self.layout, complex=block.dtype.kind == "c")
            if block.dtype.kind == "c" and not self.layout.complex:
                raise UserError(f"{record.name} is complex, but the field's first training data was real")
            self._write(_split_complex(block) if self.layout.complex else block)

    def spread(self, rows: Tensor, grid: Grid) -> Tensor:
        """Some of its rows, at every point of the model's grid."""
        space = self.layout.field.space
        return space.spread(rows) if space else rows.expand(-1, *grid.shape, -1)

    def finished(self) -> "Column":
        """After the last record, since only then can a flag be told from a real value."""
        self.layout = replace(self.layout, flags=self._flags.settle())
        return self

    def rewrite(self, change: Callable[[np.ndarray, int], np.ndarray]) -> None:
        """Put in place of each row what this makes of its values and its number."""
        new, rows = Column(self.layout, self.source), iter(range(len(self)))
        new._dtype = self._dtype
        for block in self.blocks(np.arange(len(self))):
            new._write(np.stack([change(values, next(rows)) for values in block]))
        for name in ("shape", "blank", "gappy", "hashes", "_gaps", "_extremes", "_file"):
            setattr(self, name, getattr(new, name))
        self._writer = new  # Its end would close the file.

    def make_series(self) -> None:
        """Take the samples of each record for its times."""
        axes = tuple("time" if axis == "sample" else axis for axis in self.layout.axes)
        self.layout = replace(self.layout, axes=axes, series=True)
        self.selection = replace(self.selection, axes=axes, series=True)
        self.parts = [part.as_series() for part in self.parts]

    def extremes(self) -> np.ndarray:
        """The least and greatest values, (2, row, channel), which are NaN where there is none."""
        return np.concatenate(self._extremes, 1).astype(float)

    def leave_out(self, rows: np.ndarray) -> None:
        """Their gaps then say nothing about the field."""
        self.gappy = bool(np.delete(self._gaps, rows).any())

    def describe(self, row: int) -> str:
        """Where a row came from, counting from 0."""
        for part in self.parts:
            if row < part.samples * part.times:
                break
            row -= part.samples * part.times
        sample, time = divmod(row, part.times)
        within = [f"case {sample}"] * (part.samples > 1) + [f"time {time}"] * (part.times > 1)
        return " of ".join([", ".join(within)] * bool(within) + [part.name])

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
        self._gaps += (partly := gaps.any(1) & ~gaps.all(1)).tolist()
        self.gappy |= bool(partly.any())
        by_channel = np.moveaxis(block.reshape(len(block), -1, block.shape[-1]), 1, 2).copy()
        self._extremes.append(np.stack([np.fmin.reduce(by_channel, -1), np.fmax.reduce(by_channel, -1)]))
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
