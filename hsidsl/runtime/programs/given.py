"""The values that --given names: numbers as typed, or a file of them."""

import math
import os
import re
from pathlib import Path

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import open_arrays, reading
from hsidsl.runtime.io.rows import CASE
from hsidsl.runtime.io.tables import Table

NUMBERS = re.compile(r"[\[(\s]*[-−+]?\.?\d[-−+\d.eE,;\s\[\]()]*")
NAMES = ("given", "Y")
DECIMAL_COMMA = "If a comma is the decimal mark, write a point instead."


def named_file(text: str) -> Path | None:
    return None if NUMBERS.fullmatch(text) else Path(text).expanduser()


def read_given(text: str, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """The values (count, *shape), and whether they came as a list of values rather than as one."""
    path, size = named_file(text), math.prod(shape)
    if path is None:
        values, cure = _typed(text), "For several values, pass a file with one a row."
        cure = f"{DECIMAL_COMMA} {cure}" if re.search(r"\d,\d", text) else cure
        fits = values.size == size
    elif not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long list with a typo in it)
        raise UserError(f"--given takes numbers, such as -1 or [1, 0.5], or a file; there is no file {path}")
    else:
        values, cure = _stored(path, size), "Give one value a row."
        squeezed, wanted = np.squeeze(values).shape, np.empty(shape).squeeze().shape
        fits = any(form in (wanted, (size,) * (size > 1)) for form in (squeezed, squeezed[1:]))
    if not (fits and values.size):
        form = f"has shape {shape}" if shape else "is one number"
        raise UserError(f"Y {form}, but --given has shape {values.shape}. {cure}")
    if np.iscomplexobj(values) or not np.isfinite(values).all():
        raise UserError("--given must hold finite real numbers")
    return values.astype(np.float64).reshape(-1, *shape), values.size > size


def _typed(text: str) -> np.ndarray:
    if bracketed := re.search(r"\(\s*[\d.][^\s,;()]*\s*\)", text):
        raise UserError(f"--given {bracketed[0]} may be negative, as in accounts, or not. Drop the brackets")
    try:
        return np.array(re.findall(r"[^\s,;\[\]()]+", text.replace("−", "-")), dtype=np.float64)
    except ValueError as error:
        raise UserError(f"--given must hold only numbers: {error}") from None


def _stored(path: Path, size: int) -> np.ndarray:
    with open_arrays(path) as arrays, reading(path):
        named = [key for name in NAMES if "" not in arrays for key in arrays.matching(name)]
        if isinstance(arrays, Table):
            return _tabled(arrays, named, size)
        keys = named or [key for key in arrays if "@" not in key and not arrays[key].labels.descriptive]
        if len(keys := keys or list(arrays)) != 1:
            raise UserError(f"{path} holds {', '.join(arrays) or 'no array'}: name the values `given`")
        return arrays[keys[0]].whole()


def _tabled(table: Table, named: list[str], size: int) -> np.ndarray:
    # A column of times or latitudes may label the values or be among them, and Y's size tells which.
    columns = [name for name in table.columns if not CASE.fullmatch(name)]
    keys = named[:1] or (columns if len(columns) in (1, size) else table.matching("*"))
    if not keys:
        raise UserError(f"{table.where} has no column of values: name it `given`")
    values = np.column_stack([table[key].whole() for key in keys])
    if (gaps := np.isnan(values).any(1)).any():
        raise UserError(f"line {table.rows.lines[gaps][0]} of {table.where} lacks a value")
    if table.rows.names and values.shape[1] != size and values.shape != (size, 1):
        raise UserError(
            f"Y has {size} number{'s' * (size > 1)}, but {table.where} has {values.shape[1]} columns. "
            f"Name {'its own given_1, given_2 and so on' if size > 1 else 'its own `given`'}"
        )
    if size == 1 and table.rows.separator == "," and values.shape[1] == 2 and (values % 1 == 0).all():
        raise UserError(
            f"Y is one number, and line {table.rows.lines[0]} of {table.where} may hold one or two. "
            f"{DECIMAL_COMMA} Give one value a row."
        )
    return values
