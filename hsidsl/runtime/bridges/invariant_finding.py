"""Finding a bridge's linear laws: fixed values, and relations at a point, of totals and of the whole.

A few cases satisfy many relations by chance. So each kind is sought among few enough numbers, and only where
the cases outnumber them.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.bridges.examples import Examples
from hsidsl.runtime.bridges.invariants import Invariants, Laws, scales_of
from hsidsl.runtime.bridges.remoteness import drifts
from hsidsl.runtime.data import Pairs
from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.runs import Json
from hsidsl.runtime.subsets import spread_out

ROUNDING = 2e-6  # standard deviations, beside that of the data's own type
LARGEST_GAIN = 10.0  # of a law on x0, or it would magnify an input's rounding
SPARE_CASES = 8
FEWEST_TRAJECTORIES = 8
FEWEST_FOR_ATOMS = 256  # cases, before a point that was always dry is taken to be so for ever
MOST_WHOLE = 512  # values in a pair
GAP = 30.0  # a smooth field's faint modes fade into rounding, and a law stands this far from all else
MOST_NUMBERS, CHUNK_VALUES = 2**24, 2**20


def fit_invariants(examples: Examples) -> Json:
    """As a run's facts. One marginal model serves both directions, and heeds no pairing."""
    space, bridge = examples.space, examples.bridge
    tied = space.source and examples.pairing == "paired" and not (space.marginal or space.source.sparse)
    ends = {bridge.wanted: (space.source if tied else None, space.target)}
    if space.marginal and space.source:
        ends[bridge.given] = (None, space.source)
    found = {name: find([examples.train, examples.validation], name, *own) for name, own in ends.items()}
    return {"invariants": {name: own.to_json() for name, own in found.items() if own}}


