"""What counts as beyond the training data."""

import numpy as np
import pytest
import torch

from hsidsl.runtime.bridges.ranges import Ranges

LAWS = {
    "uniform": lambda random, shape: random.uniform(1, 2.5, shape),
    "Gaussian": lambda random, shape: random.standard_normal(shape),
    "lognormal": lambda random, shape: random.lognormal(0, 1.5, shape),
    "Student's t": lambda random, shape: random.standard_t(3, shape),
    "sorted": lambda random, shape: np.sort(random.random(shape)),
}


def drawn(law, random, *shape):
    return torch.tensor(LAWS[law](random, shape)).float()


@pytest.mark.parametrize("count", [1, 4, 40])
@pytest.mark.parametrize("law", LAWS)
def test_sixty_cases_find_under_one_in_a_thousand_of_their_own_law_implausible(law, count):
    """Only an implausible case can be refused."""
    random, shares = np.random.default_rng(0), []
    for _ in range(max(80 // count, 4)):
        ranges = Ranges.fit(*drawn(law, random, 60, count).split(48), count * (count > 1))
        shares.append(ranges.implausible(drawn(law, random, 2000, count)).any(1).float().mean())
    assert np.mean(shares) < 1e-3


def test_noise_is_measured_on_the_combinations_that_training_left_faint():
    random = np.random.default_rng(0)
    clean = drawn("Gaussian", random, 400, 3) @ drawn("Gaussian", random, 3, 12)
    ranges, new = Ranges.fit(*clean[:300].split(250), 12), clean[300:]
    noisy = new + 0.1 * drawn("Gaussian", random, 100, 12)
    assert not ranges.noise(new).any()
    assert ranges.noise(noisy).square().mean().sqrt() == pytest.approx(0.1, rel=0.1)
    gappy = new.index_fill(1, torch.tensor([2, 7]), torch.nan)
    torch.testing.assert_close(ranges.completed(gappy), new, atol=1e-3, rtol=0)
