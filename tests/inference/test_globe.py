"""Bridges on the sphere and on uneven axes, from a user's files to results."""

import json

import numpy as np
import pytest
import torch
import xarray as xr
from globe_problems import channel, weather
from harness import compiled

from hsidsl.runtime import data
from hsidsl.runtime.drafting import draft
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.programs import commands

LATITUDES, LONGITUDES = np.linspace(90, -90, 9), np.arange(16) * 22.5
A_TO_U = 'coupling { data = file("data.nc"), x0 = field("a"), x1 = field("u") }\n'
SMALL = "network { width = 16, depth = 1 }\nsampler quick { steps = 4 }\n"
QUESTIONS = """
    quantity area { Q = integral(step(x1 + 100)) }
    quantity slope { Q = at(∇(sin(x*π/180) + x1)[0] - ∇(x1)[0], [0, 10]) }
    quantity spreading { Q = at(div([1, x1/1e9]), [45, 0]) }
    quantity total { Q = mean(x1) }
    condition seam { Y = at(x1, [[22.5, -11.25], [90, 0]]) }
"""


def program_of(folder, spec, arrays):
    arrays.to_netcdf(folder / "data.nc")
    (folder / "spec.hsi").write_text(spec, encoding="utf-8")
    return compiled(folder / "spec.hsi", folder / "generated")


def trained(folder, spec, arrays, steps):
    program = program_of(folder, f"{spec}{SMALL}training {{ steps = {steps}, batch = 8 }}", arrays)
    commands.train(program, ["--run", str(folder / "run")])
    return program


def read(folder, spec, arrays):
    program = program_of(folder, spec, arrays)
    return data.load(program.coupling, program.grid)


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("globe")
    spec = "space { D = sphere(9, 16, radius = 2) }\n" + A_TO_U + QUESTIONS
    program = trained(folder, spec, weather(200, LATITUDES, LONGITUDES, degree=4), 30)
    return folder, program, program.load(folder / "run")


def new(latitudes=LATITUDES, longitudes=LONGITUDES, cases=2):
    return weather(cases, latitudes, longitudes, seed=1, degree=4)


def test_formulas_are_the_spheres_and_a_pole_is_one_point(globe):
    found = globe[2].sample({"a": new().a.values}, 4, given={"seam": [[0.5, -0.25]] * 2})
    samples, quantities = np.asarray(found.samples), found.quantities
    assert np.allclose(quantities["area"], 16 * np.pi)
    assert np.allclose(quantities["slope"], 0.5, rtol=0.03) and np.allclose(quantities["spreading"], -0.5)
    assert np.allclose(samples[:, :, 3, [0, -1]].mean(2), 0.5, atol=1e-3)
    assert np.allclose(samples[:, :, 0], -0.25, atol=1e-3)
    assert (
        np.ptp(samples[:, :, -1], axis=2).max() < 1e-5
        and np.ptp(np.asarray(found.mean)[:, -1], axis=1).max() < 1e-5
    )


def test_the_spread_is_the_same_at_the_poles_and_the_seam(globe):
    variance = np.asarray(globe[2].sample({"a": new(cases=24).a.values}, 16).samples).var(1).mean(0)
    for zone in (variance[[0, 1, -2, -1]], variance[:, [0, -1]]):
        assert np.sqrt(zone.mean() / variance[3:6].mean()) == pytest.approx(1, abs=0.15)


def test_new_files_may_lie_otherwise_or_be_finer(globe, tmp_path):
    bridge = globe[2]
    expected = np.asarray(bridge.sample({"a": new().a.values}, 1).mean)

    def mean_of(arrays):
        arrays[["a"]].to_netcdf(tmp_path / "new.nc")
        options = ["--input", tmp_path / "new.nc", "--output", tmp_path / "out.nc", "--draws", 1]
        commands.sample(globe[1], ["--run", *map(str, (globe[0] / "run", *options))])
        return xr.load_dataset(tmp_path / "out.nc")["mean"].squeeze()

    def on_trained_points(found):
        return found.sel(lat=LATITUDES, lon=(LONGITUDES + 180) % 360 - 180).transpose(..., "lat", "lon")

    turned = new(LATITUDES[::-1], np.arange(17) * 22.5 - 180).transpose("case", "lon", "lat")
    assert np.allclose(on_trained_points(mean_of(turned)), expected, atol=1e-4)
    finer = new(np.linspace(-90, 90, 17), np.arange(32) * 11.25 - 180)
    assert np.allclose(
        on_trained_points(mean_of(finer)), expected, atol=0.02
    )  # A network may round to bfloat16.
    gaussian = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0]))
    assert np.allclose(mean_of(new(gaussian, np.arange(32) * 11.25)).lat, gaussian)
    inputs = data.read_inputs(tmp_path / "new.nc", bridge.source)
    given = bridge.source.physical(inputs.grid.move(inputs.take(slice(2)), bridge.grid))[..., 0].numpy()
    errors = abs(given - new().a.values).mean((0, 2))
    assert errors[1:-1].max() < 0.005 and errors.max() < 0.15  # The poles lie 8° past the last rows.


