"""MATLAB's .mat: its own format up to version 7, and HDF5 from 7.3."""

import functools
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from hsidsl.runtime.io.hdf5 import open_hdf5
from hsidsl.runtime.io.memory import nested
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variable, Variables

MATLAB_5_BYTES = 2**31 - 2**10


def open_matlab(path: Path, stack: ExitStack) -> Variables:
    if h5py.is_hdf5(path):
        return {
            key: _reversed(variable)
            for key, variable in open_hdf5(path, stack).items()
            if "@" not in key and not key.startswith("#refs#") and variable.text("MATLAB_class") != "char"
        }
    from scipy.io import loadmat, whosmat

    @functools.lru_cache(1)
    def load(name: str) -> np.ndarray:
        return loadmat(path, variable_names=[name])[name]  # the format cannot be read in part

    def variable(name: str, shape: tuple[int, ...]) -> Variable:
        return Variable(shape, np.dtype(float), lambda index: load(name)[index])

    variables = {}
    for name, shape, kind in whosmat(path):
        if kind in ("struct", "cell"):
            variables.update(nested(load(name), name))
        elif kind in ("double", "single", "logical") or "int" in kind:
            variables[name] = variable(name, shape)
    return variables


def _reversed(stored: Variable) -> Variable:
    """MATLAB writes its axes in reverse."""
    chunks = stored.chunks and stored.chunks[::-1]
    return Variable(stored.shape[::-1], stored.dtype, lambda index: stored.read(index[::-1]).T, chunks=chunks)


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
