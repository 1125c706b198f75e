"""Covariances that are fitted to fields as a spectrum, in the form that kriging needs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis


class Table(NamedTuple):
    """The covariance of the points p and q of a flattened field is `kernel[firsts[p] + seconds[q]]`."""

    kernel: Tensor
    firsts: Tensor
    seconds: Tensor
    operator: Tensor  # the same, as `applied` takes it


class Stationary(nn.Module):
    """By the offset between indices, on a torus that holds the grid and its mirror image in each wall."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        super().__init__()
        self.axes, self.torus = axes, [axis.size * (1 if axis.periodic else 2) for axis in axes]
        self.modes = [*self.torus[:-1], self.torus[-1] // 2 + 1]

    def power(self, fields: Tensor) -> Tensor:
        """(row, *modes), of (row, *grid)."""
        for dim, axis in enumerate(self.axes, 1):
            fields = fields if axis.periodic else torch.cat([fields, fields.flip(dim)], dim)
        return torch.fft.rfftn(fields, self.torus, norm="ortho").abs() ** 2

    def table(self, spectrum: Tensor) -> Table:
        kernel = torch.fft.irfftn(spectrum, self.torus)
        for dim, axis in enumerate(self.axes):  # at every offset, with zero in the middle
            offsets = torch.arange(1 - axis.size, axis.size, device=kernel.device)
            kernel = kernel.index_select(dim, offsets % kernel.shape[dim])
        places = torch.arange(kernel.numel(), device=kernel.device).view(kernel.shape)
        places = places[*(slice(axis.size) for axis in self.axes)].flatten()
        return Table(kernel.flatten(), kernel.numel() // 2 - places, places, spectrum)

    def applied(self, table: Table, weights: Tensor) -> Tensor:
        """The covariance times each of (row, *grid)."""
        fields = torch.fft.irfftn(torch.fft.rfftn(weights, self.torus) * table.operator, self.torus)
        return fields[:, *(slice(axis.size) for axis in self.axes)]