def test_scores_count_areas(globe, monkeypatch):
    folder, program, bridge = globe
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    commands.evaluate(program, ["--run", str(folder / "run"), "--cases", "0"])
    scores = json.loads((folder / "run/metrics.json").read_text(encoding="utf-8"))["bridges"]["forward"]
    test = xr.load_dataset(folder / "data.nc").isel(case=slice(-scores["mean"]["cases"], None))
    squares = (np.asarray(bridge.sample({"a": test.a.values}, 1).mean) - test.u.values) ** 2
    areas = np.diff(np.sin(np.radians(np.r_[-90, np.arange(8) * 22.5 - 78.75, 90])))
    rmse = np.sqrt(np.average(squares.mean((0, 2)), weights=areas))
    assert scores["mean"]["errors"]["u"]["rmse"]["value"] == pytest.approx(rmse, rel=1e-3)


def test_a_draft_finds_the_sphere_in_either_order_of_the_axes(tmp_path):
    arrays = new(LATITUDES[::-1], np.arange(17) * 22.5 - 180, 12)[["a", "u"]].transpose("case", "lon", "lat")
    arrays.to_netcdf(tmp_path / "data.nc")
    spec = draft(tmp_path / "data.nc", tmp_path / "spec.hsi").spec
    assert "D = sphere(9, 16)" in spec
    for text in (spec, "space { D = sphere(9, 16) }\n" + A_TO_U):
        train = read(tmp_path, text, arrays).train
        assert train.grid.points()[1, 2].tolist() == pytest.approx([-67.5, -135])
        assert train.sides["x1"].physical([0])[0, 1, 2, 0] == arrays.u.sel(lat=-67.5, lon=-135)[0].item()


@pytest.mark.parametrize(
    ("latitudes", "longitudes", "message"),
    [
        (LATITUDES, np.linspace(0, 360, 16), r"repeats the first. Write sphere\(9, 15\)"),
        (LATITUDES, np.linspace(10, 100, 16), r"For a region write box\(9, 16\)"),
        (LATITUDES, LONGITUDES + 5 * np.sin(np.radians(LONGITUDES)), "must be evenly spaced"),
        (LATITUDES + 90, LONGITUDES, "in degrees from -90 to 90"),
        (np.roll(LATITUDES, 1), LONGITUDES, "must rise or fall"),
    ],
)
def test_coordinates_that_are_no_spheres_are_named(tmp_path, latitudes, longitudes, message):
    arrays = new(cases=12).assign_coords(lat=latitudes, lon=longitudes)
    with pytest.raises(UserError, match=message):
        read(tmp_path, "space { D = sphere(9, 16) }\n" + A_TO_U, arrays)


def test_a_rollout_keeps_the_total_by_area_and_stations_are_placed_in_degrees(tmp_path):
    latitudes = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(8)[0]))
    arrays = weather(60, latitudes, LONGITUDES, degree=4)
    weights = xr.DataArray(np.polynomial.legendre.leggauss(8)[1] / 2, dims="lat")
    a, change = arrays.a, arrays.u - (arrays.u * weights).sum("lat").mean("lon")
    history = xr.concat([a, a + change / 3], "time").transpose("case", "time", ...).to_dataset(name="h")
    spec = 'space { D = sphere(8, 16) }\ncoupling { data = file("data.nc"), x1 = field("h") }\n'
    bridge = trained(tmp_path, spec + "coupling { x0 = x1, lag = 1 }\n", history, 3).load(tmp_path / "run")
    found = np.asarray(bridge.sample({"h": a.values[:2]}, 2, rollout=3).samples)
    totals = found.mean(-1) @ weights.values
    assert np.allclose(totals, (a[:2] * weights).sum("lat").mean("lon").values[:, None, None], atol=1e-4)

    observed = spec.replace('"h"', '"u"') + "coupling { x0 = observe(x1, sensors = [[89, -1], [-30, 200]]) }"
    side = read(tmp_path, observed, arrays).sides["x0"]
    assert side.observation.trained.nearest(torch.tensor([[89.0, -1]])).item() == 7 * 16
    (tmp_path / "stations.csv").write_text("lat,lon,u\n-30,-160,0.5\n89,359,0.25\n", encoding="utf-8")
    placed = side.physical(data.read_inputs(tmp_path / "stations.csv", side).take(slice(1)))[0, ..., 0]
    assert placed[[7, 2], [0, 9]].tolist() == pytest.approx([0.25, 0.5])


@pytest.mark.parametrize("suffix", ["nc", "npz"])
def test_a_files_uneven_coordinates_place_a_box(tmp_path, suffix):
    arrays = channel(12, 9, 8)
    np.savez(tmp_path / "data.npz", a=arrays.a, u=arrays.u, y=arrays.y, x=arrays.x)
    spec = "space { D = box(9) × torus(8) }\n" + A_TO_U.replace(".nc", f".{suffix}")
    found = read(tmp_path, spec, arrays)
    assert np.allclose(found.sides["x1"].grid.points()[:, 0, 0], arrays.y)
    assert "the points of `y` are unevenly spaced" in found.split
    assert read(tmp_path, spec + "coupling { match = position }", arrays).train.grid.axes[0].places is None
