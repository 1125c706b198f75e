"""Standardised cases, held on the device if they fit and read from disk for each batch if not."""

import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.devices import sent
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields.channels import Channel, to_model
from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.fields.meshes import Meshes

Indices = Tensor | np.ndarray | slice | Sequence[int]
RESIDENT_BYTES = 1 << 27  # for each field on a CPU, where a batch comes from the page cache almost as fast


class Store:
    """A column's rows, standardised."""

    def __init__(self, column: Column, channels: tuple[Channel, ...], device: torch.device) -> None:
        self.column, self.channels, self.device = column, channels, device
        room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else RESIDENT_BYTES
        self.resident: Tensor | None = None
        shape = (len(column), *column.shape[:-1], len(channels))
        if 4 * math.prod(shape) <= room:
            self.resident, start = torch.empty(shape, device=device), 0
            for block in column.blocks(np.arange(len(column))):
                self.resident[start : start + len(block)] = to_model(torch.from_numpy(block), channels)
                start += len(block)

    def take(self, rows: Tensor) -> Tensor:
        if self.resident is not None:
            return self.resident.index_select(0, sent(rows, self.device))
        return sent(to_model(torch.from_numpy(self.column.read(rows.numpy())), self.channels), self.device)


@dataclass(frozen=True)
class Cases:
    """Some frames of one side."""

    grid: Grid
    stores: Sequence[Store]
    rows: Sequence[np.ndarray]  # for each store, the row of every frame in the data
    frames: np.ndarray
    meshes: Meshes | None = None
    numbers: np.ndarray | None = None  # among those, of the mesh of every frame in the data

    def __len__(self) -> int:
        return len(self.frames)

    def take(self, indices: Indices, later: int | np.ndarray = 0) -> Tensor:
        """(n, *grid, channel), from `later` frames on."""
        frames = self.frames[_positions(indices)] + later
        parts = [
            store.column.spread(store.take(torch.from_numpy(rows[frames])), self.grid)
            for store, rows in zip(self.stores, self.rows, strict=True)
        ]
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0].contiguous()

    def physical(self, indices: Indices) -> Tensor:
        """The values as they were read, in float64 on the CPU."""
        frames = self.frames[_positions(indices)]
        parts = zip((store.column for store in self.stores), self.rows, strict=True)
        return torch.cat(
            [c.spread(torch.from_numpy(c.read(rows[frames])).double(), self.grid) for c, rows in parts], -1
        )

    def placed(self, indices: Indices, later: int = 0) -> Tensor:
        """The same, and then the channels that say where its points are, if each case has its own."""
        x = self.take(indices, later)
        if self.meshes is None or self.grid.placed:
            return x
        return torch.cat([x, self.meshes.places(self.mesh_numbers(indices), x.device)], -1)

    def mesh_numbers(self, indices: Indices) -> np.ndarray:
        """0 on a grid."""
        frames = self.frames[_positions(indices)]
        return np.zeros_like(frames) if self.numbers is None else self.numbers[frames]

    def domain(self, number: int) -> Grid:
        """Of the cases with this mesh's number. Their own points come first in what `take` gives."""
        return self.meshes.mesh(number) if self.meshes else self.grid

    def hashes(self) -> np.ndarray:
        """Of each field's values, (field, case)."""
        tables = (np.frombuffer(store.column.hashes, "V16") for store in self.stores)
        return np.stack([table[rows[self.frames]] for table, rows in zip(tables, self.rows, strict=True)])


@dataclass(frozen=True)
class Pairs:
    """The training, validation or test cases of both sides."""

    sides: dict[str, Cases]
    lag: int = 0

    def __len__(self) -> int:
        return max(map(len, self.sides.values()))

    @property
    def grid(self) -> Grid:
        return self.sides["x1"].grid

    @property
    def digest(self) -> str:
        """A hash of the values, the same whatever format, dtype or order of axes they were stored in."""
        hashes = [cases.hashes().tobytes() for cases in self.sides.values()]
        hashes += [b"".join(self._mesh_hashes())] * bool(self.sides["x1"].meshes)
        return hashlib.sha256(b"/".join(hashes)).hexdigest()

    @functools.cached_property
    def horizons(self) -> Tensor:
        """For each pair, the number of steps of a rollout whose truth is in this part."""
        frames = self.sides["x1"].frames.tolist()
        steps: dict[int, int] = {}
        for frame in reversed(frames):
            steps[frame] = 1 + steps.get(frame + self.lag, 0)
        return torch.tensor([steps[frame] for frame in frames], dtype=torch.long)

    def steady(self, side: str) -> list[str]:
        """The keys of the fields that have times, and are the same at both times of every pair."""
        cases, frames = self.sides[side], self.sides["x0"].frames
        before, after = (replace(cases, frames=frames + later).hashes() for later in (0, self.lag))
        layouts = (store.column.layout for store in cases.stores)
        same = (before == after).all(1)
        return [one.field.key for one, kept in zip(layouts, same, strict=True) if one.series and kept]

    def without_copies_of(self, *others: "Pairs") -> "Pairs":
        """Less each pair that one of the others has too, value for value. The sides must be paired."""
        known = {pair for other in others for pair in other._pair_hashes()}
        new = np.array([pair not in known for pair in self._pair_hashes()], bool)
        sides = {side: replace(cases, frames=cases.frames[new]) for side, cases in self.sides.items()}
        return Pairs(sides, self.lag)

    def count(self, side: str) -> int:
        """Unpaired sets may differ in size."""
        return len(self.sides[side])

    def take(self, indices: Indices, side: str, step: int | Tensor = 1) -> Tensor:
        """Clean standardised cases, (n, *grid, channel). The smaller of two unpaired sets repeats."""
        cases, positions = self.sides[side], _positions(indices)
        if len(cases) < len(self):
            positions = np.arange(len(self))[positions] % len(cases)
        return cases.take(positions, (np.asarray(step) - 1) * self.lag)

    def placed(self, indices: Indices, side: str, step: int = 1) -> Tensor:
        """As a model takes them in training."""
        if not self.grid.placed:  # Sets on meshes of their own are always paired.
            return self.sides[side].placed(_positions(indices), (step - 1) * self.lag)
        return self.take(indices, side, step)

    def _mesh_hashes(self) -> list[bytes]:
        cases = self.sides["x1"]
        own = cases.meshes
        return [own.distinct[n].digest.encode() if own else b"" for n in cases.mesh_numbers(slice(None))]

    def _pair_hashes(self) -> list[bytes]:
        hashes = np.concatenate([cases.hashes() for cases in self.sides.values()])
        return [pair.tobytes() + mesh for pair, mesh in zip(hashes.T, self._mesh_hashes(), strict=True)]


def _positions(indices: Indices) -> np.ndarray | slice:
    if isinstance(indices, slice):
        return indices
    return indices.numpy(force=True) if isinstance(indices, Tensor) else np.asarray(indices, int)
