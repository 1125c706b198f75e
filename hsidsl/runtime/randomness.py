"""Random numbers that depend on a key alone: not on history, chunk sizes or the number of ranks."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Key = tuple[int | str, ...]
Stream = Callable[[Callable[..., Tensor], tuple[int, ...]], Tensor]  # the next values of a law


def seed_of(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def generator(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed_of(*key))


class Seed(int):
    """Stands in for the seed, which is a key's second part, and supplies the numbers itself."""

    def stream(self, keys: Sequence[Key], count: int) -> Stream:
        raise NotImplementedError


class Draws:
    """Draws for a batch. Each key seeds `count` rows of its own, and the caller keeps `rows` of them all.

    Training uses one key per step and keeps its rank's rows. Sampling uses one key per case.
    """

    def __init__(
        self, keys: Sequence[Key], count: int, device: torch.device | str = "cpu", rows: slice = slice(None)
    ) -> None:
        self.generators = [generator(*key, device=device) for key in keys]
        self.count, self.device, self.rows = count, device, rows
        seed = keys[0][1] if keys and len(keys[0]) > 1 else None
        self._supplied = seed.stream(keys, count) if isinstance(seed, Seed) else None

    def normal(self, *shape: int) -> Tensor:
        """Standard normal values, (rows, *shape)."""
        return self._draw(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        """Values uniform on [0, 1), (rows, *shape)."""
        return self._draw(torch.rand, shape)

    def _draw(self, law: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        if self._supplied:
            return self._supplied(law, shape).to(self.device)[self.rows]
        parts = [law((self.count, *shape), generator=g, device=self.device) for g in self.generators]
        return torch.cat(parts)[self.rows]


class Correlated(Draws):
    """One row for each key. The normal values of each call have this correlation with those `before` it."""

    def __init__(
        self, keys: Sequence[Key], before: Sequence[Tensor], correlation: float, device: torch.device | str
    ) -> None:
        super().__init__(keys, 1, device)
        self.before, self.correlation = before, correlation
        self.given: list[Tensor] = []

    def normal(self, *shape: int) -> Tensor:
        values = super().normal(*shape)
        if len(self.given) < len(self.before):
            values = (1 - self.correlation**2) ** 0.5 * values + self.correlation * self.before[
                len(self.given)
            ]
        self.given.append(values)
        return values
