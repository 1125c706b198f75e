"""`make gpu`, rehearsed on the CPU."""

import sys
import zipfile

import gpu
import gpu_figures
import pytest
import torch
from harness import SPECS, compiled


@pytest.fixture(autouse=True)
def own_path(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(gpu, "WHEELS", tmp_path)


def table(text):
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows if row}


def test_a_rehearsal_fills_the_table(capfd, monkeypatch):
    monkeypatch.delitem(
        gpu.ALLOWANCES, "navier_stokes"
    )  # Its cases are slow to solve, and it is run as darcy is.
    assert gpu.main(rehearse=True) == 0
    rows = table(capfd.readouterr().out)
    assert list(rows) == ["tests", "darcy", "darcy_sparse", "double_well"]
    keys = ("ms a step", "without a graph", "% of peak", "ms a draw", "error")
    assert all(float(rows[spec][key].replace(",", "")) > 0 for spec in list(rows)[1:] for key in keys)


@pytest.mark.parametrize("spec", gpu_figures.SHORT)
def test_the_real_settings_fit_their_specs(spec, tmp_path):
    assert compiled(SPECS / f"{spec}.hsi", tmp_path, gpu_figures.SHORT[spec]).training.minutes <= 1


def test_a_part_that_fails_or_hangs_does_not_stop_the_next(monkeypatch, capfd, tmp_path):
    with zipfile.ZipFile(tmp_path / "carried.whl", "w") as wheel:
        wheel.writestr("carried.py", "")
    scripts = {
        "hangs": "import time; time.sleep(600)",
        "fails": "1/0",
        "works": "import carried",
    }
    monkeypatch.setattr(gpu, "ALLOWANCES", {"hangs": 0.1, "fails": 60, "works": 60})
    monkeypatch.setattr(gpu, "command_of", lambda part, *_: [sys.executable, "-c", scripts[part]])
    assert gpu.main(rehearse=True) == 1
    outcomes = [row["outcome"] for row in table(capfd.readouterr().out).values()]
    assert outcomes == ["OUT OF TIME", "FAILED", "passed"]


def test_what_is_missing_is_said_before_anything_runs(monkeypatch, capfd):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="there is no GPU"):
        gpu.main(rehearse=False)
    monkeypatch.setattr(gpu, "MODULES", ["torch", "no_such_package"])
    with pytest.raises(SystemExit, match=r"cannot import no_such_package\..*make wheels"):
        gpu.main(rehearse=True)
    assert capfd.readouterr() == ("", "")
