"""Shorthands for the language's tests."""

from pathlib import Path

from hsidsl import compiler
from hsidsl.diagnostics import Source, SpecError
from hsidsl.model import Schedule, resolve

ROOT = Path(__file__).parents[2]
DATA = 'space { D = box(8) }\ncoupling { data = file("d.npz"), x0 = field("a"), x1 = field("u") }\n'


def program(text, *settings):
    resolved, diagnostics = resolve(Source("a.hsi", text), settings)
    assert not [each for each in diagnostics if each.severity == "error"]
    return resolved


def faults(text, *settings):
    try:
        return resolve(Source("a.hsi", text), settings)[1]
    except SpecError as error:
        return list(error.diagnostics)


def gamma(formula, top=""):
    return program(f"{top}\nschedule {{ gamma(t) = {formula} }}").one(Schedule).gamma


def model_text(text, folder=Path("out")):
    files, findings = compiler.generate(Source("a.hsi", text), folder)
    assert not findings.failed, findings.diagnostics
    return files["model.py"]


def model(text, folder=Path("out")):
    """The names that the generated model.py defines."""
    names = {"__file__": str(folder / "model.py")}
    exec(model_text(text, folder), names)
    return names
