"""HDF5, with its dimension scales as coordinates."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hsidsl.runtime.io.arrays import Index
from hsidsl.runtime.io.conventions import role_by_name
from hsidsl.runtime.io.hdf5_storage import guarded
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.scratch import scratch_file
from hsidsl.runtime.io.variables import Variable, Variables, attributes, unreadable

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def open_hdf5(path: Path, stack: ExitStack) -> Variables:
    file = stack.enter_context(h5py.File(path, "r"))
    variables = attributes("", attrs_of(file))
    named: dict[Any, str] = {}  # the first key of each group
    linked: list[tuple[str, int]] = []  # further keys of groups, each with the links on its way

    def visit(key: str, link: Any, depth: int = 0, own_key: str | None = None) -> None:
        item = file.get(key)
        if item is None:
            target = f"{link.path} in {link.filename}" if isinstance(link, h5py.ExternalLink) else link.path
            variables[key] = unreadable(f"is a link to {target}, which is missing")
        elif isinstance(item, h5py.Group):
            if not isinstance(link, h5py.HardLink) or named.setdefault(_identity(item), key) != key:
                linked.append((key, depth + 1))
            else:
                add(attributes(key, attrs_of(item)), key, own_key)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            attrs = attrs_of(item)
            if BARE_DIMENSION not in str(attrs.get("NAME")):
                times = attributes(
                    key, {name: one for name, one in attrs.items() if role_by_name(name) == "T"}
                )
                add({key: variable_of(file, key, item, attrs, key)} | times, key, own_key)

    def add(found: Variables, key: str, own_key: str | None) -> None:
        for name, variable in found.items():
            variables[name] = replace(variable, alias_of=own_key and own_key + name.removeprefix(key))

    named[_identity(file)] = ""
    file.visititems_links(visit)  # not visititems, which skips an array's second name
    for key, depth in linked:
        group = file[key]
        first = named.setdefault(_identity(group), key)
        add(attributes(key, attrs_of(group)), key, first)
        # A link back to a group around it would never end, and links within a repeated group would multiply.
        if first == key or (depth == 1 and not f"{key}/".startswith(f"{first}/".lstrip("/"))):
            links: list[tuple[str, Any]] = []
            group.visititems_links(lambda *link, links=links: links.append(link))
            for name, link in links:
                visit(f"{key}/{name}", link, depth, f"{first}/{name}")
    return variables


def variable_of(file: h5py.File, at: Any, dataset: h5py.Dataset, attrs: dict[str, Any], key: str) -> Variable:
    """It holds a path or reference, `at`, since an open dataset keeps a cache and there may be thousands."""
    paired = dataset.dtype.names == ("real", "imag")

    def read(index: Index) -> np.ndarray:
        values = np.asarray(file[at][index])
        return values["real"] + 1j * values["imag"] if paired else values

    if dataset.dtype.names and not paired:
        return unreadable(f"holds records of {', '.join(dataset.dtype.names)}. Save each as its own array")
    if (element := h5py.check_vlen_dtype(dataset.dtype)) and element not in (str, bytes):
        return unreadable("holds rows of differing lengths. Pad them with NaN, or save each in its own group")
    chunks = dataset.chunks or (1, *dataset.shape[1:])[: dataset.ndim]
    dtype = np.dtype(complex) if paired else dataset.dtype
    return guarded(Variable(dataset.shape, dtype, read, attrs, _dims(dataset), chunks), file, at, key)


def write_hdf5(path: Path, results: Results) -> None:
    with h5py.File(path, "w") as file:
        for key, array in results.arrays.items():
            file[key] = array.astype(h5py.string_dtype()) if array.dtype.kind == "U" else array


@contextmanager
def tiles_on_disk(shape: tuple[int, ...], tile: tuple[int, ...]) -> Iterator[Callable[[np.dtype], Any]]:
    """Gives a temporary array that is stored in tiles, once its type is known."""
    with scratch_file() as scratch, h5py.File(scratch, "w") as file:
        yield lambda dtype: file.require_dataset("tiles", shape, dtype, chunks=tile)


def attrs_of(item: h5py.HLObject) -> dict[str, Any]:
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


def _identity(group: h5py.Group) -> tuple[str, int]:
    return os.path.realpath(group.file.filename), h5py.h5o.get_info(group.id).addr
