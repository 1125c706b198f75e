from types import SimpleNamespace

import pytest
import torch

from hsidsl.runtime.bridges import Ensemble
from hsidsl.runtime.bridges.calibration import DRAWS, calibrate
from hsidsl.runtime.space import Axis, Grid

CASES, POINTS = 400, 20


def factor(error_size, spread, bias=0.0):
    """For truths about 0, draws about 0 and a μ at `bias`. The sizes broadcast over (case, point, 1)."""
    torch.manual_seed(0)
    truth = error_size * torch.randn(CASES, POINTS, 1)
    samples = (spread * torch.randn(DRAWS, CASES, POINTS, 1)).transpose(0, 1)
    ensemble = Ensemble(torch.full_like(truth, bias), samples)
    trained = SimpleNamespace(
        grid=Grid((Axis(POINTS),)),
        simulate=lambda *_: ensemble,
        admissible=lambda x: x,
        randomness=lambda seed: None,
    )
    model = SimpleNamespace(
        two_valued=False,
        temperature=torch.ones(1),
        levels=torch.zeros(2, 1),
        predict=lambda given: (given, given),
        scale=lambda given: torch.ones_like(given),
    )
    return calibrate(trained, model, truth, truth)[0]


@pytest.mark.parametrize("size", [0.5, 1.0, 3.0])
def test_the_factor_is_the_error_over_the_spread(size):
    assert factor(size, 1.0) == pytest.approx(size, rel=0.03)


def test_one_huge_error_does_not_widen_every_interval():
    sizes = torch.ones(CASES, 1, 1)
    sizes[0] = 100
    assert 1 <= factor(sizes, 1.0) < 1.3


def test_a_bias_that_the_draws_corrected_is_not_brought_back():
    errors, spreads = torch.full((2, POINTS, 1), 0.01)
    errors[0], spreads[0] = 1, 2
    assert factor(errors, spreads, bias=0.1) == 1
