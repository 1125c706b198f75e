"""All the random numbers of a draw as one vector, which a caller supplies in place of a seed.

Sampling's keys are (purpose, seed), and its rows are numbered by case and draw.
"""

import math

import torch
from torch import Tensor

from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.randomness import Rows, Seed, Stream, members


class NoiseLayout(Seed):
    """Notes the normal numbers that one draw asks for, in order."""

    def __init__(self) -> None:
        self.shapes: dict[int | str, list[tuple[int, ...]]] = {}  # by purpose

    @property
    def sizes(self) -> list[int]:
        return [sum(map(math.prod, shapes)) for shapes in self.shapes.values()]

    def stream(self, purpose: int | str, numbers: Tensor) -> Stream:
        random, self.shapes[purpose] = Rows(("layout",), numbers), []

        def noted(shape: tuple[int, ...]) -> Tensor:
            self.shapes[purpose].append(shape)
            return random.normal(*shape)

        return noted

    def numbers(self, simulator: Simulator, seed: int, cases: int, draws: int) -> Tensor:
        """Those that a seed gives, (case, draw, size)."""
        parts = [torch.empty(cases * draws, 0, device=simulator.device)]
        for purpose, shapes in self.shapes.items():
            rows = simulator.rows if purpose == "sample" else Rows
            random = rows((purpose, seed), members(range(cases), draws).flatten(0, 1), simulator.device)
            parts += [random.normal(*shape).flatten(1) for shape in shapes]
        return torch.cat(parts, 1).unflatten(0, (cases, draws))


class GivenNoise(Seed):
    """Hands out a caller's numbers (case, draw, size), as a layout places them."""

    def __new__(cls, *_: object) -> "GivenNoise":
        return super().__new__(cls)

    def __init__(self, layout: NoiseLayout, numbers: Tensor) -> None:
        parts = numbers.split(layout.sizes, -1) if layout.sizes else ()
        self.parts = dict(zip(layout.shapes, parts, strict=True))

    def stream(self, purpose: int | str, numbers: Tensor) -> Stream:
        left = self.parts[purpose][numbers.unbind(1)]

        def handed(shape: tuple[int, ...]) -> Tensor:
            nonlocal left
            taken, left = left.tensor_split([math.prod(shape)], 1)
            return taken.reshape(len(taken), *shape)

        return handed
