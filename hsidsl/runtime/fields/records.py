"""Finding a key's arrays: in each file of a glob, each group of a file, or each shard of a problem."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from hsidsl.runtime import problems
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.numbering import natural_order, order_of
from hsidsl.runtime.fields.settings import Problem
from hsidsl.runtime.io import Array, Coordinate, Labels, in_memory, open_arrays, reading
from hsidsl.runtime.io.contents import Contents, key_pattern
from hsidsl.runtime.io.formats import KEYLESS, data_among
from hsidsl.runtime.io.zarr_stores import is_store

Source = tuple[Path, ...] | Problem | Mapping[str, Any]
Named = TypeVar("Named", str, Path)
POSITIONS = re.compile(r"([xyz])(.coord.*)?|lat|lon|latitude|longitude")


@dataclass(frozen=True)
class Record:
    """One array of a field. It can be read until the next record is asked for."""

    name: str  # for messages
    array: Array
    grouped: bool = False  # it is one sample, in a group of its own
    alone: bool = False  # it is the field's only record
    origin: str = ""  # its file's name, or its key if it is grouped
    neighbours: Callable[[], list[str]] = list  # the keys of the fields in its file
    positions: Callable[[], list[Coordinate]] = list  # its file's vectors that are named as coordinates are

    @property
    def labels(self) -> Labels:
        return self.array.labels


def find_files(pattern: Path) -> tuple[Path, ...]:
    """In natural order, so that `run_10` follows `run_9`."""
    try:
        return _find_files(pattern)
    except OSError as error:
        raise UserError(f"cannot open {pattern}: {error.strerror}") from error


def _find_files(pattern: Path) -> tuple[Path, ...]:
    if ".." in pattern.parts[:-1]:  # as generated programs' paths are, which would clutter every message
        pattern = pattern.parent.resolve() / pattern.name
    if pattern.is_file() or is_store(pattern):
        return (pattern,)
    root = next((folder for folder in (pattern, *pattern.parents) if folder.is_dir()), Path())
    glob = "*" if root == pattern else str(pattern.relative_to(root))
    found = root.glob(re.sub(r"\*\*(?=[^/])", "*", glob))
    files = data_among(found)
    if not files:
        near = difflib.get_close_matches(pattern.name, [f.name for f in root.glob("*")], n=1)
        hint = f"; did you mean {root / near[0]}?" if near else ""
        raise UserError(f"there is no data file at {pattern}{hint}")
    return tuple(sorted(files, key=natural_order))


def records(source: Source, key: str, labelled: bool = True, literal: bool = False) -> Iterator[Record]:
    """In the order of the numbers in their names. Unless `labelled`, as counts, and with no label read."""
    if isinstance(source, Problem):
        for shard in problems.shards(source.name, source.samples, source.seed, source.size, keys=[key]):
            yield Record(f"`{key}` of {source.name}", in_memory(shard)[key])
    elif isinstance(source, Mapping):
        with reading("the given arrays"):
            arrays = in_memory(source)
        yield from _matches(arrays, key, "the given arrays", True, labelled)
    else:
        for path in _ordered(source, labelled):
            with open_arrays(path, literal) as arrays:
                if "" in arrays:
                    yield Record(str(path), arrays[""], alone=len(source) == 1, origin=path.name)
                else:
                    yield from _matches(arrays, key, str(path), len(source) == 1, labelled)


def _ordered(items: Sequence[Named], labelled: bool) -> Sequence[Named]:
    return [items[index] for index in order_of(list(map(str, items)))] if labelled else items


def files_of(files: tuple[Path, ...], key: str) -> tuple[Path, ...]:
    """A lone array has no key, so its file's name serves: `u` picks u.npy, and `u_*` a series."""
    pattern = key_pattern(key)
    return tuple(f for f in files if f.suffix.lower() in KEYLESS and pattern.fullmatch(f.stem)) or files


def _matches(arrays: Contents, key: str, where: str, only_file: bool, labelled: bool) -> Iterator[Record]:
    keys = sorted(arrays.matching(key), key=natural_order)
    if not keys:
        raise unknown_key(key, where, arrays)
    grouped = "*" in key and keys != [key]

    def neighbours() -> list[str]:
        return [name for name, array in arrays.items() if "@" not in name and not array.labels.descriptive]

    def positions() -> list[Coordinate]:
        named = {
            name: arrays[name] for name in arrays if POSITIONS.fullmatch(name.rpartition("/")[2].lower())
        }
        vectors = {name: one for name, one in named.items() if sum(size > 1 for size in one.shape) == 1}
        return [Coordinate(name, one.whole().real.ravel()) for name, one in vectors.items() if name != key]

    for name in _ordered(keys, labelled):
        array = arrays[name] if labelled else replace(arrays[name], describe=Labels)
        yield Record(
            f"`{name}` in {where}",
            array,
            grouped,
            only_file and not grouped,
            name if grouped else Path(where).name,
            neighbours,
            positions,
        )


def grouped_keys(keys: Iterable[str]) -> dict[str, list[str]]:
    """Keys that differ only in the number of their group, gathered under a pattern that matches them."""
    groups: dict[str, list[str]] = {}
    for key in sorted(keys, key=natural_order):
        groups.setdefault(re.sub(r"[0-9]+(?=[/@]|$)", "*", key), []).append(key)
    gathered = {}
    for pattern, members in groups.items():
        gathered.update({pattern: members} if len(members) > 4 else {key: [key] for key in members})
    return gathered


def unknown_key(key: str, where: str, arrays: Mapping[str, Array | None]) -> UserError:
    known = {name: arrays[members[0]] for name, members in grouped_keys(arrays).items()}
    listed = [f"`{name}`" + (f" {array.shape}" if array else "") for name, array in known.items()]
    near = [name for name in known if name.lower().split("/")[-1] == key.lower()]
    if f"{key}/0" in arrays and f"{key}/1" in arrays:
        shapes = {array.shape for name, array in arrays.items() if array and name.startswith(f"{key}/")}
        ragged = f" whose shapes differ, from {min(shapes)} to {max(shapes)}" * (len(shapes) > 1)
        return UserError(f"`{key}` in {where} is a list of arrays{ragged}. `{key}/*` takes each as a case")
    near = near or difflib.get_close_matches(key, known, n=1)
    return UserError(
        f"there is no numeric array `{key}` in {where}. It has {', '.join(listed[:40]) or 'none'}"
        + (f" and {len(listed) - 40} more" if len(listed) > 40 else "")
        + (f". Did you mean `{near[0]}`?" if near else "")
    )
