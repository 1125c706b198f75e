"""Inputs on another grid. Networks and noise live on the training grid, where their scales mean something."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.simulation import Ensemble, Simulator, snapped
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.channels import reshaped
from hsidsl.runtime.fields.transforms import Shaped
from hsidsl.runtime.randomness import Draws


class Regridding:
    """Between a bridge's own grid and a caller's `grid` of the same domain."""

    def __init__(self, simulator: Simulator, grid: Grid) -> None:
        self.simulator, self.own, self.grid = simulator, simulator.grid, grid

    def entering(self, given: Tensor) -> Tensor:
        given, source = given.to(self.simulator.device), self.simulator.source
        return onto_training_grid(given, self.grid, source) if source else given

    @torch.no_grad()
    def unseen_effect(self, given: Tensor, draws: int, random: Draws) -> Tensor | float:
        """How μ moves when each draw is given its own guess at the detail that a coarser input lacks."""
        model, source = self.simulator.model, self.simulator.source
        coarser = any(new < old for new, old in zip(self.grid.shape, self.own.shape, strict=True))
        if not (coarser and source and not source.sparse and (features := model.features)):
            return 0.0
        given, means = given.repeat_interleave(draws, 0), []
        like = features.imitation(random.normal(*given.shape[1:]))
        guesses = snapped(given + self.own.beyond(like, self.grid), source)
        for fields in (guesses, given[::draws]):
            chunks = [
                model.condition(chunk).mean for chunk in fields.split(self.own.rows_per_chunk(given.device))
            ]
            means.append(torch.cat([chunk for chunk in chunks if chunk is not None]))
        return means[0].unflatten(0, (-1, draws)) - means[1][:, None]

    def leaving(self, found: Ensemble, random: Draws | None = None) -> Ensemble:
        """On the caller's grid, and with the target's permanent gaps."""
        grid, target = self.grid, self.simulator.target

        def moved(x: Tensor, random: Draws | None = None) -> Tensor:
            if grid == self.own or not x.numel():
                return x
            fields = filled(self._masked(x, self.own).flatten(0, -2 - grid.ndim), self.own)
            result = self.own.move(fields, grid)
            if random:
                result = result + self.own.finer_detail(fields, grid, random)
            return result.unflatten(0, x.shape[: -1 - grid.ndim])

        def moved_mean(x: Tensor) -> Tensor:
            if grid == self.own and not any(target.scalar + target.joined):
                return x
            closed = self.simulator.pooled(moved(reshaped(Shaped.without_gaps, target.scales, x)))
            return reshaped(Shaped.with_gaps, target.scales, closed)

        def moved_draws(x: Tensor) -> Tensor:
            """An interpolant would ring at each jump over a gap, so the jumps only say what is on a bound."""
            if grid == self.own or not any(channel.has_gap for channel in target.scales):
                return moved(x, random)
            closed = moved(reshaped(Shaped.without_gaps, target.scales, x), random)
            return reshaped(
                Shaped.rejoined, target.scales, closed, moved(reshaped(Shaped.jumps, target.scales, x))
            )

        mean = None if found.mean is None else self._masked(moved_mean(found.mean), grid)
        if not found.samples.numel():
            return replace(found, mean=mean)
        samples, path = (
            self._masked(target.confined(self.simulator.admissible(moved_draws(found.samples))), grid),
            found.path,
        )
        if path:  # the scale is put back after the last step
            path = path[0], torch.cat([self._masked(moved(path[1][:, :-1]), grid), samples[:, :1]], 1)
        return replace(found, mean=mean, samples=samples, path=path)

    def _masked(self, x: Tensor, grid: Grid) -> Tensor:
        mask = self.simulator.target.mask_on(grid)
        return x if mask is None else x.masked_fill(mask.to(x.device), math.nan)


def onto_training_grid(given: Tensor, grid: Grid, side: FieldSet) -> Tensor:
    if grid == side.grid:
        return given
    if side.sparse:
        return _nearest_readings(given, grid, side.grid)
    moved = snapped(grid.move(filled(given, grid), side.grid), side)
    nearest = grid.nearest(side.grid.points()).to(given.device)
    return moved.masked_fill(given.isnan().flatten(1, -2)[:, nearest], math.nan)


def filled(x: Tensor, grid: Grid) -> Tensor:
    """Gaps take the values around them, or an interpolant would ring at their edges."""
    return grid.filled(x) if x.isnan().any() else x


def _nearest_readings(given: Tensor, grid: Grid, training_grid: Grid) -> Tensor:
    """Each reading moves to the nearest point, and those that meet are averaged."""
    sums = torch.stack([given.nan_to_num(), (~given.isnan()).to(given.dtype)])
    homes = training_grid.nearest(grid.points()).flatten().to(given.device)
    moved = sums.new_zeros(2, len(given), training_grid.size, given.shape[-1])
    totals, counts = moved.index_add(2, homes, sums.flatten(2, -2))
    return (totals / counts).unflatten(1, training_grid.shape)
