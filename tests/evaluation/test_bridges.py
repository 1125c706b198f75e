"""evaluate.py on small trained runs. Its figures are recomputed here from the arrays and from `sample`."""

import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from training.toy import LOOPBACK, free_port

from hsidsl import compiler
from hsidsl.runtime import data
from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation import cases, options
from hsidsl.runtime.evaluation.regression import Regression
from hsidsl.runtime.fields import Field, File
from hsidsl.runtime.inference.rollouts import Rollout
from hsidsl.runtime.programs import commands
from hsidsl.runtime.report import Section, page, sections

SMALL = "network { type = mlp, width = 8, depth = 1 }\ntraining { steps = 3, batch = 8 }\n"
PAIRS = 'coupling { data = file("d.npz"), x0 = field("a"), x1 = field("u"), split = [60, 10, 12] }\n'


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


class Trained:
    def __init__(self, folder, text, **arrays):
        self.folder, self.run, self.arrays = folder, folder / "run", arrays
        np.savez(folder / "d.npz", **arrays)
        (spec := folder / "s.hsi").write_text(text + SMALL, encoding="utf-8")
        files, findings = compiler.generate(spec, folder / "out")
        assert files, findings.diagnostics
        compiler.write(files, folder / "out", spec)
        self.program = runpy.run_path(str(folder / "out" / "model.py"))["PROGRAM"]
        commands.train(self.program, ["--run", str(self.run), "--device", "cpu"])

    def evaluate(self, *argv):
        commands.evaluate(self.program, ["--run", str(self.run), "--device", "cpu", *argv])
        return self.metrics()

    def metrics(self):
        return json.loads((self.run / "metrics.json").read_text(encoding="utf-8"))


@pytest.fixture
def unpictured(monkeypatch):
    """Drawing takes most of the time, and other tests cover it."""
    monkeypatch.setattr(sections, "of_bridge", lambda _: Section("", []))
    monkeypatch.setattr(page, "_training", lambda *_: [])


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    a = normal(82, 12)
    samplers = "sampler ensemble { steps = 3 }\nsampler ode { solver = euler, steps = 4 }\n"
    text = "space { D = box(12) }\n" + PAIRS + samplers
    u = 280 + 3 * np.roll(a, 5, 1) * np.linspace(1, 2, 12)  # no invariant, under which draws would tie
    return Trained(tmp_path_factory.mktemp("line"), text, a=a, u=u)


def values(scores):
    return {key: score["value"] for key, score in scores.items()}


def leaves(metrics):
    if isinstance(metrics, dict | list):
        return [
            leaf
            for item in (metrics.values() if isinstance(metrics, dict) else metrics)
            for leaf in leaves(item)
        ]
    return [metrics] if isinstance(metrics, int | float) else []


def test_the_figures_are_those_of_the_samples_that_users_get(line, capsys):
    metrics = line.evaluate("--seed", "5")
    found, truth = metrics["bridges"]["forward"], line.arrays["u"][70:]
    drawn = line.program.load(line.run, device="cpu").sample(line.arrays["a"][70:], draws=19, seed=5)
    misses, samples = np.linalg.norm(drawn.mean - truth, axis=1), drawn.samples.astype(float)
    assert values(found["mean"]["errors"]["u"]) == pytest.approx(
        {
            "relative_l2_physical": (misses / np.linalg.norm(truth, axis=1)).mean(),
            "relative_l2_standardised": (
                misses / np.linalg.norm(truth - line.arrays["u"][:60].mean(), axis=1)
            ).mean(),
            "rmse": np.sqrt((misses**2).mean() / 12),
        },
        rel=1e-3,
    )
    between = np.abs(samples[:, None] - samples[:, :, None]).mean() * 19 / 18
    assert values(found["samplers"]["ensemble"]["calibration"]["u"]) == pytest.approx(
        {
            "crps": np.abs(samples - truth[:, None]).mean() - between / 2,
            "spread_over_skill": np.sqrt(
                20 / 19 * samples.var(1, ddof=1).mean() / ((samples.mean(1) - truth) ** 2).mean()
            ),
            "coverage_90": ((samples.min(1) < truth) & (truth < samples.max(1))).mean(),
        },
        rel=1e-3,
    )
    assert found["samplers"]["ode"]["draws"] == 1
    assert found["samplers"]["ensemble"]["evaluations"] == 3

    errors = {name: row["errors"]["u"]["rmse"]["value"] for name, row in found["baselines"].items()}
    climate = np.sqrt(((truth - line.arrays["u"][:60].mean(0)) ** 2).mean())
    assert errors == pytest.approx({"training_mean": climate, "linear_regression": 0}, abs=1e-3)
    assert "less accurate than linear regression" in capsys.readouterr().out
    assert (line.run / "report.html").read_text(encoding="utf-8").count("<img") == 5


