"""The default network: a U of gated blocks, local on the fine levels and also spectral on the coarse ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.networks.layers import Patches, Pointwise, SpectralFilter, Stencil
from hsidsl.runtime.networks.settings import Network
from hsidsl.runtime.precision import fast_dtype

PATCHED_FROM = {1: 128, 2: 40**2, 3: 16**3}  # points; on such grids the first level is already halved
COARSEST_SIDE = {1: 16, 2: 8, 3: 8}
TIME_FEATURES = 32
# Above this mean square, a block's product grows only linearly. Undamped, training blows up at high rates
# and an outlier is raised to the power 2^blocks; clipped, saturated units never recover.
DAMPED_ENERGY = 8.0


class Block(nn.Module):
    """The gate multiplies fields by each other, as advection and diffusion do. Nothing is normalised, so
    amplitudes survive."""

    def __init__(
        self, grid: Grid, width: int, settings: Network, timed: bool, last: bool, sines: bool
    ) -> None:
        super().__init__()
        spectral = grid.size <= grid.filtered_up_to(timed) or last
        self.filter = SpectralFilter(grid, width, settings.modes or 64, sines) if spectral else None
        self.stencil, self.gate = Stencil(grid, width), Pointwise(width, width)
        self.clock = Pointwise(TIME_FEATURES, width) if timed else None
        self.dropout = nn.Dropout(settings.dropout) if settings.dropout else nn.Identity()
        self.mix = Pointwise(width, width, gain=0)

    def forward(self, x: Tensor, time: Tensor | None) -> Tensor:
        h = x + self.filter(x) if self.filter else x
        gate, width = self.gate(h), h.shape[-1]
        # A CPU broadcasts over a few channels one number at a time. So the clock is laid out along a whole
        # row, and matrix products sum and spread the damping.
        if self.clock and time is not None:
            gate = gate + self.clock(time.expand(*time.shape[:-2], h.shape[-2], -1))
        energy = (h * h) @ h.new_full((width, 1), 1 / (DAMPED_ENERGY * width))
        damping = (1 + energy).rsqrt() @ h.new_ones(1, width)
        return x + self.mix(self.dropout(functional.silu(gate) * self.stencil(h) * damping))


class Spectral(nn.Module):
    def __init__(self, grid: Grid, inputs: int, outputs: int, settings: Network, timed: bool) -> None:
        super().__init__()
        usual = 2 if grid.size >= PATCHED_FROM[grid.ndim] else 1
        patch = usual if settings.multipliers else settings.patch or usual
        self.patches = Patches(grid, [patch if size > 2 * patch else 1 for size in grid.shape])
        grids, self.folds = [self.patches.coarse], []
        coarsest = 1 if settings.multipliers else COARSEST_SIDE[grid.ndim]
        while len(grids) != len(settings.multipliers or ()):
            fold = Patches(grids[-1], [2 if size > coarsest else 1 for size in grids[-1].shape])
            if fold.volume == 1 and not settings.multipliers:
                break
            self.folds.append(fold)
            grids.append(fold.coarse)

        # The first level must be wide enough to tell the outputs of a patch apart. Hundreds of them share
        # fewer channels, or memory would grow with the square of their number; the shortcut keeps them apart.
        needed = 2 * outputs * self.patches.volume
        width = max(settings.width or 32, min(needed, settings.widest or needed))
        first = -1 if patch < usual else 0  # a level finer than usual is narrower too
        multipliers = settings.multipliers or [1 + min(first + level, 2) / 2 for level in range(len(grids))]
        widths = [round(width * multiplier) for multiplier in multipliers]

        def blocks(sines: bool) -> nn.ModuleList:
            return nn.ModuleList(
                nn.ModuleList(
                    Block(level, width, settings, timed, level is grids[-1], sines)
                    for _ in range(settings.depth or 1)
                )
                for level, width in zip(grids, widths, strict=True)
            )

        self.clock = nn.Sequential(nn.Linear(1, TIME_FEATURES), nn.SiLU()) if timed else None
        self.lift = Pointwise(inputs * self.patches.volume, widths[0])
        # Between them, sines and cosines suit fields that vanish on a wall and fields that do not.
        self.down, self.up = blocks(sines=True), blocks(sines=False)
        joins = [
            (fine * fold.volume, coarse)
            for fold, fine, coarse in zip(self.folds, widths, widths[1:], strict=False)
        ]
        self.coarsen = nn.ModuleList(Pointwise(fine, coarse) for fine, coarse in joins)
        self.refine = nn.ModuleList(Pointwise(coarse, fine, gain=0.5) for fine, coarse in joins)
        self.project = Pointwise(widths[0], outputs * self.patches.volume, gain=0)
        self.shortcut = Pointwise(inputs, outputs, gain=0)
        self.output_scale = 8 / widths[0]

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        # On a line bfloat16 saves little time, and its rounding would be most of the error.
        dtype = fast_dtype(x.device) if x.ndim > 3 else x.dtype
        if self.clock and time is not None:
            time = self.clock(2 * time[:, None]).view(len(x), *[1] * (x.ndim - 2), -1).to(dtype)

        def through(blocks: nn.Module, h: Tensor) -> Tensor:
            for block in blocks.children():
                h = block(h, time)
            return h

        h, skips = through(self.down[0], self.lift(self.patches.fold(x.to(dtype)))), []
        for level, fold in enumerate(self.folds):
            skips.append(h)
            h = through(self.down[level + 1], self.coarsen[level](fold.fold(h)))
        h = through(self.up[-1], h)
        for level in reversed(range(len(self.folds))):
            h = through(self.up[level], skips[level] + self.folds[level].unfold(self.refine[level](h)))
        # Both last steps are in float32, so rounding touches only what is not linear in the input.
        return torch.add(
            self.shortcut(x), self.patches.unfold(self.project(h.float())), alpha=self.output_scale
        )
