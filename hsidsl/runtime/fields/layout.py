"""Which of an array's axes is which, and which of its entries a field keeps."""

import math
from dataclasses import dataclass, replace

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.flags import Verdicts
from hsidsl.runtime.fields.labels import FieldLabels
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.fields.settings import Field

SPACE = ("x", "y", "z")
Axes = tuple[str, ...]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """How a field lay in its training data. A run keeps it, to read new inputs in the same way."""

    field: Field
    axes: Axes
    stored: Shape  # the file's size along each axis of the space; 0 where the field has no such axis
    series: bool  # time runs along the cases, and is neither a chosen index nor channels
    channels: int
    dims: tuple[str, ...] | None
    complex: bool | None = None  # None until values have been read
    flags: Verdicts = ()
    labels: FieldLabels | None = None  # None if the field is read by position alone
    literal: bool = False  # its values are read as they were for runs of format 2; see `fields/literal.py`


@dataclass(frozen=True)
class Selection:
    """The entries to read from one array, and the shape (sample, time, *grid, channel) that they take."""

    axes: Axes
    ranges: tuple[range, ...]
    series: bool
    ndim: int

    def size(self, role: str) -> int:
        return math.prod(len(kept) for axis, kept in zip(self.axes, self.ranges, strict=True) if axis == role)

    @property
    def grid(self) -> Shape:
        return tuple(self.size(axis) for axis in SPACE[: self.ndim]) or (1,)  # no space is one point

    @property
    def scalar(self) -> bool:
        return not set(SPACE) & set(self.axes)

    @property
    def shape(self) -> Shape:
        times, channels = self.size("time"), self.size("channel")
        times, channels = (times, channels) if self.series else (1, times * channels)
        return (self.size("sample"), times, *self.grid, channels)

    @property
    def order(self) -> list[int]:
        roles = ("sample", *(("time", *SPACE) if self.series else (*SPACE, "time")), "channel")
        return sorted(range(len(self.axes)), key=lambda i: roles.index(self.axes[i]))

    def fits(self, grid: Shape) -> bool:
        return all(self.size(a) == n for a, n in zip(SPACE, grid, strict=False) if a in self.axes)


def first_layout(field: Field, record: Record, grid: Shape, lagged: bool) -> Layout:
    """The declared axes, or the only usual ones that put the declared space in the array."""
    declared = field.axes is not None
    axes = _declared_axes(field, record, len(grid)) if declared else _infer(field, record, grid, lagged)
    one_history = "sample" not in axes and not record.grouped and (field.time is None or record.alone)
    series = "time" in axes and not isinstance(field.time, int) and (lagged or one_history)
    if field.time is not None and "time" not in axes:
        raise UserError(f"{_found(record, axes)}: `time` is set, but it has no time axis. Name one in `axes`")
    stored = stored_sizes(axes, record.array.shape, len(grid))
    layout = Layout(field, axes, stored, series, 0, record.array.dims)
    selection = select(layout, axes, record, crop=True)
    if not selection.fits(grid):
        raise _wrong_shape(field, record, grid, selection)
    return replace(layout, channels=selection.shape[-1])


def stored_sizes(axes: Axes, shape: Shape, ndim: int) -> Shape:
    return tuple(shape[axes.index(axis)] if axis in axes else 0 for axis in SPACE[:ndim])


def select(layout: Layout, axes: Axes, record: Record, crop: bool) -> Selection:
    field, ndim, ranges = layout.field, len(layout.stored), []
    for axis, size in zip(axes, record.array.shape, strict=True):
        if axis == "time" and field.time is not None:
            ranges.append(_times(field.time, size, record))
        elif axis in SPACE and crop:
            ranges.append(_points(field, SPACE.index(axis), size, ndim))
        else:
            ranges.append(range(size))
    if not all(ranges):
        raise UserError(f"{_found(record, axes)}, of which the field keeps nothing")
    return Selection(axes, tuple(ranges), layout.series, ndim)


def _times(time: int | tuple[int, ...], size: int, record: Record) -> range:
    if isinstance(time, int) and -size <= time < size:
        return range(time % size, time % size + 1)
    if not isinstance(time, int) and time[0] >= -size and time[1] <= size:
        return range(size)[slice(*time)]
    wanted = time if isinstance(time, int) else list(time)
    raise UserError(f"time = {wanted} is outside {record.name}, whose {size} times are 0 to {size - 1}")


def _points(field: Field, axis: int, size: int, ndim: int) -> range:
    strides = field.stride if isinstance(field.stride, tuple) else (field.stride or 1,) * ndim
    bounds = field.slice or ((0, size),) * ndim
    if len(strides) != ndim or len(bounds) != ndim:
        raise UserError(
            f"`stride` and `slice` of `{field.key}` need an entry for each of the space's {ndim} axes"
        )
    return range(size)[slice(*bounds[axis], strides[axis])]


