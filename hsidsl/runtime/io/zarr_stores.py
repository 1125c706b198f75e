"""Zarr, versions 2 and 3. A store is a folder."""

import base64
import functools
import json
import math
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import scratch
from hsidsl.runtime.io.datasets import as_dataset
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variable, Variables, attributes, unreadable

MARKERS = ("zarr.json", ".zgroup", ".zarray")
CODECS = ("codecs", "compressor", "filters")


def is_store(path: Path) -> bool:
    return any((path / marker).is_file() for marker in MARKERS)


def library() -> Any:
    try:
        import zarr
    except ImportError as error:
        raise UserError("Zarr stores need the zarr library: pip install 'hsidsl[zarr]'") from error
    return zarr


def open_zarr(path: Path, stack: ExitStack) -> Variables:
    """Not through xarray, which cannot open arrays that have no names for their dimensions."""
    zarr, variables = library(), {}

    def visit(folder: Path, key: str, above: tuple[Path, ...]) -> None:
        metadata = [json.loads(file.read_bytes()) for name in MARKERS if (file := folder / name).is_file()]
        if "pickle" in str([one.get(name) for one in metadata for name in CODECS]).lower():
            variables[key] = unreadable("is pickled, and could run code if it were read. Save it as numbers")
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns of each type and codec that its standard lacks.
            store = _blosc_store() if any(map(_ends_in_blosc, metadata)) else zarr.storage.LocalStore
            node = zarr.open(store(folder, read_only=True), mode="r")
        if isinstance(node, zarr.Array):
            variables[key] = _variable(node)
            return
        variables.update(attributes(key, dict(node.attrs)))
        for child in sorted(filter(is_store, folder.iterdir())):
            if child.resolve() not in above:
                visit(child, f"{key}/{child.name}".lstrip("/"), (*above, child.resolve()))

    if not is_store(path):
        raise UserError(f"{path} is not a Zarr store, which is a folder that holds zarr.json or .zgroup")
    visit(path, "", (path.resolve(),))
    return variables


def _ends_in_blosc(metadata: dict[str, Any]) -> bool:
    last = metadata.get("compressor") or (metadata.get("codecs") or [{}])[-1]
    return "blosc" in (last.get("id"), last.get("name"))


@functools.cache
def _blosc_store() -> type:
    """Blosc trusts the length in a chunk's header, and would make up values past a truncated one's end."""
    from zarr.storage import LocalStore

    class BloscStore(LocalStore):
        async def get(self, key: str, *arguments: Any, **keywords: Any) -> Any:
            chunk: Any = await super().get(key, *arguments, **keywords)
            is_values = chunk is not None and key[0] != "." and key not in MARKERS
            if is_values and len(chunk) < max(int.from_bytes(chunk[12:16].to_bytes(), "little"), 16):
                raise EOFError(f"its chunk {key} ends too soon")
            return chunk

    return BloscStore


def _variable(array: Any) -> Variable:
    """A chunk that is not stored holds the fill value. Writers leave such chunks out, so that is no fault."""
    attrs = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    # xarray keeps CF's `_FillValue` as the array's fill value in version 2, and in base64 in version 3.
    if array.metadata.zarr_format == 2 and dims and array.metadata.fill_value is not None:
        attrs.setdefault("_FillValue", array.metadata.fill_value)
    elif array.dtype.kind == "f" and isinstance(flag := attrs.get("_FillValue"), str) and flag.endswith("="):
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(flag), "<f8")
    names = dims and tuple(name or f"dim_{axis}" for axis, name in enumerate(dims))
    return Variable(
        array.shape, array.dtype, lambda index: np.asarray(array[index]), attrs, names, array.chunks
    )


def write_zarr(path: Path, results: Results) -> None:
    """Version 2, which every reader knows."""
    library()
    encoding = {key: {"chunks": _chunks(array.shape)} for key, array in results.arrays.items()}
    as_dataset(results).to_zarr(path, mode="w-", zarr_format=2, encoding=encoding, consolidated=True)


def _chunks(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Whole along the last axes, and of a few megabytes."""
    room = scratch.LARGE // 4
    return tuple(max(1, min(size, room // math.prod(shape[i + 1 :]))) for i, size in enumerate(shape))
