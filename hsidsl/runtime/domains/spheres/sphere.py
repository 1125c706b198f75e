"""A latitude-longitude grid as a `Domain`. Fields on it are (batch, latitude, longitude, channel).

Positions are [latitude, longitude] in degrees. Derivatives are northwards and eastwards, per unit of length.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.domains.basis import Basis
from hsidsl.runtime.domains.domain import Covariance, Located, Noise, Subscripts, Taper
from hsidsl.runtime.domains.grid import Grid
from hsidsl.runtime.domains.resampling import differences
from hsidsl.runtime.domains.spheres import latitudes
from hsidsl.runtime.domains.spheres.calculus import Calculus, metric
from hsidsl.runtime.domains.spheres.harmonics import Harmonics, HeatTaper
from hsidsl.runtime.domains.spheres.noise import SphereNoise
from hsidsl.runtime.domains.spheres.stationary import LARGEST_TABLE, ZonallyStationary
from hsidsl.runtime.domains.stationary import Stationary
from hsidsl.runtime.errors import UserError


@dataclass(frozen=True)
class Sphere(Grid):
    """Its first axis is a meridian, which knows its latitudes. It may be a band, or have a jump."""

    radius: float
    first: float = 0.0  # the longitude of the first column
    least: float = 0.0  # of the file's longitudes, which are within 360 of it
    eastward: bool = True

    roles = ("latitude", "longitude")

    @property
    def declared(self) -> "Sphere":
        return sphere(self.shape[0], self.shape[1], self.radius)

    def located(self, coordinates: Sequence[Located | None]) -> "Sphere":
        (north, east), own = coordinates, self.declared
        if north:
            axis = latitudes.meridian(latitudes.checked_latitudes(north), self.radius)
            own = replace(own, axes=(axis, latitudes.parallel(self.shape[1], axis, self.radius)))
        if east:
            first, second = latitudes.checked_longitudes(east, self.shape[0])[:2].tolist()
            own = replace(own, first=first, least=float(east.values.min()), eastward=second > first)
        return own

    def assumed(self, coordinates: Sequence[Located | None]) -> list[str]:
        first, last = self.latitudes()[[0, -1]].tolist()
        usual = {"latitudes": f"from {first:.4g} to {last:.4g}", "longitudes": "eastwards from 0"}
        return [
            f"the data give no {name}, so they are taken to run {way}"
            for (name, way), given in zip(usual.items(), coordinates, strict=True)
            if not given
        ]

    def settings(self) -> dict[str, Any]:
        return {"sphere": {"shape": list(self.shape), "radius": self.radius}}

    # Where its points are

    def latitudes(self) -> Tensor:
        return self.axes[0].latitude(self.axes[0].coordinates())

    def points(self) -> Tensor:
        turned = self._signs[1] * torch.arange(self.shape[1], dtype=torch.float64) * 360 / self.shape[1]
        longitudes = self.least + (self.first + turned - self.least + 1e-4) % 360 - 1e-4
        return torch.stack(torch.meshgrid(self.latitudes(), longitudes, indexing="ij"), -1)

    def along_axes(self, positions: Tensor) -> Tensor:
        (north, east), (latitude, longitude) = self.axes, positions.unbind(-1)
        first, last = self._walls
        turned = self._signs[1] * (longitude - self.first) / 360 % 1
        return torch.stack([(latitude - first) / (last - first) * north.length, turned * east.length], -1)

    def refuse_outside(self, positions: Tensor) -> None:
        if positions.shape[-1] != 2:
            raise UserError(f"{positions[0].tolist()} is no position: give [latitude, longitude] in degrees")
        self.refuse_unknown(positions)

    def refuse_unknown(self, positions: Tensor) -> None:
        if (outside := self.axes[0].outside(self.along_axes(positions)[:, 0])).any():
            ends = self.axes[0].latitude(torch.stack(self.axes[0].edges(), 1)).tolist()
            cuts = [-1, *self.axes[0].holes().nonzero()[:, 0].tolist(), len(ends) - 1]
            bands = [
                f"{ends[a + 1][0]:.4g} to {ends[b][1]:.4g}" for a, b in zip(cuts, cuts[1:], strict=False)
            ]
            raise UserError(
                f"{positions[outside][0].tolist()} is outside the data's latitudes, {' and '.join(bands)}: "
                "give [latitude, longitude] in degrees"
            )

    def weights_of(self, subscripts: Subscripts) -> Tensor:
        rows, columns = (*subscripts, slice(None))[:2]
        if isinstance(rows, slice) and isinstance(columns, slice):
            return self.weights()[rows, columns]
        if isinstance(rows, slice):
            return self.axes[0].widths()[rows]
        circle = self._radii()[rows] * 2 * math.pi / self.shape[1] + 1e-20  # A pole's row has a mean too.
        return (
            circle.expand(self.shape[1])[columns] if isinstance(columns, slice) else torch.ones_like(circle)
        )

    def walls(self) -> Tensor:
        rows, north = torch.zeros(self.shape[0], dtype=torch.bool), self.axes[0]
        rows[[0, -1]] = torch.tensor([abs(wall) != 90 for wall in self._walls])
        rows |= functional.pad(north.holes(), (1, 0)) | functional.pad(north.holes(), (0, 1))
        return rows.repeat_interleave(self.shape[1])

    def place_channels(self) -> Tensor:
        """The point in three dimensions, and its distance from the axis."""
        latitude, longitude = self.points().deg2rad().unbind(-1)
        sine, (low, high) = latitude.sin(), sorted(math.sin(math.radians(wall)) for wall in self._walls)
        radius = latitude.cos()
        parts = [
            (2 * sine - low - high) / (high - low),
            radius,
            radius * longitude.cos(),
            radius * longitude.sin(),
        ]
        return torch.stack(parts, -1).float()

    def sensor_shares(self, device: torch.device) -> Tensor | None:
        return self.shares(None, device)

    def joined(self, x: Tensor) -> Tensor:
        """A row on a pole is one point."""
        if not self._has_pole:
            return x
        on_pole = self.constant("on pole", x.device, lambda: self._radii()[:, None, None] == 0)
        return torch.where(on_pole, x.mean(-2, keepdim=True), x)

    # Calculus

    def derivative(self, x: Tensor, known: Tensor, direction: int) -> tuple[Tensor, Tensor]:
        calculus = self._calculus(x)
        return calculus.eastward(x, known) if direction else calculus.northward(x, known)

    def laplacian(self, x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        return self._calculus(x).laplacian(x, known)

    def outflow(self, x: Tensor, known: Tensor, direction: int) -> tuple[Tensor, Tensor]:
        return self._calculus(x).outflow(x, known, direction)

    def differences(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Eastwards they span more columns towards the poles, so as to keep their length on the ground."""
        neighbours = self.constant("neighbours", x.device, self._neighbours)
        scale = self.constant("scale", x.device, lambda: self._strides()[1].float()[..., None])
        west, east = x.flatten(1, 2).index_select(1, neighbours).unflatten(1, (2, *self.shape)).unbind(1)
        return [
            differences(x, 1, self.axes[0]),
            ((east - west) / 2 * scale, (east - 2 * x + west) * scale**2),
        ]

    # What a model works with

    def basis(self) -> Basis:
        return self.local_basis()

    def local_basis(self, modes: int | None = None, sines: bool = False) -> Harmonics:
        return Harmonics(self.axes[0], self.axes[1], self.radius, modes)

    def wall_basis(self) -> None:
        return None

    def noise(self, covariance: Covariance, device: torch.device | str = "cpu") -> Noise:
        return SphereNoise(covariance, self.axes, self.radius, device)

    def fingerprint(self, covariance: Covariance) -> Tensor:
        """A coarse sphere tells as much, and a fine one's noise takes long to set up."""
        return covariance.on(sphere(8, 16, self.radius)).eigenvalues

    def stationary(self) -> Stationary:
        """On a very fine grid kriging goes by indices, and leaves more to the network near the poles."""
        if self.size * self.shape[0] > LARGEST_TABLE:
            return super().stationary()
        return ZonallyStationary(self.axes[0], self.axes[1], self.local_basis())

    def taper(self) -> Taper:
        return HeatTaper(self.local_basis(), self.axes, self.radius)

    def filtered_up_to(self, denoising: bool) -> int:
        """A stencil narrows towards the poles, and a filter of harmonics does not. A denoiser has its own."""
        return super().filtered_up_to(denoising) if denoising else 2048

    @property
    def framing(self) -> list[int]:
        return [0, 0]

    def framed(self, x: Tensor) -> Tensor:
        """Past a pole lies the same row, on the far side."""
        rows = [
            row.roll(self.shape[1] // 2, 2) if abs(wall) == 90 else torch.zeros_like(row)
            for row, wall in zip((x[:, :1], x[:, -1:]), self._walls, strict=True)
        ]
        return torch.cat([rows[0], x, rows[1]], 1)

    def enlarged(self, x: Tensor) -> Tensor:
        rows, columns = self.shape
        x = functional.interpolate(torch.cat([x, x], -1), (rows, 2 * columns), mode="bilinear")
        return x.narrow(-1, columns // 2, columns).roll(columns // 2, -1)

    @property
    def _walls(self) -> tuple[float, float]:
        assert self.axes[0].latitudes
        return self.axes[0].latitudes

    @functools.cached_property
    def _has_pole(self) -> bool:
        return not self._radii().all()

    @property
    def _signs(self) -> tuple[int, int]:
        """Whether the axes run north and east."""
        return 1 if self._walls[1] > self._walls[0] else -1, 1 if self.eastward else -1

    def _radii(self) -> Tensor:
        """Of the rows' circles."""
        degrees = self.latitudes()
        return self.radius * degrees.deg2rad().cos() * (degrees.abs() < 90 - 1e-9)

    def _calculus(self, like: Tensor) -> Calculus:
        rows = self.constant("metric", like.device, lambda: metric(self._radii(), self.latitudes()))
        return Calculus(self.axes, self._signs, *rows.to(like.dtype))

    def _strides(self) -> tuple[Tensor, Tensor]:
        """For each row, the columns that span about one of the widest row's, and a factor for the rest."""
        radii = self._radii()[:, None]
        exact = radii.max() / radii
        whole = exact.round().clamp_max(max(self.shape[1] // 4, 1))
        return whole.long(), (exact / whole).clamp_max(1.5)

    def _neighbours(self) -> Tensor:
        """Each point's to the west, and then each point's to the east, at those strides."""
        points, strides = torch.arange(self.size).view(self.shape), self._strides()[0]
        columns = [(points[:1] + side * strides) % self.shape[1] for side in (-1, 1)]
        return torch.stack([points[:, :1] + own for own in columns]).flatten()


def sphere(rows: int, columns: int, radius: float = 1.0) -> Sphere:
    """As a spec declares it. The data may place its rows and columns otherwise."""
    north = latitudes.meridian(latitudes.usual_latitudes(rows), radius)
    return Sphere((north, latitudes.parallel(columns, north, radius)), radius)
