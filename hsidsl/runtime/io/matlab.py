"""MATLAB's .mat: its own format up to version 7, and HDF5 from 7.3."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hsidsl.runtime.io.arrays import Index
from hsidsl.runtime.io.hdf5 import attrs_of, variable_of
from hsidsl.runtime.io.memory import nested, sparse_variable
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variable, Variables, held, unreadable

MATLAB_5_BYTES = 2**31 - 2**10
OBJECT = "is one of MATLAB's objects, such as a table, which only MATLAB reads. Save it as a numeric array"


def open_matlab(path: Path, stack: ExitStack) -> Variables:
    if h5py.is_hdf5(path):
        file = stack.enter_context(h5py.File(path, "r"))
        return {key: one for name in file if name[0] != "#" for key, one in _walk(file, name, name)}
    from scipy.io import loadmat, whosmat

    @functools.lru_cache(1)
    def load(name: str) -> np.ndarray:
        return loadmat(path, variable_names=[name])[name]  # the format cannot be read in part

    def variable(name: str, shape: tuple[int, ...]) -> Variable:
        return Variable(shape, np.dtype(float), lambda index: _dense(load(name), index))

    try:
        listed = whosmat(path)
    except TypeError:  # It fails on one of MATLAB's objects, such as a table or a string.
        content = {name: one for name, one in loadmat(path).items() if not name.startswith("__")}
        opaque = [one for one in content.values() if type(one).__name__ == "MatlabOpaque"]
        names = [np.ravel(one)[0][0] for one in opaque]
        objects = {name.decode(): unreadable(OBJECT) for name in names if isinstance(name, bytes)}
        return nested({k: one for k, one in content.items() if all(one is not o for o in opaque)}) | objects
    variables = {}
    for name, shape, kind in listed:
        if kind in ("struct", "cell"):
            variables.update(nested(load(name), name))
        elif kind in ("double", "single", "logical", "sparse") or "int" in kind:
            variables[name] = variable(name, shape)
        elif kind != "char":
            variables[name] = unreadable(OBJECT)
    return variables


def _dense(matrix: Any, index: Index) -> np.ndarray:
    return matrix[index] if isinstance(matrix, np.ndarray) else sparse_variable(matrix).read(index)


def _walk(file: h5py.File, stored: Any, key: str) -> Iterator[tuple[str, Variable]]:
    """What version 7.3 keeps under a name or a reference, with the keys that version 5 would give it."""
    item = file[stored]
    attrs = attrs_of(item)
    kind = np.bytes_(attrs.get("MATLAB_class", "")).decode()
    if "MATLAB_object_decode" in attrs or kind == "function_handle":
        yield key, unreadable(OBJECT)
    elif "MATLAB_sparse" in attrs:
        yield key, _sparse(item, int(attrs["MATLAB_sparse"]))
    elif attrs.get("MATLAB_empty"):  # Its values are its sizes.
        yield key, held(np.empty(tuple(np.ravel(item[()])) if 0 in item[()] else (0, 0)))
    elif isinstance(item, h5py.Group):
        for name, member in item.items():
            if _holds_references(member) and "MATLAB_class" not in member.attrs:  # an array of structs
                for number, reference in enumerate(member[()].T.flat):
                    yield from _walk(file, reference, f"{key}/{number}/{name}")
            else:
                yield from _walk(file, member.ref, f"{key}/{name}")
    elif _holds_references(item):
        for number, reference in enumerate(item[()].T.flat):
            yield from _walk(file, reference, f"{key}/{number}")
    elif kind != "char" and item.shape is not None:
        yield key, _reversed(variable_of(file, stored, item, attrs, key))


def _holds_references(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and bool(h5py.check_ref_dtype(item.dtype))


def _sparse(group: h5py.Group, rows: int) -> Variable:
    """A matrix of zeros has only the starts of its columns."""
    from scipy.sparse import csc_matrix

    starts, indices, values = (np.ravel(group.get(name, ())) for name in ("jc", "ir", "data"))
    values = values["real"] + 1j * values["imag"] if values.dtype.names else values
    matrix = csc_matrix((values, indices.astype(int), starts.astype(int)), (rows, len(starts) - 1))
    matrix.check_format()
    return sparse_variable(matrix)


def _reversed(stored: Variable) -> Variable:
    """MATLAB writes its axes in reverse."""
    shape, chunks = stored.shape[::-1], stored.chunks and stored.chunks[::-1]
    return replace(
        stored, shape=shape, read=lambda index: stored.read(index[::-1]).T, chunks=chunks, dims=None
    )


def write_matlab(path: Path, results: Results) -> None:
    """Version 5, which SciPy reads too, unless an array is past its limit of 2 GB."""
    if all(array.nbytes < MATLAB_5_BYTES for array in results.arrays.values()):
        from scipy.io import savemat

        savemat(path, results.arrays, appendmat=False)
        return
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, array in results.arrays.items():
            part = array.real.dtype
            kind = {"f": "single", "d": "double", "U": "char"}.get(part.char, part.name)
            stored = array.view([("real", part), ("imag", part)]) if array.dtype.kind == "c" else array
            if kind == "char":
                stored = np.maximum(array[..., None].view(np.uint32), ord(" ")).astype(np.uint16)
            dataset = file.create_dataset(key, stored.shape[::-1], stored.dtype)
            for index in range(stored.shape[-1]):
                dataset[index] = stored[..., index].T
            dataset.attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as header:
        header.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
