"""A sphere's two axes, from a file's coordinates in degrees or from none."""

from typing import Literal

import numpy as np

from hsidsl.runtime.domains.axis import ROUNDED, Axis
from hsidsl.runtime.domains.domain import Located
from hsidsl.runtime.errors import UserError


def usual_latitudes(size: int) -> np.ndarray:
    """From south to north: an odd number includes the poles, and an even one is at the cells' centres."""
    return np.linspace(-90, 90, size) if size % 2 else np.linspace(-90, 90, 2 * size + 1)[1::2]


def meridian(degrees: np.ndarray, radius: float) -> Axis:
    """It ends at a pole that is within a cell of the last row, and otherwise at the edge of that row's cells.

    Where one end is on a pole, the other is taken for a node too, as a hemisphere's equator is.
    """
    ends, steps = degrees[[0, -1]], degrees[[0, -1]] - degrees[[1, -2]]
    poles = 90 * np.sign(steps)
    cells = (poles - ends) / steps
    on, near = cells < ROUNDED / 5, cells < 1 + ROUNDED
    points: Literal["centres", "left", "nodes"]
    points = "centres" if not on.any() else "left" if on[0] and near[1] and not on[1] else "nodes"
    walls = np.where(near, poles, ends + steps / 2 * (points != "nodes"))
    length = radius * float(np.radians(np.ptp(walls)))
    places = ((degrees - walls[0]) / (walls[1] - walls[0])).clip(0, 1)
    places[[0, -1]] = np.where(on, [0, 1], places[[0, -1]])
    axis = Axis(len(degrees), "neumann", points, length, latitudes=(float(walls[0]), float(walls[1])))
    return axis.through(places * length, ROUNDED / 5)


def parallel(size: int, north: Axis, radius: float) -> Axis:
    """Its length is the average circle's, so that the two axes' weights multiply to a cell's area."""
    assert north.latitudes
    area = 2 * np.pi * radius**2 * np.ptp(np.sin(np.radians(north.latitudes)))
    return Axis(size, "fourier", "left", float(area / north.length))


def checked_latitudes(given: Located) -> np.ndarray:
    name, degrees = given.name, given.values.astype(float)
    steps = np.diff(degrees)
    if not ((steps > 0).all() or (steps < 0).all()):
        raise UserError(f"the latitudes `{name}` must rise or fall from each row to the next")
    if abs(degrees).max() > 90 + ROUNDED / 5 * abs(steps).min():
        raise UserError(
            f"`{name}` runs from {degrees[0]:g} to {degrees[-1]:g}, but the first axis of a sphere is "
            "latitude, in degrees from -90 to 90"
        )
    return degrees


def checked_longitudes(given: Located, rows: int) -> np.ndarray:
    """Without a jump at the date line."""
    name, degrees, size = given.name, np.unwrap(given.values.astype(float), period=360), len(given.values)
    cells, span = abs(degrees - degrees[0]) / 360, f"`{name}` runs from {degrees[0]:g} to {degrees[-1]:g}"
    if abs(cells * size - np.arange(size)).max() < 2 * ROUNDED:
        return degrees
    if abs(cells[-1] - 1) * size < 2 * ROUNDED:
        raise UserError(f"{span}, so its last column repeats the first. Write sphere({rows}, {size - 1})")
    if (1 - cells[-1]) > 1.5 * np.diff(cells).max():
        raise UserError(
            f"{span}, which in degrees does not go round the globe. For a region write "
            f"box({rows}, {size}), which takes its cells' areas from the latitudes too"
        )
    raise UserError(
        f"{span}, but a sphere's longitudes must be evenly spaced and go round once. For uneven ones write "
        f"box({rows}) × torus({size}), which takes its cells' areas from the file too"
    )
