"""Derivatives and interpolation along a grid's axes, for fields that may have gaps."""

import functools
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis

# Each maps an offset to its coefficient. A point takes the last one for which it has the neighbours.
_ONE_SIDED = {
    1: ({0: -1.0, 1: 1.0}, {0: -1.5, 1: 2.0, 2: -0.5}),
    2: ({0: 1.0, 1: -2.0, 2: 1.0}, {0: 2.0, 1: -5.0, 2: 4.0, 3: -1.0}),
}
_CENTRAL = {1: {-1: -0.5, 1: 0.5}, 2: {-1: 1.0, 0: -2.0, 1: 1.0}}


def derivative(x: Tensor, known: Tensor, dim: int, axis: Axis, order: int) -> tuple[Tensor, Tensor]:
    """Of second order in the spacing, at walls and beside gaps too. Also where it could be formed."""
    places = torch.arange(axis.size, device=x.device).view(-1, *[1] * (x.ndim - dim - 1))

    @functools.cache
    def neighbour(offset: int) -> tuple[Tensor, Tensor]:
        inside = (places >= -offset) & (places < axis.size - offset) | axis.periodic
        return x.roll(-offset, dim), known.roll(-offset, dim) & inside

    stencils = [
        {side * offset: side**order * factor for offset, factor in stencil.items()}
        for stencil in _ONE_SIDED[order]
        for side in (1, -1)
    ]
    result, formed = torch.zeros_like(x), torch.zeros_like(known)
    for stencil in (*stencils, _CENTRAL[order]):
        total, fits = torch.zeros_like(x), known
        for offset, factor in stencil.items():
            values, there = neighbour(offset)
            total, fits = total + factor * values, fits & there
        result, formed = torch.where(fits, total, result), formed | fits
    return result / axis.spacing**order, formed


def corners(axes: Sequence[Axis], positions: Tensor) -> tuple[Tensor, Tensor]:
    """Linear along each axis. Between a wall and the point next to it, that point's value holds."""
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
    place = (coordinates - axis.coordinates()[0]) / axis.spacing
    place = place if axis.periodic else place.clamp(0, axis.size - 1)
    # Rounding must not give a neighbour a share in a position that is on a point.
    place = torch.where((place - place.round()).abs() < 1e-9, place.round(), place)
    below, above = place.floor(), place.ceil()
    return [(below.long() % axis.size, 1 - (place - below)), (above.long() % axis.size, place - below)]
