"""Guessing that some data lie on a mesh, which arrays describe it, and which are fields on it."""

import itertools
from dataclasses import dataclass

import numpy as np

from hsidsl.runtime.drafting.axes import Guess
from hsidsl.runtime.drafting.proposal import CAUSES, FEWEST_CASES, MOST_FIELDS, Proposal
from hsidsl.runtime.drafting.survey import Entry, Survey
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.meshes import MOST_CORNERS
from hsidsl.runtime.io.meshes import CELL, CELLS, POINT, POINTS

COORDINATES = {"xy", "xyz", "points", "pts", "nodes", "vertices", "coords", "coordinates", "pos", "positions"}
MOST_CHANNELS = 9


@dataclass(frozen=True)
class MeshGuess:
    dimension: int
    points: Entry
    cells: list[Entry]
    count: int  # of the points in one array

    @property
    def cell_count(self) -> int:
        return sum(max(one.shape[-2:]) for one in self.cells)

    @property
    def in_mesh_file(self) -> bool:
        return self.points.key == POINTS and self.points.dims == ("case", POINT, "coordinate")


def find_mesh(entries: list[Entry]) -> MeshGuess | None:
    """Points are known by cells that number them, or else by their name."""
    for entry in sorted(entries, key=lambda one: (one.name not in COORDINATES, -len(one.shape))):
        if entry.dtype.kind != "f" or len(entry.shape) not in (2, 3) or entry.tabular:
            continue
        dimension, count = sorted(entry.shape[-2:])
        if dimension not in (2, 3) or count <= MOST_CORNERS:
            continue
        if entry.shape[-1] == 3 and np.nanmax(entry.values[..., 2]) == np.nanmin(entry.values[..., 2]):
            dimension = 2
        cells = [one for one in entries if one.key.startswith(f"{CELLS}/") and entry.dims]
        cells = cells or [one for one in entries if _are_cells(one, count)][:1]
        found = MeshGuess(dimension, entry, cells, count)
        named = entry.name in COORDINATES and any(count in one.shape for one in entries if one is not entry)
        if cells or named or found.in_mesh_file:
            return found
    return None


def propose_on_mesh(found: Survey, mesh: MeshGuess) -> Proposal:
    others = [one for one in found.entries if not any(one is own for own in (mesh.points, *mesh.cells))]
    guesses = [
        Guess(one, _axes(one, mesh))
        for one in others
        if not one.labels.descriptive and one.dtype.kind in "fc"
    ]
    guesses = [guess for guess in guesses if guess.entry.name not in COORDINATES]
    fields = [
        guess
        for guess in guesses
        if {POINT, CELL} & set(guess.axes) and _cases(guess) * (guess.size("time") or 1) >= FEWEST_CASES
    ]
    if not fields:
        raise UserError(
            "no array has many cases on the mesh's points. If each case is a file, name their folder"
        )
    cases = max(map(_cases, fields))
    fields = sorted(
        (g for g in fields if _cases(g) == cases), key=lambda g: not CAUSES.fullmatch(g.entry.name)
    )[:MOST_FIELDS]
    parameters = [
        g for g in guesses if not {POINT, CELL} & set(g.axes) and _cases(g) == cases > 1 and len(g.axes) <= 2
    ]
    if timed := [guess for guess in fields if "time" in guess.axes]:
        sources, targets = fields + parameters, timed
    else:
        sources, targets = fields[:-1] + parameters, fields[-1:]
    moving = Guess(mesh.points, _axes(mesh.points, mesh))
    if not sources and not mesh.in_mesh_file and _cases(moving) == cases:
        sources = [moving]
    used = {guess.entry.key for guess in sources + targets}
    left_out = {
        one.key: "is neither a field on the mesh nor a parameter of its cases"
        for one in others
        if one.key not in used and not one.labels.descriptive
    }
    return Proposal(sources, targets, bool(timed), [], found.unusable | left_out, on_mesh=True)


def _are_cells(entry: Entry, points: int) -> bool:
    values = entry.values[~np.isnan(entry.values)] if entry.dtype.kind in "iuf" else np.empty(0)
    shaped = len(entry.shape) in (2, 3) and 2 <= min(entry.shape[-2:]) <= MOST_CORNERS
    return bool(
        shaped
        and values.size
        and (values == values.round()).all()
        and values.min() >= -1
        and points / 4 <= values.max() <= points
    )


def _axes(entry: Entry, mesh: MeshGuess) -> tuple[str, ...]:
    """The first axis has the cases, unless each group is one. Any other long one is time."""
    shape = entry.shape
    dims, cases = entry.dims or (), int(len(shape) > 1 and not entry.grouped)
    found = [(dims.index(name), name) for name in (POINT, CELL) if name in dims]
    for first, (name, count) in itertools.product((cases, 0), ((POINT, mesh.count), (CELL, mesh.cell_count))):
        found += [(axis, name) for axis in range(first, len(shape)) if shape[axis] == count][-1:]
    point, place = found[0] if found else (None, POINT)
    axes = []
    for axis, size in enumerate(shape):
        timed = (
            point is not None
            and "time" not in axes
            and (size > MOST_CHANNELS or (entry.dims or shape)[axis] == "time")
        )
        first = not (axis or entry.grouped)
        axes.append(place if axis == point else "sample" if first else "time" if timed else "channel")
    return tuple(axes)


def _cases(guess: Guess) -> int:
    return guess.entry.copies * (guess.size("sample") or 1)
