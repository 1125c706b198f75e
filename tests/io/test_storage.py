"""Files that are valid, and hold something else than plain arrays."""

import json
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
import xarray
import zarr
from data.samples import noise, save, save_hdf5

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.records import find_files, records
from hsidsl.runtime.io import open_arrays

X = noise(20, 6, 8)


def read(path, key="y"):
    found = [record.array.whole() for record in records(find_files(path), key)]
    return np.stack(found) if "*" in key else found[0]


def only(*kept):
    expected = np.full(X.shape, np.nan)
    for index in kept:
        expected[index] = X[index]
    return expected


@pytest.mark.parametrize("fill", [None, -1.0])
@pytest.mark.parametrize(
    "chunks, kept",
    [
        ((1, 6, 8), [np.s_[:7], np.s_[9]]),
        ((4, 3, 3), [np.s_[:7]]),
        ((4, 6, 8), [np.s_[:2], np.s_[13:]]),
        ((20, 6, 3), [np.s_[..., :4]]),
        ((2, 3, 4), [np.s_[:, :3], np.s_[:10]]),
        (None, []),
    ],
)
def test_what_was_never_written_is_missing(tmp_path, chunks, kept, fill):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("y", X.shape, "f4", chunks=chunks, fillvalue=fill)
        for index in kept:
            dataset[index] = X[index]
    with open_arrays(tmp_path / "a.h5") as arrays:
        for index in (np.s_[:, :, :], np.s_[3:15:2, 1:, ::3]):
            assert np.array_equal(arrays["y"].read(index), only(*kept)[index], equal_nan=True)


def test_written_zeros_stay_zeros(tmp_path):
    save_hdf5(tmp_path / "a.h5", {"y": np.nan_to_num(only(np.s_[:7]))}, chunks=(4, 3, 3))
    assert np.array_equal(read(tmp_path / "a.h5"), np.nan_to_num(only(np.s_[:7])))


@pytest.mark.parametrize("size", [20, None])
def test_netcdf_records_that_were_never_written_are_missing(tmp_path, size):
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions = {"time": size, "a": 6, "b": 8}
        if size is None:
            file.resize_dimension("time", 20)
        file.create_variable("y", ("time", "a", "b"), "f4", chunks=(4, 6, 8))[:7] = X[:7]
        file.create_variable("a", ("time", "a", "b"), data=X)
    assert np.array_equal(read(tmp_path / "a.nc"), only(np.s_[:7]), equal_nan=True)
    assert np.array_equal(read(tmp_path / "a.nc", "a"), X)


