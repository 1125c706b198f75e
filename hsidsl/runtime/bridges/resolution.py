"""Inputs on another grid. Networks and noise live on the training grid, where their scales mean something."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.bridges.gaps import Spreading
from hsidsl.runtime.data import Side
from hsidsl.runtime.data.sensors import nearest
from hsidsl.runtime.space import Grid, resample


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
