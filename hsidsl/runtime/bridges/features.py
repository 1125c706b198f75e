"""What a network is shown of the given field. Derivatives are taken in float32, before any rounding."""

import math

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.gaps import Patterns, Spreading
from hsidsl.runtime.data import Side
from hsidsl.runtime.space import Basis, Grid, differences, wave_numbers
from hsidsl.runtime.space.basis import lengths

SIGNIFICANCE = 4.0  # standard errors that a mode of the mean field must stand from zero
ENVELOPE_MARGIN = 3.0
ROUNDING_POWER = 1e-13  # a mode with less power than this holds rounding error, not signal


def mean_field(x: Tensor, grid: Grid) -> Tensor:
    """The average of the cases, without the modes that chance explains: a network would have to undo them."""
    basis, average = Basis(grid).to(x.device), x.nanmean(0, keepdim=True).nan_to_num()
    chance = basis.analyse((x - average).nan_to_num()).square().mean(0) / len(x)
    modes = basis.analyse(average)
    return basis.synthesise(modes * (modes.square() > SIGNIFICANCE**2 * chance))[0]


def mean_square(x: Tensor) -> Tensor:
    """Of each channel."""
    return x.square().flatten(0, -2).mean(0)


class Features(nn.Module):
    """The gradient comes first, a block of channels for each axis, so that it can be turned."""

    mean: Tensor
    envelope: Tensor  # the largest familiar size of each mode
    deviations: Tensor  # of each mode
    gains: Tensor
    solving: Tensor  # the inverse of -Δ between walls
    scales: Tensor
    places: Tensor

    def __init__(self, grid: Grid, side: Side) -> None:
        super().__init__()
        self.grid, self.basis = grid, Basis(grid)
        self.patterns = Patterns(grid, side.channels) if side.sparse else None
        cells = (grid.size / (side.readings or grid.size)) ** (1 / grid.ndim)
        self.spreading = Spreading(grid, cells) if side.gappy or side.sparse else None
        self.sines = None if all(axis.periodic for axis in grid.axes) else Basis(grid, sines=True)
        self.whitened = any(axis.periodic for axis in grid.axes) and not self.spreading
        for name in ("mean", "envelope", "deviations"):
            self.register_buffer(name, torch.zeros(*grid.shape, side.channels))
        self.register_buffer("gains", torch.ones(*grid.shape, 1 + self.whitened, side.channels))
        if self.sines:
            k = lengths(self.sines.components)
            self.register_buffer("solving", (k.min() / k[..., None]).float() ** 2, persistent=False)
        self.register_buffer("places", places(grid), persistent=False)
        self.register_buffer("scales", torch.ones(self._unscaled(self.mean[None])[0].shape[-1]))
        self.channels = len(self.scales) + self.places.shape[-1]

    def fit(self, clean: Tensor, measured: Tensor) -> None:
        self.mean.copy_(mean_field(clean, self.grid))
        if self.patterns:
            self.patterns.fit(clean - self.mean, measured - self.mean)
        k = wave_numbers(self.grid)
        longest = max(axis.length for axis in self.grid.axes)
        self.gains[..., 0, :] = 1 / (1 + (k[..., None] * longest / math.pi) ** 2)  # as an elliptic solve does
        modes = self.basis.analyse(measured.nan_to_num())
        self.envelope.copy_(ENVELOPE_MARGIN * modes.abs().amax(0))
        self.deviations.copy_(self.basis.analyse((measured - self.mean).nan_to_num()).square().mean(0).sqrt())
        if self.whitened:
            power = modes.square().mean(0)
            self.gains[..., 1, :] = power.sqrt() / (power + ROUNDING_POWER)
        parts = measured.split(self.grid.rows_per_chunk(measured.device))
        sizes = torch.stack([mean_square(self._unscaled(part)[0]) for part in parts]).mean(0).sqrt()
        self.scales.copy_(torch.where(sizes > 1e-6, 1 / sizes, 0))

    def familiar(self, x: Tensor) -> Tensor:
        """Clips modes that training never excited. Derivatives and whitening would magnify a model's own
        small errors there, and a rollout would run away."""
        if self.spreading:
            return x
        modes = self.basis.analyse(x)
        return x + self.basis.synthesise(modes.clamp(-self.envelope, self.envelope) - modes)

    def imitation(self, white: Tensor) -> Tensor:
        """A Gaussian field with the training inputs' mean and spectrum."""
        return self.mean + self.basis.synthesise(white * self.deviations)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and x with its gaps filled."""
        features, filled = self._unscaled(x)
        return torch.cat([features * self.scales, self.places.expand(len(x), *self.places.shape)], -1), filled

    def _unscaled(self, x: Tensor) -> tuple[Tensor, Tensor]:
        anomaly, others = x - self.mean, []
        if self.spreading:
            missing = x.isnan()
            broad = self.patterns(anomaly) if self.patterns else 0
            averages, densities = self.spreading(anomaly - broad)
            others = [(~missing).to(x.dtype)]
            if self.patterns:
                others += [(anomaly - broad).nan_to_num(), averages.flatten(-2), densities[..., 0].sqrt()]
                anomaly = broad + averages[..., 0]
            else:
                anomaly = torch.where(missing, averages[..., 0], anomaly)
            x = self.mean + anomaly
        slopes, bends = zip(*(differences(x, dim, a) for dim, a in enumerate(self.grid.axes, 1)), strict=True)
        filtered = self.basis.synthesise((self.basis.analyse(x)[..., None, :] * self.gains).flatten(-2))
        if self.sines:
            others.append(self.sines.synthesise(self.sines.analyse(x) * self.solving))
        return torch.cat([*slopes, sum(bends[1:], bends[0]), x, anomaly, filtered, *others], -1), x


def places(grid: Grid) -> Tensor:
    """Two channels for each axis that say where a point is, without a seam on a circle."""
    shares = torch.meshgrid(*(axis.coordinates() / axis.length for axis in grid.axes), indexing="ij")
    channels = []
    for axis, share in zip(grid.axes, shares, strict=True):
        angle = (2 if axis.periodic else 1) * math.pi * share
        channels += [angle.cos() if axis.periodic else 2 * share - 1, angle.sin()]
    return torch.stack(channels, -1).float()
