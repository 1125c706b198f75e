"""One end of the bridge, as a run keeps it: its fields, their channels, and how they are observed."""

import base64
import functools
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from hsidsl.runtime.domains import Grid, StoredGrid
from hsidsl.runtime.fields.channels import Channel, reshaped, to_model, to_physical
from hsidsl.runtime.fields.envelope import Envelope
from hsidsl.runtime.fields.layout import Layout
from hsidsl.runtime.fields.observations import ReadingNoise
from hsidsl.runtime.fields.sensors import FixedSensors, StoredObservation
from hsidsl.runtime.fields.spaces import Spaces
from hsidsl.runtime.fields.timeline import Clock
from hsidsl.runtime.fields.transforms import Shaped, circular_mean, model_value, wrapped
from hsidsl.runtime.io import Coordinate
from hsidsl.runtime.randomness import Draws


@dataclass(frozen=True)
class FieldSet:
    """Fitted on training data alone, and kept in the run."""

    grid: StoredGrid
    layouts: tuple[Layout, ...]  # one for each field
    scales: tuple[Channel, ...]
    observation: StoredObservation
    gappy: bool  # NaN may occur
    packed_mask: str | None = None
    envelopes: tuple[Envelope, ...] = ()
    clock: Clock | None = None  # of a lag, if the data has times; its lag leads to the other side

    @property
    def channels(self) -> int:
        return len(self.scales)

    @property
    def physical_scales(self) -> tuple[Channel, ...]:
        """One for each channel in physical units, where an angle is one and not the model's two."""
        return tuple(channel for channel in self.scales if not channel.is_sine)

    @property
    def affine(self) -> bool:
        return all(channel.transform.affine for channel in self.scales)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.scales)

    @property
    def scalar(self) -> tuple[bool, ...]:
        return tuple(channel.scalar for channel in self.scales)

    @property
    def joined(self) -> tuple[bool, ...]:
        return tuple(channel.joined for channel in self.scales)

    @property
    def constant(self) -> tuple[bool, ...]:
        return tuple(not channel.transform.std for channel in self.scales)

    @property
    def mean(self) -> tuple[float, ...]:
        return tuple(channel.transform.mean for channel in self.scales)

    @property
    def std(self) -> tuple[float, ...]:
        return tuple(channel.transform.std for channel in self.scales)

    @property
    def levels(self) -> tuple[tuple[float, ...] | None, ...]:
        """The standardised values of each two-valued channel."""
        transforms = (channel.transform for channel in self.scales)
        return tuple(t.values and tuple(model_value(t, value) for value in t.values) for t in transforms)

    @property
    def continuous(self) -> list[int]:
        """The channels that vary over the grid and take more than two values."""
        return [
            i for i, c in enumerate(self.scales) if c.transform.std and not (c.scalar or c.transform.values)
        ]

    @property
    def noise(self) -> tuple[float, ...]:
        return self.observation.noise.std

    @property
    def sparse(self) -> bool:
        return self.readings is not None

    @property
    def readings(self) -> int | None:
        return self.observation.count

    @functools.cached_property
    def spaces(self) -> Spaces:
        return Spaces(self.layouts, self.scales)

    def usable(self, readings: Tensor, grid: Grid) -> Tensor:
        """Of the readings that a user took, those that the model was trained to use."""
        return self.observation.usable(self.spaces.thinned(readings) if self.sparse else readings, grid)

    @functools.cached_property
    def mask(self) -> Tensor | None:
        """The points, of (*grid, channel), that every training case lacks."""
        if self.packed_mask is None:
            return None
        flags = bytearray(zlib.decompress(base64.b64decode(self.packed_mask)))
        return torch.frombuffer(flags, dtype=torch.bool).view(*self.grid.shape, self.channels)

    def mask_on(self, grid: Grid) -> Tensor | None:
        if self.mask is None or grid == self.grid:
            return self.mask
        return self.mask.flatten(0, -2)[self.grid.nearest(grid.points())]

    def masked(self, x: Tensor, grid: Grid) -> Tensor:
        mask = self.mask_on(grid)
        return x if mask is None else x.masked_fill(mask.to(x.device), math.nan)

    def on(self, mesh: Grid) -> "FieldSet":
        """As if it had been fitted on this one."""
        mask, own = self.mask_on(mesh), self.observation
        packed = None if mask is None else pack_mask(mask.numpy())
        own = replace(own, trained=mesh) if isinstance(own, FixedSensors) else own
        return replace(self, grid=mesh, observation=own, packed_mask=packed)

    def placed(self, mesh: Grid) -> "FieldSet":
        """For cases on this mesh. A model with points of its own keeps them."""
        return self if self.grid.placed else self.on(mesh)

    def coordinate(self, axis: int) -> Coordinate | None:
        """Of the training grid, from the first field whose file has one. A sphere has its own."""
        labelled = (layout.labels.space for layout in self.layouts if layout.labels)
        found = next((space[axis] for space in labelled if space[axis]), None)
        if not self.grid.roles or (found and found.role == self.grid.roles[axis]):
            return found
        role, values = self.grid.roles[axis], self.grid.points()[..., axis].select(1 - axis, 0).numpy()
        return Coordinate(found.name if found else role, values, role=role)

    def units(self, channel: int) -> str | None:
        own = next(layout for layout in self.layouts if layout.field.key == self.scales[channel].key)
        return own.labels.units if own.labels else None

    def standardise(self, physical: Tensor) -> Tensor:
        return to_model(physical, self.scales)

    def physical(self, x: Tensor) -> Tensor:
        return to_physical(x, self.scales)

    def average(self, x: Tensor, dim: int) -> Tensor:
        """In the model's units, but of the physical values."""
        if self.affine:
            return x.mean(dim)
        physical = self.physical(x)
        return self.standardise(circular_mean(physical, self._periods(physical), dim).squeeze(dim))

    def deviations(self, physical: Tensor, dim: int) -> Tensor:
        """From the average along an axis. An angle's are the shorter way round."""
        if not (periods := self._periods(physical)).any():
            return physical - physical.mean(dim, keepdim=True)
        return wrapped(physical - circular_mean(physical, periods, dim), periods)

    def confined(self, draws: Tensor) -> Tensor:
        return reshaped(Shaped.confined, self.scales, draws)

    def measure(self, x: Tensor, draws: Draws, vary: bool = False, grid: Grid | None = None) -> Tensor:
        """What the instrument gives: noise added, and NaN where there is no sensor. Training sets `vary`.

        Further channels say where each case's points are, and are passed on.
        """
        grid = self.grid.resized(x.shape[1:-1]) if grid is None else grid
        x, place = (x, None) if x.shape[-1] == self.channels else x.tensor_split([self.channels], -1)
        if any(c.period or not c.transform.affine for c in self.scales) and any(self.noise):
            x = self.standardise(self._physical_noise.added(self.physical(x), draws))
        else:
            x = self.observation.noise.added(x, draws)
        x = self.spaces.thinned(x) if self.sparse else x
        x = self.observation.read(
            self.spaces.copied(x) if self._noisy_copies else x, grid, draws, vary, place
        )
        if place is not None:
            return torch.cat([x, place], -1)
        return x if grid == self.grid or not self.sparse else self.masked(x, grid)

    @property
    def _noisy_copies(self) -> bool:
        return any(self.noise) and not self.sparse

    @functools.cached_property
    def _physical_noise(self) -> ReadingNoise:
        own = [
            (std * c.unit, c.scalar) for c, std in zip(self.scales, self.noise, strict=True) if not c.is_sine
        ]
        return ReadingNoise(*zip(*own, strict=True))

    def _periods(self, like: Tensor) -> Tensor:
        return like.new_tensor([channel.period for channel in self.physical_scales])

    def to_json(self) -> dict[str, Any]:
        return _adapter().dump_python(self, mode="json")

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "FieldSet":
        return _adapter().validate_python(stored)


def pack_mask(mask: np.ndarray) -> str | None:
    return base64.b64encode(zlib.compress(mask.tobytes())).decode() if mask.any() else None


@functools.cache
def _adapter() -> TypeAdapter[FieldSet]:
    return TypeAdapter(FieldSet)
