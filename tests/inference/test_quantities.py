"""Quantities of a trained bridge: in its outputs, along rollouts, in its report, and added afterwards."""

import csv
import json

import numpy as np
import pytest
import torch
import xarray
from exact_answers import trained, waves
from harness import compiled

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation import quantities as scoring
from hsidsl.runtime.inference.quantities import Quantity
from hsidsl.runtime.programs import commands

BRIDGE = """
a = field("a")
u = field("u")
space { D = torus(8) }
coupling { x0 = a, x1 = u }
network { width = 16, depth = 1 }
training { steps = 40 }
"""
QUANTITIES = """
quantity peak { Q = max(u), above = [1, 2] }
quantity change { Q = u - a, above = -0.5, below = 0.5 }
quantity ends { Q = u[0:2], below = 0 }
quantity start { Q = mean(a) }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Trained with no quantity, and then compiled with some."""
    folder, random = tmp_path_factory.mktemp("quantities"), np.random.default_rng(0)
    a = waves(random, 400, (8,))()
    trained(folder, BRIDGE, a=a, u=0.8 * a + 0.3 * random.standard_normal(a.shape))
    spec = folder / "problem.hsi"
    spec.write_text(spec.read_text() + QUANTITIES)
    np.savez(folder / "new.npz", a=np.concatenate([a[:2], 1e6 * a[:1]]))
    return folder


@pytest.fixture(scope="module")
def program(folder):
    return compiled(folder / "problem.hsi", folder / "generated")


def test_every_draw_has_its_value_at_each_step_and_resolution(folder, program):
    bridge = program.load(folder / "run")
    for size in (8, 16):
        a = waves(np.random.default_rng(1), 2, (size,))()
        found = bridge.sample(a, draws=5, rollout=3)
        u = found.samples
        before = np.concatenate([np.broadcast_to(a[:, None, None], u[:, :, :1].shape), u[:, :, :-1]], 2)
        expected = {"peak": u.max(-1), "change": u - before, "start": before.mean(-1)}
        for name, values in (expected | {"ends": u[..., [0, size // 8]]}).items():
            np.testing.assert_allclose(found.quantities[name], values, atol=1e-5, err_msg=name)
        np.testing.assert_array_equal(found.probabilities["peak"], (u.max(-1)[..., None] > [1, 2]).mean(1))
        np.testing.assert_array_equal(found.probabilities["change"][..., 0], (abs(u - before) < 0.5).mean(1))


def test_files_name_their_axes_and_a_refused_case_has_no_value(folder, program):
    for suffix in ("nc", "csv", "mat", "h5", "pt", "npz"):
        options = [
            "--run",
            folder / "run",
            "--input",
            folder / "new.npz",
            "--output",
            folder / f"out.{suffix}",
        ]
        with pytest.raises(SystemExit):
            commands.sample(program, [*map(str, options), "--draws", "3"])
    with xarray.open_dataset(folder / "out.nc") as found:
        assert found.change.dims == found.samples.dims
        assert found.ends_probability.dims == ("case", "ends_entry", "ends_threshold")
        chance = found.peak_probability.sel(peak_threshold=2).values
        np.testing.assert_array_equal(chance, [*(found.peak[:2] > 2).mean("draw").values, np.nan])
        np.testing.assert_array_equal(np.load(folder / "out.npz")["ends"], found.ends)
        assert found.start[2].isnull().all()
    with (folder / "out.csv").open() as file:
        assert {"peak", "peak_probability_1", "ends_1", "change_probability_-0.5_to_0.5"} < {
            *next(csv.reader(file))
        }


def test_the_report_scores_what_is_drawn(folder, program):
    commands.evaluate(program, ["--run", str(folder / "run"), "--draws", "19", "--cases", "40"])
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    scores = metrics["bridges"]["forward"]["samplers"]["ensemble"]["quantities"]
    assert list(scores) == ["peak", *(f"change[{i}]" for i in range(8)), "ends[0]", "ends[1]"]
    assert scores["ends[0]"]["rmse"]["value"] == pytest.approx(0.3, abs=0.1)
    assert scores["ends[0]"]["events"]["below 0"]["brier_skill"] > 0.3
    assert "Quantities of bridge forward" in (folder / "run" / "report.html").read_text(encoding="utf-8")


def test_scores_tell_right_probabilities_from_overconfident_ones():
    random = torch.Generator().manual_seed(0)
    centres, noise = torch.randn(4000, 1, generator=random), torch.randn(4000, 40, generator=random)
    quantity = Quantity(lambda x0, x1: x1, above=(0.0,))

    def scores(spread):
        values = centres + torch.cat([noise[:, :1], spread * noise[:, 1:]], 1)
        return scoring._scores(
            {k: x[:, 0] for k, x in scoring._sums(quantity, values).items()}, quantity, True
        )

    right, narrow = scores(1.0), scores(0.3)
    assert right["coverage_90"].value == pytest.approx(0.9, abs=0.015) and narrow["coverage_90"].value < 0.45
    assert right["events"]["above 0"]["brier"].value == pytest.approx(
        1 / 6, abs=0.01
    )  # E[p(1 - p)], p uniform
    for found, reliable in ((right, True), (narrow, False)):
        bins = found["events"]["above 0"]["reliability"].values()
        assert (
            max(abs(each["frequency"].value - each["probability"].value) for each in bins) < 0.05
        ) == reliable


def test_a_formula_that_does_not_fit_is_refused_before_any_draw(folder, tmp_path):
    spec = folder / "unfit.hsi"
    spec.write_text((folder / "problem.hsi").read_text() + "quantity second { Q = u[0, 1] }")
    with pytest.raises(UserError, match="quantity `second` does not fit the data: it asks for channel 1"):
        compiled(spec, tmp_path).load(folder / "run").sample(np.zeros((1, 8)))
