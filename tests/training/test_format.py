"""Every release must open the runs in stored/: for each format, one of each design of model.

To store the runs of a new format: PYTHONPATH=tests python -m training.test_format
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from training.programs import LINE, compiled, program_in, use_float32

import hsidsl
from hsidsl.runtime.programs import commands
from hsidsl.runtime.runs import Run
from hsidsl.runtime.runs.storage import FORMAT

STORED = Path(__file__).parent / "stored"
TINY = "network { width = 4, depth = 1 }\ntraining { rate = 0.03 }"
SPECS = {
    "line": LINE + TINY,
    "smooth": LINE.replace("line.npz", "smooth.npz") + TINY,
    "sparse": LINE + TINY + '\ncoupling { x0 = observe(field("a"), count = 6) }',
}
STEPS = 30
ROUNDING = {"line": 2e-3, "sparse": 2e-3, "smooth": 2e-2}  # whitening magnifies a processor's own


def train(folder, kind, run, steps):
    program = program_in(compiled(folder, SPECS[kind], steps))
    commands.train(program, ["--run", str(run), "--device", "cpu"])


def predict(run, folder, kind):
    inputs = np.load(folder / ("smooth.npz" if kind == "smooth" else "line.npz"))["a"][:2]
    if kind == "sparse":
        inputs[:, 2:4] = np.nan
    prediction = hsidsl.load(run, device="cpu").sample(inputs, draws=2)
    return np.concatenate([prediction.mean, prediction.samples.reshape(-1, 8)])


@pytest.mark.parametrize("kind", SPECS)
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_predicts_as_it_did_and_can_be_extended(version, kind, tmp_path, monkeypatch):
    use_float32(monkeypatch.setattr)
    run = shutil.copytree(STORED / f"format-{version}" / kind, tmp_path / "run")
    compiled(tmp_path, SPECS[kind])
    np.testing.assert_allclose(
        predict(run, tmp_path, kind), np.loadtxt(run / "predicted.txt"), atol=ROUNDING[kind]
    )
    before = Run(run).history("forward")
    train(tmp_path, kind, run, STEPS + 2)
    after = Run(run).history("forward")
    assert after[:-2] == before and after[-1]["step"] == STEPS + 2


if __name__ == "__main__":
    use_float32()
    for kind in SPECS:
        if (target := STORED / f"format-{FORMAT}" / kind).exists():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            train(Path(scratch), kind, target, STEPS)
            np.savetxt(target / "predicted.txt", predict(target, Path(scratch), kind), "%.5f")
        for spare in [target / ".lock", *Run(target).checkpoints("forward")[:-1]]:
            spare.unlink(missing_ok=True)
