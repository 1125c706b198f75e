"""Writing results in the format of the path's suffix, in bounded memory, and all or nothing."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import h5py
import numpy as np
import torch

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import atomic, writing

Arrays = dict[str, np.ndarray]
Names = Mapping[str, Sequence[str]]

MATLAB_5_BYTES = 2**31 - 2**10


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a path that cannot take the results or is one of the inputs."""
    with writing(path):
        if path.suffix.lower() not in WRITERS or path.is_dir():
            suffixes = " ".join(WRITERS)
            raise UserError(f"cannot write {path}: several arrays need a file that ends in {suffixes}")
        if path.is_file() and any(map(path.samefile, inputs)):
            raise UserError(f"--output {path} would overwrite data that this program reads. Name another.")


def write_arrays(
    path: Path,
    chunks: Iterable[Mapping[str, np.ndarray]],
    axes: Names | None = None,
    labels: Names | None = None,
) -> None:
    """Join the chunks along their first axis. A key need not be in every chunk.

    For netCDF, `axes` names each array's dimensions, and `labels` the entries along a dimension.
    """
    check_output(path)
    write = WRITERS[path.suffix.lower()]
    if write is _write_netcdf:
        write = partial(_write_netcdf, axes=axes or {}, labels=labels or {})
    with atomic(path) as whole, TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        write(whole, _gather(chunks, Path(folder)))


def _gather(chunks: Iterable[Mapping[str, np.ndarray]], folder: Path) -> Arrays:
    files: dict[str, BinaryIO] = {}
    kinds: dict[str, np.dtype] = {}
    with ExitStack() as stack:
        for chunk in chunks:
            for key, array in chunk.items():
                if key not in files:
                    files[key] = stack.enter_context((folder / str(len(files))).open("wb"))
                    kinds[key] = np.dtype((array.dtype, array.shape[1:]))
                files[key].write(np.ascontiguousarray(array, kinds[key].base).data)
    return {key: np.asarray(np.memmap(file.name, kinds[key], "c")) for key, file in files.items()}


def _write_npz(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _write_torch(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file:
        torch.save({key: torch.from_numpy(array) for key, array in arrays.items()}, file)


def _write_hdf5(path: Path, arrays: Arrays) -> None:
    with h5py.File(path, "w") as file:
        file.update(arrays)


def _write_matlab(path: Path, arrays: Arrays) -> None:
    """Version 5, which SciPy reads too, unless an array is past its limit of 2 GB."""
    if all(array.nbytes < MATLAB_5_BYTES for array in arrays.values()):
        from scipy.io import savemat

        savemat(path, arrays, appendmat=False)
        return
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            part = array.real.dtype
            stored = array.view([("real", part), ("imag", part)]) if array.dtype.kind == "c" else array
            dataset = file.create_dataset(key, stored.shape[::-1], stored.dtype)
            for index in range(stored.shape[-1]):
                dataset[index] = stored[..., index].T
            kind = {"f": "single", "d": "double"}.get(part.char, part.name)
            dataset.attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as header:
        header.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _write_netcdf(path: Path, arrays: Arrays, axes: Names, labels: Names) -> None:
    import xarray

    dataset = xarray.Dataset({key: (axes[key], array) for key, array in arrays.items()})
    dataset.coords.update({dim: list(names) for dim, names in labels.items()})
    has_complex = any(array.dtype.kind == "c" for array in arrays.values())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are writing invalid netcdf")  # it names the temporary file
        dataset.to_netcdf(path, engine="h5netcdf", invalid_netcdf=has_complex)


WRITERS: dict[str, Callable[..., None]] = {
    ".npz": _write_npz,
    **dict.fromkeys([".pt", ".pth"], _write_torch),
    **dict.fromkeys([".h5", ".hdf5"], _write_hdf5),
    ".mat": _write_matlab,
    ".nc": _write_netcdf,
    ".nc4": _write_netcdf,
}
