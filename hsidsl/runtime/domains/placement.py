"""Several spaces on one grid, the host, so that the method is written for one grid alone.

Each point of the host holds a copy of one point of a space, and every point has a copy. Copying commutes with
whatever acts point by point, so gaps, bounds, angles and two values all survive, and the way back is exact.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.grid import NO_SPACE, Grid
from hsidsl.runtime.domains.kinds import StoredGrid

GROWTH = 2  # times the points of the largest space, which the host may have to keep spaces in line


@dataclass(frozen=True)
class Placement:
    """Where a space lies on the host. Fields are (…, *points, channel)."""

    name: str
    own: StoredGrid
    host: StoredGrid
    along: tuple[int, ...] | None  # the host's axis for each of its own. None wraps it, or matches a mesh

    @property
    def named(self) -> Grid:
        return replace(self.own, name=self.name)

    @property
    def copies(self) -> bool:
        return self.own.size < self.host.size

    @property
    def moves(self) -> bool:
        """Whether the host lists its points in another way than it does itself."""
        return self.copies or not (self.own == self.host or (self.own.regular and self.host.regular))

    @property
    def as_scalar(self) -> "Placement":
        return Placement("", NO_SPACE, self.host, None)

    @property
    def other_ways(self) -> list["Placement"]:
        return [replace(self, along=dims) for dims in _ways(self.own, self.host) if dims != self.along]

    def spread(self, x: Tensor) -> Tensor:
        """From its own points, or from one value for them all, to the host's."""
        flat = x.flatten(-1 - self.own.ndim, -2)
        if flat.shape[-2] == 1:
            flat = flat.expand(*flat.shape[:-2], self.host.size, -1)
        elif self.moves:
            flat = flat.index_select(-2, self.tables(x.device)[0])
        return flat.unflatten(-2, self.host.shape)

    def picked(self, x: Tensor) -> Tensor:
        """From the host, by one copy of each point."""
        flat = x.flatten(-1 - self.host.ndim, -2)
        flat = flat.index_select(-2, self.tables(x.device)[1]) if self.moves else flat
        return flat.unflatten(-2, self.own.shape)

    def gathered(self, x: Tensor) -> Tensor:
        """From the host, by the average of each point's copies. It has no rounding where they agree."""
        picked = self.picked(x)
        if not self.copies:
            return picked
        apart = x - self.spread(picked)
        return picked + self.averaged(apart.where(apart.isfinite(), 0.0))

    def averaged(self, x: Tensor) -> Tensor:
        """The same, for values without gaps whose rounding does not matter."""
        (points, _, counts), flat = self.tables(x.device), x.flatten(-1 - self.host.ndim, -2)
        totals = flat.new_zeros(*flat.shape[:-2], self.own.size, x.shape[-1]).index_add(-2, points, flat)
        return (totals / counts[:, None]).unflatten(-2, self.own.shape)

    def spare(self, device: torch.device) -> Tensor:
        """The copies that `picked` leaves, (*host, 1)."""
        points, chosen, _ = self.tables(device)
        return (chosen[points] != torch.arange(self.host.size, device=device)).view(*self.host.shape, 1)

    def tables(self, device: torch.device) -> tuple[Tensor, ...]:
        """Flat: the point that each of the host's holds, the chosen copy of each point, and their number."""
        if device not in self._tables:
            points = self._points()
            counts = points.bincount(minlength=self.own.size)
            chosen = points.argsort(stable=True)[counts.cumsum(0) - counts]
            self._tables[device] = tuple(table.to(device) for table in (points, chosen, counts))
        return self._tables[device]

    def _points(self) -> Tensor:
        if self.along is None:
            plain = (self.own.regular and self.host.regular) or self.own.size == 1 or self.own == self.host
            return _nearest(self.own.size, self.host.size) if plain else _matched(self.own, self.host)
        flat = torch.zeros(self.host.shape, dtype=torch.long)
        for size, dim in zip(self.own.shape, self.along, strict=True):
            shape = [-1 if other == dim else 1 for other in range(self.host.ndim)]
            flat = flat * size + _nearest(size, self.host.shape[dim]).view(shape)
        return flat.flatten()

    @functools.cached_property
    def _tables(self) -> dict[torch.device, tuple[Tensor, ...]]:
        return {}


def place_spaces(spaces: Mapping[str, Grid]) -> dict[str, Placement]:
    """On a host of at most about twice the points of the largest."""
    grids, meshes = ([grid for grid in spaces.values() if grid.regular == kind] for kind in (True, False))
    if waiting := [mesh for mesh in meshes if not mesh.placed]:  # Only the data can tell which is largest.
        return {name: Placement(name, grid, waiting[0], None) for name, grid in spaces.items()}
    host = max(meshes + ([_host(grids)] if grids else []), key=lambda grid: grid.size)
    return {name: Placement(name, grid, host, _along(grid, host)) for name, grid in spaces.items()}


def _host(grids: list[Grid]) -> Grid:
    main, most = max(grids, key=lambda grid: (grid.ndim, grid.size)), max(grid.size for grid in grids)
    finest = [max(sizes) for sizes in zip(*(g.shape for g in grids if g.ndim == main.ndim), strict=True)]
    shape = finest if math.prod(finest) <= GROWTH * most else list(main.shape)
    while math.prod(shape) < most:  # a long line beside a small plane
        shape[shape.index(min(shape))] *= 2
    return main.resized(shape)


def _along(grid: Grid, host: Grid) -> tuple[int, ...] | None:
    """The choice bears only on how easily a map is learned, so it goes by likeness."""

    def unlike(own: Axis, other: Axis) -> float:
        sizes = (own.size != other.size) + bool(other.size % own.size)
        return sizes + (own.periodic != other.periodic) + (own.length != other.length)

    def unlikeness(dims: tuple[int, ...]) -> float:
        return sum(map(unlike, grid.axes, (host.axes[dim] for dim in dims)))

    return min(_ways(grid, host), key=unlikeness, default=None)


def _ways(grid: Grid, host: Grid) -> list[tuple[int, ...]]:
    """The host's axes that could take the grid's, in order."""
    along = grid != NO_SPACE and grid.regular and host.regular
    ways = itertools.combinations(range(host.ndim), grid.ndim) if along else ()
    return [dims for dims in ways if all(n <= host.shape[d] for n, d in zip(grid.shape, dims, strict=True))]


def _nearest(size: int, copies: int) -> Tensor:
    return (2 * torch.arange(copies) + 1) * size // (2 * copies)


def _matched(own: Grid, host: Grid) -> Tensor:
    """Both sets of points are halved again and again, so that points near each other stay so."""
    ours, theirs = (grid.points().flatten(0, -2).numpy() for grid in (own, host))
    parts, copies = np.zeros(len(ours), int), np.zeros(len(theirs), int)

    def halved(points: np.ndarray, groups: np.ndarray, firsts: np.ndarray, axis: int) -> np.ndarray:
        order, counts = np.lexsort((*points.T, points[:, axis], groups)), np.bincount(groups)
        return 2 * groups + (order.argsort() - (counts.cumsum() - counts)[groups] >= firsts[groups])

    for level in range((len(ours) - 1).bit_length()):
        counts, axis = np.bincount(parts), level % min(ours.shape[1], theirs.shape[1])
        firsts = (counts + 1) // 2
        copies = halved(theirs, copies, np.bincount(copies) * firsts // counts.clip(1), axis)
        parts = halved(ours, parts, firsts, axis)
    return torch.from_numpy(parts.argsort()[np.sort(parts).searchsorted(copies)])