def test_a_virtual_dataset_needs_its_sources(tmp_path):
    layout = h5py.VirtualLayout(X.shape, "f4")
    for name, index in (("even.h5", np.s_[:10:2]), ("late.h5", np.s_[10:])):
        save_hdf5(tmp_path / name, {"part": X[index]})
        layout[index] = h5py.VirtualSource(name, "part", X[index].shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("y", layout)
    assert np.array_equal(read(tmp_path / "all.h5"), only(np.s_[:10:2], np.s_[10:]), equal_nan=True)
    with h5py.File(tmp_path / "late.h5", "w") as file:
        file.create_dataset("part", X[10:].shape, "f4")
    with pytest.raises(UserError, match="late.h5 were never written"):
        read(tmp_path / "all.h5")
    save_hdf5(tmp_path / "late.h5", {"renamed": X[10:]})
    with pytest.raises(UserError, match="late.h5 has no array `part`"):
        read(tmp_path / "all.h5")
    (tmp_path / "late.h5").unlink()
    with pytest.raises(UserError, match="source late.h5 is missing"):
        read(tmp_path / "all.h5")


def test_links_are_followed_and_no_case_is_read_twice(tmp_path):
    save_hdf5(tmp_path / "other.h5", {"run/y": X[3]})
    save_hdf5(tmp_path / "a.h5", {f"{i}/y": X[i] for i in range(3)})
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.update({"3": h5py.ExternalLink("other.h5", "/run"), "latest": h5py.SoftLink("/2")})
        file.update({"0/root": h5py.SoftLink("/"), "1/itself": file["1"], "best": file["1"]})
    assert np.array_equal(read(tmp_path / "a.h5", "*/y"), X[:4])
    assert np.array_equal([read(tmp_path / "a.h5", f"{name}/y") for name in ("best", "latest")], X[1:3])
    (tmp_path / "other.h5").unlink()
    with pytest.raises(UserError, match="`3` in .* is a link to /run in other.h5, which is missing"):
        read(tmp_path / "a.h5", "*/y")
    assert np.array_equal(read(tmp_path / "a.h5", "0/y"), X[0])


def test_a_missing_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("y", (4,), "f4", compression=32999, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"packed")
        file["x"] = X
    with pytest.raises(UserError, match="HDF5 filter 32999, which is missing"):
        read(tmp_path / "a.h5")
    assert np.array_equal(read(tmp_path / "a.h5", "x"), X)


@pytest.mark.parametrize(
    "name, start, cause",
    [
        ("a.hdf", b"\x0e\x03\x13\x01\x00", "HDF4"),
        ("a.nc", b"CDF\x05\x00", "CDF-5"),
        ("a.cdf", b"\xcd\xf3\x00\x01\x00\x00\xff\xff", "NASA"),
        ("a.nc", b"GRIB\x00\x00\x00\x02", "GRIB"),
        ("a.pt", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.npz", b"\n<!DOCTYPE html>", "web page"),
        ("a.mat", b"# Created by Octave 8", "Octave"),
    ],
)
def test_another_format_is_named(tmp_path, name, start, cause):
    (tmp_path / name).write_bytes(start)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / name)


def test_ragged_lists_do_not_spoil_a_file(tmp_path):
    tensors = [torch.tensor(X[0]), torch.tensor(X[1, :4])]
    content = {"y": torch.tensor(X), "sizes": [[1, 2], [3]], "pairs": [tensors], "list": tensors}
    torch.save(content | {"sparse": torch.tensor(X).to_sparse(), "none": [1, None]}, tmp_path / "a.pt")
    assert np.array_equal(read(tmp_path / "a.pt"), X) and np.array_equal(read(tmp_path / "a.pt", "sparse"), X)
    with pytest.raises(UserError, match=r"list of arrays whose shapes differ, from \(4, 8\) to \(6, 8\)"):
        read(tmp_path / "a.pt", "list")


def test_matlab_73_gives_the_keys_and_values_of_version_5(tmp_path):
    cells, sparse = np.empty((2, 2), object), scipy.sparse.csc_matrix(X[0] * (X[0] > 0), dtype=float)
    structs = np.array([[(X[4],), (X[5],)]], [("u", object)])
    for i in range(4):
        cells[divmod(i, 2)] = X[i]
    content = {"cells": cells, "runs": structs, "sparse": sparse, "empty": np.empty((0, 3))}
    scipy.io.savemat(tmp_path / "5.mat", content | {"one": {"sparse": sparse}})
    with h5py.File(tmp_path / "73.mat", "w", userblock_size=512) as file:
        stored = np.array([file.create_dataset(f"#refs#/{i}", data=X[i].T).ref for i in range(6)])
        file.create_dataset("cells", data=stored[:4].reshape(2, 2).T, dtype=h5py.ref_dtype)
        file.create_dataset("runs/u", data=stored[4:, None], dtype=h5py.ref_dtype)
        file.update({"sparse/data": sparse.data, "sparse/ir": sparse.indices, "sparse/jc": sparse.indptr})
        file.update({"empty": np.uint64([0, 3]), "one/sparse": file["sparse"], "table": np.uint32([[1, 2]])})
        file["cells"].attrs["MATLAB_class"] = np.bytes_("cell")
        file["sparse"].attrs["MATLAB_sparse"] = 6
        file["empty"].attrs["MATLAB_empty"] = 1
        file["table"].attrs["MATLAB_object_decode"] = 3
    for path in tmp_path.iterdir():
        assert np.array_equal(read(path, "cells/*"), X[:4]) and np.array_equal(read(path, "runs/*/u"), X[4:6])
        assert np.array_equal([read(path, "sparse"), read(path, "one/sparse")], [sparse.toarray()] * 2)
        assert read(path, "empty").shape == (0, 3)
    with pytest.raises(UserError, match="MATLAB's objects"):
        read(tmp_path / "73.mat", "table")


def test_files_that_matlab_itself_wrote_open():
    folder = Path(scipy.io.matlab.__file__).parent / "tests/data"
    if not (paths := sorted(folder.glob("test*_7.4_GLNX86.mat"))):
        pytest.skip("SciPy is installed without its tests")
    for path in [*paths, folder / "some_functions.mat", *folder.glob("testmatlabstring*")]:
        with open_arrays(path) as arrays:
            assert all(array.whole().shape == array.shape for array in arrays.values())


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_s_fill_value_marks_gaps_only_where_xarray_means_it_to(tmp_path, version):
    gappy = xarray.Dataset({key: (("case", "a", "b"), only(np.s_[:7])) for key in ("y", "packed")})
    packed = {"dtype": "i2", "scale_factor": 1e-3, "_FillValue": -5000}
    encoding = {"y": {"_FillValue": -7.0, "chunks": (4, 6, 8)}, "packed": packed}
    gappy.to_zarr(tmp_path / "x.zarr", zarr_format=version, encoding=encoding, consolidated=False)
    for key in encoding:
        assert np.allclose(read(tmp_path / "x.zarr", key), only(np.s_[:7]), atol=1e-3, equal_nan=True)
    plain = np.nan_to_num(only(np.s_[:7]))
    zarr.create_array(tmp_path / "y.zarr", data=plain, chunks=(4, 6, 8), zarr_format=version)
    assert np.array_equal(read(tmp_path / "y*"), plain)


def test_a_pickled_zarr_array_is_never_read(tmp_path):
    store = save(tmp_path, "store", x=X, y=X)
    metadata = json.loads((store / "y/.zarray").read_text())
    (store / "y/.zarray").write_text(json.dumps(metadata | {"compressor": {"id": "pickle"}}))
    with pytest.raises(UserError, match="could run code"):
        read(store)
    assert np.array_equal(read(store, "x"), X)
