"""Importance weights, the landing, and the exact bridge, all without training."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from processes.running import linear_bridge, linear_chain, normal_density, untrained, weighted_mean

from hsidsl.runtime.domains import Axis, Covariance, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.exact import exact_bridge
from hsidsl.runtime.processes import FieldProcess, Process, laplacian
from hsidsl.runtime.processes.guide import Observed
from hsidsl.runtime.processes.weights import Quality, effective_share, tempered

BROWNIAN = Process(lambda t, x: 0 * x, 0.3, 1.0, 20)


def assert_density(sample, exact):
    assert abs(math.exp(sample.quality.log_density) / exact - 1) <= 4 * sample.quality.density_error + 1e-6
    assert float(sample.log_weights.exp().mean()) == pytest.approx(math.exp(sample.quality.log_density))


def test_the_exact_double_well_bridge_has_the_known_values():
    chain = Process(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200).chain()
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
    assert exact_bridge(Process(lambda t, x: -x, (0, 0), 1.0, 20).chain(), torch.ones(2), visited)
    assert not exact_bridge(Process(lambda t, x: -x.flip(1), (0, 0), 1.0, 20).chain(), torch.ones(2), visited)
    assert not exact_bridge(Process(lambda t, x: -x, (0, 0), 1.0, 20).chain(), torch.zeros(2), visited / 10)


def test_the_guide_is_exact_for_a_steady_drift_and_a_changing_diffusion():
    process = Process(lambda t, x: 50 * t + 0 * x, 1e4, 2.0, 20, scale=lambda t, x: 0.01 * (1 + t))
    times = torch.arange(20).double() / 10
    mean, variance = 1e4 + float(5 * times.sum()), float((1e-4 * (1 + times) ** 2).sum() / 10)
    sample = untrained(process, given=mean + 0.05).sample(draws=200)
    assert sample.quality.ess == pytest.approx(1)
    assert math.exp(sample.quality.log_density) == pytest.approx(normal_density(0.05, 0, variance))
    assert sample.paths.dtype == torch.float64


def test_weights_correct_the_guide_on_an_ornstein_uhlenbeck_bridge():
    sample = untrained(Process(lambda t, x: -2 * x, 1.0, 1.0, 20), given=-1.0).sample(draws=20_000)
    exact, _, density = linear_bridge(2.0, 1.0, 20, 1.0, -1.0)
    mean, error = weighted_mean(sample.paths, sample.log_weights)
    assert ((mean - exact).abs() <= 4 * error + 1e-6).all()
    assert_density(sample, density)


@pytest.mark.parametrize("noise", [0.0, 0.4])
def test_a_partial_observation_moves_the_hidden_coordinate(noise):
    matrix = torch.tensor([[1.0, 0.0], [0.8, 0.6]]).double()
    process = Process(lambda t, x: -x, (0.0, 0.0), 1.0, 20, matrix=matrix)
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
    process = Process(lambda t, x: 0 * x, (0, 0, 1), 1.0, 50, sphere=True)
    sample = untrained(process, given=(0.96, 0, -0.28)).sample(draws=4000)
    degrees = torch.arange(20).double()
    waves = torch.special.legendre_polynomial_p(torch.tensor(-0.28).double(), degrees)
    kernel = ((2 * degrees + 1) / (4 * math.pi) * (-degrees * (degrees + 1) / 2).exp() * waves).sum()
    assert math.exp(sample.quality.log_density) == pytest.approx(float(kernel), rel=0.03)
    assert (sample.paths.norm(dim=2) - 1).abs().max() < 1e-5
    assert (sample.paths[:, -1] - torch.tensor([0.96, 0, -0.28])).abs().max() < 1e-5


def test_paths_that_leave_the_domain_are_drawn_again_and_counted():
    process = Process(lambda t, x: 0 * x.sqrt(), 0.5, 1.0, 20)
    sample = untrained(process, given=1.0).sample(draws=3000)
    assert len(sample.paths) == 3000 and sample.paths.min() >= 0 and 0.1 < sample.quality.lost < 0.5
    assert_density(sample, normal_density(1.0, 0.5, 1) * (1 - sample.quality.lost))


def test_a_large_sample_can_overrule_the_fixed_batch(monkeypatch):
    model = untrained(Process(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200), given=-1.0)
    monkeypatch.setattr(model, "quality", lambda y: Quality(ess=1, log_density=0, density_error=0, lost=0))
    with pytest.raises(UserError, match="effective sample size"):
        model.sample(draws=model.checked)


def test_a_wild_network_cannot_drive_its_paths_to_overflow():
    model = untrained(Process(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200), given=-1.0)
    model.control = model.task.build()
    torch.nn.init.constant_(model.control.net[-1].bias[:1], 1e3)
    quality = model.quality(model.value(None))
    assert quality.lost == 0 and quality.ess < 0.05


@pytest.mark.parametrize(
    ("process", "condition", "message"),
    [
        (Process(lambda t, x: -20 * x * (x**2 - 1), 1.0, 1.0, 200), {"given": -1.0}, "effective sample size"),
        (BROWNIAN, {"given": 6.0, "method": "reference"}, "method = guided"),
        (BROWNIAN, {"given": -1.0, "observe": torch.square}, "cannot land"),
        (BROWNIAN, {"given": 0.0, "observe": lambda x: (x + 5).relu()}, "on a whole region"),
        (BROWNIAN, {"given": 2.0, "observe": torch.tanh}, "cannot land"),
        (Process(lambda t, x: 0 * x, 1.0, 1.0, 50, lambda t, x: 0.3 * x), {"given": -1.0}, "does not cover"),
        (Process(lambda t, x: x**3, 2.0, 1.0, 50), {"given": 0.0}, "infinite or undefined by t"),
        (Process(lambda t, x: -50 * x, 0.0, 1.0, 20), {"given": 0.0}, "Set `steps` to 5[01] or more"),
    ],
)
def test_paths_that_do_not_cover_the_observation_are_refused(process, condition, message):
    with pytest.raises(UserError, match=message):
        untrained(process, **condition).sample(draws=5)


@pytest.mark.parametrize(
    ("axis", "wave"),
    [
        (Axis(16, "fourier", "left", 2.0), lambda x: (3 * math.pi * x).sin()),
        (Axis(16), lambda x: (3 * math.pi * x).cos()),
        (Axis(16, "dirichlet", "centres"), lambda x: (3 * math.pi * x).sin()),
    ],
)
def test_the_laplacian_follows_each_axis(axis, wave):
    field = wave(axis.coordinates())[None, :, None].expand(1, 16, 3)
    found = laplacian(field, Grid((axis, Axis(3, "fourier", "left"))))
    torch.testing.assert_close(found, -9 * math.pi**2 * field, atol=1e-2, rtol=0)


def test_a_fields_noise_has_the_kernel_asked_for_and_must_have_full_rank():
    def chain(kernel):
        return FieldProcess(
            Grid((Axis(24),)), Covariance(kernel=kernel), None, torch.zeros(24), 1.0, 4
        ).chain()

    factor, x = chain(lambda r: (-5 * r).exp()).process.matrix, Axis(24).coordinates()
    torch.testing.assert_close(factor @ factor.T, (-5 * (x[:, None] - x).abs()).exp(), atol=1e-3, rtol=0)
    with pytest.raises(UserError, match="every direction"):
        chain(lambda r: (-4 * r**2).exp())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 2**32))
def test_the_guess_is_the_gaussian_conditional(outputs, size, seed):
    rng = torch.Generator().manual_seed(seed)
    sensitivity, root = (torch.randn(1, outputs, n, generator=rng).double() for n in (size, outputs))
    rest, gap = root @ root.mT + 0.1 * torch.eye(outputs), torch.randn(1, outputs, generator=rng).double()
    guess, identity = Observed(gap, sensitivity, rest), torch.eye(size).double()
    gain = (sensitivity.mT @ torch.linalg.inv(sensitivity @ sensitivity.mT + rest))[0]
    colours = guess.colour(identity)
    torch.testing.assert_close(guess.mean, gap @ gain.T)
    torch.testing.assert_close(colours.T @ colours, identity - gain @ sensitivity[0])
    torch.testing.assert_close(guess.whiten(colours), identity)
    torch.testing.assert_close(guess.log_volume[0], colours.logdet())


def test_tempering_stops_at_the_share_asked_for_and_ignores_lost_paths():
    log_weights = 30 * torch.randn(1, 500, generator=torch.Generator().manual_seed(0)).double()
    log_weights[0, :50] = -math.inf
    weights = tempered(log_weights, 0.3)
    assert effective_share(weights[:, 50:]) == pytest.approx(0.3, abs=0.01) and not weights[0, :50].any()
    assert Quality.of(log_weights[0, :50]) == Quality(0, -math.inf, math.inf, 1)
