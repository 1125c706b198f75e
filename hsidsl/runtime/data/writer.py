"""Writing results in the format of the path's suffix, in bounded memory, and all or nothing."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import h5py
import numpy as np
import torch

from hsidsl.runtime.errors import UserError

Arrays = dict[str, np.ndarray]
Names = Mapping[str, Sequence[str]]


def write_arrays(
    path: str | os.PathLike[str], chunks: Iterable[Mapping[str, np.ndarray]], axes: Names | None = None
) -> None:
    """Join the chunks along their first axis. The path is checked before the first chunk is asked for.

    A key need not be in every chunk. `axes` names each array's dimensions, for netCDF.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in WRITERS or path.is_dir():
        raise UserError(f"cannot write {path}: several arrays need a file that ends in {' '.join(WRITERS)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
            whole = Path(folder) / "whole"
            WRITERS[path.suffix.lower()](whole, _gather(chunks, Path(folder)), axes or {})
            whole.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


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


def _write_npz(path: Path, arrays: Arrays, axes: Names) -> None:
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _write_torch(path: Path, arrays: Arrays, axes: Names) -> None:
    with path.open("wb") as file:
        torch.save({key: torch.from_numpy(array) for key, array in arrays.items()}, file)


def _write_hdf5(path: Path, arrays: Arrays, axes: Names) -> None:
    with h5py.File(path, "w") as file:
        file.update(arrays)


def _write_matlab(path: Path, arrays: Arrays, axes: Names) -> None:
    """Version 5, which SciPy reads too, unless an array is past its limit of 2 GB."""
    if all(array.nbytes < MATLAB_5_BYTES for array in arrays.values()):
        from scipy.io import savemat

        return savemat(path, arrays, appendmat=False)
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            part = array.real.dtype
            stored = array.view([("real", part), ("imag", part)]) if array.dtype.kind == "c" else array
            dataset = file.create_dataset(key, stored.shape[::-1], stored.dtype)
            for index in range(stored.shape[-1]):
                dataset[index] = stored[..., index].T
            dataset.attrs["MATLAB_class"] = np.bytes_(
                {"f": "single", "d": "double"}.get(part.char, part.name)
            )
    with path.open("r+b") as header:
        header.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return None


def _write_netcdf(path: Path, arrays: Arrays, axes: Names) -> None:
    import xarray

    variables = {
        key: (
            list(axes[key])[: array.ndim] if key in axes else [f"{key}_{i}" for i in range(array.ndim)],
            array,
        )
        for key, array in arrays.items()
    }
    has_complex = any(array.dtype.kind == "c" for array in arrays.values())
    xarray.Dataset(variables).to_netcdf(path, engine="h5netcdf", invalid_netcdf=has_complex)


MATLAB_5_BYTES = 2**31 - 2**10
WRITERS: dict[str, Callable[[Path, Arrays, Names], None]] = {
    ".npz": _write_npz,
    **dict.fromkeys([".pt", ".pth"], _write_torch),
    **dict.fromkeys([".h5", ".hdf5"], _write_hdf5),
    ".mat": _write_matlab,
    **dict.fromkeys([".nc", ".nc4"], _write_netcdf),
}
