"""The arrays that a user gives for a bridge's conditions, from a file or from memory."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hsidsl.runtime.console import note
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.records import find_files
from hsidsl.runtime.inference.readings.arranging import Labelled
from hsidsl.runtime.io import Coordinate, in_memory, open_arrays, reading
from hsidsl.runtime.io.contents import Contents
from hsidsl.runtime.io.conventions import role_by_name
from hsidsl.runtime.io.frames import with_index
from hsidsl.runtime.io.tables import Table

NUMBER = re.compile(r"\d\]?$")  # that ends the name of one of a table's columns
Found = tuple[list[str], dict[str, Labelled]]  # the conditions that are meant, and the arrays that they have


def keys_of(names: list[str]) -> list[str]:
    return [key for name in names for key in (name, f"{name}_noise")]


def opened(given: Any, names: list[str], known: list[str], cases: Coordinate | None) -> Found:
    """With no `names`, those of the `known` conditions that it holds. `cases` has the input's labels."""
    if isinstance(given, dict):
        names = names or [key for key in given if key in known or key not in keys_of(list(given))[1::2]]
    if not known:
        raise UserError("the spec has no condition. Add one and compile it again: the run needs no training")
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"the spec has no condition `{unknown[0]}`. It has {', '.join(known)}")
    if isinstance(given, str | PathLike):
        path, *others = find_files(Path(given).expanduser())
        if others:
            raise UserError(f"{given} names {len(others) + 1:,} files, and the readings must be in one")
        with open_arrays(path) as contents, reading(path):
            return _chosen(contents, names, known, cases)
    if given is not None and not isinstance(given, Mapping):
        raise UserError(f'`given` holds the readings by their condition, as in {{"{known[0]}": values}}')
    arrays = {key: _numbers(key, x) for key, x in (given or {}).items() if x is not None}
    with reading("the given readings"):
        contents = in_memory(arrays)
        if wordy := [key for key in keys_of(names) if key in arrays and not contents.matching(key)]:
            raise _not_numbers(wordy[0])
        return _chosen(contents, names, known, cases)


def _numbers(key: str, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return with_index(value)
    try:
        return np.asarray(value, complex if np.iscomplexobj(value) else float)  # None becomes NaN.
    except (TypeError, ValueError, RuntimeError):
        raise _not_numbers(key) from None


def _not_numbers(key: str) -> UserError:
    return UserError(
        f"`{key}` must be an array of numbers, with rows of one length. NaN marks what was not read"
    )


def _chosen(contents: Contents, names: list[str], known: list[str], cases: Coordinate | None) -> Found:
    if list(contents) == [""]:  # a file of one array, with no name
        if len(names or known) > 1:
            raise UserError(
                f"{contents.where} holds one array with no name: say with one --condition whose it is"
            )
        (name,) = names or known
        return [name], {name: _labelled(contents, "", name, cases)}
    held = [name for name in known if contents.matching(name)]
    if not (names or held):
        raise UserError(f"{contents.where} holds no array with a condition's name: {', '.join(known)}")
    if unused := [name for name in held if name not in (names or held)]:
        note(f"{contents.where} also holds `{'`, `'.join(unused)}`, which no --condition asks for")
    arrays = {}
    for key in keys_of(names or held):
        if found := contents.matching(key):
            arrays[key] = _labelled(contents, found[0], key, cases)
    stems = tuple(f"{name}_" for name in names or held if f"{name}_noise" not in arrays)
    others = [key for key in contents if key.startswith(stems) and not NUMBER.search(key)]
    if others := [key for key in others if key not in keys_of(known)]:
        note(f"`{others[0]}` among the readings is not used. A condition's noise is `NAME_noise`")
    return names or held, arrays


def _labelled(contents: Contents, key: str, name: str, cases: Coordinate | None) -> Labelled:
    values, labels = (array := contents[key]).whole(), array.labels
    if np.iscomplexobj(values):
        raise UserError(
            f"`{name}` is complex, and Y is real: give the real and imaginary parts along a last axis"
        )
    if not values.size:
        raise UserError(f"`{name}` has shape {values.shape}, which holds no reading")
    if isinstance(contents, Table):
        # A long table repeats its cases, times and places, so they are no axis's own.
        columns = [one for one in contents.variables if one != name and _may_stamp(one, cases)]
        labels = replace(labels, auxiliary=tuple(((0,), contents.coordinate(one)) for one in columns))
    return Labelled(name, np.array(values, np.float64), array.dims, labels)


def _may_stamp(column: str, cases: Coordinate | None) -> bool:
    return role_by_name(column) not in (None, "member") or bool(
        cases and cases.name.lower() == column.lower()
    )
