"""A process's model.py holds its method: what is there is called, and editing it takes effect."""

import ast
import dis
import inspect
import math
import re
import subprocess
import sys

import pytest
import torch
from language.reading import model, model_text
from processes.running import compiled, linear_bridge, trained

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.exact import exact_bridge
from hsidsl.runtime.inference.paths import TrainedCondition
from hsidsl.runtime.processes import pilot
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.programs import commands
from hsidsl.runtime.programs.loading import program_in
from hsidsl.runtime.runs import Run

TRAINING = "network { width = 8, depth = 1 }\ntraining { steps = 3, batch = 16 }\n"
LINE = "process { dX = -2*X*dt + dB, X0 = 1, steps = 10 }\n"
SPHERE = "process { dX = dB, X0 = [0, 0, 1], manifold = sphere, steps = 10 }\n"
SPECS = {
    "condition": LINE + "condition { given = -1, min_ess = 0 }\n" + TRAINING,
    "amortised": LINE + "condition { Y = X(T) + X(T)^3/9, noise = 0.1 }\n" + TRAINING,
    "sphere": SPHERE + "condition { given = [1, 0, 0] }\n" + TRAINING,
    "score": LINE + "score { }\n" + TRAINING,
}
EVERYTHING = """
condition a { }
condition b { weight = reparametrisation }
condition c { weight = first }
condition d { weight = last }
condition e { weight = optimal }
condition r { method = reference }
condition optimal { β(s) ∝ 2 - s }
"""
SCORES = "score f { }\nscore g { weight = average }\n"


def functions(text):
    return [node for node in ast.parse(model_text(text)).body if isinstance(node, ast.FunctionDef)]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (LINE + "condition { }", "step weight learned_weight adjoint loss"),
        (LINE + "condition a { weight = first }\ncondition b extends a { }", "step weight adjoint loss"),
        (LINE + "condition c { β(s) ∝ s }", "step c_beta weight adjoint loss"),
        (SPHERE + "condition { weight = reparametrisation }", "step great_circle weight adjoint loss"),
        (LINE + "score { }", "step weight score_lemma loss"),
        (
            LINE + "condition { weight = average }\nscore { }",
            "step average_weight adjoint condition_loss score_window_weight score_lemma score_loss",
        ),
    ],
)
def test_a_program_defines_what_its_spec_uses_and_no_more(text, names):
    assert [node.name for node in functions(text)] == ["drift", *names.split()]


