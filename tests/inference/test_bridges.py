"""Generated programs, trained briefly, against exact answers."""

import numpy as np
import pytest
import torch
import xarray
from exact_answers import linear_gaussian, trained, two_modes, waves

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.prediction import Predictor

FIELDS = 'coupling { x0 = field("a"), x1 = field("u") }\n'
LINE = "space { D = torus(12) }\nnetwork { width = 16 }\n" + FIELDS


def relative_error(guess, truth):
    return np.linalg.norm(guess - truth) / np.linalg.norm(truth)


def test_a_linear_gaussian_posterior_has_its_exact_mean_and_spread(tmp_path):
    for sampler, found in linear_gaussian(tmp_path, "steps = 700", cases=8000, draws=128).items():
        assert found["mean"] < 0.2 and found["mean of draws"] < 0.2, sampler
        assert found["spread"] == pytest.approx(1, abs=0.07), sampler
    assert found["worst point's spread"] == pytest.approx(1, abs=0.15) and found["block mean's miss"] < 1e-6


def test_draws_lie_on_both_of_two_modes(tmp_path):
    found = two_modes(tmp_path, "steps = 900")
    assert found["on a mode"] > 0.95
    assert found["share of +x0"] == pytest.approx(0.5, abs=0.07)
    assert found["given a reading"]["on a mode"] > 0.95
    assert found["given a reading"]["share of +x0"] == pytest.approx(0.8, abs=0.04)


@pytest.fixture(scope="module")
def shifting(tmp_path_factory):
    """u is a, moved by one point, in other units."""
    a = waves(np.random.default_rng(0), 400, (12,))()
    spec = LINE + "bridge forward { given = x0 }\nbridge inverse { given = x1 }\ntraining { steps = 150 }\n"
    spec += "sampler ensemble {}\nsampler ode { ε = 0, solver = em2, steps = 20 }"
    return trained(tmp_path_factory.mktemp("shifting"), spec, a=a, u=1e6 + 3 * np.roll(a, 1, 1))


def test_both_directions_work_in_physical_units_on_any_grid(shifting):
    for size in (12, 24, 31):
        field = waves(np.random.default_rng(1), 5, (size,))
        a, u = field(), 1e6 + 3 * field(lambda k: np.exp(-2j * np.pi * k[:, 0] / 12))
        assert relative_error(shifting("forward").sample(a, draws=2).mean - 1e6, u - 1e6) < 0.03
        assert relative_error(shifting("inverse").sample(u, draws=2).mean, a) < 0.03


def test_a_draw_depends_only_on_its_seed_case_and_number(shifting, monkeypatch):
    bridge, a = shifting(), waves(np.random.default_rng(1), 5, (12,))()
    many = bridge.sample(a, draws=4, seed=3)
    monkeypatch.setattr("hsidsl.runtime.inference.prediction.CHUNK_VALUES", 1)
    few, other = bridge.sample(a[:3], draws=2, seed=3), bridge.sample(a, draws=4, seed=4)
    np.testing.assert_allclose(few.samples, many.samples[:3, :2], atol=1e-3, rtol=0)
    np.testing.assert_array_equal(bridge.sample(a, draws=1).mean, other.mean)
    np.testing.assert_allclose(many.std, many.samples.std(1, ddof=1), atol=1e-6)
    assert abs(other.samples - many.samples).mean() > many.std.mean() / 2


def test_the_papers_ode_is_a_point_estimate(shifting):
    found = shifting().sample(waves(np.random.default_rng(1), 3, (12,))(), draws=3, sampler="ode")
    assert found.std.max() < 1e-6
    np.testing.assert_allclose(found.samples[:, 0], found.mean, atol=0.1, rtol=0)


def test_bad_requests_are_named(shifting):
    a = np.zeros((1, 12))
    for arguments, cause in [({"sampler": "sde"}, "ensemble, ode"), ({"draws": 0}, "at least 1")]:
        with pytest.raises(UserError, match=cause):
            shifting().sample(a, **arguments)


def test_a_rollout_follows_a_travelling_wave(tmp_path):
    a = waves(np.random.default_rng(0), 400, (12,))()
    found = trained(tmp_path, LINE + "training { steps = 200 }", a=a, u=np.roll(a, 1, 1))().sample(
        a[-3:], draws=2, rollout=5
    )
    assert found.samples.shape == (3, 2, 5, 12)
    assert relative_error(found.mean[:, 4], np.roll(a[-3:], 5, 1)) < 0.06


