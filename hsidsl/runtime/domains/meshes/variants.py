"""Other meshes of one region, on which a model shows how much its answer owes to the mesh."""

import numpy as np

from hsidsl.runtime.domains.meshes.cells import PARTS
from hsidsl.runtime.domains.meshes.geometry import Geometry

# By a simplex's corners: its edges in the order of VTK's middle points, and the parts that they cut it into.
EDGES = {2: ["01"], 3: ["01", "12", "20"], 4: ["01", "12", "20", "03", "13", "23"]}
HALVES = {2: np.array([[0, 2], [2, 1]]), 3: PARTS["triangle6"], 4: PARTS["tetra10"]}


def subdivided(mesh: Geometry) -> Geometry:
    """With half the spacing. Its first points are the original's."""
    count = mesh.cells.shape[1]
    pairs = np.sort(mesh.cells[:, [list(map(int, edge)) for edge in EDGES[count]]], -1)
    edges, middles = np.unique(pairs.reshape(-1, 2), axis=0, return_inverse=True)
    cells = np.c_[mesh.cells, len(mesh) + middles.reshape(len(pairs), -1)][:, HALVES[count]]
    return Geometry(np.r_[mesh.points, mesh.points[edges].mean(1)], cells.reshape(-1, count))


def shaken(mesh: Geometry, random: np.random.Generator) -> Geometry:
    """With each inner point moved into its own part of one of its cells, as another mesher might have it."""
    count = mesh.cells.shape[1]
    turned = random.permutation(np.concatenate([np.roll(mesh.cells, n, 1) for n in range(count)]))
    corners = np.arange(len(mesh))[:, None].repeat(count, 1)
    corners[turned[:, 0]] = turned
    # Only halfway there, so that no cell turns over.
    shares = (np.eye(count)[0] - np.sort(-random.dirichlet(np.ones(count), len(mesh)))) / 2
    shares[mesh.boundary] = np.eye(count)[0]
    return Geometry((mesh.points[corners] * shares[..., None]).sum(1), mesh.cells)
