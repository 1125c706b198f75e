"""Grids whose latitudes and longitudes vary along both axes. They are recognised by their corners."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.layout import SPACE, Selection
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.io import Coordinate


def coordinates(record: Record, selection: Selection) -> list[Coordinate]:
    """At the selected points, with an axis for each of the space's, of size 1 where they do not vary."""
    found = []
    for axes, coordinate in record.labels.auxiliary:
        roles = [selection.axes[at] for at in axes]
        if coordinate.role in ("longitude", "latitude") and len(axes) > 1 and set(roles) <= set(SPACE):
            values = coordinate.values[np.ix_(*(selection.ranges[at] for at in axes))]
            shape = [selection.size(role) if role in roles else 1 for role in SPACE[: selection.ndim]]
            found.append(replace(coordinate, values=values.transpose(np.argsort(roles)).reshape(shape)))
    return found


def places(record: Record, selection: Selection) -> dict[str | None, np.ndarray]:
    """Each kind of coordinate, as a block of one frame."""
    return {
        one.role: np.broadcast_to(one.values.astype(float), selection.grid)[None, ..., None]
        for one in coordinates(record, selection)
    }


def corners(record: Record, selection: Selection) -> tuple[Coordinate, ...]:
    return tuple(replace(one, values=_at_corners(one.values)) for one in coordinates(record, selection))


def reversed_axes(
    trained: Sequence[Coordinate], given: Mapping[str | None, np.ndarray], free: Sequence[int]
) -> tuple[int, ...]:
    """Which of the `free` axes must be reversed for the corners to be the trained ones, within a cell."""

    def agrees(known: Coordinate, axes: tuple[int, ...]) -> bool:
        values = np.flip(given[known.role][0, ..., 0], axes)
        cell = sum(
            np.nanmedian(_apart(np.diff(values, axis=at))) for at, n in enumerate(values.shape) if n > 1
        )
        return not (_apart(_at_corners(values) - known.values) > cell / 2).any()

    shared = [known for known in trained if known.role in given]
    for count in range(len(free) + 1):
        for axes in itertools.combinations(free, count):
            if all(agrees(known, axes) for known in shared):
                return axes
    known = next(known for known in shared if not agrees(known, ()))
    old, new = (
        ", ".join(f"{value:.5g}" for value in values.flat)
        for values in (known.values, _at_corners(given[known.role][0, ..., 0]))
    )
    raise UserError(
        f"its corners have {known.role} {new}, and not {old}. A curvilinear grid cannot be interpolated: "
        "regrid it to the training data's"
    )


def _at_corners(values: np.ndarray) -> np.ndarray:
    return values[np.ix_(*[[0, -1]] * values.ndim)]


def _apart(degrees: np.ndarray) -> np.ndarray:
    return abs((degrees + 180) % 360 - 180)
