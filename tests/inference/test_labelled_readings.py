"""Readings are put in place by their labels. They are exact here, so every draw shows where they went."""

import numpy as np
import pandas
import pytest
import xarray
from exact_answers import trained

from hsidsl.runtime.errors import UserError

SPEC = """
space { D = box(8) }
coupling { data = file("data.nc"), x0 = field("u", axes = [sample, time, x]), x1 = x0, lag = 1 }
network { width = 4, depth = 1 }
training { steps = 5 }
condition survey { Y = x1 }
condition buoy { Y = x1[2] }
condition rise { Y = x1[3] - x1[2] }
"""


def runs(count, seed):
    values = 280 + np.random.default_rng(seed).standard_normal((count, 6, 8))
    along = {
        "run": [f"r{n}" for n in range(count)],
        "time": pandas.date_range("2020-01-01", periods=6, freq="6h"),
        "x": ("x", 100.0 * np.arange(8), {"units": "m"}),
    }
    return xarray.DataArray(values, along, list(along), "u", {"units": "K"})


U = runs(2, 1)
LONG = U[..., 2].drop_vars("x").rename("buoy").to_dataframe().reset_index().sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    runs(100, 0).to_netcdf((folder := tmp_path_factory.mktemp("labelled")) / "data.nc")
    return trained(folder, SPEC)()


def drawn(bridge, given, inputs=U, rollout=None):
    return bridge.sample(inputs.to_dataset(), draws=1, given=given, rollout=rollout).samples[:, 0]


@pytest.mark.parametrize(
    "survey",
    [
        U,
        U[::-1, ::-1, ::-1].T,
        U[:, 1],
        U.drop_vars("run"),
        U.drop_vars("time")[::-1, 1],
        (U - 273.15).assign_attrs(units="degC"),
        U.assign_coords(x=("x", U.x.values / 1000, {"units": "km"}))[..., ::-1],
    ],
)
def test_a_survey_is_placed_by_its_cases_times_points_and_units(bridge, survey):
    np.testing.assert_allclose(drawn(bridge, {"survey": survey}), U[:, 1], atol=1e-4)


def test_what_has_no_label_is_not_read(bridge):
    met = abs(drawn(bridge, {"survey": U[1:, ::2, [1, 5]]}, rollout=2) - U.values[:, 1:3]) < 1e-4
    assert np.argwhere(met).tolist() == [[1, 1, 1], [1, 1, 5]]
    assert np.allclose(drawn(bridge, {"survey": U}, U[..., ::-1]), U[:, 1, ::-1], rtol=0, atol=1e-4)


def test_tables_and_series_are_placed_by_their_cases_and_times(bridge):
    np.testing.assert_allclose(drawn(bridge, LONG, rollout=2)[..., 2], U[:, 1:3, 2], atol=1e-4)
    found = drawn(bridge, {"buoy": U[0, ::-1, 2].to_series()})
    np.testing.assert_allclose(found[:, 2], U[0, 1, 2], atol=1e-4)


def test_a_list_of_points_is_a_survey(bridge):
    table = U.rename("survey").to_dataframe().reset_index().sample(frac=0.5, random_state=0)
    read = table.set_index(["run", "time", "x"]).survey.to_xarray().reindex_like(U).notnull()[:, 1]
    found = drawn(bridge, table.assign(survey_noise=np.where(table.x < 400, 0, 0.1)))
    assert ((abs(found - U[:, 1]) < 1e-4) == (read & (U.x < 400))).all()


def test_with_no_input_the_readings_say_which_cases_there_are(tmp_path):
    spec = (
        'coupling { x0 = gaussian, x1 = field("u") }\ntraining { steps = 2 }\ncondition first { Y = x1[0] }'
    )
    bridge = trained(tmp_path, spec, u=np.random.default_rng(0).standard_normal((50, 2)))()
    given = {
        "first": pandas.Series([1.0, -1], ["a", "b"]),
        "first_noise": pandas.Series([0.1, 0], ["b", "a"]),
    }
    assert (abs(bridge.sample(given=given, draws=1).samples[:, 0, 0] - [1, -1]) < 1e-5).tolist() == [
        True,
        False,
    ]
    row = bridge.sample(given={"first": [[1, 0, -1]]}, draws=1)
    np.testing.assert_allclose(row.samples[:, 0, 0], [1, 0, -1], atol=1e-5)


def test_noise_follows_its_readings_labels_and_units(bridge):
    survey = (1000 * U[::-1]).assign_attrs(units="mK")
    found = drawn(bridge, {"survey": survey, "survey_noise": [10, 0]})
    assert abs(found[0] - U[0, 1]).max() < 1e-4 and 1e-3 < abs(found[1] - U[1, 1]).max() < 0.05


def test_a_difference_is_not_shifted_as_a_temperature_is(bridge):
    found = drawn(bridge, {"rise": xarray.DataArray(0.5, attrs={"units": "degC"})})
    np.testing.assert_allclose(found[:, 3] - found[:, 2], 0.5, atol=1e-4)


def test_readings_hold_on_a_finer_box(bridge):
    found = drawn(bridge, {"survey": U[..., ::2]}, U.interp(x=50.0 * np.arange(15)))
    np.testing.assert_allclose(found[:, ::4], U[:, 1, ::2], atol=1e-4)


def test_trajectories_that_start_together_keep_their_times(bridge):
    found = bridge.sample(U.to_dataset(), draws=1, rollout=2, seed=np.int64(3))
    assert (found.to_xarray().time.values == U.time.values[1:3]).all()
    assert (found.samples == bridge.sample(U.to_dataset(), draws=1, rollout=2, seed=3).samples).all()


@pytest.mark.parametrize(
    ("given", "inputs", "message"),
    [
        ({"survey": U[:, 4:]}, U, "for none of the results: its `time` runs from 2020-01-02"),
        ({"survey": U.assign_coords(x=U.x + 30)}, U, "a reading at `x` = 30"),
        ({"survey": U.assign_attrs(units="m")}, U, "`m` and `K` are units of different kinds"),
        (LONG.drop(columns="run"), U, "several entries for `time`"),
        ({"survey": U[:, ::2]}, U.drop_vars("time"), "not one step apart"),
        (LONG.assign(time=LONG.time.dt.hour + 43831), U, "only one of it and the input's time has dates"),
        ({"buoy": [[1, 2], [1]]}, U, "rows of one length"),
        ("absent.nc", U, "no data file at absent.nc"),
    ],
)
def test_labels_that_do_not_fit_are_refused(bridge, given, inputs, message):
    with pytest.raises(UserError, match=message):
        drawn(bridge, given, inputs, rollout=2)
