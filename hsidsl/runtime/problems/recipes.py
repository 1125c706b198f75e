"""What each built-in problem holds, and the sizes it comes in."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.problems import darcy_1d, darcy_2d, navier_stokes

SOLVED_SIZE = 128


@dataclass(frozen=True)
class Recipe:
    draw: Callable[[torch.Generator, int, int], tuple[Tensor, Tensor]]  # of a generator, a count and a size
    keys: tuple[str, str]
    ndim: int
    size: int  # the default points per axis
    samples: int  # the default number of pairs
    batch: int  # solved together: as many as stay in a core's cache

    def solved_size(self, size: int) -> int:
        """In 1D any size is solved directly. In 2D every size is a stride of one solution."""
        if size < 4 or (self.ndim == 2 and SOLVED_SIZE % size):
            sizes = "4 or more" if self.ndim == 1 else "4, 8, 16, 32, 64 or 128"
            raise UserError(f"this built-in problem comes with {sizes} points per axis, not {size}")
        return size if self.ndim == 1 else SOLVED_SIZE


RECIPES = {
    "darcy_1d": Recipe(darcy_1d.draw, ("forcing", "pressure"), 1, size=128, samples=10_000, batch=100),
    "darcy_2d": Recipe(darcy_2d.draw, ("permeability", "pressure"), 2, size=64, samples=4_500, batch=4),
    "navier_stokes": Recipe(
        navier_stokes.draw, ("initial_vorticity", "final_vorticity"), 2, size=64, samples=4_500, batch=4
    ),
}


def recipe_of(name: str) -> Recipe:
    if name not in RECIPES:
        raise UserError(f"there is no built-in problem `{name}`; there are {', '.join(RECIPES)}")
    return RECIPES[name]
