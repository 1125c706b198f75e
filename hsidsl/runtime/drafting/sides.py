"""Each side of the space: whether it is periodic, and where its points lie."""

from dataclasses import dataclass, replace

import numpy as np

from hsidsl.runtime.drafting.axes import Guess, is_position, role_of
from hsidsl.runtime.drafting.survey import Entry
from hsidsl.runtime.fields.coordinates import is_even


@dataclass(frozen=True)
class Side:
    size: int
    periodic: bool
    reason: str  # a clause, or empty
    repeats: bool = False  # the data have one more point, which is the first again
    points: str | None = None  # where a box's points lie, if its coordinate shows that
    uneven: bool = False
    role: str | None = None  # of its coordinate
    placed: bool = True  # the file ties that coordinate to this axis


def is_sphere(sides: list[Side]) -> bool:
    roles = [side.role for side in sides]
    return (
        roles == ["latitude", "longitude"] and sides[1].periodic and not sides[1].uneven and sides[0].size > 2
    )


def side_of(fields: list[Guess], axis: str, entries: list[Entry]) -> Side:
    main, at = fields[0].entry, fields[0].axes.index(axis)
    vectors = sum(
        len(one.long_axes) == 1 and is_position(one) and main.shape[at] in one.shape for one in entries
    )
    placed = at in main.labels.axes or vectors >= main.shape.count(main.shape[at])
    role = main.labels.axes[at].role if at in main.labels.axes else None
    return replace(_side_of(fields, axis, entries), role=role, placed=placed)


def _side_of(fields: list[Guess], axis: str, entries: list[Entry]) -> Side:
    main, at = fields[0].entry, fields[0].axes.index(axis)
    size, role, places = main.shape[at], role_of(main, at), _places(main, at, entries)
    if role == "longitude" and places is not None:
        places = np.unwrap(places, period=360)
        cells = 360 * (size - 1) / abs(places[-1] - places[0])
        if abs(cells - size + 1) < 0.1:
            return Side(size - 1, True, "it goes round the globe", True, uneven=not is_even(places))
        whole = abs(cells - size) < 0.5
        reason = "it goes round the globe" if whole else "it spans part of the globe"
        return Side(size, whole, reason, uneven=not is_even(places))
    uneven = places is not None and not is_even(places)
    if role == "latitude" or (role == "Z" and at in main.labels.axes and main.labels.axes[at].name != "z"):
        return Side(
            size, False, "it is a latitude" if role == "latitude" else "it is vertical", uneven=uneven
        )
    points = None if places is None or uneven else _points(places)
    lines = [np.moveaxis(guess.entry.values, guess.axes.index(axis), 0) for guess in fields]
    whole = size >= 8 and all(len(line) == size for line in lines)
    if whole and size > 8 and all(map(_repeats, lines)):
        return Side(size - 1, True, "its ends join smoothly", True)
    if whole and all(_joins(line, kinked=points == "left") and not _is_held(line, points) for line in lines):
        return Side(size, True, "its ends join smoothly")
    return Side(size, False, "", points=points, uneven=uneven)


def _places(entry: Entry, at: int, entries: list[Entry]) -> np.ndarray | None:
    """The axis's coordinate, or the positions that all vectors of its length agree on."""
    if (coordinate := entry.labels.axes.get(at)) and not coordinate.is_text:
        return coordinate.values.astype(float) if np.isfinite(coordinate.values).all() else None
    vectors = [one for one in entries if len(one.long_axes) == 1 and is_position(one)]
    found = [one.values.real.ravel() for one in vectors if one.values.size == entry.shape[at]]
    return found[0].astype(float) if found and all(np.allclose(one, found[0]) for one in found) else None


def _points(places: np.ndarray) -> str | None:
    """People choose round lengths, so the one that is round shows whether the far end is included."""
    step = abs(places[-1] - places[0]) / (len(places) - 1)
    closed, open_ = (_is_round(cells * step) for cells in (len(places) - 1, len(places)))
    if closed == open_:
        return None
    return "nodes" if closed else "left" if _is_round(places.min()) else "centres"


def _is_round(length: float) -> bool:
    return any(np.isclose(one, float(f"{one:.1g}"), rtol=1e-5, atol=1e-9) for one in (length, length / np.pi))


def _repeats(line: np.ndarray) -> bool:
    """Ends that are both held at one value are equal too, but their slopes do not match."""
    ends = line[[0, 1, -2, -1]].reshape(4, -1)
    first, second, before, last = ends[:, np.isfinite(ends).all(0)].astype(complex)
    if not first.size:
        return False
    slope = abs(first - second).mean()
    held = first.std() <= 1e-4 * second.std() and abs(second - first - last + before).mean() > slope / 2
    return bool(abs(first - last).mean() < 1e-3 * slope and not held and _joins(line[:-1]))


def _joins(line: np.ndarray, kinked: bool = False) -> bool:
    """Whether the values are as smooth across the join of the two ends as they are beside it."""
    joined = np.concatenate([line[-4:], line[:4]]).reshape(8, -1)
    joined = joined[:, np.isfinite(joined).all(0)].astype(complex)
    if not joined.size:
        return False
    slopes, bends = (abs(np.diff(joined, order, axis=0)).mean(1) for order in (1, 2))
    level = 0 < slopes[[1, 2, 4, 5]].mean() / 2 <= slopes[3] <= 1.5 * slopes[[1, 2, 4, 5]].max()
    # A coordinate that leaves out its far end is a sign of its own, so the values need only be continuous.
    return bool(level and (kinked or bends[2:4].mean() <= 1.5 * bends[[0, 1, 4, 5]].max()))


def _is_held(line: np.ndarray, points: str | None) -> bool:
    """Whether the values vary far less at both ends than just inside them, as a boundary condition has it."""
    near = line[[0, -1, 3, -4]].reshape(4, -1)
    near = near[:, np.isfinite(near).all(0)]
    if points == "left":  # The first point is then on the boundary itself.
        return bool(near[0].std() <= 1e-4 * near[2].std())
    return bool((near[:2].std(1) < 0.5 * near[2:].std(1)).all())
