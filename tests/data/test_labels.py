"""Coordinates, channels and units decide what an array's entries are."""

import json

import numpy as np
import pytest
import xarray
from data.labelled import (
    GLOBE,
    LAT,
    LON,
    RESTATED,
    channels_last,
    from_the_date_line,
    trained_on,
    wind,
    write,
)
from data.samples import SHARED, accepted, box, couple, needs_shared, values, waves

from hsidsl.runtime.data import Gaussian
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, FieldSet, File, Observe

NEW = wind(3, seed=1)
each_way = pytest.mark.parametrize("restated", RESTATED.values(), ids=RESTATED)


@pytest.fixture(scope="module")
def side(tmp_path_factory):
    stored = trained_on(tmp_path_factory.mktemp("wind"), wind()).sides["x0"].to_json()
    return FieldSet.from_json(json.loads(json.dumps(stored, allow_nan=False)))


def seen(given, side):
    """What the model is shown, in physical units on the training grid."""
    inputs = accepted(given, side)
    return side.physical(inputs.grid.move(inputs.take(slice(None)), side.grid)).numpy()


@each_way
def test_a_new_input_is_read_by_its_labels(side, restated, tmp_path):
    field = restated(NEW)
    for given in (field, xarray.Dataset({"a": field}), write(tmp_path / "new.nc", a=field)):
        np.testing.assert_allclose(seen(given, side), channels_last(NEW), atol=1e-5)


@each_way
def test_training_files_and_test_files_are_read_by_their_labels(restated, tmp_path):
    write(tmp_path / "part1.nc", a=wind(20))
    write(tmp_path / "part2.nc", a=restated(wind(20, seed=2)))
    test = File(write(tmp_path / "test.nc", a=restated(NEW)))
    dataset = couple(tmp_path / "part*.nc", GLOBE, "a", "a", test=test)
    expected = np.concatenate([channels_last(part) for part in (wind(20), wind(20, seed=2), NEW)])
    np.testing.assert_allclose(values(dataset, "x1"), expected, atol=1e-5)


@pytest.mark.parametrize(
    "points, shape, error",
    [
        ({"lat": np.linspace(-75, 75, 16), "level": [1000, 500, 850]}, (12, 16), 1e-5),
        ({"lon": np.arange(17) * 22.5}, (12, 16), 1e-5),
        ({"lat": np.linspace(55, -55, 23), "lon": np.arange(32) * 11.25 - 180}, (23, 32), 1e-5),
        ({"lat": np.linspace(-85, 85, 35)}, (23, 16), 1e-5),
        ({"lat": 55 * np.sin(np.linspace(-1.2, 1.2, 12)) / np.sin(1.2)}, (12, 16), 1e-3),
        ({"lat": np.linspace(-60, 60, 13), "lon": LON + 11.25}, (12, 16), 3e-3),
        ({"lat": np.linspace(-90, 90, 60)}, (40, 16), 1e-3),
        ({"lat": np.linspace(-55, 55, 7), "lon": np.arange(8) * 45.0}, (7, 8), 2e-2),
    ],
    ids=["wider", "0 and 360", "finer", "finer and wider", "stretched", "shifted", "unrelated", "coarser"],
)
def test_other_points_that_cover_the_domain_are_used(side, points, shape, error):
    given = wind(3, seed=1, **points)
    assert accepted(given, side).grid.shape == shape
    np.testing.assert_allclose(seen(given, side), channels_last(NEW), atol=error)


@pytest.mark.parametrize(
    "given, message",
    [
        (wind(3, lat=LAT + 30), "`lat` runs from -25 .* does not cover.*nothing near -55"),
        (NEW.isel(lat=slice(1, None)), "`lat`.*does not cover"),
        (NEW.isel(lon=slice(12)), "`lon`.*does not cover.*nothing near 270"),
        (NEW.drop_isel(lat=[4, 5, 6]), "`lat`.*does not cover"),
        (wind(3, level=[850, 300]), "`level` has 850 hPa, 300 hPa, but the model needs 500 hPa"),
        (NEW.assign_attrs(units="K"), "`K` and `m s-1` are units of different kinds"),
        (NEW.assign_coords(level=("level", [850, 500], {"units": "m"})), "`level` is not measured"),
    ],
    ids=["region", "crop", "part of the circle", "hole", "level", "units", "units of a level"],
)
def test_what_does_not_match_is_refused_by_name(side, given, message, tmp_path):
    with pytest.raises(UserError, match=message):
        accepted(given, side)
    write(tmp_path / "1.nc", a=wind(20))
    write(tmp_path / "2.nc", a=given)
    with pytest.raises(UserError, match=rf"2\.nc.*{message}.*1\.nc.*match = position"):
        couple(tmp_path, GLOBE, "a", "a")


