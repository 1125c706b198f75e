"""Results as one CSV or TSV table."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.labels import Coordinate, Labels
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.rows import BATCH

# The dimensions that are written as columns.
SPREAD = re.compile(r"(.*_)?(channel|threshold)|state_\d+|.*_entry(_\d+)?")


def refuse_several_tables(axes: Iterable[Sequence[str]]) -> None:
    """One array must have every dimension that runs down the rows."""
    down = [{dim for dim in dims if not SPREAD.fullmatch(dim)} for dims in axes]
    if (every := set().union(*down)) not in down:
        raise UserError(
            f"these results have too many different axes for one table ({', '.join(sorted(every))}): "
            "write a .nc or .npz file"
        )


def write_table(path: Path, results: Results) -> None:
    """A row for each case and draw, and a column for each channel. What lacks a dimension is repeated."""
    refuse_several_tables(results.axes[key] for key in results.arrays)
    sizes = {
        dim: size
        for key, array in sorted(results.arrays.items(), key=lambda item: -item[1].size)
        for dim, size in zip(results.axes[key], array.shape, strict=True)
    }
    down = [dim for dim in sizes if not SPREAD.fullmatch(dim)]
    count = math.prod(sizes[dim] for dim in down)
    columns = [(dim, [dim], _entries(results, dim, sizes[dim])) for dim in down]
    columns += [*_row_labels(results, down), *_columns(results)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(
            file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",", lineterminator="\n"
        )
        writer.writerow(name for name, _, _ in columns)
        step = max(1, BATCH // len(columns))
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            at = dict(zip(down, np.unravel_index(rows, [sizes[dim] for dim in down]), strict=True))
            parts = (np.broadcast_to(a[tuple(at[dim] for dim in dims)], len(rows)) for _, dims, a in columns)
            writer.writerows(zip(*(part.astype(str).tolist() for part in parts), strict=True))


def _entries(results: Results, dim: str, size: int) -> np.ndarray:
    coordinate = results.along().get(dim)
    return np.arange(size) if coordinate is None else _printed(coordinate)


def _printed(coordinate: Coordinate) -> np.ndarray:
    values = coordinate.values
    if not coordinate.calendar:
        counts = values.dtype.kind == "f" and (abs(values) < 2**53).all() and not (values % 1).any()
        return values.astype(int) if counts else values
    return np.reshape([date.isoformat() for date in coordinate.dates().flat], coordinate.values.shape)


def _row_labels(results: Results, down: list[str]) -> Iterable[tuple[str, list[str], np.ndarray]]:
    """Such as each case's date, or the name that the input gave it."""
    found = {
        one.name: (one.name, dims, _printed(one))
        for key in results.arrays
        for axes, one in results.labels.get(key, Labels()).auxiliary
        if set(dims := [results.axes[key][axis] for axis in axes]) <= set(down) and one.name not in down
    }
    return found.values()


def _columns(results: Results) -> Iterator[tuple[str, list[str], np.ndarray]]:
    for key, array in results.arrays.items():
        dims, units = list(results.axes[key]), results.labels.get(key, Labels()).units
        across = {
            axis: _entries(results, dim, array.shape[axis])
            for axis, dim in enumerate(dims)
            if SPREAD.fullmatch(dim)
        }
        for entry in np.ndindex(*map(len, across.values())):
            chosen = dict(zip(across, entry, strict=True))
            values = array[(*(chosen.get(axis, slice(None)) for axis in range(array.ndim)), ...)]
            name = "_".join([key, *(str(across[axis][i]) for axis, i in chosen.items())])
            parts = {"_real": values.real, "_imag": values.imag} if values.dtype.kind == "c" else {"": values}
            for suffix, part in parts.items():
                heading = name + suffix + (f" [{units}]" if units else "")
                yield heading, [dim for dim in dims if not SPREAD.fullmatch(dim)], part