def find(parts: Sequence[Pairs], name: str, source: FieldSet | None, target: FieldSet) -> Invariants:
    """Of the side `name`. Most data has none, which a few cases show."""
    if not target.grid.placed:
        return _on_boundaries(parts, name, source, target)
    few = max(CHUNK_VALUES // (target.grid.size * target.channels), 64)
    chosen = [spread_out(pairs.count(name), few) for pairs in parts]
    found = _Search(parts, chosen, name, source, target).invariants()
    if found and any(pairs.count(name) > few for pairs in parts):
        every = [torch.arange(pairs.count(name)) for pairs in parts]
        return _Search(parts, every, name, source, target).invariants()
    return found


def _on_boundaries(
    parts: Sequence[Pairs], name: str, source: FieldSet | None, target: FieldSet
) -> Invariants:
    """Where each case has its own mesh: the channels that have one value on every boundary."""
    found = []
    for cases in (pairs.sides[name] for pairs in parts):
        for case, number in enumerate(cases.mesh_numbers(slice(None)).tolist()):
            walls = cases.domain(number).walls()
            found.append(cases.physical([case])[0, : len(walls)][walls])
    if len(values := torch.cat(found)) < SPARE_CASES:
        return Invariants(source, target)
    (low, high), std = values.aminmax(dim=0), scales_of(target, values)[1]
    free = torch.tensor([not (c.period or c.scalar) for c in target.physical_scales])
    fixed = torch.where((low <= 0) & (high >= 0), 0, (low + high) / 2).where(
        free & (high - low <= 4 * ROUNDING * std), math.nan
    )
    return Invariants(source, target, None if fixed.isnan().all() else fixed)


class _Search:
    def __init__(
        self,
        parts: Sequence[Pairs],
        chosen: Sequence[Tensor],
        name: str,
        source: FieldSet | None,
        target: FieldSet,
    ) -> None:
        self.parts, self.chosen, self.name, self.source, self.target = parts, chosen, name, source, target
        self.grid, train = target.grid, parts[0]
        hashes = [pairs.sides[name].hashes().T[own.numpy()] for pairs, own in zip(parts, chosen, strict=True)]
        self.count = len({row.tobytes() for rows in hashes for row in rows})
        # Where one front or wave has not come yet, nothing is known of what it will do there.
        self.varied = not drifts(train.sides[name].take(spread_out(train.count(name), 96))) and (
            not train.lag or int((train.horizons == 1).sum()) >= FEWEST_TRAJECTORIES
        )
        channels = target.physical_scales
        self.free = torch.tensor(
            [not (c.period or c.transform.values) and c.transform.std > 0 for c in channels]
        )
        self.scalar = torch.tensor([channel.scalar and self.grid.size > 1 for channel in channels])
        mean, std = scales_of(target, torch.zeros((), dtype=torch.float64))
        types = [store.column.read(np.zeros(1, int)) for store in train.sides[name].stores]
        digits = [
            np.finfo(x.dtype).eps if x.dtype.kind == "f" else 0 for x in types for _ in range(x.shape[-1])
        ]
        self.tolerances = ROUNDING + 2 * torch.tensor(digits).double() * (1 + mean.abs() / std)
        self.tolerance = float(self.tolerances[self.free].max()) if self.free.any() else ROUNDING
        noises = zip(source.scales, source.noise, strict=True) if source else ()
        self.usable = torch.tensor(
            [not (noise or c.period) for c, noise in noises if not c.is_sine], dtype=torch.bool
        )

    def invariants(self) -> Invariants:
        if self.count < SPARE_CASES or not self.free.any():
            return Invariants(self.source, self.target)
        fixed, moving = self._fixed()
        at_points = self._at_points(moving & ~self.scalar)
        found = {
            "whole": self._of_the_whole(moving & ~self.scalar),
            "points": at_points,
            "totals": self._of_totals(moving, at_points),
        }
        laws = {kind: own for kind, own in found.items() if own}
        if not laws and fixed.isnan().all():
            return Invariants(self.source, self.target)
        return Invariants(self.source, self.target, fixed.view(*self.grid.shape, -1), laws)

    def _fixed(self) -> tuple[Tensor, Tensor]:
        """The fixed values, and where a value may move."""
        extremes = [(np.fmin.reduce(x.numpy()), np.fmax.reduce(x.numpy())) for x in self._physical(self.name)]
        lows, highs = zip(*extremes, strict=True)
        low, high = torch.tensor(np.fmin.reduce(lows)), torch.tensor(np.fmax.reduce(highs))
        seen = sum((~x.isnan()).sum(0) for x in self._physical(self.name))
        std = scales_of(self.target, low)[1]
        atoms = torch.tensor([channel.has_gap for channel in self.target.physical_scales])
        trusted = self.grid.walls()[:, None] | (self.varied & ~(atoms & (self.count < FEWEST_FOR_ATOMS)))
        still = high - low <= 4 * self.tolerances * std
        pinned = still & trusted & self.free & ~self.scalar & (seen >= SPARE_CASES)
        middle = torch.where((low <= 0) & (high >= 0), 0, (low + high) / 2)
        return middle.where(pinned, math.nan), self.free & ~(still | low.isnan())

    def _at_points(self, moving: Tensor) -> Laws | None:
        sizes = len(self.usable) + len(self.free)
        if self.grid.size * sizes**2 > MOST_NUMBERS or not (
            found := self._laws(lambda x, z: (x, z * moving), moving)
        ):
            return None
        target, source, constant, _ = found
        holding = target.abs().sum((1, 2)) > 0
        if not (self.varied or holding.all()):
            holding &= self.grid.walls()
        points = holding.nonzero()[:, 0]
        return (
            Laws(target[points], source[points], constant[points], target[points].mT, points)
            if len(points)
            else None
        )

    def _of_totals(self, moving: Tensor, at_points: Laws | None) -> Laws | None:
        """Where every case has the same total, a state that is stepped forward keeps its own."""
        inputs = self.source.physical_scales if self.source else ()
        same = torch.zeros(len(inputs), len(self.free), dtype=torch.float64)
        for (i, old), (j, new) in (
            (a, b) for a in enumerate(inputs) for b in enumerate(self.target.physical_scales)
        ):
            same[i, j] = (
                (old.transform.std or 1) / (new.transform.std or 1) * (old.name == new.name) * self.usable[i]
            )
        apart = all(
            len(_totals_weights(self.grid)) * self.grid.size * n**2 <= MOST_NUMBERS for n in same.shape
        )
        apart &= self.count >= len(_totals_weights(self.grid)) * sum(same.shape) + SPARE_CASES
        before = _totals(self.source, apart) if self.source else moving.new_zeros(0, 0).double()
        after = _totals(self.target, apart) * moving.flatten()

        def totals(x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
            return (x.flatten(1) @ before.T)[:, None], ((z - x @ same).flatten(1) @ after.T)[:, None]

        if not (found := self._laws(totals, torch.ones(1, len(after), dtype=torch.bool))):
            return None
        target = found[0][0] @ after
        carried = (target.view(len(target), *moving.shape) @ same.T).flatten(1)
        free = target.view(len(target), *moving.shape).clone()
        if at_points:
            free[:, at_points.points] -= torch.einsum("gvl,kgl->kgv", at_points.mending, at_points.left(free))
        mending = torch.linalg.pinv(free.flatten(1), atol=1e-3 / math.sqrt(moving.numel()), rtol=0)
        source = (found[1][0] @ before + carried)[None] if found[1].shape[-1] else found[1]
        return (
            Laws(target[None], source, found[2], mending[None], torch.zeros(0).long())
            if mending.any()
            else None
        )

    def _of_the_whole(self, moving: Tensor) -> Laws | None:
        size = self.grid.size * (len(self.usable) + len(self.free))
        if not (
            self.varied and self.grid.size > 1 and size <= MOST_WHOLE and self.count >= 2 * size + SPARE_CASES
        ):
            return None
        found = self._laws(
            lambda x, z: (x.flatten(1)[:, None], (z * moving).flatten(1)[:, None]), moving.view(1, -1)
        )
        if not found or ((found[3] > 1) & (found[3] < GAP)).any():
            return None
        # So many would describe a narrow family of inputs, and leave no spread for one a little outside it.
        if 2 * found[0].shape[1] > moving.sum():
            return None
        return Laws(*found[:3], found[0].mT, torch.zeros(0).long())

    def _laws(
        self, numbers: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], moving: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
        """Among `numbers` of x0 and of x1, each (case, group, number): the three parts of the laws of each
        group, with rows of 0 to fill up, and how far each combination varies, in tolerances.
        """
        products, sums, count = torch.zeros(()), torch.zeros(()), 0
        for pair in self._pairs():
            both = torch.cat(numbers(*pair), -1).transpose(0, 1)
            products, sums, count = products + both.mT @ both, sums + both.sum(1), count + both.shape[1]
        mean, outputs = sums / count, moving.shape[1]
        covariance = (products / count - mean[:, :, None] * mean[:, None]) / self.tolerance**2
        inputs = mean.shape[1] - outputs
        if self.count < inputs + outputs + SPARE_CASES:
            return None
        values, vectors = torch.linalg.eigh(covariance[:, :inputs, :inputs])
        cross = covariance[:, inputs:, :inputs] @ vectors
        slopes = cross / (values.relu() + LARGEST_GAIN**-2)[:, None]
        left = (
            covariance[:, inputs:, inputs:] - slopes @ cross.mT + torch.diag_embed(~moving * (2 * GAP) ** 2)
        )
        variances, combinations = torch.linalg.eigh(left)
        sizes = (variances.relu() * self.count / (self.count - inputs - 1)).sqrt()
        if not (most := int((sizes <= 1).sum(1).max())):
            return None
        target = (combinations.mT * (sizes <= 1)[:, :, None] * moving[:, None])[:, :most]
        source = target @ slopes @ vectors.mT
        constant = target @ mean[:, inputs:, None] - source @ mean[:, :inputs, None]
        return target, source, constant[..., 0], sizes

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """In standard deviations. Gaps are 0, which breaks any law that they could hide."""

        def deviations(side: FieldSet, x: Tensor) -> Tensor:
            mean, std = scales_of(side, x)
            return ((x - mean) / std).nan_to_num()

        sources = self._physical("x0" if self.name == "x1" else "x1")
        for x1 in self._physical(self.name):
            x0 = deviations(self.source, next(sources)) * self.usable if self.source else x1[..., :0]
            yield x0, deviations(self.target, x1)

    def _physical(self, name: str) -> Iterator[Tensor]:
        rows = max(CHUNK_VALUES // (self.grid.size * (len(self.usable) + len(self.free))), 1)
        for pairs, chosen in zip(self.parts, self.chosen, strict=True):
            for part in chosen.split(rows) if len(chosen) else ():
                yield pairs.sides[name].physical(part).flatten(1, -2)


def _totals_weights(grid: Grid) -> Tensor:
    """(total, point): the plain average, the integral's, and on a line the values at its ends."""
    rows = [torch.ones(grid.size, dtype=torch.float64) / grid.size]
    weights = grid.weights().flatten()
    if grid.is_line and grid.size > 4 and not grid.axes[0].periodic:
        rows += [(torch.arange(grid.size) == end % grid.size).double() for end in (0, 1, -2, -1)]
    elif not torch.allclose(weights, weights[0]):
        rows.append(weights / weights.sum())
    return torch.stack(rows)


def _totals(side: FieldSet, apart: bool) -> Tensor:
    """(total, value) for each channel `apart`, or else for the sum of each field's channels."""
    channels, weights = side.physical_scales, _totals_weights(side.grid)
    mixing = torch.eye(len(channels), dtype=torch.float64)
    if not apart:
        keys = dict.fromkeys(channel.key for channel in channels)
        mixing = torch.tensor(
            [[(c.key == key) * (c.transform.std or 1) for c in channels] for key in keys]
        ).double()
        mixing, weights = (
            mixing / mixing.sum(1, keepdim=True),
            weights[: 1 if side.grid.is_line else None],
        )
    rows = torch.einsum("tp,mc->tmpc", weights, mixing)
    rows[1:] *= torch.tensor([not channel.scalar for channel in channels])
    return rows.flatten(2).flatten(0, 1)