def test_tiles_of_other_regions_can_be_taken_by_position(tmp_path):
    tiles = [wind(10, lat=LAT + shift) for shift in (0, 30)]
    for number, tile in enumerate(tiles):
        write(tmp_path / f"{number}.nc", a=tile)
    dataset = couple(tmp_path, GLOBE, "a", "a", match="position")
    np.testing.assert_allclose(
        values(dataset, "x1"), np.concatenate(list(map(channels_last, tiles))), atol=1e-5
    )
    np.testing.assert_allclose(seen(tiles[1], dataset.sides["x0"]), channels_last(tiles[1]), atol=1e-5)


def test_an_array_without_labels_is_taken_as_the_training_file_lay(side):
    np.testing.assert_allclose(seen(NEW.values, side), channels_last(NEW), atol=1e-5)


def test_a_region_across_the_meridian_is_found_in_a_global_field(tmp_path):
    side = trained_on(tmp_path, wind(lon=np.arange(-20, 31, 5.0)), box(12, 11)).sides["x0"]
    expected = channels_last(wind(3, lon=np.arange(-20, 31, 5.0), seed=1))
    np.testing.assert_allclose(seen(wind(3, lon=np.arange(0, 360, 5.0), seed=1), side), expected, atol=1e-5)
    np.testing.assert_allclose(seen(wind(3, lon=np.arange(1, 360, 4.0), seed=1), side), expected, atol=1e-3)


def test_a_stride_and_a_slice_follow_the_coordinates(tmp_path):
    field = Field("a", stride=(1, 2), slice=((2, 8), (0, 16)))
    side = couple(
        write(tmp_path / "a.nc", a=wind()), Grid((Axis(6), Axis(8, "fourier"))), field, field
    ).sides["x0"]
    for given in (RESTATED["all at once"](NEW), NEW.isel(lat=slice(1, 9)), NEW.values):
        np.testing.assert_allclose(seen(given, side), channels_last(NEW)[:, 2:8, ::2], atol=1e-5)


def test_temperatures_take_an_offset_and_their_anomalies_do_not(tmp_path):
    for name, offset in (("temperature", 273.15), ("temperature anomaly", 0)):
        side = trained_on(tmp_path, (wind() + offset).assign_attrs(units="K", long_name=name)).sides["x0"]
        found = seen(NEW.assign_attrs(units="degC"), side)
        np.testing.assert_allclose(found, channels_last(NEW) + offset, atol=1e-4)


def test_named_channels_on_two_axes_are_found_in_any_order(tmp_path):
    def both(field):
        return xarray.concat([field, -field], xarray.Variable("part", ["u", "v"])).transpose("case", ...)

    field = Field("a", ("sample", "channel", "channel", "x", "y"))
    side = couple(write(tmp_path / "a.nc", a=both(wind())), GLOBE, field, field).sides["x0"]
    turned = both(NEW).isel(part=[1, 0]).transpose("level", "lon", "part", "lat", "case")
    np.testing.assert_allclose(seen(turned, side), seen(both(NEW).values, side), atol=1e-5)


def test_one_level_must_be_the_trained_one(tmp_path):
    side = trained_on(tmp_path, wind().sel(level=850)).sides["x0"]
    assert len(accepted(NEW.sel(level=850), side)) == len(accepted(NEW.sel(level=[850]), side)) == 3
    with pytest.raises(UserError, match="`level` has 500 hPa, but the model needs 850 hPa"):
        accepted(NEW.sel(level=500), side)


