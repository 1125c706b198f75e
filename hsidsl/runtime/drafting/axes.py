"""What an array's axes are: by their labels where it has them, and otherwise by shapes and values."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hsidsl.runtime.drafting.survey import Entry
from hsidsl.runtime.fields.coordinates import is_even
from hsidsl.runtime.fields.layout import SPACE, Axes, time_axis
from hsidsl.runtime.fields.records import POSITIONS
from hsidsl.runtime.io.conventions import role_by_name
from hsidsl.runtime.io.rows import CASE

TIMES = re.compile(r"tt?|times?|t.coord.*|valid_time")
CHANNELS = re.compile(r"(channel|component|variable|feature|parameter|summary|summarie|band|statistic)s?")
FEW = 4  # an axis this short is channels
SHORTEST_LINE, LONGEST_VECTOR = 8, 64  # between these, a lone axis is space if the values are smooth along it


@dataclass(frozen=True)
class Guess:
    entry: Entry
    axes: Axes

    def size(self, role: str) -> int | None:
        return self.entry.shape[self.axes.index(role)] if role in self.axes else None

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.entry.shape[self.axes.index(axis)] for axis in SPACE if axis in self.axes)

    @property
    def timed(self) -> bool:
        return "time" in self.axes or self.entry.snapshots

    @property
    def cases(self) -> tuple[int | None, int]:
        return self.size("sample"), self.entry.copies


def guess_axes(entry: Entry, entries: list[Entry]) -> Guess:
    shape, roles = entry.shape, _labelled(entry)
    vectors = [other for other in entries if len(other.long_axes) == 1]
    positions = Counter(math.prod(vector.shape) for vector in vectors if is_position(vector))
    if "time" not in roles.values() and len(entry.long_axes) > 1 and not entry.tabular:
        times = [math.prod(vector.shape) for vector in vectors if TIMES.fullmatch(vector.name)]
        # PDEBench lists one time more than it stores. The first axis is the last to be suspected.
        order = [i for i in [*range(1, len(shape)), 0][:: -1 if entry.grouped else 1] if i not in roles]
        suspects = [i for extra in (0, 1) for i in order if shape[i] > 1 and shape[i] + extra in times]
        roles |= dict.fromkeys(
            [i for i in suspects if shape.count(shape[i]) > positions[shape[i]]][:1], "time"
        )
    free = [axis for axis in entry.long_axes if axis not in roles]
    if free[:1] == [0] and "sample" not in roles.values() and _starts_with_cases(entry, roles, positions):
        roles[free.pop(0)] = "sample"
    labelled = [axis for axis, role in roles.items() if role == "space"]
    space = [axis for axis in free if shape[axis] > FEW or positions[shape[axis]]] or free[-1:] * (
        not labelled
    )
    if "time" not in roles.values() and len(space) > 2:
        odd = [a for a in (space[0], space[-1]) if len({shape[b] for b in space if b != a}) == 1]
        if suspects := [a for a in odd if shape.count(shape[a]) == 1] or space[:-3]:
            roles[suspects[0]] = "time"
            space.remove(suspects[0])
    if len(space) == 1 and not (labelled or positions[shape[space[0]]] or _is_line(entry, space[0], entries)):
        space = []
    space = sorted((space + labelled)[-3:])
    if [role_of(entry, axis) for axis in space] == ["longitude", "latitude"] and _goes_round(entry, space[0]):
        space.reverse()  # A sphere has its latitudes first.
    roles = {axis: role for axis, role in roles.items() if role != "space"} | dict(
        zip(space, SPACE, strict=False)
    )
    return Guess(entry, tuple(roles.get(axis, "channel") for axis in range(len(shape))))


def like(guess: Guess, main: Guess) -> Guess:
    """With the axes of the main field, as far as their names or its shape show them to be the same."""
    entry, dims = guess.entry, main.entry.dims
    if entry.dims and dims and not entry.tabular:
        known = dict(zip(dims, main.axes, strict=True))
        if {dim for dim in dims if known[dim] in SPACE} <= set(entry.dims) and len(known) == len(dims):
            others = ["channel" if role in SPACE or role in main.axes else role for role in guess.axes]
            return Guess(
                entry, tuple(known.get(dim, role) for dim, role in zip(entry.dims, others, strict=True))
            )
    return Guess(entry, main.axes) if entry.shape == main.entry.shape else guess


def as_history(main: Guess, other: Guess) -> Guess | None:
    """If another array has this one's grid less one axis, that axis is time."""
    if "time" in main.axes or "time" in other.axes or main.cases != other.cases or not other.grid:
        return None
    space = [i for i, axis in enumerate(main.axes) if axis in SPACE]
    for time in (axis for axis in (space[0], space[-1]) if axis not in _labelled(main.entry)):
        if tuple(main.entry.shape[i] for i in space if i != time) == other.grid:
            roles = dict(zip([i for i in space if i != time], SPACE, strict=False)) | {time: "time"}
            return Guess(main.entry, tuple(roles.get(i, axis) for i, axis in enumerate(main.axes)))
    return None


