"""Derivatives and interpolation along a grid's axes, for fields that may have gaps."""

import functools
import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis

# The offsets of each order's stencils. A point takes the last one for which it has the neighbours.
_STENCILS = {
    1: ((0, 1), (0, -1), (0, 1, 2), (0, -1, -2), (-1, 0, 1)),
    2: ((0, 1, 2), (0, -1, -2), (0, 1, 2, 3), (0, -1, -2, -3), (-1, 0, 1)),
}


def derivative(x: Tensor, known: Tensor, dim: int, axis: Axis, order: int) -> tuple[Tensor, Tensor]:
    """Of second order in the spacing, at walls and beside gaps too. Also where it could be formed."""
    along = (-1, *[1] * (x.ndim - dim - 1))

    @functools.cache
    def neighbour(offset: int) -> tuple[Tensor, Tensor]:
        return x.roll(-offset, dim), known.roll(-offset, dim)

    result, formed = torch.zeros_like(x), torch.zeros_like(known)
    for offsets in _STENCILS[order]:
        factors, inside = _stencil(axis, order, offsets, x.device)
        total, fits = torch.zeros_like(x), known & inside.view(along)
        for offset, factor in zip(offsets, factors.to(x.dtype), strict=True):
            values, there = neighbour(offset)
            total, fits = total + factor.view(along) * values, fits & there
        result, formed = torch.where(fits, total, result), formed | fits
    return result / axis.spacing**order, formed


@functools.lru_cache(maxsize=128)
def _stencil(axis: Axis, order: int, offsets: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each offset's factor at each point, per cell, and the points whose stencil meets no wall or hole."""
    wanted = torch.arange(axis.size)[:, None] + torch.tensor(offsets)
    laps, others = wanted.div(axis.size, rounding_mode="floor"), wanted % axis.size
    stretch = torch.cat([wanted.new_zeros(1), axis.holes().cumsum(0)])[: axis.size]
    inside = ((stretch[others] == stretch[:, None]) & ((laps == 0) | axis.periodic)).all(1)
    apart = torch.tensor(offsets).double().expand(wanted.shape)
    if axis.places:
        own = axis.coordinates()
        apart = ((own[others] + laps * axis.length - own[:, None]) / axis.spacing).where(
            inside[:, None], apart
        )
    powers = torch.arange(len(offsets))
    moments = (powers == order).double().expand(wanted.shape) * math.factorial(order)
    factors = torch.linalg.solve(apart[:, None] ** powers[:, None], moments[..., None])[..., 0]
    return factors.T.to(device), inside.to(device)


def corners(axes: Sequence[Axis], positions: Tensor) -> tuple[Tensor, Tensor]:
    """Linear along each axis. Between a wall or a hole and the point next to it, that point's value holds.

    A pole is no wall, so there the line goes on. That suits a wind too, whose sign changes across it.
    """
    sides = [_bracket(axis, along) for axis, along in zip(axes, positions.unbind(-1), strict=True)]
    points, shares = [], []
    for corner in itertools.product(*sides):
        point, share = torch.zeros_like(corner[0][0]), torch.ones_like(corner[0][1])
        for axis, (index, part) in zip(axes, corner, strict=True):
            point, share = point * axis.size + index, share * part
        points.append(point)
        shares.append(share)
    return torch.stack(points, -1), torch.stack(shares, -1)


def _bracket(axis: Axis, coordinates: Tensor) -> list[tuple[Tensor, Tensor]]:
    place = axis.index_of(coordinates)
    if not axis.periodic:
        first, last = (abs(end) == 90 and axis.size > 1 for end in axis.latitudes or (0, 0))
        place = place.clamp(-first, axis.size - 1 + last)
    # Rounding must not give a neighbour a share in a position that is on a point.
    whole = (place - place.round()).abs() < 1e-9
    if axis.places:
        whole |= axis.holes()[place.floor().long().clamp(0, len(axis.gaps()) - 1)]
    place = torch.where(whole, place.round(), place)
    below, above = place.floor(), place.ceil()
    if not axis.periodic:
        beyond = (place < 0) | (place > axis.size - 1)
        below = torch.where(beyond, below.clamp(0, axis.size - 2), below)
        above = torch.where(beyond, below + 1, above)
    return [(below.long() % axis.size, 1 - (place - below)), (above.long() % axis.size, place - below)]
