"""An orthogonal basis on any set of points, which costs time in proportion to their number.

It begins with the box's smoothest cosines, made orthogonal on the points. Householder's reflections complete
it with functions that each lie nearly on one point.
"""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.basis import Basis

DEPENDENT = 1e-7  # A cosine that the earlier ones give to within this is replaced by a point's own function.


class Cosines(nn.Module):
    """The smoothest of a box whose longest side is 1. They crowd where the points do, as on a graded mesh.

    `foci` has each axis's centre and width. The cosines are even in asinh((x - centre)/width), or in x if the
    width is 0.
    """

    vectors: Tensor  # (cosine, coordinate), in radians for each unit of length

    def __init__(self, sides: Sequence[float], foci: Sequence[tuple[float, float]], count: int) -> None:
        super().__init__()
        self.foci, self.count = foci, count
        ends = self._stretched(torch.tensor([[0.0] * len(sides), sides], dtype=torch.float64))
        self.starts, spans = ends[0].tolist(), (ends[1] - ends[0]).tolist()
        self.scales = [side / span if span else 0.0 for side, span in zip(sides, spans, strict=True)]
        long = [side for side in sides if side >= 1 / count]
        reach = (2 * count / math.prod(long)) ** (1 / len(long))
        axes = [torch.arange(int(reach * side) + 1).double() / max(side, 1e-300) for side in sides]
        vectors = math.pi * torch.cartesian_prod(*axes)
        smoothest = vectors.norm(dim=1).float().argsort(stable=True)[:count]
        self.register_buffer("vectors", vectors[smoothest], persistent=False)

    def forward(self, place: Tensor) -> Tensor:
        """(..., point, cosine), from each point's share and its offset from the box's lower corner."""
        along = self._stretched(place[..., 1 : 1 + len(self.foci)]).unbind(-1)
        parts = zip(along, self.starts, self.scales, self.vectors.to(place.dtype).T, strict=True)
        return reduce(
            torch.mul, (torch.cos((x - start)[..., None] * (scale * k)) for x, start, scale, k in parts)
        )

    def _stretched(self, offsets: Tensor) -> Tensor:
        along = zip(offsets.unbind(-1), self.foci, strict=True)
        return torch.stack(
            [((x - centre) / width).asinh() if width else x for x, (centre, width) in along], -1
        )


class MeshBasis(Basis):
    """Without a `place`, it waits for a batch to say where its points are."""

    order: Tensor | None
    places: Tensor | None
    reflectors: Tensor | None  # (batch or 1, point, reflection)
    mixing: Tensor | None

    def __init__(
        self, cosines: Cosines, axis: Axis, shared: bool, place: Tensor | None, order: Tensor | None = None
    ) -> None:
        nn.Module.__init__(self)
        self.cosines, self.axis, self.shared = cosines, axis, shared
        self.points, self.smooth = axis.size, cosines.count
        reflectors, mixing = (None, None) if place is None else _reflections(cosines(place.detach().double()))
        buffers = {"density": None, "order": order, "places": None if order is None else order.argsort()}
        for name, x in (buffers | {"reflectors": reflectors, "mixing": mixing}).items():
            self.register_buffer(name, x, persistent=False)

    def at(self, place: Tensor | None) -> Basis:
        if self.reflectors is not None or place is None:
            return self
        return MeshBasis(self.cosines, self.axis, self.shared, place)

    def analyse(self, x: Tensor) -> Tensor:
        return self._reflected(x if self.order is None else x[:, self.order], True) / math.sqrt(self.points)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        x = self._reflected(coefficients, False) * math.sqrt(self.points)
        return x if self.places is None else x[:, self.places]

    def pooled(self, power: Tensor) -> Tensor:
        if self.shared:
            return power
        smooth, rest = power.tensor_split([self.smooth], -2)
        return torch.cat([smooth, rest.mean(-2, keepdim=True).expand_as(rest)], -2)

    def wave_numbers(self) -> Tensor:
        """The functions that lie on one point count as a little rougher than the last cosine."""
        smooth = self.cosines.vectors.norm(dim=1).cpu() / self.axis.length
        return torch.cat([smooth, (1.5 * smooth[-1]).expand(self.points - self.smooth)])

    def _reflected(self, x: Tensor, transposed: bool) -> Tensor:
        assert self.reflectors is not None and self.mixing is not None, "`at` places the basis on a batch"
        reflectors, mixing = self.reflectors.to(x.dtype), self.mixing.to(x.dtype)
        # With the points last, one mesh for all rows makes each of these a single product.
        if len(reflectors) == 1:
            reflectors, mixing = reflectors[0], mixing[0]
        return x - (x.mT @ reflectors @ (mixing if transposed else mixing.mT) @ reflectors.mT).mT


def _reflections(functions: Tensor) -> tuple[Tensor, Tensor]:
    """Y and T, where I - Y T Yᵀ is orthogonal and its first columns span these (batch, point, function)."""
    points, count = functions.shape[1:]
    corner = torch.eye(points, count, dtype=functions.dtype, device=functions.device)
    packed, factors = torch.geqrf(functions + DEPENDENT * math.sqrt(points) * corner)
    reflectors = packed.tril(-1) + corner
    inverse = (reflectors.mT @ reflectors).triu(1) + (1 / factors.clamp_min(1e-30)).diag_embed()
    return reflectors.float(), torch.linalg.solve_triangular(inverse, corner[:count], upper=True).float()
