"""A picture's axes: the data's coordinates and units where it has them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.coordinates import at_resolution
from hsidsl.runtime.io import Coordinate
from hsidsl.runtime.report.plots import literal, short

DEGREES = {"latitude": "°N", "longitude": "°E"}
PIXELS = 512  # along an uneven axis


@dataclass(frozen=True)
class MapAxes:
    grid: Grid
    coordinates: Sequence[Coordinate | None] = (None, None, None)

    @classmethod
    def of(cls, side: FieldSet, grid: Grid) -> "MapAxes":
        coordinates = []
        for i, (axis, size) in enumerate(zip(side.grid.axes, grid.shape, strict=True)):
            own = side.coordinate(i)
            coordinates.append(at_resolution(own, axis, size) if own and not own.is_text else None)
        return cls(grid, coordinates)

    @property
    def labelled(self) -> bool:
        return any(self._plane)

    @property
    def is_line(self) -> bool:
        return self.grid.ndim == 1

    @property
    def aspect(self) -> float:
        """Equal lengths, the default, say nothing of the shape, so the points are then drawn square."""
        up, across = self._axes
        if self.grid.roles and up.latitudes:
            return abs(up.latitudes[1] - up.latitudes[0]) / 360
        return up.size / across.size if up.length == across.length else up.length / across.length

    def draw(self, panel: Any, values: Tensor, colours: str, limits: tuple[float, float]) -> Any:
        low, high = limits
        style = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        return panel.imshow(self.upright(values).numpy(), colours, vmin=low, vmax=high, **style)

    def upright(self, values: Tensor) -> Tensor:
        """The plane that is shown, with north up and east to the right, however the file has it."""
        plane = values[len(values) // 2] if values.ndim == 3 else values
        plane = plane.T if self.transposed else plane
        for dim, axis in enumerate(self._axes):
            points = _pixels(axis)
            plane = plane.index_select(dim, points.clamp_min(0))
            plane = plane.index_fill(dim, (points < 0).nonzero()[:, 0], math.nan)
        return plane.flip([dim for dim, one in enumerate(self._plane) if one and _reversed(one, dim == 0)])

    @property
    def transposed(self) -> bool:
        up, across = (one and one.role for one in self.coordinates[: self.grid.ndim][-2:])
        return up in ("longitude", "X") and across in ("latitude", "Y", "Z")

    def mark_image(self, panel: Any) -> None:
        """Ticks stand at points, so that they are right on an uneven axis too."""
        for dim, (axis, one) in enumerate(zip((panel.yaxis, panel.xaxis), self._plane, strict=True)):
            if one:
                points = _pixels(self._axes[dim]).numpy()[:: -1 if _reversed(one, dim == 0) else 1]
                shown = np.flatnonzero(points >= 0)
                ticks = np.unique(shown[[0, int(abs(shown - len(points) // 2).argmin()), -1]])
                axis.set_ticks(ticks, [f"{value:.4g}" for value in one.values[points[ticks]]], fontsize=7)
                axis.set_tick_params(length=2, pad=1)
        panel.xaxis.set_ticks_position("top")
        for label, side in zip(panel.get_xticklabels()[::2], ("left", "right"), strict=False):
            label.set(horizontalalignment=side)

    def mark_line(self, panel: Any) -> np.ndarray:
        """Returns the points."""
        if one := self.coordinates[0]:
            panel.set_xlabel(literal(title(one)), fontsize=8)
            return np.unwrap(one.values, period=360) if one.role == "longitude" else one.values
        return self.grid.axes[0].coordinates().numpy()

    def caption(self) -> str:
        up, across = (title(one) if one else None for one in self._plane)
        first = "first" if self.grid.ndim == 2 else "second"
        text = f" Upwards runs {up or f'the {first} axis'}" + f", and across {across}" * bool(across)
        sliced = " Shown is the middle slice across the first axis." * (self.grid.ndim == 3)
        return f"{sliced}{text}. Grey is missing."

    @property
    def _axes(self) -> Sequence[Axis]:
        return self.grid.axes[-2:][:: -1 if self.transposed else 1]

    @property
    def _plane(self) -> Sequence[Coordinate | None]:
        both = self.coordinates[: self.grid.ndim][-2:]
        return both[::-1] if self.transposed else both


def _pixels(axis: Axis) -> Tensor:
    """The point that each shows, so that every cell has its true width. It is -1 in a jump."""
    if not axis.places:
        return torch.arange(axis.size)
    lower, upper = axis.edges()
    count = max(PIXELS, axis.size)
    middles = lower[0] + (torch.arange(count) + 0.5) / count * (upper[-1] - lower[0])
    points = torch.searchsorted(upper, middles)
    return points.where(middles >= lower[points], -1)


def title(coordinate: Coordinate) -> str:
    return with_units(coordinate.name, DEGREES.get(coordinate.role or "", coordinate.units))


def with_units(name: str, units: str | None) -> str:
    return f"{short(name)} ({short(units)})" if units else short(name)


def _reversed(coordinate: Coordinate, vertical: bool) -> bool:
    """Depths and pressures grow downwards."""
    values = np.unwrap(coordinate.values, period=360) if coordinate.role == "longitude" else coordinate.values
    return bool(values[-1] < values[0]) != (vertical and coordinate.positive == "down")