def is_position(entry: Entry) -> bool:
    steps = np.diff(entry.values.real.ravel())
    return bool(
        POSITIONS.fullmatch(entry.name) and ((steps > 0).all() or (steps < 0).all()) and not entry.tabular
    )


def role_of(entry: Entry, axis: int) -> str | None:
    """In the terms of CF: by the axis's coordinate, or else by its name."""
    coordinate = entry.labels.axes.get(axis)
    return (coordinate and coordinate.role) or (role_by_name(entry.dims[axis]) if entry.dims else None)


def _goes_round(entry: Entry, axis: int) -> bool:
    one = entry.labels.axes.get(axis)
    if one is None or one.is_text:
        return False
    return bool(np.ptp(np.unwrap(one.values, period=360)) * (1 + 1.5 / len(one.values)) > 360)


def _labelled(entry: Entry) -> dict[int, str]:
    """The axes that the labels settle. Those of space are not yet told apart."""
    if entry.tabular:
        return {0: "time" if role_of(entry, 0) == "T" else "sample"}
    placed = [axes for axes, one in entry.labels.auxiliary if one.role in ("latitude", "longitude")]
    roles: dict[int, str] = {}
    for axis, size in enumerate(entry.shape):
        role, coordinate = role_of(entry, axis), entry.labels.axes.get(axis)
        name = entry.dims[axis].lower() if entry.dims else ""
        if role == "T" or (role is None and axis == time_axis(entry.dims)):
            found = "time" if size > 1 or entry.copies > 1 else "channel"
        elif size == 1 or CHANNELS.fullmatch(name):
            found = "channel"
        elif role == "member" or CASE.fullmatch(name.removesuffix("s")):
            found = "sample"
        elif (axis,) in placed or (coordinate and coordinate.is_text and axis):
            found = "channel"  # Stations and the cells of a mesh are in no order.
        elif role == "Z":
            # Levels are channels, unless they are evenly spaced or make a section.
            few = size <= FEW or (len(entry.long_axes) > 3 and coordinate and not is_even(coordinate.values))
            found = "channel" if few else "space"
        elif role or any(axis in axes for axes in placed) or re.fullmatch(r".*(lat|lon)([gi]+tude)?", name):
            found = "space"
        else:
            continue
        roles[axis] = "channel" if found in ("time", "sample") and found in roles.values() else found
    return roles


def _starts_with_cases(entry: Entry, roles: dict[int, str], positions: Counter[int]) -> bool:
    shape = entry.shape
    if entry.grouped or entry.snapshots or shape.count(shape[0]) <= positions[shape[0]]:
        return False
    if len(entry.long_axes) - ("time" in roles.values()) == 1:
        return entry.copies <= 2 and "time" not in roles.values()
    return not (entry.copies > 4 and shape[:1] == shape[1:2])


def _is_line(entry: Entry, axis: int, entries: list[Entry]) -> bool:
    """Whether a lone axis is one of space. White noise is, if a smooth field has the same shape."""
    size, coordinate = entry.shape[axis], entry.labels.axes.get(axis)
    if size > LONGEST_VECTOR or (coordinate and coordinate.values.dtype.kind == "f"):
        return True
    return size >= SHORTEST_LINE and any(
        _is_smooth(other.values, at)
        for other in entries
        for at in other.long_axes
        if other.shape[at] == size
        and (at == axis or at == len(other.shape) - 1)
        and not other.labels.descriptive
    )


def _is_smooth(values: np.ndarray, axis: int) -> bool:
    """Neighbours are alike, and have the same scale. Summaries are seldom both."""
    lines = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
    lines = lines[np.isfinite(lines).all(1)]
    if not len(lines):
        return False
    lines = lines - lines.mean(0 if len(lines) > 3 else 1, keepdims=True)
    return bool((abs(np.diff(lines)) ** 2).mean() < (abs(lines) ** 2).mean())
