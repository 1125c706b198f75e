"""All the random numbers of a draw as one vector, which a caller supplies in place of a seed.

Sampling's keys are (purpose, seed, case, draw), or (purpose, seed, case) for all of a case's draws.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hsidsl.runtime.randomness import Draws, Key, Seed, Stream


class NoiseLayout(Seed):
    """Notes the normal numbers that one draw asks for, in order."""

    def __init__(self) -> None:
        self.shapes: dict[int | str, list[tuple[int, ...]]] = {}  # by purpose
        self.by_case: dict[int | str, bool] = {}

    @property
    def sizes(self) -> list[int]:
        return [sum(map(math.prod, shapes)) for shapes in self.shapes.values()]

    def stream(self, keys: Sequence[Key], count: int) -> Stream:
        purpose, random = keys[0][0], Draws([("layout",)], len(keys) * count)
        self.shapes[purpose], self.by_case[purpose] = [], len(keys[0]) == 3

        def noted(law: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
            assert law is torch.randn
            self.shapes[purpose].append(shape)
            return random.normal(*shape)

        return noted

    def numbers(self, seed: int, cases: int, draws: int, device: torch.device) -> Tensor:
        """Those that a seed gives, (case, draw, size)."""
        parts = [torch.empty(cases * draws, 0, device=device)]
        for purpose, shapes in self.shapes.items():
            keys: list[Key] = [(purpose, seed, case) for case in range(cases)]
            if self.by_case[purpose]:
                random = Draws(keys, draws, device)
            else:
                random = Draws([(*key, draw) for key in keys for draw in range(draws)], 1, device)
            parts += [random.normal(*shape).flatten(1) for shape in shapes]
        return torch.cat(parts, 1).unflatten(0, (cases, draws))


class GivenNoise(Seed):
    """Hands out a caller's numbers (case, draw, size), as a layout places them."""

    def __new__(cls, *_: object) -> "GivenNoise":
        return super().__new__(cls)

    def __init__(self, layout: NoiseLayout, numbers: Tensor) -> None:
        parts = numbers.split(layout.sizes, -1) if layout.sizes else ()
        self.parts = dict(zip(layout.shapes, parts, strict=True))

    def stream(self, keys: Sequence[Key], count: int) -> Stream:
        places = torch.tensor([key[2:] for key in keys]).unbind(1)
        left = self.parts[keys[0][0]][places].flatten(0, -2)

        def handed(_: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
            nonlocal left
            taken, left = left.tensor_split([math.prod(shape)], 1)
            return taken.reshape(len(taken), *shape)

        return handed
