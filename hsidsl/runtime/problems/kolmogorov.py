"""Kolmogorov flow: trajectories of the vorticity of chaotic 2D Navier-Stokes, forced by (sin 4y, 0).

Lengths and times are those of the torus of side 2π, where the viscosity is 1/50 and a drag of 0.1 takes
energy from the largest eddies.
"""

import math

import torch
from torch import Tensor

from hsidsl.runtime.problems import navier_stokes

REYNOLDS, DRAG, WAVES = 50, 0.1, 4
EVERY, FRAMES = 0.5, 64
SETTLING = 64  # frames that are thrown away, by when the flow has forgotten how it began


def draw(generator: torch.Generator, count: int, size: int) -> tuple[Tensor]:
    white = torch.randn(count, size, size, generator=generator)
    state = torch.fft.irfft2(navier_stokes.amplitudes(size) * torch.fft.rfft2(white), s=(size, size))
    frames = [state := step(state) for _ in range(SETTLING + FRAMES)]
    return (torch.stack(frames[SETTLING:], 1),)


def step(vorticity: Tensor) -> Tensor:
    """From one frame to the next. Shrinking the torus to side 1 changes only the viscosity."""
    size = vorticity.shape[-1]
    forcing = -WAVES * (2 * math.pi * WAVES * torch.arange(size) / size).cos().expand(size, size)
    return navier_stokes.solve(vorticity, forcing, 1 / REYNOLDS / (2 * math.pi) ** 2, DRAG, EVERY)
