"""What a network is shown of the given field. Derivatives are taken in float32, before any rounding."""

import math

import torch
from torch import Tensor, nn

from hsidsl.runtime.data import Side
from hsidsl.runtime.space import Basis, Grid, differences, wave_numbers

SIGNIFICANCE = 4.0  # standard errors that a mode of the mean field must stand from zero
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


class Spreading(nn.Module):
    """Weighted averages of the known points nearby, at several widths. They bridge gaps and sensors."""

    kernels: Tensor

    def __init__(self, grid: Grid, cells: float) -> None:
        super().__init__()
        self.basis, self.density = Basis(grid), cells**-grid.ndim
        per_cell = torch.meshgrid(
            *(k * axis.spacing for k, axis in zip(self.basis.components, grid.axes, strict=True)),
            indexing="ij",
        )
        squares = torch.stack(per_cell).square().sum(0)
        widths = torch.tensor([max(cells / 2, 1), max(cells, 2), max(3 * cells, 6)])
        self.register_buffer("kernels", (-squares[..., None] * widths**2 / 2).exp().float(), persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Averages and the density of known points, each (batch, *grid, channel, width), narrowest first."""
        modes = self.basis.analyse(torch.cat([x.nan_to_num(), (~x.isnan()).to(x.dtype)], -1))
        blurred = self.basis.synthesise((modes[..., None] * self.kernels[..., None, :]).flatten(-2))
        totals, densities = (blurred / self.density).unflatten(-1, (2, x.shape[-1], -1)).unbind(-3)
        densities = densities.clamp_min(0)
        averages, wider = [], torch.zeros_like(x)
        for total, density in zip(totals.unbind(-1)[::-1], densities.unbind(-1)[::-1], strict=True):
            wider = (total + 0.02 * wider) / (density + 0.02)  # far from any point, the wider average holds
            averages.append(wider)
        return torch.stack(averages[::-1], -1), densities


class Features(nn.Module):
    """The gradient comes first, one block of channels for each axis, so that it can be turned with the grid."""

    mean: Tensor
    gains: Tensor
    scales: Tensor
    places: Tensor

    def __init__(self, grid: Grid, side: Side) -> None:
        super().__init__()
        self.grid, self.sparse, self.basis = grid, side.sparse, Basis(grid)
        cells = (grid.size / (side.readings or grid.size)) ** (1 / grid.ndim)
        self.spreading = Spreading(grid, cells) if side.gappy or side.sparse else None
        self.whitened = any(axis.periodic for axis in grid.axes) and not self.spreading
        self.register_buffer("mean", torch.zeros(*grid.shape, side.channels))
        self.register_buffer("gains", torch.ones(*grid.shape, 1 + self.whitened, side.channels))
        self.register_buffer("places", places(grid), persistent=False)
        self.register_buffer("scales", torch.ones(self._unscaled(self.mean[None]).shape[-1]))
        self.channels = len(self.scales) + self.places.shape[-1]

    def fit(self, clean: Tensor, measured: Tensor) -> None:
        self.mean.copy_(mean_field(clean, self.grid))
        k = wave_numbers(self.grid)
        longest = max(axis.length for axis in self.grid.axes)
        self.gains[..., 0, :] = 1 / (1 + (k[..., None] * longest / math.pi) ** 2)  # as an elliptic solve does
        if self.whitened:
            power = self.basis.analyse(measured).square().mean(0)
            self.gains[..., 1, :] = power.sqrt() / (power + ROUNDING_POWER)
        sizes = mean_square(self._unscaled(measured)).sqrt()
        self.scales.copy_(torch.where(sizes > 1e-6, 1 / sizes, 0))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [self._unscaled(x) * self.scales, self.places.expand(len(x), *self.places.shape)], -1
        )

    def _unscaled(self, x: Tensor) -> Tensor:
        anomaly, others = x - self.mean, []
        if self.spreading:
            missing = x.isnan()
            averages, densities = self.spreading(anomaly)
            others = [(~missing).to(x.dtype)]
            if self.sparse:
                others += [anomaly.nan_to_num(), averages[..., 1:].flatten(-2), densities[..., 0].sqrt()]
                anomaly = averages[..., 0]
            else:
                anomaly = torch.where(missing, averages[..., 0], anomaly)
            x = self.mean + anomaly
        slopes, bends = zip(*(differences(x, dim, a) for dim, a in enumerate(self.grid.axes, 1)), strict=True)
        filtered = self.basis.synthesise((self.basis.analyse(x)[..., None, :] * self.gains).flatten(-2))
        return torch.cat([*slopes, sum(bends[1:], bends[0]), x, anomaly, filtered, *others], -1)


def places(grid: Grid) -> Tensor:
    """Two channels for each axis that say where a point is, without a seam on a circle."""
    shares = torch.meshgrid(*(axis.coordinates() / axis.length for axis in grid.axes), indexing="ij")
    channels = []
    for axis, share in zip(grid.axes, shares, strict=True):
        angle = (2 if axis.periodic else 1) * math.pi * share
        channels += [angle.cos() if axis.periodic else 2 * share - 1, angle.sin()]
    return torch.stack(channels, -1).float()
