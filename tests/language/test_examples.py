"""What the project shows its users must check, and what it derives from the code must be fresh."""

import re
import runpy
import subprocess
import sys

import pytest
from language.reading import ROOT

from hsidsl import compiler, formats
from hsidsl.diagnostics import Source
from hsidsl.model.kinds import CONSTRUCTORS, SCHEMAS

SPECS = sorted(ROOT.glob("specs/**/*.hsi"))
BLOCKS = [
    Source(f"{page.name}, block {number}", text, ROOT / "specs/example.hsi")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, text in enumerate(re.findall(r"```hsi\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1)
]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)
def test_each_spec_compiles_to_a_program_that_the_runtime_accepts(spec, tmp_path):
    files, findings = compiler.generate(spec, tmp_path)
    assert not findings.failed, formats.text([findings])
    compiler.write(files, tmp_path, spec)
    assert runpy.run_path(str(tmp_path / "model.py"))["PROGRAM"].name == spec.stem


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.name)
def test_each_spec_in_the_docs_checks(block):
    findings = compiler.check(block)[1]
    assert not findings.failed, formats.text([findings])


@pytest.mark.parametrize("part", ["programs", "pages"])
def test_derived_files_are_fresh(part):
    texts = runpy.run_path(str(ROOT / "scripts/refresh.py"))[part]()
    stale = [str(path) for path, text in texts.items() if path.read_text(encoding="utf-8") != text]
    assert texts and not stale, "run: python scripts/refresh.py"


@pytest.mark.parametrize("command", [["check"], ["format", "--check"]])
def test_generated_programs_are_clean_under_ruff(command):
    arguments = [sys.executable, "-m", "ruff", *command, "--no-cache", "generated"]
    result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_every_key_is_described():
    for schema in [*SCHEMAS, *CONSTRUCTORS.values()]:
        assert schema.__doc__ and all(info.description for info in schema.keys().values()), schema
