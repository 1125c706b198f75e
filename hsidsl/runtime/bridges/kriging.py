"""The best linear guess at a field from its readings, taking it as stationary with training's spectrum.

A smooth field is found to several digits, which local averages, and a network on them, come nowhere near.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.gaps import MOST_PATTERNS, Patterns, cases_at_once
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.domains.stationary import Table
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.sensors import DENSITY_RANGE
from hsidsl.runtime.subsets import one_of_each_run, spread_out
from hsidsl.runtime.tracing import is_tracing, some

MOST_READINGS = 768  # or the declared number. Time grows with the cube, so any others are left to the network
NUGGETS = [10.0**power for power in range(-8, 1)]
LEAST_RAISE = 4  # the factor on a nugget that is too small
FACTORS_KEPT = 4
TRIED_CASES = 6
PATTERN_COUNTS = (0, 8, MOST_PATTERNS)
NEARLY = 1.02  # times the least squared error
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

    spectrum: Tensor  # (channel, *modes) of the domain's `stationary` covariance
    nuggets: Tensor  # the variance of a reading's error
    usual: Tensor  # the median findings in training
    largest: Tensor  # and the largest misfit
    probes: Tensor

    def __init__(self, grid: Grid, side: FieldSet) -> None:
        super().__init__()
        self.grid, self.most = grid, max(MOST_READINGS, side.readings or 0)
        self.densest = min(round(DENSITY_RANGE * (side.readings or grid.size)), grid.size)
        self.fields = [channel for channel, scalar in enumerate(side.scalar) if not scalar]
        self.law = grid.stationary()
        self.register_buffer("spectrum", torch.zeros(side.channels, *self.law.modes))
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

    def fit(self, anomalies: Tensor, read: Tensor, patterns: Patterns) -> None:
        """From training anomalies and their readings. The `patterns` are fitted too, and come first."""
        for case in anomalies.nan_to_num().movedim(-1, 1):
            self.spectrum += self.law.power(case) / len(anomalies)
        patterns.fit(anomalies, read, self._helpful_patterns(anomalies, read, patterns))
        broad = patterns(read)
        self._choose_nuggets(anomalies - broad, read - broad)
        found = self((read - broad)[spread_out(len(read), 128)])[1]
        self.usual.copy_(found.median(0).values)
        # A draw from the prior has a misfit of 1, however little is left of the training cases to krige.
        self.usual[MISFIT].clamp_(min=0.3)
        self.largest.copy_(found[:, MISFIT].amax(0).clamp_min(0.7))

    def _helpful_patterns(self, anomalies: Tensor, read: Tensor, patterns: Patterns) -> int:
        """Those of a stationary field are chance, and add only the fine detail of their own cases."""
        held_out, errors = min(len(read) // 4, TRIED_CASES), {}
        if not held_out:
            return MOST_PATTERNS
        for count in PATTERN_COUNTS:
            patterns.fit(anomalies[:-held_out], read[:-held_out], count)
            wanted, rest = (x[-held_out:] - patterns(read[-held_out:]) for x in (anomalies, read))
            errors[count] = float(self._choose_nuggets(wanted, rest).log().mean().exp())
        return max(count for count, error in errors.items() if not error > NEARLY * min(errors.values()))

    def _choose_nuggets(self, wanted: Tensor, read: Tensor) -> Tensor:
        """Returns each channel's least squared error."""
        few, errors = spread_out(len(read), TRIED_CASES), []
        for nugget in NUGGETS:
            self.nuggets.fill_(nugget)
            self.count_raises()
            errors.append((self(read[few])[0] - wanted[few]).square().flatten(0, -2).nansum(0))
        # The largest nugget that is nearly as good, since it is the least sensitive.
        table = torch.stack(errors).nan_to_num(math.inf)
        good = table <= NEARLY * table.amin(0)
        self.nuggets.copy_((good * self.nuggets.new_tensor(NUGGETS)[:, None]).amax(0))
        self.count_raises()
        return table.amin(0) + 1e-20

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The guess, and the findings (batch, 3, channel)."""
        guess, found = x.nan_to_num(), x.new_ones(len(x), 3, x.shape[-1])
        together = cases_at_once(x, self.densest * (self.densest + PROBES) + self.grid.size)
        for channel in self.fields:
            table, factors = self.law.table(self.spectrum[channel].double()), Factors()
            for first in range(0, len(x), together):
                cases = slice(first, first + together)
                weights, found[cases, :, channel] = self._solve(
                    x[cases, ..., channel], channel, table, factors
                )
                guess[cases, ..., channel] = self.law.applied(table, weights)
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

    def _solve(self, values: Tensor, channel: int, table: Table, factors: Factors) -> tuple[Tensor, Tensor]:
        """The weights on the grid, and the findings, for some cases of one channel."""
        if len(factors) > FACTORS_KEPT:
            factors.clear()
        chosen = self._chosen(values)
        readings = values.flatten(1).gather(1, chosen)[..., None]
        present, readings = ~readings.isnan(), readings.nan_to_num().double()
        own, probes = table.seconds[chosen][..., None], table.seconds[self.probes]
        kernel, offsets, count = table.kernel, table.firsts[chosen][..., None], present.sum(1, keepdim=True)
        least, usual, largest = (
            v[channel].double() for v in (self.nuggets, self.usual[MISFIT], self.largest)
        )
        loudest = least + LOUDEST_NOISE**2 / 2

        def between(others: Tensor) -> Tensor:
            places = offsets + others
            return kernel.index_select(0, places.flatten()).view(places.shape).mul_(present)

        def factored(nugget: Tensor) -> Tensor:
            covariance = between(own.mT).mul_(present.mT)
            covariance.diagonal(0, 1, 2).add_(nugget[..., 0])
            return torch.linalg.cholesky_ex(covariance).L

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
        prior = kernel[table.firsts[self.probes] + probes].mean()
        variance = (prior - explained.square().sum(1, keepdim=True).mean(2, keepdim=True)).clamp_min(0)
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
