"""Reading a selection as blocks of whole frames, in bounded memory and in one pass over the file."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hsidsl.runtime.fields.flags import Flags
from hsidsl.runtime.fields.layout import Selection
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.io import Array, reading, scratch
from hsidsl.runtime.io.hdf5 import tiles_on_disk

Ranges = tuple[range, ...]


def frames(record: Record, selection: Selection, flags: Flags) -> Iterator[np.ndarray]:
    """Blocks of shape (frame, *grid, channel), in order of sample and then time, with NaN where missing."""
    roles = ("sample", "time") if selection.series else ("sample",)
    leading = [selection.axes.index(role) for role in roles if role in selection.axes]
    with reading(record.name):
        for block in _in_order(record.array, selection.ranges, leading):
            block = np.asarray(block).transpose(selection.order).reshape(-1, *selection.shape[2:])
            block = flags.clean(block, record.array, record.name, selection.scalar)
            yield block


def _in_order(array: Array, ranges: Ranges, leading: list[int]) -> Iterator[np.ndarray]:
    total = math.prod(map(len, ranges))
    leading = [axis for axis in leading if len(ranges[axis]) > 1]
    if total <= scratch.LARGE or not leading:
        yield array.read(_index(ranges))
        return
    chunks = array.chunks or (1, *array.shape[1:])
    axis = leading[0]
    together = [min(len(kept), -(-chunk // kept.step)) for chunk, kept in zip(chunks, ranges, strict=True)]
    if together[axis] > 1 and together[axis] * total // len(ranges[axis]) > 4 * scratch.LARGE:
        yield from _transposed(array, ranges, leading, together)
        return
    for _, part in _slabs(ranges, axis, together[axis]):
        yield from _in_order(array, part, leading[1:] if len(part[axis]) == 1 else [])


def _transposed(
    array: Array, ranges: Ranges, leading: list[int], together: list[int]
) -> Iterator[np.ndarray]:
    """MATLAB stores the samples innermost, so each block of them would cost a pass over the whole file.

    Copy it in its own order into tiles on disk, and read the tiles in ours.
    """
    shape = tuple(map(len, ranges))
    outer = min(range(len(shape)), key=lambda axis: together[axis] / shape[axis])
    slabs = list(_slabs(ranges, outer, together[outer]))
    tile = list(shape)
    tile[outer] = len(slabs[0][1][outer])
    tile[leading[0]] = max(1, scratch.LARGE * shape[leading[0]] // math.prod(shape))
    with tiles_on_disk(shape, tuple(tile)) as tiles_of:
        for start, part in slabs:
            slab = array.read(_index(part))
            tiles = tiles_of(slab.dtype)
            tiles[(slice(None),) * outer + (slice(start, start + len(part[outer])),)] = slab
        copy = replace(array, shape=shape, read=tiles.__getitem__, chunks=tuple(tile))
        yield from _in_order(copy, tuple(map(range, shape)), leading)


def _slabs(ranges: Ranges, axis: int, together: int) -> Iterator[tuple[int, Ranges]]:
    """Cuts along one axis, each of about a block and a whole number of the file's chunks."""
    kept = ranges[axis]
    step = max(1, scratch.LARGE * len(kept) // math.prod(map(len, ranges)) // together) * together
    for start in range(0, len(kept), step):
        yield start, (*ranges[:axis], kept[start : start + step], *ranges[axis + 1 :])


def _index(ranges: Ranges) -> tuple[slice, ...]:
    return tuple(slice(kept.start, kept.stop, kept.step) for kept in ranges)
