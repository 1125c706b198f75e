"""The order of the data: shuffled epochs, as a function of the step alone."""

from functools import lru_cache

import torch
from torch import Tensor

from hsidsl.runtime.randomness import Key, generator


class Order:
    def __init__(self, key: Key, step: int, batch: int, rows: slice) -> None:
        self.key, self.step, self.batch, self.rows = key, step, batch, rows

    def __call__(self, count: int, stream: int = 0, whole: bool = False) -> Tensor:
        """This step's indices into `count` items, on the CPU: this rank's rows, or the `whole` batch's.

        Each `stream` is shuffled independently.
        """
        start, stop = self.step * self.batch, (self.step + 1) * self.batch
        parts = [
            _shuffled((*self.key, stream, epoch), count)[max(start - epoch * count, 0) : stop - epoch * count]
            for epoch in range(start // count, (stop - 1) // count + 1)
        ]
        indices = torch.cat(parts)
        return indices if whole else indices[self.rows]


@lru_cache(maxsize=8)
def _shuffled(key: Key, count: int) -> Tensor:
    return torch.randperm(count, generator=generator("order", *key))
