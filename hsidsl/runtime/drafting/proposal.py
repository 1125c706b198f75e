"""Guessing, from shapes and names, which arrays are the fields and what their axes mean."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hsidsl.runtime.drafting.survey import Entry
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.layout import SPACE, Axes, time_axis

TIMES = re.compile(r"tt?|times?|t.coord.*|valid_time")
POSITIONS = re.compile(r"([xyz])(.coord.*)?|lat|lon|latitude|longitude")
FURNITURE = re.compile(
    r".*(_bnds|_bounds|(^|/)grid(/.*)?|coord[a-z]*)|(nav_)?(lat|lon)|(dimensions|boundary_conditions)/.*"
)
CAUSES = re.compile(r"x|a|f|k|nu|x0|u0|.*(in(put)?s?$|source|coeff|forc|init|perm|_a_).*")
FEW = 4  # an axis this short is channels


@dataclass(frozen=True)
class Guess:
    entry: Entry
    axes: Axes

    def size(self, role: str) -> int | None:
        return self.entry.shape[self.axes.index(role)] if role in self.axes else None

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(n for n, axis in zip(self.entry.shape, self.axes, strict=True) if axis in SPACE)


@dataclass(frozen=True)
class Proposal:
    sources: list[Guess]  # none means sparse readings of the targets
    targets: list[Guess]
    lagged: bool
    periodic: list[bool]


def propose(entries: list[Entry]) -> Proposal:
    fields = [
        entry
        for entry in entries
        if len(_long_axes(entry)) >= (1 if entry.copies > 2 else 2)
        and not FURNITURE.fullmatch(entry.key.lower())
        and not (len(_long_axes(entry)) == 1 and (TIMES.fullmatch(entry.name) or _is_position(entry)))
        and np.isfinite(entry.values).any()
    ]
    if not fields:
        raise UserError(
            "no array here holds many cases of a field: one needs a shape such as (cases, points)"
        )
    guesses = [Guess(entry, _axes(entry, entries)) for entry in fields]
    main = max(guesses, key=lambda guess: (math.prod(guess.grid), math.prod(guess.entry.shape)))
    main = next((found for other in guesses if (found := _as_history(main, other))), main)
    kin = [main if guess.entry is main.entry else _like(guess, main) for guess in guesses]
    family = [guess for guess in kin if guess.grid == main.grid][:8]
    cases = main.size("sample"), main.entry.copies
    family = [guess for guess in family if (guess.size("sample"), guess.entry.copies) == cases]
    timed = [guess for guess in family if guess.size("time") and guess.size("time") == main.size("time")]
    still = [guess for guess in family if not guess.size("time")]
    still.sort(key=lambda guess: not CAUSES.fullmatch(guess.entry.name))
    if main.entry.copies * (main.size("sample") or 1) * (main.size("time") or 1) < (6 if timed else 3):
        raise UserError(f"`{main.entry.key}` {main.entry.shape} seems to hold too few cases to learn from")
    parameters = _parameters(entries, main)
    periodic = [all(_wraps(guess, axis) for guess in timed + still) for axis in SPACE[: len(main.grid)]]
    several = main.size("sample") or main.entry.copies > 2
    if len(timed) == 1 and still and several:
        return Proposal(still + parameters, timed, False, periodic)
    if timed:
        return Proposal(timed + still + parameters, timed, True, periodic)
    return Proposal(still[:-1] + parameters, still[-1:], False, periodic)


def _long_axes(entry: Entry) -> list[int]:
    return [axis for axis, size in enumerate(entry.shape) if size > 1]


def _is_position(entry: Entry) -> bool:
    steps = np.diff(entry.values.real.ravel())
    return bool(POSITIONS.fullmatch(entry.name) and ((steps > 0).all() or (steps < 0).all()))


def _axes(entry: Entry, entries: list[Entry]) -> Axes:
    """Names and coordinate vectors decide where they exist; otherwise the sample comes first."""
    shape, vectors = entry.shape, [other for other in entries if len(_long_axes(other)) == 1]
    positions = Counter(math.prod(vector.shape) for vector in vectors if _is_position(vector))
    times = [math.prod(vector.shape) for vector in vectors if TIMES.fullmatch(vector.name)]
    roles: dict[int, str] = {}
    time = time_axis(entry.dims)
    if time is None and len(_long_axes(entry)) > 1:
        # PDEBench lists one time more than it stores. The first axis is the last to be suspected.
        order = [*range(1, len(shape)), 0][:: -1 if entry.grouped else 1]
        suspects = [i for extra in (0, 1) for i in order if shape[i] > 1 and shape[i] + extra in times]
        time = next((i for i in suspects if shape.count(shape[i]) > positions[shape[i]]), None)
    if time is not None and (shape[time] > 1 or entry.copies > 1):
        roles[time] = "time"
    free = [axis for axis in _long_axes(entry) if axis not in roles]
    is_space = shape.count(shape[0]) <= positions[shape[0]] or (entry.copies > 4 and shape[:1] == shape[1:2])
    is_space |= bool(entry.dims and re.fullmatch(r"[xyz]|.*(lat|lon)([gi]+tude)?", entry.dims[0].lower()))
    if len(free) > 1 and free[0] == 0 and not (entry.grouped or is_space):
        roles[free.pop(0)] = "sample"
    space = [axis for axis in free if shape[axis] > FEW or positions[shape[axis]]] or free[-1:]
    if "time" not in roles.values() and len(space) > 2:
        odd = [a for a in (space[0], space[-1]) if len({shape[b] for b in space if b != a}) == 1]
        if suspects := [a for a in odd if shape.count(shape[a]) == 1] or space[:-3]:
            roles[suspects[0]] = "time"
            space.remove(suspects[0])
    roles.update(zip(space[-3:], SPACE, strict=False))
    return tuple(roles.get(axis, "channel") for axis in range(len(shape)))


def _as_history(main: Guess, other: Guess) -> Guess | None:
    """If another array has this one's grid less one axis, that axis is time."""
    if "time" in main.axes or "time" in other.axes or main.size("sample") != other.size("sample"):
        return None
    space = [i for i, axis in enumerate(main.axes) if axis in SPACE]
    for time in (space[0], space[-1]):
        if tuple(main.entry.shape[i] for i in space if i != time) == other.grid:
            roles = dict(zip([i for i in space if i != time], SPACE, strict=False)) | {time: "time"}
            return Guess(main.entry, tuple(roles.get(i, axis) for i, axis in enumerate(main.axes)))
    return None


