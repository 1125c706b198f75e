"""Derivatives and interpolation on one mesh, as weights on a few points each."""

import itertools

import numpy as np

from hsidsl.runtime.domains.meshes.geometry import Geometry

CANDIDATES = (8, 128)  # cells in which a position is looked for: first a few, and then many
INSIDE = 1e-9  # of a cell's width


def derivatives(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Weights (point, neighbour, coordinate + 1) for the gradient and the Laplacian, and the spacings.

    They are those of a quadratic fitted to the neighbours, so on a surface they are the surface's own.
    """
    offsets = (geometry.points[geometry.neighbours] - geometry.points[:, None]) @ geometry.tangents
    # In coordinates that make each neighbourhood round, stretched cells are as good as any.
    spreads, axes = np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets / offsets.shape[1])
    scales = np.where(spreads > 1e-14 * spreads[:, -1:], np.maximum(spreads, 1e-300) ** -0.5, 0)
    local, rank = offsets @ axes * scales[:, None], geometry.rank
    pairs = [(i, i) for i in range(rank)] + list(itertools.combinations(range(rank), 2))
    terms = np.concatenate([local, np.stack([local[..., i] * local[..., j] for i, j in pairs], -1)], -1)
    near = 1 / (0.5 + np.square(local).sum(-1, keepdims=True))
    normal = (terms * near).swapaxes(1, 2) @ (terms * near)
    normal += 1e-10 * np.diag([1e-3] * rank + [1] * len(pairs))  # Where a plane will do, it is taken.
    fit = np.linalg.solve(normal, (terms * near**2).swapaxes(1, 2)).swapaxes(1, 2)
    gradient = (fit[..., :rank] * scales[:, None]) @ (geometry.tangents @ axes).swapaxes(1, 2)
    laplacian = 2 * (fit[..., rank : 2 * rank] * scales[:, None] ** 2).sum(-1, keepdims=True)
    weights = np.concatenate([gradient, laplacian], -1)
    weights[:, 0] -= weights.sum(1)
    return weights, np.sqrt(np.maximum(spreads[:, 0], 0))


def corners(geometry: Geometry, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points that interpolate at each position and their shares, (position, corner), and how far outside
    the mesh it is, in widths of the nearest cell. There it takes a value from that cell's edge."""
    if not len(geometry.cells):
        return _in_cloud(geometry, positions)
    from scipy.spatial import KDTree

    tree = KDTree(geometry.points[geometry.cells].mean(1))
    points = np.zeros((len(positions), geometry.cells.shape[1]), np.int64)
    shares, outside = np.zeros(points.shape), np.full(len(positions), np.inf)
    for count in CANDIDATES:
        left = np.flatnonzero(outside > (INSIDE if geometry.rank == positions.shape[1] else 0.2))
        for part in np.array_split(left, 1 + len(left) * count // 2**18) if len(left) else ():
            cells = geometry.cells[tree.query(positions[part], [*range(1, min(count, tree.n) + 1)])[1]]
            points[part], shares[part], outside[part] = _best(geometry.points, cells, positions[part])
    return points, shares, outside


def _best(points: np.ndarray, cells: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, ...]:
    """Among each position's candidates (position, cell, corner)."""
    around = points[cells]
    edges, offset = around[..., 1:, :] - around[..., :1, :], positions[:, None] - around[..., 0, :]
    along = np.linalg.solve(edges @ edges.swapaxes(-1, -2), edges @ offset[..., None])[..., 0]
    shares = np.concatenate([1 - along.sum(-1, keepdims=True), along], -1)
    shares = np.where(shares > INSIDE, shares, 0)
    shares /= shares.sum(-1, keepdims=True)
    missed = np.linalg.norm((shares[..., None] * around).sum(-2) - positions[:, None], axis=-1)
    best = np.arange(len(positions)), missed.argmin(1)
    return cells[best], shares[best], missed[best] / np.linalg.norm(edges[best], axis=-1).max(-1)


def _in_cloud(geometry: Geometry, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By the inverse fourth power of the distance. Shares that are not negative cannot overshoot."""
    distances, points = geometry.tree.query(positions, geometry.rank + 2)
    widths = geometry.tree.query(geometry.points[points[:, 0]], 2 * geometry.rank + 1)[0][:, -1:] + 1e-300
    shares = ((distances[:, :1] + INSIDE * widths) / (distances + INSIDE * widths)) ** 4
    shares = np.where(shares > INSIDE, shares, 0)
    return points, shares / shares.sum(1, keepdims=True), np.maximum(distances[:, 0] / widths[:, 0] - 1, 0)
