"""Each file format, opened as a mapping from keys to arrays that are read only where they are indexed."""

import functools
import io
import math
import pickle
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import torch

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.scratch import scratch_file

Index = tuple[slice, ...]
NUMERIC = "biufc"
KEYLESS = (".npy", ".pt", ".pth")  # the formats that may hold one array with no key
LARGE = 1 << 22  # values; a larger array is never held whole


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    read: Callable[[Index], np.ndarray]
    chunks: tuple[int, ...] | None = None  # the box of values stored together; None for C order
    dims: tuple[str, ...] | None = None  # the axes' names, where the file has them
    fills: tuple[float, ...] = ()


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Array]]:
    """The file's numeric arrays. A lone array has the key "", `/` nests, and `@` marks an attribute."""
    if path.suffix.lower() not in OPENERS:
        raise UserError(f"cannot tell the format of {path}: its suffix is not one of {' '.join(OPENERS)}")
    with ExitStack() as stack:
        with reading(path):
            arrays = OPENERS[path.suffix.lower()](path, stack)
        yield arrays


@contextmanager
def reading(name: object) -> Iterator[None]:
    """The libraries raise a dozen kinds of error on a damaged file, and few of them name it."""
    try:
        yield
    except UserError:
        raise
    except (PermissionError, BlockingIOError) as error:
        raise UserError(f"cannot open {name}: {error.strerror}") from error
    except Exception as error:
        cause = str(error).strip().split("\n")[0][:200] or type(error).__name__
        raise UserError(
            f"cannot read {name}: it is truncated, damaged or not in the format of its suffix ({cause})"
        ) from error


