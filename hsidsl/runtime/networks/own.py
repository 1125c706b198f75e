"""A user's own torch.nn.Module, and the plain MLP."""

from pathlib import Path

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.networks.importing import import_beside
from hsidsl.runtime.networks.settings import Network


def _with_time(x: Tensor, time: Tensor | None) -> Tensor:
    if time is None:
        return x
    return torch.cat([x, time.view(-1, *[1] * (x.ndim - 1)).expand(*x.shape[:-1], 1)], -1)


class Own(nn.Module):
    """Wraps `module:Class`, which takes (inputs, outputs) and works on fields with their channels first."""

    def __init__(self, path: str, folder: Path | None, inputs: int, outputs: int, timed: bool) -> None:
        super().__init__()
        self.path, self.outputs = path, outputs
        module, _, name = path.partition(":")
        try:
            architecture = getattr(import_beside(folder, module), name)
        except (ImportError, AttributeError) as error:
            raise UserError(
                f"cannot import the network {path}: {error}. Put its file beside the spec, or install it."
            ) from error
        if not (isinstance(architecture, type) and issubclass(architecture, nn.Module)):
            raise UserError(f"the network {path} is not a subclass of torch.nn.Module")
        try:
            self.network = architecture(inputs + timed, outputs)
        except TypeError as error:
            raise UserError(
                f"the network {path} must be built as {name}(inputs, outputs): {error}"
            ) from error

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        y, expected = self.network(_with_time(x, time).movedim(-1, 1)), (len(x), self.outputs, *x.shape[1:-1])
        if y.shape != expected:
            raise UserError(f"the network {self.path} gave the shape {tuple(y.shape)}, not {expected}")
        return y.movedim(1, -1)


class Perceptron(nn.Module):
    """Sees all the grid's values as one vector, which suits only very small grids."""

    def __init__(self, grid: Grid, inputs: int, outputs: int, settings: Network, timed: bool) -> None:
        super().__init__()
        width = settings.width or 256
        self.lift = nn.Linear(grid.size * inputs, width)
        self.clock = nn.Linear(1, width) if timed else None
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, width), nn.SiLU(), nn.Dropout(settings.dropout), nn.Linear(width, width)
            )
            for _ in range(settings.depth or 2)
        )
        self.project = nn.Linear(width, grid.size * outputs, bias=False)
        nn.init.zeros_(self.project.weight)

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        h = self.lift(x.flatten(1))
        if self.clock and time is not None:
            h = h + self.clock(time[:, None])
        for block in self.blocks:
            h = h + block(h)
        return self.project(h).view(*x.shape[:-1], -1)
