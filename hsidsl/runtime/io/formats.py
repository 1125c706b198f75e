"""Which suffix is which format."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import hdf5, matlab, netcdf, npy, pytorch
from hsidsl.runtime.io.arrays import Array, reading
from hsidsl.runtime.io.conventions import interpret
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variables

OPENERS: dict[str, Callable[[Path, ExitStack], Variables]] = {
    ".npy": npy.open_npy,
    ".npz": npy.open_npz,
    **dict.fromkeys([".pt", ".pth"], pytorch.open_torch),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], hdf5.open_hdf5),
    ".mat": matlab.open_matlab,
    **dict.fromkeys([".nc", ".nc4", ".cdf"], netcdf.open_netcdf),
}
WRITERS: dict[str, Callable[[Path, Results], None]] = {
    ".npz": npy.write_npz,
    **dict.fromkeys([".pt", ".pth"], pytorch.write_torch),
    **dict.fromkeys([".h5", ".hdf5"], hdf5.write_hdf5),
    ".mat": matlab.write_matlab,
    **dict.fromkeys([".nc", ".nc4"], netcdf.write_netcdf),
}
KEYLESS = (".npy", ".pt", ".pth")  # the formats that may hold one array with no key


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, Array]]:
    """The file's numeric arrays. A lone array has the key "", `/` nests, and `@` marks an attribute."""
    if path.suffix.lower() not in OPENERS:
        raise UserError(f"cannot tell the format of {path}: its suffix is not one of {' '.join(OPENERS)}")
    with ExitStack() as stack:
        with reading(path):
            arrays = interpret(OPENERS[path.suffix.lower()](path, stack), path)
        yield arrays
