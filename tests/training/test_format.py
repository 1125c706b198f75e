"""Every release must open the runs in stored/, one for each format.

To store a run of a new format: PYTHONPATH=tests python -m training.test_format
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from training.programs import LINE, compiled, program_in, use_float32

import hsidsl
from hsidsl.runtime import commands
from hsidsl.runtime.training import Run
from hsidsl.runtime.training.storage import FORMAT

STORED = Path(__file__).parent / "stored"
SPEC = LINE + "network { width = 4, depth = 1 }\ntraining { rate = 0.03 }"
STEPS = 30


def train(folder, run, steps):
    commands.train(program_in(compiled(folder, SPEC, steps)), ["--run", str(run), "--device", "cpu"])


def predict(run, folder):
    prediction = hsidsl.load(run, device="cpu").sample(np.load(folder / "line.npz")["a"][:2], draws=2)
    return np.concatenate([prediction.mean, prediction.samples.reshape(-1, 8)])


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_predicts_as_it_did_and_can_be_extended(version, tmp_path, monkeypatch):
    use_float32(monkeypatch.setattr)
    run = shutil.copytree(STORED / f"format-{version}", tmp_path / "run")
    compiled(tmp_path, SPEC)
    np.testing.assert_allclose(predict(run, tmp_path), np.loadtxt(run / "predicted.txt"), atol=2e-3)
    before = Run(run).history("forward")
    train(tmp_path, run, STEPS + 2)
    after = Run(run).history("forward")
    assert after[:-2] == before and after[-1]["step"] == STEPS + 2


if __name__ == "__main__":
    use_float32()
    target = STORED / f"format-{FORMAT}"
    shutil.rmtree(target, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        train(Path(scratch), target, STEPS)
        np.savetxt(target / "predicted.txt", predict(target, Path(scratch)), "%.5f")
    for spare in [target / ".lock", *Run(target).checkpoints("forward")[:-1]]:
        spare.unlink(missing_ok=True)
