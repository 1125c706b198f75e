"""The exact bridge that paths are scored against."""

import math

import pytest
import torch
from processes.running import sde

from hsidsl.runtime.evaluation.exact import exact_bridge


def test_the_exact_double_well_bridge_has_the_known_values():
    chain = sde(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200).chain()
    marginals, log_density = exact_bridge(chain, torch.tensor([-1.0]), torch.tensor([[-1.4], [1.4]]).double())
    steps = [20, 50, 100, 150, 180]
    assert math.exp(log_density) == pytest.approx(4.882e-4, rel=1e-3)
    assert marginals.mean[steps, 0].tolist() == pytest.approx(
        [0.9046, 0.6419, -0.0003, -0.6424, -0.9048], abs=1e-4
    )
    variances = marginals.deviation[steps, 0].square().tolist()
    assert variances == pytest.approx([0.0557, 0.3113, 0.6824, 0.3106, 0.0554], abs=1e-4)


def test_no_exact_bridge_is_claimed_for_coupled_coordinates_or_a_narrow_grid():
    visited = torch.tensor([[-3.0, 3.0], [3.0, -3.0]]).double()
    assert exact_bridge(sde(lambda t, x: -x, (0, 0), 1.0, 20).chain(), torch.ones(2), visited)
    assert not exact_bridge(sde(lambda t, x: -x.flip(1), (0, 0), 1.0, 20).chain(), torch.ones(2), visited)
    assert not exact_bridge(sde(lambda t, x: -x, (0, 0), 1.0, 20).chain(), torch.zeros(2), visited / 10)
