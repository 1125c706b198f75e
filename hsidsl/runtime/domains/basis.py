"""Real sine and cosine bases, applied one axis at a time so that memory stays linear in the grid."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.grid import Axis, Grid

LARGEST_MATRIX = 512**2  # past this, an axis is transformed by FFT


def along(matrix: Tensor, x: Tensor, dim: int) -> Tensor:
    """Apply a (new, old) matrix along one dimension."""
    trailing = math.prod(x.shape[dim + 1 :])
    if trailing < 8:  # a batch of such thin products is slower than one transposed product
        moved = x.movedim(dim, -1)
        return (moved.reshape(-1, x.shape[dim]) @ matrix.T).view(*moved.shape[:-1], -1).movedim(-1, dim)
    columns = x.reshape(-1, x.shape[dim], trailing)
    product = torch.bmm(matrix.expand(len(columns), -1, -1), columns)
    return product.view(*x.shape[:dim], len(matrix), *x.shape[dim + 1 :])


class Waves(nn.Module):
    """The eigenfunctions of -Δ on one axis, orthonormal in L², at its first `size` points.

    On a circle they are cos + sin, which is real and needs no Hermitian symmetry.
    """

    matrix: Tensor | None
    indices: Tensor
    orders: Tensor
    amplitudes: Tensor

    def __init__(self, axis: Axis, size: int | None = None, keep: Tensor | None = None) -> None:
        super().__init__()
        self.size = size or axis.size
        self.period = axis.cells if axis.periodic else 2 * axis.cells
        indices = torch.arange(axis.size)
        if axis.basis == "dirichlet":
            indices = torch.arange(1, axis.cells + (axis.points == "centres"))
        indices = indices if keep is None else indices[keep]
        self.register_buffer("orders", torch.minimum(indices, self.period - indices), persistent=False)
        self.wave_numbers = 2 * math.pi * self.orders.double() / (self.period * axis.spacing)

        angles = 2 * math.pi * indices.double() / self.period
        phase = {"neumann": 0.0, "dirichlet": math.pi / 2, "fourier": math.pi / 4}[axis.basis]
        constant = (indices == 0) & (axis.basis == "neumann")
        heights = ((2 - constant.double()) / axis.length).sqrt()
        amplitudes = torch.polar(heights, angles * (0.5 if axis.points == "centres" else 0.0) - phase)
        doubled = torch.fft.fft(angles.new_ones(self.size), n=self.period)[2 * indices % self.period].conj()
        self.mean_squares = (heights**2 + (amplitudes**2 * doubled).real / self.size) / 2
        matrix = None
        if self.size * len(indices) <= LARGEST_MATRIX:
            matrix = (amplitudes * torch.exp(1j * torch.arange(self.size)[:, None] * angles)).real.float()
        self.register_buffer("matrix", matrix, persistent=False)
        self.register_buffer("indices", indices, persistent=False)
        self.register_buffer("amplitudes", torch.view_as_real(amplitudes).float(), persistent=False)

    def synthesise(self, coefficients: Tensor, dim: int) -> Tensor:
        if self.matrix is not None:
            return along(self.matrix.to(coefficients.dtype), coefficients, dim)
        terms = coefficients.movedim(dim, -1) * torch.view_as_complex(self.amplitudes)
        spectrum = terms.new_zeros(*terms.shape[:-1], self.period).index_copy(-1, self.indices, terms)
        return torch.fft.ifft(spectrum, norm="forward").real[..., : self.size].movedim(-1, dim)

    def project(self, x: Tensor, dim: int) -> Tensor:
        """The transpose of `synthesise`."""
        if self.matrix is not None:
            return along(self.matrix.T.to(x.dtype), x, dim)
        spectrum = torch.fft.fft(x.movedim(dim, -1).float(), n=self.period)[..., self.indices]
        return (spectrum.conj() * torch.view_as_complex(self.amplitudes)).real.movedim(-1, dim)


def lengths(components: Sequence[Tensor]) -> Tensor:
    """The length of every vector of the lattice with these components along each axis."""
    return torch.stack(torch.meshgrid(*components, indexing="ij")).square().sum(0).sqrt()


class Basis(nn.Module):
    """An exactly invertible transform of grid values: Fourier on a circle, cosines on a side of a box.

    It is scaled so that squared coefficients sum to the field's mean square, on any grid. With `modes`, it
    keeps only the orders below that on each axis. With `sines` it is for filters that vanish on the walls,
    and doubles the last mode.
    """

    def __init__(self, grid: Grid, modes: int | None = None, sines: bool = False) -> None:
        super().__init__()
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


@lru_cache(maxsize=16)
def basis_of(grid: Grid, device: torch.device | str = "cpu") -> Basis:
    return Basis(grid).to(device)


def wave_numbers(grid: Grid) -> Tensor:
    """The angular wave number of each coefficient, (*grid,) in float64."""
    return lengths(basis_of(grid).components)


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