def line(x, units="m"):
    fields = np.random.default_rng(0).standard_normal((30, 2)) @ [np.sin(x), np.cos(2 * x)]
    return xarray.DataArray(fields, {"x": ("x", x, {"units": units} if units else {})}, ("case", "x"))


def test_a_circle_may_start_anywhere_in_any_units_but_keeps_its_length(tmp_path):
    x = np.arange(16) * np.pi / 8
    side = trained_on(tmp_path, line(x), Grid((Axis(16, "fourier"),))).sides["x0"]
    centred = line(x - np.pi).assign_coords(x=("x", np.float32(x - np.pi) / 1000, {"units": "km"}))
    np.testing.assert_allclose(seen(centred, side)[..., 0], line(x), atol=1e-5)
    with pytest.raises(UserError, match="a circle of length 6.28"):
        accepted(line(2 * x), side)


def test_coordinates_that_only_count_the_points_name_no_region(tmp_path):
    side = trained_on(tmp_path, line(np.arange(16), None), box(16)).sides["x0"]
    field = line(np.arange(16), None)
    for given in (field.assign_coords(x=field.x + 1), field.isel(x=slice(None, None, -1))):
        np.testing.assert_allclose(seen(given, side)[..., 0], field, atol=1e-5)
    with pytest.raises(UserError, match="numbers 32 points, and training had 16"):
        accepted(line(np.arange(32), None), side)


def test_a_curvilinear_grid_is_known_by_its_corners(tmp_path):
    i, j = np.indices((9, 9))
    places = {"lat": (("j", "i"), 40 + i + 0.2 * j), "lon": (("j", "i"), j - 0.2 * i)}
    field = xarray.DataArray(waves(30, 9, 9), places, ("case", "j", "i"))
    side = trained_on(tmp_path, field, box(9, 9)).sides["x0"]
    np.testing.assert_allclose(seen(field.isel(j=slice(None, None, -1)), side)[..., 0], field, atol=1e-5)
    for other in (field.assign_coords(lon=field.lon + 5), field.isel(i=slice(7))):
        with pytest.raises(UserError, match="its corners have l"):
            accepted(other, side)


@pytest.mark.parametrize("kind", ["rain", "two values", "coast"])
def test_interpolation_makes_no_value_that_the_field_cannot_have(tmp_path, kind):
    def shaped(field):
        shape = {
            "rain": (field - 10).clip(0),
            "two values": xarray.where(field > 10, 12.0, 3.0),
            "coast": field.where(field.lat < 40),
        }
        return shape[kind].transpose(*field.dims)

    write(tmp_path / "1.nc", a=shaped(wind()))
    write(tmp_path / "2.nc", a=shaped(wind(3, lat=np.linspace(-58, 58, 14), seed=1)))
    dataset = couple(tmp_path, GLOBE, "a", "a")
    found = values(dataset, "x1")[-3:]
    assert "2.nc lay on other points, and was interpolated" in dataset.split
    expected = channels_last(shaped(NEW))
    assert np.array_equal(np.isnan(found), np.isnan(expected)) and np.nanmin(found) > -1e-6
    assert np.nanmean(abs(found - expected)) < (0.1 if kind == "two values" else 0.01) * np.nanstd(expected)
    assert kind != "two values" or set(found.round(4).flat) == {3, 12}


def test_readings_stay_readings_on_any_points(tmp_path):
    side = trained_on(tmp_path, wind(), x0=Observe((Field("a"),), stride=3)).sides["x0"]
    expected = accepted(NEW.values, side).take(slice(None))
    coarse = NEW.isel(lat=slice(None, None, 3), lon=slice(None, None, 3))
    for given in (from_the_date_line(NEW), coarse, RESTATED["all at once"](coarse)):
        np.testing.assert_allclose(accepted(given, side).take(slice(None)), expected, atol=1e-5)
    with pytest.raises(UserError, match="does not cover"):
        accepted(wind(3, lat=LAT / 10 + 80), side)


