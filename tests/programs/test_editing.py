"""The method in a bridge's model.py is the one that runs, and no edit to it is silently ignored."""

import ast
import subprocess
import sys

import numpy as np
import pytest
from language.reading import DATA, model_text
from training.programs import LINE, SMALL, SPECS, compiled

import hsidsl
from hsidsl.fingerprints import fingerprints
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.programs import commands
from hsidsl.runtime.programs.loading import program_in

GIVEN = np.random.default_rng(0).standard_normal((4, 8))
NETWORK = """from torch import nn
from sizes import HIDDEN
class Net(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Conv1d(inputs, HIDDEN, 1), nn.{}(), nn.Conv1d(HIDDEN, outputs, 1))
"""


def edit(folder, old, new):
    text = (folder / "model.py").read_text(encoding="utf-8")
    assert text.count(old) == 1
    (folder / "model.py").write_text(text.replace(old, new), encoding="utf-8")


def train(folder, run):
    commands.train(program_in(folder), ["--run", str(run), "--device", "cpu"])
    return program_in(folder).load(run, device="cpu")


@pytest.mark.parametrize(
    ("spec", "functions"),
    [
        ("", {"loss", "step"}),
        ("training { weight(t) = 2 - t }", {"loss", "step"}),
        ("bridge b { type = marginal }", {"loss", "step"}),
        ("bridge a { type = marginal }\nbridge b { }", {"marginal_loss", "conditional_loss", "step"}),
        ("step = 0.1\nloss = 2\nschedule { γ(t) = step*sqrt(t*(1 - t)/loss) }", {"loss", "step"}),
    ],
)
def test_only_what_the_spec_uses_is_defined(spec, functions):
    defined = {
        node.name for node in ast.parse(model_text(DATA + spec)).body if isinstance(node, ast.FunctionDef)
    }
    assert defined == {"spectrum", "alpha", "beta", "gamma"} | functions


@pytest.mark.parametrize(
    ("spec", "old", "new"),
    [
        (LINE + SMALL, "x1 - guess.mean", "x1 + 1 - guess.mean"),
        (SPECS["marginal"], "at.gamma * z, at", "at.gamma * z + 1, at"),
        (LINE + SMALL + "training { objective = velocity_denoiser }", "(eta - z)", "(eta + z)"),
    ],
    ids=["conditional", "marginal", "published"],
)
def test_an_edited_loss_is_trained_on_and_remembered(tmp_path, capsys, spec, old, new):
    folder, plain, run = compiled(tmp_path, spec, steps=6), tmp_path / "plain", tmp_path / "edited"
    before = train(folder, plain).sample(GIVEN, 2).samples
    edit(folder, old, new)
    after = train(folder, run).sample(GIVEN, 2).samples
    assert abs(after - before).max() > 1e-3
    with pytest.raises(SystemExit):
        train(folder, plain)
    assert 'loss was "as compiled" and is now "edited' in capsys.readouterr().err

    with pytest.raises(UserError, match="edits to `loss`.*program="):
        hsidsl.load(run)
    np.testing.assert_array_equal(
        hsidsl.load(run, device="cpu", program=folder).sample(GIVEN, 2).samples, after
    )
    edit(folder, new, old)
    with pytest.raises(UserError, match="edits to `loss`"):
        hsidsl.load(run)
    with pytest.raises(UserError, match='is now "as compiled"'):
        hsidsl.load(run, program=folder)


@pytest.mark.parametrize(
    ("solver", "old"),
    [("exponential", "z = rho *"), ("euler", "return x +"), ("em2", "return x +"), ("heun", "return x +")],
)
def test_an_edited_step_draws_from_the_same_run(tmp_path, solver, old):
    folder = compiled(
        tmp_path, LINE + SMALL + f"sampler s {{ solver = {solver}, start = noise, steps = 8 }}", 3
    )
    before = train(folder, tmp_path / "run").sample(GIVEN, 2)
    edit(folder, old, old.replace("rho", "0.9 * rho").replace("x +", "0.9 * x +"))
    after = hsidsl.load(tmp_path / "run", device="cpu", program=folder).sample(GIVEN, 2)
    assert np.array_equal(after.mean, before.mean) and abs(after.samples - before.samples).max() > 0.01
    with pytest.raises(UserError, match="edits to `step`"):
        hsidsl.load(tmp_path / "run")


def test_comments_and_the_budget_are_no_edit(tmp_path):
    folder = compiled(tmp_path, LINE + SMALL, steps=3)
    train(folder, tmp_path / "run")
    edit(folder, "    known = ~x1.isnan()", "    # Mine.\n    known = (~x1.isnan())")
    edit(folder, "steps=3", "steps=4")
    extended = train(folder, tmp_path / "run").sample(GIVEN, 1).mean
    np.testing.assert_array_equal(hsidsl.load(tmp_path / "run", device="cpu").sample(GIVEN, 1).mean, extended)


def test_a_fingerprint_covers_what_a_function_uses_and_nothing_else():
    text = "k = 1\nother = 1\ndef helper(x):\n    return k * x\ndef loss(x):\n    return helper(x)\n"
    plain = fingerprints(text)["loss"]
    assert fingerprints(text.replace("other = 1", "other = 2").replace("(x):", "(x: int):"))["loss"] == plain
    assert fingerprints(text.replace("k = 1", "k = 2"))["loss"] != plain
    assert fingerprints(text + "k += 1")["loss"] != plain


@pytest.fixture
def networks(tmp_path):
    """Two runs, whose networks and their helpers have the same names."""
    means = {}
    for activation, hidden in (("Tanh", 4), ("ReLU", 6)):
        (folder := tmp_path / activation).mkdir()
        (folder / "net.py").write_text(NETWORK.format(activation))
        (folder / "sizes.py").write_text(f"HIDDEN = {hidden}")
        generated = compiled(folder, LINE + 'network { type = "net:Net" }', steps=2)
        means[folder] = train(generated, folder / "run").sample(GIVEN, 1).mean
    return means


def test_each_load_takes_the_network_of_its_own_folder(networks):
    for folder, mean in networks.items():
        bridge = hsidsl.load(folder / "run", device="cpu", network_folder=folder)
        assert type(bridge.model.regression.network.network[1]).__name__ == folder.name
        np.testing.assert_array_equal(bridge.sample(GIVEN, 1).mean, mean)
    with pytest.raises(UserError, match="cannot import"):
        hsidsl.load(folder / "run", network_folder=folder.parent)


def test_no_file_of_a_run_is_imported_when_it_is_the_working_directory(networks, monkeypatch):
    folder, mean = next(iter(networks.items()))
    for name in ("net.py", "sizes.py"):
        (folder / "run" / name).write_text("raise SystemExit('code in a run was executed')")
    monkeypatch.chdir(folder / "run")
    monkeypatch.syspath_prepend("")
    np.testing.assert_array_equal(hsidsl.load(".", None, "cpu", folder).sample(GIVEN, 1).mean, mean)
    with pytest.raises(UserError, match="cannot import"):
        hsidsl.load(".", network_folder=folder.parent)
    assert sys.path[0] == ""


@pytest.mark.parametrize("imports", ["bridges import Bridge, BridgeProgram", "conditioning import Process"])
def test_an_outdated_program_says_so_in_one_line(tmp_path, imports):
    (tmp_path / "model.py").write_text(f"from hsidsl.runtime.{imports}")
    (tmp_path / "train.py").write_text("from model import PROGRAM")
    result = subprocess.run([sys.executable, tmp_path / "train.py"], capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and f"hsidsl compile SPEC --out {tmp_path}" in line
