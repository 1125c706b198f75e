"""Some cases' readings, of every condition, as one vector for each case."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.transforms import wrapped
from hsidsl.runtime.randomness import Draws

PROBES = 8
ROUNDING = 5e-7  # of a value, which may have been kept in float32
LEAST_NOISE = 1e-5  # of a reading's unit

# All conditions' Y in a row, from the known end and the drawn.
Observe = Callable[[Tensor | None, Tensor], Tensor]


@dataclass(frozen=True)
class Readings:
    """Tensors are (case, 1, entry), in float64. Only what was read has an entry, and the rest is padding.

    Misfits and noise are in each entry's `unit`: its response to white noise of the field's own size.
    """

    observe: Observe
    affine: bool  # in the physical values
    source: Tensor | None  # the known end in physical units, (case, 1, *grid, channel)
    places: Tensor  # of the entries in what `observe` gives
    read: Tensor  # False for padding
    values: Tensor
    noise: Tensor
    unit: Tensor
    period: Tensor  # 0 unless the entry is an angle
    sourced: bool  # some Y depends on the known end

    @property
    def count(self) -> int:
        return self.places.shape[-1]

    @property
    def exact(self) -> Tensor:
        return self.read & (self.noise == 0)

    @property
    def rounding(self) -> Tensor:
        return LEAST_NOISE + ROUNDING * self.values.abs() / self.unit

    @property
    def variance(self) -> Tensor:
        return self.noise.maximum(self.rounding).square().where(self.read, 1.0)

    def of(self, cases: Tensor) -> "Readings":
        parts: dict[str, Any] = {key: x[cases] for key, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **parts)

    def among(self, entries: Tensor) -> "Readings":
        return replace(self, read=self.read & entries)

    def picked(self, entries: Tensor) -> "Readings":
        keys = ("places", "read", "values", "noise", "unit", "period")
        return replace(self, **{key: getattr(self, key)[..., entries] for key in keys})

    def predicted(self, fields: Tensor) -> Tensor:
        """(case, draw, entry) in physical units, for physical fields (case, draw, *grid, channel)."""
        rows, source = fields.shape[:2], self.source
        if source is not None:
            source = source.expand(*rows, *source.shape[2:]).flatten(0, 1) if self.sourced else source[0, :1]
        every = self.observe(source, fields.flatten(0, 1)).unflatten(0, rows)
        return every.gather(2, self.places.expand(*rows, -1)).where(self.read, 0.0)

    def difference(self, predicted: Tensor, other: Tensor) -> Tensor:
        """In each entry's unit, and for an angle the shorter way round."""
        return wrapped(predicted - other, self.period).where(self.read, 0.0) / self.unit

    def misfit(self, fields: Tensor) -> Tensor:
        return self.difference(self.values, self.predicted(fields))

    def measured_at(self, fields: Tensor, target: FieldSet) -> "Readings":
        """With the units and periods that are found near these physical fields, one for each case."""
        here, channels, period = self.predicted(fields), target.physical_scales, self.period
        for turn in {channel.period for channel in channels} - {0}:
            turned = fields + fields.new_tensor([turn / 3 * (c.period == turn) for c in channels])
            period = period.masked_fill(
                wrapped(self.predicted(turned) - here - turn / 3, turn).abs() < 1e-6 * turn, turn
            )
        step = 1e-3 * signs(fields.shape[2:], fields.device) * fields.new_tensor([c.unit for c in channels])
        response = (
            wrapped(self.predicted(fields + step) - here, period).square().nanmean(1, keepdim=True).sqrt()
            / 1e-3
        )
        unit = response.where(
            response > 1e-12 * here.abs(), self.values.abs().maximum(self.noise).clamp_min(1e-100)
        )
        return replace(self, unit=unit, noise=self.noise * self.unit / unit, period=period)


def signs(shape: torch.Size | tuple[int, ...], device: torch.device) -> Tensor:
    """(probe, *shape), the same at every call. A sign's size is jittered, so that no two cancel."""
    uniform = Draws([("probes",)], PROBES, device).uniform(*shape).double() - 0.5
    return uniform.sign() * 0.95 + uniform / 5
