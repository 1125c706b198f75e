"""A grid's spectral basis, and the spectra of fields in it."""

import math
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Literal

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.domain import weighed
from hsidsl.runtime.domains.eigenfunctions import Eigenfunctions, is_solved
from hsidsl.runtime.domains.grid import Grid
from hsidsl.runtime.domains.waves import Waves, along, lengths


class Basis(nn.Module):
    """An exactly invertible transform of grid values: Fourier on a circle, cosines on a side of a box.

    It is scaled so that squared coefficients sum to the field's mean square, on any grid. With `modes`, it
    keeps only the orders below that on each axis. With `sines` it is for filters that vanish on the walls,
    and doubles the last mode. An uneven axis has its Laplacian's eigenfunctions instead.
    """

    density: Tensor | None  # the points' shares in that mean square, if they differ

    def __init__(self, grid: Grid, modes: int | None = None, sines: bool = False) -> None:
        super().__init__()
        assert grid.regular, "a mesh has a `basis` of its own"
        wall: Literal["dirichlet", "neumann"] = "dirichlet" if sines else "neumann"
        self.points, self.spacings = grid.size, [axis.spacing for axis in grid.axes]
        self.waves: list[Waves | Eigenfunctions] = []
        self.components, self.shares = [], []
        for axis in grid.axes:
            shares = torch.ones(axis.size)
            waves: Waves | Eigenfunctions
            if is_solved(axis):
                assert modes is None, "`local_basis` has few modes"
                axis = replace(axis, basis="fourier" if axis.periodic else wall)
                waves = Eigenfunctions(axis, scale=math.sqrt(axis.weights().sum()))
                shares, k = (axis.weights() / axis.weights().mean()).float(), waves.wave_numbers
            else:
                unit = (
                    Axis(axis.size, "fourier", "left") if axis.periodic else Axis(axis.size, wall, "centres")
                )
                waves = Waves(unit)
                if modes is not None:  # Sines have no order 0, and keep at least their first.
                    waves = Waves(unit, keep=waves.orders < max(modes, int(waves.orders[0]) + 1))
                k = waves.wave_numbers / axis.length
            self.waves.append(waves)
            # Modes that only the finest cells can hold count alike.
            self.components.append(k.clamp_max(math.pi * axis.size / axis.length) if is_solved(axis) else k)
            self.shares.append(shares)
        self.axes = nn.ModuleList(self.waves)
        # The number of modes along each axis, if ±k count as one.
        self.distinct = tuple(int(waves.orders.max()) + 1 for waves in self.waves)
        uneven = any(map(is_solved, grid.axes))
        self.register_buffer("density", _outer(self.shares) if uneven else None, persistent=False)

    def analyse(self, x: Tensor) -> Tensor:
        x = weighed(x, self.density)
        for dim, waves in enumerate(self.waves, 1):
            x = waves.project(x, dim)
        return x / self.points

    def synthesise(self, coefficients: Tensor) -> Tensor:
        for dim, waves in enumerate(self.waves, 1):
            coefficients = waves.synthesise(coefficients, dim)
        return coefficients

    def at(self, place: Tensor | None) -> "Basis":
        """At the points of a batch whose cases bring their own."""
        return self

    def pooled(self, power: Tensor) -> Tensor:
        """With one value for all the modes that cannot be told apart from case to case."""
        return power

    def wave_numbers(self) -> Tensor:
        return lengths(self.components)

    def squares_per_cell(self) -> Tensor:
        """Of the wave numbers, with the spacing as the unit of length."""
        per_cell = (k * spacing for k, spacing in zip(self.components, self.spacings, strict=True))
        return torch.stack(torch.meshgrid(*per_cell, indexing="ij")).square().sum(0)

    def by_mode(self, table: Tensor) -> Tensor:
        """From (*distinct, channel). ±k share a gain, or a filter would not commute with a shift."""
        for dim, waves in enumerate(self.waves):
            table = table.index_select(dim, waves.orders)
        return table

    def unevenness(self, spectrum: Tensor, z: Tensor) -> Tensor:
        """The relative variance at each point of a field of independent modes. Rows of noise `z` may tell it.

        It is largest at a wall. Where points crowd there, too little of the loss lies on them to undo that.
        """
        return (self._variances(spectrum) + 1e-30) / (spectrum.flatten(0, -2).sum(0) + 1e-30)

    def _variances(self, power: Tensor) -> Tensor:
        """At each point, of independent modes with this (*grid, channel). An even axis has their average."""
        for dim, waves in enumerate(self.waves):
            if isinstance(waves, Eigenfunctions):
                power = along(waves.matrix.square(), power, dim)
            else:
                power = power.sum(dim, keepdim=True)
        return power

    def whitening(self) -> Tensor:
        """The inverse of each mode's power in a field of independent unit values."""
        if self.density is None:
            return torch.tensor(float(self.points))
        powers = [
            (waves.matrix * shares[:, None]).square().mean(0) if isinstance(waves, Eigenfunctions) else shares
            for waves, shares in zip(self.waves, self.shares, strict=True)
        ]
        return self.points / _outer(powers)


def _outer(factors: list[Tensor]) -> Tensor:
    return reduce(lambda outer, own: outer[..., None] * own, factors)[..., None]


@lru_cache(maxsize=16)
def basis_of(grid: Grid, device: torch.device | str = "cpu") -> Basis:
    return grid.basis().to(device)


def wave_numbers(grid: Grid) -> Tensor:
    """The angular wave number of each coefficient, (*grid,) in float64."""
    return basis_of(grid).wave_numbers()


def power_spectrum(x: Tensor, grid: Grid) -> Tensor:
    return basis_of(grid, x.device).analyse(x).square()


def radial_spectrum(x: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Wave numbers (shells,) and each shell's mean power per mode (batch, shells, channel).

    The shells depend on the domain and not on the resolution, so spectra on two grids can be compared.
    """
    width = min((2 if axis.periodic else 1) * math.pi / axis.length for axis in grid.axes)
    shells, members, counts = (
        (wave_numbers(grid) / width).round().flatten().unique(return_inverse=True, return_counts=True)
    )
    power = power_spectrum(x, grid).flatten(1, -2)
    totals = power.new_zeros(len(x), len(shells), x.shape[-1]).index_add(1, members.to(x.device), power)
    return shells * width, totals / counts[:, None].to(totals)
