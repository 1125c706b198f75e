"""A bridge from other code: as a differentiable module, and as a file that needs PyTorch alone."""

import re
import sys

import numpy as np
import pandas
import pytest
import torch
from harness import SPECS, compiled
from inference import exports
from runs.kinds import use_float32

from hsidsl import cli
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.recording import recorded
from hsidsl.runtime.problems.darcy_1d import solve
from hsidsl.runtime.programs import commands

KINDS = [
    *((exports.stored, name) for name in ("sensors", "complex", "two_valued", "marginal", "gaussian")),
    *((exports.new, name) for name in ("kriged", "bounds, warps and angles", "vectors")),
]


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    use_float32(monkeypatch.setattr)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(("make", "name"), KINDS, ids=[name for _, name in KINDS])
def test_the_module_and_its_graph_give_the_samples_and_their_slopes(make, name, tmp_path):
    bridge, inputs = make(name, tmp_path)
    expected, module = bridge.sample(inputs, draws=2, seed=3), bridge.module()
    noise, keys = module.noise(len(expected.mean), 2, seed=3), list(inputs or {})
    np.testing.assert_array_equal(module(inputs, noise), expected.samples)
    if module.has_mean:
        np.testing.assert_array_equal(module(inputs), expected.mean)

    module.check, values = False, list((inputs or {}).values())

    def results(*tensors):
        return list(module.results(dict(zip(keys, tensors, strict=False)) or None, tensors[-1]).values())

    # It is recorded for other values than it is given, so none of theirs can have been kept.
    graph, constants = recorded(results, [*(x[-1:].expand_as(x).clone() for x in values), noise.flip(1)])
    np.testing.assert_allclose(graph(*values, noise, *constants)[-1], expected.samples, atol=1e-4)

    def total(step):
        moved = [x + step * (x.roll(1, 0) - x).nan_to_num() for x in values]
        return torch.stack(
            [x.real.nan_to_num().sin().double().sum() for x in results(*moved, noise * (1 + step))]
        )

    slopes = torch.autograd.functional.jacobian(total, torch.zeros((), dtype=torch.float64))
    with torch.no_grad():
        torch.testing.assert_close(slopes, (total(1e-3) - total(-1e-3)) / 2e-3, rtol=0.01, atol=0.02)

    if inputs:
        spoilt = [
            torch.stack([x[0], 1e3 * x[0] + 1e3, x[0] * np.nan, x[0].roll(1) + 0.3 * x[1].flip(0)])
            for x in values
        ]
        graph, constants = recorded(
            lambda *x: module.recorded_verdicts(dict(zip(keys, x, strict=True))), [x.flip(0) for x in spoilt]
        )
        alone = [
            is_refused(bridge, {key: x[case, None] for key, x in zip(keys, spoilt, strict=True)})
            for case in range(4)
        ]
        assert graph(*spoilt, *constants)[0].tolist() == alone and alone[:3] == [False, True, True]


def is_refused(bridge, inputs):
    try:
        bridge.sample(inputs, draws=1)
    except UserError:
        return True
    return False


def test_the_module_refuses_what_sample_does_and_names_a_wrong_shape(tmp_path):
    bridge, inputs = exports.stored("parameters", tmp_path)
    module = bridge.module()
    for arguments, cause in [
        ((inputs | {"a": inputs["a"] + 1e3},), "`a` of case 0"),
        ((inputs["a"],), "dictionary of tensors for `a`, `gain`"),
        ((inputs | {"a": inputs["a"][:, :4]},), r"not \(case, 8\)"),
        ((inputs, torch.zeros(3, 2, 5)), r"must have .*\(3, draws, 32\)"),
    ]:
        with pytest.raises(UserError, match=cause):
            module(*arguments)


def test_steps_that_depend_on_values_are_not_recorded():
    for function in (
        lambda x: [x if x.sum() > 0 else -x],
        lambda x: [x[x > 0]],
        lambda x: [x * x.tolist()[0]],
    ):
        with pytest.raises(UserError, match="cannot be exported"):
            recorded(function, [torch.ones(2)])


def test_an_export_gives_the_same_numbers_without_hsidsl(tmp_path, capsys):
    bridge, inputs = exports.new("own network", tmp_path)
    spec = tmp_path / "tiny.hsi"
    spec.write_text(spec.read_text() + "quantity peak { Q = max(x1 - x0) }")  # since training
    expected = compiled(spec, tmp_path / "generated").load(tmp_path / "run").sample(inputs, draws=100)
    command = ["export", str(tmp_path / "run"), "--network-folder", str(tmp_path)]
    for arguments, code in ((command[:2], 1), ([*command, "--out", str(spec)], 1), (command, 0)):
        with pytest.raises(SystemExit) as stop:
            cli.execute(arguments)
        assert stop.value.code == code
    assert "as --network-folder." in capsys.readouterr().err

    path, noise = tmp_path / "run" / "forward.pt2", bridge.module().noise(3, 100)
    calls = [
        exports.arguments(inputs, noise),
        [x.float() for x in exports.arguments(inputs, noise[:, :1], cases=1)],
        exports.arguments({key: torch.cat([x[:1], x[1:] + 1e3]) for key, x in inputs.items()}, noise[:, :1]),
    ]
    many, one, far = exports.run_without_hsidsl({path: calls})[path]
    for key, values in {"mean": expected.mean, "samples": expected.samples, **expected.quantities}.items():
        np.testing.assert_allclose(many[key], values, atol=1e-5)
    np.testing.assert_allclose(one["samples"], expected.samples[:1, :1], atol=1e-5)
    assert far["refused"].tolist() == far["peak"][:, 0].isnan().tolist() == [False, True, True]


def test_the_manuals_design_is_nearly_the_true_solvers_best(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = ["space.D=box(16)", "training.steps=150", "network.width=16", "sampler.steps=2"]
    commands.train(compiled(SPECS / "pumping.hsi", tmp_path / "generated", settings), [])
    page = (SPECS.parent / "docs/guides/surrogate.md").read_text(encoding="utf-8")
    (code,) = [text for text in re.findall(r"(?s)```python\n(.*?)```", page) if "optimiser" in text]
    exec(code.replace("64", "16").replace("range(100)", "range(40)"), names := {})

    def true_loss(rates):
        p = solve((rates @ names["wells"])[None])[0]
        return names["cost"](torch.trapezoid(p, names["x"]), p.max(), rates)

    best = names["rates"].detach().clone().requires_grad_()
    optimiser = torch.optim.Adam([best], lr=0.02)
    for _ in range(300):
        optimiser.zero_grad()
        true_loss(best).backward()
        optimiser.step()
    assert true_loss(torch.full((5,), 0.5)) > 0.4 * true_loss(best)
    assert true_loss(names["rates"]) < 0.93 * true_loss(best) < 0


def test_a_data_frame_is_read_as_its_csv_file(tmp_path):
    bridge, inputs = exports.stored("parameters", tmp_path)
    frame = pandas.DataFrame({f"a_{i}": inputs["a"][:, i] for i in range(8)} | {"gain": inputs["gain"]})
    frame.index = pandas.Index(["north", "south", "west"], name="case")
    found = bridge.sample(frame, draws=2)
    np.testing.assert_array_equal(found.samples, bridge.sample(inputs, draws=2).samples)
    with pytest.raises(UserError, match="the DataFrame"):
        bridge.sample(frame.drop(columns="gain"))
