"""Nonlinear Darcy flow on [0, 1]: -((0.2 + ψ²) ψ')' = u, with ψ = 0 at both ends."""

import math

import torch
from torch import Tensor

LENGTH_SCALE = 0.04
PERIOD = 2.0  # the forcing's periodic images are 25 length scales away
MODES = 80  # the kernel's spectrum has fallen by e^-50 here


def draw(generator: torch.Generator, count: int, size: int) -> tuple[Tensor, Tensor]:
    forcing = draw_forcing(generator, count, size)
    return forcing.float(), solve(forcing).float()


def draw_forcing(generator: torch.Generator, count: int, size: int) -> Tensor:
    """A unit-variance RBF process as a Fourier series, so that every size samples the same functions."""
    k = 2 * math.pi / PERIOD * torch.arange(-MODES, MODES + 1, dtype=torch.float64)
    variances = torch.softmax(-((k * LENGTH_SCALE) ** 2) / 2, 0)
    phase = k[:, None] * torch.linspace(0, 1, size, dtype=torch.float64)
    weights = torch.randn(count, len(k), generator=generator, dtype=torch.float64)
    return weights * variances.sqrt() @ (phase.cos() + phase.sin())


def solve(forcing: Tensor) -> Tensor:
    """The pressure at the nodes. w = 0.2ψ + ψ³/3 obeys -w'' = u, whose three-point form two sums solve."""
    size = forcing.shape[-1]
    w = torch.zeros_like(forcing)
    w[:, 2:] = -forcing[:, 1:-1].cumsum(-1).cumsum(-1) / (size - 1) ** 2
    w = w - w[:, -1:] * torch.linspace(0, 1, size, dtype=w.dtype)
    return 2 * math.sqrt(0.2) * torch.sinh(torch.asinh(1.5 * w / 0.2**1.5) / 3)
