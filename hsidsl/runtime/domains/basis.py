"""A grid's spectral basis, and the spectra of fields in it."""

import math
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.grid import Grid
from hsidsl.runtime.domains.waves import Waves, lengths


class Basis(nn.Module):
    """An exactly invertible transform of grid values: Fourier on a circle, cosines on a side of a box.

    It is scaled so that squared coefficients sum to the field's mean square, on any grid. With `modes`, it
    keeps only the orders below that on each axis. With `sines` it is for filters that vanish on the walls,
    and doubles the last mode.
    """

    def __init__(self, grid: Grid, modes: int | None = None, sines: bool = False) -> None:
        super().__init__()
        assert grid.regular, "a mesh has a `basis` of its own"
        wall: Literal["dirichlet", "neumann"] = "dirichlet" if sines else "neumann"
        self.points, self.waves = grid.size, []
        for axis in grid.axes:
            unit = Axis(axis.size, "fourier", "left") if axis.periodic else Axis(axis.size, wall, "centres")
            whole = Waves(unit)
            self.waves.append(whole if modes is None else Waves(unit, keep=whole.orders < modes))
        self.axes = nn.ModuleList(self.waves)
        self.components = [w.wave_numbers / a.length for w, a in zip(self.waves, grid.axes, strict=True)]

    def analyse(self, x: Tensor) -> Tensor:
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
