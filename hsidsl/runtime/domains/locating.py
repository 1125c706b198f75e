"""What a file's coordinates say of a box or a torus: its spacing, and whether it lies on the globe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.domain import Located


def located_axes(axes: Sequence[Axis], coordinates: Sequence[Located | None]) -> tuple[Axis, ...]:
    """Each keeps the length that the spec gave it, and runs the way that the array does."""
    on_globe = {"latitude", "longitude"} <= {one.role for one in coordinates if one}
    return tuple(
        _located(axis, one, on_globe) if one and axis.size > 1 else axis
        for axis, one in zip(axes, coordinates, strict=True)
    )


def _located(axis: Axis, given: Located, on_globe: bool) -> Axis:
    values, period = given.values.astype(float), 360.0 if given.role == "longitude" else None
    values = np.unwrap(values, period=period) if period else values
    if not ((np.diff(values) > 0).all() or (np.diff(values) < 0).all()):
        return axis
    axis = axis.stretched(values, period)
    if not (on_globe and given.role == "latitude" and abs(values).max() <= 90.001) or axis.periodic:
        return axis
    first, last = axis.coordinates()[[0, -1]].tolist()
    walls = values[0] + (values[-1] - values[0]) * (np.array([0, axis.length]) - first) / (last - first)
    start, end = walls.round(6).clip(-90, 90).tolist()
    return replace(axis, latitudes=(start, end))
