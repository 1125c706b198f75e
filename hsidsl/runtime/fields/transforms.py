"""From one channel's physical values to the model's, and back. A new kind is a class listed in KINDS."""

from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import torch
from torch import Tensor

from hsidsl.runtime.fields.tagged import tagged


class Transform(Protocol):
    """Its maps work value by value, in float64, on any device, and keep NaN."""

    @property
    def mean(self) -> float:
        """Of the physical values in training."""
        ...

    @property
    def std(self) -> float:
        """Likewise; 0 for a constant."""
        ...

    @property
    def values(self) -> tuple[float, float] | None:
        """The only two physical values, ascending, if there are no others."""
        ...

    def to_model(self, physical: Tensor) -> Tensor: ...

    def to_physical(self, x: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Standardise:
    mean: float
    std: float
    kind: Literal["standardise"] = "standardise"

    @property
    def values(self) -> None:
        return None

    def to_model(self, physical: Tensor) -> Tensor:
        return (physical - self.mean) / unit_of(self)

    def to_physical(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean


@dataclass(frozen=True)
class TwoValues:
    """Standardised too, so that a mean between the two values stays a mean."""

    mean: float
    std: float
    values: tuple[float, float]
    kind: Literal["two_values"] = "two_values"

    def to_model(self, physical: Tensor) -> Tensor:
        return (physical - self.mean) / self.std

    def to_physical(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean


KINDS: tuple[type[Transform], ...] = (Standardise, TwoValues)
StoredTransform = Annotated[Transform, tagged(*KINDS)]


def unit_of(transform: Transform) -> float:
    """A physical size that is usual for the channel, and never 0."""
    return transform.std or abs(transform.mean) or 1.0


def model_value(transform: Transform, physical: float) -> float:
    return float(transform.to_model(torch.tensor(physical, dtype=torch.float64)))


def physical_value(transform: Transform, x: Tensor | float) -> float:
    return float(transform.to_physical(torch.tensor(float(x), dtype=torch.float64)))