@pytest.mark.usefixtures("unpictured")
def test_chunks_and_ranks_change_nothing(line, monkeypatch):
    argv = ["--cases", "5", "--draws", "3", "--sampler", "ensemble"]
    whole = pytest.approx(leaves(line.evaluate(*argv)), rel=1e-3, abs=1e-5)
    monkeypatch.setattr(cases, "CHUNK_VALUES", 100)
    assert leaves(line.evaluate(*argv)) == whole
    (line.run / "metrics.json").unlink()
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", str(free_port()), "--"]
    script = [line.folder / "out" / "evaluate.py", "--run", line.run, "--device", "cpu", *argv]
    subprocess.run(launcher + script, env=os.environ | LOOPBACK, check=True, timeout=300)
    assert leaves(line.metrics()) == whole


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--cases", "-1"], "negative"),
        (["--draws", "0"], "between 1 and"),
        (["--sampler", "od"], "ensemble, ode"),
    ],
)
def test_bad_options_are_named(line, capsys, argv, message):
    with pytest.raises(SystemExit):
        line.evaluate(*argv)
    assert message in capsys.readouterr().err


def test_a_new_split_is_refused_since_test_cases_may_have_been_trained_on(line, capsys):
    program = replace(line.program, coupling=replace(line.program.coupling, split=(40, 10, 32)))
    with pytest.raises(SystemExit):
        commands.evaluate(program, ["--run", str(line.run)])
    assert "has changed since" in capsys.readouterr().err


@pytest.mark.usefixtures("unpictured")
def test_one_failing_sampler_is_named_and_hides_no_other(line, monkeypatch):
    simulate = Simulator.simulate

    def diverging(self, given, draws, sampler, *rest):
        if sampler.solver == "euler":
            raise UserError("it diverged")
        return simulate(self, given, draws, sampler, *rest)

    monkeypatch.setattr(Simulator, "simulate", diverging)
    metrics = line.evaluate()
    assert list(metrics["bridges"]["forward"]["samplers"]) == ["ensemble"]
    assert "forward: sampler `ode` failed: it diverged" in metrics["warnings"]


def test_costly_samplers_get_fewer_cases_and_draws():
    cpu, points = torch.device("cpu"), 64 * 64
    assert options.affordable(19 * 12 * points, cpu) == 17
    assert options.default_draws(12 * points, cpu, main=False) == 19
    assert options.default_draws(100 * points, cpu, main=False) == 4
    assert options.default_draws(100 * points, cpu, main=True) == 19


@pytest.mark.usefixtures("unpictured")
def test_copies_of_training_cases_are_not_scored(line, tmp_path, capsys):
    def scored(rows):
        np.savez(tmp_path / "t.npz", **{key: array[rows] for key, array in line.arrays.items()})
        coupling = replace(line.program.coupling, test=File(tmp_path / "t.npz"))
        commands.evaluate(replace(line.program, coupling=coupling), ["--run", str(line.run), "--cases", "0"])
        return line.metrics()["bridges"]["forward"]["mean"]

    assert scored(np.r_[3, 70:76, 65, 76:82]) == scored(np.r_[70:82])
    assert capsys.readouterr().out.count("2 of the 14 test cases are copies") == 1
    assert scored(np.r_[:5])["cases"] == 5 and "say nothing about new cases" in capsys.readouterr().out


def test_gaps_in_test_cases_are_refused_only_where_they_are_given(tmp_path):
    a, u = normal(30, 6), normal(30, 6, seed=1)
    np.savez(tmp_path / "d.npz", a=a, u=u)
    np.savez(tmp_path / "t.npz", a=a, u=np.where(u > 1, np.nan, u))
    files = [File(tmp_path / name) for name in ("d.npz", "t.npz")]
    coupling = data.Coupling(files[0], (Field("a"),), (Field("u"),), test=files[1])
    dataset = data.load(coupling, Grid((Axis(6),)))
    assert cases.Cases(dataset, "x0", seed=0).chunk(torch.arange(30)).scored.isnan().sum() == (u > 1).sum()
    with pytest.raises(UserError, match=r"`u` in .*t\.npz has missing values"):
        cases.Cases(dataset, "x1", seed=0)


