"""Grids, their bases, and Gaussian noise on them."""

from hsidsl.runtime.space.grid import Axis, Grid

__all__ = ["Axis", "Grid"]
