"""Cases come in fixed shards, each seeded by its own number, so a smaller set is a prefix of a larger one."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from hsidsl.runtime import threads
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import cache_folder
from hsidsl.runtime.problems.recipes import recipe_of
from hsidsl.runtime.progress import counted, stage
from hsidsl.runtime.randomness import generator

VERSION = 1  # raise it when a recipe's numbers change


def generate(
    name: str, samples: int | None = None, seed: int = 0, size: int | None = None
) -> dict[str, np.ndarray]:
    """The problem's fields by key, each (samples, *grid) or (samples, time, *grid) in float32."""
    parts = list(shards(name, samples, seed, size))
    return {key: np.concatenate([part[key] for part in parts], dtype=np.float32) for key in parts[0]}


def shards(
    name: str, samples: int | None, seed: int, size: int | None, keys: Sequence[str] | None = None
) -> Iterator[dict[str, np.ndarray]]:
    """The same cases a shard at a time, solving first those that the cache lacks."""
    recipe = recipe_of(name)
    samples = recipe.samples if samples is None else samples
    size = recipe.size if size is None else size
    if samples < 1:
        raise UserError(f"{name} needs at least one sample, not {samples}")
    solved = recipe.solved_size(size)
    kept: tuple[Any, ...] = (..., *[slice(None, None, solved // size)] * recipe.ndim)
    wanted = [_Shard(name, seed, solved, first) for first in range(0, samples, recipe.shard)]
    try:
        _solve_missing([shard for shard in wanted if not shard.path.exists()])
        for shard in wanted:
            arrays = shard.read(keys or recipe.keys)
            yield {key: arrays[key][: samples - shard.first][kept].copy() for key in keys or recipe.keys}
    except OSError as error:
        raise UserError(
            f"cannot keep {name} in {cache_folder()}: {error}. Set HSIDSL_CACHE to a folder with room"
        ) from error


class _Shard:
    def __init__(self, name: str, seed: int, size: int, first: int) -> None:
        self.name, self.seed, self.size, self.first = name, seed, size, first
        self.recipe = recipe_of(name)
        self.path = cache_folder() / f"{name}-v{VERSION}-size{size}-seed{seed}" / f"{first:08d}.npz"

    def read(self, keys: Sequence[str]) -> dict[str, np.ndarray]:
        """The archive's checksums expose damage, and a damaged shard is solved again."""
        if arrays := self._intact(keys):
            return arrays
        with FileLock(self.path.with_suffix(".lock")):
            return self._intact(keys) or self._solve()

    def ensure(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            if not self.path.exists():
                self._solve()

    def _intact(self, keys: Sequence[str]) -> dict[str, np.ndarray] | None:
        try:
            with zipfile.ZipFile(self.path) as archive:
                # Reading a member whole verifies it before NumPy trusts its header.
                members = {key: io.BytesIO(archive.read(f"{key}.npy")) for key in keys}
        except (OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile):
            return None
        return {key: np.load(member) for key, member in members.items()}

    def _solve(self) -> dict[str, np.ndarray]:
        recipe, random = self.recipe, generator(self.name, self.seed, self.first)
        batches = [recipe.draw(random, recipe.batch, self.size) for _ in range(recipe.shard // recipe.batch)]
        arrays = {key: torch.cat([b[i] for b in batches]).numpy() for i, key in enumerate(recipe.keys)}
        partial = self.path.with_suffix(".partial")  # the lock makes this name ours
        with partial.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
        partial.replace(self.path)
        return arrays


def _solve_missing(missing: list[_Shard]) -> None:
    """A shard for each thread: the solvers' operations are too small to share among threads."""
    if not missing:
        return
    own = torch.get_num_threads()
    pool = ThreadPoolExecutor(min(threads.most(), 8), initializer=torch.set_num_threads, initargs=(1,))
    cases = len(missing) * missing[0].recipe.shard
    try:
        with stage(f"solving {cases:,} cases of {missing[0].name}, which are kept for next time"):
            for _ in counted(pool.map(_Shard.ensure, missing), len(missing)):
                pass
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(own)
