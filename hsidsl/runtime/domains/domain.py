"""What the rest of the runtime asks of a domain. Fields on one are tensors of (batch, *shape, channel)."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.randomness import Draws

Formula = Callable[[Tensor], Tensor]
Subscripts = tuple[int | slice, ...]


class Located(Protocol):
    """A file's coordinate along one axis."""

    @property
    def name(self) -> str: ...

    @property
    def values(self) -> np.ndarray: ...

    @property
    def role(self) -> str | None: ...


class Noise(Protocol):
    """The Gaussian law N(0, C) at a domain's points."""

    eigenvalues: Tensor

    def draw(self, draws: Draws, channels: int) -> Tensor:
        """Independent draws for each channel, (rows, *shape, channels)."""
        ...

    def at(self, place: Tensor | None) -> "Noise":
        """At the points of a batch whose cases bring their own. See `Domain.place_of`."""
        ...

    def power_in(self, basis: Any) -> Tensor | None:
        """Its variance in each mode of its domain's basis, (*shape, 1), or None if only draws can tell."""
        ...


class Taper(Protocol):
    """Multiplies fields (row, *shape) by a Gaussian of the distance between points."""

    finest: float  # the least radius that its points can tell

    def __call__(self, rows: Tensor, radius: float) -> Tensor: ...


@dataclass(frozen=True)
class Covariance:
    """C, by its eigenvalue at each angular wave number, by its kernel at each distance, or as a sum."""

    spectrum: Formula | None = None
    kernel: Formula | None = None
    unit_variance: bool = False
    lengths: tuple[float, ...] = ()  # the formula's unit of length along each axis, if they differ
    periodic: bool = False  # the kernel has the torus's period, and C is its product over the axes
    terms: tuple["Covariance", ...] = ()

    def on(self, domain: "Domain", device: torch.device | str = "cpu") -> Noise:
        if not self.terms:
            return domain.noise(self, device)
        noises = [term.on(domain, device) for term in self.terms]
        if not self.unit_variance:
            return SumOfNoises(noises)
        # A term's variance on this domain is what its eigenvalues are divided by to make it 1.
        units = (replace(term, unit_variance=True).on(domain) for term in self.terms)
        variances = (
            own.eigenvalues.sum() / unit.eigenvalues.sum() for own, unit in zip(noises, units, strict=True)
        )
        return SumOfNoises(noises, float(sum(variances)) ** -0.5)


class SumOfNoises:
    """Independent fields, added up and multiplied by `scale`."""

    def __init__(self, terms: list[Noise], scale: float = 1.0) -> None:
        self.terms, self.scale = terms, scale
        # Each term keeps its own, since the terms need not share a basis.
        self.eigenvalues = scale**2 * torch.cat([term.eigenvalues.flatten() for term in terms])

    def draw(self, draws: Draws, channels: int) -> Tensor:
        return self.scale * torch.stack([term.draw(draws, channels) for term in self.terms]).sum(0)

    def at(self, place: Tensor | None) -> Noise:
        placed = copy.copy(self)
        placed.terms = [term.at(place) for term in self.terms]
        return placed

    def power_in(self, basis: Any) -> Tensor | None:
        powers = [power for term in self.terms if (power := term.power_in(basis)) is not None]
        return self.scale**2 * torch.stack(powers).sum(0) if len(powers) == len(self.terms) else None


WHITE_NOISE = Covariance(spectrum=torch.ones_like, unit_variance=True)


def weighed(x: Tensor, shares: Tensor | None, power: float = 1.0) -> Tensor:
    """x times a domain's `shares`. With a `power` of ½, it is ready to be squared."""
    return x if shares is None else x * shares**power


def spelled(position: list[float]) -> str:
    return f"[{', '.join(f'{x:g}' for x in position)}]"


class Domain(Protocol):
    """A region with a choice of points in it. It is hashable, and equal to another with the same points.

    Formulas and outputs ask only this. Models and networks also ask the further methods of `Grid`.
    """

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str:
        """Of a named space, as a formula's values know it."""
        ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one channel of one field."""
        ...

    @property
    def size(self) -> int:
        """The number of points."""
        ...

    @property
    def regular(self) -> bool:
        """Whether neighbours in an array are neighbours in space, so that it can be filtered and flipped."""
        ...

    def points(self) -> Tensor:
        """Their coordinates, (*shape, dimension) in float64."""
        ...

    def weights(self) -> Tensor:
        """Their quadrature weights, (*shape,) in float64, which add up to the region's volume."""
        ...

    def nearest(self, positions: Tensor) -> Tensor:
        """For positions (..., dimension), the number of the nearest point in a flattened field."""
        ...

    def corners(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers of the points that interpolate at each position, and their shares: (..., corner)."""
        ...

    def weights_of(self, subscripts: Subscripts) -> Tensor:
        """Of the points that these pick. If they lie on a line or a plane, its lengths or its areas."""
        ...

    def derivative(self, x: Tensor, known: Tensor, direction: int) -> tuple[Tensor, Tensor]:
        """Of fields along one coordinate, from their `known` values alone, and where it could be formed."""
        ...

    def laplacian(self, x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Likewise. It assumes no boundary condition."""
        ...

    def outflow(self, x: Tensor, known: Tensor, direction: int) -> tuple[Tensor, Tensor]:
        """Likewise, what one component of a vector adds to its divergence."""
        ...

    def place_of(self, given: Tensor) -> Tensor | None:
        """The last channels of a batch's inputs, if each case brings its own points in them."""
        ...

    def shares(self, place: Tensor | None, device: torch.device) -> Tensor | None:
        """Each point's weight in a loss or a score, (batch or 1, *shape, 1). None if all count alike."""
        ...

    def pooled(self, statistic: Tensor) -> Tensor:
        """Of (..., *shape, channel): its average in place of each point's own, if cases share no points."""
        ...

    def noise(self, covariance: Covariance, device: torch.device | str = "cpu") -> Noise: ...

    def differences(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The first and second differences of fields along each direction, per cell."""
        ...

    def move(self, x: Tensor, other: Self) -> Tensor:
        """Fields without gaps, interpolated at other points of the same region."""
        ...

    def finer_detail(self, x: Tensor, fine: Self, random: Draws) -> Tensor | float:
        """Noise at the finer points, of the size of what lies between x's own."""
        ...

    def filled(self, x: Tensor) -> Tensor:
        """Fields whose gaps have taken the values around them."""
        ...

    def taper(self) -> Taper: ...

    def refuse_outside(self, positions: Tensor) -> None:
        """Raises a UserError that begins with the first of (position, dimension) that is not in it."""
        ...

    def refuse_unknown(self, positions: Tensor) -> None:
        """Likewise, for only those that the spec allows and the data's coordinates leave out."""
        ...

    def nearest_in(self, place: Tensor, positions: Tensor) -> Tensor:
        """The numbers (batch, position) of the nearest points, where each case brings its own."""
        ...

    def among(self, positions: Tensor) -> list[Tensor]:
        """As `nearest`, for each way in which a user may have rounded the positions to points."""
        ...

    def located(self, coordinates: Sequence[Located | None]) -> Self:
        """With its points where a file's coordinates put them, one for each axis of its arrays."""
        ...
