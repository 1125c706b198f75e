"""Bounded, heavy-tailed and circular fields, trained briefly, against exact answers."""

import json

import bounds
import numpy as np
import pytest
import xarray
from bounds import gaussian_fields, rms
from exact_answers import trained
from harness import compiled

from hsidsl.runtime.programs import commands

SHAPE = (12,)
LINE = "space { D = torus(12) }\nnetwork { width = 16 }\n"


def test_rain_is_never_negative_and_often_exactly_zero(tmp_path):
    found = bounds.rain(tmp_path, 600, SHAPE)
    assert found["least draw"] == 0 and found["zeros"] == pytest.approx(found["true zeros"], abs=0.03)
    assert found["mean's error over the best"] < 1.05


def test_the_mean_of_a_lognormal_field_is_not_its_median(tmp_path):
    found = bounds.noisy_exponential(tmp_path, 150, SHAPE)
    assert found["least draw"] > 0 and found["median of mean / exact"] == pytest.approx(1, abs=0.1)
    assert found["coverage in the calmest quarter"] == pytest.approx(0.9, abs=0.05)


def test_a_uniform_parameter_is_drawn_inside_its_range(tmp_path):
    found = bounds.parameter(tmp_path, 150)
    assert 0 < found["least draw"] < found["greatest draw"] < 1
    assert found["mean's error over the best"] < 1.05


@pytest.fixture(scope="module")
def weather(tmp_path_factory):
    """A time series of rain, a lognormal tracer and the wind's direction, which all drift by one point."""

    def fields(size, cases):
        a = gaussian_fields(0, cases, (12 * size,))
        a = np.stack([np.roll(a, size * step, 1) for step in range(4)], 1)
        return {"rain": a.clip(0), "tracer": np.exp(a), "wind": (60 * a) % 360}

    folder, dims = tmp_path_factory.mktemp("weather"), ("case", "time", "x")
    file = xarray.Dataset({key: (dims, values) for key, values in fields(1, 300).items()})
    file["wind"].attrs = {"units": "degree", "standard_name": "wind_from_direction"}
    file.to_netcdf(folder / "data.nc")
    listed = ", ".join(f'field("{key}", axes = [sample, time, x])' for key in file)
    coupling = f'coupling {{ data = file("data.nc"), x0 = [{listed}], x1 = x0, lag = 1 }}'
    (folder / "weather.hsi").write_text(f"{LINE}{coupling}\ntraining {{ steps = 200 }}\n", encoding="utf-8")
    program = compiled(folder / "weather.hsi", folder / "generated")
    commands.train(program, ["--run", str(folder / "run")])
    return program, folder / "run", lambda size: {key: x[-24:] for key, x in fields(size, 300).items()}


def turned(angles):
    return (angles + 180) % 360 - 180


@pytest.mark.parametrize("size", [1, 2])
def test_a_rollout_on_any_grid_stays_where_the_data_can_be(weather, size):
    program, run, fields = weather
    truth, bridge = fields(size), program.load(run)
    given = {key: values[:, 0] for key, values in truth.items()}
    found = bridge.sample(given, draws=8, rollout=2)
    rain, tracer, wind = np.moveaxis(found.samples, -1, 0)
    assert rain.min() == 0 and tracer.min() > 0 and 0 <= wind.min() <= wind.max() <= 360
    assert np.mean(rain == 0) == pytest.approx(np.mean(truth["rain"][:, 1:3] == 0), abs=0.03)
    assert found.mean.min() >= 0 and rms(found.mean[..., 0] - truth["rain"][:, 1:3]) < 0.12
    assert rms(turned(found.mean[..., 2] - truth["wind"][:, 1:3])) < 12 and rms(found.std[..., 2]) < 15
    np.testing.assert_array_equal(bridge.sample(given, draws=1, seed=5).mean, found.mean[:, 0])


def test_the_report_scores_physical_values_and_angles_the_short_way_round(weather):
    program, run, _ = weather
    commands.evaluate(program, ["--run", str(run), "--cases", "8", "--draws", "4"])
    metrics = json.loads(next(run.rglob("metrics.json")).read_text(encoding="utf-8"))["bridges"]["forward"]
    errors = {name: scores["rmse"]["value"] for name, scores in metrics["mean"]["errors"].items()}
    assert errors.keys() == {"rain", "tracer", "wind"} and errors["wind"] < 8 and errors["rain"] < 0.1
    assert metrics["baselines"]["training_mean"]["errors"]["wind"]["rmse"]["value"] == pytest.approx(
        60, rel=0.2
    )


def test_an_unconditional_bridge_has_the_physical_mean_of_each_point(tmp_path):
    spread = np.linspace(0.5, 1.2, 12)
    u = np.exp(spread * gaussian_fields(0, 4000, SHAPE))
    spec = LINE + 'coupling { x0 = gaussian, x1 = field("u") }\ntraining { steps = 20 }'
    found = trained(tmp_path, spec, u=u)().sample(draws=64)
    np.testing.assert_allclose(found.mean[0], np.exp(spread**2 / 2), rtol=0.1)
    assert found.samples.min() > 0


def test_a_marginal_bridge_keeps_both_ends_within_their_bounds(tmp_path):
    a, u = gaussian_fields(0, 300, SHAPE).clip(0), np.exp(gaussian_fields(1, 300, SHAPE))
    spec = (
        LINE
        + 'coupling { x0 = field("a"), x1 = field("u"), pairing = independent }\ntraining { steps = 20 }\n'
    )
    spec += "bridge there { type = marginal }\nbridge back { type = marginal, given = x1 }"
    load = trained(tmp_path, spec, a=a, u=u)
    there, back = load("there").sample(a[:4], draws=4), load("back").sample(u[:4], draws=4)
    assert there.samples.min() > 0 and back.samples.min() == 0
    np.testing.assert_allclose(there.mean, there.samples.mean(1), rtol=1e-4)


def test_noisy_readings_of_a_positive_field_may_be_negative(tmp_path):
    random, u = np.random.default_rng(0), np.exp(1.5 * gaussian_fields(0, 1100, SHAPE))
    spec = LINE + 'coupling { x1 = field("u"), x0 = observe(x1, stride = 2, noise = 0.3) }'
    bridge = trained(tmp_path, spec + "\ntraining { steps = 300 }", u=u[:1000])()
    readings = u[1000:, ::2] + 0.3 * random.standard_normal((100, 6))
    found = bridge.sample(readings, draws=32)
    assert readings.min() < 0 < found.samples.min()
    assert bounds.coverage(found.samples, u[1000:]) == pytest.approx(0.9, abs=0.05)


def test_an_input_with_no_logarithm_is_refused(weather):
    program, run, fields = weather
    given = {key: values[:, 0] for key, values in fields(1).items()}
    given["tracer"][3, 5] = 0
    refused = program.load(run).sample(given, draws=1).refused
    assert list(refused) == [3] and "`tracer` of case 3 has values of 0 or less" in refused[3]


def test_an_extended_run_keeps_the_units_that_it_began_with(tmp_path, monkeypatch):
    """As one of format 2 does, all of whose channels were plainly standardised."""
    a = gaussian_fields(0, 200, SHAPE)
    spec = LINE + 'coupling { x0 = field("a"), x1 = field("u") }\ntraining { steps = %d }'
    with monkeypatch.context() as patch:
        patch.setattr("hsidsl.runtime.bridges.task.find_transforms", lambda *_: {})
        trained(tmp_path, spec % 3, a=a, u=np.exp(a))
    bridge = trained(tmp_path, spec % 6, a=a, u=np.exp(a))()
    assert bridge.target.scales[0].transform.kind == "standardise"
