"""Every release must open the runs in stored/. kinds.py says what they are, and stores new ones."""

import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from runs import kinds
from runs.kinds import EXTENSION, KINDS, STORED

import hsidsl

RUNS = sorted(STORED.glob("format-*/*/"))
SPREAD = 0.1  # a release may change how draws are made, but neither the mean nor, by more, the spread
# Since format 3 the paper's solvers cut up their long steps, so these are other draws of the same law.
REFINED = re.compile(r"format-[12]/samplers/.*\b(euler|em2|heun)\b.*samples")
# Its routes are searched for anew at each draw, which magnifies a processor's own rounding.
SEARCHED = {STORED / "format-3" / "frozen": 1e-2}
IN_FORMAT_2 = """
    amortised box complex field fno frozen gaussian inverse kriged lag likeness line marginal masked mlp own
    parameters reference samplers score sensors smooth sparse sphere torus transport two_valued unet uno
    vector velocity_denoiser weights
"""

each_run = pytest.mark.parametrize("stored", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")


@pytest.fixture
def run(stored, tmp_path, monkeypatch):
    kinds.use_float32(monkeypatch.setattr)
    monkeypatch.setattr(sys, "path", list(sys.path))  # a user's own network adds its folder
    return shutil.copytree(stored, tmp_path / "run")


def size(array):
    return np.sqrt(np.nanmean(array**2))


def assert_as_stored(found, stored, rounding):
    expected = {key: x for key, x in kinds.stored_outputs(stored).items() if not key.endswith("losses")}
    assert found.keys() == expected.keys()
    for key, array in found.items():
        assert array.shape == expected[key].shape, key
        if key.endswith("std"):
            assert size(array) == pytest.approx(size(expected[key]), rel=SPREAD, abs=rounding), key
        elif not REFINED.fullmatch(f"{stored.parent.name}/{stored.name}/{key}"):
            np.testing.assert_allclose(array, expected[key], rtol=0, atol=rounding, err_msg=key)


@each_run
def test_a_stored_run_gives_its_outputs(stored, run, tmp_path):
    kind = KINDS[stored.name]
    program = kinds.compiled(kind, tmp_path, kind.steps, stored.parent)
    loaders = [lambda name: program.load(run, name, device="cpu")]
    if stored != STORED / "format-2" / "frozen":  # has no copy of its bridge: see programs/test_frozen.py
        loaders.append(lambda name: hsidsl.load(run, name, device="cpu", network_folder=tmp_path))
    for load in loaders:
        assert_as_stored(kind.outputs(load), stored, SEARCHED.get(stored, kind.rounding))


@each_run
def test_a_stored_run_can_be_extended(stored, run, tmp_path):
    kind, before = KINDS[stored.name], kinds.histories(stored)
    program = kinds.compiled(kind, tmp_path, kind.steps + EXTENSION, stored.parent)
    if stored == STORED / "format-2" / "reference":
        # Its stored losses have the guided method's term, which has no gradient there.
        loss = (
            kinds.compiled(KINDS["vector"], tmp_path / "guided", 1, stored.parent).conditions["forward"].loss
        )
        program = replace(program, conditions={"forward": replace(program.conditions["forward"], loss=loss)})
    kinds.train(program, run)
    after = kinds.histories(run)
    assert before and after.keys() == before.keys()
    for name, history in after.items():
        assert history[:-EXTENSION] == before[name] and history[-1]["step"] == kind.steps + EXTENSION
    if (stored / "outputs.npz").exists():
        expected = kinds.stored_outputs(stored)
        for key, losses in kinds.last_losses(run).items():
            np.testing.assert_allclose(losses, expected[key], rtol=kind.rounding, atol=1e-5, err_msg=key)


def test_every_kind_is_stored_in_the_last_released_format():
    assert {run.name for run in RUNS if run.parent.name == "format-3"} == set(KINDS)
    assert {run.name for run in RUNS if run.parent.name == "format-2"} == set(IN_FORMAT_2.split())
    assert {run.name for run in RUNS if run.parent.name == "format-1"} == {"line", "smooth", "sparse"}


def test_an_earlier_run_reads_its_inputs_as_it_did():
    bridge = hsidsl.load(STORED / "format-2" / "lag", device="cpu")
    assert [layout.literal for layout in bridge.source.layouts] == [True]
