"""The data as one bridge sees it: what it is given, and the truth that it is scored against."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from hsidsl.runtime import ranks
from hsidsl.runtime.bridges.simulation import Ensemble
from hsidsl.runtime.data import Dataset
from hsidsl.runtime.data.transforming import Transforms, transformed
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.scores import Channel
from hsidsl.runtime.fields.transforms import circular_mean, wrapped
from hsidsl.runtime.progress import counted
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.subsets import spread_out

T = TypeVar("T")

CHUNK_VALUES = 2**21
PROBED_CASES = 64


@dataclass(frozen=True)
class Chunk:
    """Standardised cases. `first` is the first one's place among those chosen, which keys its draws."""

    first: int
    indices: Tensor
    given: Tensor
    truth: Tensor
    scored: Tensor  # the truth, with NaN also where it was given
    grid: Grid  # that all of them are on
    shares: Tensor | None = None  # each point's weight in a score

    def row(self, row: int) -> "Chunk":
        """One case without its leading axis, copied to the CPU so that it can pass between ranks."""
        parts = ("indices", "given", "truth", "scored")
        return replace(
            self,
            first=self.first + row,
            shares=None,
            **{key: getattr(self, key)[row].to("cpu", copy=True) for key in parts},
        )


class Cases:
    def __init__(self, data: Dataset, given: str, seed: int, transforms: Transforms | None = None) -> None:
        """`data` is plainly standardised, as all scores are. `transforms` are the model's."""
        self.data, self.seed = data, seed
        self.grid = self.domain(torch.arange(1))  # Where each case has its own mesh, the first one's.
        self.for_model = Cases(transformed(data, transforms), given, seed) if transforms else self
        self.sides = (given, "x1" if given == "x0" else "x0")
        self.source, self.target = data.sides.get(given), data.sides[self.sides[1]]
        if self.source and not self.source.gappy:
            for store in data.test.sides[given].stores:
                if store.column.gappy:
                    raise UserError(f"{store.column.name} has missing values, but the training data has none")
        side, periods = self.target, {c.name: c.period for c in self.for_model.target.scales}
        self.channels = [
            Channel(name, mean, std or 1.0, levels, scalar or not std, periods[name] / (std or 1.0))
            for name, mean, std, levels, scalar in zip(
                side.names, side.mean, side.std, side.levels, side.scalar, strict=True
            )
        ]
        self.values = self.grid.size * side.channels

    def domain(self, indices: Tensor) -> Grid:
        """Of these test cases, which must share it."""
        test = self.data.test.sides["x1"]
        numbers = set(test.mesh_numbers(indices).tolist()) if test.meshes else {0}
        if len(numbers) > 1:
            raise UserError("sets of fields are compared on one mesh, but the test cases are on several")
        return test.domain(numbers.pop())

    def measure(self, clean: Tensor, indices: Tensor, grid: Grid | None = None) -> Tensor:
        """What the instrument gives for these cases: the same whatever the chunks, ranks and samplers."""
        keys = [(self.seed, "evaluation", index) for index in indices.tolist()]
        side, grid = self.data.sides[self.sides[0]], None if self.grid.regular else grid or self.grid
        return (side.placed(grid) if grid else side).measure(clean, Draws(keys, 1, clean.device), grid=grid)

    def inputs(self, indices: Tensor, step: int | Tensor = 1) -> Tensor:
        """Of test cases, as measured."""
        grid = self.domain(indices)
        return self.measure(
            self.data.test.take(indices, self.sides[0], step)[:, : grid.shape[0]],
            indices + (step - 1) * self.data.test.lag,
            grid,
        )

    def truth(self, indices: Tensor, step: int | Tensor = 1) -> Tensor:
        """A point that every training case lacks has no prediction, whatever a test case holds there."""
        grid = self.domain(indices)
        truth, mask = (
            self.data.test.take(indices, self.sides[1], step)[:, : grid.shape[0]],
            self.target.mask_on(grid),
        )
        return truth if mask is None else truth.masked_fill(mask.to(truth.device), math.nan)

    def chunk(self, indices: Tensor, first: int = 0) -> Chunk:
        truth = self.truth(indices)
        given = truth[..., :0]
        if self.source:
            given = self.inputs(indices)
        scored, read = truth.clone(), self.source.spaces.copied(given) if self.source else given
        for source, target in (self.gaps < 1e-4).nonzero().tolist():
            left = scored[..., target].masked_fill(~read[..., source].isnan(), math.nan)
            # Noisy readings of every point give nothing away: removing the noise is the task.
            denoising = left.isnan().flatten(1).all(1) & bool(self.source and self.source.noise[source])
            scored[~denoising, ..., target] = left[~denoising]
        scored = self.target.spaces.thinned(scored, scalars=True)
        grid, spaces = self.domain(indices), self.target.spaces
        shares = spaces.shares(truth.device) if spaces else grid.shares(None, truth.device)
        return Chunk(first, indices, given, truth, scored, grid, shares)

    def shown(self, chunk: Chunk) -> Tensor:
        """The chunk's inputs in the model's units, from the data: standardising rounds small values away."""
        if self.for_model is self or not self.source:
            return chunk.given
        return self.for_model.inputs(chunk.indices)

    def later(self, chunk: Chunk, steps: Tensor) -> Tensor:
        """The same, each at a later step of its trajectory."""
        return self.for_model.inputs(chunk.indices, steps)

    def as_scored(self, found: Ensemble, truth: Tensor | None) -> Ensemble:
        """Given a truth, angles are moved by whole turns to lie around it."""
        if (model := self.for_model.target) == self.target:
            return found
        periods = found.samples.new_tensor([channel.period for channel in self.channels])

        def converted(x: Tensor) -> Tensor:
            x = self.target.standardise(model.physical(x))
            if truth is None or not periods.any() or not x.numel():
                return x
            # The cut lies opposite the draws' own mean. Opposite the truth, it would flatter its rank.
            centre, anchor = circular_mean(x, periods, 1), truth[:, None].nan_to_num()
            moved = anchor + wrapped(centre - anchor, periods) + wrapped(x - centre, periods)
            return torch.where(periods > 0, moved, x)

        mean = None if found.mean is None else converted(found.mean[:, None])[:, 0]
        return replace(found, mean=mean, samples=converted(found.samples))

    def each(self, indices: Tensor, draws: int, score: Callable[[Chunk], T]) -> list[T]:
        """Scores the chosen test cases chunk by chunk, each rank its share. All ranks get every result."""
        inputs = self.grid.size * self.source.channels if self.source else 0
        rows, mine = max(CHUNK_VALUES // (self.values * draws + inputs), 1), ranks.share(len(indices))

        def score_mine() -> list[T]:
            test = self.data.test.sides["x1"]
            meshes = test.mesh_numbers(indices) if test.meshes else [0] * len(indices)
            runs = (list(run) for _, run in itertools.groupby(mine, meshes.__getitem__))
            parts = [run[at : at + rows] for run in runs for at in range(0, len(run), rows)]
            return [score(self.chunk(indices[part], part[0])) for part in counted(parts)]

        return [result for results in ranks.together(score_mine) for result in results]

    @cached_property
    def gaps(self) -> Tensor:
        """How far each input channel is from each target channel, in the target's standard deviations.

        Measured on training cases, since one quantity may come under two keys, or at overlapping times.
        """
        if self.source is None:
            return torch.empty(0, self.target.channels)
        train = self.data.train
        values = train.grid.size * (self.source.channels + self.target.channels)
        chosen = spread_out(len(train), min(PROBED_CASES, math.ceil(CHUNK_VALUES / values)))
        inputs, targets = (self.data.sides[side].physical(train.take(chosen, side)) for side in self.sides)
        squares = [(targets - x[..., None]).square().flatten(0, -2).nanmean(0) for x in inputs.unbind(-1)]
        return torch.stack(squares).sqrt().cpu() / torch.tensor([channel.scale for channel in self.channels])