@pytest.mark.parametrize("lasting", [0.0, 0.9])
def test_a_rollouts_spread_grows_as_its_error_does(tmp_path, lasting):
    """Each step adds a small push that the state hardly reveals. A share of it is the same at every step."""
    random = np.random.default_rng(0)
    pushes = lasting**0.5 * random.standard_normal((300, 1, 12))
    pushes = pushes + (1 - lasting) ** 0.5 * random.standard_normal((300, 9, 12))
    u = random.standard_normal((300, 1, 12)) + 0.01 * pushes.cumsum(1)
    spec = """space { D = torus(12) }
        coupling { x0 = field("u", axes = [sample, time, x]), x1 = x0, lag = 1 }
        network { width = 16 }
        training { steps = 60 }"""
    bridge = trained(tmp_path, spec, u=u[:260])()
    assert bridge.stepping.memory == pytest.approx(lasting, abs=0.1)
    found = bridge.sample(u[260:, 0], rollout=8)
    error = np.sqrt(((found.mean[:, -1] - u[260:, -1]) ** 2).mean())
    assert np.sqrt((found.std[:, -1] ** 2).mean()) == pytest.approx(error, rel=0.15)


def test_masks_two_values_and_scalars_are_kept_in_the_draws(tmp_path):
    a = waves(np.random.default_rng(0), 200, (9, 7), orders=2)()
    sea, sign, level = 2 * a, np.where(a > 0, 12.0, 3.0), a.mean((1, 2))
    sea[:, :2, :3] = np.nan
    spec = """space { D = box(9) × torus(7) }
        coupling { x0 = field("a"), x1 = [field("sea"), field("sign"), field("level", axes = [sample])] }
        network { width = 16 }
        training { steps = 150, batch = 16 }"""
    bridge = trained(tmp_path, spec, a=a, sea=sea, sign=sign, level=level)()
    samples = bridge.sample(a[-8:], draws=3).samples
    assert (np.isnan(samples[..., 0]) == np.isnan(sea[0])).all()
    assert relative_error(samples[:, 0, 2:, :, 0], sea[-8:, 2:]) < 0.15
    assert set(np.unique(samples[..., 1].round(3))) == {3, 12}
    assert (samples[:, 0, ..., 1].round() == sign[-8:]).mean() > 0.93
    assert samples[..., 2].std((2, 3)).max() < 1e-5
    assert relative_error(samples[:, 0, 0, 0, 2], level[-8:]) < 0.3


def two_laws(cases=1500):
    """Smooth fields about 0, and rough fields about a sine."""
    random = np.random.default_rng(0)
    return waves(random, cases, (12,))(), np.sin(np.arange(12)) + 0.5 * random.standard_normal((cases, 12))


def assert_same_law(found, truth, tolerance=0.12):
    scale = truth.std(0).mean()
    assert abs(found.mean(0) - truth.mean(0)).mean() < tolerance * scale
    assert np.linalg.norm(np.cov(found.T) - np.cov(truth.T)) < 2.5 * tolerance * np.linalg.norm(
        np.cov(truth.T)
    )


@pytest.mark.parametrize("space", ["L2(D)", "L2(D) × L2(D)"])
def test_one_marginal_model_carries_each_law_to_the_other(tmp_path, space):
    a, u = two_laws()
    spec = f"""{LINE}space {{ H = {space} }}
        coupling {{ pairing = independent }}
        bridge forward {{ given = x0, type = marginal }}
        bridge inverse {{ given = x1, type = marginal }}
        training {{ steps = 60 }}"""
    load = trained(tmp_path, spec, a=a, u=u)
    assert_same_law(load("forward").sample(a[:800], draws=1).samples[:, 0], u)
    assert_same_law(load("inverse").sample(u[:800], draws=1).samples[:, 0], a)
    assert not (tmp_path / "run" / "inverse").exists()


@pytest.mark.parametrize("kind", ["conditional", "marginal"])
def test_a_gaussian_source_generates_the_datas_law(tmp_path, kind):
    _, u = two_laws()
    spec = (
        f"{LINE}coupling {{ x0 = gaussian }}\nbridge forward {{ type = {kind} }}\ntraining {{ steps = 60 }}"
    )
    assert_same_law(trained(tmp_path, spec, u=u)().sample(draws=800).samples[0], u)


def test_optimal_transport_learns_the_monotone_map(tmp_path):
    random = np.random.default_rng(0)
    a, u = (np.ones(12) * random.uniform(-1, 1, (600, 1)) for _ in range(2))
    spec = LINE + "coupling { pairing = optimal_transport }\ntraining { steps = 100 }"
    assert relative_error(trained(tmp_path, spec, a=a, u=u)().sample(a[:50], draws=1).mean, a[:50]) < 0.15


