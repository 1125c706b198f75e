"""Putting an array of readings in the order of the results, by its labels where it has them."""

import math
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from hsidsl.runtime.console import note
from hsidsl.runtime.data.output_labels import result_times
from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.coordinates import EVEN, extent, in_units_of, is_count, taken
from hsidsl.runtime.fields.pairing import by_date
from hsidsl.runtime.fields.timeline import JITTER, Clock
from hsidsl.runtime.io import Coordinate, Labels, conversion

Along = tuple[str | None, Coordinate | None]  # the name and the points of one of Y's axes
Stamps = list[tuple[Coordinate, Coordinate]]  # pairs of what each result has, and what an axis has


@dataclass(frozen=True)
class Labelled:
    name: str
    values: np.ndarray
    dims: tuple[str, ...] | None
    labels: Labels

    def coordinates(self, axis: int) -> list[Coordinate]:
        further = [one for axes, one in self.labels.auxiliary if axes == (axis,)]
        return list({one.name: one for one in (*further, self.labels.axes.get(axis)) if one}.values())

    def labelled_as(self, other: "Labelled", shape: tuple[int, ...]) -> "Labelled":
        """A bare array lies as the other does, if it has that one's first axes and is not just Y's shape."""
        own = self.values.shape
        if self.dims or self.labels.axes or own != other.values.shape[: len(own)]:
            return self
        if own == shape != other.values.shape:
            return self
        return replace(self, dims=other.dims, labels=replace(other.labels, units=self.labels.units))


