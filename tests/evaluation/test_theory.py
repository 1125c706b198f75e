"""The theory's estimates, on Gaussian data for which the untrained Wiener filter is the exact model."""

import numpy as np
import pytest
from exact_answers import trained

from hsidsl.runtime.domains import Covariance
from hsidsl.runtime.evaluation import theory
from hsidsl.runtime.randomness import Draws


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    """x1 is white noise of unit variance, and so is z."""
    spec = """space { D = torus(32) }
        coupling { x0 = gaussian, x1 = field("u") }
        covariance { spectrum(k) ∝ (1e9 + k^2)^-1 }
        schedule { γ(t) = sqrt(2*t*(1 - t)) }
        training { steps = 1, rate = 1e-9 }"""
    u = np.random.default_rng(0).standard_normal((5000, 32))
    return trained(tmp_path_factory.mktemp("white"), spec, u=u)()


def test_the_estimated_lipschitz_constant_is_the_exact_drifts(bridge):
    truth = Draws([(0,)], 4).normal(32, 1)
    bound = theory.wasserstein_bound(bridge, truth[..., :0], truth)
    assert bound.epsilon == pytest.approx(1)
    assert bound.lipschitz == pytest.approx([1 / (2 - t) for t in bound.times], rel=0.15)


@pytest.mark.parametrize(("decay", "inside"), [(0.6, False), (2, True)])
def test_only_data_smoother_than_the_noise_lie_in_its_cameron_martin_space(bridge, decay, inside):
    noise = Covariance(spectrum=lambda k: (1 + k**2) ** -(decay - 0.3)).on(bridge.grid)
    assert theory.cameron_martin(bridge, noise.draw(Draws([(0,)], 200), 1)).inside is inside
