"""The channels of a set of fields, and their values in physical units and in the model's."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.fields.transforms import Angle, Shaped, StoredTransform


@dataclass(frozen=True)
class Channel:
    name: str
    key: str  # of its field
    scalar: bool  # one number a case, spread over the grid
    transform: StoredTransform
    joined: bool = False  # it has one value where points coincide, which a wind on a pole has not

    @property
    def unit(self) -> float:
        return self.transform.unit

    @property
    def period(self) -> float:
        """0 unless it is part of an angle."""
        return self.transform.period if isinstance(self.transform, Angle) else 0.0

    @property
    def has_gap(self) -> bool:
        return isinstance(self.transform, Shaped) and self.transform.has_gap

    @property
    def is_sine(self) -> bool:
        """An angle is one channel in physical units, and its sine is a second one for the model."""
        return isinstance(self.transform, Angle) and self.transform.part == "sine"


def physical_places(channels: Sequence[Channel]) -> list[int]:
    """For each of the model's channels, the physical one that it comes from."""
    return [count - 1 for count in itertools.accumulate(int(not channel.is_sine) for channel in channels)]


def by_field(channels: Sequence[Channel], counts: Sequence[int]) -> list[tuple[Channel, ...]]:
    """The model's channels, dealt to fields that have these numbers of physical ones."""
    placed = list(zip(channels, physical_places(channels), strict=True))
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [tuple(channel for channel, place in placed if start <= place < stop) for start, stop in edges]


def to_model(physical: Tensor, channels: Sequence[Channel]) -> Tensor:
    """Rounded to float32 only afterwards, or 10^8 ± 1 would be lost."""
    parts = zip(channels, physical_places(channels), strict=True)
    return torch.stack(
        [c.transform.to_model(physical[..., place].double()).float() for c, place in parts], -1
    )


def to_physical(x: Tensor, channels: Sequence[Channel]) -> Tensor:
    """In float64, which keeps small variations about a large offset."""
    parts: list[Tensor] = []
    for channel, part in zip(channels, x.unbind(-1), strict=True):
        values = channel.transform.to_physical(part.double())
        if channel.is_sine and isinstance(channel.transform, Angle):
            values = channel.transform.direction(parts.pop(), values)
        parts.append(values)
    return torch.stack(parts, -1)


def reshaped(change: Callable[..., Tensor], channels: Sequence[Channel], x: Tensor, *more: Tensor) -> Tensor:
    """x, with a method of `Shaped` applied to the channels of that kind."""
    if not any(isinstance(channel.transform, Shaped) for channel in channels):
        return x
    parts = zip(channels, *(tensor.unbind(-1) for tensor in (x, *more)), strict=True)
    return torch.stack(
        [change(c.transform, *own) if isinstance(c.transform, Shaped) else own[0] for c, *own in parts], -1
    )
