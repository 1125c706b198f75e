"""The spherical harmonics of a grid: the eigenfunctions of its Laplacian, orthonormal in its cells' areas.

Unlike the exact ones, they are complete on any latitudes, and so can be inverted.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.basis import Basis
from hsidsl.runtime.domains.domain import weighed
from hsidsl.runtime.domains.eigenfunctions import solved, stiffness
from hsidsl.runtime.domains.spheres.zonal import Zonal, groups
from hsidsl.runtime.domains.waves import Waves

POLE = 0.01  # cells: the radius that is taken for a row on a pole, which no wave but the constant can reach


class Harmonics(Basis):
    """The mode (j, ±m) has m waves round the globe and j nodes between the poles. Its degree is j + m."""

    groups: Tensor
    shells: Tensor

    def __init__(self, north: Axis, east: Axis, radius: float, modes: int | None = None) -> None:
        nn.Module.__init__(self)
        circle = Axis(east.size, "fourier", "left")
        self.circle = Waves(circle, keep=Waves(circle).orders < (modes or east.size))
        orders, self.points = self.circle.orders, north.size * east.size
        self.register_buffer("groups", groups(north.size, orders), persistent=False)
        count = min(modes or north.size, north.size)
        squares, functions = _found(north, radius, int(orders.max()))
        self.zonal = Zonal(functions[..., :count], self.groups)
        shares = north.weights() / north.weights().mean()
        self.register_buffer("density", shares.float()[:, None, None], persistent=False)
        self.distinct, self.cell = (count + 1, int(orders.max()) + 1), north.spacing * east.spacing
        self.components = [
            torch.arange(count) * math.pi / north.length,
            self.circle.wave_numbers / east.length,
        ]
        # The degree l, where k² = l(l + 1). Modes that only the cells near a pole can hold count alike.
        degrees = (squares[self.groups, :count].T * radius**2 + 0.25).sqrt() - 0.5
        self.degrees = (degrees / radius).clamp_max(math.pi * math.hypot(1 / north.spacing, 1 / east.spacing))
        shells = (self.degrees * radius).round().long().clamp_max(int(orders.max()))
        self.register_buffer("shells", shells.flatten(), persistent=False)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return self.circle.synthesise(self.zonal(coefficients), 2)

    def analyse(self, x: Tensor) -> Tensor:
        assert self.density is not None
        waves = self.circle.project(x, 2) * (self.density / self.points).to(x.dtype)
        return self.zonal(waves, transposed=True)

    def wave_numbers(self) -> Tensor:
        return self.degrees

    def squares_per_cell(self) -> Tensor:
        return self.degrees**2 * self.cell

    def by_mode(self, table: Tensor) -> Tensor:
        """The last row is by degree and is added to all, so that an isotropic part is learned once."""
        isotropic = table[-1].index_select(0, self.shells).unflatten(0, self.degrees.shape)
        return table[:-1].index_select(1, self.circle.orders) + isotropic

    def _variances(self, power: Tensor) -> Tensor:
        matrices = self.zonal.matrices
        grouped = power.new_zeros(len(matrices), len(power), power.shape[-1])
        return (matrices.square() @ grouped.index_add(0, self.groups, power.transpose(0, 1))).sum(0)[:, None]

    def whitening(self) -> Tensor:
        assert self.density is not None
        squares = (self.zonal.matrices * self.density[:, 0]).square().mean(1)
        return self.points / squares[self.groups].T[..., None]


class HeatTaper:
    """The sphere's Gaussian is its heat kernel, which is a covariance."""

    def __init__(self, basis: Harmonics, axes: Sequence[Axis], radius: float) -> None:
        self.basis, self.radius, self.finest = basis, radius, max(axis.spacing for axis in axes)
        self.area = float(math.prod(axis.weights().sum() for axis in axes))

    def __call__(self, rows: Tensor, radius: float) -> Tensor:
        if math.isinf(radius):
            return rows.sum((1, 2), keepdim=True).expand_as(rows)

        def heat(degrees: Tensor) -> Tensor:
            return (-degrees * (degrees + 1) * (radius / self.radius) ** 2 / 2).exp()

        basis, degrees = self.basis.to(rows.device), torch.arange(int(8 * self.radius / radius) + 2).double()
        peak = float((heat(degrees) * (2 * degrees + 1)).sum()) / (4 * math.pi * self.radius**2)
        gains = heat(basis.degrees * self.radius).to(rows)[..., None] * basis.points / (self.area * peak)
        return basis.synthesise(gains * basis.analyse(weighed(rows[..., None], basis.density, -1)))[..., 0]


@functools.lru_cache(maxsize=8)
def _found(north: Axis, radius: float, highest: int) -> tuple[Tensor, Tensor]:
    """For each group of zonal waves, the eigenvalues of -Δ and the functions, whose mean squares are 1."""
    orders = torch.arange(highest + 1)
    chosen, weights, matrix = groups(north.size, orders), north.weights(), stiffness(north)
    radii = (radius * north.latitude(north.coordinates()).deg2rad().cos()).clamp_min(POLE * north.spacing)
    middles = chosen.bincount(orders.double()) / chosen.bincount()
    squares, functions = (
        torch.empty(len(middles), north.size).double(),
        torch.empty(len(middles), *matrix.shape),
    )
    for group, order in enumerate(middles):
        k, own = solved(matrix + (weights * (order / radii) ** 2).diag(), weights)
        squares[group], functions[group] = k**2, own * weights.sum().sqrt()
    return squares, functions
