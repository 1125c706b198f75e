"""The channels of a set of fields, and their values in physical units and in the model's."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.fields.transforms import StoredTransform, unit_of


@dataclass(frozen=True)
class Channel:
    name: str
    key: str  # of its field
    scalar: bool  # one number a case, spread over the grid
    transform: StoredTransform

    @property
    def unit(self) -> float:
        return unit_of(self.transform)


def to_model(physical: Tensor, channels: Sequence[Channel]) -> Tensor:
    """Rounded to float32 only afterwards, or 10^8 ± 1 would be lost."""
    parts = zip(channels, physical.unbind(-1), strict=True)
    return torch.stack([channel.transform.to_model(part.double()).float() for channel, part in parts], -1)


def to_physical(x: Tensor, channels: Sequence[Channel]) -> Tensor:
    """In float64, which keeps small variations about a large offset."""
    parts = zip(channels, x.unbind(-1), strict=True)
    return torch.stack([channel.transform.to_physical(part.double()) for channel, part in parts], -1)
