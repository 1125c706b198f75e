"""Specs with no `space`, from the checker to the files of draws."""

import h5py
import numpy as np
import pytest
import scipy.io
import torch
import xarray
from evaluation.test_bridges import Trained, normal, unpictured  # noqa: F401

from hsidsl import compiler
from hsidsl.checks.explain import explain_program
from hsidsl.diagnostics import Source
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.programs import commands

BOTH_WAYS = "bridge forward { given = x0 }\nbridge inverse { given = x1 }\n"


def coupling(x0='field("y")', x1='field("theta")', more=""):
    return f'coupling {{ data = file("d.npz"), x0 = {x0}, x1 = {x1}{more} }}\n'


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    theta = normal(200, 3)
    y = theta.sum(1) + normal(200, seed=1)
    return Trained(tmp_path_factory.mktemp("vectors"), coupling() + BOTH_WAYS, theta=theta, y=y)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (coupling('field("y", axes = [sample, x])'), "this is for 1D fields"),
        (coupling('field("y", stride = 2)'), "`stride` skips points"),
        (coupling("observe(x1, count = 2)"), "`observe` reads points"),
        (coupling() + "covariance { C = rbf(0.1) }", "a `covariance` relates points"),
        ('coupling { data = darcy_1d(), x0 = field("forcing"), x1 = field("pressure") }', "1D fields"),
    ],
)
def test_what_needs_points_asks_for_a_space(text, message):
    (error,) = compiler.check(Source("s.hsi", text))[1].diagnostics
    assert message in error.message and "the spec has no `space`" in error.message


def test_a_faulty_space_is_not_taken_for_none():
    text = "space { D = box(0) }\n" + coupling("observe(x1, count = 2)")
    assert [error.rule for error in compiler.check(Source("s.hsi", text))[1].diagnostics] == ["type"]


def test_explain_says_that_the_noise_is_white():
    assert "C is the identity" in explain_program(compiler.check(Source("s.hsi", coupling()))[0])


def test_images_without_a_space_are_not_taken_for_vectors(tmp_path, capsys):
    with pytest.raises(SystemExit):
        Trained(tmp_path, coupling(), theta=normal(40, 4, 4), y=normal(40, 2))
    assert "the spec has no `space`" in capsys.readouterr().err


def test_draws_have_no_axis_of_space(vectors):
    forward, inverse = (vectors.program.load(vectors.run, name) for name in ("forward", "inverse"))
    many = forward.sample(normal(5), draws=4)
    assert (many.samples.shape, many.mean.shape, many.std.shape) == ((5, 4, 3), (5, 3), (5, 3))
    for one in (normal(5)[0], float(normal(5)[0]), normal(5)[:1], normal(5, 1)[:1]):
        assert forward.sample(one, draws=4).samples == pytest.approx(many.samples[:1], abs=1e-4)
    for given, cases in ((normal(3), 1), ([0.1, 0.2, 0.3], 1), (normal(3, 3), 3), (normal(6, 3), 6)):
        found = inverse.sample(given, draws=4)
        assert (found.samples.shape, found.mean.shape) == ((cases, 4), (cases,))
    with pytest.raises(UserError, match=r"Expected \(case, 3\)"):
        inverse.sample(normal(6, 4))


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        ("npz", np.load),
        ("pt", torch.load),
        ("h5", h5py.File),
        ("mat", scipy.io.loadmat),
        ("nc", xarray.load_dataset),
    ],
)
def test_files_of_draws_have_no_axis_of_space(vectors, suffix, read):
    for bridge, shape in (("forward", (200, 2, 3)), ("inverse", (200, 2))):
        output = vectors.folder / f"{bridge}.{suffix}"
        paths = ["--run", vectors.run, "--input", vectors.folder / "d.npz", "--output", output]
        commands.sample(vectors.program, [*map(str, paths), "--bridge", bridge, "--draws", "2"])
        assert read(output)["samples"].shape == shape


def test_vectors_are_reported_without_what_needs_points(vectors):
    found = vectors.evaluate()["bridges"]["forward"]
    page = (vectors.run / "report.html").read_text(encoding="utf-8")
    assert "with the truth in black" in page and "Spectra" not in page and "Cameron" not in page
    sampler = found["samplers"]["ensemble"]
    for name, tests in sampler["whole_draws"].items():
        assert tests["value"]["rank_histogram"] == pytest.approx(sampler["rank_histogram"][name])


def test_dozens_of_scalars_beside_a_field_are_summarised_together(tmp_path, capsys):
    text = "space { D = box(6) }\n" + coupling(x1='[field("theta", axes = [sample, channel]), field("u")]')
    made = Trained(tmp_path, text, theta=normal(200, 40), y=normal(200, 6, seed=1), u=normal(200, 6, seed=2))
    capsys.readouterr()
    tests = made.evaluate()["bridges"]["forward"]["samplers"]["ensemble"]["whole_draws"]
    assert (len(tests), list(tests["theta[39]"]), len(tests["u"])) == (41, ["value"], 4)
    printed = capsys.readouterr().out
    assert "forward: 40 scalars" in printed and "forward: u" in printed and len(printed.splitlines()) < 28


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (coupling("gaussian"), (1, 4, 3)),
        (coupling() + "bridge law { type = marginal }\n", (7, 4, 3)),
        (coupling(more=", pairing = independent"), (7, 4, 3)),
        (coupling('field("path")', 'field("path")', ", lag = 1"), (7, 4, 5, 2)),
    ],
)
def test_every_kind_of_bridge_takes_vectors(tmp_path, text, shape):
    made = Trained(tmp_path, text, theta=normal(200, 3), y=normal(200, 2, seed=1), path=normal(30, 6, 2))
    given = None if "gaussian" in text else normal(7, 2)
    found = made.program.load(made.run).sample(given, draws=4, rollout=5 if "lag" in text else None)
    assert found.samples.shape == shape and np.isfinite(found.samples).all()
    assert not [warning for warning in made.evaluate()["warnings"] if "failed" in warning]


def test_a_vector_rolls_out_from_one_key_to_another(tmp_path):
    y = normal(200, 2)
    made = Trained(tmp_path, coupling(), y=y, theta=y / 2)
    found = made.program.load(made.run).sample(y[:3], draws=2, rollout=3)
    np.testing.assert_allclose(found.mean[:, 2], y[:3] / 8, atol=0.01)
