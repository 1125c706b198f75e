"""Other meshes of one region, on which a model shows how much its answer owes to the mesh."""

from typing import NamedTuple

import numpy as np

from hsidsl.runtime.domains.meshes.cells import PARTS
from hsidsl.runtime.domains.meshes.geometry import Geometry
from hsidsl.runtime.domains.meshes.stencils import derivatives

# By a simplex's corners: its edges in the order of VTK's middle points, and the parts that they cut it into.
EDGES = {2: ["01"], 3: ["01", "12", "20"], 4: ["01", "12", "20", "03", "13", "23"]}
HALVES = {2: np.array([[0, 2], [2, 1]]), 3: PARTS["triangle6"], 4: PARTS["tetra10"]}


class Variant(NamedTuple):
    """Its first points stand for the original's, and each point is a blend of a few of those."""

    original: Geometry
    geometry: Geometry
    corners: np.ndarray  # (point, corner)
    shares: np.ndarray

    @staticmethod
    def of(original: Geometry, cells: np.ndarray, corners: np.ndarray, shares: np.ndarray) -> "Variant":
        points = (original.points[corners] * shares[..., None]).sum(1)
        return Variant(original, Geometry(points, cells), corners, shares)

    def carried(self, x: np.ndarray) -> np.ndarray:
        """A field (point, channel). It is exact for a quadratic, or its own error would hide the model's."""
        own, weights = self.original, derivatives(self.original)[0][..., :-1]
        slopes = np.einsum("pnd,pnc->pdc", weights, x[own.neighbours])[self.corners]
        ways = self.geometry.points[:, None] - own.points[self.corners]
        return np.einsum("pk,pkc->pc", self.shares, x[self.corners] + (ways[..., None] * slopes).sum(2) / 2)


def subdivided(mesh: Geometry) -> Variant:
    """With half the spacing."""
    count, ends = mesh.cells.shape[1], np.arange(len(mesh))[:, None].repeat(2, 1)
    pairs = np.sort(mesh.cells[:, [list(map(int, edge)) for edge in EDGES[count]]], -1)
    edges, middles = np.unique(pairs.reshape(-1, 2), axis=0, return_inverse=True)
    cells = np.c_[mesh.cells, len(mesh) + middles.reshape(len(pairs), -1)][:, HALVES[count]]
    return Variant.of(
        mesh, cells.reshape(-1, count), corners := np.r_[ends, edges], np.full(corners.shape, 0.5)
    )


def shaken(mesh: Geometry, random: np.random.Generator) -> Variant:
    """With each inner point moved into its own part of one of its cells, as another mesher might have it."""
    count = mesh.cells.shape[1]
    turned = random.permutation(np.concatenate([np.roll(mesh.cells, n, 1) for n in range(count)]))
    corners = np.arange(len(mesh))[:, None].repeat(count, 1)
    corners[turned[:, 0]] = turned
    # Only halfway there, so that no cell turns over.
    shares = (np.eye(count)[0] - np.sort(-random.dirichlet(np.ones(count), len(mesh)))) / 2
    shares[mesh.boundary] = np.eye(count)[0]
    return Variant.of(mesh, mesh.cells, corners, shares)
