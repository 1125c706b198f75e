"""Moving arrays along one axis, from the points that they are on to others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hsidsl.runtime.domains.axis import HOLE

SAME = 0.01  # of the local spacing; files round their coordinates
DEGREE = 11  # at most; a lower one leaves errors on smooth fields that look like noise to a model
SURE_DEGREE = 5  # up to which a term may be small by chance, and so says nothing of the next
SMOOTHER = 10.0  # times, for a stencil to grow on the far side


@dataclass(frozen=True)
class AxisMap:
    """Takes some entries, and then maps the first axis if those are not yet the wanted ones."""

    indices: np.ndarray
    then: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, values: np.ndarray, dim: int) -> np.ndarray:
        if not np.array_equal(self.indices, np.arange(values.shape[dim])):
            values = values.take(self.indices, dim)
        return values if self.then is None else np.moveaxis(self.then(np.moveaxis(values, dim, 0)), 0, dim)

    def narrowed(self) -> tuple[range, "AxisMap"]:
        """The least that must be read, and the map from that."""
        first = int(self.indices.min())
        step = int(np.gcd.reduce(self.indices - first)) or 1
        needed = range(first, int(self.indices.max()) + 1, step)
        return needed, replace(self, indices=(self.indices - first) // step)


class Line:
    """Points in any order. With a period, they stand for their images too."""

    def __init__(
        self, values: np.ndarray, period: float | None = None, rounding: float = 0.0, poles: bool = False
    ) -> None:
        """`rounding` is how far the precision of the files may have moved a point.

        With `poles` they are latitudes, and one within a cell of a pole reaches up to it.
        """
        self.period, self.rounding, self.poles = period, rounding, poles
        known = np.flatnonzero(np.isfinite(values))
        self.centre = float(values[known].min() + values[known].max()) / 2
        turns = (0, -period, period) if period else (0,)
        points, indices = np.concatenate([values[known] + turn for turn in turns]), np.tile(known, len(turns))
        # Of points that coincide, as 0° and 360° do, the one that was given there is kept.
        order = points.argsort(kind="stable")
        gaps = np.diff(points[order])
        apart = (
            gaps > min(1e-3 * np.quantile(gaps, 0.75), 4 * rounding + 1e-9 * gaps.max()) if len(gaps) else []
        )
        kept = np.minimum.reduceat(order, np.flatnonzero([True, *apart]))
        self.points, self.indices = points[kept], indices[kept]

        gaps = np.diff(self.points)
        beside = np.maximum(np.r_[0, gaps][:-1], np.r_[gaps, 0][1:])
        self.holes = np.r_[True, (gaps > HOLE * beside) & (beside > 0), True]  # before each point, and last
        self.gaps = np.r_[np.inf, gaps, np.inf]
        self.spacing = np.nan_to_num(np.minimum(self.gaps[:-1], self.gaps[1:]), posinf=0)

    def matches(self, wanted: np.ndarray) -> np.ndarray:
        _, nearest, distance = self._locate(wanted)
        return distance <= self._tolerance(nearest)

    def covers(self, wanted: np.ndarray, bridged: float = 0.0) -> np.ndarray:
        """The points between its own, or within half a cell of one. Gaps up to `bridged` are no holes."""
        after, nearest, distance = self._locate(wanted)
        between = ~self.holes[after] | (self.gaps[after] <= bridged)
        between |= (
            self.poles & (abs(self.points) + 1.05 * self.spacing >= 90)[nearest] & (abs(wanted) <= 90.001)
        )
        return np.isfinite(wanted) & (
            between | (distance <= self.spacing[nearest] / 2 + self._tolerance(nearest))
        )

    def nearest(self, wanted: np.ndarray) -> np.ndarray:
        return self.indices[self._locate(wanted)[1]]

    def map_to(self, wanted: np.ndarray) -> AxisMap:
        """To points that it covers: exact if they are among its own."""
        if self.matches(wanted).all():
            return AxisMap(self.nearest(wanted))
        nearest, wanted = self._locate(wanted)[1], self._wrapped(wanted)
        piece = self.holes[:-1].cumsum()
        used = np.flatnonzero(np.isin(piece, piece[nearest]))
        used = used[(used >= nearest.min() - DEGREE) & (used <= nearest.max() + DEGREE)]
        return AxisMap(self.indices[used], partial(_interpolate, self.points[used], wanted))

    def _wrapped(self, wanted: np.ndarray) -> np.ndarray:
        if self.period is None:
            return wanted
        return wanted - self.period * np.round((wanted - self.centre) / self.period * (1 - 1e-6))

    def _locate(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first point after each, the nearest point, and the distance to that."""
        wanted = self._wrapped(wanted)
        nearest = _nearest(self.points, wanted)
        return self.points.searchsorted(wanted), nearest, abs(self.points[nearest] - wanted)

    def _tolerance(self, nearest: np.ndarray) -> np.ndarray:
        spacing = self.spacing[nearest]
        return np.where(spacing > 0, np.clip(self.rounding, SAME * spacing, spacing / 4), self.rounding)


