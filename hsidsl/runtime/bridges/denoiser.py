"""E[u | Σ wₑuₑ + γz] for one or two centred fields u: exact for Gaussian fields, plus a network for the rest.

The Gaussian part is a Wiener filter built from the fields' running spectra, so draws have the right spectrum
before the network has learned anything, and its correction is coloured as the remaining uncertainty is.
"""

import math

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.objective import Build
from hsidsl.runtime.bridges.solvers.drift import NoiseLevels
from hsidsl.runtime.domains import Basis, Grid, Noise
from hsidsl.runtime.randomness import Draws

# A Gaussian field is clear once the noise is a sixth of it. Plateaus and thin ridges need far less than that.
FINEST = 0.02
TINY = 1e-20
LARGEST_INPUT = 10.0  # residuals have heavy tails, which would swamp the other inputs


def noise_power(noise: Noise, grid: Grid, device: torch.device, place: Tensor | None = None) -> Tensor:
    """C's diagonal in the grid's invertible basis, which is its eigenbasis only on some grids."""
    count, basis = max(2**19 // grid.size, 16), grid.basis().to(device)
    if (exact := noise.at(place).power_in(basis.at(place))) is not None:
        return exact
    total = torch.zeros(*grid.shape, 1, device=device)
    for repeat in range(4):
        total += (
            basis.analyse(noise.draw(Draws([("noise power", repeat)], count, device), 1)).square().mean(0)
        )
    return total / 4 + 1e-12 * total.mean()


class Denoiser(nn.Module):
    finest, outputs = FINEST, 1  # outputs for each channel of each end
    noise_power: Tensor  # (*grid, 1)
    whitening: Tensor  # a white field has the inverse of this in each mode
    clear: Tensor  # for each channel, a noise below which it is known to be plain to see
    trusted: Tensor  # the channels to which the network adds
    spectra: Tensor  # (ends, ends, *grid, channel), the fields' covariance in each mode

    def __init__(self, grid: Grid, ends: int, channels: int, context: int, build: Build) -> None:
        super().__init__()
        self.basis, self.ends, self.dims = grid.basis(), ends, tuple(range(-1 - grid.ndim, -1))
        self.register_buffer("whitening", self.basis.whitening(), persistent=False)
        self.network = build(context + (ends + 1) * channels, self.outputs * ends * channels)
        self.register_buffer("noise_power", torch.ones(*grid.shape, 1))
        self.register_buffer("clear", torch.zeros(channels), persistent=False)
        self.register_buffer("trusted", torch.ones(channels, dtype=torch.bool), persistent=False)
        self.register_buffer("spectra", torch.ones(ends, ends, *grid.shape, channels))

    def spectra_of(self, fields: Tensor, place: Tensor | None = None) -> Tensor:
        """Of a batch (batch, ends, *grid, channel)."""
        modes = self.basis.at(place).analyse(fields.flatten(0, 1)).view(fields.shape)
        return self.basis.pooled((modes[:, None] * modes[:, :, None]).mean(0))

    @property
    def variance(self) -> Tensor:
        """The first field's, in each channel."""
        return self.spectra[0, 0].flatten(0, -2).sum(0)

    def levels(self) -> NoiseLevels:
        return NoiseLevels(*(math.exp(level) for level in self._log_range()))

    def sigma(self, level: Tensor) -> Tensor:
        """The noise at this place in the range, from -1 to 1."""
        low, high = self._log_range()
        return ((low + high) / 2 + level * (high - low) / 2).exp()

    def level(self, sigma: Tensor) -> Tensor:
        low, high = self._log_range()
        return ((2 * sigma.log() - low - high) / (high - low)).clamp(-2, 2)

    def _log_range(self) -> tuple[Tensor, Tensor]:
        """The range of log(γ/w) over which noise goes from leaving the fields clear to drowning them."""
        power = self.spectra.diagonal().movedim(-1, 0) + TINY
        energy = power.sum(self.dims, keepdim=True)
        drowning = (power / self.noise_power).clamp_min(1e-12).log() / 2  # below lies rounding error
        centre = (power * drowning).sum(self.dims, keepdim=True) / energy
        spread = ((power * (drowning - centre).square()).sum(self.dims, keepdim=True) / energy).sqrt()
        idle = energy < 1e-6 * energy.max()  # a constant channel, or one known all but exactly
        low = (centre - 1.3 * spread + math.log(self.finest)).maximum(self.clear.log())
        high = (centre + 1.3 * spread).masked_fill(idle, -math.inf).max() + math.log(6)
        return low.masked_fill(idle, math.inf).min().minimum(high - 1), high

    def forward(
        self, noisy: Tensor, weights: Tensor, gamma: Tensor, time: Tensor, context: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The estimates (batch, ends, *grid, channel), and the mean square error of their Gaussian part.

        `weights` is (batch, ends); `gamma` and `time` are (batch,). Each may have one row for all.
        """
        ones = [1] * (noisy.ndim - 1)
        weights, blur = weights.view(-1, self.ends, *ones), gamma.view(-1, 1, *ones) ** 2 * self.noise_power
        own = self.spectra.diagonal().movedim(-1, 0)
        cross = (self.spectra * weights[:, None]).sum(2)
        variance = (weights * cross).sum(1, keepdim=True).clamp_min(0) + blur + TINY
        # The posterior variance, in a form that does not cancel as γ → 0.
        remaining = own * blur
        if self.ends == 2:
            remaining = remaining + weights.flip(1) ** 2 * (own[0] * own[1] - self.spectra[0, 1] ** 2).relu()
        remaining = remaining / variance
        error, energy = remaining.sum(self.dims, keepdim=True) + TINY, own.sum(self.dims, keepdim=True) + TINY

        basis = self.basis.at(context[0])  # Where cases bring their own points, the context begins with them.
        modes = basis.analyse(noisy)[:, None]
        wiener = synthesised(basis, cross / variance * modes)
        white = synthesised(basis, modes * (variance * self.whitening).rsqrt())
        seen = torch.cat([wiener * energy.rsqrt(), white], 1).movedim(1, -2).flatten(-2)
        shown = torch.cat([*context, seen.clamp(-LARGEST_INPUT, LARGEST_INPUT)], -1)
        output = self.network(shown, time.expand(noisy.shape[0]))
        return self._corrected(basis, wiener, output, remaining), error

    def _corrected(self, basis: Basis, wiener: Tensor, output: Tensor, remaining: Tensor) -> Tensor:
        modes = basis.analyse(output).unflatten(-1, (self.ends, -1)).movedim(-2, 1)
        return wiener + synthesised(basis, modes * ((remaining * self.whitening).sqrt() * self.trusted))


def synthesised(basis: Basis, modes: Tensor) -> Tensor:
    """Of (batch, ends, *grid, channel)."""
    return basis.synthesise(modes.flatten(0, 1)).view(modes.shape)
