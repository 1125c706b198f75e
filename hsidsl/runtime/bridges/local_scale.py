"""How large μ's error is at each point of each case, relative to its average size.

Errors often differ tenfold between calm and violent cases. A denoiser learns that slowly, since its loss
hardly sees the calm ones; a likelihood learns it in a few dozen steps.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.domains import Grid, weighed
from hsidsl.runtime.networks.layers import Pointwise

WIDTH = 24
LARGEST_LOG = 6.0


class LocalScale(nn.Module):
    """Judges from the local and overall energy of the features, on a halved grid so that it is smooth."""

    def __init__(self, grid: Grid, features: int, channels: int, kriged: int, largest_log: float) -> None:
        """`kriged` is the number of the source's channels, if they are kriged. With a larger
        `largest_log`, fainter cases are told apart too.
        """
        super().__init__()
        self.largest_log = largest_log
        self.kriging_power = nn.Parameter(torch.zeros(kriged, channels)) if kriged else None
        self.shape, self.halved = (
            grid.shape,
            [(size + 1) // 2 if grid.regular else size for size in grid.shape],
        )
        self.enlarged = grid.enlarged
        self.mode = ("linear", "bilinear", "trilinear")[grid.ndim - 1]
        self.local, self.overall = Pointwise(2 * features, WIDTH, 0.5), Pointwise(features, WIDTH, 0.5)
        self.project = Pointwise(WIDTH, channels, gain=0)

    def forward(
        self, features: Tensor, kriging_variance: Tensor | None = None, shares: Tensor | None = None
    ) -> Tensor:
        """The logarithm of the relative size, (batch, *grid, channel)."""
        both = torch.cat([features, features.square()], -1).movedim(-1, 1)
        signed, energy = functional.interpolate(both, self.halved, mode=self.mode).movedim(1, -1).chunk(2, -1)
        if shares is not None and list(self.shape) != self.halved:
            shares = functional.interpolate(shares.movedim(-1, 1), self.halved, mode=self.mode).movedim(1, -1)
        overall = weighed(energy, shares).mean(tuple(range(1, energy.ndim - 1)), keepdim=True)
        hidden = self.local(torch.cat([signed, _log(energy, 1e-3)], -1)) + self.overall(
            _log(overall, 0.1**self.largest_log)
        )
        logs = self.largest_log * torch.tanh(self.project(functional.silu(hidden)) / self.largest_log)
        logs = self.enlarged(logs.movedim(-1, 1)).movedim(1, -1)
        if kriging_variance is None or self.kriging_power is None:
            return logs
        # Layouts can differ a thousandfold in accuracy. Kriging knows by how much, so only the power of its
        # own error is learned.
        by_layout = (kriging_variance.log() @ self.kriging_power).clamp(-8, 8)
        return logs + by_layout.view(len(logs), *[1] * len(self.shape), -1)


def _log(energy: Tensor, floor: float) -> Tensor:
    return (energy + floor).log() / 2