def _like(guess: Guess, main: Guess) -> Guess:
    return Guess(guess.entry, main.axes) if guess.entry.shape == main.entry.shape else guess


def _parameters(entries: list[Entry], main: Guess) -> list[Guess]:
    """Real numbers, one for each sample. Whole numbers are likelier to be labels or seeds."""
    found = []
    for entry in entries:
        real = entry.dtype.kind == "f" and np.isfinite(entry.values).all()
        coordinate = TIMES.fullmatch(entry.name) or _is_position(entry) or entry.dims == (entry.key,)
        if real and not coordinate and entry.copies == main.entry.copies:
            if [entry.shape[axis] for axis in _long_axes(entry)] == [main.size("sample")]:
                found.append(Guess(entry, ("sample",)))
            elif entry.copies > 2 and not _long_axes(entry):
                found.append(Guess(entry, ()))
    return found[:8]


def _wraps(guess: Guess, axis: str) -> bool:
    """Whether the values are as smooth across the join of the two ends as they are beside it."""
    values = np.moveaxis(guess.entry.values, guess.axes.index(axis), 0)
    if len(values) != guess.size(axis) or len(values) < 8:
        return False
    joined = np.concatenate([values[-4:], values[:4]]).reshape(8, -1)
    joined = joined[:, np.isfinite(joined).all(0)].astype(complex)
    if not joined.size:
        return False
    slopes, bends = (abs(np.diff(joined, order, axis=0)).mean(1) for order in (1, 2))
    level = slopes[[1, 2, 4, 5]].mean() / 2 <= slopes[3] <= 1.5 * slopes[[1, 2, 4, 5]].max()
    return bool(level and bends[2:4].mean() <= 1.5 * bends[[0, 1, 4, 5]].max())
