"""train.py, sample.py and evaluate.py of a process."""

import json
import runpy
import signal
from argparse import Namespace

import numpy as np
import pytest
import torch
from processes.running import compiled
from training.toy import in_processes

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.pool import PoolTask
from hsidsl.runtime.programs import commands
from hsidsl.runtime.runs import Run, storage

SPEC = """
rate = 1
process { dX = -rate*X*(1 + X^2/9)*dt + dB, X0 = [0, 1], steps = 10 }
condition any { Y = X(T)[0] }
condition fixed { given = [-1, 0.5] }
score { }
training { steps = 40, batch = 64 }
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("process")
    program = compiled(SPEC, folder)
    commands.train(program, ["--run", str(folder / "run")])
    return program, folder / "run"


def sample(run, output, *options):
    commands.sample(run[0], ["--run", str(run[1]), "--output", str(output), "--draws", "7", *options])
    return dict(np.load(output))


def test_sample_writes_paths_times_and_weights(run, tmp_path):
    found = sample(run, tmp_path / "a.npz", "--condition", "fixed")
    assert found["paths"].shape == (7, 11, 2) and found["log_weights"].shape == (7,)
    np.testing.assert_allclose(found["times"], np.linspace(0, 1, 11))
    np.testing.assert_allclose(found["paths"][:, [0, -1]], np.tile([[0, 1], [-1, 0.5]], (7, 1, 1)), atol=1e-6)
    again, other = (
        sample(run, tmp_path / "b.npz", "--condition", "fixed", "--given", "-1,.5", "--seed", s) for s in "01"
    )
    assert (again["paths"] == found["paths"]).all() and (other["paths"] != found["paths"]).any()


def test_sample_takes_one_value_or_a_file_of_them(run, tmp_path):
    np.testing.assert_allclose(sample(run, tmp_path / "a.npz", "--given", "-5e-1")["paths"][:, -1, 0], -0.5)
    np.save(tmp_path / "values.npy", [0.5, -1.0, 0.0])
    found = sample(run, tmp_path / "b.npz", "--given", str(tmp_path / "values.npy"))
    assert found["paths"].shape == (3, 7, 11, 2) and found["log_weights"].shape == (3, 7)
    np.testing.assert_allclose(found["paths"][:, 0, -1, 0], [0.5, -1, 0], atol=1e-6)


def test_sample_never_overwrites_its_values(run, tmp_path, capsys):
    np.savez(values := tmp_path / "values.npz", given=[0.5])
    with pytest.raises(SystemExit):
        sample(run, values, "--given", str(values))
    assert "would overwrite" in capsys.readouterr().err and list(np.load(values)) == ["given"]


@pytest.mark.parametrize("condition", ["any", "score"])
def test_netcdf_names_every_axis(run, tmp_path, condition):
    import xarray

    options = ["--condition", condition, "--draws", "3", *["--given", "0"] * (condition == "any")]
    commands.sample(run[0], ["--run", str(run[1]), "--output", str(tmp_path / "a.nc"), *options])
    assert xarray.load_dataset(tmp_path / "a.nc")["paths"].sizes == {"draw": 3, "time": 11, "state_0": 2}


def test_sample_writes_a_score(run, tmp_path):
    assert sample(run, tmp_path / "a.npz", "--condition", "score")["score"].shape == (7, 11, 2)
    at_a_point = sample(run, tmp_path / "a.npz", "--condition", "score", "--given", "0", "1")
    assert at_a_point["score"].shape == (1, 11, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "pass one with --given"),
        (["--given", "1", "2"], "Y is one number"),
        (["--given", "nan"], "there is no file nan"),
        (["--given", "0.125," * 60 + "O"], "takes numbers"),
        (["--given", "1", "--draws", "0"], "at least 1"),
        (["--given", "1", "--draws", "1000000000"], "fit in one sample"),
        (["--given", "500"], "does not cover Y = 500"),
        (["--condition", "fixed", "--given", "[1, 1]"], "trained for Y = [-1, 0.5] alone"),
    ],
)
def test_a_refused_sample_names_the_cause_and_keeps_the_old_output(run, tmp_path, capsys, options, message):
    (tmp_path / "a.npz").write_text("earlier")
    with pytest.raises(SystemExit):
        sample(run, tmp_path / "a.npz", *options)
    assert message in capsys.readouterr().err and (tmp_path / "a.npz").read_text() == "earlier"


def test_evaluate_reports_every_condition(run):
    commands.evaluate(run[0], ["--run", str(run[1]), "--draws", "500", "--given", "500"])
    text = (run[1] / "metrics.json").read_text()
    found = json.loads(text)["conditions"]
    assert found["fixed"]["density"] == pytest.approx(found["fixed"]["exact_density"], rel=0.1)
    assert found["fixed"]["covered"] and not found["any"]["covered"]
    assert found["fixed"]["training"]["steps"] == 40 and json.loads(text)["seeds"]["training fixed"] == 0
    assert found["score"]["score_identity_error"] < 0.2
    assert "does not cover Y = 500" in (run[1] / "report.html").read_text()


@pytest.mark.parametrize(
    ("setting", "change"),
    [
        ("rate = 1.01", "drift"),
        ("process.X0 = [1, 0]", "X0"),
        ("any.Y = X(T)[1]", "Y"),
        ("any.Y = X(0.5)[0]", "times"),
        ("any.noise = 1", "noise"),
    ],
)
def test_a_changed_model_never_loads_an_old_run(run, tmp_path, setting, change):
    with pytest.raises(UserError, match=f"other settings.*{change}"):
        compiled(SPEC, tmp_path, setting).load(run[1])


@pytest.mark.parametrize(
    "process",
    [
        "process { dX = [X[1], -X[0]]*dt + dB, X0 = [1, 0] }",
        "process { dX = dB, X0 = [0, 0, 1], manifold = sphere }",
        "process { dX = (exp(-distances(X)) + identity)*dB, X0 = circle(3, 1) }",
        "space { D = box(4) }\nprocess { dX = (Δ(X) + ΔX)*dt/200 + dB, X0 = x }",
        "space { D = torus(3, 2) }\nprocess { dX = dB, X0 = x*y }",
    ],
    ids=["plane", "sphere", "landmarks", "line", "image"],
)
def test_every_kind_of_state_is_trained_and_drawn(process, tmp_path):
    spec = f"{process}\ncondition {{ }}\ntraining {{ steps = 2, batch = 8 }}"
    program = compiled(spec, tmp_path, "process.steps = 4")
    commands.train(program, ["--run", str(tmp_path)])
    found = program.evaluate(
        Run(tmp_path), program.names, "cpu", Namespace(given=None, parameter=None, draws=2, seed=0)
    )
    assert [row["dist"] for row in found.metrics["conditions"]["condition"]["values"]] == pytest.approx(
        [0] * 4, abs=1e-4
    )
    assert len(found.sections[0].blocks) == 4


def weights(run, name="any"):
    return storage.read(Run(run).weights_path(name))[0]


def test_resuming_in_the_middle_of_a_round_is_exact(run, tmp_path, monkeypatch):
    def interrupted(task, model, step, *rest, batch=PoolTask.batch):
        if step == 3:
            signal.raise_signal(signal.SIGINT)
        return batch(task, model, step, *rest)

    arguments = ["--run", str(tmp_path), "--condition", "any"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(PoolTask, "batch", interrupted)
        commands.train(run[0], arguments)
    assert 3 < len(Run(tmp_path).history("any")) < 30
    commands.train(run[0], arguments)
    torch.testing.assert_close(weights(tmp_path), weights(run[1]), rtol=0, atol=0)


def train_and_evaluate(folder, run):
    program = runpy.run_path(str(folder / "model.py"))["PROGRAM"]
    commands.train_and_evaluate(program, ["--run", str(run), "--condition", "fixed", "--draws", "50"])


def test_two_ranks_see_the_same_examples_as_one(run, tmp_path):
    assert in_processes(2, train_and_evaluate, run[0].folder, tmp_path) == [0, 0]
    alone, shared = ([entry["loss"] for entry in Run(path).history("fixed")] for path in (run[1], tmp_path))
    assert shared[:30] == pytest.approx(alone[:30], rel=1e-3)
    assert (tmp_path / "report.html").is_file()
