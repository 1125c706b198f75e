"""Which suffix is which format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hsidsl.atomic import PARTIAL
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import hdf5, matlab, netcdf, npy, pytorch, zarr_stores
from hsidsl.runtime.io.arrays import reading
from hsidsl.runtime.io.contents import Contents
from hsidsl.runtime.io.conventions import interpret
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.signatures import CLASSIC_NETCDF, signature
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
}
WRITERS: dict[str, Callable[[Path, Results], None]] = {
    ".npz": npy.write_npz,
    **dict.fromkeys([".pt", ".pth"], pytorch.write_torch),
    **dict.fromkeys([".h5", ".hdf5"], hdf5.write_hdf5),
    ".mat": matlab.write_matlab,
    **dict.fromkeys([".nc", ".nc4"], netcdf.write_netcdf),
    ".zarr": zarr_stores.write_zarr,
}
KEYLESS = (".npy", ".pt", ".pth", ".zarr")  # the formats that may hold one array with no key


def data_among(paths: Iterable[Path]) -> list[Path]:
    """Of what a folder or a glob gives, the files of arrays; failing those, the stores."""
    shown = [path for path in paths if not any(part.startswith(PARTIAL) for part in path.parts)]
    shown = [path for path in shown if not path.name.startswith(".")]
    files = [path for path in shown if path.suffix.lower() in OPENERS and path.is_file()]
    return files or [path for path in shown if is_store(path) and not is_store(path.parent)]


@contextmanager
def open_arrays(path: Path) -> Iterator[Contents]:
    with ExitStack() as stack:
        with reading(path):
            contents = interpret(_opener(path)(path, stack), path)
        yield contents


def _opener(path: Path) -> Callable[[Path, ExitStack], Variables]:
    if path.is_dir() or path.suffix.lower() == ".zarr":
        return zarr_stores.open_zarr
    if signature(path).startswith(CLASSIC_NETCDF):
        return netcdf.open_netcdf
    if path.suffix.lower() not in OPENERS:
        raise UserError(f"cannot tell the format of {path}: its suffix is not one of {' '.join(OPENERS)}")
    return OPENERS[path.suffix.lower()]
