"""Vorticity on the unit torus: ∂ω/∂t + u·∇ω = νΔω + f, from t = 0 to 1."""

import math

import torch
from torch import Tensor

VISCOSITY = 1e-3
STEPS = 16


def draw(generator: torch.Generator, count: int, size: int) -> tuple[Tensor, Tensor]:
    white = torch.randn(count, size, size, generator=generator)
    initial = torch.fft.irfft2(amplitudes(size) * torch.fft.rfft2(white), s=(size, size))
    return initial, solve(initial, usual_forcing(size))


def amplitudes(size: int) -> Tensor:
    """The filter that makes an initial vorticity of white noise."""
    kx, ky = _wave_numbers(size)
    amplitude = size * (2 * 7**3 * (kx**2 + ky**2 + 49) ** -2.5).sqrt()
    amplitude[0, 0] = 0
    return amplitude


def usual_forcing(size: int) -> Tensor:
    x = torch.arange(size) / size
    phase = 2 * math.pi * (x[:, None] + x)
    return 0.1 * (phase.sin() + phase.cos())


def solve(
    initial: Tensor, forcing: Tensor, viscosity: float = VISCOSITY, drag: float = 0.0, duration: float = 1.0
) -> Tensor:
    """Pseudo-spectral integrating-factor RK4 on (batch, n, n), dealiased by the 2/3 rule."""
    size, dt = initial.shape[-1], duration / STEPS
    kx, ky = _wave_numbers(size)
    squared = kx**2 + ky**2
    kept = (kx.abs() < 2 * math.pi * size / 3) & (ky < 2 * math.pi * size / 3)
    stream = kept / squared.clamp(min=1)
    to_velocity = torch.stack([1j * ky * stream, -1j * kx * stream])[:, None]
    force = torch.fft.rfft2(forcing)
    # u·∇ω = (∂xx - ∂yy)(uv) + ∂xy(v² - u²) needs four transforms where the plain form needs five.
    from_product, from_squares = ((kept * factor).to(force.dtype) for factor in (kx**2 - ky**2, kx * ky))
    half = torch.exp(-(viscosity * squared + drag) * dt / 2).clamp(min=1e-12).to(force.dtype)

    def rate(vorticity: Tensor) -> Tensor:
        u, v = torch.fft.irfft2(to_velocity * vorticity, s=(size, size))
        result = torch.addcmul(force, from_product, torch.fft.rfft2(u * v))
        return result.addcmul_(from_squares, torch.fft.rfft2((v * v).addcmul_(u, u, value=-1)))

    w = torch.fft.rfft2(initial)
    for _ in range(STEPS):
        k1, w = half * rate(w), half * w
        k2 = rate(w.add(k1, alpha=dt / 2))
        k3 = rate(w.add(k2, alpha=dt / 2))
        k4 = rate(half * w.add(k3, alpha=dt))
        w = (half * w.add_(k1.add_(k2.add_(k3), alpha=2), alpha=dt / 6)).add_(k4, alpha=dt / 6)
    return torch.fft.irfft2(w, s=(size, size))


def _wave_numbers(size: int) -> tuple[Tensor, Tensor]:
    scale = 2 * math.pi * size
    return scale * torch.fft.fftfreq(size)[:, None], scale * torch.fft.rfftfreq(size)
