"""Values for a grid's gaps, from the points around them."""

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.grid import Grid


class Spreading(nn.Module):
    """Weighted averages of the known points nearby, at several widths. They bridge gaps and sensors."""

    kernels: Tensor

    def __init__(self, grid: Grid, cells: float) -> None:
        super().__init__()
        self.basis, self.density = grid.local_basis(), cells**-grid.ndim
        squares = self.basis.squares_per_cell()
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
