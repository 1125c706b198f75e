"""A `quantity`: a formula over a bridge's fields that is computed for every draw."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Quantity:
    """`value(x0, x1)` is Q, (batch, …), for both ends in physical units as (batch, *grid, channel)."""

    value: Callable[[Any, Any], Tensor]
    above: tuple[float, ...] | None = None
    below: tuple[float, ...] | None = None  # with `above`, each pair is a range

    @property
    def thresholds(self) -> tuple[float, ...]:
        return self.above or self.below or ()

    def events(self, values: Tensor) -> Tensor:
        """1 where a value is past each threshold and 0 where it is not, along a new last axis. NaN stays."""
        values = values[..., None]
        met = torch.ones_like(values, dtype=torch.bool)
        met = met & (values > values.new_tensor(self.above)) if self.above else met
        met = met & (values < values.new_tensor(self.below)) if self.below else met
        return met.to(values.dtype).masked_fill(values.isnan(), math.nan)
