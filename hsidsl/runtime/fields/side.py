"""One end of the bridge: its channels, their scales, and the instrument that measures them."""

import base64
import functools
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from hsidsl.runtime.domains import Grid, nearest
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.channels import Channel
from hsidsl.runtime.fields.guard import Envelope, refuse_range, refuse_roughness
from hsidsl.runtime.fields.layout import Layout
from hsidsl.runtime.fields.sensors import DENSITY_RANGE, Sensors
from hsidsl.runtime.randomness import Draws


@dataclass(frozen=True)
class Side:
    """Fitted on training data alone, and kept in the run."""

    grid: Grid
    layouts: tuple[Layout, ...]  # one for each field
    scales: tuple[Channel, ...]
    noise: tuple[float, ...]  # of each channel, standardised
    gappy: bool  # NaN may occur
    packed_mask: str | None = None
    sensors: Sensors | None = None
    envelopes: tuple[Envelope, ...] = ()

    @property
    def channels(self) -> int:
        return len(self.scales)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.scales)

    @property
    def scalar(self) -> tuple[bool, ...]:
        return tuple(channel.scalar for channel in self.scales)

    @property
    def constant(self) -> tuple[bool, ...]:
        return tuple(not channel.std for channel in self.scales)

    @property
    def mean(self) -> tuple[float, ...]:
        return tuple(channel.mean for channel in self.scales)

    @property
    def std(self) -> tuple[float, ...]:
        return tuple(channel.std for channel in self.scales)

    @property
    def levels(self) -> tuple[tuple[float, ...] | None, ...]:
        """The standardised values of each two-valued channel."""
        return tuple(c.values and tuple((value - c.mean) / c.unit for value in c.values) for c in self.scales)

    @property
    def continuous(self) -> list[int]:
        """The channels that vary over the grid and take more than two values."""
        return [i for i, c in enumerate(self.scales) if c.std and not c.scalar and not c.values]

    @property
    def sparse(self) -> bool:
        return self.sensors is not None

    @property
    def readings(self) -> int | None:
        return self.sensors.count if self.sensors else None

    @functools.cached_property
    def mask(self) -> Tensor | None:
        """The points, of (*grid, channel), that every training case lacks."""
        if self.packed_mask is None:
            return None
        flags = bytearray(zlib.decompress(base64.b64decode(self.packed_mask)))
        return torch.frombuffer(flags, dtype=torch.bool).view(*self.grid.shape, self.channels)

    def mask_on(self, grid: Grid) -> Tensor | None:
        if (mask := self.mask) is not None:
            for i, (old, new) in enumerate(zip(self.grid.axes, grid.axes, strict=True)):
                mask = mask.index_select(i, nearest(old, new.coordinates()))
        return mask

    def standardise(self, physical: Tensor) -> Tensor:
        mean, _, unit, _, _ = self._table(physical.device)
        return ((physical.double() - mean) / unit).float()

    def physical(self, x: Tensor) -> Tensor:
        """In float64, which keeps small variations about a large offset."""
        mean, std, _, _, _ = self._table(x.device)
        return x.double() * std + mean

    def export(self, physical: Tensor, spread: bool = False) -> np.ndarray:
        """Values, or standard deviations if `spread`, in the form that the user's file had."""
        narrow = all(abs(c.mean) < 1e3 * c.unit and 1e-30 < c.unit < 1e30 for c in self.scales)
        values = physical.to("cpu", torch.float32 if narrow else torch.float64)
        parts, channels = [], iter(values.unbind(-1))
        for layout in self.layouts:
            join = torch.hypot if spread else torch.complex
            for _ in range(layout.channels):
                parts.append(join(next(channels), next(channels)) if layout.complex else next(channels))
        return (torch.stack(parts, -1) if len(parts) > 1 else parts[0].contiguous()).numpy()

    def measure(self, x: Tensor, draws: Draws, vary: bool = False) -> Tensor:
        """What the instrument gives: noise added, and NaN where there is no sensor. Training sets `vary`."""
        _, _, _, noise, scalar = self._table(x.device)
        if any(self.noise):
            error = draws.normal(*x.shape[1:])
            if any(self.scalar):
                error = torch.where(scalar > 0, error[(slice(None), *[slice(1)] * self.grid.ndim)], error)
            x = torch.addcmul(x, noise.to(x.dtype), error)
        if self.sensors:
            present = (~x.isnan() & (scalar == 0)).any(-1)
            grid = self.grid.resized(x.shape[1:-1])
            read = self.sensors.layout(present, grid, draws, vary)
            x = x.masked_fill(~read[..., None] & (scalar == 0), math.nan)
            if self.sensors.positions and grid != self.grid:
                x = self.at_sensors(self.sensors.table(x, grid), grid)
        return x

    def at_sensors(self, table: Tensor, grid: Grid) -> Tensor:
        """Fields from the fixed sensors' readings, (batch, sensor, channel). Parameters fill the grid."""
        assert self.sensors
        x = self.sensors.fields(table, grid, self.grid)
        if (mask := self.mask_on(grid)) is not None:
            x = x.masked_fill(mask.to(x.device), math.nan)
        parameters = table[:, 0].view(len(x), *[1] * grid.ndim, -1)
        return torch.where(torch.tensor(self.scalar, device=x.device), parameters, x)

    def refuse_unfamiliar(self, x: Tensor, grid: Grid, first: int = 0) -> None:
        """Raise if measured, standardised cases are unlike training's. `first` numbers them in messages."""
        for values, channel, envelope, noise in zip(
            x.unbind(-1), self.scales, self.envelopes, self.noise, strict=True
        ):
            self._refuse_gaps(values, channel, envelope, first)
            refuse_range(values, channel, envelope, first, exact=not noise)
            refuse_roughness(values, channel, envelope, first, grid, self.grid)

    def to_json(self) -> dict[str, Any]:
        return _adapter().dump_python(self, mode="json")

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Side":
        return _adapter().validate_python(stored)

    def _refuse_gaps(self, values: Tensor, channel: Channel, envelope: Envelope, first: int) -> None:
        gaps, case = (int(worst) for worst in values.isnan().flatten(1).sum(1).max(0))
        points, which = values[0].numel(), f"`{channel.name}` of case {first + case}"
        if self.sensors and not channel.scalar:
            trained = round((1 - envelope.missing) * self.grid.size)
            if points - gaps < max(1, trained / (2 if self.sensors.positions else DENSITY_RANGE)):
                where = "at the sensors' positions" if self.sensors.positions else "observed"
                raise UserError(
                    f"{which} has {points - gaps} points {where}, far fewer than the {self.sensors.count} "
                    "sensors that the model was trained for. Give more, or train for these in `observe`"
                )
        elif gaps > self.gappy * points * min(1.25 * envelope.missing + 0.05, 0.5 + envelope.missing / 2):
            usual = f"at most {envelope.missing:.0%}" if self.gappy else "none"
            raise UserError(
                f"{which} is missing (NaN) at {gaps:,} of {points:,} points, and training cases lacked "
                f"{usual}. Fill the gaps, or train for them with `observe`"
            )

    def _table(self, device: torch.device) -> Tensor:
        """Per-channel numbers, copied to each device once so that a training step never waits for it."""
        if device not in self._tables:
            rows = [self.mean, self.std, [channel.unit for channel in self.scales], self.noise, self.scalar]
            self._tables[device] = torch.tensor(rows, dtype=torch.float64, device=device)
        return self._tables[device]

    @functools.cached_property
    def _tables(self) -> dict[torch.device, Tensor]:
        return {}


def pack_mask(mask: np.ndarray) -> str | None:
    return base64.b64encode(zlib.compress(mask.tobytes())).decode() if mask.any() else None


@functools.cache
def _adapter() -> TypeAdapter[Side]:
    return TypeAdapter(Side)
