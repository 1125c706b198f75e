"""Importance weights and the landing, without training."""

import math

import pytest
import torch
from processes.running import linear_bridge, linear_chain, normal_density, sde, untrained, weighted_mean

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.paths import TrainedCondition
from hsidsl.runtime.processes.importance import Quality

BROWNIAN = sde(lambda t, x: 0 * x, 0.3, 1.0, 20)


def assert_density(sample, exact):
    assert abs(math.exp(sample.quality.log_density) / exact - 1) <= 4 * sample.quality.density_error + 1e-6
    assert float(sample.log_weights.exp().mean()) == pytest.approx(math.exp(sample.quality.log_density))


def test_the_guide_is_exact_for_a_steady_drift_and_a_changing_diffusion():
    process = sde(lambda t, x: 50 * t + 0 * x, 1e4, 2.0, 20, scale=lambda t, x: 0.01 * (1 + t))
    times = torch.arange(20).double() / 10
    mean, variance = 1e4 + float(5 * times.sum()), float((1e-4 * (1 + times) ** 2).sum() / 10)
    sample = untrained(process, given=mean + 0.05).sample(draws=200)
    assert sample.quality.ess == pytest.approx(1)
    assert math.exp(sample.quality.log_density) == pytest.approx(normal_density(0.05, 0, variance))
    assert sample.paths.dtype == torch.float64


def test_weights_correct_the_guide_on_an_ornstein_uhlenbeck_bridge():
    sample = untrained(sde(lambda t, x: -2 * x, 1.0, 1.0, 20), given=-1.0).sample(draws=20_000)
    exact, _, density = linear_bridge(2.0, 1.0, 20, 1.0, -1.0)
    mean, error = weighted_mean(sample.paths, sample.log_weights)
    assert ((mean - exact).abs() <= 4 * error + 1e-6).all()
    assert_density(sample, density)


@pytest.mark.parametrize("noise", [0.0, 0.4])
def test_a_partial_observation_moves_the_hidden_coordinate(noise):
    matrix = torch.tensor([[1.0, 0.0], [0.8, 0.6]]).double()
    process = sde(lambda t, x: -x, (0.0, 0.0), 1.0, 20, matrix=matrix)
    sample = untrained(process, observe=lambda x: x[:, 0], noise=noise, given=1.5).sample(draws=20_000)
    variance = float(linear_chain(1.0, 1.0, 20)[1][-1])
    mean, error = weighted_mean(sample.paths[:, -1], sample.log_weights)
    assert ((mean - matrix[:, 0] * 1.5 * variance / (variance + noise**2)).abs() <= 4 * error + 1e-6).all()
    assert_density(sample, normal_density(1.5, 0, variance + noise**2))


def test_a_nonlinear_observation_is_met_exactly_and_keeps_both_roots():
    sample = untrained(BROWNIAN, observe=torch.square, given=1.0).sample(draws=20_000)
    right, left = normal_density(1, 0.3, 1), normal_density(-1, 0.3, 1)
    assert (sample.paths[:, -1].abs() - 1).abs().max() < 1e-5
    share, error = weighted_mean(sample.paths[:, -1] > 0, sample.log_weights)
    assert abs(share - right / (right + left)) <= 4 * error
    assert_density(sample, (right + left) / 2)


def test_the_spheres_density_is_the_heat_kernel():
    process = sde(lambda t, x: 0 * x, (0, 0, 1), 1.0, 50, sphere=True)
    sample = untrained(process, given=(0.96, 0, -0.28)).sample(draws=4000)
    degrees = torch.arange(20).double()
    waves = torch.special.legendre_polynomial_p(torch.tensor(-0.28).double(), degrees)
    kernel = ((2 * degrees + 1) / (4 * math.pi) * (-degrees * (degrees + 1) / 2).exp() * waves).sum()
    assert math.exp(sample.quality.log_density) == pytest.approx(float(kernel), rel=0.03)
    assert (sample.paths.norm(dim=2) - 1).abs().max() < 1e-5
    assert (sample.paths[:, -1] - torch.tensor([0.96, 0, -0.28])).abs().max() < 1e-5


def test_paths_that_leave_the_domain_are_drawn_again_and_counted():
    process = sde(lambda t, x: 0 * x.sqrt(), 0.5, 1.0, 20)
    sample = untrained(process, given=1.0).sample(draws=3000)
    assert len(sample.paths) == 3000 and sample.paths.min() >= 0 and 0.1 < sample.quality.lost < 0.5
    assert_density(sample, normal_density(1.0, 0.5, 1) * (1 - sample.quality.lost))


def test_a_large_sample_can_overrule_the_fixed_batch(monkeypatch):
    model = untrained(sde(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200), given=-1.0)
    monkeypatch.setattr(model, "quality", lambda y: Quality(ess=1, log_density=0, density_error=0, lost=0))
    with pytest.raises(UserError, match="effective sample size"):
        model.sample(draws=model.checked)


def test_a_wild_network_cannot_drive_its_paths_to_overflow():
    model = untrained(sde(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200), given=-1.0)
    control = model.task.build()
    torch.nn.init.constant_(control.net[-1].bias[:1], 1e3)
    quality = TrainedCondition(model.task, control.statistics, control).quality(model.value(None))
    assert quality.lost == 0 and quality.ess < 0.05


@pytest.mark.parametrize(
    ("process", "condition", "message"),
    [
        (sde(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200), {"given": -1.0}, "effective sample size"),
        (BROWNIAN, {"given": 6.0, "method": "reference"}, "method = guided"),
        (BROWNIAN, {"given": -1.0, "observe": torch.square}, "no path can be steered"),
        (BROWNIAN, {"given": 0.0, "observe": lambda x: (x + 5).relu()}, "on a whole region"),
        (sde(lambda t, x: 0 * x, 1.0, 1.0, 50, lambda t, x: 0.3 * x), {"given": -1.0}, "does not cover"),
        (sde(lambda t, x: x**3, 2.0, 1.0, 50), {"given": 0.0}, "infinite or undefined by t"),
        (sde(lambda t, x: -50 * x, 0.0, 1.0, 20), {"given": 0.0}, "Set `steps` to 5[01] or more"),
    ],
)
def test_paths_that_do_not_cover_the_observation_are_refused(process, condition, message):
    with pytest.raises(UserError, match=message):
        untrained(process, **condition).sample(draws=5)


@pytest.mark.parametrize(
    ("observe", "given", "message"),
    [(torch.square, -1, "cannot land"), (torch.tanh, 2, "cannot land"), (torch.relu, 0, "on a whole region")],
)
def test_a_value_that_is_given_later_is_refused_too(observe, given, message):
    with pytest.raises(UserError, match=message):
        untrained(BROWNIAN, observe=observe).sample(given, draws=5)
