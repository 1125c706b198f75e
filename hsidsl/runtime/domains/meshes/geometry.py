"""One mesh or cloud of points, and what follows from it alone: areas, walls and neighbours."""

import base64
import hashlib
import io
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from hsidsl.runtime.domains.meshes import cells as kinds
from hsidsl.runtime.errors import UserError

FEWEST_POINTS = 8
NEIGHBOURS = {2: 12, 3: 26}  # of a point of a cloud, by the dimension
THIN = 0.03  # of a neighbourhood's variance along its widest direction
FACTORED_UP_TO = 3000  # points in a solid. Beyond, a factor takes longer than iterating does


class Geometry:
    """`cells` are simplices, and a cloud has none. It equals another with the same arrays."""

    centred = False  # Its points are the centres of a mesh's cells.

    def __init__(self, points: np.ndarray, cells: np.ndarray, blocks: Sequence[kinds.Block] = ()) -> None:
        """`blocks` are the cells as they were given, for writing them out again."""
        self.points, self.cells = np.array(points, np.float64), np.array(cells, np.int32)
        self.blocks = blocks or [(kinds.SIMPLICES[self.cells.shape[1]], self.cells) for _ in self.cells[:1]]
        self.digest = hashlib.sha256(self.points.tobytes() + self.cells.tobytes()).hexdigest()

    @classmethod
    def checked(cls, points: np.ndarray, blocks: Sequence[kinds.Block]) -> "Geometry":
        """Raises a UserError whose message follows the mesh's name."""
        if not np.isfinite(points).all():
            raise UserError(f"point {np.argmin(np.isfinite(points).all(1))} has no finite coordinates")
        points = np.asarray(points, np.float64)
        found = cls(points, kinds.simplices(points, blocks)[0], blocks)
        if (count := len(np.unique(points, axis=0))) < FEWEST_POINTS:
            raise UserError(f"it has {count} different points, and a mesh needs {FEWEST_POINTS}")
        return found

    def __len__(self) -> int:
        return len(self.points)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def to_text(self) -> str:
        blocks: dict[str, Any] = {f"{n} {kind}": cells for n, (kind, cells) in enumerate(self.blocks)}
        np.savez_compressed(file := io.BytesIO(), points=self.nodes.points, centred=self.centred, **blocks)
        return base64.b64encode(file.getvalue()).decode()

    @staticmethod
    @lru_cache(maxsize=4)  # A run names its mesh in several places.
    def from_text(text: str) -> "Geometry":
        arrays = dict(np.load(io.BytesIO(base64.b64decode(text))))
        points, centred = arrays.pop("points"), arrays.pop("centred")
        found = Geometry.checked(points, [(key.split()[1], cells) for key, cells in arrays.items()])
        return Centres(found) if centred else found

    @property
    def nodes(self) -> "Geometry":
        """The mesh as it was given."""
        return self

    def listed(self, on_cells: bool) -> int:
        """The length of an array of values at the given mesh's points, or on all the cells that it lists."""
        return sum(len(cells) for _, cells in self.blocks) if on_cells else len(self.nodes)

    def gathered(self, x: np.ndarray, on_cells: bool) -> np.ndarray:
        """Such an array (value, channel) at its own points. The other kind is averaged, by size."""
        x = x[self.nodes.incidence[0]] if on_cells else x[: len(self.nodes)]
        if on_cells == self.centred:
            return x
        shares = self.nodes.incidence[1]
        if on_cells:  # A corner's own part of a cell depends on the diagonal along which that was cut.
            shares = (shares > 0).T.multiply(shares.sum(1)).tocsr()
        with np.errstate(invalid="ignore"):
            return shares @ np.where(np.isnan(x), 0, x) / (shares @ ~np.isnan(x))

    @cached_property
    def incidence(self) -> tuple[np.ndarray, Any]:
        """The numbers of the listed cells that make up the region, and each point's part of each."""
        from scipy import sparse

        numbers, rows = np.unique(kinds.simplices(self.points, self.blocks)[1], return_inverse=True)
        count = self.cells.shape[1]
        parts = (kinds.sizes(self.points[self.cells]) / count).repeat(count)
        return numbers, sparse.csr_array(
            (parts, (rows.repeat(count), self.cells.ravel())), (len(numbers), len(self))
        )

    @cached_property
    def tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.points)

    @cached_property
    def order(self) -> np.ndarray:
        """The points by their coordinates, which is the same however they are listed."""
        return np.lexsort(self.points.T)

    @cached_property
    def rank(self) -> int:
        """The region's own dimension: 2 for a surface in space."""
        if len(self.cells):
            return self.cells.shape[1] - 1
        some = self.order[:: -(-len(self) // 256)]
        spreads = np.linalg.eigvalsh(_scatter(self.points[self._nearest(some)]))
        return max(int(np.median((spreads > 2 * THIN * spreads[:, -1:]).sum(1))), 1)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each cell's size is shared among its corners. In a cloud, they follow the room around a point."""
        if len(self.cells):
            shares = kinds.sizes(self.points[self.cells]) / self.cells.shape[1]
            return self._gathered(shares[:, None])[:, 0]
        around = self._nearest(np.arange(len(self)))
        rank, count = self.rank, around.shape[1]
        # Spread evenly through a ball, points have this mean square distance from their centre.
        variance = np.linalg.eigvalsh(_scatter(self.points[around]))[:, -rank:].mean(1)
        radii = np.sqrt((rank + 2) * variance)
        return (2, np.pi, 4 * np.pi / 3)[rank - 1] * radii**rank / count

    @cached_property
    def coarseness(self) -> float:
        """Its spacing's square, to which a solver's error is in proportion, with the region's size as 1."""
        sizes, squares = self.weights, self.weights ** (2 / self.rank)
        if len(self.cells):
            corners = self.points[self.cells]
            sizes, squares = kinds.sizes(corners), corners.var(1).sum(1)
        return float(np.average(squares**2, weights=sizes) ** 0.5 / sizes.sum() ** (2 / self.rank))

    @cached_property
    def make(self) -> str:
        """The same for meshes that are one mesh bent, however their points are listed."""
        valences = np.bincount(np.bincount(self.cells.ravel(), minlength=len(self)))
        return hashlib.sha256(valences.tobytes()).hexdigest()[:12]

    @cached_property
    def neighbours(self) -> np.ndarray:
        """(point, neighbour), itself first: the nearest, but only those within two cells of it."""
        if not len(self.cells):
            return self._nearest(np.arange(len(self)))
        from scipy import sparse

        touching = self._assembled(np.ones((len(self.cells), *[self.cells.shape[1]] * 2)))
        touching = (touching + sparse.identity(len(self))).astype(bool).astype(float)
        ring = (touching @ touching).astype(bool).astype(float) + touching
        row, column, steps = sparse.find(ring)
        apart = np.linalg.norm(self.points[row] - self.points[column], axis=1)
        by_row = np.lexsort((*self.points[column].T, apart, -steps, row))
        row, column = row[by_row], column[by_row]
        place, most = np.arange(len(row)) - np.searchsorted(row, row), (5, 19, 40)[self.rank - 1]
        table = np.repeat(np.arange(len(self))[:, None], most, 1)
        table[row[place < most], place[place < most]] = column[place < most]
        return table

    @cached_property
    def boundary(self) -> np.ndarray:
        """Whether each point is on it. A cloud has none that can be told."""
        faces = kinds.outer_faces(self.cells) if len(self.cells) else self.cells
        return np.isin(np.arange(len(self)), faces)

    @cached_property
    def walls(self) -> np.ndarray:
        """For each point, τ and its gradient, where -Δτ = 1 and τ = 0 on the boundary.

        τ is a smooth measure of the way to the boundary, and knows the whole shape. It is 0 in a cloud, and
        on a closed surface.
        """
        from scipy.sparse import csgraph, diags, linalg

        if not len(self.cells):
            return np.zeros((len(self), 1 + self.points.shape[1]))
        corners = self.points[self.cells]
        edges, sizes = corners[:, 1:] - corners[:, :1], kinds.sizes(corners)
        square = edges.shape[1] == edges.shape[2]
        slopes = np.linalg.inv(edges).swapaxes(1, 2) if square else np.linalg.pinv(edges).swapaxes(1, 2)
        slopes = np.concatenate([-slopes.sum(1, keepdims=True), slopes], 1)
        stiffness = self._assembled(sizes[:, None, None] * slopes @ slopes.swapaxes(1, 2))
        fixed, (_, parts) = self.boundary, csgraph.connected_components(stiffness)
        free, tau = np.isin(parts, parts[fixed]), np.zeros(len(self))
        free[fixed] = False
        system, loads = stiffness[free][:, free], self.weights[free]
        if self.rank == 3 and len(loads) > FACTORED_UP_TO:
            tau[free] = linalg.cg(system, loads, rtol=1e-8, M=diags(1 / system.diagonal()))[0]
        elif len(loads):
            tau[free] = linalg.spsolve(system.tocsc(), loads)
        gradients = np.einsum("ck,ckd->cd", tau[self.cells], slopes) * sizes[:, None] / self.cells.shape[1]
        return np.c_[tau, self._gathered(gradients) / np.maximum(self.weights, 1e-300)[:, None]]

    @cached_property
    def tangents(self) -> np.ndarray:
        """(point, coordinate, direction), orthonormal."""
        dimension = self.points.shape[1]
        if self.rank == dimension:
            return np.broadcast_to(np.eye(dimension), (len(self), dimension, dimension))
        around = self.points[self.neighbours] - self.points[:, None]
        around /= np.linalg.norm(around, axis=-1, keepdims=True) + 1e-300
        return np.linalg.eigh(around.swapaxes(1, 2) @ around).eigenvectors[..., -self.rank :]

    def _nearest(self, chosen: np.ndarray) -> np.ndarray:
        """Searched in a fixed order of the points, so that ties fall the same way however they are listed."""
        from scipy.spatial import KDTree

        count = min(NEIGHBOURS[self.points.shape[1]] + 1, len(self))
        return self.order[KDTree(self.points[self.order]).query(self.points[chosen], count)[1]]

    def _gathered(self, of_cells: np.ndarray) -> np.ndarray:
        """For each point, the sum of its cells' values (cell, channel)."""
        corners, count = self.cells.ravel(), self.cells.shape[1]
        return np.stack([np.bincount(corners, x.repeat(count), len(self)) for x in of_cells.T], 1)

    def _assembled(self, blocks: np.ndarray) -> Any:
        from scipy import sparse

        rows, columns = np.broadcast_arrays(self.cells[:, :, None], self.cells[:, None])
        return sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), (len(self), len(self)))


class Centres(Geometry):
    """A mesh's cells, as a finite-volume code has values on them: a cloud with sizes and walls."""

    centred = True

    def __init__(self, nodes: Geometry) -> None:
        if len(nodes.cells) == 0 or len(nodes.incidence[0]) < FEWEST_POINTS:
            raise UserError(f"the values are on cells, so it needs at least {FEWEST_POINTS} of them")
        self._nodes = nodes
        super().__init__(self.gathered(nodes.points, False), np.empty((0, 0)), nodes.blocks)
        self.rank, self.weights = nodes.rank, nodes.incidence[1].sum(1)
        self.coarseness, self.make = nodes.coarseness, nodes.make

    @property
    def nodes(self) -> Geometry:
        return self._nodes

    @cached_property
    def walls(self) -> np.ndarray:
        return self.gathered(self.nodes.walls, False)


def _scatter(around: np.ndarray) -> np.ndarray:
    """The covariance of each neighbourhood (point, neighbour, coordinate)."""
    centred = around - around.mean(1, keepdims=True)
    return centred.swapaxes(1, 2) @ centred / around.shape[1]
