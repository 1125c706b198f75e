"""Matching an axis of new data to the training data's, by its coordinate.

The messages are clauses, for the caller to say whose axis it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from hsidsl.runtime.domains import Axis
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.axis_maps import AxisMap, Line, gather
from hsidsl.runtime.io import Coordinate, conversion

EVEN = 0.02  # of the spacing; Gaussian latitudes are even within this


@dataclass(frozen=True)
class Match:
    """The data is brought to the training axis at some resolution, and results are taken back from there."""

    size: int
    entering: AxisMap
    own: Coordinate | None  # where results are given: the user's own points that lie in the domain
    leaving: AxisMap


def match_axis(
    trained: Coordinate, given: Coordinate, axis: Axis, size: int | None = None, sparse: bool = False
) -> Match:
    """`size` fixes the resolution. If `sparse`, the values are readings, which are never blended."""
    if trained == given and size in (None, axis.size):
        return _permutation(given, np.arange(axis.size))
    if trained.is_text or given.is_text or not runs_one_way(known := _unwrapped(trained)):
        return _permutation(given, find_labels(trained, given))
    values = in_units_of(trained, given)
    period, rounding = _period(trained, given, values, axis), _rounding(trained) + _rounding(given, values)
    offered, domain = (Line(x, period, rounding, trained.role == "latitude") for x in (values, known))
    inside = domain.covers(values)
    size = size or _resolution(known, axis, offered, values, inside, sparse)
    points = _points(known, axis, size)
    working = Line(points, period, rounding)

    exact = offered.matches(points).all()
    if sparse and not exact and inside.any():
        entering = gather(np.flatnonzero(inside), working.nearest(values[inside]), size)
        return Match(size, entering, at_resolution(trained, axis, size), AxisMap(np.arange(size)))
    lacking = ~offered.covers(points, bridged=1.5 * np.median(working.spacing))
    if lacking.any():
        first = trained.describe(trained.values[domain.nearest(points[lacking][:1])[0]])
        raise UserError(
            f"`{given.name}` runs {extent(given)} and does not cover the training data's `{trained.name}`, "
            f"{extent(trained)}: it has nothing near {first}"
        )
    own = working.matches(values) if exact else inside
    return Match(size, offered.map_to(points), taken(given, own), working.map_to(values[own]))


def find_labels(trained: Coordinate, given: Coordinate) -> np.ndarray:
    """Where each of the trained entries is among the given ones."""
    if trained == given:
        return np.arange(len(trained.values))
    known, offered, slack = trained.values.astype(str), given.values.astype(str), None
    if not (trained.is_text or given.is_text):
        known, offered = trained.values.astype(float), in_units_of(trained, given)
        slack = abs(known) * (1e-6 if _precision(trained) or _precision(given) else 1e-12)
    order = offered.argsort(kind="stable")
    first = offered.searchsorted(known if slack is None else known - slack, "left", order)
    stop = offered.searchsorted(known if slack is None else known + slack, "right", order)
    if (first == stop).any():
        absent = trained.describe(trained.values[(first == stop).argmax()])
        raise UserError(f"`{given.name}` has {_listed(given)}, but the model needs {absent}")
    # A label that training had several times stands for each in turn.
    return order[np.minimum(first + turns(known), stop - 1)]


def turns(labels: np.ndarray) -> np.ndarray:
    """How often each label has come before."""
    order = labels.argsort(kind="stable")
    counts = np.empty(len(labels), int)
    counts[order] = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return counts


def in_units_of(trained: Coordinate, given: Coordinate) -> np.ndarray:
    try:
        scale, offset = conversion(given.units, trained.units)
    except UserError as error:
        raise UserError(f"`{given.name}` is not measured as the training data's is: {error}") from error
    return given.values.astype(float) * scale + offset


def at_resolution(trained: Coordinate, axis: Axis, size: int) -> Coordinate:
    """The training coordinate at the points of its axis at another size."""
    if size == axis.size:
        return trained
    return replace(trained, values=_points(_unwrapped(trained), axis, size))


def same_points(one: Coordinate, other: Coordinate, staggered: bool = False) -> bool:
    """In any order, and if `staggered`, up to half a cell apart."""
    if one.is_text or other.is_text or len(one.values) != len(other.values):
        return sorted(one.values.astype(str)) == sorted(other.values.astype(str))
    known, values = one.values.astype(float), in_units_of(one, other)
    period, rounding = 360.0 if one.role == "longitude" else None, _rounding(one) + _rounding(other, values)
    pairs = [(Line(known, period, rounding), values), (Line(values, period, rounding), known)]
    return all((line.covers(points) if staggered else line.matches(points)).all() for line, points in pairs)


def is_count(coordinate: Coordinate) -> bool:
    """It only numbers the entries, from 0 or from 1."""
    values = coordinate.values
    if coordinate.is_text or coordinate.units or coordinate.role in ("longitude", "latitude"):
        return False
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def taken(coordinate: Coordinate, entries: np.ndarray | range) -> Coordinate:
    return replace(coordinate, values=coordinate.values[np.asarray(entries)])


def extent(coordinate: Coordinate) -> str:
    first, last = map(coordinate.describe, coordinate.values[[0, -1]])
    return f"from {first} to {last}"


def _permutation(given: Coordinate, indices: np.ndarray) -> Match:
    order = indices.argsort(kind="stable")
    return Match(len(indices), AxisMap(indices), taken(given, indices[order]), AxisMap(order))


def _resolution(
    known: np.ndarray, axis: Axis, offered: Line, values: np.ndarray, inside: np.ndarray, sparse: bool
) -> int:
    """As many points as the data has in the domain, so that the model knows how much detail it was given."""
    if not is_even(known):
        return axis.size
    covered = np.intersect1d(np.flatnonzero(inside), offered.nearest(values[inside]))
    places = (values[covered] - known[0]) / (known[1] - known[0])
    if offered.period:
        turn = offered.period / abs(known[1] - known[0])
        places = (places + 0.5 + EVEN) % turn - 0.5 - EVEN
    count = len(np.unique(places.round(3)))
    # An exact refinement or coarsening may have points that lie just outside, within half a cell.
    spare = int(count / axis.size) + 1
    for size in range(
        count + spare, max(count - 2 * spare, 2 * count // 3, axis.size - 1 if sparse else 1), -1
    ):
        if offered.matches(_points(known, axis, size)).all():
            return size
    as_trained = sparse or offered.matches(known).all() or abs(count - axis.size) <= 2 or count < 2
    return axis.size if as_trained else count


def _points(known: np.ndarray, axis: Axis, size: int) -> np.ndarray:
    if size == axis.size:
        return known
    own, wanted = (one.coordinates().numpy() for one in (axis, axis.resized(size)))
    cell = (own.searchsorted(wanted, "right") - 1).clip(0, axis.size - 2)
    return known[cell] + (wanted - own[cell]) * (np.diff(known) / np.diff(own))[cell]


def _period(trained: Coordinate, given: Coordinate, values: np.ndarray, axis: Axis) -> float | None:
    if trained.role == "longitude":
        return 360.0
    known = trained.values.astype(float)
    if not (axis.periodic and trained.role != "latitude" and is_even(known)):
        return None
    period = abs(known[-1] - known[0]) * axis.size / (axis.size - 1)
    if np.nanmax(values) - np.nanmin(values) > period * (1 + 0.5 / axis.size):
        raise UserError(
            f"`{given.name}` runs {extent(given)}, but the training data's is a circle of length "
            f"{trained.describe(period)}"
        )
    return period


def _unwrapped(trained: Coordinate) -> np.ndarray:
    values = trained.values.astype(float)
    return np.unwrap(values, period=360) if trained.role == "longitude" else values


def runs_one_way(values: np.ndarray) -> bool:
    return len(values) > 1 and bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def is_even(values: np.ndarray) -> bool:
    gaps = np.diff(values.astype(float))
    return bool((abs(gaps - gaps.mean()) <= EVEN * abs(gaps.mean())).all())


def _rounding(coordinate: Coordinate, converted: np.ndarray | None = None) -> float:
    values = coordinate.values if converted is None else converted
    return _precision(coordinate) * float(np.nanmax(abs(values)))


def _precision(coordinate: Coordinate) -> float:
    return float(np.finfo(coordinate.values.dtype).eps) if coordinate.values.dtype.kind == "f" else 0.0


def _listed(coordinate: Coordinate) -> str:
    if len(coordinate.values) > 6:
        return f"{len(coordinate.values)} entries {extent(coordinate)}"
    return ", ".join(map(coordinate.describe, coordinate.values))
