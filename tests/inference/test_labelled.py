"""Results come back on the input's own labels, and a refused case takes no other with it."""

import numpy as np
import pytest
import torch
import xarray
from data.labelled import KNOT, LAT, RESTATED, in_knots, wind, write
from data.samples import SHARED, needs_shared

from hsidsl import compiler
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.programs import commands, loading

SMALL = "network { width = 8, depth = 1 }\ntraining { steps = 20, batch = 8 }\n"
GLOBE = "space { D = box(12) × torus(16) }\n"
DATA = 'coupling { data = file("train.nc"), '


class Trained:
    def __init__(self, folder, text):
        self.folder, spec = folder, folder / "spec.hsi"
        spec.write_text(SMALL + text, encoding="utf-8")
        files, findings = compiler.generate(spec, folder / "generated")
        assert files, findings.diagnostics
        compiler.write(files, folder / "generated", spec)
        self.program = loading.program_in(folder / "generated")
        self.options = ["--run", str(folder / "run"), "--device", "cpu"]
        commands.train(self.program, self.options)
        self.sample = self.program.load(folder / "run", device="cpu").sample

    def command(self, given, output, *options):
        arguments = ["--input", given, "--output", output, "--draws", 2, *options]
        commands.sample(self.program, [*self.options, *map(str, arguments)])
        return output


def pressure(field):
    """A linear map that tells north from south, east from west, and the levels apart."""
    lat, lon = np.radians(field.lat), np.radians(field.lon)
    factor = xarray.DataArray(np.where(field.level == 850, 2.0, -1.0), {"level": field.level})
    return ((field - 10) * factor + 5 * lat + 3 * np.sin(lon)).assign_attrs(units="Pa", long_name="pressure")


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("globe")
    write(folder / "train.nc", a=wind(100), u=pressure(wind(100)))
    return Trained(folder, GLOBE + DATA + 'x0 = field("a"), x1 = field("u") }')


def by_level(results):
    return results.swap_dims(channel="level").drop_vars("channel")


def error(found, truth):
    difference = found - truth
    assert difference.size == truth.size
    return float(np.sqrt((difference**2).mean(skipna=False) / (truth**2).mean()))


NEW = wind(3, seed=1)


@pytest.mark.parametrize("way", ["north to south", "from -180", "levels swapped", "knots", "all at once"])
def test_the_answer_is_the_same_however_the_input_is_stored(globe, way, tmp_path):
    given, plain = RESTATED[way](NEW), by_level(globe.sample(NEW, draws=2).to_xarray())
    assert error(plain["mean"], pressure(NEW)) < 0.05
    path = globe.command(write(tmp_path / "new.nc", a=given), tmp_path / "out.nc")
    found = by_level(xarray.load_dataset(path))
    for dim in ("lat", "lon", "level"):
        assert found[dim].values.tolist() == given[dim].values.tolist()
    assert np.array_equal(found["mean"], globe.sample(given, draws=2).mean)
    found = found.assign_coords(lon=found.lon % 360).reindex_like(plain)
    for key in ("mean", "samples", "std"):
        np.testing.assert_allclose(found[key], plain[key], atol=2e-3)


