"""An orthogonal basis on any set of points, which costs time in proportion to their number.

It begins with the box's smoothest cosines, made orthogonal on the points. Householder's reflections complete
it with functions that each lie nearly on one point.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.basis import Basis

DEPENDENT = 1e-7  # A cosine that the earlier ones give to within this is replaced by a point's own function.


def smoothest(sides: Sequence[float], count: int) -> Tensor:
    """The angular wave vectors of a box's first cosines, (count, dimension) in float64."""
    longest = max(sides)
    reach = longest * (2 * count / math.prod(side for side in sides if side > longest / count)) ** (
        1 / sum(side > longest / count for side in sides)
    )
    axes = [torch.arange(int(reach * side / longest) + 1).double() / max(side, 1e-300) for side in sides]
    vectors = math.pi * torch.cartesian_prod(*axes)
    return vectors[vectors.norm(dim=1).float().argsort(stable=True)[:count]]


def cosines(offsets: Tensor, vectors: Tensor) -> Tensor:
    """(..., point, function), at these offsets from the box's lower corner."""
    return math.prod(torch.cos(x[..., None] * k) for x, k in zip(offsets.unbind(-1), vectors.T, strict=True))  # type: ignore[return-value]


class MeshBasis(Basis):
    """Without `offsets`, it waits for a batch to say where its points are."""

    vectors: Tensor
    order: Tensor | None
    places: Tensor | None
    reflectors: Tensor | None  # (batch or 1, point, reflection)
    mixing: Tensor | None

    def __init__(
        self, vectors: Tensor, axis: Axis, shared: bool, offsets: Tensor | None, order: Tensor | None = None
    ) -> None:
        """`offsets` are (batch or 1, point, coordinate). For them and `vectors`, the axis's length is 1."""
        nn.Module.__init__(self)
        self.axis, self.points, self.shared, self.smooth = axis, axis.size, shared, len(vectors)
        reflectors, mixing = (
            (None, None) if offsets is None else _reflections(cosines(offsets.double(), vectors))
        )
        buffers = {"vectors": vectors, "order": order, "places": None if order is None else order.argsort()}
        for name, x in (buffers | {"reflectors": reflectors, "mixing": mixing}).items():
            self.register_buffer(name, x, persistent=False)

    def at(self, place: Tensor | None) -> Basis:
        if self.reflectors is not None or place is None:
            return self
        return MeshBasis(
            self.vectors, self.axis, self.shared, place[..., 1 : 1 + self.vectors.shape[1]].detach()
        )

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
        smooth = self.vectors.norm(dim=1).cpu() / self.axis.length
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