@dataclass(frozen=True)
class Schedule:
    """The cases and steps that are drawn."""

    count: int
    steps: int | None
    samples: np.ndarray | None = None  # the trajectory that each case is a frame of
    labels: Coordinate | None = None  # (case,)
    times: Coordinate | None = None  # (case, step)
    clock: Clock | None = None

    @staticmethod
    def of_readings(arrays: list[tuple[Labelled, int]]) -> "Schedule":
        """With no input, the longest array says which cases there are. Each comes with its Y's size."""
        count, longest = max(
            ((one.values.size // size, one) for one, size in arrays), key=itemgetter(0), default=(1, None)
        )
        own = longest.labels.axes.get(0) if longest and count > 1 else None
        if not own or len(own.values) != count:
            return Schedule(max(count, 1), None)
        if own.role == "T":
            return Schedule(count, None, times=replace(own, values=own.values[:, None]))
        return Schedule(count, None, labels=own)

    @staticmethod
    def of(outputs: Outputs, steps: int | None) -> "Schedule":
        inputs = outputs.inputs
        assert inputs is not None
        count, frames = len(inputs), inputs.frames
        return Schedule(
            count, steps, frames.sample, frames.labels, result_times(outputs, steps), inputs.side.clock
        )

    def placed(self, array: Labelled, axes: list[Along], size: int) -> tuple[np.ndarray, bool]:
        """With Y's `axes` in their order, and whether labels have put (case, step) before them.

        Y has `size` numbers. What the array has no label for is NaN.
        """
        array = self._spread_out(array, axes)
        values, places = array.values, _places(array, axes)
        self._check_table_of_times(array)
        for axis, (_, points) in zip(places, axes, strict=True):
            if axis is not None and points and (own := array.labels.axes.get(axis)):
                values = _on_points(array.name, values, axis, points, own)
        known = [axis for axis in places if axis is not None]
        order = np.arange(values.ndim)
        order[sorted(known)] = known
        stamps = {
            a: found for a in range(values.ndim) if a not in known and (found := self._stamps(array, a))
        }
        if not any(own.role == "T" for found in stamps.values() for _, own in found):
            self._check_steps(array)
            if (time := array.labels.time) and self._is_timed(time):
                assert self.times
                values, order = values[..., None], np.r_[order, values.ndim]
                stamps[values.ndim - 1] = [(self.times, replace(time, values=time.values.reshape(1)))]
        rest = [axis for axis in order if axis not in stamps]
        values = values.transpose([*stamps, *rest])
        return (
            (self._gathered(array.name, values, list(stamps.values()), size), True)
            if stamps
            else (values, False)
        )

    def _spread_out(self, array: Labelled, axes: list[Along]) -> Labelled:
        """A list of readings, each with its place, as a field for each of its cases and times."""
        listed = array.coordinates(0) if array.values.ndim == 1 else []
        places = [next((own for own in listed if _is_along(points, own)), None) for _, points in axes]
        if not (axes and all(places)):
            return array
        stamps = [own for _, own in self._stamps(array, 0)]
        keys = np.stack([np.zeros(len(array.values), int), *(_ranks(own)[1] for own in stamps)], 1)
        _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        along, indices = zip(*(_ranks(own) for own in places if own), strict=True)
        values, rows = (
            np.full((len(firsts), *(len(one.values) for one in along)), math.nan),
            ~np.isnan(array.values),
        )
        values[groups.ravel()[rows], *(own[rows] for own in indices)] = array.values[rows]
        if (~np.isnan(values)).sum() < rows.sum():
            raise UserError(
                f"`{array.name}` has several readings at one place. Give one, such as their average"
            )
        further = tuple(((0,), taken(own, firsts)) for own in stamps)
        return Labelled(array.name, values, None, Labels(axes=dict(enumerate(along, 1)), auxiliary=further))

    def _stamps(self, array: Labelled, axis: int) -> Stamps:
        found: Stamps = []
        for own in array.coordinates(axis):
            if self.times and self._is_timed(own):
                found.append((self.times, own))
            elif (labels := self.labels) and _is_label(labels, own):
                found.append((replace(labels, values=labels.values[:, None]), replace(own, role=None)))
        return found

    def _is_timed(self, own: Coordinate) -> bool:
        if not (self.times and own.role == "T" and not own.is_text):
            return False
        if bool(own.calendar) != bool(self.times.calendar):
            return False
        # Times such as 1, 2, 3 may only number the steps.
        numbering = own.values.size > 1 and is_count(own)
        return not numbering or bool((np.diff(np.unique(self.times.values)) == 1).all())

    def _check_table_of_times(self, array: Labelled) -> None:
        """An earlier rollout's results have a time for each case and step, and are read by position."""
        for axes, own in array.labels.auxiliary if self.times else ():
            if len(axes) == 2 and self.times and own.role == "T" and own.calendar == self.times.calendar:
                both = tuple(map(slice, np.minimum(own.values.shape, self.times.values.shape)))
                if not np.allclose(own.values[both], self.times.values[both], 1e-12, 1e-6):
                    raise UserError(
                        f"the `{own.name}` of `{array.name}` is not that of each case and step drawn"
                    )

    def _check_steps(self, array: Labelled) -> None:
        """Times that the input gives nothing to match with can only be one step after another."""
        for own in (one for axis in range(array.values.ndim) for one in array.coordinates(axis)):
            if own.role != "T" or own.is_text or len(own.values) < 2 or is_count(own):
                continue
            if self.times:
                raise UserError(
                    f"`{own.name}` of `{array.name}` runs {extent(own)}, and only one of it and the input's "
                    "time has dates. Give both alike, or drop it to match by position"
                )
            if not self.steps:
                continue
            gaps, clock = np.diff(own.values.astype(float)), self.clock
            step = gaps[0]
            if clock and clock.dated == bool(own.calendar):
                step = clock.step * clock.lag * (1 if clock.dated else conversion(clock.units, own.units)[0])
            if step <= 0 or (abs(gaps - step) > JITTER * step).any():
                raise UserError(
                    f"the times of `{array.name}` are not one step apart, and the input has none to match "
                    "them with. Give the input its time, or give every step, with NaN if none was read"
                )

    def _gathered(self, name: str, values: np.ndarray, stamps: list[Stamps], size: int) -> np.ndarray:
        """The first axes of `values` have these stamps. One that has none follows them, by position."""
        shape, rest = (self.count, self.steps or 1), values.shape[len(stamps) :]
        indices = [_rows(name, own, shape) for own in stamps]
        timed = {own.role == "T" for found in stamps for _, own in found}
        if rest and math.prod(rest) != size and len(timed) == 1:
            length = rest[0]
            if timed == {False} and self.steps and length >= self.steps:
                indices.append(np.arange(self.steps))
            elif timed == {True} and length == self.count:
                indices.append(np.arange(length)[:, None])
            elif timed == {True} and self.samples is not None and length == self.samples.max() + 1:
                indices.append(self.samples[:, None])
        found = values[tuple(indices)]
        for index in indices:
            found[np.broadcast_to(index < 0, shape)] = math.nan
        return found


def _is_label(labels: Coordinate, own: Coordinate) -> bool:
    if labels.is_text and own.is_text and np.isin(own.values, labels.values).any():
        return True
    # Rows that are numbered from 0 in one file may be from 1 in the other.
    renumbered = is_count(labels) and is_count(own) and len(labels.values) == len(own.values)
    return labels.name.lower() == own.name.lower() and labels.is_text == own.is_text and not renumbered


def _is_along(points: Coordinate | None, own: Coordinate) -> bool:
    return points is not None and (own.name == points.name or bool(own.role and own.role == points.role))


def _ranks(own: Coordinate) -> tuple[Coordinate, np.ndarray]:
    """Its distinct values, and each entry's place among them."""
    values, places = np.unique(own.values, return_inverse=True)
    return replace(own, values=values), places


def _places(array: Labelled, axes: list[Along]) -> list[int | None]:
    """The array's axis for each of Y's, where a name or a coordinate shows it."""

    def place(dim: str | None, points: Coordinate | None) -> int | None:
        for axis in range(array.values.ndim):
            own = array.labels.axes.get(axis)
            if own and _is_along(points, own):
                return axis
        return (
            array.dims.index(dim) if dim and array.dims and dim in array.dims[: array.values.ndim] else None
        )

    found = [place(*along) for along in axes]
    return [axis if found.count(axis) == 1 else None for axis in found]


def _on_points(name: str, values: np.ndarray, axis: int, points: Coordinate, own: Coordinate) -> np.ndarray:
    if own == points or own.is_text != points.is_text:
        return values
    wanted, offered = _codes(points, own, EVEN)
    moved = np.moveaxis(values, axis, 0)
    read = ~np.isnan(moved).reshape(len(moved), -1).all(1)
    if (stray := read & ~np.isin(offered, wanted)).any():
        raise UserError(
            f"`{name}` has a reading at `{own.name}` = {own.describe(own.values[stray.argmax()])}, which is "
            f"not one of the results' {len(wanted)} points {extent(points)}. Read between them with `at`"
        )
    rows = _lookup(name, wanted, offered, own)
    found = moved[rows]
    found[rows < 0] = math.nan
    return np.moveaxis(found, 0, axis)


def _rows(name: str, stamps: Stamps, shape: tuple[int, int]) -> np.ndarray:
    """For each case and step, the entry of an axis that has its stamps, or -1."""
    ours, theirs, outside = np.zeros(shape, int), np.zeros(len(stamps[0][1].values), int), np.array(False)
    for wanted, own in stamps:
        one, two = _codes(wanted, own, EVEN if own.role == "T" else 0.0)
        span = max(one.max(), two.max()) + 1
        ours, theirs = ours * span + one, theirs * span + two
        if own.role == "T":  # A record may well go on before and after a forecast.
            times = _numbers(wanted, own)
            outside = (times[1] < times[0].min()) | (times[1] > times[0].max())
    if shape[1] == 1 and np.array_equal(ours[:, 0], theirs):  # Stamps that repeat pair as they lie.
        return np.arange(len(theirs))[:, None]
    rows, (wanted, own) = _lookup(name, ours, theirs, stamps[-1][1]), stamps[-1]
    if (rows < 0).all():
        drawn = replace(wanted, values=np.sort(wanted.values, axis=None))
        raise UserError(
            f"`{name}` is for none of the results: its `{own.name}` runs {extent(own)}, and theirs "
            f"{extent(drawn)}. Correct it, or drop it to match by position"
        )
    if (unused := ~np.isin(theirs, ours) & ~outside).any():
        note(
            f"{unused.sum():,} of the {len(theirs):,} entries of `{name}` along `{own.name}`, such as "
            f"{own.describe(own.values[unused.argmax()])}, are for no result, and are not used"
        )
    return rows


def _lookup(name: str, wanted: np.ndarray, offered: np.ndarray, own: Coordinate) -> np.ndarray:
    order = offered.argsort(kind="stable")
    twice = order[1:][np.diff(offered[order]) == 0]
    if len(twice := twice[np.isin(offered[twice], wanted)]):
        raise UserError(
            f"`{name}` has several entries for `{own.name}` = {own.describe(own.values[twice[0]])}. "
            "Give one, such as their average"
        )
    found = order[offered.searchsorted(wanted, sorter=order).clip(max=len(order) - 1)]
    return np.where(offered[found] == wanted, found, -1)


def _codes(wanted: Coordinate, own: Coordinate, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers that are equal where the values are, to rounding or this share of the spacing."""
    ours, theirs = (wanted.values, own.values) if own.is_text else _numbers(wanted, own)
    if not own.is_text:
        points, single = np.unique(ours), np.float32 in (wanted.values.dtype, own.values.dtype)
        nearest = points[((points[1:] + points[:-1]) / 2).searchsorted(theirs)]
        spacing = np.diff(points).min() if len(points) > 1 else 0.0
        near = abs(nearest - theirs) <= slack * spacing + (2e-7 if single else 1e-12) * abs(nearest)
        theirs = np.where(near, nearest, theirs)
    codes = np.unique(np.concatenate([ours.ravel(), theirs]), return_inverse=True)[1]
    return codes[: ours.size].reshape(ours.shape), codes[ours.size :]


def _numbers(wanted: Coordinate, own: Coordinate) -> tuple[np.ndarray, np.ndarray]:
    """Both on one scale."""
    ours = wanted.values.astype(float)
    if wanted.calendar and own.calendar and wanted.calendar != own.calendar:
        return by_date(replace(wanted, values=ours.ravel())).reshape(ours.shape), by_date(own)
    theirs = in_units_of(wanted, own)
    if wanted.role == "longitude":
        theirs = (theirs - ours.min() + 0.01) % 360 + ours.min() - 0.01
    return ours, theirs
