"""A run of format 2 goes on reading its data and its inputs as it did."""

import h5py
import numpy as np
import pytest
import torch
import xarray

from hsidsl.runtime.data import Coupling, load_as_trained, read_inputs
from hsidsl.runtime.data.dataset import LITERAL
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.fields import Field, File

VALUES = np.random.RandomState(0).randint(-300, 300, (40, 8)).astype(float)


def out_of_range_and_with_a_gap_in_time(folder):
    days = np.delete(xarray.date_range("2001-01-01", periods=41), 5)
    array = xarray.DataArray(VALUES, {"time": days}, ("time", "x"), "u", {"valid_range": [-200.0, 200.0]})
    array.to_netcdf(folder / "a.nc", engine="h5netcdf")
    return folder / "a.nc", VALUES


def diverged(folder):
    values = VALUES * np.where(np.arange(40) == 7, 1e6, 1)[:, None]
    np.savez(folder / "a.npz", u=values)
    return folder / "a.npz", values


def flagged_in_one_frame_and_real_in_another(folder):
    values = VALUES.copy()
    values[3, :2], values[9:12, 0] = (-999, -900), -999
    np.savez(folder / "a.npz", u=values)
    values[9:12, 0] = np.nan
    return folder / "a.npz", values


def packed_and_partly_written(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("u", VALUES.shape, "i2", chunks=(1, 8))[10:] = VALUES[10:]
        file["u"].attrs["scale_factor"] = 0.01
    return folder / "a.h5", VALUES * (np.arange(40) >= 10)[:, None]


@pytest.mark.parametrize(
    "write",
    [
        out_of_range_and_with_a_gap_in_time,
        diverged,
        flagged_in_one_frame_and_real_in_another,
        packed_and_partly_written,
    ],
)
def test_the_values_are_those_that_it_was_trained_on(tmp_path, write, capsys):
    path, expected = write(tmp_path)
    coupling = Coupling(File(path), (Field("u"),), (Field("u"),), lag=1)
    dataset = load_as_trained(coupling, Grid((Axis(8),)), torch.device("cpu"), LITERAL + "0")
    side, count = dataset.sides["x0"], len(dataset.train)
    assert dataset.digest.startswith(LITERAL) and count == 23 and not capsys.readouterr().err
    for cases in (dataset.train.sides["x0"], read_inputs(path, side).cases):
        found = side.physical(cases.take(slice(count)))[..., 0]
        np.testing.assert_allclose(found, expected[:count], rtol=1e-6, atol=1e-6 * np.nanstd(expected))