def _declared_axes(field: Field, record: Record, ndim: int) -> Axes:
    axes, shape = tuple(field.axes or ()), record.array.shape
    roles = ("sample", "time", *SPACE[:ndim])
    if any(axis != "channel" and (axis not in roles or axes.count(axis) > 1) for axis in axes):
        raise UserError(f"the axes of `{field.key}` may name channel, and once each {', '.join(roles)}")
    long_axes = sum(size != 1 for size in shape)
    if len(shape) != len(axes) and long_axes in (0, len(axes)):  # MATLAB has no vectors
        names = iter(axes)
        return tuple("channel" if size == 1 else next(names) for size in shape)
    if len(shape) != len(axes):
        raise UserError(
            f"{record.name} has shape {shape}, but axes = [{', '.join(axes)}] names {len(axes)} axes"
        )
    return axes


def _infer(field: Field, record: Record, grid: Shape, lagged: bool) -> Axes:
    shape, ndim = record.array.shape, len(grid)
    options, long_axes = [], sum(size != 1 for size in shape)
    timed = lagged or field.time is not None or time_axis(record.array.dims) is not None
    if not grid and long_axes > 2 + timed - record.grouped:
        raise UserError(
            f"{record.name} has shape {shape}, which is more than a vector for each case, but the spec has "
            "no `space`. Add one, as in space { D = box(64, 64) }, or name each of the field's `axes`"
        )
    for start in range(len(shape) - ndim + 1) if grid else [len(shape)] * (long_axes > 1 or record.grouped):
        kept = tuple(len(_points(field, i, shape[start + i], ndim)) for i in range(ndim))
        if kept == grid and (axes := _usual_axes(record, start, ndim, lagged or field.time is not None)):
            options.append(axes)
    if lagged and options == [("sample", *SPACE[:ndim], "time")]:
        options.append(("time", *SPACE[:ndim], "channel"))
    if len(options) > 1:
        choices = " or ".join(f"axes = [{', '.join(axes)}]" for axes in options)
        raise UserError(
            f"{record.name} has shape {shape}, which can be read in several ways: write {choices}"
        )
    if options == [("sample", *SPACE[:ndim])] and field.time is not None:
        return ("time", *SPACE[:ndim])
    if options:
        return options[0]
    if long_axes > 1:
        raise _wrong_shape(field, record, grid, None)
    # A list of numbers is a parameter for each case.
    role = "sample" if time_axis(record.array.dims) is None else "time"
    return tuple("channel" if size == 1 else role for size in shape)


def time_axis(dims: tuple[str, ...] | None) -> int | None:
    names = [dim.lower() for dim in dims or ()]
    return next((i for i, name in enumerate(names) if name == "t" or "time" in name), None)


def _usual_axes(record: Record, start: int, ndim: int, timed: bool) -> Axes | None:
    """The convention for an array whose axes of space begin at `start`: sample first, then time."""
    rank, time = len(record.array.shape), time_axis(record.array.dims)
    others = [i for i in range(rank) if not start <= i < start + ndim]
    if time in others:
        roles = ["time" if i == time else "channel" if i or record.grouped else "sample" for i in others]
    elif (others and not start and not record.grouped) or len(others) > 3 - record.grouped:
        return None
    else:
        leading = [] if record.grouped or not others else ["sample"]
        extra = len(others) - len(leading)
        roles = leading + ([], ["time" if timed else "channel"], ["time", "channel"])[extra]
    return (*roles[:start], *SPACE[:ndim], *roles[start:])


def _found(record: Record, axes: Axes) -> str:
    return f"{record.name} has shape {record.array.shape}, read as [{', '.join(axes)}]"


def _wrong_shape(field: Field, record: Record, grid: Shape, selection: Selection | None) -> UserError:
    shape, declared = record.array.shape, " × ".join(map(str, grid))
    found = f"{record.name} has shape {shape}"
    if not grid:
        return UserError(f"{found}: name each of its axes, as in axes = [sample, time, channel]")
    if selection:
        found = f"{_found(record, selection.axes)}, a grid of {' × '.join(map(str, selection.grid))}"
    elif field.stride or field.slice:
        found += " before its stride and slice"
    cure = "Change the space's sizes, or give the field `axes`, `stride` or `slice`"
    if all(shape.count(size) >= grid.count(size) for size in grid) and not (field.stride or field.slice):
        axes = [""] * len(shape)
        for axis, size in reversed(list(zip(SPACE, grid, strict=False))):
            axes[max(i for i, n in enumerate(shape) if n == size and not axes[i])] = axis
        rest = iter(["sample", "time"])
        named = ", ".join(axis or next(rest, "channel") for axis in axes)
        cure = f"Its axes may be in another order: if so, name them, as in axes = [{named}]"
    return UserError(f"{found}, but the space is declared as {declared}. {cure}")
