import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from language.reading import DATA, ROOT

import hsidsl
from hsidsl import cli
from hsidsl.runtime.errors import UserError


@pytest.fixture
def hsi(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that has a good spec and a bad one."""
    monkeypatch.chdir(tmp_path)
    Path("good.hsi").write_text(DATA)
    Path("bad.hsi").write_text("\n\nschedule {\tγ(t) = t*(1 - t) }", encoding="utf-8")

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.execute(arguments)
        return stop.value.code or 0, "".join(capsys.readouterr())

    return command


def test_exit_codes(hsi):
    Path("warned.hsi").write_text("spare = 1")
    specs = [["good.hsi", "warned.hsi"], ["good.hsi", "bad.hsi"], ["none.hsi", "bad.hsi"], ["."], []]
    assert [hsi("check", *each)[0] for each in specs] == [0, 1, 2, 2, 2]
    assert [hsi("compile", spec)[0] for spec in ("good.hsi", "bad.hsi", "none.hsi")] == [0, 1, 2]


def test_text_draws_the_source(hsi):
    lines = hsi("check", "bad.hsi")[1].splitlines()
    assert lines[0].startswith("error[gamma_integrable]: ")
    assert lines[1:3] == [" --> bad.hsi:3:12", "3 | schedule { γ(t) = t*(1 - t) }"]
    assert lines[3].startswith("  |            ^^^^^^^^^^^^^^^^") and lines[4].startswith("  = help: ")


def test_json_has_every_file(hsi):
    good, bad, missing = json.loads(hsi("check", "--format", "json", "good.hsi", "bad.hsi", "none.hsi")[1])[
        "files"
    ]
    assert (good["path"], good["diagnostics"], missing["diagnostics"][0]["rule"]) == ("good.hsi", [], "file")
    assert {"rule": "gamma_integrable", "subject": "schedule", "verdict": "refuted"} in bad["verdicts"]
    place = {"rule": "gamma_integrable", "severity": "error", "line": 3, "column": 12}
    assert place.items() <= bad["diagnostics"][0].items()


def test_github_annotations_are_one_line_each(hsi):
    Path("bad.hsi").rename("a,b.hsi")
    (line,) = hsi("check", "--format", "github", "a,b.hsi")[1].splitlines()
    assert (
        line.startswith("::error file=a%2Cb.hsi,line=3,col=12,title=gamma_integrable::") and "%0Ahelp" in line
    )


def test_compile_says_what_else_it_needs(hsi):
    Path("a.hsi").write_text("schedule { }")
    code, output = hsi("compile", "a.hsi")
    assert code == 1 and "`coupling`" in output
    assert not Path("generated").exists()


def test_compile_check_finds_a_stale_folder(hsi):
    assert hsi("compile", "good.hsi", "--check")[0] == 1 and not Path("generated").exists()
    hsi("compile", "good.hsi")
    model = Path("generated/good/model.py")
    model.write_bytes(model.read_bytes().replace(b"\n", b"\r\n"))
    assert hsi("compile", "good.hsi", "--check")[0] == 0
    assert hsi("compile", "good.hsi", "--check", "--set", "training.steps=2")[0] == 1
    assert hsi("compile", "good.hsi", "--set", "training.steps=2")[0] == 0
    assert "steps=2" in model.read_text(encoding="utf-8")


def test_the_manifest_records_waivers(hsi):
    Path("a.hsi").write_text(DATA + "schedule { gamma(t) = t*(1 - t), allow = [gamma_integrable] }")
    hsi("compile", "a.hsi", "--out", "out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    waiver = {"rule": "gamma_integrable", "subject": "schedule"}
    assert manifest["waivers"] == [waiver]
    assert waiver | {"verdict": "refuted", "waived": True} in manifest["verdicts"]


def test_compile_loses_no_edits(hsi):
    hsi("compile", "good.hsi", "--out", "out")
    Path("out/train.py").write_text("mine")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    code, output = hsi("compile", "good.hsi", "--out", "out", "--set", "training.steps=2")
    assert code == 1 and "train.py" in output
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
    assert hsi("compile", "good.hsi", "--out", "out", "--force")[0] == 0
    assert Path("out/train.py").read_text() != "mine"


@pytest.mark.parametrize("name", ["model.py", "manifest.json"])
def test_compile_leaves_files_that_are_not_its_own(hsi, name):
    Path(name).write_text("{}")
    assert hsi("compile", "good.hsi", "--out", ".")[0] == 1 and Path(name).read_text() == "{}"


def test_compile_never_overwrites_its_source(hsi):
    Path("good.hsi").rename("spec.hsi")
    assert (
        hsi("compile", "spec.hsi", "--out", ".", "--force")[0] == 1 and Path("spec.hsi").read_text() == DATA
    )


def test_explain(hsi):
    assert "1/γ" in hsi("explain", "gamma_integrable")[1]
    assert "γ(t)" in hsi("explain", "good.hsi")[1] and "\\gamma" in hsi("explain", "good.hsi", "--latex")[1]
    code, output = hsi("explain", "gamma_integrabel")
    assert code == 2 and "`gamma_integrable`" in output


def test_compile_loads_neither_torch_nor_numpy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "hsidsl", "compile", str(ROOT / "specs/darcy.hsi")]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "sympy" in imported and not imported & {"torch", "numpy"}


def test_from_a_data_file_to_samples_in_python(hsi):
    source = np.random.default_rng(0).normal(size=(60, 8))
    np.savez("pairs.npz", x=source, y=2 * source + 100)
    assert hsi("init", "pairs.npz")[0] == 0
    drafted = Path("pairs.hsi").read_text(encoding="utf-8")
    assert hsi("init", "pairs.npz")[0] == 1 and Path("pairs.hsi").read_text(encoding="utf-8") == drafted

    small = ["--set", "training.steps=3", "--set", "network.width=8"]
    code, output = hsi("run", "pairs.hsi", *small, "--run", "r", "--device", "cpu", "--draws", "2")
    assert code == 0 and Path("r/report.html").is_file(), output

    Path("pairs.npz").unlink()
    for folder in Path("r"), Path("r/forward"), Path("generated/pairs"):
        (folder / "model.py").write_text("raise SystemExit('code in a run was executed')")
    prediction = hsidsl.load("r", device="cpu").sample({"x": source[:2]}, draws=3)
    assert prediction.samples.shape == (2, 3, 8) and abs(prediction.mean.mean() - 100) < 5

    with pytest.raises(UserError, match="it has forward"):
        hsidsl.load("r", bridge="inverse")
    with Path("r/forward/spec.hsi").open("a") as spec:
        spec.write('network { type = "model:Net" }')
    with pytest.raises(UserError, match="network_folder"):
        hsidsl.load("r")
    with pytest.raises(UserError, match="not a run"):
        hsidsl.load("nowhere")
