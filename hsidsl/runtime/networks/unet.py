"""A U-shaped network, and the U-Net that is the finite-dimensional baseline. Channels come first inside."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.networks.layers import Stencil
from hsidsl.runtime.networks.settings import Network

CONVOLUTIONS: dict[int, Callable[..., nn.Module]] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
TIME_FREQUENCIES = 16
TIME_FEATURES = 64


def pointwise(grid: Grid, inputs: int, outputs: int) -> nn.Module:
    return CONVOLUTIONS[grid.ndim](inputs, outputs, 1)


def zeroed(layer: nn.Module) -> nn.Module:
    """A branch that ends in this layer starts as nothing, so that its block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class TimeFeatures(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(2 * TIME_FREQUENCIES, TIME_FEATURES), nn.SiLU())

    def forward(self, time: Tensor) -> Tensor:
        angles = time[:, None] * torch.logspace(-0.5, 1.5, TIME_FREQUENCIES, device=time.device)
        return super().forward(torch.cat([angles.cos(), angles.sin()], 1))


class Modulation(nn.Module):
    """Scales and shifts each channel by the time of its own row."""

    def __init__(self, width: int, timed: bool) -> None:
        super().__init__()
        self.affine = zeroed(nn.Linear(TIME_FEATURES, 2 * width)) if timed else None

    def forward(self, x: Tensor, time: Tensor | None) -> Tensor:
        if self.affine is None:
            return x
        scale, shift = self.affine(time).view(len(x), 2, -1, *[1] * (x.ndim - 2)).unbind(1)
        return torch.addcmul(shift, x, 1 + scale)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.split, self.merge = nn.Linear(width, 3 * width), zeroed(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.split(x.flatten(2).mT)[:, None].chunk(3, -1)
        return self.merge(functional.scaled_dot_product_attention(*parts)[:, 0]).mT.reshape(x.shape)


class Blocks(nn.Module):
    """Residual branches of one width, one after another."""

    def __init__(self, branches: list[nn.Module], width: int, timed: bool) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.norms = nn.ModuleList(nn.GroupNorm(1, width) for _ in branches)
        self.modulations = nn.ModuleList(Modulation(width, timed) for _ in branches)

    def forward(self, x: Tensor, time: Tensor | None) -> Tensor:
        for norm, modulation, branch in zip(self.norms, self.modulations, self.branches, strict=True):
            x = x + branch(modulation(norm(x), time))
        return x


def halved(grid: Grid) -> Grid:
    return grid.resized([(size + 1) // 2 if size > 3 else size for size in grid.shape])


def resized(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if x.shape[2:] == shape:
        return x
    return functional.interpolate(x, shape, mode="area" if shape < x.shape[2:] else "nearest-exact")


class UShape(nn.Module):
    """One level for each multiplier, at half the resolution of the one before, with skips across the U.

    `branch(grid, width)` makes a residual branch. Each size in `settings.attention` puts attention on the
    level whose longest side is nearest to it.
    """

    def __init__(
        self,
        grid: Grid,
        inputs: int,
        outputs: int,
        settings: Network,
        timed: bool,
        branch: Callable[[Grid, int], nn.Module],
    ) -> None:
        super().__init__()
        base = settings.width or (32 if grid.ndim == 1 else 16)
        widths = [base * multiplier for multiplier in settings.multipliers or (1, 2, 4, 4)]
        grids = [grid]
        for _ in widths[1:]:
            grids.append(halved(grids[-1]))
        self.shapes = [level.shape for level in grids]
        attending = {
            min(range(len(grids)), key=lambda level: abs(math.log(max(self.shapes[level]) / size)))
            for size in settings.attention or ()
        }

        def blocks(level: int) -> Blocks:
            branches = [branch(grids[level], widths[level]) for _ in range(settings.depth or 1)]
            attention = [Attention(widths[level])] if level in attending else []
            return Blocks([*branches, *attention], widths[level], timed)

        self.time = TimeFeatures() if timed else None
        before = [inputs, *widths[:-1]]
        self.widen = nn.ModuleList(pointwise(grid, *pair) for pair in zip(before, widths, strict=True))
        self.down = nn.ModuleList(map(blocks, range(len(widths))))
        self.narrow = nn.ModuleList(pointwise(grid, *pair) for pair in zip(widths[1:], widths, strict=False))
        self.up = nn.ModuleList(map(blocks, range(len(widths) - 1)))
        self.project = zeroed(nn.Linear(widths[0], outputs))

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        features = self.time(time) if self.time else None
        x, skips = x.movedim(-1, 1).contiguous(), []
        for shape, widen, blocks in zip(self.shapes, self.widen, self.down, strict=True):
            x = blocks(widen(resized(x, shape)), features)
            skips.append(x)
        for level in reversed(range(len(self.up))):
            x = self.up[level](skips[level] + resized(self.narrow[level](x), self.shapes[level]), features)
        return self.project(x.movedim(1, -1))


class LocalConvolution(Stencil):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class UNet(UShape):
    def __init__(self, grid: Grid, inputs: int, outputs: int, settings: Network, timed: bool) -> None:
        def branch(level: Grid, width: int) -> nn.Module:
            first, second = LocalConvolution(level, width), zeroed(LocalConvolution(level, width))
            return nn.Sequential(first, nn.SiLU(), nn.Dropout(settings.dropout), second)

        super().__init__(grid, inputs, outputs, settings, timed, branch)
