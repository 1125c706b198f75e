"""What each built-in problem holds, and the sizes it comes in."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.problems import darcy_1d, darcy_2d, kolmogorov, navier_stokes


@dataclass(frozen=True)
class Recipe:
    draw: Callable[[torch.Generator, int, int], tuple[Tensor, ...]]  # of a generator, a count and a size
    keys: tuple[str, ...]
    ndim: int
    size: int  # the default points per axis
    samples: int  # the default number of cases
    batch: int  # solved together: as many as stay in a core's cache
    shard: int = 100  # cases that are solved and stored together
    finest: int = 128  # in 2D, the size that is solved

    def solved_size(self, size: int) -> int:
        """In 1D any size is solved directly. In 2D every size is a stride of one solution."""
        if size < 4 or (self.ndim == 2 and self.finest % size):
            smaller = ", ".join(str(2**power) for power in range(2, self.finest.bit_length() - 1))
            sizes = "4 or more" if self.ndim == 1 else f"{smaller} or {self.finest}"
            raise UserError(f"this built-in problem comes with {sizes} points per axis, not {size}")
        return size if self.ndim == 1 else self.finest


RECIPES = {
    "darcy_1d": Recipe(darcy_1d.draw, ("forcing", "pressure"), 1, size=128, samples=10_000, batch=100),
    "darcy_2d": Recipe(darcy_2d.draw, ("permeability", "pressure"), 2, size=64, samples=4_500, batch=4),
    "navier_stokes": Recipe(
        navier_stokes.draw, ("initial_vorticity", "final_vorticity"), 2, size=64, samples=4_500, batch=4
    ),
    "kolmogorov": Recipe(
        kolmogorov.draw, ("vorticity",), 2, size=32, samples=80, batch=8, shard=8, finest=64
    ),
}


def recipe_of(name: str) -> Recipe:
    if name not in RECIPES:
        raise UserError(f"there is no built-in problem `{name}`; there are {', '.join(RECIPES)}")
    return RECIPES[name]
