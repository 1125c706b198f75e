"""A look inside a data file: each array's shape, type, range and gaps."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hsidsl.runtime.fields.flags import Flags
from hsidsl.runtime.fields.records import grouped_keys
from hsidsl.runtime.io import Array, open_arrays, reading, scratch


@dataclass(frozen=True)
class Entry:
    key: str
    shape: tuple[int, ...]
    dims: tuple[str, ...] | None
    copies: int  # the files or groups that hold one each
    grouped: bool
    dtype: np.dtype
    values: np.ndarray  # all of them, or the start of a large array; NaN where missing

    @property
    def name(self) -> str:
        return self.key.lower().replace("@", "/").rsplit("/")[-1]


def survey(files: tuple[Path, ...]) -> list[Entry]:
    """The arrays of the first file, or of each file if they hold one array and are named for it."""
    with open_arrays(files[0]) as arrays:
        if "" not in arrays:
            groups = grouped_keys(key for key in arrays if key.isprintable() and 0 not in arrays[key].shape)
            return [
                _entry(files[0], key, arrays[keys[0]], len(keys) * len(files), grouped=len(keys) > 1)
                for key, keys in groups.items()
            ]
    paths, entries = {path.stem: path for path in files}, []
    for key, stems in grouped_keys(paths).items():
        with open_arrays(paths[stems[0]]) as arrays:
            if "" in arrays and 0 not in arrays[""].shape:
                entries.append(_entry(paths[stems[0]], key, arrays[""], len(stems), grouped=False))
    return entries


def listing(entries: list[Entry]) -> str:
    rows = [("key", "shape", "type", "range", "gaps"), *map(_row, entries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _entry(path: Path, key: str, array: Array, copies: int, grouped: bool) -> Entry:
    kept = list(array.shape)
    for axis in range(len(kept)):
        kept[axis] = max(1, min(kept[axis], scratch.LARGE * kept[axis] // math.prod(kept)))
    with reading(f"`{key}` in {path}"):
        stored = np.asarray(array.read(tuple(map(slice, kept))))
    values = Flags().clean(stored.reshape(-1, 1), array, key, stored.ndim < 2).reshape(stored.shape)
    return Entry(key, array.shape, array.dims, copies, grouped, stored.dtype, values)


def _row(entry: Entry) -> tuple[str, ...]:
    sizes = [f"{entry.dims[i]}: {n}" if entry.dims else str(n) for i, n in enumerate(entry.shape)]
    shape = f"{entry.copies} × " * (entry.copies > 1) + f"({', '.join(sizes)})"
    known = entry.values[~np.isnan(entry.values)]
    sized = abs(known) if entry.dtype.kind == "c" else known
    span = ""
    if known.size:
        low, high = sized.min(), sized.max()
        between = "or" if known.size > 2 and ((sized == low) | (sized == high)).all() else "to"
        span = f"{low:.6g} {between} {high:.6g}" if low < high else f"{low:.6g}"
        span = f"size {span}" if entry.dtype.kind == "c" else span
    if entry.values.shape != entry.shape or entry.copies > 1:
        span += " (at its start)"
    missing = 1 - known.size / entry.values.size
    return entry.key, shape, entry.dtype.name, span, f"{100 * missing:.3g}% missing" if missing else "none"
