"""A look inside a data file: each array's shape, type, range, gaps and labels."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.flags import Flags
from hsidsl.runtime.fields.records import grouped_keys
from hsidsl.runtime.io import Array, Labels, open_arrays, reading, scratch
from hsidsl.runtime.io.contents import Contents
from hsidsl.runtime.io.tables import Table


@dataclass(frozen=True)
class Entry:
    key: str
    shape: tuple[int, ...]
    dims: tuple[str, ...] | None
    dtype: np.dtype
    values: np.ndarray  # all of them, or the start of a large array; NaN where missing
    labels: Labels
    cautions: tuple[str, ...]  # what a user must know of its missing values, as clauses
    copies: int = 1  # the files or groups that hold one each
    grouped: bool = False
    snapshots: bool = False  # the copies are of different times
    tabular: bool = False  # its first axis is the rows of a table

    @property
    def name(self) -> str:
        return self.key.lower().replace("@", "/").rsplit("/")[-1]

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size > 1]


@dataclass(frozen=True)
class Survey:
    entries: list[Entry]
    unusable: dict[str, str]  # by key, a clause that says why


def survey(files: tuple[Path, ...]) -> Survey:
    """The arrays of the first file, or of each file if they hold one array and are named for it."""
    found = Survey([], {})
    with open_arrays(files[0]) as arrays:
        if "" not in arrays:
            _add_named(found, arrays, files)
            return found
    paths = {path.stem: path for path in files}
    for key, stems in grouped_keys(paths).items():
        with open_arrays(paths[stems[0]]) as arrays:
            if "" in arrays:
                _add(found, key, arrays[""], arrays, copies=len(stems))
            else:
                found.unusable[stems[0]] = "is a file of named arrays, among files that hold one each"
    return found


def listing(entries: list[Entry]) -> str:
    rows = [("key", "shape", "type", "range", "gaps"), *map(_row, entries)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def printable(text: str) -> str:
    """A file's own words go into comments, where a line break would start a statement."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _add_named(found: Survey, arrays: Contents, files: tuple[Path, ...]) -> None:
    found.unusable.update(arrays.faults)
    if isinstance(arrays, Table):
        families = {member: stem for stem, members in arrays.families().items() for member in members}
        for key in dict.fromkeys(families.get(name, name) for name in arrays.variables):
            try:
                _add(found, key, arrays[arrays.matching(key)[0]], arrays, copies=len(files))
            except UserError:
                found.unusable.setdefault(key, "holds text")
        return
    groups = grouped_keys(
        key for key in arrays if key not in arrays.aliases or arrays.aliases[key] not in arrays
    )
    for key, members in groups.items():
        first = arrays[members[0]]
        # A parameter sweep may note the same final time in each file, so the times must differ.
        moving = first.labels.time is not None and first.labels.time != _next_time(arrays, members, files)
        _add(found, key, first, arrays, len(members) * len(files), len(members) > 1, moving)


def _next_time(arrays: Contents, members: list[str], files: tuple[Path, ...]) -> object:
    if len(members) > 1 or len(files) == 1:
        return arrays[members[-1]].labels.time
    with open_arrays(files[-1]) as last:
        return (last if members[0] in last else arrays)[members[0]].labels.time


def _add(
    found: Survey,
    key: str,
    array: Array,
    arrays: Contents,
    copies: int,
    grouped: bool = False,
    moving: bool = False,
) -> None:
    if 0 in array.shape or not key.isprintable():
        found.unusable[key] = "is empty" if key.isprintable() else "has a control character in its name"
        return
    kept = list(array.shape)
    for axis in range(len(kept)):
        kept[axis] = max(1, min(kept[axis], scratch.LARGE * kept[axis] // math.prod(kept)))
    try:
        with reading(f"`{key}` in {arrays.where}"):
            stored = np.asarray(array.read(tuple(map(slice, kept))))
    except UserError as error:
        found.unusable[key] = f"cannot be read: {error}"
        return
    flags, labels, tabular = Flags(), array.labels, isinstance(arrays, Table)
    values = flags.clean(stored.reshape(-1, 1), array, key, stored.ndim < 2).reshape(stored.shape)
    cautions = [
        f"holds {flag:g}, which may be real or mark a gap. Give it `fill = {flag:g}` or `fill = none`"
        for flag in flags.doubtful()
    ]
    if flags.invalid:
        cautions.append(
            f"has {flags.invalid:,} values outside its valid range. `fill = none` would keep them"
        )
    if tabular and labels.descriptive:  # A column named `lat` or `t` may well be a case's parameter.
        steps = np.diff(values)
        labels = replace(labels, descriptive=array.dims == (key,) or bool((steps > 0).all()))
    entry = Entry(key, array.shape, array.dims, stored.dtype, values, labels, tuple(cautions))
    found.entries.append(replace(entry, copies=copies, grouped=grouped, snapshots=moving, tabular=tabular))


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
        span += f" {entry.labels.units[:40]}" if entry.labels.units else ""
    if entry.values.shape != entry.shape or entry.copies > 1:
        span += " (at its start)"
    missing = 1 - known.size / entry.values.size
    gaps = f"{100 * missing:.3g}% missing" if missing else "none"
    return entry.key, printable(shape), entry.dtype.name, printable(span), gaps
