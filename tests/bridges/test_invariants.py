"""The linear laws that are found in pairs, and what keeping them does to a poor guess."""

import numpy as np
import pytest
import torch
from data.samples import box, couple, save
from exact_answers import trained

from hsidsl.runtime.bridges.invariant_finding import find
from hsidsl.runtime.bridges.invariants import Invariants
from hsidsl.runtime.data.transforming import find_transforms, transformed
from hsidsl.runtime.domains import NO_SPACE, Axis, Grid
from hsidsl.runtime.fields import Field

CIRCLE = Grid((Axis(16, "fourier", "left"),))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def mended(tmp_path, grid, x, y, dtype=np.float32):
    """The laws, and the test cases' inputs, truths, and noisy guesses once mended, in physical units."""
    data = couple(save(tmp_path, x=x.astype(dtype), y=y.astype(dtype)), grid)
    data = transformed(data, find_transforms(data, ["x0"], ["x1"]))
    source, target = data.sides.values()
    laws = find([data.train, data.validation], "x1", source, target)
    if laws:
        laws = Invariants.of(
            {"invariants": {"x1": laws.to_json()}}, "x1", source, target, torch.device("cpu")
        )
    given, truth = (data.test.take(slice(None), side) for side in data.sides)
    guess = target.confined(truth + 0.05 * torch.tensor(normal(*truth.shape, seed=9)).float())
    guess = laws.exact(target.physical(laws.kept(guess[:, None], given)[:, 0]), grid)
    return laws, *(x.squeeze(-1).numpy() for x in (source.physical(given), target.physical(truth), guess))


def test_a_fixed_wall_a_wall_that_follows_x0_and_a_total_hold_together(tmp_path):
    x, y = normal(60, 40), 5 + normal(60, 40, seed=1)
    y[:, 0], y[:, -1] = 0, 3 * x[:, -1] + 1
    y[:, 1:-1] += (2 * x.sum(1) - y.sum(1))[:, None] / 38
    _, x, truth, guess = mended(tmp_path, box(40), x, y)
    assert (guess[:, 0] == 0).all() and np.allclose(guess[:, -1], 3 * x[:, -1] + 1, atol=1e-5)
    assert np.allclose(guess.sum(1), 2 * x.sum(1), atol=1e-4) and (guess - truth)[:, 1:-1].std() > 0.03


def test_an_integral_is_kept_on_a_square(tmp_path):
    grid, x, y = box(9, 9), normal(30, 9, 9), normal(30, 9, 9, seed=1)
    weights = grid.weights().numpy()
    y += ((x - y) * weights).sum((1, 2), keepdims=True) / weights.sum()
    _, x, _, guess = mended(tmp_path, grid, x, y)
    assert abs(((guess - x) * weights).sum((1, 2))).max() < 1e-6


@pytest.mark.parametrize("grid", [CIRCLE, NO_SPACE])
def test_shares_add_up_to_one_and_stay_positive(tmp_path, grid):
    shape = (400, *grid.array_shape, 3)
    y = np.exp(2 * normal(*shape, seed=1))
    *_, guess = mended(tmp_path, grid, normal(*shape), y / y.sum(-1, keepdims=True))
    assert abs(guess.sum(-1) - 1).max() < 1e-5 and guess.min() >= 0


def test_a_mass_is_kept_without_wetting_dry_points(tmp_path):
    x, y = normal(300, 16).clip(0) + 0.1, np.c_[normal(300, 15, seed=1).clip(0), np.ones(300)]
    _, x, truth, guess = mended(tmp_path, CIRCLE, x, y * (x.sum(1) / y.sum(1))[:, None])
    assert np.allclose(guess.sum(1), x.sum(1), rtol=1e-5) and ((guess == 0) == (truth < 1e-9)).mean() > 0.97


def test_any_law_is_found_among_few_values_and_many_cases(tmp_path):
    x, y, (a, b) = normal(200, 16), normal(200, 16, seed=1), normal(2, 16, seed=2)
    y += np.outer(x @ b - y @ a, a) / (a @ a)
    _, x, _, guess = mended(tmp_path, CIRCLE, x, y)
    assert np.allclose(guess @ a, x @ b, atol=1e-4)


@pytest.mark.parametrize(("grid", "shape"), [(CIRCLE, (14, 16)), (box(16), (40, 16)), (NO_SPACE, (30, 40))])
def test_what_few_cases_satisfy_by_chance_is_no_law(tmp_path, grid, shape):
    assert not mended(tmp_path, grid, normal(*shape), normal(*shape, seed=1))[0]


def test_a_smooth_fields_faint_modes_and_a_total_that_nearly_holds_are_no_laws(tmp_path):
    x, y = (np.fft.irfft(np.fft.rfft(normal(300, 16, seed=n)) * 0.1 ** np.arange(9)) for n in (0, 1))
    y += (x - y).mean(1, keepdims=True) + 1e-4 * normal(300, 1)
    assert not mended(tmp_path, CIRCLE, x, y, np.float64)[0]


def test_a_place_that_one_front_has_not_reached_is_not_fixed(tmp_path):
    u = np.tanh(np.linspace(2, 9, 100)[:, None] - np.arange(16)).clip(-0.9) * (
        1 + np.arange(100)[:, None] % 2
    )
    u[u < -0.89] = -1
    field = Field("u", axes=("time", "x"))
    data = couple(save(tmp_path, u=u), CIRCLE, field, field, lag=1)
    assert not find([data.train, data.validation], "x1", *data.sides.values())


def test_a_rollout_keeps_its_own_total_and_its_walls_on_any_grid(tmp_path):
    """Every training case has the total 0, and the new ones have others."""
    u = normal(60, 4, 12)
    u[..., [0, -1]] = 0
    u[..., 1:-1] -= u[..., 1:-1].mean(-1, keepdims=True)
    spec = """space { D = box(12) }
        coupling { x0 = field("u", axes = [sample, time, x]), x1 = x0, lag = 1 }
        network { width = 8 }
        training { steps = 5 }"""
    bridge, new = trained(tmp_path, spec, u=u)(), u[:3, 0] + 0.05 * (u[:3, 0] != 0)
    found = bridge.sample(new, draws=3, rollout=4)
    for x in (found.samples, found.mean):
        assert np.allclose(x.sum(-1), 0.5, atol=1e-4) and not x[..., [0, -1]].any()
    finer = bridge.sample(np.stack([np.interp(np.arange(23) / 2, np.arange(12), x) for x in new]), draws=3)
    assert not finer.samples[..., [0, -1]].any() and finer.std[:, 1].all()
