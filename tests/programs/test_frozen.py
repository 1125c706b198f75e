"""`hsidsl.load` on the run of a frozen bridge, which must not run the model.py that its spec names."""

import shutil

import numpy as np
import pytest
from runs import kinds

import hsidsl
from hsidsl.runtime.errors import UserError

KIND, RELEASED = kinds.KINDS["frozen"], kinds.STORED / "format-2"


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    kinds.use_float32(monkeypatch.setattr)


def paths(model):
    return model.sample(KIND.given, draws=4).paths


def test_a_run_opens_without_its_bridges_folders(tmp_path):
    program = kinds.compiled(KIND, project := tmp_path / "project", 2, RELEASED)
    kinds.train(program, project / "run")
    expected = paths(program.load(project / "run"))
    copied = {path.name for path in (project / "run/forward/bridge/forward").iterdir()}
    assert copied == {"weights.safetensors", "spec.hsi", "manifest.json", "origin.json"}
    assert paths(hsidsl.load(project / "run", program=project / "generated")).equal(expected)

    model = project / "bridge/generated/model.py"
    model.write_text(model.read_text("utf-8") + "\nraise AssertionError('it was run')\n", "utf-8")
    assert paths(hsidsl.load(project / "run")).equal(expected)
    moved = shutil.move(project / "run", tmp_path / "moved")
    shutil.rmtree(project)
    assert paths(hsidsl.load(moved)).equal(expected)


def test_an_edited_bridge_needs_the_program(tmp_path):
    program = kinds.compiled(KIND, tmp_path, 2, RELEASED)
    model = tmp_path / "bridge/generated/model.py"
    model.write_text(model.read_text("utf-8") + "\nSAMPLERS = GRID = None\n", "utf-8")
    kinds.train(program, tmp_path / "run")
    with pytest.raises(UserError, match="whose program was edited.*program="):
        hsidsl.load(tmp_path / "run")


def test_a_run_with_no_copy_looks_where_its_spec_points(tmp_path):
    run = shutil.copytree(RELEASED / "frozen", tmp_path / "runs/small")
    with pytest.raises(UserError, match="no run of its spec.*program="):
        hsidsl.load(run)
    shutil.copytree(
        RELEASED / KIND.bridge, tmp_path / "generated/bridge/run"
    )  # ../bridge/run from its program
    expected = kinds.stored_outputs(run)["forward.paths"]
    np.testing.assert_allclose(paths(hsidsl.load(run)), expected, rtol=0, atol=KIND.rounding)
