"""The one allowance for overfitting: a factor on the residual's scale, which keeps draws on their shapes."""

import numpy as np
import pytest
import torch
from exact_answers import trained, waves
from posterior_problems import Trial, walls

from hsidsl.runtime.bridges.calibration import SIGNIFICANCE, calibration, error_over_spread, settled

FIELDS = 'coupling { x0 = field("a"), x1 = field("u") }\nspace { D = torus(12) }\nnetwork { width = 16 }\n'


def rms(x):
    return np.sqrt((x**2).mean())


def test_an_overfitted_model_has_the_spread_of_its_real_error(tmp_path):
    """u is pure noise, and 40 cases are learned by heart. One huge validation case widens nothing."""
    a, u = np.random.default_rng(0).standard_normal((2, 400, 12))
    u[100] *= 8
    spec = FIELDS + "coupling { split = [40, 258, 2] }\ntraining { steps = 300 }"
    found = trained(tmp_path, spec, a=a[:300], u=u[:300])().sample(a[300:])
    assert rms(found.std) == pytest.approx(rms(found.samples.mean(1) - u[300:]), rel=0.12)


def test_a_denoiser_whose_bias_grows_with_the_spread_gives_way_to_its_wiener_filter(tmp_path):
    a, u = np.random.default_rng(0).standard_normal((2, 400, 12))
    bridge = trained(tmp_path, FIELDS + "training { steps = 20 }", a=a[:200], u=u[:200])()
    pair = (
        bridge.source.standardise(torch.tensor(a[200:300, :, None])),
        bridge.target.standardise(torch.tensor(u[200:300, :, None])),
    )
    with torch.no_grad():
        bridge.model.denoiser.network.shortcut.bias.fill_(2)
        facts = calibration(bridge.simulator, bridge.model, [tuple(x.float() for x in pair)], [0])
    found = bridge.sample(a[300:])
    assert facts["trusted"] == [False]
    assert rms(found.samples.mean(1) - u[300:]) == pytest.approx(1, abs=0.1)
    assert rms(found.std) == pytest.approx(1, abs=0.1)


def test_points_that_are_always_uncertain_get_their_own_spread(tmp_path):
    figures = walls(Trial(tmp_path, "steps = 300", cases=150, draws=8))
    assert 0.6 < figures["worst point's spread over skill"] < 1.5  # 2 without the profile


def test_a_wider_spread_leaves_draws_on_their_modes(tmp_path):
    random = np.random.default_rng(0)
    a = waves(random, 2020, (12,))()
    u = a * random.choice([-1, 1], (len(a), 1))
    bridge = trained(tmp_path, FIELDS + "training { steps = 600 }", a=a[:2000], u=u[:2000])()
    bridge.model.inflation.fill_(1.3)
    draws, new = bridge.sample(a[2000:]).samples, a[2000:, None]
    sizes = np.linalg.norm(draws, axis=-1) / np.linalg.norm(new, axis=-1)
    assert np.median(sizes) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("size", [0.5, 1.0, 3.0])
def test_the_factor_is_the_error_over_the_spread_whatever_one_case_does(size):
    torch.manual_seed(0)
    truth, samples = size * torch.randn(2000, 20, 1), torch.randn(2000, 3, 20, 1)
    truth[0] *= 30
    assert float(error_over_spread(samples, truth, torch.ones(2000, 1))) == pytest.approx(size, rel=0.04)


def test_draws_of_the_right_law_get_no_factor_though_it_is_far_from_gaussian():
    torch.manual_seed(0)
    draws = (torch.rand(40_000, 4, 20, 1) < 0.2) * torch.randn(40_000, 4, 20, 1).exp()
    assert float(error_over_spread(draws[:, 1:], draws[:, 0], torch.ones(40_000, 1))) == pytest.approx(
        1, abs=0.03
    )


def test_chance_gives_two_modes_no_factor_and_a_real_fault_does():
    torch.manual_seed(0)
    draws, sizes = torch.randn(400, 4, 1, 20).sign(), torch.ones(400, 20)
    assert (error_over_spread(draws[:, 1:], draws[:, 0], sizes) - 1).abs().max() > 0.1
    assert (error_over_spread(draws[:, 1:], draws[:, 0], sizes, SIGNIFICANCE) == 1).all()
    assert (error_over_spread(draws[:, 1:], 2 * draws[:, 0], sizes, SIGNIFICANCE) > 2).all()


@pytest.mark.parametrize("power", [0.35, 0.5, 1.65, 2.5])
@pytest.mark.parametrize("right", [0.8, 1.2])
def test_the_inflation_settles_however_steeply_the_spread_follows_it(power, right):
    """The truth's distance from the draws, over their own, has a power of 0.5 if Gaussian, and 1.65
    for Darcy's permeability."""

    def lacking(inflation):
        return (2 * (right / inflation) ** (2 * power) - 1).clamp_min(0.2**2).sqrt()

    found = settled(lacking, torch.ones(1))
    assert float(found) == pytest.approx(right, rel=0.06)


def test_a_channel_that_is_known_far_better_than_another_has_its_own_spread(tmp_path):
    a, z, w = np.random.default_rng(0).standard_normal((3, 1100, 12))
    u = np.stack([z, a + 1e-4 * w], -1)
    found = trained(tmp_path, FIELDS + "training { steps = 150 }", a=a[:1000], u=u[:1000])().sample(a[1000:])
    for channel in range(2):
        missed = (found.samples.mean(1) - u[1000:])[..., channel]
        assert rms(found.std[..., channel]) == pytest.approx(rms(missed), rel=0.15)
