"""NumPy's .npy and .npz."""

import functools
import io
import shutil
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import scratch
from hsidsl.runtime.io.arrays import NUMERIC
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variable, Variables


def open_npy(path: Path, stack: ExitStack) -> Variables:
    # Mapped afresh for each read, here and below, so that pages once read leave the process's memory.
    with path.open("rb") as stream:
        variable = _variable(stream, lambda: np.load(path, mmap_mode="r"))
    if variable.dtype.kind not in NUMERIC:
        raise UserError(f"{path} holds text or pickled objects, not numbers: save named arrays with np.savez")
    return {"": variable}


def open_npz(path: Path, stack: ExitStack) -> Variables:
    archive = stack.enter_context(zipfile.ZipFile(path))

    @functools.cache
    def extracted(name: str) -> Callable[[], np.ndarray]:
        file = stack.enter_context(scratch.scratch_file())
        with archive.open(name) as member:
            shape, fortran, dtype = _header(member)
            shutil.copyfileobj(member, file, 1 << 20)
        file.flush()
        return lambda: np.memmap(file, dtype, "r", shape=shape, order="F" if fortran else "C")

    def whole(member: zipfile.ZipInfo) -> np.ndarray:
        if member.file_size > 4 * scratch.LARGE:
            return extracted(member.filename)()
        return np.load(io.BytesIO(archive.read(member)))

    variables = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as stream:
                variable = _variable(stream, functools.partial(whole, member))
            if not variable.dtype.hasobject:
                variables[member.filename.removesuffix(".npy")] = variable
    return variables


def write_npz(path: Path, results: Results) -> None:
    with path.open("wb") as file:
        np.savez(file, **results.arrays)  # type: ignore[arg-type]


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _variable(stream: IO[bytes], whole: Callable[[], np.ndarray]) -> Variable:
    shape, fortran, dtype = _header(stream)
    chunks = (*shape[:-1], 1) if fortran else None
    return Variable(shape, dtype, lambda index: np.array(whole()[index]), chunks=chunks)
