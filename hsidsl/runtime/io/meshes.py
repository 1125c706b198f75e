"""VTU, XDMF, Gmsh and the other formats of meshio. A file is one case, which in XDMF may have many times."""

import io
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io.variables import Variables, held, unreadable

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
WRITTEN: dict[str, dict[str, Any]] = {
    ".vtu": {},
    ".vtk": {},
    ".xdmf": {"data_format": "XML"},  # or the values would be in a second file
    ".msh": {"file_format": "gmsh22"},
}
POINTS, CELLS, POINT = "points", "cells", "point"
ON_CELLS = "has a value for each cell, and fields have one for each point. Convert it, as ParaView's filter "
ON_CELLS += "Cell Data to Point Data does"


def library() -> Any:
    try:
        import meshio
    except ImportError as error:
        raise UserError("mesh files need the meshio library: pip install 'hsidsl[meshes]'") from error
    return meshio


def open_mesh(path: Path, stack: ExitStack) -> Variables:
    """Each block of cells has a key such as `cells/0/triangle`."""
    meshio, name = library(), READERS[path.suffix.lower()]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # It warns of all that it skips.
        if name == "xdmf" and b"Temporal" in path.read_bytes():
            mesh, times = _series(meshio, path)
        else:
            mesh, times = getattr(meshio, name).read(str(path)), None
    variables = {key: unreadable(ON_CELLS) for key in mesh.cell_data}
    variables |= {
        key: held(np.reshape(x, (1, -1) if np.size(x) > 1 else 1)) for key, x in mesh.field_data.items()
    }
    leading = ("case",) if times is None else ("case", "time")
    for key, x in (mesh.point_data if times is None else times.pop("values")).items():
        x = x[None, ..., 0] if x.shape[len(leading) :] == (1,) else x[None]
        x = x.reshape(*x.shape[: len(leading) + 1], -1) if x.ndim > len(leading) + 1 else x
        variables[key] = replace(held(x), dims=(*leading, POINT, f"{key}_component")[: x.ndim])
    if times:
        variables["time"] = replace(held(times["time"]), dims=("time",))
    variables[POINTS] = replace(held(mesh.points[None]), dims=("case", POINT, "coordinate"))
    return variables | {f"{CELLS}/{n}/{block.type}": held(block.data) for n, block in enumerate(mesh.cells)}


def _series(meshio: Any, path: Path) -> tuple[Any, dict[str, Any]]:
    with meshio.xdmf.TimeSeriesReader(path) as reader:
        mesh = meshio.Mesh(*reader.read_points_cells())
        times, steps, on_cells = zip(*map(reader.read_data, range(reader.num_steps)), strict=True)
    mesh.cell_data = on_cells[0]
    values = {key: np.stack([step[key] for step in steps]) for key in steps[0]}
    return mesh, {"time": np.array(times), "values": values}


def write_mesh(
    path: Path, points: np.ndarray, blocks: Sequence[tuple[str, np.ndarray]], values: Mapping[str, np.ndarray]
) -> None:
    """A cloud's points become cells of one corner, without which ParaView draws nothing."""
    meshio = library()
    cells = [(kind, block.astype(np.int64)) for kind, block in blocks]
    cells = cells or [("vertex", np.arange(len(points))[:, None])]
    mesh = meshio.Mesh(np.pad(points, ((0, 0), (0, 3 - points.shape[1]))), cells, point_data=dict(values))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        meshio.write(path, mesh, **WRITTEN[path.suffix.lower()])
