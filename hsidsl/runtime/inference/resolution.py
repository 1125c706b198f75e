"""Inputs on another grid. Networks and noise live on the training grid, where their scales mean something."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.gaps import Spreading
from hsidsl.runtime.bridges.simulation import Ensemble, Simulator, snapped
from hsidsl.runtime.domains import Grid, Mesh, nearest, power_spectrum
from hsidsl.runtime.domains.basis import basis_of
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
        guesses = snapped(given + between_points(like, self.own, self.grid), source)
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
                result = result + finer_detail(fields, self.own, grid, random)
            return result.unflatten(0, x.shape[: -1 - grid.ndim])

        def moved_mean(x: Tensor) -> Tensor:
            if grid == self.own and not any(target.scalar):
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
    missing = given.isnan()
    moved = snapped(grid.move(filled(given, grid), side.grid), side)
    if not grid.regular:
        return moved.masked_fill(missing[:, grid.nearest(side.grid.points()).to(given.device)], math.nan)
    for dim, (old, new) in enumerate(zip(grid.axes, side.grid.axes, strict=True), 1):
        missing = missing.index_select(dim, nearest(old, new.coordinates()).to(given.device))
    return moved.masked_fill(missing, math.nan)


def between_points(x: Tensor, grid: Grid, coarse: Grid) -> Tensor:
    """The part of x that its values on the coarse grid do not give."""
    return x - coarse.move(grid.move(x, coarse), grid)


def finer_detail(x: Tensor, grid: Grid, fine: Grid, random: Draws) -> Tensor | float:
    """Noise for what lies between x's points, with the energy of the last quarter of its own modes."""
    if isinstance(grid, Mesh):  # Its modes are in no order of fineness, so the fields' bends give the size.
        return between_points(random.normal(*fine.shape, x.shape[-1]), fine, grid) * grid.unresolved(x)
    last = torch.zeros(grid.shape, dtype=torch.bool)
    for dim, (old, new, k) in enumerate(zip(grid.axes, fine.axes, basis_of(grid).components, strict=True)):
        if new.size > old.size:
            last |= (k > 0.75 * k.max()).view(-1, *[1] * (grid.ndim - dim - 1))
    if not last.any():
        return 0.0
    energy = power_spectrum(x, grid)[:, last.to(x.device)].sum(1).view(len(x), *[1] * grid.ndim, -1)
    noise = between_points(random.normal(*fine.shape, x.shape[-1]), fine, grid)
    noise = noise - noise.mean(tuple(range(1, x.ndim - 1)), keepdim=True)  # detail changes no total
    return noise * (energy / noise.square().mean(tuple(range(1, x.ndim - 1)), keepdim=True)).sqrt()


def filled(x: Tensor, grid: Grid) -> Tensor:
    """Gaps take the values around them, or an interpolant would ring at their edges."""
    if not x.isnan().any():
        return x
    if isinstance(grid, Mesh):
        return grid.filled(x)
    return torch.where(x.isnan(), Spreading(grid, 1).to(x.device)(x)[0][..., 0], x)


def _nearest_readings(given: Tensor, grid: Grid, training_grid: Grid) -> Tensor:
    """Each reading moves to the nearest point, and those that meet are averaged."""
    sums = torch.stack([given.nan_to_num(), (~given.isnan()).to(given.dtype)])
    for dim, (old, new) in enumerate(zip(grid.axes, training_grid.axes, strict=True), 2):
        moved = sums.new_zeros(*sums.shape[:dim], new.size, *sums.shape[dim + 1 :])
        homes = nearest(new, old.coordinates()) if grid.regular else training_grid.nearest(grid.points())
        sums = moved.index_add(dim, homes.to(given.device), sums)
    return sums[0] / sums[1]