def in_memory(value: Any, key: str = "") -> dict[str, Array]:
    """The arrays within nested dictionaries, lists and MATLAB structs."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        structs = [{name: struct[name] for name in value.dtype.names} for struct in value.ravel()]
        value = structs[0] if len(structs) == 1 else structs
    elif isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.ravel())
    if isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float | complex | list)):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        nested = (in_memory(item, f"{key}/{name}".lstrip("/")) for name, item in value.items())
        return {name: array for arrays in nested for name, array in arrays.items()}
    if isinstance(value, torch.Tensor):
        return {key: Array(tuple(value.shape), lambda index: _to_numpy(value[index]))}
    array = value if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
    if array.dtype.kind not in NUMERIC:
        return {}
    dims = tuple(map(str, getattr(value, "dims", ()))) or None  # xarray's
    return {key: Array(array.shape, lambda index: _unmasked(array[index]), dims=dims)}


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _unmasked(values: np.ndarray) -> np.ndarray:
    return np.where(np.ma.getmask(values), np.nan, values) if np.ma.is_masked(values) else np.asarray(values)


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _npy_array(stream: IO[bytes], whole: Callable[[], np.ndarray]) -> Array | None:
    shape, fortran, dtype = _npy_header(stream)
    if dtype.kind not in NUMERIC:
        return None
    return Array(shape, lambda index: np.array(whole()[index]), (*shape[:-1], 1) if fortran else None)


def _open_npy(path: Path, stack: ExitStack) -> dict[str, Array]:
    # Mapped afresh for each read, here and below, so that pages once read leave the process's memory.
    with path.open("rb") as stream:
        array = _npy_array(stream, lambda: np.load(path, mmap_mode="r"))
    if array is None:
        raise UserError(f"{path} holds text or pickled objects, not numbers: save named arrays with np.savez")
    return {"": array}


def _open_npz(path: Path, stack: ExitStack) -> dict[str, Array]:
    archive = stack.enter_context(zipfile.ZipFile(path))

    @functools.cache
    def extracted(name: str) -> Callable[[], np.ndarray]:
        file = stack.enter_context(scratch_file())
        with archive.open(name) as member:
            shape, fortran, dtype = _npy_header(member)
            shutil.copyfileobj(member, file, 1 << 20)
        file.flush()
        return lambda: np.memmap(file, dtype, "r", shape=shape, order="F" if fortran else "C")

    def whole(member: zipfile.ZipInfo) -> np.ndarray:
        if member.file_size > 4 * LARGE:
            return extracted(member.filename)()
        return np.load(io.BytesIO(archive.read(member)))

    arrays = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as stream:
                if array := _npy_array(stream, functools.partial(whole, member)):
                    arrays[member.filename.removesuffix(".npy")] = array
    return arrays


def _open_torch(path: Path, stack: ExitStack) -> dict[str, Array]:
    mapped = zipfile.is_zipfile(path)

    def load() -> dict[str, Array]:
        try:
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        except pickle.UnpicklingError as error:
            raise UserError(
                f"{path} is damaged, or holds Python objects other than tensors, which could run code if "
                "loaded. Save a dictionary of tensors (torch.from_numpy converts an array)"
            ) from error
        return in_memory(content)

    def remapped(key: str, array: Array) -> Array:
        return Array(array.shape, lambda index: load()[key].read(index))

    return {
        key: remapped(key, a) if mapped and math.prod(a.shape) > LARGE else a for key, a in load().items()
    }


def _open_hdf5(path: Path, stack: ExitStack, matlab: bool = False) -> dict[str, Array]:
    file = stack.enter_context(h5py.File(path, "r"))
    arrays: dict[str, Array] = {}

    def visit(key: str, link: object = None) -> None:
        item = file.get(key or "/")
        if isinstance(item, h5py.Dataset):
            numeric = item.dtype.kind in NUMERIC or item.dtype.names == ("real", "imag")
            text = item.attrs.get("MATLAB_class") == b"char"
            if numeric and item.shape is not None and not (text or key.startswith("#refs#")):
                arrays[key] = _hdf5_array(item, matlab)
        elif isinstance(item, h5py.Group) and not matlab:
            for name, value in item.attrs.items():
                if isinstance(value, np.number):
                    arrays.update(in_memory(value, f"{key}@{name}"))

    visit("")
    file.visititems_links(visit)  # not visititems, which skips an array's second name
    return arrays


def _hdf5_array(dataset: h5py.Dataset, matlab: bool) -> Array:
    file, name = dataset.file, dataset.name  # an open dataset keeps a cache, and a file may have thousands
    order = -1 if matlab else 1  # MATLAB writes its axes in reverse

    def read(index: Index) -> np.ndarray:
        values = np.asarray(file[name][index[::order]])
        values = values["real"] + 1j * values["imag"] if values.dtype.names else values
        return values.T if matlab else values

    chunks = dataset.chunks or (1, *dataset.shape[1:])[: dataset.ndim]
    marks = [np.ravel(dataset.attrs.get(mark, ())) for mark in ("_FillValue", "missing_value")]
    fills = tuple(float(fill) for mark in marks if mark.dtype.kind in "iuf" for fill in mark)
    return Array(dataset.shape[::order], read, chunks[::order], fills=fills)


def _open_matlab(path: Path, stack: ExitStack) -> dict[str, Array]:
    if h5py.is_hdf5(path):
        return _open_hdf5(path, stack, matlab=True)
    from scipy.io import loadmat, whosmat

    @functools.lru_cache(1)
    def variable(name: str) -> np.ndarray:
        return loadmat(path, variable_names=[name])[name]  # the format cannot be read in part

    def array(name: str, shape: tuple[int, ...]) -> Array:
        return Array(shape, lambda index: variable(name)[index])

    arrays = {}
    for name, shape, kind in whosmat(path):
        if kind in ("struct", "cell"):
            arrays.update(in_memory(variable(name), name))
        elif kind in ("double", "single", "logical") or "int" in kind:
            arrays[name] = array(name, shape)
    return arrays


def _open_netcdf(path: Path, stack: ExitStack) -> dict[str, Array]:
    import xarray

    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}
    if h5py.is_hdf5(path):
        groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="access", **options)
    else:
        groups = {"/": xarray.open_dataset(path, engine="scipy", **options)}

    def array(variable: xarray.Variable) -> Array:
        chunks, dims = variable.encoding.get("chunksizes"), tuple(map(str, variable.dims))
        return Array(variable.shape, lambda index: variable[index].values, chunks, dims)

    return {
        f"{group}/{name}".lstrip("/"): array(variable)
        for group, dataset in groups.items()
        for name, variable in stack.enter_context(dataset).variables.items()
        if variable.dtype.kind in NUMERIC
    }


OPENERS: dict[str, Callable[[Path, ExitStack], dict[str, Array]]] = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    **dict.fromkeys([".pt", ".pth"], _open_torch),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], _open_hdf5),
    ".mat": _open_matlab,
    **dict.fromkeys([".nc", ".nc4", ".cdf"], _open_netcdf),
}