def test_a_table_that_says_where_its_sensors_are_is_read_by_that(tmp_path):
    points = np.array([[1, 3], [8, 12], [8, 2], [5, 15]])
    observe = Observe((Field("a"),), sensors=tuple(map(tuple, points / (11, 16))))
    side = trained_on(tmp_path, wind(), x0=observe).sides["x0"]
    lat, lon = (xarray.DataArray(own, dims="station") for own in points[[2, 0, 3, 1]].T)
    table = NEW.isel(lat=lat, lon=lon, level=[1, 0]).transpose("case", "station", "level")
    found, expected = (accepted(given, side).take(slice(None)) for given in (table, NEW))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(UserError, match="has no reading at the sensor"):
        accepted(table.assign_coords(lon=table.lon + 60), side)


def test_labels_that_differ_from_file_to_file_by_nature_are_no_fault(tmp_path):
    for member in range(3):
        days = xarray.date_range(f"200{member}-01-01", periods=8)
        coords = {"member": [member], "time": days}
        write(
            tmp_path / f"{member}.nc",
            a=xarray.DataArray(waves(5, 1, 8, 6), coords, ("run", "member", "time", "x")),
        )
    field = Field("a", ("sample", "channel", "x", "y"))
    assert len(values(couple(tmp_path, box(8, 6), field, field), "x1")) == 15


@pytest.mark.parametrize("way", ["north to south", "from -180", "rolled"])
def test_fields_from_different_files_are_put_on_the_same_points(tmp_path, way):
    other = Field("b", data=File(write(tmp_path / "b.nc", b=RESTATED[way](wind()))))
    dataset = couple(write(tmp_path / "a.nc", a=wind()), GLOBE, "a", other)
    np.testing.assert_allclose(values(dataset, "x1"), values(dataset, "x0"), atol=1e-5)


def test_a_square_field_in_another_file_may_be_transposed(tmp_path):
    field = wind(lon=np.arange(12) * 30.0)
    other = Field("b", data=File(write(tmp_path / "b.nc", b=field.transpose(..., "lon", "lat"))))
    dataset = couple(write(tmp_path / "a.nc", a=field), box(12, 12), "a", other)
    np.testing.assert_allclose(values(dataset, "x1"), values(dataset, "x0"), atol=1e-5)


def test_a_field_in_another_file_may_be_staggered_but_not_elsewhere(tmp_path):
    path, other = write(tmp_path / "a.nc", a=wind()), Field("b", data=File(tmp_path / "b.nc"))
    write(tmp_path / "b.nc", b=(staggered := wind(lat=LAT + 5)))
    np.testing.assert_allclose(
        values(couple(path, GLOBE, "a", other), "x1"), channels_last(staggered), atol=1e-5
    )
    write(tmp_path / "b.nc", b=wind(lat=LAT + 30))
    with pytest.raises(UserError, match=r"`b` in .*`lat`.*does not cover.*`a` in"):
        couple(path, GLOBE, "a", other)


@needs_shared
@pytest.mark.parametrize("name, key", [("fice.nc", "fice"), ("sstdata_netcdf.nc", "sst")])
def test_real_files_are_known_again_upside_down_and_from_the_date_line(name, key):
    path = SHARED / "data/geocat" / name
    with xarray.open_dataset(path, decode_times=False) as data:
        data = data.load()
    _, up, across = data[key].dims
    side = couple(path, box(*data[key].shape[1:]), Gaussian(), key).sides["x1"]
    turned = data.isel({up: slice(None, None, -1)}).roll({across: 40}, roll_coords=True)
    lon = next(name for name in data.variables if "lon" in name)
    turned[lon] = turned[lon].copy(data=(turned[lon].values + 180) % 360 - 180)
    np.testing.assert_allclose(seen(turned, side)[..., 0], data[key], atol=1e-4)


def test_times_are_not_taken_for_missing_levels(tmp_path):
    side = couple(write(tmp_path / "a.nc", a=wind(20)), GLOBE, "a", "a").sides["x0"]
    one_level = wind(2).isel(level=0, drop=True)
    dated = one_level.rename({one_level.dims[0]: "time"}).assign_coords(
        time=xarray.date_range("2001", periods=2)
    )
    with pytest.raises(UserError, match="no axis for the 2 entries of `level`"):
        accepted(dated, side)
