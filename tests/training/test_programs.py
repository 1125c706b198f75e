"""The trainer's promises, kept by generated programs."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from training.programs import SPECS, command, compiled, program_in
from training.toy import LOOPBACK, free_port, in_processes

from hsidsl.runtime.programs import commands
from hsidsl.runtime.runs import Run
from hsidsl.runtime.runs.storage import read
from hsidsl.runtime.training.learner import Learner
from hsidsl.runtime.training.plan import Plan


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return {name: compiled(tmp_path_factory.mktemp(name), text) for name, text in SPECS.items()}


def learner_of(folder):
    """After a few steps, since the last layers start at zero."""
    (task,) = program_in(folder).tasks(["forward"], torch.device("cpu"))
    learner = Learner(task, Plan(100, None, 7, 0.01, None, None, 0), torch.device("cpu"))
    for step in range(4):
        learner.step(step, 0.01)
    return learner


def weights(run):
    return read(Run(run).weights_path("forward"))[0]


def loss_and_gradient(forward, model, batch):
    loss, _ = forward(*batch)
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return loss.item(), torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("name", SPECS)
def test_a_stopped_program_ends_as_an_unbroken_one(name, generated, tmp_path):
    for run, stop_at, code in [("unbroken", None, 0), ("broken", 8, 143), ("broken", None, 0)]:
        assert in_processes(1, command, "train", generated[name], tmp_path / run, stop_at=stop_at) == [code]
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "unbroken"), rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name in SPECS if name != "dropout"])
def test_two_ranks_take_one_ranks_steps(name, generated, tmp_path):
    for size in (1, 2):
        run = tmp_path / str(size)
        assert in_processes(size, command, "train", generated[name], run, float32=True) == [0] * size
    one, two = (Run(tmp_path / size) for size in "12")
    for key in ("loss", "validation"):
        assert two.history("forward")[-1][key] == pytest.approx(one.history("forward")[-1][key], rel=2e-3)
    # The optimiser's first moments are averages of the gradients.
    states = [run.last_checkpoint("forward")[0] for run in (one, two)]
    keys = [key for key in states[0] if key.endswith(("/first", "/momentum"))]
    a, b = (torch.cat([state[key].flatten() for key in keys]) for state in states)
    assert (a - b).norm() < 2e-3 * a.norm()


def test_sampling_and_evaluation_do_not_depend_on_the_ranks(generated, tmp_path):
    folder, results = generated["conditional"], []
    assert in_processes(1, command, "train", folder, tmp_path) == [0]
    for size in (1, 2):
        output = tmp_path / f"{size}.npz"
        options = ["--input", folder.parent / "square.npz", "--output", output, "--draws", 2]
        assert in_processes(size, command, "sample", folder, tmp_path, *options, float32=True) == [0] * size
        assert (
            in_processes(size, command, "evaluate", folder, tmp_path, "--draws", 2, float32=True)
            == [0] * size
        )
        metrics = json.loads((tmp_path / "metrics.json").read_text(encoding="utf-8"))
        results.append((dict(np.load(output)), dict(figures(metrics))))
    torch.testing.assert_close(results[0][0], results[1][0], rtol=0, atol=1e-3)
    assert len(results[0][1]) > 5 and results[0][1] == pytest.approx(results[1][1], rel=1e-3, abs=1e-5)


def figures(value, key=""):
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from figures(item, f"{key}/{name}")
    elif isinstance(value, float) and "second" not in key:
        yield key, value


def test_evaluation_leaves_out_a_bridge_that_was_never_trained(tmp_path, capsys):
    text = SPECS["marginal"] + "\nbridge back { given = x1, type = marginal }\nbridge other { given = x1 }"
    options = ["--run", str(tmp_path / "run"), "--bridge", "back"]
    program = program_in(compiled(tmp_path, text))
    commands.train(program, options)
    commands.evaluate(program, [*options[:2], "--draws", "2"])
    output = capsys.readouterr()
    assert "`other` has not been trained" in output.err and output.err.count("left out") == 1
    assert f"report: {tmp_path / 'run' / 'report.html'}" in output.out
    assert "and drawing the report" in output.out


def test_an_unfinished_run_is_refused(generated, tmp_path, capsys):
    folder = generated["conditional"]
    assert in_processes(1, command, "train", folder, tmp_path, stop_at=2) == [143]
    sampling = ["--input", str(folder.parent / "square.npz"), "--output", str(tmp_path / "out.npz")]
    for action, options in [(commands.sample, sampling), (commands.evaluate, [])]:
        with pytest.raises(SystemExit, match="1"):
            action(program_in(folder), ["--run", str(tmp_path), *options])
        assert "has not finished training" in capsys.readouterr().err


def test_a_new_sampler_needs_no_training_but_new_data_do(tmp_path, capsys):
    def train(folder):
        commands.train(program_in(folder), ["--run", str(tmp_path / "run")])

    train(compiled(tmp_path, SPECS["marginal"]))
    folder = compiled(tmp_path, SPECS["marginal"] + "\nsampler long { steps = 40 }")
    train(folder)
    assert "already trained" in capsys.readouterr().out
    assert "sampler long" in (tmp_path / "run/forward/spec.hsi").read_text(encoding="utf-8")

    arrays = dict(np.load(tmp_path / "line.npz"))
    arrays["u"][::7, 3] += 0.01
    np.savez(tmp_path / "line.npz", **arrays)
    with pytest.raises(SystemExit):
        train(folder)
    assert "the data have changed" in capsys.readouterr().err


def test_train_py_runs_under_torchrun(generated, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    script = [generated["marginal"] / "train.py", "--device", "cpu"]
    subprocess.run(launcher + script, cwd=tmp_path, env=os.environ | LOOPBACK, check=True, timeout=300)
    assert read(Run(tmp_path / "runs/small").weights_path("forward"))[1]["summary"]["ranks"] == 2


@pytest.mark.parametrize("name", ["conditional", "smooth", "dense", "marginal", "published", "process"])
def test_the_step_compiles_once_with_no_graph_breaks(name, generated):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    learner = learner_of(generated[name])
    batch = learner.batch(learner.model, 4)
    learner.forward = torch.compile(learner.model, backend=backend, fullgraph=True, dynamic=False)
    results = [
        loss_and_gradient(forward, learner.model, batch) for forward in (learner.forward, learner.model)
    ]
    torch.testing.assert_close(*results)
    for step in range(4, 7):
        learner.step(step, 0.01)
    assert len(graphs) == 1
