"""μ is averaged over turned and slid views where that helps, and the draws follow its smaller error."""

import numpy as np
import pytest
import torch
from exact_answers import trained, waves

from hsidsl.runtime.bridges.orientations import Orientations
from hsidsl.runtime.bridges.views import candidates
from hsidsl.runtime.domains import Axis, Grid

SPEC = 'coupling { x0 = field("a"), x1 = field("u") }\nnetwork { width = 16 }\nspace { D = torus(16, 16) }\n'
CIRCLE, WALLED = Axis(8, "fourier", "left"), Axis(8)


def rms(x):
    return np.sqrt((x**2).mean())


def advected(cases):
    """The target is of second order in a field of order 3, so it has nothing beyond order 6."""
    field = waves(np.random.default_rng(0), cases, (16, 16), orders=3)
    return field(), field(lambda k: 1j * k[:, 0]) * field()


@pytest.fixture(scope="module")
def advecting(tmp_path_factory):
    a, u = advected(700)
    spec = SPEC + "training { steps = 300, batch = 8 }"
    return trained(tmp_path_factory.mktemp("views"), spec, a=a[:600], u=u[:600]), a[600:], u[600:]


def test_the_average_is_nearer_the_truth_than_one_view(advecting):
    load, a, u = advecting
    bridge = load()
    averaged = rms(bridge.sample(a, draws=1).mean - u)
    bridge.model.regression.views = []
    assert averaged < 0.9 * rms(bridge.sample(a, draws=1).mean - u)


def test_the_draws_have_the_averages_error_at_coarse_and_fine_scales(advecting):
    load, a, u = advecting
    found, k = load().sample(a, draws=8), abs(np.fft.fftfreq(16, 1 / 16))
    error, spread = (abs(np.fft.fft2(x)) for x in (found.mean - u, found.samples - found.mean[:, None]))
    orders = np.maximum(k[:, None], k)
    for band in (orders <= 2, (orders > 2) & (orders <= 6)):
        assert rms(spread[..., band]) == pytest.approx(rms(error[..., band]), rel=0.2)


def test_a_smooth_targets_mean_has_no_modes_that_the_data_lack(advecting):
    load, a, u = advecting
    error = abs(np.fft.fft2(load().sample(a, draws=1).mean - u))
    assert rms(error[:, 7:10]) < 1e-2 * rms(error)


def test_a_mean_that_views_would_not_improve_runs_once(tmp_path):
    a, _ = advected(300)
    u = a + np.random.default_rng(1).standard_normal(a.shape)
    assert trained(tmp_path, SPEC + "training { steps = 40 }", a=a, u=u)().model.regression.views == []


@pytest.mark.parametrize("axes", [(CIRCLE,), (CIRCLE, WALLED), (CIRCLE, CIRCLE), (CIRCLE,) * 3])
def test_views_leave_a_pointwise_map_as_it_is(axes):
    grid = Grid(axes)
    orientations, x = Orientations(grid, 0, 2), torch.randn(3, *grid.shape, 2)
    views = candidates(grid, range(orientations.count))
    assert len(views) == 8 and not any(views[0])
    for output in orientations.in_views(lambda shown: shown[..., :2].tanh(), x, views):
        torch.testing.assert_close(output, x.tanh())


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_the_first_slides_meet_every_corner_of_a_patch(ndim):
    views = candidates(Grid((CIRCLE,) * ndim), [0])[: 2**ndim]
    assert len({tuple(slide % 2 for slide in slides) for _, *slides in views}) == 2**ndim


def test_a_box_is_never_slid_nor_turned_as_it_was_not_in_training():
    assert candidates(Grid((WALLED, WALLED)), [0, 3]) == [(0, 0, 0), (3, 0, 0)]
