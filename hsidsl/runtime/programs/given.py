"""The values that --given names: numbers as typed, or a file of them."""

import math
import os
import re
from pathlib import Path

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import open_arrays, reading
from hsidsl.runtime.io.formats import OPENERS

NUMBERS = re.compile(r"[\[(\s]*[-−+]?\.?\d[-−+\d.eE,;\s\[\]()]*")


def named_file(text: str) -> Path | None:
    return None if NUMBERS.fullmatch(text) else Path(text).expanduser()


def read_given(text: str, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """The values (count, *shape), and whether they came as a list of values rather than as one."""
    path, size = named_file(text), math.prod(shape)
    if path is None:
        values = _numbers(text, "--given")
        fits = values.size == size
    elif not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long list with a typo in it)
        raise UserError(f"--given takes numbers, such as -1 or [1, 0.5], or a file; there is no file {path}")
    else:
        values = _array(path) if path.suffix.lower() in OPENERS else _table(path)
        squeezed, wanted = np.squeeze(values).shape, np.empty(shape).squeeze().shape
        fits = any(form in (wanted, (size,) * (size > 1)) for form in (squeezed, squeezed[1:]))
    if not (fits and values.size):
        form = f"has shape {shape}" if shape else "is one number"
        cure = "For several values, pass a file with one a row." if path is None else "Give one value a row."
        raise UserError(f"Y {form}, but --given has shape {values.shape}. {cure}")
    if np.iscomplexobj(values) or not np.isfinite(values).all():
        raise UserError("--given must hold finite real numbers")
    return values.astype(np.float64).reshape(-1, *shape), values.size > size


def _numbers(text: str, source: object) -> np.ndarray:
    try:
        return np.array(re.findall(r"[^\s,;\[\]()]+", text.replace("−", "-")), dtype=np.float64)
    except ValueError as error:
        raise UserError(f"{source} must hold only numbers, with no header: {error}") from None


def _table(path: Path) -> np.ndarray:
    with reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    rows = [row for line in lines if (row := _numbers(line.partition("#")[0], path)).size]
    if len({len(row) for row in rows}) > 1:
        raise UserError(f"the rows of {path} differ in length")
    return np.array(rows)


def _array(path: Path) -> np.ndarray:
    with open_arrays(path) as arrays:
        keys = [key for key in arrays if key in ("given", "Y")] or list(arrays)
        if len(keys) != 1:
            raise UserError(f"{path} holds {', '.join(arrays) or 'no array'}: name the values `given`")
        array = arrays[keys[0]]
        with reading(path):
            return np.asarray(array.read(tuple(slice(0, size) for size in array.shape)))