def test_observed_points_are_not_scored(tmp_path):
    coupling = 'coupling { data = file("d.npz"), x0 = observe(x1, count = 7), x1 = field("u") }\n'
    trained = Trained(tmp_path, "space { D = torus(4, 5) }\n" + coupling, u=normal(60, 4, 5))
    seen = cases.Cases(data.load(trained.program.coupling, trained.program.grid), "x0", seed=0)
    chunk = seen.chunk(torch.arange(3))
    assert chunk.given.isfinite().sum() == 3 * 7
    assert torch.equal(chunk.scored.isnan(), chunk.given.isfinite())
    assert "persistence" not in trained.evaluate("--draws", "2")["bridges"]["forward"]["baselines"]


@pytest.mark.parametrize(("noise", "scored"), [(0.0, False), (0.1, True)])
def test_a_given_field_is_scored_only_if_it_came_with_noise(tmp_path, noise, scored):
    np.savez(tmp_path / "d.npz", a=normal(30, 6), copy=normal(30, 6), u=normal(30, 6, seed=1))
    fields = (Field("a", noise=noise),), (Field("u"), Field("copy"))
    coupling = data.Coupling(data=File(tmp_path / "d.npz"), x0=fields[0], x1=fields[1])
    chunk = cases.Cases(data.load(coupling, Grid((Axis(6),))), "x0", seed=0).chunk(torch.arange(2))
    assert chunk.scored.isfinite().flatten(0, 1).sum(0).tolist() == [12, 12 * scored]


def test_a_masked_volume_in_time_has_persistence_and_rollouts(tmp_path):
    steps = np.arange(60.0)[:, None, None, None]
    u, v = 0.5 * steps + normal(1, 3, 4, 5), normal(60, 3, 4, 5)
    u[:, 1, 1] = np.nan
    fields = '[field("u", axes = [time, x, y, z]), field("v", axes = [time, x, y, z])]'
    coupling = f'coupling {{ data = file("d.npz"), x0 = {fields}, x1 = {fields}, lag = 2 }}\n'
    trained = Trained(tmp_path, "space { D = box(3, 4, 5) }\n" + coupling, u=u, v=v)
    found = trained.evaluate("--cases", "2", "--draws", "2")["bridges"]["forward"]
    assert found["baselines"]["persistence"]["errors"]["u"]["rmse"]["value"] == pytest.approx(1, rel=1e-4)
    assert found["rollout"]["steps"]["2"]["persistence"]["u"]["rmse"]["value"] == pytest.approx(2, rel=1e-4)
    assert all(value > 0 for value in values(found["samplers"]["ensemble"]["errors"]["u"]).values())


@pytest.mark.parametrize(
    "blocks",
    [
        PAIRS.replace('field("a")', "gaussian"),
        PAIRS.replace("split", "pairing = independent, split"),
        PAIRS + "bridge forward { type = marginal }\nbridge back { given = x1, type = marginal }\n",
    ],
    ids=["gaussian", "independent", "marginal"],
)
def test_a_law_is_scored_by_distances(tmp_path, blocks):
    trained = Trained(tmp_path, "space { D = torus(8) }\n" + blocks, a=normal(82, 8), u=normal(82, 8, seed=1))
    bridges = trained.evaluate()["bridges"]
    assert list(bridges) == trained.program.names
    for found in bridges.values():
        assert found["mean"] is None and "errors" not in found["samplers"]["ensemble"]
        perfect, collapsed = (next(iter(row["distances"].values())) for row in found["baselines"].values())
        assert perfect["energy_distance"]["high"] < collapsed["energy_distance"]["low"]
        assert found["baselines"]["training_mean"]["classifier"]["accuracy"]["value"] > 0.9


