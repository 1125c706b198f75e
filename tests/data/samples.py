"""Small data files in every format, and shorthand for loading them."""

import runpy
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch

from hsidsl import compiler
from hsidsl.runtime.data import Coupling, load, read_inputs
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.drafting import draft
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, File

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="other people's files are not in the repository"
)


def box(*sizes):
    return Grid(tuple(map(Axis, sizes)))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def waves(count, *sizes, seed=0):
    """Smooth periodic fields: the same functions at every size."""
    random, modes = np.random.default_rng(seed), np.indices([3] * len(sizes)).reshape(len(sizes), -1)
    points = np.stack(np.meshgrid(*(np.arange(n) / n for n in sizes), indexing="ij"), -1)
    phase = 2 * np.pi * points @ modes
    basis = np.concatenate([np.cos(phase), np.sin(phase)], -1)
    return np.moveaxis(basis @ random.standard_normal((count, basis.shape[-1])).T, -1, 0)


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **options)


def save_matlab_73(path, arrays, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            if array.dtype.kind == "c":
                array = np.rec.fromarrays([array.real, array.imag], names="real,imag")
            file.create_dataset(key, data=array.T, **options)


def save_netcdf(path, arrays, engine="h5netcdf"):
    import xarray

    variables = {key: ([f"{key}{i}" for i in range(a.ndim)], a) for key, a in arrays.items()}
    xarray.Dataset(variables).to_netcdf(path, engine=engine)


def save_zarr(path, arrays, version=3):
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=version)
    for key, array in arrays.items():
        group.create_array(key, data=array)


def save_npz(path, arrays, write=np.savez):
    with path.open("wb") as file:
        write(file, **arrays)


def save_folder(path, arrays):
    path.mkdir()
    for key, array in arrays.items():
        np.save(path / f"{key}.npy", array)


def tensors(arrays):
    return {key: torch.from_numpy(np.array(array)) for key, array in arrays.items()}


SAVERS = {
    "a.npz": save_npz,
    "UPPER.NPZ": save_npz,
    "zipped.npz": lambda path, arrays: save_npz(path, arrays, np.savez_compressed),
    "fortran.npz": lambda path, arrays: save_npz(path, {k: np.asfortranarray(a) for k, a in arrays.items()}),
    "wide.npz": lambda path, arrays: save_npz(path, {k: a.astype(">f8") for k, a in arrays.items()}),
    "folder": save_folder,
    "a.pt": lambda path, arrays: torch.save(tensors(arrays), path),
    "old.pth": lambda path, arrays: torch.save(tensors(arrays), path, _use_new_zipfile_serialization=False),
    "a.h5": save_hdf5,
    "chunked.hdf5": lambda path, arrays: save_hdf5(path, arrays, compression="gzip"),
    "v5.mat": scipy.io.savemat,
    "v73.mat": save_matlab_73,
    "a.nc": save_netcdf,
    "classic.nc": lambda path, arrays: save_netcdf(path, arrays, "scipy"),
    "a.zarr": save_zarr,
    "store": lambda path, arrays: save_zarr(path, arrays, 2),
}


def save(folder, name="a.npz", **arrays):
    SAVERS.get(name, save_npz)(folder / name, arrays)
    return folder / name


def couple(path, grid, x0="x", x1="y", **options):
    def side(given):
        given = [given] if isinstance(given, str | Field) else given
        return (
            tuple(Field(f) if isinstance(f, str) else f for f in given) if isinstance(given, list) else given
        )

    return load(Coupling(File(path), side(x0), side(x1), **options), grid)


def accepted(given, side):
    """The inputs, or an error with the first reason if any case is refused."""
    inputs = read_inputs(given, side)
    if inputs.refusals:
        raise UserError(inputs.refusals[min(inputs.refusals)].reason)
    return inputs


def values(dataset, side, *parts):
    """Cases in physical units; by default all of them, in order."""
    chosen = [getattr(dataset, part) for part in parts or ("train", "validation", "test")]
    return dataset.sides[side].physical(torch.cat([part.take(slice(None), side) for part in chosen])).numpy()


def load_spec(spec, folder, *settings):
    files, findings = compiler.generate(spec, folder / "generated", settings)
    assert files, findings.diagnostics
    compiler.write(files, folder / "generated", spec)
    program = runpy.run_path(str(folder / "generated/model.py"))["PROGRAM"]
    return load(program.coupling, program.grid)


def drafted(data, folder):
    (spec := folder / "drafted.hsi").write_text(draft(data, spec).spec, encoding="utf-8")
    return load_spec(spec, folder)
