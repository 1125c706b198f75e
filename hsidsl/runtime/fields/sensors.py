"""Where an instrument takes its readings. Nothing that training calls waits for the device."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid, nearest
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.settings import Observe
from hsidsl.runtime.randomness import Draws

DENSITY_RANGE = 3.0  # training also sees layouts up to this many times sparser and denser


@dataclass(frozen=True)
class Sensors:
    count: int  # the same at every resolution: a finer grid buys no more instruments
    positions: tuple[tuple[float, ...], ...] | None = None  # None if they are drawn for each case
    stride: tuple[int, ...] | None = None  # if the positions are a coarse grid

    def layout(self, present: Tensor, grid: Grid, draws: Draws, vary: bool) -> Tensor:
        """Which points, of (batch, *grid), are read. `vary` adds the layouts that use may bring."""
        chance, (usual, density) = draws.uniform(*grid.shape), draws.uniform(2, *[1] * grid.ndim).unbind(1)
        if self.positions is not None:
            fixed = self.fixed_points(grid, present.device)
            return fixed & ((usual < 0.75) | (chance > density / 2)) if vary else fixed.expand_as(present)
        chance = chance.masked_fill(~present, 2)
        if not vary:
            first = chance.flatten(1).topk(min(self.count, grid.size), largest=False, sorted=False).indices
            return torch.zeros_like(present.flatten(1)).scatter_(1, first, True).view_as(present)
        # Half of the rows have the declared density, a quarter another, and a quarter are uneven too.
        uneven = torch.where(usual < 0.875, _clusters(grid, draws), _tracks(grid, draws, self.count))
        weight = torch.where(usual < 0.75, 1.0, uneven) * present
        count = self.count * torch.where(usual < 0.5, 1.0, DENSITY_RANGE ** (2 * density - 1))
        return chance * weight.sum(tuple(range(1, grid.ndim + 1)), keepdim=True) < weight * count

    def fixed_points(self, grid: Grid, device: torch.device) -> Tensor:
        key = (grid, device)
        if key not in self._points:
            points = torch.zeros(grid.size, dtype=torch.bool).index_fill(0, self._nearest(grid), True)
            self._points[key] = points.view(grid.shape).to(device)
        return self._points[key]

    def table(self, x: Tensor, grid: Grid) -> Tensor:
        """The fixed sensors' readings, (batch, sensor, channel), out of fields on any grid."""
        values, own = x.flatten(1, -2), self._nearest(grid).to(x.device)
        # Whoever put readings on a grid may have rounded a position the other way. A whole field's
        # values, though, belong to their own points.
        whole = (~values.isnan()).sum(1, keepdim=True) > len(own)
        readings, spare = values[:, own], values.index_fill(1, own, math.nan).masked_fill(whole, math.nan)
        for shift in itertools.product((-0.499, 0.499), repeat=grid.ndim):
            corners = spare[:, self._nearest(grid, shift).to(x.device)]
            readings = torch.where(readings.isnan(), corners, readings)
        return readings

    def fields(self, table: Tensor, grid: Grid, trained: Grid) -> Tensor:
        """Each reading at the point of `grid` that stands for the one at which training read it."""
        places = torch.zeros(table.shape[1], dtype=torch.long)
        for axis, old, coordinates in zip(grid.axes, trained.axes, self._coordinates, strict=True):
            home = nearest(old, coordinates)
            place = nearest(axis, old.coordinates()[home])
            if not torch.equal(nearest(old, axis.coordinates()[place]), home):
                raise UserError(
                    f"a grid of {' × '.join(map(str, grid.shape))} is too coarse to hold the sensors' "
                    f"positions: use one of at least {' × '.join(map(str, trained.shape))}"
                )
            places = places * axis.size + place
        parts = torch.stack([table.nan_to_num(), (~table.isnan()).to(table.dtype)])
        sums = parts.new_zeros(2, len(table), grid.size, table.shape[-1])
        sums.index_add_(2, places.to(table.device), parts)
        return (sums[0] / sums[1]).unflatten(1, grid.shape)

    def _nearest(self, grid: Grid, shift: Sequence[float] = (0, 0, 0)) -> Tensor:
        """Each sensor's point in the flattened grid, after a shift counted in points."""
        flat = torch.zeros_like(self._coordinates[0], dtype=torch.long)
        for axis, coordinates, points in zip(grid.axes, self._coordinates, shift, strict=False):
            flat = flat * axis.size + nearest(axis, coordinates + points * axis.spacing)
        return flat

    @functools.cached_property
    def _coordinates(self) -> Tensor:
        return torch.tensor(self.positions, dtype=torch.float64).T

    @functools.cached_property
    def _points(self) -> dict[tuple[Grid, torch.device], Tensor]:
        return {}


