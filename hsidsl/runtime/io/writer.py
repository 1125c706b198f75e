"""Writing results in the format of the path's suffix, in bounded memory, and all or nothing."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import atomic, writing
from hsidsl.runtime.io import zarr_stores
from hsidsl.runtime.io.formats import WRITERS
from hsidsl.runtime.io.labels import Coordinate, Labels
from hsidsl.runtime.io.meshes import WRITTEN, library
from hsidsl.runtime.io.results import Results

Chunks = Iterable[Mapping[str, np.ndarray]]


def check_output(path: Path, inputs: Iterable[Path] = (), meshes: bool = False) -> None:
    """Refuse, before any work is done, a path that cannot take the results or is one of the inputs."""
    with writing(path):
        store = path.suffix.lower() == ".zarr"
        if store:
            zarr_stores.library()
        if store and path.is_dir() and not zarr_stores.is_store(path) and any(path.iterdir()):
            raise UserError(f"cannot write {path}: it is a folder of other things than a Zarr store")
        if meshes and path.suffix.lower() in WRITTEN:
            library()
        known = [*WRITERS, *(WRITTEN if meshes else ())]
        if path.suffix.lower() not in known or (path.is_dir() and not store):
            suffixes = " ".join(known)
            raise UserError(f"cannot write {path}: several arrays need a file that ends in {suffixes}")
        if any(_overlap(path, read) for read in inputs):
            raise UserError(f"--output {path} would overwrite data that this program reads. Name another.")


def write_arrays(
    path: Path,
    chunks: Chunks,
    axes: Mapping[str, Sequence[str]] | None = None,
    coordinates: Mapping[str, Coordinate | Sequence[str]] | None = None,
    labels: Mapping[str, Labels] | None = None,
) -> None:
    """Join the chunks along their first axis. A key need not be in every chunk, and an array may be text.

    For the formats that have labels, `axes` names each array's dimensions, `coordinates` gives a dimension
    its coordinate or the names of its entries, and `labels` gives an array its units and further coordinates.
    """
    check_output(path)
    along = {
        dim: given if isinstance(given, Coordinate) else Coordinate(dim, np.array(given, str))
        for dim, given in (coordinates or {}).items()
    }
    with atomic(path) as whole, ExitStack() as stack:
        results = Results(_gather(chunks, path.parent, stack), axes or {}, along, labels or {})
        WRITERS[path.suffix.lower()](whole, results)


def _overlap(output: Path, read: Path) -> bool:
    """Either may be a store, and hold the other."""
    output, read = output.resolve(), read.resolve()
    return (output.exists() and output.samefile(read)) or output in read.parents or read in output.parents


def _gather(chunks: Chunks, folder: Path, stack: ExitStack) -> dict[str, np.ndarray]:
    """The files have no names, so the system removes them however the process ends."""
    files: dict[str, IO[bytes]] = {}
    kinds: dict[str, np.dtype] = {}
    texts: dict[str, list[np.ndarray]] = {}
    for chunk in chunks:
        for key, array in chunk.items():
            if array.dtype.kind == "U":
                texts.setdefault(key, []).append(array)
                continue
            if key not in files:
                files[key] = stack.enter_context(TemporaryFile(dir=folder))  # noqa: SIM115
                kinds[key] = np.dtype((array.dtype, array.shape[1:]))
            files[key].write(np.ascontiguousarray(array, kinds[key].base).data)
            files[key].flush()
    numbers = {key: np.asarray(np.memmap(file, kinds[key], "c")) for key, file in files.items()}
    return numbers | {key: np.concatenate(parts) for key, parts in texts.items()}
