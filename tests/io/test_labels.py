import json
from pathlib import Path

import h5py
import iris_sample_data
import numpy as np
import pytest
import scipy.io
import xarray
from data.samples import SHARED, needs_shared, noise

from hsidsl.runtime.io import Coordinate, Labels, in_memory, open_arrays, write_arrays

IRIS, DAY = Path(iris_sample_data.path), 86400.0


def labels_of(path, key):
    with open_arrays(path) as arrays:
        return arrays[key].labels


def winds():
    time = ("time", [0, 1, 3], {"units": "days since 2000-01-01"})
    coords = {
        "time": time,
        "p": ("p", [850, 500], {"units": "hPa"}),
        "row": ("row", [60.0, 50, 40, 30], {"units": "degrees_north"}),
        "height": ((), 10.0, {"units": "m"}),
    }
    attrs = {"units": "degrees", "standard_name": "wind_from_direction"}
    return xarray.Dataset({"u": (("time", "p", "row"), noise(3, 2, 4), attrs)}, coords)


@pytest.mark.parametrize(
    "form", ["4.nc", "3.nc", "4.h5", "2.zarr", "3.zarr", "dataset", "decoded", "cftime", "array", "tree"]
)
def test_every_form_gives_the_same_labels(tmp_path, form):
    if "." in form:
        if form.endswith("zarr"):
            winds().to_zarr(tmp_path / form, zarr_format=int(form[0]), consolidated=False)
        else:
            winds().to_netcdf(tmp_path / form, engine="scipy" if form == "3.nc" else "h5netcdf")
        labels = labels_of(tmp_path / form, "u")
    else:
        given = {
            "dataset": winds(),
            "decoded": xarray.decode_cf(winds()),
            "cftime": xarray.decode_cf(winds()).convert_calendar("standard", use_cftime=True),
            "array": {"u": xarray.decode_cf(winds())["u"]},
            "tree": xarray.DataTree(winds()),
        }
        labels = in_memory(given[form])["u"].labels
    assert (labels.units, labels.period, labels.descriptive) == ("degrees", 360, False)
    assert [labels.axes[axis].role for axis in range(3)] == ["T", "Z", "latitude"]
    assert labels.axes[0].values.tolist() == [(10957 + day) * DAY for day in (0, 1, 3)]
    assert labels.axes[0].calendar == "standard" and labels.axes[2].values.tolist() == [60, 50, 40, 30]
    assert [(one.name, float(one.values)) for one in labels.scalars] == [("height", 10)]


@pytest.mark.parametrize(
    "value, units, calendar, date, common",
    [
        (24, "hours since 1999-12-31", None, "2000-01-01", "standard"),
        (730119, "days since 0001-01-01", "proleptic_gregorian", "2000-01-01", "standard"),
        (730121, "days since 1-1-1 00:00:0.0", "Gregorian", "2000-01-01", "standard"),
        (1, "d after 1999-12-31", None, "2000-01-01", "standard"),
        (0, "days since 1999-12-19", "julian", "2000-01-01", "standard"),
        (0, "seconds since 2000-01-01T02:00:00+02:00", None, "2000-01-01", "standard"),
        (59, "days since 2000-01-01", "360_day", "2000-02-30", "360_day"),
        (59, "days since 2000-01-01", "365_day", "2000-03-01", "noleap"),
        (365, "days since 0000-01-01", "noleap", "0001-01-01", "noleap"),
        (1, "months since 2000-01-01", "standard", "1 months since 2000-01-01", None),
    ],
)
def test_dates_are_decoded_in_their_calendar(value, units, calendar, date, common):
    attrs = {"units": units} | ({"calendar": calendar} if calendar else {})
    time = in_memory(xarray.Dataset({"u": ("x", [1, 2]), "day": ((), value, attrs)}))["u"].labels.time
    assert (time.describe(float(time.values)), time.calendar) == (date, common)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_times_that_are_no_dates_do_not_spoil_a_file(tmp_path, engine):
    months = ("time", [0.0, 1], {"units": "months since 2000-01-01"})
    xarray.Dataset({"u": ("time", [1.0, 2])}, {"time": months}).to_netcdf(tmp_path / "a.nc", engine=engine)
    assert labels_of(tmp_path / "a.nc", "u").axes[0].values.tolist() == [0, 1]


def test_a_snapshot_s_time_is_found_wherever_it_is_kept(tmp_path):
    u = noise(5, 7)
    np.savez(tmp_path / "a.npz", u=u, t=0.05)
    scipy.io.savemat(tmp_path / "a.mat", {"u": u, "time": 0.05})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"group/u": u, "own/u": u, "dated/u": u})
        file["group"].attrs["Time"] = file["own/u"].attrs["t"] = 0.05
        file["dated"].attrs["date"] = "1970-01-02"
    places = [("a.npz", "u"), ("a.mat", "u"), ("a.h5", "group/u"), ("a.h5", "own/u"), ("a.h5", "dated/u")]
    assert [labels_of(tmp_path / name, key).time.values for name, key in places] == [0.05] * 4 + [DAY]


def test_a_vector_of_times_labels_the_one_axis_of_its_length():
    arrays = in_memory({"u": noise(4, 3), "square": noise(3, 3), "t": np.array([[0.0], [1], [3]])})
    assert arrays["u"].labels.axes[1].values.tolist() == [0, 1, 3] and not arrays["square"].labels.axes
    assert not in_memory({"u": noise(4, 3), "t": np.array([2.0, 1, 3])})["u"].labels.axes


def test_real_files_have_their_coordinates_told_from_their_fields():
    with open_arrays(next((IRIS / "NEMO").glob("*20150101*"))) as arrays:
        assert [key for key in arrays if "@" not in key and not arrays[key].labels.descriptive] == ["tos"]
        labels = arrays["tos"].labels
    assert str(labels.axes[0].dates()[0]) == "2015-01-16 00:00:00" and labels.time is None
    assert {one.role for axes, one in labels.auxiliary if axes == (1, 2)} == {"latitude", "longitude"}
    assert labels_of(IRIS / "hybrid_height.nc", "air_potential_temperature").time.name == "time"


@needs_shared
def test_coordinates_need_not_be_named_as_their_dimensions():
    axes = labels_of(SHARED / "data/geocat/sstdata_netcdf.nc", "sst").axes
    assert [(axes[i].name, axes[i].role) for i in (1, 2)] == [("lat", "latitude"), ("lon", "longitude")]
    assert 0 not in labels_of(SHARED / "data/geocat/pre.8912.mon.nc", "pre").axes


def test_labels_survive_json_and_are_written_as_cf(tmp_path):
    labels = labels_of(IRIS / "A1B_north_america.nc", "air_temperature")
    axes = {i: Coordinate.from_json(json.loads(json.dumps(one.to_json()))) for i, one in labels.axes.items()}
    assert axes == labels.axes
    chunks = [{"mean": noise(240, 37, 49), "reason": np.array(["", "why"] * 120)}]
    dims = {"mean": ["time", "lat", "lon"], "reason": ["time"]}
    write_arrays(tmp_path / "o.nc", chunks, dims, labels={"mean": Labels("K", axes=axes)})
    written = xarray.load_dataset(tmp_path / "o.nc")
    source = xarray.load_dataset(IRIS / "A1B_north_america.nc")
    assert (written["time"].values == source["time"].values).all() and written["mean"].units == "K"
    assert written["lon"].attrs == source["longitude"].attrs and written["reason"][1] == "why"