def test_the_published_recipe_trains_a_users_own_module(tmp_path):
    (tmp_path / "my_network.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Sequential):\n"
        "    def __init__(self, inputs, outputs):\n"
        "        super().__init__(nn.Conv1d(inputs, 32, 1), nn.SiLU(), nn.Conv1d(32, outputs, 1))\n"
    )
    a = waves(np.random.default_rng(0), 400, (12,))()
    spec = f"""{LINE}network {{ type = "my_network:Net" }}
        sampler ode {{ ε = 0, θ'(t) ∝ t*(1 - t), solver = em2, steps = 10 }}
        training {{ objective = velocity_denoiser, steps = 500, rate = 0.02, weight(t) = 2 - t }}"""
    bridge = trained(tmp_path, spec, a=a, u=-2 * a)()
    found = bridge.sample(a[-9:], draws=1)
    assert relative_error(found.mean, -2 * a[-9:]) < 0.1
    assert relative_error(found.samples[:, 0], -2 * a[-9:]) < 0.1
    given = bridge.source.standardise(torch.tensor(a[:1, :, None]))
    assert bridge.ensemble(given, bridge.grid, 1).evaluations == 2 * 2 * 10


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    """u = 2a, on fields of zero mean. The pointwise map alone is exact, so there is no residual at all."""
    a = waves(np.random.default_rng(0), 300, (16,), orders=7)()
    a -= a.mean(1, keepdims=True)
    spec = LINE.replace("12", "16") + "training { steps = 5 }\nsampler ensemble {}\n"
    return trained(
        tmp_path_factory.mktemp("doubling"), spec + "sampler sde { ε = 0.005, solver = em2 }", a=a, u=2 * a
    )()


def new_fields(size):
    return waves(np.random.default_rng(1), 40, (size,), orders=7)(lambda k: k[:, 0] != 0)


def test_an_exact_model_has_no_spread_under_any_sampler(doubling):
    for sampler in ("ensemble", "sde"):
        found = doubling.sample(new_fields(16), draws=4, sampler=sampler)
        assert relative_error(found.samples[:, 0], 2 * new_fields(16)) < 1e-3


def test_an_offset_that_training_never_saw_is_refused(doubling):
    with pytest.raises(UserError, match="never saw"):
        doubling.sample(new_fields(16) + 0.2)


def test_the_spread_includes_the_detail_that_a_coarser_input_lacks(tmp_path):
    a = waves(np.random.default_rng(0), 400, (12,))()
    bridge = trained(tmp_path, LINE + "training { steps = 150 }", a=a, u=np.roll(a, 1, 1))()
    a = waves(np.random.default_rng(1), 60, (12,))()
    found = bridge.sample(a[:, ::2])
    error = np.sqrt(((found.mean - np.roll(a, 1, 1)[:, ::2]) ** 2).mean())
    assert error > 0.05
    assert np.sqrt((found.std**2).mean()) == pytest.approx(error, rel=0.25)


def test_the_spread_includes_the_detail_between_the_training_points(tmp_path):
    a = waves(np.random.default_rng(0), 440, (24,), orders=2)()
    u = abs(a)
    spec = LINE + "training { steps = 200 }"
    found = trained(tmp_path, spec, a=a[:400, ::2], u=u[:400, ::2])().sample(a[400:])
    error = np.sqrt(((found.mean - u[400:]) ** 2).mean())
    assert 0.6 < np.sqrt((found.std**2).mean()) / error < 2.5


@pytest.mark.parametrize(
    "more",
    [
        "sampler s { solver = heun }",
        "schedule { γ(t) = 0.01*(t*(1 - t))^0.9 }",
        "training { objective = velocity_denoiser, steps = 300 }",
    ],
)
def test_unconditional_draws_are_as_varied_as_the_data(tmp_path, more):
    _, u = two_laws()
    spec = f"{LINE}coupling {{ x0 = gaussian }}\n{more}" + "\ntraining { steps = 30 }" * ("steps" not in more)
    assert trained(tmp_path, spec, u=u)().sample(draws=300).std.mean() == pytest.approx(0.5, rel=0.2)


def test_copies_of_training_cases_do_not_narrow_the_spread(tmp_path):
    """u is pure noise, which the model learns by heart. Three validation cases in four are copies."""
    a, u = np.random.default_rng(0).standard_normal((2, 200, 12))
    cases = np.r_[:40, np.arange(120) % 40, 40:82]
    spec = LINE + "coupling { split = [40, 160, 2] }\ntraining { steps = 200 }"
    found = trained(tmp_path, spec, a=a[cases], u=u[cases])().sample(a[100:])
    error = np.sqrt(((found.samples.mean(1) - u[100:]) ** 2).mean())
    assert np.sqrt((found.std**2).mean()) == pytest.approx(error, rel=0.15)


def test_netcdf_output_keeps_the_names_of_the_files_dimensions(tmp_path):
    a = waves(np.random.default_rng(0), 40, (6, 6), orders=1)()
    fields = {"a": (("run", "y", "x"), a), "u": (("run", "y", "x"), 2 * a)}
    xarray.Dataset(fields).to_netcdf(tmp_path / "named.nc", engine="h5netcdf")
    spec = FIELDS + 'space { D = torus(6, 6) }\ncoupling { data = file("named.nc") }\ntraining { steps = 2 }'
    Predictor(trained(tmp_path, spec)(), a[:2], 2, None, 0, None).write(tmp_path / "out.nc")
    assert xarray.load_dataset(tmp_path / "out.nc", engine="h5netcdf")["mean"].dims == ("case", "y", "x")
