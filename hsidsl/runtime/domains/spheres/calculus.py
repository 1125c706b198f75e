"""The sphere's derivatives, per unit of length. Each also says where it could be formed from `known` values.

Stencils do not cross a pole, where a wind's components change sign. On a pole, north and east are those of
the column's own meridian.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hsidsl.runtime.domains import stencils
from hsidsl.runtime.domains.axis import Axis

Formed = tuple[Tensor, Tensor]


def metric(radii: Tensor, latitudes: Tensor) -> Tensor:
    """The last three fields of a `Calculus`, from the radii of the rows' circles."""
    inverse, sines = (1 / radii).where(radii > 0, 0), latitudes.deg2rad().sin()
    return torch.stack([inverse, sines * inverse, sines * (radii == 0)])[..., None, None]


@dataclass(frozen=True)
class Calculus:
    axes: Sequence[Axis]
    signs: tuple[int, int]  # whether they run north and east
    inverse: Tensor  # 1/(R cos φ) for each row, but 0 on a pole
    narrowing: Tensor  # tan φ/R, likewise
    pole: Tensor  # 1 on the north pole, -1 on the south pole, and else 0

    def northward(self, x: Tensor, known: Tensor, order: int = 1) -> Formed:
        found, formed = stencils.derivative(x, known, 1, self.axes[0], order)
        return found * self.signs[0] ** order, formed

    def eastward(self, x: Tensor, known: Tensor) -> Formed:
        """On a pole it is the limit, which l'Hôpital's rule gives from the northward slope."""
        (slope, formed), inside = self.northward(x, known), self.pole == 0
        found, fits = self._by_longitude(torch.where(inside, x, slope), known & (formed | inside), 1)
        return found * (self.inverse - self.pole), fits

    def laplacian(self, x: Tensor, known: Tensor) -> Formed:
        (slope, _), (bend, formed) = (self.northward(x, known, order) for order in (1, 2))
        zonal, fits = self._by_longitude(x, known, 2)
        return self._at_poles(bend - self.narrowing * slope + self.inverse**2 * zonal, formed & fits, bend)

    def outflow(self, x: Tensor, known: Tensor, direction: int) -> Formed:
        if direction == 1:
            found, formed = self._by_longitude(x, known, 1)
            return found * self.inverse, formed
        slope, formed = self.northward(x, known)
        return self._at_poles(slope - self.narrowing * x, formed, slope)

    def _by_longitude(self, x: Tensor, known: Tensor, order: int) -> Formed:
        found, formed = stencils.derivative(x, known, 2, replace(self.axes[1], length=2 * math.pi), order)
        return found * self.signs[1] ** order, formed

    def _at_poles(self, x: Tensor, formed: Tensor, radial: Tensor) -> Formed:
        """There a divergence is twice the average, over all directions, of its part along a meridian."""
        inside, everywhere = self.pole == 0, formed.all(2, keepdim=True)
        return x.where(inside, 2 * radial.mean(2, keepdim=True)), formed.where(inside, everywhere)
