"""A mesh or a cloud of points as a `Domain`. Fields on it are tensors of shape (batch, point, channel)."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import PlainSerializer, PlainValidator
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.basis import Basis
from hsidsl.runtime.domains.domain import Covariance, Noise, Subscripts, Taper, spelled
from hsidsl.runtime.domains.grid import Grid
from hsidsl.runtime.domains.meshes import stencils
from hsidsl.runtime.domains.meshes.geometry import Geometry
from hsidsl.runtime.domains.meshes.modes import Cosines, MeshBasis
from hsidsl.runtime.domains.meshes.noise import MeshNoise
from hsidsl.runtime.domains.tapers import PointsTaper
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import Draws

SMOOTH_MODES = {True: 128, False: 32}  # by whether all cases share the mesh, and so the work on its basis
LENGTHS = ["size as a length", "thickness", *(f"{end} {x}" for x in "xyz" for end in ("least", "greatest"))]
MARGIN, LEAST_MARGIN = 0.15, 0.02  # on those, as shares of their range in training and of the box's side
CROWDED = 0.25  # of a side, if half of the points lie within that
COARSEST = 0.7  # times the fewest points in training. With fewer, a network's integrals are too rough
OUTSIDE = 0.5  # cells' widths. Nearer than this, a position may be on a boundary that the cells cut off

StoredGeometry = Annotated[Geometry, PlainValidator(Geometry.from_text), PlainSerializer(Geometry.to_text)]


@dataclass(frozen=True)
class Mesh(Grid):
    """Its arrays have one axis of space, which lists the points.

    Where each case has its own mesh, training has no `geometry`. A shorter case then repeats some of its
    points, and a batch's inputs end in the channels of `described`. In use, the model is put `on` one mesh.
    """

    dimension: int
    keys: tuple[str | None, str | None]  # of the points and the cells, in files of arrays
    lower: tuple[float, ...] = ()  # the box around the training meshes
    sides: tuple[float, ...] = ()
    foci: tuple[tuple[float, float], ...] = ()  # where its points crowd, as `Cosines` takes them
    trained: int = 0  # the points of a training case
    shared: bool = True
    centred: bool = False  # its points are the centres of the cells
    # The least and the greatest of the training meshes' measures.
    limits: tuple[tuple[float, float], ...] = ()
    coarseness: tuple[float, float] = (0.0, 0.0)  # likewise
    makes: tuple[str, ...] = ()  # that several training meshes have
    alike: float = 0.0  # the share of the training meshes that have one of those
    geometry: StoredGeometry | None = None

    regular = False

    def fitted(self, meshes: Sequence[Geometry], size: int) -> "Mesh":
        """To the different meshes of the training data, whose arrays have `size` points."""
        lower = np.min([one.points.min(0) for one in meshes], 0)
        sides = np.max([one.points.max(0) for one in meshes], 0) - lower
        own = replace(
            self, lower=(*lower.tolist(),), sides=(*sides.tolist(),), trained=size, shared=len(meshes) == 1
        )
        some = np.concatenate([one.points for one in meshes[:: -(-len(meshes) // 16)]])
        low, middle, high = np.quantile((some - lower) / sides.max(), [0.25, 0.5, 0.75], axis=0)
        widths = (high - low) / 2 * (high - low < CROWDED * sides / sides.max())
        own = replace(own, foci=tuple(zip(middle.tolist(), widths.tolist(), strict=True)))
        measures = np.array([own.measures(one) for one in meshes])
        own = replace(own, limits=tuple(zip(measures.min(0).tolist(), measures.max(0).tolist(), strict=True)))
        spacings, makes = [one.coarseness for one in meshes], Counter(one.make for one in meshes)
        common = tuple(make for make, count in makes.items() if count > 1)
        alike = sum(makes[make] for make in common) / len(meshes)
        own = replace(own, coarseness=(min(spacings), max(spacings)), makes=common, alike=alike)
        return own.on(meshes[0]) if own.shared else own.padded(size)

    def on(self, geometry: Geometry) -> "Mesh":
        return replace(self.padded(len(geometry)), geometry=geometry)

    def padded(self, size: int) -> "Mesh":
        """For cases that each have their own points, up to this many."""
        return replace(self, axes=(Axis(size, points="listed", length=max(self.sides)),), geometry=None)

    def resized(self, shape: Sequence[int]) -> "Mesh":
        return self if tuple(shape) == self.shape else self.padded(shape[0])

    @property
    def axis_name(self) -> str:
        return "cell" if self.centred else "point"

    def settings(self) -> dict[str, Any]:
        return {"mesh": {"dimension": self.dimension, "points": self.keys[0], "cells": self.keys[1]}}

    # What a model is told of the geometry

    @property
    def channels(self) -> int:
        """Of `described`."""
        return 3 + 2 * self.dimension + 3 * (self.dimension == 3)

    def described(self, geometry: Geometry, size: int | None = None) -> Tensor:
        """(point, channel): each point's share of the region, whose mean is 1, its place in the box, and its
        relation to the boundary and the surface. No channel but the first changes with refinement."""
        length = max(self.sides)
        offsets = self.offsets(torch.from_numpy(geometry.points)).numpy()
        tau, slope = geometry.walls[:, :1].clip(0) / length**2, geometry.walls[:, 1:] / length
        steep = np.linalg.norm(slope, axis=1, keepdims=True)
        parts = [offsets, tau, slope, np.sqrt(steep**2 + 2 * tau) - steep]  # The last is Spalding's distance.
        if self.dimension == 3:  # The part of the way to the centre that is normal needs no orientation.
            away = (offsets - np.average(offsets, 0, geometry.weights))[..., None]
            parts.append((away - geometry.tangents @ (geometry.tangents.swapaxes(1, 2) @ away))[..., 0])
        points = repeated(geometry, size or len(geometry))
        shares = (geometry.weights / np.bincount(points))[points]
        return torch.from_numpy(np.c_[shares / shares.mean(), np.concatenate(parts, 1)[points]]).float()

    def measures(self, geometry: Geometry) -> list[float]:
        """The dimension of its cells, its number of points, and then the lengths that `LENGTHS` names."""
        weights, points = geometry.weights, geometry.points
        return [
            geometry.rank if len(geometry.nodes.cells) else 0,
            len(geometry),
            weights.sum() ** (1 / geometry.rank),
            math.sqrt(8 * np.average(geometry.walls[:, 0].clip(0), weights=weights)),  # a disc's radius
            *np.stack([points.min(0), points.max(0)], 1).ravel().tolist(),
        ]

    def strangeness(self, geometry: Geometry) -> str | None:
        """Why a model that was trained on this domain cannot answer on that mesh."""
        (rank, count, *lengths), (ranks, counts, *limits) = self.measures(geometry), self.limits
        if rank != ranks[0]:
            own, trained = (f"cells of {n:g} dimensions" if n else "no cells" for n in (rank, ranks[0]))
            return f"it has {own}, and training had {trained}"
        if count < COARSEST * counts[0]:
            return f"it has {count:,} points, and the coarsest mesh in training had {counts[0]:,.0f}"
        for name, value, (low, high) in zip(LENGTHS, lengths, limits, strict=False):
            margin = MARGIN * (high - low) + (LEAST_MARGIN if rank else 3 * LEAST_MARGIN) * max(self.sides)
            if not low - margin <= value <= high + margin:
                span = " to ".join(dict.fromkeys(f"{end:.4g}" for end in (low, high)))
                return f"its {name} is {value:.4g}, and training had {span}"
        return None

    @property
    def placed(self) -> bool:
        return self.geometry is not None

    def place_of(self, given: Tensor) -> Tensor | None:
        return None if self.geometry else given[..., -self.channels :]

    def shares(self, place: Tensor | None, device: torch.device) -> Tensor | None:
        return description(self, device)[..., :1] if place is None or self.geometry else place[..., :1]

    def pooled(self, statistic: Tensor) -> Tensor:
        return statistic if self.shared else statistic.mean(-2, keepdim=True).expand_as(statistic)

    def place_channels(self) -> Tensor:
        return description(self, torch.device("cpu"))[0, :, 1:]

    def basis(self) -> Basis:
        cosines = self.cosines(min(SMOOTH_MODES[self.shared], self.trained // 2, self.size - 1))
        if self.geometry is None:
            return MeshBasis(cosines, self.axes[0], self.shared, None)
        order = torch.from_numpy(self.geometry.order)
        return MeshBasis(
            cosines, self.axes[0], self.shared, functional.pad(self._offsets[:, order], (1, 0)), order
        )

    def offsets(self, positions: Tensor) -> Tensor:
        """From the box's lower corner, in lengths of its longest side."""
        return (positions - positions.new_tensor(self.lower)) / max(self.sides)

    def cosines(self, count: int) -> Cosines:
        return Cosines([side / max(self.sides) for side in self.sides], self.foci, count)

    def noise(self, covariance: Covariance, device: torch.device | str = "cpu") -> Noise:
        if self.geometry is None:
            return MeshNoise(covariance, self.dimension, None, None, device)
        places = torch.from_numpy(self.geometry.order.argsort())
        return MeshNoise(covariance, self.dimension, self._offsets, places, device)

    # One mesh's own points

    @property
    def own(self) -> Geometry:
        assert self.geometry is not None, "each case has its own mesh"
        return self.geometry

    @property
    def volume(self) -> float:
        return float(self.own.weights.sum())

    def points(self) -> Tensor:
        return torch.from_numpy(self.own.points)

    def weights(self) -> Tensor:
        return torch.from_numpy(self.own.weights)

    def weights_of(self, subscripts: Subscripts) -> Tensor:
        if stray := [n for n in subscripts if isinstance(n, int) and not -self.size <= n < self.size]:
            raise UserError(f"it asks for point {stray[0]}, counted from 0, of a mesh that has {self.size:,}")
        return self.weights()[subscripts]

    def nearest(self, positions: Tensor) -> Tensor:
        return torch.as_tensor(self.own.tree.query(positions.numpy(force=True))[1]).to(positions.device)

    def corners(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """A position outside the mesh has no share in any point, and so no value."""
        points, shares, outside = stencils.corners(self.own, positions.numpy(force=True))
        if self.shared and (outside > OUTSIDE).any():
            raise UserError(f"{spelled(positions[outside.argmax()].tolist())} is outside the mesh")
        return torch.from_numpy(points), torch.from_numpy(shares * (outside <= OUTSIDE)[:, None])

    def derivative(self, x: Tensor, known: Tensor, direction: int) -> tuple[Tensor, Tensor]:
        neighbours, weights, _ = _derivatives(self.own, x.device)
        around, own = x[:, neighbours] - x[:, :, None], weights[..., direction, None]
        return (around * own.to(x.dtype)).sum(2), known[:, neighbours].all(2)

    def laplacian(self, x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        return self.derivative(x, known, self.dimension)

    def differences(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each direction gets an equal share of the Laplacian."""
        neighbours, _, weights = _derivatives(self.own, x.device)
        around = (x[:, neighbours] - x[:, :, None]).movedim(0, 2).flatten(2)
        *slopes, bend = (weights.to(x.dtype) @ around).unflatten(2, (len(x), -1)).permute(1, 2, 0, 3)
        return [(slope, bend / self.dimension) for slope in slopes]

    def move(self, x: Tensor, other: Grid) -> Tensor:
        """Exact for a quadratic. Points that both meshes have keep their values."""
        if other == self:
            return x[:, : self.size]
        points, shares = (part.to(x.device) for part in _between(self.own, other))
        neighbours, weights, _ = _derivatives(self.own, x.device)
        around = (x[:, neighbours] - x[:, : self.size, None]).nan_to_num()
        slopes = weights[..., :-1].mT.to(x.dtype) @ around
        corners = self.points().to(x.device)[points]
        ways = (corners * shares[..., None]).sum(1, keepdim=True) - corners
        # Halfway along each corner's tangent, the errors of the chord and of the tangents cancel.
        values = x[:, points] + (ways[..., None].to(x.dtype) * slopes[:, points]).sum(-2) / 2
        return (values.where(shares[..., None] > 0, 0) * shares[..., None].to(x.dtype)).sum(2)

    def walls(self) -> Tensor:
        return torch.from_numpy(self.own.boundary)

    def around(self, other: Grid) -> Tensor:
        points, shares = _between(self.own, other)
        return points.where(shares > 0, points.gather(1, shares.argmax(1, keepdim=True))).T

    def filled(self, x: Tensor) -> Tensor:
        """A gap's edge takes the average of the values around it, and its inside that of the whole field."""
        around = x[:, torch.from_numpy(self.own.neighbours).to(x.device)].nanmean(2)
        return x.where(~x.isnan(), around.where(~around.isnan(), x.nanmean(1, keepdim=True)))

    def finer_detail(self, x: Tensor, fine: Grid, random: Draws) -> Tensor:
        """Its modes are in no order of fineness, so the fields' bends give the size.

        A solver's answer also shifts as a whole, with the spacing and with where the cells put the boundary.
        """
        assert isinstance(fine, Mesh)
        own, other, unresolved = self.own, fine.own, self.unresolved(x)
        moved = abs(fine.volume / self.volume - 1) / own.rank * self.volume ** (1 / own.rank) / 2
        known = ~x.isnan()
        slopes = sum(self.derivative(x, known, n)[0].square() for n in range(self.dimension))
        slope = (slopes * description(self, x.device)[..., :1]).nanmean(1, keepdim=True).sqrt()
        shift = (unresolved * (other.coarseness / own.coarseness - 1)).hypot(
            slope * moved * bool(len(own.nodes.cells))
        )
        between = fine.beyond(random.normal(*fine.shape, x.shape[-1]), self)
        return between * unresolved + shift * random.normal(1, x.shape[-1])

    def taper(self) -> Taper:
        return PointsTaper(self.points())

    def refuse_outside(self, positions: Tensor) -> None:
        if self.shared:
            self.corners(positions)
        offsets = (positions - positions.new_tensor(self.lower)) / positions.new_tensor(self.sides)
        for position in () if self.shared else positions[((offsets - 0.5).abs() > 0.5 + 1e-9).any(1)]:
            raise UserError(f"{spelled(position.tolist())} is outside every mesh")

    def nearest_in(self, place: Tensor, positions: Tensor) -> Tensor:
        """`place` has each point's share, and then its offset in the box."""
        offsets = _offsets_of(self, positions, place.device)
        return (place[:, None, :, 1 : 1 + self.dimension] - offsets[:, None]).square().sum(-1).argmin(2)

    def among(self, positions: Tensor) -> list[Tensor]:
        return []

    def unresolved(self, x: Tensor) -> Tensor:
        """The size of the error of taking these fields as linear in each cell, (batch, 1, channel)."""
        bend = self.differences(x)[0][1] * self.dimension / self.own.rank
        return (bend.square() * description(self, x.device)[..., :1]).nanmean(
            1, keepdim=True
        ).nan_to_num().sqrt() / 10

    def unlikeness(self) -> tuple[float, float]:
        """In units of `coarseness`: how far its spacing is from any in training, and how much of its error
        owes to a way of laying cells that training did not have. None does if each had its own."""
        own, (least, most) = self.own.coarseness, self.coarseness
        nearest = min(max(own, least), most)
        return abs(own - nearest), math.sqrt(own * nearest * self.alike) * (self.own.make not in self.makes)

    def steps(self, x: Tensor) -> list[Tensor]:
        """Of fields (..., point, channel): how far each value is from its nearest neighbours'."""
        nearest = torch.from_numpy(self.own.neighbours[:, 1 : 1 + self.own.rank]).to(x.device)
        return [(x[..., nearest, :] - x[..., None, :]).abs().flatten(-3, -2)]

    def faces(self) -> list[float]:
        return [(self.volume / self.size) ** (1 - 1 / self.own.rank)]

    @property
    def fine_count(self) -> int:
        return (self.dimension + 1) * self.shared  # A batch of other meshes has no neighbours.

    def fine_differences(self, x: Tensor, unit: Tensor) -> list[Tensor]:
        if not self.shared:
            return []
        slopes, bends = zip(*self.differences(x), strict=True)
        return [part / unit for part in (*slopes, bends[0])]

    @cached_property
    def _offsets(self) -> Tensor:
        return self.offsets(self.points())[None]


def mesh(dimension: int, points: str | None = None, cells: str | None = None) -> Mesh:
    """As a spec declares it. The data give the rest."""
    return Mesh((), dimension, (points, cells))


def repeated(geometry: Geometry, size: int) -> np.ndarray:
    """Its points' numbers, and then more of them, spread evenly, to make up `size`."""
    extra = size - len(geometry)
    return np.r_[np.arange(len(geometry)), geometry.order[np.arange(extra) * len(geometry) // max(extra, 1)]]


@lru_cache(maxsize=16)
def description(domain: Mesh, device: torch.device) -> Tensor:
    """Of its one mesh, (1, point, channel)."""
    return domain.described(domain.own)[None].to(device)


@lru_cache(maxsize=16)
def _offsets_of(domain: Mesh, positions: Tensor, device: torch.device) -> Tensor:
    """Kept for each tensor of positions, so that a training step copies nothing to the device."""
    return domain.offsets(positions).float().to(device)


@lru_cache(maxsize=8)
def _derivatives(geometry: Geometry, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The neighbours, their weights, and those for each cell's width as (point, derivative, neighbour)."""
    weights, spacing = stencils.derivatives(geometry)
    per_cell = weights * spacing[:, None, None] ** np.r_[[1] * (weights.shape[-1] - 1), 2]
    parts = (geometry.neighbours, weights, per_cell.swapaxes(1, 2).astype(np.float32, "C"))
    neighbours, plain, scaled = (torch.from_numpy(part).to(device) for part in parts)
    return neighbours, plain, scaled


@lru_cache(maxsize=8)
def _between(geometry: Geometry, other: Grid) -> tuple[Tensor, Tensor]:
    points, shares, _ = stencils.corners(geometry, other.points().numpy())
    return torch.from_numpy(points), torch.from_numpy(shares)