def gather(taken: np.ndarray, places: np.ndarray, size: int) -> AxisMap:
    """Readings go to their places, those that meet are averaged, and the other places are NaN."""

    def average(values: np.ndarray) -> np.ndarray:
        sums, counts = np.zeros((2, size, *values.shape[1:]), values.dtype)
        np.add.at(sums, places, np.where(np.isnan(values), 0, values))
        np.add.at(counts, places, ~np.isnan(values))
        return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts != 0)

    return AxisMap(taken, average)


def _nearest(points: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return ((points[1:] + points[:-1]) / 2).searchsorted(wanted)


def _interpolate(old: np.ndarray, new: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Newton's polynomial, on a stencil that grows away from gaps and fronts, and while its terms shrink.

    So it does not ring, and smooth values get a high order. A point is missing if the nearest old one is.
    Outside the stencil it is a straight line, which magnifies no noise.
    """
    flat = values.reshape(len(old), -1).astype(np.result_type(values, float))
    nearest, at = _nearest(old, new), new[:, None]
    left = np.broadcast_to(nearest[:, None], (len(new), flat.shape[1]))
    moved, product, growing = flat[nearest], at - old[left], np.ones(left.shape, bool)
    last = before_last = np.zeros(left.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        for degree in range(1, min(DEGREE, len(old) - 1) + 1):
            flat = np.diff(flat, axis=0) / (old[degree:] - old[:-degree])[:, None]
            padded = np.pad(flat, ((2, degree + 1), (0, 0)), constant_values=np.nan)
            # For the stencils that start two and one points back, here, and one point on.
            slopes = [np.take_along_axis(padded, left + shift, 0) for shift in range(4)]
            points = old[(left - 1).clip(0)], old[(left + degree).clip(max=len(old) - 1)]
            back = at - points[0] < points[1] - at if degree > 1 else at < old[left]
            near, far = np.where(back, *slopes[1:3]), np.where(back, *slopes[2:0:-1])
            # One difference may be small by chance, so the next one out is heard too.
            calm = np.maximum(abs(far), abs(np.nan_to_num(np.where(back, slopes[3], slopes[0]))))
            turned = np.isnan(near) | ((degree > 1) & (abs(near) > SMOOTHER * calm))
            term = np.where(turned, far, near) * product
            growing &= ~np.isnan(term) & (
                (degree <= SURE_DEGREE) | (abs(term) <= np.maximum(last, before_last))
            )
            moved, back = moved + np.where(growing, term, 0), back ^ turned
            last, before_last = abs(term), last
            product, left = product * (at - np.where(back, *points)), left - (back & growing)
            growing &= (old[left] <= at) & (at <= old[(left + degree).clip(max=len(old) - 1)])
    return moved.reshape(len(new), *values.shape[1:])


def move(
    frames: np.ndarray,
    maps: Sequence[AxisMap | None],
    periods: np.ndarray | float = 0.0,
    sparse: bool = False,
) -> np.ndarray:
    """Frames (frame, *grid, channel), along each axis that has a map. Angles have periods, and others 0."""
    moved = along_each(frames, maps)
    if not any(one and one.then for one in maps):
        return moved
    moved = moved if sparse else _kept_in_kind(moved, frames)
    for channel, period in enumerate(np.broadcast_to(periods, frames.shape[-1])):
        if period:
            angles = frames[..., channel]
            start = 0 if np.nanmin(angles, initial=0) >= 0 else -period / 2
            turns = np.angle(along_each(np.exp(2j * np.pi * angles / period), maps)) / (2 * np.pi)
            moved[..., channel] = start + (turns * period - start) % period
    return moved


def along_each(frames: np.ndarray, maps: Sequence[AxisMap | None]) -> np.ndarray:
    for dim, one in enumerate(maps, 1):
        frames = one(frames, dim) if one else frames
    return frames


def _kept_in_kind(moved: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Without values that the originals show to be impossible.

    A level that many points share is a bound, as 0 is for rain, and a field with only two keeps to them.
    """
    if original.dtype.kind == "c":
        return moved
    grid = tuple(range(1, original.ndim - 1))
    low, high = (extreme.reduce(original, grid, keepdims=True) for extreme in (np.fmin, np.fmax))
    lows, highs = ((original == level).mean(grid, keepdims=True) for level in (low, high))
    several = max(0.02, 2.5 / original[0, ..., 0].size)
    floor = np.where(lows > several, low, np.where(low >= 0, low / 2, -np.inf))
    moved = moved.clip(floor, np.where(highs > several, high, np.inf))
    two_valued = ((original == low) | (original == high) | np.isnan(original)).all(grid, keepdims=True)
    return np.where(two_valued & ~np.isnan(moved), np.where(moved > (low + high) / 2, high, low), moved)