@pytest.mark.parametrize("command", [["check"], ["format", "--check"]])
def test_every_template_is_clean_under_ruff(command, tmp_path):
    compiled(LINE + EVERYTHING + SCORES, tmp_path / "flat")
    compiled(SPHERE + EVERYTHING, tmp_path / "sphere")
    options = ["--isolated", "--no-cache", "--line-length", "110", str(tmp_path)]
    result = subprocess.run(
        [sys.executable, "-m", "ruff", *command, *options], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("text", [LINE + EVERYTHING + SCORES, SPHERE + EVERYTHING], ids=["flat", "sphere"])
def test_no_constant_takes_a_name_that_the_method_uses(text):
    nodes = [node for function in functions(text) for node in ast.walk(function)]
    words = {node.id for node in nodes if isinstance(node, ast.Name)} | {
        each.name for each in functions(text)
    }
    words = sorted(words - {"t", "s", "x", "z", "X", "min", "beta", "steps"})  # the language's own
    constants = "".join(f"{word} = {1 / len(words)}\n" for word in words)
    crowded = model(constants + text.replace(" dB", f" ({' + '.join(words)})*dB", 1))
    for name, function in crowded.items():
        if inspect.isfunction(function) and name != "diffusion":
            used = {each.argval for each in dis.get_instructions(function) if each.opname == "LOAD_GLOBAL"}
            assert not [word for word in used if isinstance(crowded.get(word), float)], name
    assert inspect.isfunction(crowded["step"]) and "math" in crowded
    assert crowded["diffusion"](torch.tensor(0.0), torch.ones(1)) == pytest.approx(1)


def edited(spec, folder, old, new):
    compiled(spec, folder)
    text = (folder / "model.py").read_text(encoding="utf-8")
    assert text.count(old) == 1
    (folder / "model.py").write_text(text.replace(old, new), encoding="utf-8")
    return program_in(folder)


def drawn(trained, given=None):
    if isinstance(trained, TrainedCondition):
        # `sample` would leave a linear process to the guide, which is exact for it.
        level = trained.query(trained.value(given)).level(trained.chain.steps)
        return level.walk(trained.task.draws(5), unaided=0).states
    return trained.along_paths(5)[1].nan_to_num()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    found = {}
    for kind, spec in SPECS.items():
        folder = tmp_path_factory.mktemp(kind)
        trained(program := compiled(spec, folder), folder / "run")
        found[kind] = program, folder / "run"
    return found


@pytest.mark.parametrize(
    ("kind", "function", "old", "new"),
    [
        ("condition", "step", "* math.sqrt(chain.dt)", "* math.sqrt(2 * chain.dt)"),
        ("condition", "weight", "min(times.dt / times.window, 1.0)", "0.9"),
        ("condition", "learned_weight", "+ odds)", "+ odds + 1)"),
        ("condition", "adjoint", "    return score", "    return score / 2"),
        ("condition", "loss", "return regression + 4", "return regression + 400"),
        (
            "sphere",
            "great_circle",
            "    return angle.cos() * x + angle.sin() / angle * tangent",
            "    return (x + tangent) / (1 + angle**2).sqrt()",
        ),
        ("score", "step", "* math.sqrt(chain.dt)", "* math.sqrt(2 * chain.dt)"),
        ("score", "weight", "min(times.dt / times.window, 1.0)", "0.9"),
        ("score", "score_lemma", "-factor.solve_transposed", "factor.solve_transposed"),
        ("score", "loss", ".square().mean()", ".abs().mean()"),
    ],
)
def test_an_edit_changes_the_result_and_a_run_knows_it(runs, tmp_path, capsys, kind, function, old, new):
    original, run = runs[kind]
    program = edited(SPECS[kind], tmp_path, old, new)
    assert not torch.allclose(drawn(trained(program, tmp_path / "run")), drawn(original.load(run)))
    with pytest.raises(UserError, match=f"functions.{function} was .as compiled. and is now .edited"):
        program.load(run)
    with pytest.raises(SystemExit):
        commands.train(original, ["--run", str(tmp_path / "run")])
    assert re.search(f"functions.{function} was .edited", capsys.readouterr().err)


def guide_alone(program):
    (task,) = program.tasks(program.names, torch.device("cpu"))
    return TrainedCondition(task, task.build().statistics, None)


@pytest.mark.parametrize(("observed", "slope"), [("X(T)", 1), ("2*X(T)", 2)], ids=["pinned", "by Newton"])
def test_an_edited_step_has_its_own_exact_density(observed, slope, tmp_path):
    """The exponential integrator is exact for this process, and Euler's density is over 10% from it."""
    spec = LINE + f"condition {{ Y = {observed}, given = {-slope} }}"
    exact_step = "Increment(x * math.expm1(-0.2), factor * math.sqrt(-math.expm1(-0.4) / 0.4))"
    model = guide_alone(edited(spec, tmp_path, "Increment(shift, factor)", exact_step))
    variance = -math.expm1(-4) / 4
    density = math.exp(-((1 + math.exp(-2)) ** 2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)
    assert abs(linear_bridge(2, 1, 10, 1, -1)[2] / density - 1) > 0.1
    assert model.sample(draws=20_000).quality.density == pytest.approx(density / slope, rel=0.03)
    visited = torch.tensor([[-3.0], [3.0]]).double()
    assert exact_bridge(model.chain, torch.tensor([-1.0]), visited)[1] == pytest.approx(math.log(density))


def test_an_edited_great_circle_has_its_own_exact_density(tmp_path):
    """The reference is the share of plain paths that end in a thin band about the equator."""
    old, new = (
        "angle.cos() * x + angle.sin() / angle * tangent",
        "(x + tangent / 2) / (1 + angle**2 / 4).sqrt()",
    )
    model = guide_alone(edited(SPECS["sphere"], tmp_path, old, new))
    noises = model.chain.noises(model.task.draws(200_000))
    share = (model.chain.simulate(noises)[-1, :, 2].abs() < 0.03).double().mean()
    assert model.sample(draws=8000).quality.density == pytest.approx(
        float(share) / (0.12 * math.pi), rel=0.15
    )


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("condition", "Increment(shift, factor)", "x + shift", "must return Increment"),
        ("condition", "Increment(shift, factor)", "Increment(shift, 0.1)", "must return Increment"),
        ("condition", "(shift, factor)", "(shift, factor * x[:, 0])", "one row for each path"),
        ("condition", "(shift, factor)", "(shift - x.mean(0), factor)", "not on other paths"),
        ("condition", "(shift, factor)", "(shift + torch.randn_like(x), factor)", "random numbers"),
        ("sphere", "angle.cos() * x + angle.sin() / angle * tangent", "x + tangent", "on the unit sphere"),
        ("sphere", "    angle = ", "    tangent = tangent.clamp(-1, 1)\n    angle = ", "take it further"),
        ("condition", "times.dt / times.left", "times.left.T", "shape"),
        ("condition", "times.dt / times.left", "1 / times.left", "outside [0, 1]"),
    ],
)
def test_an_edit_that_cannot_be_honoured_is_refused(kind, old, new, message, tmp_path, capsys):
    with pytest.raises(SystemExit):
        trained(edited(SPECS[kind], tmp_path, old, new), tmp_path / "run")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "given"), [("condition", None), ("amortised", 0.5), ("sphere", None), ("score", None)]
)
def test_a_run_depends_on_no_new_pilot(runs, kind, given, monkeypatch):
    program, run = runs[kind]
    before = drawn(stored := program.load(run), given)
    monkeypatch.setattr(pilot, "KEY", "another")
    assert not stored.task.build().statistics.std.equal(
        Run(run).load(stored.name, stored.task.settings).weights["statistics.std"]
    )
    with monkeypatch.context() as patch:
        patch.delattr(Chain, "noises")
        patch.delattr(Chain, "simulate")
        again = program.load(run)
    assert drawn(again, given).equal(before)


@pytest.mark.parametrize("kind", ["amortised", "score"])
def test_an_extension_keeps_the_statistics_that_training_began_with(kind, tmp_path, monkeypatch):
    short, long = (compiled(SPECS[kind], tmp_path / str(n), f"training.steps = {n}") for n in (3, 32))
    for name in "ab":
        trained(short, tmp_path / name)
    expected = drawn(trained(long, tmp_path / "a"), 0.5)
    monkeypatch.setattr(pilot, "KEY", "another")
    assert drawn(trained(long, tmp_path / "b"), 0.5).equal(expected)
