"""From a user's inputs to samples in physical units, a chunk of cases at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.atomic import workspace
from hsidsl.runtime import ranks
from hsidsl.runtime.data import read_inputs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Side
from hsidsl.runtime.fields.feedback import feedback
from hsidsl.runtime.files import writing
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.verdicts import refuse_unfamiliar
from hsidsl.runtime.io import write_arrays

DEFAULT_DRAWS = 16
CHUNK_VALUES = 2**22
LARGEST_CASE = 2**30  # values in one case's draws


@dataclass(frozen=True)
class Prediction:
    """A rollout adds a step axis before the grid. There is a last channel axis only if there are several."""

    samples: np.ndarray  # (case, draw, *grid)
    mean: np.ndarray  # (case, *grid)
    std: np.ndarray  # of the draws, so NaN if there is only one


class Predictor:
    """Checks everything, every input included, before it draws anything."""

    def __init__(
        self,
        bridge: Ensembles,
        inputs: Any,
        draws: int,
        sampler: str | None,
        seed: int,
        rollout: int | None,
    ) -> None:
        self.bridge, self.draws, self.seed, self.rollout = bridge, draws, seed, rollout
        self.sampler, source = sampler, bridge.source
        bridge.simulator.sampler(sampler)
        if draws < 1 or (rollout is not None and rollout < 1):
            raise UserError("the numbers of draws and of rollout steps must be at least 1")
        if source is None and (inputs is not None or rollout):
            raise UserError("this bridge starts from noise, so it takes no input and has no rollout")
        if source and inputs is None:
            raise UserError(f"this bridge needs an input that holds {', '.join(dict.fromkeys(source.names))}")
        if source and rollout:
            feedback(source, bridge.target)
        self.inputs = read_inputs(inputs, source) if source else None
        self.count, self.grid = (len(self.inputs), self.inputs.grid) if self.inputs else (1, bridge.grid)
        values = draws * (rollout or 1) * max(self.grid.size, bridge.grid.size) * bridge.target.channels
        if values > LARGEST_CASE:
            raise UserError(
                f"one case's draws would hold {values:,} values, past the limit of {LARGEST_CASE:,}. "
                "Ask for fewer, in several calls with different seeds."
            )
        self.chunk = max(CHUNK_VALUES // values, 1)
        if self.inputs:
            refuse_unfamiliar(bridge.simulator, self.inputs)

    def whole(self) -> Prediction:
        chunks = list(self.chunks(range(self.count)))
        return Prediction(*(np.concatenate([chunk[f.name] for chunk in chunks]) for f in fields(Prediction)))

    def write(self, path: Path) -> None:
        dims, labels = _dimensions(self.bridge.target)
        tail = ["step", *dims] if self.rollout else dims
        axes = {"samples": ["case", "draw", *tail], "mean": ["case", *tail], "std": ["case", *tail]}
        if ranks.size() == 1:
            write_arrays(path, self.chunks(range(self.count)), axes, labels)
            return

        def keep_my_share(folder: Path) -> None:
            for number, chunk in enumerate(self.chunks(ranks.share(self.count))):
                write_arrays(folder / f"{ranks.rank():06d}-{number:09d}.npz", [chunk])

        with writing(path), workspace(path) as mine:
            ranks.together(lambda: keep_my_share(mine))
            parts = [part for folder in ranks.gather(mine) for part in sorted(folder.glob("*.npz"))]
            ranks.on_first(lambda: write_arrays(path, (dict(np.load(part)) for part in parts), axes, labels))

    def chunks(self, cases: range) -> Iterator[dict[str, np.ndarray]]:
        target = self.bridge.target
        for first in cases[:: self.chunk]:
            mean, samples = self._draw(first, min(first + self.chunk, cases.stop))
            physical = target.physical(samples)
            squares = target.deviations(physical, 1).square().sum(1)
            yield {
                "samples": target.export(physical),
                "mean": target.export(target.physical(mean)),
                "std": target.export((squares / (self.draws - 1)).sqrt(), spread=True),
            }

    def _draw(self, first: int, stop: int) -> tuple[Tensor, Tensor]:
        bridge = self.bridge
        given = self.inputs.take(slice(first, stop)) if self.inputs else torch.empty(1, *self.grid.shape, 0)
        ensembles = bridge.rollout(given, self.grid, self.draws, self.sampler, self.seed, first)
        steps = list(itertools.islice(ensembles, self.rollout or 1))
        means = torch.stack(
            [bridge.target.average(s.samples, 1) if s.mean is None else s.mean for s in steps], 1
        )
        samples = torch.stack([step.samples for step in steps], 2)
        return (means, samples) if self.rollout else (means[:, 0], samples[:, :, 0])


def _dimensions(side: Side) -> tuple[list[str], dict[str, list[str]]]:
    """The names of an exported field's axes, and of its channels if it has several."""
    # The file's own names, since its first dimension is often y, and xarray aligns by name.
    named: dict[str, str] = {}
    channels, names = [], (channel.name for channel in side.physical_scales)
    for layout in side.layouts:
        named.update(zip(layout.axes, layout.dims or (), strict=False))
        own = list(itertools.islice(names, layout.channels * (2 if layout.complex else 1)))
        channels += ["".join(name.rsplit(".real", 1)) for name in own[::2]] if layout.complex else own
    space = [named.get(role, role) for role in "xyz"[: len(side.grid.array_shape)]]
    return ([*space, "channel"], {"channel": channels}) if len(channels) > 1 else (space, {})
