"""Each quantity's value for every draw, and its probabilities, as further arrays of the results."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.data.outputs import Outputs
from hsidsl.runtime.domains import Domain
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.feedback import advance, kept
from hsidsl.runtime.fields.formulas import Formula
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.quantities import Quantity, member_ends
from hsidsl.runtime.inference.rollouts import Later
from hsidsl.runtime.io import Coordinate, Labels
from hsidsl.runtime.io.results import Results

Arrays = dict[str, np.ndarray]


class QuantityOutputs:
    """Raises UserError at once if a formula does not fit the run's fields."""

    def __init__(self, bridge: Ensembles, outputs: Outputs) -> None:
        self.bridge, self.outputs, self.quantities = bridge, outputs, bridge.questions.quantities
        self.keys = [key for name, one in self.quantities.items() for key in _keys(name, one)]
        self.axes: dict[str, list[str] | None] = {}  # None for a field
        self.channels: dict[str, list[str]] = {}
        self.domains: dict[str, Domain] = {}  # of the fields among them
        ends = member_ends(bridge.simulator, *self._placeholders())
        for name, quantity in self.quantities.items():
            count, self.channels[name], whole = quantity.of(ends).ndim - 2, [], False
            if isinstance(quantity.value, Formula):
                values = quantity.value.values(
                    *(ends[end][0] if end in ends else None for end in ("x0", "x1"))
                )
                self.channels[name] = [f"{name}_channel"] * (count - len(values.axes))
                count, whole = len(values.axes), values.whole
                self.domains[name] = values.domain
            numbered = [f"{name}_entry" + f"_{axis}" * (count > 1) for axis in range(count)]
            self.axes[name] = None if whole else numbered

    def added_to(self, results: Results) -> Results:
        axes, coordinates, labels = dict(results.axes), dict(results.coordinates), dict(results.labels)
        steps = ["step"] * any("step" in dims for dims in axes.values())
        further = (one for own in labels.values() for one in (*own.scalars, *(c for _, c in own.auxiliary)))
        taken = {*(dim for dims in axes.values() for dim in dims), *(one.name for one in further)}
        for name, quantity in self.quantities.items():
            if name in self.outputs.keys:
                raise UserError(f"the results have an array `{name}`, so the quantity needs another name")
            if name in taken:
                raise UserError(f"the results have a coordinate `{name}`, so the quantity needs another name")
            if (own := self.axes[name]) is None:
                own, along = self.outputs.space_of(self.domains[name], results)
                coordinates |= along
            tail = [*steps, *own, *self.channels[name]]
            axes[name] = ["case", "draw", *tail]
            for key in _keys(name, quantity)[1:]:
                axes[key], dim = ["case", *tail, f"{name}_threshold"], f"{name}_threshold"
                coordinates[dim] = Coordinate(dim, _thresholds(quantity))
                labels[key] = Labels(long_name=f"probability of {name} {'; '.join(quantity.events_in_words)}")
        return replace(results, axes=axes, coordinates=coordinates, labels=labels)

    def along(self, given: Tensor, later: Later | None) -> Callable[[Tensor], Arrays]:
        """To be called with each step's draws in turn. After the first, a draw's input is its own past."""
        source, target = self.bridge.source, self.bridge.target
        end, step, last = self.bridge.simulator.bridge.given, 0, given
        inputs = given[:, None].to(self.bridge.device)

        def arrays(samples: Tensor) -> Arrays:
            nonlocal inputs, step, last
            step += 1
            if source and step > 1 and any(one.reads(end) for one in self.quantities.values()):
                inputs = advance(inputs.expand(*last.shape[:2], *inputs.shape[2:]), last, source, target)
                if later and (forced := kept(source, target)):
                    inputs[..., forced] = later(step).to(inputs)[:, None, ..., forced]
            last = samples
            return self._arrays(inputs, samples)

        return arrays

    def blank(self, cases: int, draws: int) -> Arrays:
        found = self._arrays(*self._placeholders())
        return {
            key: np.full((cases, *[draws] * (key in self.axes), *x.shape[1 + (key in self.axes) :]), math.nan)
            for key, x in found.items()
        }

    def among(self, arrays: Mapping[str, np.ndarray]) -> tuple[Arrays, Arrays]:
        """The values and the probabilities, each by the quantity's name."""
        chances = {name: arrays[key] for name, one in self.quantities.items() for key in _keys(name, one)[1:]}
        return {name: arrays[name] for name in self.quantities}, chances

    def _arrays(self, given: Tensor, samples: Tensor) -> Arrays:
        ends, arrays = member_ends(self.bridge.simulator, given, samples) if self.quantities else {}, {}
        for name, quantity in self.quantities.items():
            values = quantity.of(ends).cpu()
            if self.axes[name] is None:
                several, moved = self.channels[name], self.outputs.on(self.domains[name]).moved
                values = moved(values) if several else moved(values[..., None])[..., 0]
            arrays[name] = values.numpy()
            for key in _keys(name, quantity)[1:]:
                arrays[key] = quantity.events(values).mean(1).numpy()
        return arrays

    def _placeholders(self) -> tuple[Tensor, Tensor]:
        source, target, shape = self.bridge.source, self.bridge.target, (1, 1, *self.outputs.grid.shape)
        return torch.zeros(*shape, source.channels if source else 0), torch.zeros(*shape, target.channels)


def _keys(name: str, quantity: Quantity) -> list[str]:
    return [name, *[f"{name}_probability"] * bool(quantity.events_in_words)]


def _thresholds(quantity: Quantity) -> np.ndarray:
    if quantity.above and quantity.below:
        return np.array(
            [f"{a:.15g}_to_{b:.15g}" for a, b in zip(quantity.above, quantity.below, strict=True)]
        )
    return np.array(quantity.above or quantity.below, dtype=float)
