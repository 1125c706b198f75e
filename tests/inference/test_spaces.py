"""Named spaces, from a spec to each kind of result."""

import contextlib
import io
import runpy

import numpy as np
import pytest
import torch
import xarray as xr

from hsidsl import compiler, formats
from hsidsl.runtime.domains import Axis, Grid, place_spaces
from hsidsl.runtime.drafting import draft
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.programs import commands

SPACES = """
space edge { D = box(7, length = 2) }
space inside { D = box(6, 8) }
space ring { D = torus(20) }
a = field("a", space = edge)
u = field("u", space = inside)
r = field("r", space = ring)
norm = field("norm", axes = [sample])
coupling { data = file("data.nc"), x0 = a, x1 = [u, r, norm] }
sampler quick { steps = 2 }
network { width = 8 }
training { steps = 3, batch = 8 }
"""
QUESTIONS = """
bridge forward { given = x0 }
bridge inverse { given = x1 }
quantity moment { Q = integral(x*a) + max(r) - norm }
quantity slope { Q = ∇(a) }
condition seen { Y = at(r, [0.25, 0.5]) }
condition whole { Y = r, noise = 1e-3 }
"""


def arrays(cases=200):
    random = np.random.default_rng(0)
    a = random.standard_normal((cases, 7))
    u = (a @ random.standard_normal((7, 48))).reshape(cases, 6, 8)
    r = a @ random.standard_normal((7, 20)) + 0.1 * random.standard_normal((cases, 20))
    dims = {"a": ("case", "s"), "u": ("case", "x", "y"), "r": ("case", "angle"), "norm": ("case",)}
    values = {"a": a, "u": u, "r": r, "norm": np.sqrt((u**2).mean((1, 2)))}
    coordinates = {"s": np.linspace(0, 2, 7), "angle": np.arange(20) / 20}
    return xr.Dataset({key: (dims[key], x) for key, x in values.items()}, coordinates)


def generate(folder, text):
    (spec := folder / "spec.hsi").write_text(text, encoding="utf-8")
    return compiler.generate(spec, folder / "generated")


def trained(folder, text, data):
    data.to_netcdf(folder / "data.nc")
    files, findings = generate(folder, text)
    assert files, formats.text([findings])
    compiler.write(files, folder / "generated", folder / "spec.hsi")
    program = runpy.run_path(str(folder / "generated" / "model.py"))["PROGRAM"]
    with contextlib.redirect_stdout(io.StringIO()):
        commands.train(program, ["--run", str(folder / "run")])
    return program


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spaces")
    return trained(folder, SPACES + QUESTIONS, arrays()), folder, arrays().isel(case=[3, 4])


@pytest.mark.parametrize(
    "shapes",
    [[(24,), (24, 20)], [(16, 16), (60, 64)], [(4096,), (9, 8)], [(64, 4), (4, 64)], [(5, 7), (4, 6, 9)]],
)
def test_the_way_back_is_exact_and_the_host_is_small(shapes):
    spaces = place_spaces({str(shape): Grid(tuple(map(Axis, shape))) for shape in shapes})
    for first in spaces.values():
        assert first.host.size <= 2 * max(one.own.size for one in spaces.values())
        x = torch.randn(2, *first.own.shape, 3, generator=torch.Generator().manual_seed(0))
        x.view(-1)[::5] = torch.nan
        for at in (first, *first.other_ways):
            torch.testing.assert_close(at.gathered(at.spread(x)), x, rtol=0, atol=0, equal_nan=True)


def test_each_field_comes_back_on_its_own_space(three):
    program, folder, new = three
    found = program.load(folder / "run").sample(new[["a"]], draws=3)
    assert {key: x.shape for key, x in found.samples.items()} == {
        "u": (2, 3, 6, 8),
        "r": (2, 3, 20),
        "norm": (2, 3),
    }
    np.testing.assert_allclose(found.mean["u"], new.u, atol=1e-3)  # A linear map needs no training.
    np.testing.assert_allclose(found.mean["r"], new.r, atol=0.4)
    np.testing.assert_allclose(found.std["r"], found.samples["r"].std(1, ddof=1), atol=1e-5)

    moment = np.trapezoid(new.s * new.a, new.s, axis=0)[:, None] + found.samples["r"].max(-1)
    np.testing.assert_allclose(found.quantities["moment"], moment - found.samples["norm"], atol=1e-4)
    slope = np.gradient(new.a, new.s, axis=1, edge_order=2)
    np.testing.assert_allclose(found.quantities["slope"][:, 0], slope, atol=1e-4)
    labelled = found.to_xarray()
    assert (labelled.r_mean.dims, labelled.slope.dims) == (("case", "angle"), ("case", "draw", "s"))
    np.testing.assert_array_equal(labelled.angle, new.angle)


def test_the_inverse_has_one_domain_and_follows_its_inputs_labels(three):
    program, folder, new = three
    flipped = new[["u", "r", "norm"]].isel(angle=slice(None, None, -1))
    found = program.load(folder / "run", "inverse").sample(flipped, draws=2)
    assert found.samples.shape == (2, 2, 7)
    np.testing.assert_allclose(found.mean, new.a, atol=0.05)


def test_a_space_that_is_known_exactly_stays_within_the_range_of_noise(three):
    program, folder, _ = three
    model = program.load(folder / "run").model
    energies = model.denoiser.spectra[0, 0].flatten(0, -2).sum(0)
    assert model.mean_square_error[0] < 1e-9 and energies.min() > 1e-4 * energies.max()