def test_netcdf_output_labels_its_channels(tmp_path):
    import xarray

    text = "space { D = box(6) }\n" + PAIRS.replace('field("u")', '[field("z"), field("u")]')
    z, u = normal(82, 6) + 1j * normal(82, 6, seed=1), normal(82, 6, 2, seed=2) + [0, 500]
    trained = Trained(tmp_path, text, a=normal(82, 6, seed=3), z=z, u=u)
    files = ["--input", str(tmp_path / "d.npz"), "--output", str(tmp_path / "o.nc")]
    commands.sample(trained.program, ["--run", str(trained.run), "--draws", "2", *files])
    mean = xarray.load_dataset(tmp_path / "o.nc", engine="h5netcdf")["mean"]
    assert mean.channel.values.tolist() == ["z", "u[0]", "u[1]"]
    assert mean.sel(channel="u[1]").values.real.mean() == pytest.approx(500, abs=2)


def test_regression_on_sparse_readings_is_the_gaussian_posterior_mean():
    patterns, weights = torch.tensor(normal(3, 20)).float(), torch.tensor(normal(50, 3, seed=1)).float()
    fields = (weights @ patterns)[..., None]
    regression, readings = Regression(fields[:40], fields[:40], sparse=True), fields[40:].clone()
    readings[::2, 5:] = readings[1::2, :15] = np.nan
    regression.tune(readings[:4], fields[40:44])
    torch.testing.assert_close(regression(readings[4:]), fields[44:], atol=2e-3, rtol=0)


@pytest.mark.usefixtures("unpictured")
@pytest.mark.parametrize("argv", [["--cases", "1"], ["--cases", "3", "--draws", "2"]])
def test_too_few_cases_or_draws_raise_no_warning_of_whole_draws(line, argv):
    metrics = line.evaluate(*argv, "--sampler", "ensemble")
    assert "classifier" in metrics["bridges"]["forward"]["samplers"]["ensemble"]
    assert not [warning for warning in metrics["warnings"] if "draws" in warning]


def test_given_and_constant_fields_pass_the_tests_of_whole_draws(tmp_path):
    text = "space { D = box(6) }\n" + PAIRS.replace('field("u")', '[field("a"), field("c"), field("u")]')
    made = Trained(tmp_path, text, a=normal(82, 6), c=np.full((82, 6), 3.0), u=normal(82, 6, seed=1))
    metrics = made.evaluate()
    tests = metrics["bridges"]["forward"]["samplers"]["ensemble"]["whole_draws"]
    assert tests["a"]["maximum"]["too_high"] == {"size": None, "p_value": None}
    assert tests["c"]["value"]["coverage_90"]["value"] == pytest.approx(0.9)
    assert not [warning for warning in metrics["warnings"] if "draws of `a`" in warning or "`c`" in warning]


def test_rollouts_are_followed_until_they_lose_their_skill(tmp_path):
    """Each value decays by 0.93 a step, so forecasts correlate by 0.8 after 3 steps, and 0.5 after 10."""
    u = lfilter([1], [1, -0.93], normal(40, 160, 8), axis=1)[:, 60:]
    coupling = (
        'coupling { data = file("d.npz"), x0 = field("u", axes = [sample, time, x]), x1 = x0, lag = 1 }'
    )
    trained = Trained(tmp_path, f"space {{ D = torus(8) }}\n{coupling}\n", u=u)
    metrics = trained.evaluate("--cases", "40", "--draws", "2")
    found = metrics["bridges"]["forward"]["rollout"]
    assert 2 <= found["skill_lost_at"]["u"] <= 5 and 16 <= max(map(int, found["steps"])) < 60
    assert found["long_run"]["u"]["amplitude"]["value"] == pytest.approx(1, abs=0.15)
    assert not any("rollouts" in warning for warning in metrics["warnings"])
    assert "Rollouts of bridge forward" in (trained.run / "report.html").read_text(encoding="utf-8")


def test_rollouts_that_go_wrong_are_warned_of(tmp_path, unpictured, monkeypatch):
    u = lfilter([1], [1, -0.93], normal(40, 80, 8), axis=1)[:, 60:]
    coupling = (
        'coupling { data = file("d.npz"), x0 = field("u", axes = [sample, time, x]), x1 = x0, lag = 1 }'
    )
    trained, feed = Trained(tmp_path, f"space {{ D = torus(8) }}\n{coupling}\n", u=u), Rollout.feed
    monkeypatch.setattr(Rollout, "feed", lambda self, samples: feed(self, samples + 0.3))
    monkeypatch.setattr(sections, "of_rollouts", lambda _: [])
    warnings = " ".join(trained.evaluate("--cases", "16", "--draws", "2")["warnings"])
    assert all(words in warnings for words in ("times the error of", "are too narrow", "have drifted"))
