"""Inputs on another grid. Networks and noise live on the training grid, where their scales mean something."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.bridges.gaps import Spreading
from hsidsl.runtime.domains import Grid, nearest, power_spectrum, resample
from hsidsl.runtime.domains.basis import basis_of
from hsidsl.runtime.fields import Side
from hsidsl.runtime.randomness import Draws


def onto_training_grid(given: Tensor, grid: Grid, side: Side) -> Tensor:
    if grid == side.grid:
        return given
    if side.sparse:
        return _nearest_readings(given, grid, side.grid)
    missing = given.isnan()
    moved = snapped(resample(filled(given, grid), grid, side.grid), side)
    for dim, (old, new) in enumerate(zip(grid.axes, side.grid.axes, strict=True), 1):
        missing = missing.index_select(dim, nearest(old, new.coordinates()).to(given.device))
    return moved.masked_fill(missing, math.nan)


def between_points(x: Tensor, grid: Grid, coarse: Grid) -> Tensor:
    """The part of x that its values on the coarse grid do not give."""
    return x - resample(resample(x, grid, coarse), coarse, grid)


def finer_detail(x: Tensor, grid: Grid, fine: Grid, random: Draws) -> Tensor | float:
    """Noise for what lies between x's points, with the energy of the last quarter of its own modes."""
    last = torch.zeros(grid.shape, dtype=torch.bool)
    for dim, (old, new, k) in enumerate(zip(grid.axes, fine.axes, basis_of(grid).components, strict=True)):
        if new.size > old.size:
            last |= (k > 0.75 * k.max()).view(-1, *[1] * (grid.ndim - dim - 1))
    if not last.any():
        return 0.0
    energy = power_spectrum(x, grid)[:, last.to(x.device)].sum(1).view(len(x), *[1] * grid.ndim, -1)
    noise = between_points(random.normal(*fine.shape, x.shape[-1]), fine, grid)
    return noise * (energy / noise.square().mean(tuple(range(1, x.ndim - 1)), keepdim=True)).sqrt()


def filled(x: Tensor, grid: Grid) -> Tensor:
    """Gaps take the values around them, or an interpolant would ring at their edges."""
    if not x.isnan().any():
        return x
    return torch.where(x.isnan(), Spreading(grid, 1).to(x.device)(x)[0][..., 0], x)


def snapped(x: Tensor, side: Side) -> Tensor:
    """Each two-valued channel at the nearer of its values."""
    if not any(side.levels):
        return x
    low, high = x.new_tensor([pair or (0, 0) for pair in side.levels]).T
    return torch.where(high > low, torch.where(x > (low + high) / 2, high, low), x)


def _nearest_readings(given: Tensor, grid: Grid, training_grid: Grid) -> Tensor:
    """Each reading moves to the nearest point, and those that meet are averaged."""
    sums = torch.stack([given.nan_to_num(), (~given.isnan()).to(given.dtype)])
    for dim, (old, new) in enumerate(zip(grid.axes, training_grid.axes, strict=True), 2):
        moved = sums.new_zeros(*sums.shape[:dim], new.size, *sums.shape[dim + 1 :])
        sums = moved.index_add(dim, nearest(new, old.coordinates()).to(given.device), sums)
    return sums[0] / sums[1]