@pytest.mark.parametrize(
    "points, shape",
    [
        ({"lat": 55 * np.sin(np.linspace(1.2, -1.2, 12)) / np.sin(1.2)}, (12, 16)),
        ({"lat": np.linspace(-90, 90, 60), "lon": np.arange(20) * 18.0 - 175}, (40, 20)),
        ({"lat": np.linspace(-75, 75, 16), "lon": np.arange(17) * 22.5}, (12, 17)),
    ],
    ids=["stretched", "unrelated", "wider"],
)
def test_results_lie_on_the_points_of_the_input_that_are_in_the_domain(globe, points, shape):
    given = wind(3, seed=1, **points)
    found = by_level(globe.sample(given, draws=2).to_xarray())["mean"]
    assert found.shape[1:3] == shape and error(found, pressure(given).sel(lat=found.lat)) < 0.05


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_the_output_is_labelled_so_that_xarray_plots_it(globe, name, tmp_path):
    from matplotlib.figure import Figure

    given = NEW.rename(lat="latitude", case="storm").assign_coords(storm=["Ana", "Bill", "Cleo"])
    path = globe.command(write(tmp_path / "new.nc", a=given), tmp_path / name)
    found = xarray.load_dataset(path, **{"consolidated": False} if name == "out.zarr" else {})
    assert found["samples"].dims == ("case", "draw", "latitude", "lon", "channel")
    assert found.storm.values.tolist() == ["Ana", "Bill", "Cleo"] and found["std"].units == "Pa"
    panel = Figure().subplots()
    found["mean"].isel(case=0).sel(channel="u[1]").plot(ax=panel)
    assert "degrees_east" in panel.get_xlabel() and "degrees_north" in panel.get_ylabel()
    assert "level = 500" in panel.get_title() or "storm = Ana" in panel.get_title()


def test_a_plain_array_gets_the_training_coordinates_at_its_own_resolution(globe):
    fine = wind(3, lat=np.linspace(-55, 55, 23), lon=np.arange(32) * 11.25, seed=1)
    found = globe.sample(fine.values, draws=1).to_xarray()
    assert (
        np.allclose(found.lat, fine.lat) and np.allclose(found.lon, fine.lon) and found["mean"].units == "Pa"
    )


def spoilt():
    given = wind(6, seed=1)
    given[1] += 273
    given[3, 0, 2, 2] = np.inf
    given[4] += np.random.default_rng(0).standard_normal(given.shape[1:])
    return given


@pytest.mark.parametrize("name", ["out.nc", "out.npz", "out.h5", "out.mat", "out.pt", "out.zarr", "out.csv"])
def test_sample_writes_the_other_cases_and_exits_with_1(globe, name, tmp_path, capsys):
    with pytest.raises(SystemExit) as stop:
        globe.command(write(tmp_path / "new.nc", a=spoilt()), tmp_path / name)
    message = capsys.readouterr().err
    assert stop.value.code == 1 and "refused 3 of 6 cases" in message and "case 3 has infinite" in message
    assert (tmp_path / name).exists()
    if name in ("out.nc", "out.npz", "out.pt"):
        found = {".nc": xarray.load_dataset, ".npz": np.load, ".pt": torch.load}[name[3:]](tmp_path / name)
        refused, reasons = np.asarray(found["refused"]), list(map(str, np.asarray(found["reason"])))
        assert (
            refused.tolist() == [0, 1, 0, 1, 1, 0] and np.isnan(np.asarray(found["samples"])[refused]).all()
        )
        assert "far outside" in reasons[1] and "noise" in reasons[4] and not reasons[0]
        whole = globe.sample(wind(6, seed=1), draws=2).samples
        np.testing.assert_allclose(np.asarray(found["samples"])[~refused], whole[~refused], atol=2e-2)


def test_python_warns_of_some_refused_cases_and_raises_for_all(globe, capsys, tmp_path):
    for _ in range(2):
        found = globe.sample(spoilt(), draws=2)
        assert "warning: refused 3 of 6 cases" in capsys.readouterr().err
    assert list(found.refused) == [1, 3, 4] == np.flatnonzero(np.isnan(found.mean).all((1, 2, 3))).tolist()
    assert globe.sample(NEW, draws=1).refused == {} and not capsys.readouterr().err
    with pytest.raises(UserError, match="far outside.*All 3 cases are refused"):
        globe.sample(NEW + 273)
    with pytest.raises(SystemExit):
        globe.command(write(tmp_path / "new.nc", a=NEW + 273), tmp_path / "out.nc")
    assert not (tmp_path / "out.nc").exists()


