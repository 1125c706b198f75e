"""From one channel's physical values to the model's, and back. A new kind is a class listed in KINDS."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import torch
from torch import Tensor

from hsidsl.runtime.fields.tagged import tagged
from hsidsl.runtime.fields.warps import Warp

SLIVER = 1e-4  # in the model's units: the values this near to a bound with mass are stretched over its gap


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

    @property
    def unit(self) -> float:
        """The usual physical size of a small step in the model's units. It is never 0."""
        ...

    @property
    def affine(self) -> bool:
        """Within the channel's bounds, so that a mean in the model's units is the physical one."""
        ...

    def to_model(self, physical: Tensor) -> Tensor: ...

    def to_physical(self, x: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Standardise:
    mean: float
    std: float
    kind: Literal["standardise"] = "standardise"

    values = None
    affine = True

    @property
    def unit(self) -> float:
        return self.std or abs(self.mean) or 1.0

    def to_model(self, physical: Tensor) -> Tensor:
        return (physical - self.mean) / self.unit

    def to_physical(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean


@dataclass(frozen=True)
class TwoValues:
    """Standardised too, so that a mean between the two values stays a mean."""

    mean: float
    std: float
    values: tuple[float, float]
    kind: Literal["two_values"] = "two_values"

    affine = True

    @property
    def unit(self) -> float:
        return self.std

    def to_model(self, physical: Tensor) -> Tensor:
        return (physical - self.mean) / self.std

    def to_physical(self, x: Tensor) -> Tensor:
        return x * self.std + self.mean


@dataclass(frozen=True)
class Bound:
    value: float
    reached: bool = False  # many cases have values on it
    gap: float = 0.0  # how far beyond it the model has those values, if they are many


@dataclass(frozen=True)
class Shaped:
    """Warped, standardised, and kept within bounds.

    The values on a bound with mass lie a gap beyond the others, and all that is nearer to them than to the
    others comes back as exactly the bound. So a draw's small errors move no value on or off it.
    """

    mean: float
    std: float
    unit: float
    warp: Warp
    centre: float  # the mean of the warped values
    spread: float  # and their standard deviation
    lower: Bound | None = None
    upper: Bound | None = None
    kind: Literal["shaped"] = "shaped"

    values = None

    @property
    def affine(self) -> bool:
        return self.warp.name == "none" and not self.has_gap

    @property
    def has_gap(self) -> bool:
        return any(bound.gap for bound, _, _ in self._ends)

    def to_model(self, physical: Tensor) -> Tensor:
        return self.with_gaps(self._standardised(physical))

    def to_physical(self, x: Tensor) -> Tensor:
        closed = x
        for bound, edge, inward in self._ends:
            if bound.gap:
                across = ((inward * (x - edge) + bound.gap) / (bound.gap + SLIVER)).clamp(0, 1)
                closed = closed - inward * bound.gap * (across - 1)
        physical = self.warp.inverse(closed * self.spread + self.centre)
        for bound, edge, inward in self._ends:
            # Rounding to float32 must not move a value off its bound.
            nearest = -bound.gap / 2 if bound.gap else 1e-7 * abs(edge)
            physical = physical.masked_fill(inward * (x - edge) <= nearest, bound.value)
        return physical

    @property
    def edges(self) -> tuple[float, float]:
        """The lower and upper bounds in the model's units; infinite where there is none."""
        found = {inward: edge for _, edge, inward in self._ends}
        return found.get(1, -torch.inf), found.get(-1, torch.inf)

    def with_gaps(self, closed: Tensor) -> Tensor:
        x = closed
        for bound, edge, inward in self._ends:
            if bound.gap:
                x = x + inward * bound.gap * ((inward * (closed - edge) / SLIVER).clamp(0, 1) - 1)
        return x

    def without_gaps(self, x: Tensor) -> Tensor:
        """The values in a gap are put at its edge, which makes a field continuous where it was."""
        for bound, edge, inward in self._ends:
            if bound.gap:
                x = x.clamp_min(edge) if inward > 0 else x.clamp_max(edge)
        return x

    def confined(self, draws: Tensor) -> Tensor:
        """Reflected at each bound that the data do not reach, where clipped draws would pile up."""
        for bound, edge, inward in self._ends:
            if not bound.reached:
                draws = torch.where(inward * (draws - edge) < 0, 2 * edge - draws, draws)
        return draws

    def rejoined(self, closed: Tensor, jumps: Tensor) -> Tensor:
        """Draws whose continuous part and whose jumps over the gaps were interpolated apart."""
        for bound, edge, inward in self._ends:
            if bound.gap:
                inside = edge + inward * (closed - edge).abs().clamp_min(SLIVER)
                closed = torch.where(inward * (closed - edge) < SLIVER, inside, closed)
        for bound, edge, inward in self._ends:
            if bound.gap:
                closed = closed.masked_fill(inward * jumps < -0.5, edge - inward * bound.gap)
        return closed

    def jumps(self, x: Tensor) -> Tensor:
        """-1 on a lower bound with mass, 1 on an upper one, and 0 elsewhere."""
        on = torch.zeros_like(x)
        for bound, edge, inward in self._ends:
            if bound.gap:
                on = on.masked_fill(inward * (x - edge) <= -bound.gap / 2, -inward)
        return on

    def _standardised(self, physical: Tensor) -> Tensor:
        return (self.warp(physical) - self.centre) / self.spread

    @functools.cached_property
    def _ends(self) -> list[tuple[Bound, float, int]]:
        """Each bound, where it lies in the model's units, and the direction of the other values."""
        ends = ((bound, inward) for bound, inward in ((self.lower, 1), (self.upper, -1)) if bound)
        return [
            (b, float(self._standardised(torch.tensor(b.value, dtype=torch.float64))), i) for b, i in ends
        ]


@dataclass(frozen=True)
class Angle:
    """One of an angle's two channels, which are its cosine and its sine from the mean direction.

    `to_physical` gives that part alone, and `direction` takes both.
    """

    mean: float  # the circular one
    std: float
    unit: float
    period: float
    start: float  # of the turn in which results lie
    part: Literal["cosine", "sine"]
    centre: float  # the mean of this part
    spread: float  # and its standard deviation
    kind: Literal["angle"] = "angle"

    values = None
    affine = True  # the mean of its parts points in the mean direction

    def to_model(self, physical: Tensor) -> Tensor:
        radians = (physical - self.mean) * (math.tau / self.period)
        return ((radians.cos() if self.part == "cosine" else radians.sin()) - self.centre) / self.spread

    def to_physical(self, x: Tensor) -> Tensor:
        return x * self.spread + self.centre

    def direction(self, cosine: Tensor, sine: Tensor) -> Tensor:
        turned = self.mean + torch.atan2(sine, cosine) * (self.period / math.tau)
        return self.start + (turned - self.start).remainder(self.period)


KINDS: tuple[type[Transform], ...] = (Standardise, TwoValues, Shaped, Angle)
StoredTransform = Annotated[Transform, tagged(*KINDS)]


def wrapped(difference: Tensor, period: Tensor | float) -> Tensor:
    """The shorter way round. A period of 0 stands for a value that is no angle."""
    return difference - period * (difference / period).round().nan_to_num(0, 0, 0)


def circular_mean(values: Tensor, period: Tensor | float, dim: int) -> Tensor:
    """It keeps `dim`, and is the plain mean where the period is 0."""
    radians = values * math.tau / period
    angle = (
        torch.atan2(radians.sin().nanmean(dim, True), radians.cos().nanmean(dim, True)) * period / math.tau
    )
    return torch.where(torch.as_tensor(period, device=values.device) > 0, angle, values.mean(dim, True))


def model_value(transform: Transform, physical: float) -> float:
    return float(transform.to_model(torch.tensor(physical, dtype=torch.float64)))


def physical_value(transform: Transform, x: Tensor | float) -> float:
    return float(transform.to_physical(torch.tensor(float(x), dtype=torch.float64)))
