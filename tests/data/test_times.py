"""Times decide the order of frames, and which of them pair."""

import h5py
import numpy as np
import pytest
import xarray
from data.labelled import series, write
from data.samples import SHARED, accepted, box, couple, needs_shared, save, values

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, File

LINE = box(4)
DAYS = xarray.date_range("2001-11-20", periods=200)
KEPT = np.flatnonzero(np.random.default_rng(0).random(200) > 0.15)


def numbers(dataset, side, *parts):
    return values(dataset, side, *parts)[:, 0, 0].round().astype(int)


def steps(dataset, *parts):
    return set(numbers(dataset, "x1", *parts) - numbers(dataset, "x0", *parts))


def lagged(path, lag=1, **options):
    return couple(path, LINE, "u", "u", lag=lag, **options)


AXES = {
    "days": DAYS,
    "months": xarray.date_range("1990-01-01", periods=200, freq="MS"),
    "ends of months": xarray.date_range("1990-01-31", periods=200, freq="ME"),
    "years": xarray.date_range("1800-01-01", periods=200, freq="YS", use_cftime=True),
    "360 days": xarray.date_range("2000-01-01", periods=200, calendar="360_day", use_cftime=True),
    "no leap": xarray.date_range("2000-01-01", periods=200, calendar="noleap", use_cftime=True),
    "rounded": np.float32(1000 + np.arange(200) / 30).round(3),
    "yyyymm": np.array([100 * (1990 + month // 12) + month % 12 + 1 for month in range(200)]),
    "yyyymmdd": DAYS.strftime("%Y%m%d").astype(int) + 0.5,
}


@pytest.mark.parametrize("lag", [1, 3])
@pytest.mark.parametrize("times", AXES.values(), ids=AXES)
def test_no_pair_spans_a_gap_and_no_other_is_lost(tmp_path, times, lag):
    whole = lagged(write(tmp_path / "whole.nc", u=series(times)), lag)
    assert steps(whole) == {lag} and "gap" not in whole.split
    dataset = lagged(write(tmp_path / "u.nc", u=series(times[KEPT], KEPT)), lag)
    assert steps(dataset) == {lag} and "span a gap in time" in dataset.split
    assert len(numbers(dataset, "x0")) == np.isin(KEPT + lag, KEPT).sum() - 2 * lag


@pytest.mark.parametrize("step", [1 / 30, 0.025 + 1e-6, 0.0625 + 1e-6])
def test_coarsely_rounded_times_are_even_and_still_show_a_gap(tmp_path, step):
    kept = np.delete(np.arange(100), [20, 50, 51])
    dataset = lagged(write(tmp_path / "u.nc", u=series((kept * step).round(2), kept)))
    assert steps(dataset) == {1} and "; 2 pairs that would span" in dataset.split


@pytest.mark.parametrize(
    "form, step",
    [
        ("%Y%m%d%H", "6h"),
        ("%Y%m%d_%H%M", "90min"),
        ("%Y-%m-%dT%H%M%S", "6h"),
        ("%d-%m-%Y_%H", "6h"),
        ("%Y%m", "MS"),
        ("%Y_%m", "MS"),
        ("step{frame}_job{job}", "D"),
    ],
)
def test_snapshots_pair_across_the_ends_of_days_and_years(tmp_path, form, step):
    for frame, date in enumerate(xarray.date_range("2001-12-29", periods=41, freq=step)):
        name = date.strftime(form).format(frame=frame, job=frame * 37 % 101)
        if frame != 10:
            np.savez(tmp_path / f"u_{name}.npz", u=series([0], [frame]).values[0])
    dataset = lagged(tmp_path)
    assert steps(dataset) == {1} and (np.diff(numbers(dataset, "x0")) > 0).all()
    assert "; 1 pairs that would span" in dataset.split


def test_a_rollout_is_scored_only_up_to_a_gap(tmp_path):
    dataset = lagged(write(tmp_path / "u.nc", u=series(DAYS[KEPT], KEPT)))
    starts, horizons = numbers(dataset, "x0", "test"), dataset.test.horizons.tolist()
    assert max(horizons) > 3
    for index, (start, horizon) in enumerate(zip(starts, horizons, strict=True)):
        last = dataset.sides["x1"].physical(dataset.test.take([index], "x1", horizon)).mean()
        assert last == pytest.approx(start + horizon, abs=1e-3) and start + horizon + 1 not in KEPT


@pytest.mark.parametrize(
    "order", [np.arange(200)[::-1], np.random.default_rng(0).permutation(200)], ids=["descending", "shuffled"]
)
def test_a_history_is_put_in_order(tmp_path, order):
    dataset = lagged(write(tmp_path / "u.nc", u=series(DAYS).isel(time=order)))
    assert steps(dataset) == {1} and (np.diff(numbers(dataset, "x0")) > 0).all()


def test_a_restart_and_an_unwritten_time_break_the_series(tmp_path):
    frames = np.r_[0:30, 25:60]
    times = np.where(frames == 40, np.nan, frames)
    dataset = lagged(write(tmp_path / "u.nc", u=series(times, np.where(frames == 40, 99, frames))))
    assert steps(dataset) == {1} and "3 pairs that would span" in dataset.split


@pytest.mark.parametrize("times", [np.zeros(40), np.r_[np.arange(5), np.zeros(35)]], ids=["constant", "cut"])
def test_times_that_say_nothing_leave_the_order_to_the_file(tmp_path, times):
    dataset = lagged(write(tmp_path / "u.nc", u=series(times)))
    assert steps(dataset) == {1} and len(numbers(dataset, "x0")) == 37


@needs_shared
def test_rain_whose_times_are_all_zero_keeps_every_pair():
    dataset = couple(SHARED / "data/geocat/pre.8912.mon.nc", box(62, 59), "pre", "pre", lag=1)
    assert len(dataset.train) + len(dataset.validation) + len(dataset.test) == 33


@pytest.mark.parametrize("scalar", [False, True], ids=["an axis of one time", "a scalar time"])
def test_daily_files_go_by_the_dates_inside_them(tmp_path, scalar):
    for day in KEPT[:50]:
        frame = series(DAYS[[day]], [day])
        write(tmp_path / f"{DAYS[day]:%d%b%y}.nc", u=frame.isel(time=0) if scalar else frame)
    dataset = lagged(tmp_path)
    assert steps(dataset) == {1} and (np.diff(numbers(dataset, "x0")) > 0).all()
    assert numbers(couple(tmp_path, LINE, "u", "u"), "x0").tolist() == KEPT[:50].tolist()
    side = dataset.sides["x0"]
    assert side.physical(accepted(tmp_path, side).take(slice(None)))[:, 0, 0].round().tolist() == [*KEPT[:50]]


@pytest.mark.parametrize(
    "name",
    [
        lambda i: f"t_{0.05 * i:g}",
        lambda i: f"t{0.05 * i - 1:.2f}",
        lambda i: f"step-{100 * i}",
        lambda i: f"{DAYS[i]:%d-%m-%Y}",
        lambda i: f"era5_{DAYS[i]:%Y%m%d}",
    ],
    ids=["decimals", "signs", "a dash", "day first", "compact dates"],
)
def test_snapshots_go_by_the_numbers_in_their_names(tmp_path, name):
    for i in KEPT[:50]:
        save(tmp_path, f"{name(i)}.npz", u=np.full((1, 4), float(i)))
    dataset = lagged(tmp_path)
    assert steps(dataset) == {1} and (np.diff(numbers(dataset, "x0")) > 0).all()
    assert len(numbers(dataset, "x0")) == np.isin(KEPT[:50] + 1, KEPT[:50]).sum() - 2


def test_files_that_continue_one_another_are_one_history(tmp_path):
    hours = xarray.date_range("2001-01-25", periods=80, freq="6h")
    for day in set(range(20)) - {7}:
        own = np.arange(4 * day, 4 * day + 4)
        write(tmp_path / f"{hours[own[0]]:%d%b}.nc", u=series(hours[own], own))
    dataset = lagged(tmp_path, lag=4)
    assert steps(dataset) == {4} and len(numbers(dataset, "x0")) == 76 - 8 - 2 * 4


def test_test_data_is_paired_over_the_trained_time(tmp_path):
    path, test = write(tmp_path / "u.nc", u=series(DAYS)), File(tmp_path / "test.nc")
    write(test.path, u=series(xarray.date_range("2010-01-01", periods=20, freq="6h")))
    dataset = lagged(path, test=test)
    assert steps(dataset, "test") == {4} and dataset.test.horizons[0] == 4
    write(test.path, u=series(DAYS[::2]))
    with pytest.raises(UserError, match="time step of 172800 s, but the model steps by 86400 s"):
        lagged(path, test=test)


def test_a_window_of_times_keeps_its_direction_and_its_step(tmp_path):
    def runs(times):
        ramp = np.random.default_rng(0).random((30, 1, 4)) + np.reshape(times, (-1, 1))
        return xarray.DataArray(ramp, {"time": times}, ("run", "time", "x"))

    times, window = np.arange(5) / 10, Field("u", time=(0, 3))
    side = couple(write(tmp_path / "u.nc", u=runs(times)), LINE, window, Field("u", time=-1)).sides["x0"]
    forwards, backwards = (accepted(runs(own), side).take(slice(None)) for own in (times, times[::-1]))
    np.testing.assert_array_equal(forwards, backwards)
    with pytest.raises(UserError, match="its times run from 0 to 0.4 after the first, and not from 0 to 0.2"):
        accepted(runs(2 * times), side)


def two_files(folder, a, b, **options):
    other = Field("b", data=File(write(folder / "b.nc", b=b)))
    return couple(write(folder / "a.nc", a=a), LINE, "a", other, **options)


NAMES = np.array([f"run {n}" for n in range(200)])


@pytest.mark.parametrize("labels, dim", [(DAYS, "time"), (NAMES, "run"), (np.arange(200) * 7, "id")])
def test_fields_from_different_files_pair_by_label(tmp_path, labels, dim):
    shuffled = np.random.default_rng(1).permutation(KEPT)
    dataset = two_files(tmp_path, series(labels, dim=dim), series(labels[shuffled], shuffled, dim))
    assert steps(dataset) == {0} and numbers(dataset, "x0").tolist() == KEPT.tolist()
    assert f"{200 - len(KEPT)} that `b` in" in dataset.split


def test_files_that_lack_different_days_pair_by_date_with_a_lag_too(tmp_path):
    ours, theirs = np.delete(np.arange(200), 20), np.delete(np.arange(200), 150)
    a, b = series(DAYS[ours], ours), series(DAYS[theirs], theirs)
    assert steps(two_files(tmp_path, a, b)) == {0} and steps(two_files(tmp_path, a, b, lag=2)) == {2}


def test_stamps_within_a_step_and_dates_of_two_calendars_pair(tmp_path):
    months = AXES["months"]
    assert steps(two_files(tmp_path, series(months), series(months + np.timedelta64(14, "D")))) == {0}
    thirties = xarray.date_range("1990-06-01", periods=100, freq="MS", calendar="360_day", use_cftime=True)
    dataset = two_files(tmp_path, series(months), series(thirties, 5 + np.arange(100)))
    assert steps(dataset) == {0} and len(numbers(dataset, "x0")) == 100


def test_times_that_do_not_line_up_are_refused_until_the_spec_says_which_pair(tmp_path):
    with pytest.raises(
        UserError, match="`time` runs from 2001-11-20 to .* and from 2001-11-25 to .*forecast"
    ):
        two_files(tmp_path, series(DAYS[:-5]), series(DAYS[5:], np.arange(5, 200)))
    picked = Field("b", time=(0, 195), data=File(tmp_path / "b.nc"))
    assert steps(couple(tmp_path / "a.nc", LINE, "a", picked)) == {5}
    with pytest.raises(UserError, match="do not pair up: `run` runs from run 0 to run 49 in one"):
        two_files(tmp_path, series(NAMES[:50], dim="run"), series(NAMES[50:100], dim="run"))


def test_a_file_for_each_case_pairs_by_the_number_in_its_name(tmp_path):
    for key, lacking in (("a", 3), ("b", 17)):
        for case in set(range(30)) - {lacking}:
            np.save(tmp_path / f"{key}_{case}.npy", np.full(4, float(case)))
    dataset = couple(tmp_path, LINE, Field("a_*", ("x",)), Field("b_*", ("x",)))
    assert steps(dataset) == {0} and len(numbers(dataset, "x0")) == 28


def stamped(folder, key, **attributes):
    for case in range(40):
        with h5py.File(folder / f"{key}_{case}.h5", "w") as file:
            file["u"] = np.full(4, float(case))
            file.attrs.update({name: values[case] for name, values in attributes.items()})
    return folder / f"{key}_*.h5"


WALL_CLOCK = np.datetime64("2024-03-01T00:00:00") + np.random.default_rng(0).integers(100, 900, 41).cumsum()


def test_a_snapshot_goes_by_its_time_and_not_by_the_date_that_it_was_written(tmp_path):
    dataset = lagged(stamped(tmp_path, "u", date=WALL_CLOCK.astype(str).tolist(), time=np.arange(40) / 10))
    assert steps(dataset) == {1} and "gap" not in dataset.split


def test_the_dates_that_files_were_written_do_not_pair_them(tmp_path):
    # Each simulation ends just before the next one begins.
    given = stamped(tmp_path, "in", date=WALL_CLOCK.astype(str).tolist())
    wanted = stamped(tmp_path, "out", date=(WALL_CLOCK[1:] - 20).astype(str).tolist())
    dataset = couple(given, LINE, "u", Field("u", data=File(wanted)))
    assert steps(dataset) == {0} and len(numbers(dataset, "x0")) == 40
