"""The network for vectors, and for grids of a few points: a deep, narrow perceptron of gated blocks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.networks.layers import Pointwise
from hsidsl.runtime.networks.settings import Network

DAMPED_ENERGY = 4.0  # above this mean square a block's input stops growing, so an outlier is not squared


class GatedPerceptron(nn.Module):
    """The gates form products and ratios of the inputs, as a variance or a correlation needs."""

    def __init__(self, grid: Grid, inputs: int, outputs: int, settings: Network, timed: bool) -> None:
        super().__init__()
        assert settings.width and settings.depth
        width, depth = settings.width, range(settings.depth)
        self.lift = Pointwise(grid.size * inputs + timed, width)
        self.splits = nn.ModuleList(nn.Linear(width, 2 * width) for _ in depth)
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in depth)
        self.dropout = nn.Dropout(settings.dropout) if settings.dropout else nn.Identity()
        self.project = Pointwise(width, grid.size * outputs, gain=0)
        self.shortcut = Pointwise(inputs, outputs, gain=0)

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        h = self.lift(x.flatten(1) if time is None else torch.cat([x.flatten(1), 2 * time[:, None]], 1))
        for split, mix in zip(self.splits, self.mixes, strict=True):
            gate, value = split(h * (1 + h.square().mean(1, keepdim=True) / DAMPED_ENERGY).rsqrt()).chunk(
                2, 1
            )
            h = h + mix(self.dropout(functional.silu(gate) * value))
        return self.project(h).view(*x.shape[:-1], -1) + self.shortcut(x)
