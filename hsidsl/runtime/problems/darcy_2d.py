"""Darcy flow on the unit square: -∇·(a ∇ψ) = 1, with ψ = 0 on the boundary and a either 3 or 12."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

TOLERANCE = 3e-6  # in the energy norm; float32 gains nothing from going further


def draw(generator: torch.Generator, count: int, size: int) -> tuple[Tensor, Tensor]:
    """Permeability and pressure at the cell centres."""
    cosines, amplitude = series(size)
    field = _on_both_axes(cosines, amplitude * torch.randn(count, size, size, generator=generator))
    permeability = torch.where(field >= 0, 12.0, 3.0)
    return permeability.to(torch.uint8), pressure_of(permeability)


def series(size: int) -> tuple[Tensor, Tensor]:
    """The cosines (point, mode) and amplitudes (mode, mode) of the field whose sign gives a."""
    k = torch.arange(size)
    amplitude = 1 / (math.pi**2 * (k[:, None] ** 2 + k**2) + 9)
    amplitude[0, 0] = 0
    return _grid_matrices(size)[0], amplitude


def pressure_of(permeability: Tensor) -> Tensor:
    _, to_nodes, to_centres = _grid_matrices(permeability.shape[-1])
    at_nodes = _on_both_axes(to_nodes, permeability).clamp_(min=0.5)  # the spline overshoots at jumps
    return _on_both_axes(to_centres, solve(at_nodes, torch.ones_like(at_nodes)))


def solve(permeability: Tensor, forcing: Tensor) -> Tensor:
    """The five-point solution on (batch, n, n) nodes: conjugate gradients, preconditioned by the Laplacian.

    The preconditioner is zero on the boundary, so the iterates are too, and no step has to slice it off.
    """
    count, size, _ = permeability.shape
    sines, inverse_eigenvalues = _laplacian(size)
    a = permeability.flatten()
    # On the flat array a neighbour is one shift away. Faces that wrap join boundary nodes and carry nothing.
    faces = [(shift, (a[shift:] + a[:-shift]) / 2) for shift in (1, size)]

    def stencil(p: Tensor) -> Tensor:
        p, result = p.flatten(), torch.zeros_like(a)
        for shift, conductance in faces:
            jump = p[shift:] - p[:-shift]
            result[shift:].addcmul_(conductance, jump)
            result[:-shift].addcmul_(conductance, jump, value=-1)
        return result.view(count, size, size)

    def precondition(r: Tensor) -> Tensor:
        return _on_both_axes(sines, _on_both_axes(sines, r).mul_(inverse_eigenvalues))

    def dot(u: Tensor, v: Tensor) -> Tensor:
        return (u * v).sum((1, 2), keepdim=True)

    pressure, residual = torch.zeros_like(forcing), forcing / (size - 1) ** 2
    direction = precondition(residual)
    energy = dot(residual, direction)
    goal = energy * TOLERANCE**2
    while (energy > goal).any():
        image = stencil(direction)
        step = (energy / dot(direction, image)).nan_to_num_()  # 0/0 once a uniform medium is solved exactly
        pressure.addcmul_(step, direction)
        residual.addcmul_(step, image, value=-1)
        smoothed = precondition(residual)
        previous, energy = energy, dot(residual, smoothed)
        direction = smoothed.addcmul_((energy / previous).nan_to_num_(), direction)
    return pressure


def _on_both_axes(matrix: Tensor, fields: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(fields), -1, -1), fields @ matrix.T)


@functools.cache
def _laplacian(size: int) -> tuple[Tensor, Tensor]:
    """The orthonormal sine transform, padded with zeros on the boundary, and 1/eigenvalues in it."""
    index = torch.arange(size, dtype=torch.float64)
    angle = math.pi * index / (size - 1)
    sines = torch.zeros(size, size)
    sines[1:-1, 1:-1] = (math.sqrt(2 / (size - 1)) * torch.sin(angle[:, None] * index))[1:-1, 1:-1]
    eigenvalues = 2 - 2 * angle.cos()
    return sines, (1 / (eigenvalues[:, None] + eigenvalues)).nan_to_num(posinf=0).float()


@functools.cache
def _grid_matrices(size: int) -> tuple[Tensor, ...]:
    """The cosine series at the centres, and cubic splines from centres to nodes and back."""
    from scipy.fft import idct
    from scipy.interpolate import CubicSpline

    centres, nodes, identity = (np.arange(size) + 0.5) / size, np.linspace(0, 1, size), np.eye(size)
    matrices = (
        idct(identity, axis=0, norm="ortho"),
        CubicSpline(centres, identity)(nodes),
        CubicSpline(nodes, identity)(centres),
    )
    # A spline's weights decay into denormal numbers, which slow a product down many times.
    return tuple(torch.from_numpy(np.where(abs(m) < 1e-12, 0, m)).float() for m in matrices)
