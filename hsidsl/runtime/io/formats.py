"""Which suffix is which format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hsidsl.atomic import PARTIAL
from hsidsl.runtime.io import hdf5, matlab, meshes, netcdf, npy, pytorch, zarr_stores
from hsidsl.runtime.io.arrays import reading
from hsidsl.runtime.io.contents import Contents
from hsidsl.runtime.io.conventions import interpret
from hsidsl.runtime.io.packing import as_stored
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.signatures import CLASSIC_NETCDF, signature
from hsidsl.runtime.io.table_writer import write_table
from hsidsl.runtime.io.tables import Table
from hsidsl.runtime.io.variables import Variables
from hsidsl.runtime.io.zarr_stores import is_store

OPENERS: dict[str, Callable[[Path, ExitStack], Variables]] = {
    ".npy": npy.open_npy,
    ".npz": npy.open_npz,
    **dict.fromkeys([".pt", ".pth"], pytorch.open_torch),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], hdf5.open_hdf5),
    ".mat": matlab.open_matlab,
    **dict.fromkeys([".nc", ".nc4", ".cdf"], netcdf.open_netcdf),
    ".zarr": zarr_stores.open_zarr,
    **dict.fromkeys(meshes.READERS, meshes.open_mesh),
}
WRITERS: dict[str, Callable[[Path, Results], None]] = {
    ".npz": npy.write_npz,
    **dict.fromkeys([".pt", ".pth"], pytorch.write_torch),
    **dict.fromkeys([".h5", ".hdf5"], hdf5.write_hdf5),
    ".mat": matlab.write_matlab,
    **dict.fromkeys([".nc", ".nc4"], netcdf.write_netcdf),
    ".zarr": zarr_stores.write_zarr,
    **dict.fromkeys([".csv", ".tsv"], write_table),
}
TABLES = (".csv", ".tsv")
KEYLESS = (".npy", ".pt", ".pth", ".zarr", *TABLES)  # the formats that may hold one array with no key


def is_table(path: Path) -> bool:
    return path.suffix.lower() not in OPENERS and not path.is_dir()


def data_among(paths: Iterable[Path]) -> list[Path]:
    """Of what a folder or a glob gives, the files of arrays; failing those the stores, then the tables."""
    shown = [path for path in paths if not any(part.startswith(PARTIAL) for part in path.parts)]
    shown = [path for path in shown if not path.name.startswith(".")]
    files = [path for path in shown if path.suffix.lower() in OPENERS and path.is_file()]
    # XDMF keeps its values in an HDF5 file beside it.
    indices = {path.with_suffix(".h5") for path in files if path.suffix.lower() in (".xdmf", ".xmf")}
    files = [path for path in files if path not in indices]
    # A mesh that lies among files of arrays only says where their points are.
    files = [path for path in files if path.suffix.lower() not in meshes.READERS] or files
    files = files or [path for path in shown if is_store(path) and not is_store(path.parent)]
    tables = [path for path in shown if path.suffix.lower() in TABLES and path.is_file()]
    one_kind = len({path.suffix for path in shown}) == 1  # as a glob such as `*.dat` gives
    return files or tables or [path for path in shown if one_kind and path.suffix.lower() in (".txt", ".dat")]


@contextmanager
def open_arrays(path: Path, literal: bool = False) -> Iterator[Contents]:
    """If `literal`, as for runs of format 2: only netCDF is unpacked, and unwritten parts are not missing."""
    with ExitStack() as stack:
        with reading(path):
            opener = _opener(path)
            variables = opener(path, stack) if opener else {}
            if literal:
                packed = opener is netcdf.open_netcdf
                variables = {key: as_stored(one, packed) for key, one in variables.items()}
            contents = interpret(variables, path) if opener else Table(path)
        yield contents


def _opener(path: Path) -> Callable[[Path, ExitStack], Variables] | None:
    """None for text, whatever its suffix."""
    if path.is_dir() or path.suffix.lower() == ".zarr":
        return zarr_stores.open_zarr
    return (
        netcdf.open_netcdf if signature(path).startswith(CLASSIC_NETCDF) else OPENERS.get(path.suffix.lower())
    )
