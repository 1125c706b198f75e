"""Real sine and cosine bases, applied one axis at a time so that memory stays linear in the grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis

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

    On a circle they are cos + sin, which is real and needs no Hermitian symmetry. With `at`, they are
    read at those fractional indices instead, or on a very long axis at the nearest whole ones.
    """

    matrix: Tensor | None
    indices: Tensor
    orders: Tensor
    amplitudes: Tensor
    picked: Tensor | None

    def __init__(
        self, axis: Axis, size: int | None = None, keep: Tensor | None = None, at: Tensor | None = None
    ) -> None:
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
        matrix, read = None, torch.arange(self.size) if at is None else at
        if len(read) * len(indices) <= LARGEST_MATRIX * (1 if at is None else 16):
            signed = angles if at is None else angles - 2 * math.pi * (indices > self.orders)
            matrix = (amplitudes * torch.exp(1j * read[:, None] * signed)).real.float()
        picked = None if at is None else at.round().long().clamp(0, self.size - 1)
        self.register_buffer("picked", picked, persistent=False)
        self.register_buffer("matrix", matrix, persistent=False)
        self.register_buffer("indices", indices, persistent=False)
        self.register_buffer("amplitudes", torch.view_as_real(amplitudes).float(), persistent=False)

    def synthesise(self, coefficients: Tensor, dim: int) -> Tensor:
        if self.matrix is not None:
            return along(self.matrix.to(coefficients.dtype), coefficients, dim)
        terms = coefficients.movedim(dim, -1) * torch.view_as_complex(self.amplitudes)
        spectrum = terms.new_zeros(*terms.shape[:-1], self.period).index_copy(-1, self.indices, terms)
        values = torch.fft.ifft(spectrum, norm="forward").real
        return values[..., slice(self.size) if self.picked is None else self.picked].movedim(-1, dim)

    def project(self, x: Tensor, dim: int) -> Tensor:
        """The transpose of `synthesise`."""
        if self.matrix is not None:
            return along(self.matrix.T.to(x.dtype), x, dim)
        spectrum = torch.fft.fft(x.movedim(dim, -1).float(), n=self.period)[..., self.indices]
        return (spectrum.conj() * torch.view_as_complex(self.amplitudes)).real.movedim(-1, dim)


def lengths(components: Sequence[Tensor]) -> Tensor:
    """The length of every vector of the lattice with these components along each axis."""
    return torch.stack(torch.meshgrid(*components, indexing="ij")).square().sum(0).sqrt()
