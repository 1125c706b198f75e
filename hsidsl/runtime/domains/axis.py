"""One side of a grid: where its points lie, and how much of the side each one stands for."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

HOLE = 2.5  # times the gaps on both sides of it. Nothing is known in such a gap, so it has no weight
ROUNDED = 0.05  # of a cell. Files round their coordinates, and any real stretching soon adds up to more


@dataclass(frozen=True)
class Axis:
    """One side of the domain. `points` places the values: at both ends, at cell centres, or at i/n.

    `none` marks the one point that stands in where there is no space, and `listed` the points of a mesh.
    The last two fields come from the data's coordinates.
    """

    size: int
    basis: Literal["neumann", "dirichlet", "fourier"] = "neumann"
    points: Literal["nodes", "centres", "left", "none", "listed"] = "nodes"
    length: float = 1.0
    places: tuple[float, ...] | None = None  # rising within [0, length], if they are not evenly spaced
    latitudes: tuple[float, float] | None = None  # in degrees at 0 and at `length`, on a globe

    @property
    def periodic(self) -> bool:
        return self.basis == "fourier"

    @property
    def cells(self) -> int:
        assert self.points != "listed", "the points of a mesh are not evenly spaced"
        return max(self.size - 1, 1) if self.points == "nodes" and not self.periodic else self.size

    @property
    def spacing(self) -> float:
        """On average."""
        return self.length / self.cells

    @property
    def plain(self) -> "Axis":
        """As a spec declares it."""
        return replace(self, places=None, latitudes=None)

    @property
    def slides(self) -> bool:
        """Whether a shift by some points is a symmetry."""
        return self.periodic and not self.places

    @property
    def mirrors(self) -> bool:
        """Whether reversing the points is a symmetry."""
        if self.latitudes and abs(sum(self.latitudes)) > np.ptp(self.latitudes) / self.size:
            return False
        return not self.places or bool(torch.allclose(self.gaps(), self.gaps().flip(0), rtol=ROUNDED))

    def coordinates(self) -> Tensor:
        if self.places:
            return torch.tensor(self.places, dtype=torch.float64)
        offset = 0.5 if self.points == "centres" else 0.0
        return (torch.arange(self.size, dtype=torch.float64) + offset) * self.spacing

    def gaps(self) -> Tensor:
        """From each point to the next, which on a circle the last one has too."""
        own = self.coordinates()
        return own.diff(append=own[:1] + self.length if self.periodic else None)

    def holes(self) -> Tensor:
        """Which of the gaps are jumps from one stretch of points to another."""
        gaps = self.gaps()
        padded = torch.nn.functional.pad(gaps, (1, 1))
        beside = padded[:-2].maximum(padded[2:])
        return (gaps > HOLE * beside) & (padded[:-2].minimum(padded[2:]) > 0)

    def edges(self) -> tuple[Tensor, Tensor]:
        """Of each point's cell. One beside a hole reaches as far into it as it does the other way."""
        own, half, holes = self.coordinates(), self.gaps() / 2, self.holes()
        ahead, behind = half.roll(1).where(holes, half), half.roll(-1).where(holes, half)
        if self.periodic:
            return own - behind.roll(1), own + ahead
        walls = own.new_tensor([0, self.length])
        return torch.cat([walls[:1], own[1:] - behind]), torch.cat([own[:-1] + ahead, walls[1:]])

    def widths(self) -> Tensor:
        """The length that is nearer to each point than to any other."""
        if self.places:
            lower, upper = self.edges()
            return upper - lower
        widths = torch.full((self.size,), self.spacing, dtype=torch.float64)
        if not self.periodic and self.points != "centres" and self.size > 1:
            widths[0] /= 2
            widths[-1] += self.length - widths.sum()
        return widths

    def weights(self) -> Tensor:
        """The widths, or on a globe the zones' areas, scaled so that the whole side has its length."""
        if not self.latitudes:
            return self.widths()
        if (gaussian := _gaussian_weights(self)) is not None:
            return gaussian * self.length / 2
        ends = torch.tensor([0, self.length], dtype=torch.float64)
        lower, upper, walls = (self.latitude(x).deg2rad().sin() for x in (*self.edges(), ends))
        return (upper - lower) / walls.diff() * self.length

    def latitude(self, coordinates: Tensor) -> Tensor:
        assert self.latitudes
        first, last = self.latitudes
        return first + (last - first) * coordinates / self.length

    def index_of(self, coordinates: Tensor) -> Tensor:
        """With a fraction between two points, and beyond the ends."""
        own = self.coordinates().to(coordinates.device)
        if not self.places:
            return (coordinates - own[0]) / self.spacing
        if self.periodic:
            coordinates = own[0] + (coordinates - own[0]) % self.length
        gaps = self.gaps().to(coordinates.device)
        below = (torch.searchsorted(own, coordinates.contiguous(), right=True) - 1).clamp(0, len(gaps) - 1)
        return below + (coordinates - own[below]) / gaps[below]

    def outside(self, coordinates: Tensor) -> Tensor:
        """Whether each is beyond a wall, or deep in a hole."""
        if self.periodic:
            return torch.zeros_like(coordinates, dtype=torch.bool)
        own = nearest(self, coordinates)
        beyond = (coordinates / self.length - 0.5).abs() > 0.5 + 1e-7
        between = self.index_of(coordinates).floor().long().clamp(0, self.size - 2)
        if not self.places:
            return beyond
        return beyond | self.holes()[between] & (
            (coordinates - self.coordinates()[own]).abs() > self.widths()[own]
        )

    def resized(self, size: int) -> "Axis":
        """At another resolution, and stretched alike."""
        even = replace(self, size=size, places=None)
        if size == self.size or not self.places:
            return self if size == self.size else even
        from scipy.interpolate import CubicSpline, PchipInterpolator

        counted = replace(self, places=None).coordinates().tolist()
        knots = {0.0: 0.0, self.length: self.length} if self.points != "nodes" or self.periodic else {}
        knots |= dict(zip(counted, self.places, strict=True))
        lower, upper = self.edges()
        for hole in self.holes().nonzero()[:, 0].tolist():
            middle = counted[hole] + self.spacing / 2
            knots[middle + 1e-7 * self.spacing] = float(upper[hole])
            knots[middle + 2e-7 * self.spacing] = float(lower[hole + 1])
        table, wanted = np.array(sorted(knots.items())).T, even.coordinates().numpy()
        places = CubicSpline(*table)(wanted).clip(0, self.length)
        if self.holes().any() or (np.diff(places) <= 0).any():
            places = PchipInterpolator(*table)(wanted)
        return even.through(places) if size > 1 else even

    def through(self, places: np.ndarray, tolerance: float = 1e-4) -> "Axis":
        """With its points at these places, unless they are all within so much of a cell of even ones."""
        even = replace(self, places=None)
        apart = abs(places - even.coordinates().numpy()).max()
        return even if apart <= tolerance * self.spacing else replace(self, places=tuple(places.tolist()))

    def stretched(self, values: np.ndarray, period: float | None = None) -> "Axis":
        """With its points spaced as a file's values are, which run one way. `period` is in their units."""
        along = abs(values - values[0]).astype(float)
        if self.size < 3 or abs(along / along[-1] * (self.size - 1) - np.arange(self.size)).max() <= ROUNDED:
            return self
        first, last = along[1], along[-1] - along[-2]
        before, after = {"nodes": (0, 0), "centres": (first / 2, last / 2)}.get(self.points, (0, last))
        if self.periodic:
            before, after = 0, period - along[-1] if period and period > along[-1] else (first + last) / 2
        return self.through((before + along) / (before + along[-1] + after) * self.length)


def nearest(axis: Axis, coordinates: Tensor, shift: float = 0.0) -> Tensor:
    """After a `shift` by that share of a cell."""
    index = (axis.index_of(coordinates) + shift).round().long()
    return index % axis.size if axis.periodic else index.clamp(0, axis.size - 1)


@functools.lru_cache(maxsize=16)
def _gaussian_weights(axis: Axis) -> Tensor | None:
    """A spectral model's latitudes have weights of their own, and it keeps its totals in those."""
    if not (axis.places and axis.latitudes and np.ptp(axis.latitudes) == 180):
        return None
    from scipy.special import roots_legendre

    sines, weights = roots_legendre(axis.size)
    own = np.sort(axis.latitude(axis.coordinates()).numpy())
    apart = abs(own - np.degrees(np.arcsin(sines))).max() * axis.size / 180
    return torch.from_numpy(weights) if apart < ROUNDED / 2 else None
