"""What HDF5 hides from a reader: it gives the fill value, usually 0, for whatever it does not have."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.arrays import Index
from hsidsl.runtime.io.variables import Variable

Points = list[np.ndarray]  # the indices that are read along each axis
Absence = Callable[[Points], np.ndarray]


def guarded(variable: Variable, file: h5py.File, at: Any, key: str) -> Variable:
    """The variable, with what was never written masked, and with a missing source or filter refused."""
    name = f"`{key}` in {file.filename}"

    @functools.cache
    def absence() -> Absence | None:
        dataset = file[at]
        _load_filters(dataset, name)
        return _unmapped(dataset, name) if dataset.is_virtual else _unwritten(dataset, variable.shape)

    def read(index: Index) -> np.ndarray:
        absent, values = absence(), variable.read(index)
        if absent is None or values.dtype.kind not in "biufc":
            return values
        points = [np.arange(size)[kept] for size, kept in zip(variable.shape, index, strict=True)]
        return np.ma.masked_array(values, np.broadcast_to(absent(points), values.shape))

    return replace(variable, read=read)


def _load_filters(dataset: h5py.Dataset, name: str) -> None:
    properties = dataset.id.get_create_plist()
    for code, _, _, title in map(properties.get_filter, range(properties.get_nfilters())):
        if h5py.h5z.filter_avail(code):
            continue
        try:
            import hdf5plugin  # noqa: F401 (importing it registers its filters)
        except ImportError:
            cure = "Install the usual ones: pip install hdf5plugin"
        else:
            cure = "Point HDF5_PLUGIN_PATH at its plugin, or rewrite the file without it"
        if not h5py.h5z.filter_avail(code):
            called = f" ({title.decode(errors='replace').split(';')[0][:40]})" if title else ""
            raise UserError(f"{name} is compressed by HDF5 filter {code}{called}, which is missing. {cure}")


def _unwritten(dataset: h5py.Dataset, shape: tuple[int, ...]) -> Absence | None:
    """netCDF pads a variable to the length of its unlimited dimension, so `shape` may be the larger."""
    if not dataset.chunks:
        blank = dataset.size and not dataset.external and not dataset.id.get_storage_size()
        return (lambda points: np.array(True)) if blank else None
    chunks = dataset.chunks
    counts = [-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True)]
    if dataset.id.get_num_chunks() >= math.prod(counts) and shape == dataset.shape:
        return None
    written = np.zeros(counts, bool)
    dataset.id.chunk_iter(lambda one: written.__setitem__(tuple(np.array(one.chunk_offset) // chunks), True))
    reached = [_reached(dataset, written, axis, size) for axis, size in enumerate(shape)]

    def absent(points: Points) -> np.ndarray:
        present = written[np.ix_(*(kept // chunk for kept, chunk in zip(points, chunks, strict=True)))]
        for along in np.ix_(*(np.int8(one[kept]) for one, kept in zip(reached, points, strict=True))):
            present &= along > 0
        return ~present

    return absent


def _reached(dataset: h5py.Dataset, written: np.ndarray, axis: int, size: int) -> np.ndarray:
    """The indices along an axis that the writer got to. It seldom stops at the very edge of a chunk."""
    reached, chunk = np.arange(size) < dataset.shape[axis], dataset.chunks[axis]
    used = np.asarray(written.any(tuple(other for other in range(written.ndim) if other != axis)))
    for edge in np.flatnonzero(used[:-1] != used[1:]) + 1 if chunk > 1 else ():
        start = edge * chunk
        for index in range(start, start + chunk) if used[edge] else range(start - 1, start - chunk - 1, -1):
            if index < dataset.shape[axis]:
                if (dataset[(slice(None),) * axis + (index,)] != dataset.fillvalue).any():
                    break
                reached[index] = False
    return reached


def _unmapped(dataset: h5py.Dataset, name: str) -> Absence:
    """Of a virtual dataset, the entries that no source covers."""
    sources = dataset.virtual_sources()
    for file_name, key in dict.fromkeys((source.file_name, source.dset_name) for source in sources):
        if "%b" not in file_name + key:  # Such a name stands for as many sources as there are.
            _check_source(dataset.file, file_name.replace("%%", "%"), key.replace("%%", "%"), name)
    covers = [cover for source in sources for cover in _hyperslabs(source.vspace)]

    def absent(points: Points) -> np.ndarray:
        mask = np.ones([len(kept) for kept in points], bool)
        for cover in covers:
            inside = [
                (kept >= start) & ((kept - start) // step < count) & ((kept - start) % step < block)
                for kept, (start, step, count, block) in zip(points, cover, strict=True)
            ]
            mask[np.ix_(*inside)] = False
        return mask

    return absent


def _hyperslabs(space: h5py.h5s.SpaceID) -> list[list[tuple[int, ...]]]:
    """Each as the start, step, count and block along every axis."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return [[(0, size, 1, size) for size in space.shape]]
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return []
    if not space.is_regular_hyperslab():
        boxes = space.get_select_hyper_blocklist().tolist()
        return [[(a, b - a + 1, 1, b - a + 1) for a, b in zip(*box, strict=True)] for box in boxes]
    axes = [[min(n, 2**62) for n in axis] for axis in zip(*space.get_regular_hyperslab(), strict=True)]
    return [[(start, max(step, block), count, block) for start, step, count, block in axes]]


def _check_source(file: h5py.File, file_name: str, key: str, name: str, depth: int = 0) -> None:
    """Looks where H5Pset_virtual says that the library does."""
    own, given = Path(file.filename), Path(file_name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(own.parent)).split(os.pathsep)
    relative = Path(given.name) if given.is_absolute() else given
    folders = [*filter(None, prefixes), str(own.parent), "."]
    places = [given] * given.is_absolute() + [Path(folder, relative) for folder in folders]
    path = own if file_name == "." else next(filter(Path.is_file, places), None)
    if path is None:
        raise UserError(f"{name} is a virtual dataset, and its source {file_name} is missing. Put it back")
    with h5py.File(path, "r") as holder:
        source = holder.get(key)
        if not isinstance(source, h5py.Dataset) or depth > 8:
            raise UserError(f"{name} is a virtual dataset, and its source {path} has no array `{key}`")
        for inner in source.virtual_sources() if source.is_virtual else ():
            _check_source(holder, inner.file_name, inner.dset_name, name, depth + 1)
        if not source.is_virtual and _unwritten(source, source.shape):
            raise UserError(
                f"{name} is a virtual dataset, and parts of `{key}` in its source {path} were never written. "
                "Name the sources themselves as the data, and those parts are read as missing"
            )
