"""A covariance with a variance of its own in each harmonic, so that kriging reaches across a pole."""

import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.spheres.harmonics import Harmonics
from hsidsl.runtime.domains.stationary import Stationary, Table

LARGEST_TABLE = 2**23  # values: the square of the number of latitudes, times that of longitudes


class ZonallyStationary(Stationary):
    def __init__(self, north: Axis, east: Axis, basis: Harmonics) -> None:
        super().__init__((north, east))
        self.basis, self.columns, self.modes = basis, east.size, [north.size, east.size // 2 + 1]

    def power(self, fields: Tensor) -> Tensor:
        power = self.basis.analyse(fields[..., None])[..., 0].square()
        return (power + power.flip(2).roll(1, 2))[..., : self.modes[1]] / 2

    def table(self, spectrum: Tensor) -> Table:
        functions = self.basis.zonal.matrices[self.basis.groups[: self.modes[1]]].to(spectrum.dtype)
        matrices = functions * spectrum.T[:, None] @ functions.mT
        kernel = torch.fft.irfft(matrices.permute(1, 2, 0), self.columns, norm="forward").repeat(1, 1, 2)
        rows = torch.arange(len(kernel), device=kernel.device)[:, None] * kernel.shape[2]
        columns = torch.arange(self.columns, device=kernel.device)
        firsts = rows * len(kernel) + self.columns - columns
        return Table(kernel.flatten(), firsts.flatten(), (rows + columns).flatten(), matrices * self.columns)

    def applied(self, table: Table, weights: Tensor) -> Tensor:
        waves = torch.einsum("mij,bjmc->bimc", table.operator, torch.view_as_real(torch.fft.rfft(weights)))
        return torch.fft.irfft(torch.view_as_complex(waves.contiguous()), self.columns)
