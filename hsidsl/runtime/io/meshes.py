"""VTU, XDMF, Gmsh and the other formats of meshio. A file is one case, which in XDMF may have many times."""

import io
import itertools
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from hsidsl.runtime.domains.meshes.geometry import Geometry
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.variables import Variables, held

# meshio's module for each. Its own `read` ends the process on a damaged file.
READERS = {
    **{f".{name}": name for name in ("vtu", "vtk", "xdmf", "ply", "obj", "off", "stl", "med", "su2", "cgns")},
    **{
        ".xmf": "xdmf",
        ".msh": "gmsh",
        ".inp": "abaqus",
        ".mesh": "medit",
        ".bdf": "nastran",
        ".tec": "tecplot",
    },
}
BY_LINES = ("ply", "obj", "off", "su2", "abaqus", "medit", "nastran", "tecplot")
MOST_MISSES = 100  # readings at the end of a file
WRITTEN: dict[str, dict[str, Any]] = {
    ".vtu": {},
    ".vtk": {},
    ".xdmf": {"data_format": "XML"},  # or the values would be in a second file
    ".msh": {"file_format": "gmsh22"},
}
POINTS, CELLS, POINT, CELL = "points", "cells", "point", "cell"


def library() -> Any:
    try:
        import meshio
    except ImportError as error:
        raise UserError("mesh files need the meshio library: pip install 'hsidsl[meshes]'") from error
    return meshio


class _Finite(io.FileIO):
    """Several of meshio's readers would wait for ever at the end of a truncated file, for a line to come."""

    misses = 0

    def readinto(self, buffer: Any) -> int | None:
        self.misses += not (count := super().readinto(buffer))
        if self.misses > MOST_MISSES:
            raise EOFError("it ends too soon")
        return count


def _opened(path: Path, reader: str) -> IO:
    binary = io.BufferedReader(_Finite(str(path)))
    return binary if reader == "ply" else io.TextIOWrapper(binary, encoding="utf-8")


def open_mesh(path: Path, stack: ExitStack) -> Variables:
    """Each block of cells has a key such as `cells/0/triangle`."""
    meshio, name = library(), READERS[path.suffix.lower()]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # It warns of all that it skips.
        if name == "xdmf" and b"Temporal" in path.read_bytes():
            mesh, times = _series(meshio, path)
        else:
            source = stack.enter_context(_opened(path, name)) if name in BY_LINES else str(path)
            mesh, times = getattr(meshio, name).read(source), None
    if mesh.points.ndim != 2:
        raise EOFError("it has no points")
    constants = {key: x for key, x in mesh.field_data.items() if not key.startswith("med:")}  # lists of names
    variables = {key: held(np.reshape(x, (1, -1) if np.size(x) != 1 else 1)) for key, x in constants.items()}
    leading = ("case",) if times is None else ("case", "time")
    for key, (place, x) in (
        _values(mesh.point_data, mesh.cell_data) if times is None else times["values"]
    ).items():
        x = x[None, ..., 0] if x.shape[len(leading) :] == (1,) else x[None]
        x = x.reshape(*x.shape[: len(leading) + 1], -1) if x.ndim > len(leading) + 1 else x
        variables[key] = replace(held(x), dims=(*leading, place, f"{key}_component")[: x.ndim])
    if times:
        variables["time"] = replace(held(times["time"]), dims=("time",))
    variables[POINTS] = replace(held(mesh.points[None]), dims=("case", POINT, "coordinate"))
    return variables | {f"{CELLS}/{n}/{block.type}": held(block.data) for n, block in enumerate(mesh.cells)}


def _values(on_points: Mapping[str, Any], on_cells: Mapping[str, Any]) -> dict[str, tuple[str, np.ndarray]]:
    """Each array with its axis's name. If a file has `p` at both, that on the cells is `p_cells`."""
    joined = {f"{key}_cells" if key in on_points else key: np.concatenate(x) for key, x in on_cells.items()}
    return {key: (POINT, x) for key, x in on_points.items()} | {key: (CELL, x) for key, x in joined.items()}


def _series(meshio: Any, path: Path) -> tuple[Any, dict[str, Any]]:
    with meshio.xdmf.TimeSeriesReader(path) as reader:
        mesh = meshio.Mesh(*reader.read_points_cells())
        times, steps, on_cells = zip(*map(reader.read_data, range(reader.num_steps)), strict=True)
    steps = tuple(map(_values, steps, on_cells))
    values = {
        key: (place, np.stack([step[key][1] for step in steps])) for key, (place, _) in steps[0].items()
    }
    return mesh, {"time": np.array(times), "values": values}


def write_mesh(path: Path, geometry: Geometry, values: Mapping[str, np.ndarray]) -> None:
    """A cloud's points become cells of one corner, without which ParaView draws nothing."""
    meshio, points = library(), geometry.nodes.points
    cells = [(kind, block.astype(np.int64)) for kind, block in geometry.blocks]
    cells = cells or [("vertex", np.arange(len(points))[:, None])]
    data: dict[str, Any] = {"point_data": dict(values)}
    if geometry.centred:  # The faces on the boundary have no values, and are left out.
        firsts = np.cumsum([0, *(len(block) for _, block in cells)])
        cells = list(itertools.compress(cells, np.isin(firsts, geometry.nodes.incidence[0])))
        ends = np.cumsum([len(block) for _, block in cells])[:-1]
        data = {"cell_data": {key: np.split(x, ends) for key, x in values.items()}}
    mesh = meshio.Mesh(np.pad(points, ((0, 0), (0, 3 - points.shape[1]))), cells, **data)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        meshio.write(path, mesh, **WRITTEN[path.suffix.lower()])
