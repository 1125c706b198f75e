"""HDF5, with its dimension scales as coordinates."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hsidsl.runtime.io.arrays import Index
from hsidsl.runtime.io.conventions import role_by_name
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.scratch import scratch_file
from hsidsl.runtime.io.variables import Variable, Variables, attributes

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def open_hdf5(path: Path, stack: ExitStack) -> Variables:
    file = stack.enter_context(h5py.File(path, "r"))
    variables = attributes("", _attrs(file))

    def visit(key: str, link: object) -> None:
        item = file.get(key)
        if isinstance(item, h5py.Group | h5py.Dataset):
            attrs = _attrs(item)
            if isinstance(item, h5py.Group):
                variables.update(attributes(key, attrs))
            elif item.shape is not None and BARE_DIMENSION not in str(attrs.get("NAME")):
                variables[key] = variable_of(item, attrs)
                variables.update(attributes(key, {n: v for n, v in attrs.items() if role_by_name(n) == "T"}))

    file.visititems_links(visit)  # not visititems, which skips an array's second name
    return variables


def variable_of(dataset: h5py.Dataset, attrs: dict[str, Any]) -> Variable:
    file, name = dataset.file, dataset.name  # an open dataset keeps a cache, and a file may have thousands
    paired = dataset.dtype.names == ("real", "imag")

    def read(index: Index) -> np.ndarray:
        values = np.asarray(file[name][index])
        return values["real"] + 1j * values["imag"] if paired else values

    chunks = dataset.chunks or (1, *dataset.shape[1:])[: dataset.ndim]
    dtype = np.dtype(complex) if paired else dataset.dtype
    return Variable(dataset.shape, dtype, read, attrs, _dims(dataset), chunks)


def write_hdf5(path: Path, results: Results) -> None:
    with h5py.File(path, "w") as file:
        for key, array in results.arrays.items():
            file[key] = array.astype(h5py.string_dtype()) if array.dtype.kind == "U" else array


@contextmanager
def tiles_on_disk(shape: tuple[int, ...], tile: tuple[int, ...]) -> Iterator[Callable[[np.dtype], Any]]:
    """Gives a temporary array that is stored in tiles, once its type is known."""
    with scratch_file() as scratch, h5py.File(scratch, "w") as file:
        yield lambda dtype: file.require_dataset("tiles", shape, dtype, chunks=tile)


def _attrs(item: h5py.HLObject) -> dict[str, Any]:
    """Without those of a type that h5py cannot read, which are no reason to refuse the values."""
    attrs = {}
    for name in set(item.attrs) - {"DIMENSION_LIST", "REFERENCE_LIST"}:
        try:
            attrs[name] = item.attrs[name]
        except (OSError, TypeError):
            continue
    return dict(sorted(attrs.items()))


def _dims(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    if dataset.ndim == 1 and dataset.is_scale:
        return (dataset.name.rpartition("/")[2],)
    if "DIMENSION_LIST" not in dataset.attrs and "DIMENSION_LABELS" not in dataset.attrs:
        return None
    names = [axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in dataset.dims]
    return tuple(name or f"dim_{axis}" for axis, name in enumerate(names))
