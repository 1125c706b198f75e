"""Observations at some points only. Nothing that training calls waits for the device."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid, StoredGrid, weighed
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.observations import Observation, ReadingNoise, WholeField
from hsidsl.runtime.fields.sensor_patterns import clusters, tracks
from hsidsl.runtime.fields.settings import Observe
from hsidsl.runtime.fields.tagged import tagged
from hsidsl.runtime.randomness import Draws, generator

DENSITY_RANGE = 3.0  # training also sees layouts up to this many times sparser and denser


@dataclass(frozen=True)
class RandomSensors:
    """At other points for each case."""

    noise: ReadingNoise
    count: int
    kind: Literal["random_sensors"] = "random_sensors"

    fewest = 1 / DENSITY_RANGE

    def read(
        self, x: Tensor, grid: Grid, draws: Draws, vary: bool = False, place: Tensor | None = None
    ) -> Tensor:
        present = (~x.isnan() & self.noise.varying(x.device)).any(-1)
        return _only(x, self._layout(present, grid, draws, vary), self.noise)

    def usable(self, readings: Tensor, grid: Grid) -> Tensor:
        """Those beyond the densest layout of training are dropped, in one fixed random order."""
        present = (~readings.isnan() & self.noise.varying(readings.device)).any(-1)
        order = torch.randperm(grid.size, generator=generator("surplus"))
        kept = present.flatten(1)[:, order].cumsum(1) <= round(DENSITY_RANGE * self.count)
        return _only(readings, kept[:, order.argsort()].view_as(present), self.noise)

    def _layout(self, present: Tensor, grid: Grid, draws: Draws, vary: bool) -> Tensor:
        chance, usual, density = _chances(grid, draws)
        shares = grid.sensor_shares(chance.device)
        shares = None if shares is None else shares[..., 0]
        chance = weighed(chance, shares, -1).masked_fill(~present, math.inf)
        if not vary:
            first = chance.flatten(1).topk(min(self.count, grid.size), largest=False, sorted=False).indices
            return torch.zeros_like(present.flatten(1)).scatter_(1, first, True).view_as(present)
        # Half of the rows have the declared density, a quarter another, and a quarter are uneven too.
        uneven = torch.ones_like(usual)  # A mesh's points are uneven already.
        if grid.regular:
            uneven = torch.where(usual < 0.875, clusters(grid, draws), tracks(grid, draws, self.count))
        weight = torch.where(usual < 0.75, 1.0, uneven) * present
        count = self.count * torch.where(usual < 0.5, 1.0, DENSITY_RANGE ** (2 * density - 1))
        total = weighed(weight, shares).sum(tuple(range(1, grid.ndim + 1)), keepdim=True)
        return chance * total < weight * count


@dataclass(frozen=True)
class FixedSensors:
    """At the points of the training grid that are nearest to given positions."""

    noise: ReadingNoise
    count: int
    trained: StoredGrid
    positions: tuple[tuple[float, ...], ...]
    stride: tuple[int, ...] | None = None  # if the positions are a coarse grid
    kind: Literal["fixed_sensors"] = "fixed_sensors"

    fewest = 0.5

    def read(
        self, x: Tensor, grid: Grid, draws: Draws, vary: bool = False, place: Tensor | None = None
    ) -> Tensor:
        chance, usual, density = _chances(grid, draws)
        points = self._points(grid, x.device) if place is None else self._nearest_in(place)
        x = _only(x, points & ((usual < 0.75) | (chance > density / 2)) if vary else points, self.noise)
        return x if grid == self.trained or place is not None else self.usable(x, grid)

    def usable(self, readings: Tensor, grid: Grid) -> Tensor:
        return self.from_table(self.table(readings, grid), grid)

    def table(self, x: Tensor, grid: Grid) -> Tensor:
        """The readings, (batch, sensor, channel), out of fields on any grid."""
        values, own = x.flatten(1, -2), grid.nearest(self._coordinates).to(x.device)
        # Whoever put readings on a grid may have rounded a position the other way. A whole field's
        # values, though, belong to their own points.
        whole = (~values.isnan()).sum(1, keepdim=True) > len(own)
        readings, spare = values[:, own], values.index_fill(1, own, math.nan).masked_fill(whole, math.nan)
        for corners in grid.among(self._coordinates):
            readings = torch.where(readings.isnan(), spare[:, corners.to(x.device)], readings)
        return readings

    def from_table(self, table: Tensor, grid: Grid) -> Tensor:
        """Each reading at the point of `grid` that stands for the one at which training read it."""
        homes = self.trained.nearest(self._coordinates)
        places = grid.nearest(self.trained.points().flatten(0, -2)[homes])
        if not torch.equal(self.trained.nearest(grid.points().flatten(0, -2)[places]), homes):
            raise UserError(
                f"a grid of {' × '.join(map(str, grid.shape))} is too coarse to hold the sensors' "
                f"positions: use one of at least {' × '.join(map(str, self.trained.shape))}"
            )
        parts = torch.stack([table.nan_to_num(), (~table.isnan()).to(table.dtype)])
        sums = parts.new_zeros(2, len(table), grid.size, table.shape[-1])
        totals, counts = sums.index_add(2, places.to(table.device), parts)
        fields = (totals / counts.clamp_min(1)).masked_fill(counts == 0, math.nan)
        return torch.where(self.noise.varying(table.device), fields, table[:, :1]).unflatten(1, grid.shape)

    def _nearest_in(self, place: Tensor) -> Tensor:
        nearest = self.trained.nearest_in(place, self._coordinates)
        return torch.zeros_like(place[..., 0], dtype=torch.bool).scatter_(1, nearest, True)

    def _points(self, grid: Grid, device: torch.device) -> Tensor:
        if (grid, device) not in self._known_points:
            self._known_points[grid, device] = _marked(self._coordinates, grid).to(device)
        return self._known_points[grid, device]

    @functools.cached_property
    def _coordinates(self) -> Tensor:
        return torch.tensor(self.positions, dtype=torch.float64)

    @functools.cached_property
    def _known_points(self) -> dict[tuple[Grid, torch.device], Tensor]:
        return {}


KINDS: tuple[type[Observation], ...] = (WholeField, RandomSensors, FixedSensors)
StoredObservation = Annotated[Observation, tagged(*KINDS)]


def place_sensors(observe: Observe, noise: ReadingNoise, grid: Grid, present: Tensor) -> Observation:
    """`present` marks the points that have values, so that a fraction of the sea is not wasted on land."""
    available = int(present.sum())
    ways = (observe.fraction, observe.count, observe.sensors, observe.stride)
    if sum(way is not None for way in ways) != 1:
        raise UserError("`observe` takes exactly one of fraction, count, sensors and stride")
    if observe.sensors is None and observe.stride is None:
        count = observe.count or max(1, round((observe.fraction or 0) * available))
        if count > available:
            raise UserError(f"`observe` asks for {count:,} points, but the field has {available:,}")
        return RandomSensors(noise, count)
    stride = (observe.stride,) * grid.ndim if isinstance(observe.stride, int) else observe.stride
    if stride is not None:
        if len(stride) != grid.ndim:
            raise UserError(
                f"the stride of `observe` needs an entry for each of the space's {grid.ndim} axes"
            )
        points = grid.points()[tuple(slice(None, None, step) for step in stride)]
        positions = tuple(map(tuple, points.reshape(-1, grid.ndim).tolist()))
    else:
        positions = observe.sensors or ()
    coordinates = torch.tensor(positions, dtype=torch.float64)
    try:
        grid.refuse_outside(coordinates)
    except UserError as error:
        raise UserError(f"the sensor at {error}") from None
    count = int((_marked(coordinates, grid) & present).sum()) if grid.placed else len(positions)
    if not count:
        raise UserError("every sensor lies on a point where the data is missing")
    return FixedSensors(noise, count, grid, positions, stride)


def _chances(grid: Grid, draws: Draws) -> tuple[Tensor, ...]:
    """A uniform number for each point, and two for each case that choose its kind of layout."""
    return draws.uniform(*grid.shape), *draws.uniform(2, *[1] * grid.ndim).unbind(1)


def _marked(positions: Tensor, grid: Grid) -> Tensor:
    points = torch.zeros(grid.size, dtype=torch.bool)
    return points.index_fill(0, grid.nearest(positions), True).view(grid.shape)


def _only(x: Tensor, points: Tensor, noise: ReadingNoise) -> Tensor:
    return x.masked_fill(~points[..., None] & noise.varying(x.device), math.nan)