def test_conditions_hold_on_their_own_space(three):
    program, folder, new = three
    bridge, r = program.load(folder / "run"), new.r.values
    found = bridge.sample(new[["a"]], draws=2, given={"seen": r[:, [5, 10]]})
    np.testing.assert_allclose(found.samples["r"][:, 1, [5, 10]], r[:, [5, 10]], atol=1e-4)
    found = bridge.sample(new[["a"]], draws=2, given={"whole": r})
    np.testing.assert_allclose(found.samples["r"][:, 0], r, atol=0.01)


def test_the_module_gives_the_same(three):
    program, folder, new = three
    bridge, a = program.load(folder / "run"), torch.tensor(new.a.values, requires_grad=True)
    module, found = bridge.module(), bridge.sample(new[["a"]], draws=2)
    for key, x in module(a, module.noise(2, 2)).items():
        np.testing.assert_allclose(x.detach(), found.samples[key], atol=1e-4)
    module(a)["u"][0, 0, 0].backward()
    exact = np.linalg.lstsq(arrays().a, arrays().u[:, 0, 0], rcond=None)[0]
    np.testing.assert_allclose(a.grad[0], exact, atol=1e-3)


def test_an_input_on_other_points_is_refused(three):
    program, folder, _ = three
    with pytest.raises(UserError, match="the space `edge` is 7"):
        program.load(folder / "run").sample(np.zeros((2, 13)))


def test_sensors_read_their_own_space(tmp_path):
    ends = "coupling { x0 = observe(r, sensors = [[0], [0.1], [0.25], [0.4], [0.5], [0.6], [0.75], [0.9]]) }"
    program = trained(tmp_path, f"{SPACES}{ends}\ncoupling {{ x1 = [u, a] }}", data := arrays())
    bridge, r, read = program.load(tmp_path / "run"), data.r.values[:2], [0, 2, 5, 8, 10, 12, 15, 18]
    sparse = np.full_like(r, np.nan)
    sparse[:, read] = r[:, read]
    on_points, listed = (bridge.sample(x, draws=1).mean["a"] for x in (sparse, r[:, read]))
    np.testing.assert_array_equal(on_points, listed)
    assert np.abs(listed - data.a.values[:2]).mean() < 0.5  # The mean alone would have 0.8.


def test_a_rollout_keeps_each_field_on_its_space(tmp_path):
    data, turn = arrays(30), np.arange(5)[:, None] / 5
    data["u"] = ("case", "time", "x", "y"), data.u.values[:, None] * np.cos(turn)[..., None]
    data["a"] = ("case", "time", "s"), data.a.values[:, None] * np.cos(turn)
    ends = "coupling { x0 = [u, a], x1 = x0, lag = 1 }\nspace ring { enabled = false }"
    program = trained(tmp_path, SPACES + ends, data := data[["u", "a"]])
    found = program.load(tmp_path / "run").sample(data.isel(case=[0, 1]), draws=2, rollout=3)
    assert (found.samples["u"].shape, found.mean["a"].shape) == ((2, 2, 3, 6, 8), (2, 3, 7))
    np.testing.assert_allclose(found.mean["a"][:, 0], data.a[:2, 1], atol=0.5)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('coupling { x0 = field("a", space = egde) }', "there is no space `egde`"),
        ("space spare { D = box(3) }", "no field lives on the space `spare`"),
        ("bridge { type = marginal }", "a marginal bridge cannot"),
        ('coupling { x0 = field("a", axes = [sample, x, y], space = edge) }', "but the space is 1D"),
        ("coupling { x0 = observe([a, u], count = 3) }", "reads points of one space"),
        ("coupling { x0 = observe(a, sensors = [[2.5]]) }", "outside the space"),
        ("quantity q { Q = mean(x1) }", "on several spaces"),
        ("quantity q { Q = u*r }", "a field on `inside` with a field on `ring`"),
        ("quantity q { Q = at(r, [[0.5, 0.5]]) }", "positions in a 1D space"),
        ("quantity q { Q = mean(x)*mean(a)*mean(r) }", "could be those of several spaces"),
        ("covariance { C ∝ (1 - Δ)^(-0.75) }", "no finite sum in 2D"),
    ],
)
def test_a_bad_spec_is_named(tmp_path, more, message):
    files, findings = generate(tmp_path, SPACES + more)
    assert not files and message in formats.text([findings])


def test_init_drafts_a_space_for_each_shape(tmp_path):
    x = np.random.default_rng(0).standard_normal((30, 16, 16)).cumsum(1).cumsum(2)
    np.savez(tmp_path / "data.npz", low=x[:, ::2, ::2], high=x)
    text = draft(tmp_path / "data.npz", tmp_path / "spec.hsi").spec
    assert 'x0 = field("low", axes = [sample, x, y], space = plane_8x8)' in text
    assert generate(tmp_path, text)[0]


def test_a_wrapped_line_is_no_wider_at_its_ends_than_in_its_middle(tmp_path):
    random, x = np.random.default_rng(0), np.linspace(0, 1, 20)
    w = random.multivariate_normal(0 * x, np.exp(-abs(x - x[:, None]) / 0.2), 400)
    a = random.standard_normal((400, 6, 5))
    spec = """space plane { D = box(6, 5) }
        space line { D = box(20) }
        coupling { data = file("data.nc"), x0 = field("a"), x1 = [field("w", space = line), field("a")] }
        network { width = 4, depth = 1 }
        training { steps = 2, rate = 1e-6 }"""
    data = xr.Dataset({"a": (("case", "x", "y"), a), "w": (("case", "s"), w)})
    spread = trained(tmp_path, spec, data).load(tmp_path / "run").sample(a[:2], draws=150).std["w"].mean(0)
    assert spread[[0, -1]].mean() == pytest.approx(spread[5:15].mean(), rel=0.2)
