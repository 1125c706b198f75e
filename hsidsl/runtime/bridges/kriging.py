"""The best linear guess at a field from its readings, taking it as stationary with training's spectrum.

A smooth field is found to several digits, which local averages, and a network on them, come nowhere near.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.gaps import cases_at_once
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.sensors import DENSITY_RANGE
from hsidsl.runtime.subsets import one_of_each_run, spread_out
from hsidsl.runtime.tracing import is_tracing, some

MOST_READINGS = 768  # or the declared number. Time grows with the cube, so any others are left to the network
NUGGETS = [10.0**power for power in range(-8, 1)]
LEAST_RAISE = 4  # the factor on a nugget that is too small
FACTORS_KEPT = 4
TRIED_CASES = 6
PROBES = 96  # points at which the variance of the guess is found
LOUDEST_NOISE = 0.05  # standard deviations, beyond what the spec declares

NUGGET, MISFIT, VARIANCE = range(3)  # what is found of each case and channel

Factors = dict[bytes, Tensor]  # at the usual nugget, by the points that were read


class Fit(NamedTuple):
    """Each is a matrix for each case."""

    nugget: Tensor
    factor: Tensor  # Cholesky's, of the readings' covariance
    white: Tensor  # the readings, whitened by it
    misfit: Tensor


class Kriging(nn.Module):
    """A case's `misfit` is its mean square in the prior's own metric. Noise raises it, and then the case's
    nugget is raised until it is usual again."""

    spectrum: Tensor  # (channel, *modes) on a torus that holds the grid and its mirror image in each wall
    nuggets: Tensor  # the variance of a reading's error
    usual: Tensor  # the median findings in training
    largest: Tensor  # and the largest misfit
    probes: Tensor

    def __init__(self, grid: Grid, side: FieldSet) -> None:
        super().__init__()
        self.grid, self.most = grid, max(MOST_READINGS, side.readings or 0)
        self.densest = min(round(DENSITY_RANGE * (side.readings or grid.size)), grid.size)
        self.fields = [channel for channel, scalar in enumerate(side.scalar) if not scalar]
        self.torus = [axis.size * (1 if axis.periodic else 2) for axis in grid.axes]
        modes = [*self.torus[:-1], self.torus[-1] // 2 + 1]
        self.register_buffer("spectrum", torch.zeros(side.channels, *modes))
        self.register_buffer("nuggets", torch.ones(side.channels))
        self.register_buffer("usual", torch.ones(3, side.channels))
        self.register_buffer("largest", torch.full((side.channels,), math.inf))
        self.register_buffer("probes", spread_out(grid.size, PROBES), persistent=False)
        self.count_raises()
        self.register_load_state_dict_post_hook(Kriging.count_raises)

    def count_raises(self, *_: object) -> None:
        """The most that each channel's nugget can take. A training step on a GPU cannot read the nuggets."""
        spans = (1 / 2 + LOUDEST_NOISE**2 / 4 / least for least in self.nuggets.tolist())
        self.raises = [math.ceil(math.log(span, LEAST_RAISE)) for span in spans]

    def fit(self, anomalies: Tensor, wanted: Tensor, read: Tensor) -> None:
        """The spectrum is that of `anomalies`. `read` are readings of `wanted`, to choose the nuggets by."""
        for case in anomalies.nan_to_num().movedim(-1, 1):
            for dim, axis in enumerate(self.grid.axes, 1):
                case = case if axis.periodic else torch.cat([case, case.flip(dim)], dim)
            self.spectrum += torch.fft.rfftn(case, self.torus, norm="ortho").abs() ** 2 / len(anomalies)
        few, errors = spread_out(len(read), TRIED_CASES), []
        for nugget in NUGGETS:
            self.nuggets.fill_(nugget)
            self.count_raises()
            errors.append((self(read[few])[0] - wanted[few]).square().flatten(0, -2).nansum(0))
        # The largest nugget that is nearly as good, since it is the least sensitive.
        table = torch.stack(errors).nan_to_num(math.inf)
        good = table <= 1.02 * table.amin(0)
        self.nuggets.copy_((good * self.nuggets.new_tensor(NUGGETS)[:, None]).amax(0))
        self.count_raises()
        found = self(read[spread_out(len(read), 128)])[1]
        self.usual.copy_(found.median(0).values)
        # A draw from the prior has a misfit of 1, however little is left of the training cases to krige.
        self.usual[MISFIT].clamp_(min=0.3)
        self.largest.copy_(found[:, MISFIT].amax(0).clamp_min(0.7))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The guess, and the findings (batch, 3, channel)."""
        guess, found = x.nan_to_num(), x.new_ones(len(x), 3, x.shape[-1])
        inside = [slice(size) for size in self.grid.shape]
        for channel in self.fields:
            spectrum = self.spectrum[channel].double()
            kernel, factors = self._by_offset(torch.fft.irfftn(spectrum, self.torus)), Factors()
            places = self._places(kernel)
            for first in range(0, len(x), cases_at_once(x)):
                cases = slice(first, first + cases_at_once(x))
                solved = self._solve(x[cases, ..., channel], channel, kernel.flatten(), places, factors)
                weights, found[cases, :, channel] = solved
                modes = torch.fft.rfftn(weights, self.torus) * spectrum
                guess[cases, ..., channel] = torch.fft.irfftn(modes, self.torus)[:, *inside]
        return guess, found

    def summary(self, found: Tensor) -> Tensor:
        """The findings as inputs of order 1 to a network."""
        return (found / self.usual).log().div(2).asinh().flatten(1)

    def variances(self, summary: Tensor) -> Tensor:
        """Of the guess, (batch, channel), read back from the summary."""
        return (2 * summary.unflatten(1, (3, -1))[:, VARIANCE].sinh()).exp() * self.usual[VARIANCE]

    def untrained_noise(self, found: Tensor) -> Tensor:
        """Its size where no nugget that training allows explains the misfit, and else 0."""
        relative = found[:, MISFIT] / self.usual[MISFIT]
        # Heavy tails show as a record far beyond the median, and earn a wider margin.
        tolerated = 2.5 * (self.largest / self.usual[MISFIT]) ** 2
        return (found[:, NUGGET] * relative).sqrt() * (relative > tolerated)

    def _solve(
        self, values: Tensor, channel: int, kernel: Tensor, places: Tensor, factors: Factors
    ) -> tuple[Tensor, Tensor]:
        """The weights on the grid, and the findings, for some cases of one channel."""
        if len(factors) > FACTORS_KEPT:
            factors.clear()
        chosen = self._chosen(values)
        readings = values.flatten(1).gather(1, chosen)[..., None]
        present, readings = ~readings.isnan(), readings.nan_to_num().double()
        own, probes, count = places[chosen][..., None], places[self.probes], present.sum(1, keepdim=True)
        offsets = len(kernel) // 2 - own
        least, usual, largest = (
            v[channel].double() for v in (self.nuggets, self.usual[MISFIT], self.largest)
        )
        loudest = least + LOUDEST_NOISE**2 / 2

        def between(others: Tensor) -> Tensor:
            return kernel[offsets + others] * present

        def factored(nugget: Tensor) -> Tensor:
            diagonal = nugget[..., 0].expand_as(chosen).diag_embed()
            return torch.linalg.cholesky_ex(between(own.mT) * present.mT + diagonal).L

        def whitened(nugget: Tensor, factor: Tensor) -> Fit:
            white = torch.linalg.solve_triangular(factor, readings, upper=False)
            return Fit(
                nugget, factor, white, white.square().sum(1, keepdim=True) / count.clamp_min(1) + 1e-12
            )

        layout = b"" if is_tracing() else chosen.where(present[..., 0], -1).cpu().numpy().tobytes()
        layout, nugget = layout + bytes([len(values)]), least.expand_as(count)
        if is_tracing() or layout not in factors:  # fixed sensors share one
            factors[layout] = factored(nugget)
        fit, raising = whitened(nugget, factors[layout]), count > 0
        for _ in range(self.raises[channel]):
            raising = raising & (fit.misfit > 1.5 * largest) & (fit.nugget < loudest / 2)
            if not some(raising):
                break
            nugget = (fit.nugget * (fit.misfit / usual).clamp_min(LEAST_RAISE)).minimum(loudest)
            calmer = whitened(nugget, factored(nugget))
            raising = raising & (calmer.misfit <= 0.8 * fit.misfit)  # or else it is the field that is large
            fit = Fit(*(torch.where(raising, new, old) for new, old in zip(calmer, fit, strict=True)))
        weights = torch.linalg.solve_triangular(fit.factor.mT, fit.white, upper=True)[..., 0]
        explained = torch.linalg.solve_triangular(fit.factor, between(probes), upper=False)
        variance = (kernel.max() - explained.square().sum(1, keepdim=True).mean(2, keepdim=True)).clamp_min(0)
        found = torch.cat([fit.nugget, fit.misfit, variance + fit.nugget], 1)[..., 0].to(values.dtype)
        return weights.new_zeros(len(values), self.grid.size).scatter(1, chosen, weights).view(
            values.shape
        ), found

    def _chosen(self, values: Tensor) -> Tensor:
        """The points to krige from, and unread ones to fill up. A graph has room for the densest layout."""
        missing = values.isnan().flatten(1)
        count = (~missing).sum(1, keepdim=True)
        size = min(self.densest if is_tracing() else int(count.max()), self.most)
        return missing.byte().argsort(stable=True).gather(1, one_of_each_run(count.clamp_min(size), size))

    def _places(self, kernel: Tensor) -> Tensor:
        """For each point, how far it lies in the flattened kernel from the first."""
        places = torch.arange(kernel.numel(), device=kernel.device).view(kernel.shape)
        return places[*map(slice, self.grid.shape)].flatten()

    def _by_offset(self, kernel: Tensor) -> Tensor:
        """The kernel at every offset between two points, with zero in the middle."""
        for dim, size in enumerate(self.grid.shape):
            offsets = torch.arange(1 - size, size, device=kernel.device)
            kernel = kernel.index_select(dim, offsets % kernel.shape[dim])
        return kernel
