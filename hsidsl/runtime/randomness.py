"""Random numbers that depend on a key alone: not on history, chunk sizes or the number of ranks."""

import hashlib
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hsidsl.runtime.devices import sent

Key = tuple[int | str, ...]
Stream = Callable[[tuple[int, ...]], Tensor]  # the next standard normal values, of this shape in each row

# SplitMix64's increment, and the shifts and factors that scramble its state, as signed integers.
INCREMENT = 0x9E3779B97F4A7C15 - 2**64
ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def seed_of(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def generator(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(seed_of(*key))


class Seed(int):
    """Stands in for the seed, which is a key's second part, and supplies the numbers itself."""

    def stream(self, purpose: int | str, numbers: Tensor) -> Stream:
        raise NotImplementedError


class Draws:
    """Draws for a batch. Each key seeds `count` rows of its own, and the caller keeps `rows` of them all.

    Training uses one key per step and keeps its rank's rows. Particles use one key per case.
    """

    def __init__(
        self, keys: Sequence[Key], count: int, device: torch.device | str = "cpu", rows: slice = slice(None)
    ) -> None:
        self.generators = [generator(*key, device=device) for key in keys]
        self.count, self.device, self.rows = count, device, rows

    def normal(self, *shape: int) -> Tensor:
        """Standard normal values, (rows, *shape)."""
        return self._draw(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        """Values uniform on [0, 1), (rows, *shape)."""
        return self._draw(torch.rand, shape)

    def _draw(self, law: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        parts = [law((self.count, *shape), generator=g, device=self.device) for g in self.generators]
        return torch.cat(parts)[self.rows]


class Rows(Draws):
    """One row for each line of `numbers`, such as a case and a draw, which depends on it and the key alone.

    A value is a hash of its row and its place there, so all rows cost a few operations on the device.
    """

    def __init__(self, key: Key, numbers: Tensor, device: torch.device | str = "cpu") -> None:
        super().__init__([], 1, device)
        seed = key[1] if len(key) > 1 else None
        self._supplied = seed.stream(key[0], numbers) if isinstance(seed, Seed) else None
        self._start(key, numbers)

    def normal(self, *shape: int) -> Tensor:
        return self._supplied(shape).to(self.device) if self._supplied else super().normal(*shape)

    def _start(self, key: Key, numbers: Tensor) -> None:
        states = numbers.new_full((len(numbers),), seed_of(*key))
        for column in numbers.unbind(1):
            states = _scrambled(states + column * INCREMENT)
        self._states = sent(states[:, None], torch.device(self.device))

    def _draw(self, law: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        size = math.prod(shape)
        steps = torch.arange(1, size // 2 + 2, device=self.device) * INCREMENT
        # Each hash gives two odd multiples of 2⁻²⁴ in (-1, 1), which float32 holds exactly.
        values = (_scrambled(self._states + steps).view(torch.int32)[:, :size] >> 7 | 1).float() * 2.0**-24
        self._states += steps[-1:]  # in place, so that a captured step moves on when it is replayed
        values = values.erfinv_() * math.sqrt(2) if law is torch.randn else (values + 1) / 2
        return values.reshape(len(values), *shape)


class SeededRows(Rows):
    """With a generator for each row, so that a run of format 1 or 2 gives the draws that it gave."""

    def _start(self, key: Key, numbers: Tensor) -> None:
        self.generators = [generator(*key, *row, device=self.device) for row in numbers.tolist()]

    def _draw(self, law: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        return Draws._draw(self, law, shape)


class Correlated(Draws):
    """The normal values of each call have this correlation with those `before` it."""

    def __init__(self, fresh: Draws, before: Sequence[Tensor], correlation: float) -> None:
        super().__init__([], 1, fresh.device)
        self.fresh, self.before, self.correlation = fresh, before, correlation
        self.given: list[Tensor] = []

    def normal(self, *shape: int) -> Tensor:
        values, call = self.fresh.normal(*shape), len(self.given)
        if call < len(self.before):
            values = (1 - self.correlation**2) ** 0.5 * values + self.correlation * self.before[call]
        self.given.append(values)
        return values


def members(cases: range, draws: int) -> Tensor:
    """The case and the number of each draw, (case, draw, 2)."""
    pairs = torch.meshgrid(torch.arange(cases.start, cases.stop), torch.arange(draws), indexing="ij")
    return torch.stack(pairs, 2)


def _scrambled(x: Tensor) -> Tensor:
    """In place."""
    for shift, factor in ROUNDS:
        _folded(x, shift).mul_(factor)
    return _folded(x, 31)


def _folded(x: Tensor, shift: int) -> Tensor:
    """The mask makes the shift of a signed integer a logical one."""
    return x.bitwise_xor_((x >> shift).bitwise_and_(2 ** (64 - shift) - 1))
