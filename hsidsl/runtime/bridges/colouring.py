"""Keeping μ's errors below the data's own spectrum, where the target is smooth or is to be the next input.

A network errs about equally in every mode, and a smooth field is a million times fainter in some than in
others. So in faint modes its output is filtered down, and the input is carried on only as far as the data's
own is. In a rollout, errors there would be all that the next step sees, and would pile up, so its loss also
counts the error against the mode's own power.
"""

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains import Grid

FAINT = 0.03  # of a typical mode's amplitude. Louder modes pass unfiltered, which keeps a front local
FAINT_IF_DRIFTING = 1e-3  # since the spectrum will not stay as it was
ROUNDING = 1e-6  # standard deviations of white noise


class Colouring(nn.Module):
    gains: Tensor  # of the network's output
    carried: Tensor  # the gains of the linear map's
    power: Tensor  # of the target in each mode

    def __init__(self, grid: Grid, channels: int, drifting: bool) -> None:
        super().__init__()
        self.grid, self.basis, self.drifting = grid, grid.basis(), drifting
        for name in ("gains", "carried", "power"):
            self.register_buffer(name, torch.ones(*grid.shape, channels))

    def fit_carried(self, linear: Tensor, target: Tensor) -> None:
        """From the linear map's results and the targets, each less its mean field."""
        if not self.drifting:
            own = (self._spectrum(linear, target) / self._power(linear)).clamp(0, 1)
            self.carried.copy_(own.lerp(torch.ones_like(own), self._loudness(self._power(target))))

    def fit(self, anomalies: Tensor, residual: Tensor, continuous: Tensor) -> None:
        """From training targets, and what the network is to learn of them."""
        power, left = (self._power(x) for x in (anomalies, residual))
        self.gains.copy_(self._loudness(left).sqrt().where(continuous, 1))
        self.power.copy_(power.maximum(left))

    def forward(self, linear: Tensor, output: Tensor | None = None) -> Tensor:
        """The sum of the two, each filtered."""
        modes = self.carried * self.basis.analyse(linear)
        return self.basis.synthesise(
            modes if output is None else modes + self.gains * self.basis.analyse(output)
        )

    def relative(self, error: Tensor) -> Tensor:
        """The mean over modes of the squared error's share of the target's power."""
        return (self.basis.analyse(error).square() / self.power).mean()

    def _loudness(self, power: Tensor) -> Tensor:
        """Near 1 in loud modes, and in proportion to the power in faint ones."""
        modes, faint = tuple(range(self.grid.ndim)), FAINT_IF_DRIFTING if self.drifting else FAINT
        return power / (power + faint**2 * power.square().sum(modes) / power.sum(modes))

    def _power(self, x: Tensor) -> Tensor:
        return self._spectrum(x, x) + ROUNDING**2 / self.grid.size

    def _spectrum(self, x: Tensor, y: Tensor) -> Tensor:
        """±k share a value, or a filter would not commute with a shift."""
        power = (self.basis.analyse(x) * self.basis.analyse(y)).mean(0)
        for dim, axis in enumerate(self.grid.axes):
            power = (power + power.flip(dim).roll(1, dim)) / 2 if axis.periodic else power
        return power
