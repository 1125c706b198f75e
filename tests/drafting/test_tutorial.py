import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from data.samples import ROOT


def statements(spec):
    return [
        line for line in spec.splitlines() if line.strip() and not line.strip().startswith(("#", "training"))
    ]


def test_the_tutorial_runs_as_written_but_for_its_length_of_training(tmp_path):
    blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"))
    programs = {"python": sys.executable, "hsidsl": str(Path(sys.executable).with_name("hsidsl"))}
    spec = tmp_path / "heat.hsi"
    for language, text in blocks:
        if language == "hsi":
            assert statements(spec.read_text(encoding="utf-8")) == statements(text)
            quick = "training { steps = 5 }\nnetwork { width = 8 }\nsampler quick { steps = 2 }"
            spec.write_text(text + quick, encoding="utf-8")
        else:
            program, *arguments = shlex.split(text) if language == "sh" else ["python", "-c", text]
            done = subprocess.run(
                [programs[program], *arguments], cwd=tmp_path, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
    assert np.load(tmp_path / "predicted.npz")["samples"].shape == (4, 8, 32, 48)
    assert (tmp_path / "runs/heat/report.html").is_file()
