"""A `quantity`: a formula over a bridge's fields that is computed for every draw."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.formulas import Formula


@dataclass(frozen=True)
class Quantity:
    """`value(x0, x1)` is Q, (batch, …), for both ends in physical units as (batch, *grid, channel)."""

    value: Callable[[Any, Any], Tensor]
    above: tuple[float, ...] | None = None
    below: tuple[float, ...] | None = None  # with `above`, each pair is a range

    @property
    def events_in_words(self) -> list[str]:
        above, below = (
            [f"above {x:.15g}" for x in self.above or ()],
            [f"below {x:.15g}" for x in self.below or ()],
        )
        return (
            [f"{a} and {b}" for a, b in zip(above, below, strict=True)] if above and below else above + below
        )

    def reads(self, end: str) -> bool:
        return not isinstance(self.value, Formula) or end in self.value.reads

    def of(self, ends: Mapping[str, Tensor]) -> Tensor:
        """(case, draw, …), from what `member_ends` gives."""
        members = ends["x1"].shape[:2]
        x0, x1 = (ends[end].flatten(0, 1) if end in ends else None for end in ("x0", "x1"))
        return self.value(x0, x1).unflatten(0, members)

    def events(self, values: Tensor) -> Tensor:
        """1 where a value is past each threshold and 0 where it is not, along a new last axis. NaN stays."""
        values = values[..., None]
        met = torch.ones_like(values, dtype=torch.bool)
        met = met & (values > values.new_tensor(self.above)) if self.above else met
        met = met & (values < values.new_tensor(self.below)) if self.below else met
        return met.to(values.dtype).masked_fill(values.isnan(), math.nan)


def member_ends(simulator: Simulator, given: Tensor, samples: Tensor) -> dict[str, Tensor]:
    """Both ends of each draw in physical units, from (case, draw or 1, *grid, channel) in the model's."""
    bridge, ends = simulator.bridge, {}
    if simulator.source:
        inputs = _physical(given.to(samples.device), simulator.source)
        ends[bridge.given] = inputs.expand(-1, samples.shape[1], *inputs.shape[2:])
    return ends | {bridge.wanted: _physical(samples, simulator.target)}


def _physical(x: Tensor, side: FieldSet) -> Tensor:
    """A field of two values has exactly those, or its rounding would decide a threshold that lies on one."""
    physical = side.physical(side.spaces.evened(x))
    for place, channel in enumerate(side.physical_scales):
        for value in channel.transform.values or ():
            own = physical[..., place]
            own.masked_fill_((own - value).abs() < 1e-5 * channel.unit, value)
    return physical