def test_a_case_that_runs_away_is_refused_alone(globe, monkeypatch):
    def ensemble(bridge, given, grid, draws, sampler, seed, first, original=Ensembles.ensemble):
        if first <= 2 < first + len(given):
            raise UserError("the rollout ran away")
        return original(bridge, given, grid, draws, sampler, seed, first)

    monkeypatch.setattr(Ensembles, "ensemble", ensemble)
    found = globe.sample(wind(5, seed=1), draws=2)
    assert (
        found.refused == {2: "for case 2, the rollout ran away"}
        and np.isfinite(found.mean[[0, 1, 3, 4]]).all()
    )


def history(times):
    """Waves that drift east by one point a step."""
    first = wind(1).isel(case=0, level=0, drop=True)
    frames = [first.roll(lon=step).values * (1 + np.sin(step) / 20) for step in range(len(times))]
    coords = {"time": times, "lat": first.lat, "lon": first.lon}
    return xarray.DataArray(frames, coords, ("time", "lat", "lon"), attrs=first.attrs)


@pytest.fixture(scope="module")
def monthly(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monthly")
    write(folder / "train.nc", a=history(xarray.date_range("1990-01-31", periods=80, freq="ME")))
    return Trained(folder, GLOBE + DATA + 'x0 = field("a"), x1 = x0, lag = 2 }')


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_a_forecast_has_its_own_times_and_the_units_of_its_input(monthly, calendar):
    times = xarray.date_range("2019-12-31", periods=9, freq="ME", calendar=calendar)
    given = history(times[:3])
    found, plain = (monthly.sample(own, draws=2, rollout=3).to_xarray() for own in (in_knots(given), given))
    assert found["mean"].units == "knots" and np.allclose(found["mean"] * KNOT, plain["mean"], atol=1e-2)
    assert np.allclose(found["std"] * KNOT, plain["std"], atol=1e-2) and np.allclose(found.lat, LAT)
    assert (found.initial_time.values == times[:3].values).all()
    assert (found.time.values == times.values[np.arange(3)[:, None] + [2, 4, 6]]).all()
    assert (monthly.sample(given, draws=1).to_xarray().time.values == times[2:5].values).all()


def test_a_run_takes_its_own_output(monthly):
    found = monthly.sample(xarray.load_dataarray(monthly.folder / "train.nc")[::4], draws=3, rollout=4)
    own = found.to_xarray()
    for given in (own["mean"].isel(step=0), own["samples"].isel(step=-1, draw=0), found.samples[:, 1, 0]):
        assert monthly.sample(given, draws=1).refused == {}
    with pytest.raises(UserError, match="noise"):
        monthly.sample(found.mean[:, 0] + 3 * np.random.default_rng(0).standard_normal((20, 12, 16)))


def test_a_forecast_from_a_noisy_state_has_a_spread_that_covers_its_error(monthly, capsys):
    truth = xarray.load_dataarray(monthly.folder / "train.nc").values
    given = truth[:10].copy()
    given[5:] += 0.3 * truth.std() * np.random.default_rng(0).standard_normal(given[5:].shape)
    found, clean = (monthly.sample(x, draws=8) for x in (given, truth[:10]))
    assert found.refused == {} and "note: 5 of 10 cases have noise" in capsys.readouterr().err
    np.testing.assert_allclose(found.samples[:5], clean.samples[:5], atol=1e-4)
    spread, wrong = (np.sqrt(np.mean(x[5:] ** 2)) for x in (found.std, found.mean - truth[2:12]))
    assert spread > max(0.8 * wrong, 0.2 * truth.std())


@needs_shared
def test_a_run_takes_its_own_test_frames_though_the_series_has_drifted(tmp_path):
    from scipy.io import loadmat

    path = SHARED / "data/pinns/AC.mat"
    coupling = f'coupling {{ data = file("{path}"), x0 = field("uu", axes = [x, time]), x1 = x0, lag = 1 }}'
    run = Trained(tmp_path, "space { D = torus(512) }\n" + coupling)
    found = run.sample(loadmat(path)["uu"][:, :-22:-4], draws=1)
    assert found.mean.shape == (6, 512) and found.refused == {}
    assert run.sample(found.samples[:, 0], draws=1).refused == run.sample(found.mean, draws=1).refused == {}
