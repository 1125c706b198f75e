"""Cells of any usual kind, checked and cut into simplices. Corners are in VTK's order."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hsidsl.runtime.errors import UserError

Block = tuple[str, np.ndarray]  # a kind of cell, by meshio's name, and its (cell, corner)

_CUTS = {
    "line": "01",
    "triangle": "012",
    "quad": "012 023",
    "triangle6": "035 314 542 345",
    "tetra": "0123",
    "tetra10": "0467 4158 6529 7893 4678 4568 5689 6789",
}
# The solids that have faces of four corners, by their faces. A triangle repeats its last corner.
_FACES = {
    "pyramid": "0123 0144 1244 2344 3044",
    "wedge": "0122 3455 0143 1254 2035",
    "hexahedron": "0123 4567 0154 1265 2376 3047",
}
PARTS = {
    kind: np.array([list(map(int, one)) for one in parts.split()]) for kind, parts in (_CUTS | _FACES).items()
}
SIMPLICES = {2: "line", 3: "triangle", 4: "tetra"}  # by their corners
FLAT = 1e-13  # a cell's size, relative to that of a cube as wide: below this it is rounding


def kind_of(cells: np.ndarray, dimension: int) -> str:
    """For a bare array. Four corners in space are tetrahedra if any two cells share three of them."""
    corners = cells.shape[1]
    if corners == 4 and dimension == 3:
        return "tetra" if len(cells) == 1 or (_faces(cells)[1] > 1).any() else "quad"
    kinds = {2: "line", 3: "triangle"} | (
        {4: "quad", 6: "triangle6"}
        if dimension == 2
        else {5: "pyramid", 6: "wedge", 8: "hexahedron", 10: "tetra10"}
    )
    if corners not in kinds:
        raise UserError(f"its cells have {corners} corners, which is no kind of cell in {dimension}D")
    return kinds[corners]


def is_read(kind: str) -> bool:
    return kind in PARTS or kind == "polygon"


def simplices(points: np.ndarray, blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray]:
    """Of the cells with the most dimensions, and the number of each one's cell among all that are listed.

    Files also list the faces on the boundary, as cells.
    """
    if strange := [kind for kind, _ in blocks if not is_read(kind) and kind not in ("vertex", "line3")]:
        raise UserError(f"it has cells of the kind {strange[0]}. These are read: {', '.join(PARTS)}, polygon")
    for kind, cells in blocks:
        if is_read(kind) and len(cells) and cells.shape[1] <= (PARTS[kind].max() if kind in PARTS else 2):
            raise UserError(f"its cells of the kind {kind} have only {cells.shape[1]} corners")
    counts = [_parts(kind, cells).shape[1] if is_read(kind) and len(cells) else 0 for kind, cells in blocks]
    if (most := max(counts, default=0)) - 1 > points.shape[1]:
        raise UserError(f"its cells are solids, but its points have {points.shape[1]} coordinates")
    if not most:
        return np.empty((0, 0), np.int64), np.empty(0, np.int64)
    firsts = itertools.accumulate((len(cells) for _, cells in blocks), initial=0)
    own = zip(blocks, firsts, counts, strict=False)
    found = [_cut(points, cells, kind, first) for (kind, cells), first, count in own if count == most]
    pieces, owners = map(np.concatenate, zip(*found, strict=True))
    return pieces, owners


def sizes(corners: np.ndarray) -> np.ndarray:
    """The lengths, areas or volumes of simplices (..., corner, coordinate)."""
    edges = corners[..., 1:, :] - corners[..., :1, :]
    count, dimension = edges.shape[-2:]
    minors = [np.linalg.det(edges[..., list(own)]) for own in itertools.combinations(range(dimension), count)]
    return np.linalg.norm(minors, axis=0) / math.factorial(count)


def outer_faces(cells: np.ndarray) -> np.ndarray:
    """Those that only one simplex has."""
    faces, counts = _faces(cells)
    return faces[counts == 1]


def _parts(kind: str, cells: np.ndarray) -> np.ndarray:
    """A polygon is a fan about its first corner."""
    return (
        np.array([[0, n, n + 1] for n in range(1, cells.shape[1] - 1)]) if kind == "polygon" else PARTS[kind]
    )


def _cut(points: np.ndarray, cells: np.ndarray, kind: str, first: int) -> tuple[np.ndarray, np.ndarray]:
    if (stray := (cells < 0) | (cells >= len(points)) | (cells != np.round(cells))).any():
        cell, corner = np.argwhere(stray)[0]
        hint = ". They seem to count from 1: subtract 1" * bool(
            cells.min() == 1 and cells.max() == len(points)
        )
        raise UserError(
            f"cell {first + cell} has the corner {cells[cell, corner]:g}, but its points are numbered "
            f"0 to {len(points) - 1}{hint}"
        )
    pieces = cells.astype(np.int64)[:, _parts(kind, cells)]
    pieces = _pulled(points, pieces) if kind in _FACES else pieces
    corners, count = points[pieces], pieces.shape[2] - 1
    solid = sizes(corners) > FLAT * np.ptp(corners, axis=2).max(-1) ** count
    if not solid.any(1).all():
        cell, size = int(np.argmin(solid.any(1))), ("length", "area", "volume")[count - 1]
        raise UserError(
            f"cell {first + cell}, with the corners {cells[cell].astype(int).tolist()}, has no {size}"
        )
    # A cell with a repeated corner stands for one with fewer.
    return pieces[solid], first + solid.nonzero()[0]


def _pulled(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Tetrahedra from each cell's first corner to the halves of its faces (cell, face, corner).

    Corners are ordered by position, so two cells halve the face between them alike, and leave no boundary.
    """
    order = np.lexsort(points.T)
    places = order.argsort()[faces]
    turned = np.take_along_axis(places, (places.argmin(2)[..., None] + np.arange(4)) % 4, 2)
    halves = turned[..., [[0, 1, 2], [0, 2, 3]]].reshape(len(faces), -1, 3)
    tips = np.broadcast_to(places.min((1, 2))[:, None, None], (*halves.shape[:2], 1))
    return order[np.concatenate([tips, halves], 2)]


def _faces(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each set of all but one of a cell's corners, and the number of cells that have it."""
    ordered = np.sort(cells, 1)
    faces = np.concatenate([np.delete(ordered, corner, 1) for corner in range(cells.shape[1])])
    faces = faces[np.lexsort(faces.T)]
    starts = np.flatnonzero(np.r_[True, (faces[1:] != faces[:-1]).any(1)])
    return faces[starts], np.diff(starts, append=len(faces))
