"""A product of axes. Fields on it are tensors of shape (batch, *grid, channel)."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from hsidsl.runtime.domains import stencils
from hsidsl.runtime.domains.axis import Axis, nearest
from hsidsl.runtime.domains.domain import Covariance, Located, Noise, Subscripts, Taper, spelled, weighed
from hsidsl.runtime.domains.grid_noise import series_noise
from hsidsl.runtime.domains.locating import located_axes
from hsidsl.runtime.domains.resampling import differences, resample_axes
from hsidsl.runtime.domains.stationary import Stationary
from hsidsl.runtime.domains.tapers import AxesTaper
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import Draws

if TYPE_CHECKING:
    from hsidsl.runtime.domains.basis import Basis


@dataclass(frozen=True)
class Grid:
    """A `Domain`, and the base of every other kind, which inherits a box's answers until it gives its own.

    Such a kind overrides these in groups, since they do not follow from one another:

    - its measure: `weights`, `weights_of`, `shares` and `volume`;
    - its positions: `points`, `along_axes` and `refuse_outside`;
    - its calculus: `derivative`, `laplacian` and `outflow`;
    - its modes: `basis`, `local_basis` and `noise`;
    - `settings`, so that a run notices a change of its own keys.
    """

    axes: tuple[Axis, ...]
    # Two spaces may have like points and yet be different places.
    name: str = field(default="", kw_only=True)

    regular = True  # neighbours in an array are neighbours in space
    # What a file's coordinates must be, if this kind's axes are not free.
    roles: ClassVar[tuple[Literal["latitude", "longitude"], ...]] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The axes of space in a user's arrays: those of `shape`, or none if there is no space."""
        return () if self == NO_SPACE else self.shape

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def axis_name(self) -> str:
        """Of an axis that only lists the points."""
        return "point"

    @property
    def is_line(self) -> bool:
        return self.ndim == 1 and self.regular

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def volume(self) -> float:
        return math.prod(float(axis.weights().sum()) if axis.places else axis.length for axis in self.axes)

    def resized(self, shape: Sequence[int]) -> "Grid":
        """The same domain at another resolution."""
        axes = tuple(axis.resized(size) for axis, size in zip(self.axes, shape, strict=True))
        return self if axes == self.axes else replace(self, axes=axes)

    @property
    def declared(self) -> "Grid":
        """Before the data placed its points."""
        return replace(self, axes=tuple(axis.plain for axis in self.axes))

    def located(self, coordinates: Sequence[Located | None]) -> Self:
        return replace(self, axes=located_axes(self.axes, coordinates))

    def assumed(self, coordinates: Sequence[Located | None]) -> list[str]:
        """What a user should be told of `located`, as clauses."""
        uneven = [one.name for one, axis in zip(coordinates, self.axes, strict=True) if one and axis.places]
        areas = ["points count by their areas on the globe"] * any(axis.latitudes for axis in self.axes)
        return [*(f"the points of `{name}` are unevenly spaced" for name in uneven), *areas]

    def settings(self) -> dict[str, Any]:
        """As a run records what the spec declared."""
        return {"axes": [asdict(axis.plain) for axis in self.axes]}

    def fingerprint(self, covariance: Covariance) -> Tensor:
        """Numbers by which a run tells the spec's covariance from another."""
        return covariance.on(self.declared).eigenvalues.flatten()

    def constant(self, name: str, device: torch.device, make: Callable[[], Tensor]) -> Tensor:
        """Made once for each device, so that a step that asks for it copies nothing."""
        if (name, device) not in self._constants:
            self._constants[name, device] = make().to(device)
        return self._constants[name, device]

    @functools.cached_property
    def _constants(self) -> dict[tuple[str, torch.device], Tensor]:
        return {}

    def rows_per_chunk(self, device: torch.device) -> int:
        """How many fields to pass through a network at once: on a CPU, few enough to stay in its cache."""
        return max((2**21 if device.type == "cuda" else 2**16) // self.size, 1)

    def points(self) -> Tensor:
        return torch.stack(torch.meshgrid(*(axis.coordinates() for axis in self.axes), indexing="ij"), -1)

    def weights(self) -> Tensor:
        return functools.reduce(lambda outer, own: outer[..., None] * own, map(Axis.weights, self.axes))

    def along_axes(self, positions: Tensor) -> Tensor:
        """Positions as the axes' own coordinates."""
        return positions

    def nearest(self, positions: Tensor) -> Tensor:
        return self._rounded(positions, (0.0,) * self.ndim)

    def among(self, positions: Tensor) -> list[Tensor]:
        shifts = itertools.product((-0.499, 0.499), repeat=self.ndim)
        return [self._rounded(positions, shift) for shift in shifts]

    def _rounded(self, positions: Tensor, shifts: tuple[float, ...]) -> Tensor:
        flat = torch.zeros(positions.shape[:-1], dtype=torch.long, device=positions.device)
        for axis, own, shift in zip(self.axes, self.along_axes(positions).unbind(-1), shifts, strict=True):
            flat = flat * axis.size + nearest(axis, own, shift)
        return flat

    def corners(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        return stencils.corners(self.axes, self.along_axes(positions))

    def weights_of(self, subscripts: Subscripts) -> Tensor:
        weights = torch.ones((), dtype=torch.float64)
        for axis, picked in itertools.zip_longest(self.axes, subscripts, fillvalue=slice(None)):
            if isinstance(axis, Axis) and isinstance(picked, slice):
                weights = weights[..., None] * axis.weights()[picked]
        return weights

    def derivative(self, x: Tensor, known: Tensor, direction: int) -> tuple[Tensor, Tensor]:
        return stencils.derivative(x, known, direction + 1, self.axes[direction], 1)

    def laplacian(self, x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        terms = [stencils.derivative(x, known, dim, axis, 2) for dim, axis in enumerate(self.axes, 1)]
        return torch.stack([term for term, _ in terms]).sum(0), torch.stack([ok for _, ok in terms]).all(0)

    def outflow(self, x: Tensor, known: Tensor, direction: int) -> tuple[Tensor, Tensor]:
        return self.derivative(x, known, direction)

    @property
    def placed(self) -> bool:
        """False where each case brings its own points."""
        return True

    def walls(self) -> Tensor:
        """Whether each point of a flattened field is on the boundary."""
        inside = torch.zeros(self.shape, dtype=torch.bool)
        inside[tuple(slice(None) if axis.periodic else slice(1, -1) for axis in self.axes)] = True
        return ~inside.flatten()

    def around(self, other: "Grid") -> Tensor:
        """For each point of another grid, the numbers of the points that it lies among: (corner, *shape)."""
        return torch.stack(self.among(other.points()))

    def place_of(self, given: Tensor) -> Tensor | None:
        return None

    def shares(self, place: Tensor | None, device: torch.device) -> Tensor | None:
        if not any(axis.places or axis.latitudes for axis in self.axes):
            return None
        return self.constant(
            "shares", device, lambda: (self.weights() / self.weights().mean()).float()[None, ..., None]
        )

    def sensor_shares(self, device: torch.device) -> Tensor | None:
        """How likely a random sensor is at each point. A box was refined where its fields need readings."""
        return None

    def joined(self, x: Tensor) -> Tensor:
        """Fields (..., *grid, channel) with one value for the points that coincide. If none do, x itself."""
        return x

    def pooled(self, statistic: Tensor) -> Tensor:
        return statistic

    def basis(self) -> "Basis":
        from hsidsl.runtime.domains.basis import Basis

        return Basis(self)

    def local_basis(self, modes: int | None = None, sines: bool = False) -> "Basis":
        """For a network's filters and for local averages, which follow the cells and not the lengths."""
        from hsidsl.runtime.domains.basis import Basis

        return Basis(self.declared, modes, sines)

    def wall_basis(self) -> "Basis | None":
        """Of the functions that vanish on its walls, if it has any."""
        from hsidsl.runtime.domains.basis import Basis

        return None if all(axis.periodic for axis in self.axes) else Basis(self, sines=True)

    def place_channels(self) -> Tensor:
        """Two channels for each axis that tell a network where a point is, without a seam on a circle."""
        counted = torch.meshgrid(*(a.plain.coordinates() / a.length for a in self.axes), indexing="ij")
        channels = []
        for axis, share, own in zip(self.axes, counted, self.points().unbind(-1), strict=True):
            angle = (2 if axis.periodic else 1) * math.pi * share
            channels += [angle.cos() if axis.periodic else 2 * (own / axis.length) - 1, angle.sin()]
        return torch.stack(channels, -1).float()

    def filtered_up_to(self, denoising: bool) -> int:
        """Points. A network's levels that have no more are filtered in `local_basis` too."""
        return {1: 64, 2: 128, 3: 512}[self.ndim]

    @property
    def framing(self) -> list[int]:
        """The zeros that a convolution adds on each axis, after `framed` and the wrapping of circles."""
        return [int(not axis.periodic) for axis in self.axes]

    def framed(self, x: Tensor) -> Tensor:
        """With whatever else lies one point past its ends."""
        return x

    def enlarged(self, x: Tensor) -> Tensor:
        """From a coarser (batch, channel, *grid), smoothly."""
        return torch.nn.functional.interpolate(
            x, self.shape, mode=("linear", "bilinear", "trilinear")[self.ndim - 1]
        )

    def noise(self, covariance: Covariance, device: torch.device | str = "cpu") -> Noise:
        return series_noise(covariance, self.axes, device)

    def differences(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [differences(x, dim, axis) for dim, axis in enumerate(self.axes, 1)]

    @property
    def fine_count(self) -> int:
        """Of the `fine_differences`."""
        return 2 * sum(size > 1 for size in self.shape)

    def fine_differences(self, x: Tensor, unit: Tensor) -> list[Tensor]:
        """First and second differences between neighbours, in this unit."""
        found = []
        for dim, axis in enumerate(self.axes, 1):
            if axis.size > 1:
                ahead = x.diff(dim=dim, append=x.narrow(dim, 0 if axis.periodic else -1, 1)) / unit
                found += [ahead, (ahead - ahead.roll(1, dim)) / 2]
        return found

    def steps(self, x: Tensor) -> list[Tensor]:
        """For each axis of fields (..., *grid, channel), the sizes of the steps between neighbours."""
        return [
            x.diff(dim=dim, append=x.narrow(dim, 0, 1) if axis.periodic else None)
            .abs()
            .flatten(-1 - self.ndim, -2)
            for dim, axis in enumerate(self.axes, -1 - self.ndim)
        ]

    def faces(self) -> list[float]:
        """The area across which each of those steps is taken."""
        return [self.volume / axis.length * axis.size / self.size for axis in self.axes]

    def move(self, x: Tensor, other: "Grid") -> Tensor:
        return resample_axes(x, self.axes, other.axes)

    def beyond(self, x: Tensor, coarse: "Grid") -> Tensor:
        """The part of x that its values at the coarse points do not give."""
        return x - coarse.move(self.move(x, coarse), self)

    def finer_detail(self, x: Tensor, fine: "Grid", random: Draws) -> Tensor | float:
        """It has the energy of the last quarter of x's own modes."""
        from hsidsl.runtime.domains.basis import basis_of, power_spectrum

        last, points = torch.zeros(self.shape, dtype=torch.bool), tuple(range(1, x.ndim - 1))
        for dim, k in enumerate(basis_of(self).components):
            if fine.shape[dim] > self.shape[dim]:
                last |= (k > 0.75 * k.max()).view(-1, *[1] * (self.ndim - dim - 1))
        if not last.any():
            return 0.0
        energy = power_spectrum(x, self)[:, last.to(x.device)].sum(1).view(len(x), *[1] * self.ndim, -1)
        noise = fine.beyond(random.normal(*fine.shape, x.shape[-1]), self)
        shares = fine.shares(None, x.device)
        noise = noise - weighed(noise, shares).mean(points, keepdim=True)  # Detail changes no total.
        return noise * (energy / weighed(noise.square(), shares).mean(points, keepdim=True)).sqrt()

    def filled(self, x: Tensor) -> Tensor:
        from hsidsl.runtime.domains.spreading import Spreading

        return torch.where(x.isnan(), Spreading(self, 1).to(x.device)(x)[0][..., 0], x)

    def stationary(self) -> Stationary:
        return Stationary(self.axes)

    def taper(self) -> Taper:
        return AxesTaper(self.axes)

    def refuse_outside(self, positions: Tensor) -> None:
        sides = [axis.length for axis in self.axes]
        for position in positions.tolist():
            inside = all(-1e-9 <= x / side <= 1 + 1e-9 for x, side in zip(position, sides, strict=False))
            if len(position) != self.ndim or not inside:
                region = " × ".join(f"[0, {side:g}]" for side in sides)
                raise UserError(f"{spelled(position)} is outside the space {region}: give coordinates")
        self.refuse_unknown(positions)

    def refuse_unknown(self, positions: Tensor) -> None:
        for axis, own in zip(self.axes, positions.unbind(-1), strict=False):
            if axis.places and (outside := axis.outside(own)).any():
                raise UserError(f"{positions[outside][0].tolist()} lies in a jump of the data's coordinates")

    def nearest_in(self, place: Tensor, positions: Tensor) -> Tensor:
        return self.nearest(positions).expand(len(place), -1)


# A vector is a field on one point, with a channel for each entry, so the models need no case for it.
NO_SPACE = Grid((Axis(1, points="none"),))
