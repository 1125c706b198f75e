"""CSV and its kin: a column is an array, and several columns together are one."""

import functools
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import cells
from hsidsl.runtime.io.arrays import Array
from hsidsl.runtime.io.contents import Contents, key_pattern
from hsidsl.runtime.io.conventions import interpret, role_by_name
from hsidsl.runtime.io.dates import as_seconds
from hsidsl.runtime.io.labels import DATE_UNITS, Coordinate, Labels
from hsidsl.runtime.io.rows import CASE, Rows, read_rows
from hsidsl.runtime.io.variables import Variable, Variables, unreadable

WITH_UNITS = re.compile(r"(.+?)\s*\[(.*\D.*|1(?<=\s\[1))\]|(.+?)\s+\((.+)\)")
NUMBERED = re.compile(r"(.+?)[ _.]?\[?(\d+(?:\.\d+)?)\]?")


class Table(Contents):
    """A key may also name several columns: `u_*`, or `u` for u_1, u_2 and so on, or `*` for all."""

    def __init__(self, path: Path) -> None:
        status = path.stat()
        self.rows = _rows(path.resolve(), path, status.st_mtime_ns, status.st_size)
        self.where = path
        self.variables = self._variables()
        contents = interpret(self.variables, path)
        self.update(contents)
        self.faults, self.aliases = contents.faults, {}
        self.columns = list(contents)  # the numeric ones, in the file's order

    def matching(self, key: str) -> list[str]:
        named = WITH_UNITS.fullmatch(key)
        name = (named[1] or named[3]) if named and key not in self.variables else key
        if name in self.variables:
            members = [name]
        elif key == "*":
            members = [one for one in self.columns if not self[one].labels.descriptive]
        else:
            members = self._members(name)
        for member in members:
            if member not in self:
                raise self._refusal(member)
        if members:
            self[key] = self[name] if members == [name] else self._joined(members)
        return [key] if members else []

    def families(self) -> dict[str, list[str]]:
        """The columns that differ only in a number, by the name that they share."""
        stems = Counter(found[1] for name in self.variables if (found := NUMBERED.fullmatch(name)))
        return {
            stem: self._members(stem) for stem, n in stems.items() if n > 1 and stem not in self.variables
        }

    def column(self, name: str) -> np.ndarray:
        """Its numbers, or its text."""
        if name in self.faults:
            raise self._refusal(name)
        return self.variables[name].read((slice(None),))

    def coordinate(self, name: str) -> Coordinate:
        """A column as the labels of the rows."""
        values, units = self.column(name), self.variables[name].text("units")
        if dated := as_seconds(values, units, None):
            return Coordinate(name, dated[0], DATE_UNITS, "T", dated[1])
        return Coordinate(name, values, units, None if values.dtype.kind == "U" else role_by_name(name))

    def _members(self, key: str) -> list[str]:
        """In the order of their numbers if they all have one, and otherwise in the file's."""
        numbered = {name: found for name in self.variables if (found := NUMBERED.fullmatch(name))}
        members = list(filter(key_pattern(key).fullmatch, self.variables))
        members = members or [name for name, found in numbered.items() if found[1] == key]
        if all(name in numbered for name in members) and len({numbered[name][1] for name in members}) == 1:
            members.sort(key=lambda name: float(numbered[name][2]))
        return members

    def _refusal(self, name: str) -> UserError:
        if name in self.faults:
            return UserError(f"`{name}` in {self.where} {self.faults[name]}")
        found = self.column(name).tolist()
        row = next((i for i, one in enumerate(map(str, found)) if not cells.is_number(one) and one), 0)
        return UserError(
            f"column `{name}` of {self.where} holds text and not numbers, such as `{found[row]}` on line "
            f"{self.rows.lines[row]}"
        )

    def _across(self, members: list[str]) -> Coordinate | None:
        """Their names or their numbers, unless those only count them."""
        found = [one for name in members if (one := NUMBERED.fullmatch(name))]
        if len(found) < len(members) or len({one[1] for one in found}) > 1:
            return Coordinate("column", np.array(members))
        numbers = np.array([float(one[2]) for one in found])
        counting = np.diff(numbers) == 1
        if len(members) >= 8 and 0.8 < counting.mean() < 1:
            raise UserError(
                f"{self.where} has no column between `{members[counting.argmin()]}` and "
                f"`{members[counting.argmin() + 1]}`. If its values are missing, add it with empty cells"
            )
        return None if counting.all() and numbers[0] in (0, 1) else Coordinate("column", numbers)

    def _joined(self, members: list[str]) -> Array:
        parts, across = [self[name] for name in members], self._across(members)

        def describe() -> Labels:
            labels = parts[0].labels
            units = tuple(part.labels.units for part in parts)
            if len(set(units)) > 1:
                labels = replace(labels, units=None, column_units=units)
            axes = {**labels.axes, **({1: across} if across else {})}
            return replace(labels, axes=axes, descriptive=False)

        def read(index: tuple[slice, ...]) -> np.ndarray:
            return np.stack([part.read(index[:1]) for part in parts[index[1]]], 1)

        dims = parts[0].dims and (*parts[0].dims, "column")
        return Array((len(self.rows.lines), len(parts)), read, dims=dims, describe=describe)

    def _variables(self) -> Variables:
        rows, count = self.rows, len(self.rows.lines)
        if rows.names is None:
            kept = [i for i, column in enumerate(rows.columns) if (column != b"").any()]
            whole = functools.cache(lambda: np.stack([self._numbers(i) for i in kept], 1))
            return {"": Variable((count, len(kept)), np.dtype(float), lambda index: whole()[index])}
        dim = next(
            (
                n
                for n, c in zip(rows.names, rows.columns, strict=True)
                if CASE.fullmatch(n) and len(set(c)) == count
            ),
            "row",
        )
        variables: Variables = {}
        for i, heading in enumerate(rows.names):
            found = WITH_UNITS.fullmatch(heading)
            name, units = (found[1] or found[3], found[2] or found[4]) if found else (heading, rows.units[i])
            if name in variables:
                variables[name] = unreadable("names several columns. Give each a name of its own")
            elif name and not re.fullmatch(r"Unnamed: \d+", name):  # Such a column numbers the rows.
                variables[name] = self._variable(i, name, units, dim)
        return variables

    def _variable(self, i: int, name: str, units: str, dim: str) -> Variable:
        numeric, timed = self.rows.numeric[i], role_by_name(name) == "T"

        @functools.cache
        def values() -> np.ndarray:
            if numeric:
                return self._numbers(i)
            words = cells.texts(self.rows.columns[i])
            try:
                dates = cells.dates(words) if timed else None
            except cells.Unclear as error:
                raise self._unclear(i, error) from None
            return np.array(words) if dates is None else dates

        # Numbers under a name such as `t` or `lat` may be a parameter, so they label rows only if in order.
        dims = None if numeric and role_by_name(name) else (dim,)
        shape, dtype = (len(self.rows.lines),), np.dtype(float if numeric else str)
        return Variable(shape, dtype, lambda index: values()[index], {"units": units}, dims)

    def _numbers(self, i: int) -> np.ndarray:
        try:
            return cells.numbers(self.rows.columns[i], lambda: self._mark)
        except cells.Unclear as error:
            raise self._unclear(i, error) from None

    @functools.cached_property
    def _mark(self) -> str | None:
        rows = self.rows
        numeric = [column for column, kind in zip(rows.columns, rows.numeric, strict=True) if kind]
        marks = set().union(*map(cells.marks_in, numeric))
        # Semicolons separate cells where the comma is the decimal mark, so there 1.234 may be a thousand.
        unsaid = rows.separator == ";" or any((np.char.find(one, b",") >= 0).any() for one in numeric)
        return marks.pop() if len(marks) == 1 else None if marks or unsaid else "."

    def _unclear(self, i: int, error: cells.Unclear) -> UserError:
        column = f"`{self.rows.names[i]}`" if self.rows.names else i + 1
        cell, line = self.rows.columns[i][error.row].decode(errors="replace"), self.rows.lines[error.row]
        return UserError(f"`{cell}` in column {column} on line {line} of {self.where} {error}")


@functools.lru_cache(1)
def _rows(resolved: Path, path: Path, modified: int, size: int) -> Rows:
    """Each field opens the file again, and splitting it is the slow part."""
    return read_rows(path)
