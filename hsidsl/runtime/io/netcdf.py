"""netCDF 3 and 4."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py

from hsidsl.runtime.io.datasets import as_dataset, variables_of
from hsidsl.runtime.io.hdf5_storage import guarded
from hsidsl.runtime.io.results import Results
from hsidsl.runtime.io.variables import Variables


def open_netcdf(path: Path, stack: ExitStack) -> Variables:
    import xarray

    # Each is named, since open_groups does not heed decode_cf.
    steps = ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "cache")
    options: dict[str, Any] = dict.fromkeys(steps, False)
    file = stack.enter_context(h5py.File(path, "r")) if h5py.is_hdf5(path) else None
    if file is not None:
        list(file.attrs)  # If they are damaged, h5netcdf would print a traceback while it gave up.
        groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="access", **options)
    else:
        groups = {"/": xarray.open_dataset(path, engine="scipy", **options)}
    variables: Variables = {}
    for group, dataset in groups.items():
        variables |= variables_of(stack.enter_context(dataset), group)
    if file is not None:
        for key, variable in variables.items():
            # netCDF renames a variable that shares a dimension's name without being its coordinate.
            renamed = "/_nc4_non_coord_".join(f"/{key}".rsplit("/", 1))
            if variable.dims is not None:
                variables[key] = guarded(variable, file, renamed if renamed in file else key, key)
    return variables


def write_netcdf(path: Path, results: Results) -> None:
    has_complex = any(array.dtype.kind == "c" for array in results.arrays.values())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are writing invalid netcdf")  # it names the temporary file
        as_dataset(results).to_netcdf(path, engine="h5netcdf", invalid_netcdf=has_complex)
