"""Sensors' readings in tables give what the same readings on a grid do."""

import numpy as np
import pandas
import pytest
import torch
import xarray
from data.samples import box, couple, noise, save, waves

from hsidsl.runtime.data import read_inputs
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, Observe

U = waves(60, 11, 11)
POINTS = [(1, 2), (3, 9), (5, 5), (8, 0), (10, 7), (6, 3)]


def sparse(u=U[:3]):
    kept = np.full_like(u, np.nan)
    kept[:, *zip(*POINTS, strict=True)] = u[:, *zip(*POINTS, strict=True)]
    return kept


def long_table(u=U[:3]):
    """Sensor by sensor, so that a case's rows lie apart."""
    rows = [(f"run {9 - c}", i / 10, j / 10, u[c, i, j]) for i, j in POINTS for c in range(len(u))]
    return pandas.DataFrame(rows, columns=["case", "x", "y", "u"])


def taken(given, side, folder):
    if isinstance(given, pandas.DataFrame):
        given.to_csv(folder / "new.csv", index=False)
        given = folder / "new.csv"
    return read_inputs(given, side).take(slice(None)).nan_to_num(99)


@pytest.mark.parametrize("sensors", [{"count": 6}, {"sensors": tuple((i / 10, j / 10) for i, j in POINTS)}])
def test_a_row_for_each_reading(tmp_path, sensors):
    nu = noise(60)
    fields = (Field("u", ("sample", "y", "x")), Field("nu", ("sample",)))
    path = save(tmp_path, u=U.transpose(0, 2, 1), nu=nu)
    side = couple(path, box(11, 11), Observe(fields, **sensors), fields[0]).sides["x0"]
    table = long_table().assign(nu=np.tile(nu[:3], 6))
    expected = taken({"u": sparse().transpose(0, 2, 1), "nu": nu[:3]}, side, tmp_path)
    assert torch.allclose(taken(table, side, tmp_path), expected, atol=1e-5)
    twice = pandas.concat([table.assign(u=table.u + shift) for shift in (-1, 1)] + [table.assign(u=-999)])
    assert torch.allclose(taken(twice.rename(columns={"u": "value"}), side, tmp_path), expected, atol=1e-5)
    for faulty, cause in [
        (table.assign(x=table.x * 10), "`x` is 3 on line 5 .* outside the space"),
        (table.assign(nu=noise(18)), "differs between the rows of case 0"),
        (table.rename(columns={"x": "lon", "y": "lat"}), "lon, lat, which cannot place"),
    ]:
        with pytest.raises(UserError, match=cause):
            taken(faulty, side, tmp_path)


def test_readings_are_placed_by_the_training_file_s_coordinates(tmp_path, capsys):
    coords = {"lat": ("lat", 60.0 - np.arange(11), {"units": "degrees_north"}), "lon": 340.0 + np.arange(11)}
    data = xarray.Dataset({"u": (("case", "lat", "lon"), 280 + U, {"units": "K"})}, coords)
    data.to_netcdf(tmp_path / "a.nc")
    side = couple(tmp_path / "a.nc", box(11, 11), Observe((Field("u"),), count=6), "u").sides["x0"]
    plain = long_table()
    columns = {"Longitude": 10 * plain.y - 20.2, "latitude": 60 - 10 * plain.x, "u [degC]": plain.u + 6.85}
    table = pandas.DataFrame(columns | {"date": np.tile(["2024-01-01", "2024-01-02", "2024-01-03"], 6)})
    table.loc[18] = [100, 55, 3, "2024-01-01"]
    assert torch.allclose(taken(table, side, tmp_path), taken(280 + sparse(), side, tmp_path), atol=1e-4)
    assert "outside the trained region, the first on line 20" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["table", "finer grid"])
def test_directions_that_meet_at_a_point_are_averaged_the_short_way_round(tmp_path, form):
    coords = {"lat": 50.0 + np.arange(11), "lon": 1.0 * np.arange(11)}
    attrs = {"units": "degrees", "standard_name": "wind_from_direction"}
    xarray.Dataset({"u": (("case", "lat", "lon"), 200 * U % 360, attrs)}, coords).to_netcdf(tmp_path / "a.nc")
    side = couple(tmp_path / "a.nc", box(11, 11), Observe((Field("u"),), count=3), "u").sides["x0"]
    given = pandas.DataFrame({"lat": [52.9, 53.1], "lon": [4.2, 4.2], "u": [350.0, 30.0]})
    if form == "finer grid":
        given = given.set_index(["lat", "lon"]).to_xarray()
    assert side.physical(taken(given, side, tmp_path))[0, 3, 4, 0] == pytest.approx(10, abs=1e-3)


@pytest.mark.parametrize("trained", ["kg", "m"])
def test_each_column_of_a_field_is_converted_from_its_own_units(tmp_path, trained):
    table = pandas.DataFrame(noise(60, 2), columns=[f"in_load [{trained}]", "in_span [m]"])
    table.join(pandas.DataFrame(waves(60, 12)).add_prefix("u")).to_csv(tmp_path / "a.csv")
    side = couple(tmp_path / "a.csv", box(12), Field("in_*", ("sample", "channel")), "u").sides["x0"]
    new = pandas.DataFrame({"in_span [cm]": [50.0, 20.0], f"in_load [{trained}]": [0.25, 0.75]})
    found = side.physical(taken(new, side, tmp_path))[:, 0]
    assert np.allclose(found, [[0.25, 0.5], [0.75, 0.2]], atol=1e-5)
    with pytest.raises(UserError, match="different kinds"):
        taken(new.rename(columns={"in_span [cm]": "in_span [s]"}), side, tmp_path)


def test_a_column_for_each_sensor(tmp_path, capsys):
    observe = Observe((Field("u"),), sensors=tuple((i / 10, j / 10) for i, j in POINTS))
    side = couple(save(tmp_path, u=U), box(11, 11), observe, "u").sides["x0"]
    table = pandas.DataFrame({f"u_{n + 1}": U[:3, i, j] for n, (i, j) in reversed(list(enumerate(POINTS)))})
    assert torch.allclose(taken(table, side, tmp_path), taken(sparse(), side, tmp_path), atol=1e-5)
    assert "does not use" not in capsys.readouterr().err


def test_columns_are_matched_by_name_or_are_a_grid_of_any_size(tmp_path):
    table = pandas.DataFrame(noise(60, 3), columns=["in_speed", "in_load", "in_age"])
    table.join(pandas.DataFrame(waves(60, 12)).add_prefix("u")).to_csv(tmp_path / "a.csv")
    sides = couple(tmp_path / "a.csv", box(12), Field("in_*", ("sample", "channel")), "u").sides
    assert torch.equal(*(taken(one[:4], sides["x0"], tmp_path) for one in (table, table.iloc[:, ::-1])))
    finer = pandas.DataFrame(waves(4, 24)).add_prefix("u")
    assert taken(finer, sides["x1"], tmp_path).shape == (4, 24, 1)