def place_sensors(observe: Observe, grid: Grid, present: Tensor) -> Sensors:
    """`present` marks the points that have values, so that a fraction of the sea is not wasted on land."""
    available = int(present.sum())
    ways = (observe.fraction, observe.count, observe.sensors, observe.stride)
    if sum(way is not None for way in ways) != 1:
        raise UserError("`observe` takes exactly one of fraction, count, sensors and stride")
    if observe.sensors is None and observe.stride is None:
        count = observe.count or max(1, round((observe.fraction or 0) * available))
        if count > available:
            raise UserError(f"`observe` asks for {count:,} points, but the field has {available:,}")
        return Sensors(count)
    stride = (observe.stride,) * grid.ndim if isinstance(observe.stride, int) else observe.stride
    if stride is not None:
        if len(stride) != grid.ndim:
            raise UserError(
                f"the stride of `observe` needs an entry for each of the space's {grid.ndim} axes"
            )
        lines = [axis.coordinates()[::step] for axis, step in zip(grid.axes, stride, strict=True)]
        positions = tuple(map(tuple, torch.cartesian_prod(*lines).reshape(-1, grid.ndim).tolist()))
    else:
        positions = observe.sensors or ()
    sides = [axis.length for axis in grid.axes]
    for position in positions:
        inside = all(-1e-9 <= x / side <= 1 + 1e-9 for x, side in zip(position, sides, strict=False))
        if len(position) != grid.ndim or not inside:
            domain = " × ".join(f"[0, {side:g}]" for side in sides)
            raise UserError(f"the sensor at {list(position)} is outside the space {domain}: give coordinates")
    count = int((Sensors(0, positions).fixed_points(grid, present.device) & present).sum())
    if not count:
        raise UserError("every sensor lies on a point where the data is missing")
    return Sensors(count, positions, stride)


def _clusters(grid: Grid, draws: Draws) -> Tensor:
    """Smooth random weights that leave parts of the domain nearly empty."""
    waves = draws.uniform(grid.ndim, 2, *[1] * grid.ndim)
    phases = [1.5 * waves[:, i, 0] * x + waves[:, i, 1] for i, x in enumerate(_shares(grid, waves))]
    return torch.sigmoid(5 * sum((torch.cos(2 * math.pi * phase) for phase in phases), waves.new_zeros(())))


def _tracks(grid: Grid, draws: Draws, count: int) -> Tensor:
    """Weights on parallel lines with room for `count` points, as ships, satellites and boreholes give."""
    offset, spacing, *random = draws.uniform(2 + 2 * grid.ndim, *[1] * grid.ndim).unbind(1)
    # Half of the components are all but zero, so that many tracks follow an axis.
    normal = torch.stack(
        [(2 * u - 1) * (1e-3 + (v < 0.5)) for u, v in zip(random[::2], random[1::2], strict=True)]
    )
    normal = normal / normal.norm(dim=0).clamp_min(1e-9)
    apart = grid.size / count * (0.4 + 0.6 * spacing)  # in points
    across = offset * apart
    for part, x, size in zip(normal, _shares(grid, offset), grid.shape, strict=True):
        across = across + part * x * size
    return (across % apart < 1) + 1e-4


def _shares(grid: Grid, like: Tensor) -> list[Tensor]:
    """Each axis's points as shares of its length, shaped to broadcast over the grid."""
    lines = (torch.arange(size, device=like.device) / size for size in grid.shape)
    return [line.view(-1, *[1] * (grid.ndim - i - 1)) for i, line in enumerate(lines)]
