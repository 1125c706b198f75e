"""The Fourier and U-shaped neural operators, from neuraloperator's blocks.

Its own spectral convolution is wrong on an odd size and holds complex weights, so the blocks get ours. Its
whole models ignore time and resample as if every axis had both ends, so they are assembled here.
"""

import math
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.domains.waves import along
from hsidsl.runtime.networks.settings import Network
from hsidsl.runtime.networks.unet import Modulation, TimeFeatures, UShape, pointwise, zeroed

DEFAULT_MODES = {1: 32, 2: 12, 3: 5}


class SpectralConvolution(nn.Module):
    """Mixes the channels of each Fourier mode whose order is below `modes` on every axis.

    With `rank`, the weights are a Tucker product with about that share of the dense weights' entries.
    """

    def __init__(self, inputs: int, outputs: int, modes: list[int], rank: float | None, **_: Any) -> None:
        super().__init__()
        self.modes = modes
        shape = [*(2 * count - 1 for count in modes[:-1]), modes[-1], inputs, outputs]
        ranks = shape if rank is None else _tucker_ranks(shape, rank)
        self.core = nn.Parameter(torch.randn(*ranks, 2) / math.sqrt(inputs + outputs))
        factors = [] if rank is None else list(zip(shape, ranks, strict=True))
        self.factors = nn.ParameterList(torch.randn(size, kept) / math.sqrt(kept) for size, kept in factors)

    def forward(self, x: Tensor, output_shape: None = None) -> Tensor:
        if not self.factors:
            return self._convolve(x, self.core)
        *mode_factors, entering, leaving = self.factors
        weights: Tensor = self.core
        for dim, factor in enumerate(mode_factors):
            weights = along(factor, weights, dim)
        # The channels' factors act on points, so only the core's few channels are transformed.
        return along(leaving, self._convolve(along(entering.T, x, 1), weights), 1)

    def transform(self, x: Tensor, output_shape: None = None) -> Tensor:
        """How neuraloperator's block resizes its skips: never."""
        return x

    def _convolve(self, x: Tensor, weights: Tensor) -> Tensor:
        leading = list(enumerate(self.modes[:-1], 2))
        spectrum = torch.fft.rfft(x)[..., : self.modes[-1]]
        for dim, count in leading:
            spectrum = torch.fft.fft(spectrum, dim=dim).roll(count - 1, dim).narrow(dim, 0, 2 * count - 1)
        by_mode = spectrum.movedim((0, 1), (-2, -1)).contiguous()
        spectrum = (by_mode @ torch.view_as_complex(weights.contiguous())).movedim((-2, -1), (0, 1))
        for dim, count in leading:
            padding = [0, 0] * (x.ndim - 1 - dim) + [0, x.shape[dim] - 2 * count + 1]
            spectrum = torch.fft.ifft(nn.functional.pad(spectrum, padding).roll(1 - count, dim), dim=dim)
        # A real field's constant term is real; cuFFT makes stripes of an imaginary part.
        spectrum = torch.cat([spectrum[..., :1].real, spectrum[..., 1:]], -1)
        return torch.fft.irfft(spectrum, x.shape[-1])


def _tucker_ranks(shape: list[int], share: float) -> list[int]:
    """The same fraction of every side. Small sides are rounded first, and the others make up for it."""
    ranks, entries = list(shape), share * math.prod(shape)
    order = sorted(range(len(shape)), key=shape.__getitem__)
    for done, side in enumerate(order):
        fraction = (entries / math.prod(ranks)) ** (1 / (len(shape) - done))
        ranks[side] = min(max(round(fraction * shape[side]), 1), shape[side])
    return ranks


def fourier_blocks(grid: Grid, width: int, settings: Network, **options: Any) -> Any:
    with warnings.catch_warnings():  # importing it changes the filters
        from neuralop.layers.fno_block import FNOBlocks

    # The highest mode of an even size has no sine, so a weight could not shift it.
    modes = [min(settings.modes or DEFAULT_MODES[grid.ndim], (size + 1) // 2) for size in grid.shape]
    return FNOBlocks(
        width,
        width,
        modes,
        rank=settings.rank,
        channel_mlp_expansion=1,
        channel_mlp_dropout=settings.dropout,
        conv_module=SpectralConvolution,
        **options,
    )


class FourierOperator(nn.Module):
    def __init__(self, grid: Grid, inputs: int, outputs: int, settings: Network, timed: bool) -> None:
        super().__init__()
        width, depth, layer = settings.width or 32, settings.depth or 4, partial(pointwise, grid)
        self.time = TimeFeatures() if timed else None
        self.lift = layer(inputs, width)
        self.modulations = nn.ModuleList(Modulation(width, timed) for _ in range(depth))
        self.blocks = fourier_blocks(grid, width, settings, n_layers=depth)
        self.project = nn.Sequential(layer(width, 2 * width), nn.GELU(), zeroed(layer(2 * width, outputs)))

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        features = self.time(time) if self.time else None
        x = self.lift(x.movedim(-1, 1).contiguous())
        for index, modulation in enumerate(self.modulations):
            x = self.blocks(modulation(x, features).contiguous(), index)
        return self.project(x).movedim(1, -1)


class UShapedOperator(UShape):
    def __init__(self, grid: Grid, inputs: int, outputs: int, settings: Network, timed: bool) -> None:
        def branch(level: Grid, width: int) -> nn.Module:
            block = fourier_blocks(level, width, settings, channel_mlp_skip=None)
            zeroed(block.channel_mlp[0].fcs[-1])
            return block

        super().__init__(grid, inputs, outputs, settings, timed, branch)
