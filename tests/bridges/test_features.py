"""What a bridge makes of sparse readings and of faint modes, and the design that it picks for them."""

import numpy as np
import pytest
import torch
from exact_answers import trained, waves

from hsidsl.runtime.errors import UserError

FIELDS = 'coupling { x0 = field("a"), x1 = field("u") }\nnetwork { width = 16 }\n'


def rms(x):
    return np.sqrt((x**2).mean())


def readings(fields, count, random):
    kept = random.permuted(
        np.broadcast_to(np.arange(fields[0].size) < count, (len(fields), fields[0].size)), axis=1
    )
    return np.where(kept.reshape(fields.shape), fields, np.nan)


def smooth(seed, cases, shape=(16, 14)):
    """25 modes, so 60 readings determine a field."""
    return waves(np.random.default_rng(seed), cases, shape, orders=2)()


@pytest.fixture(scope="module")
def interpolating(tmp_path_factory):
    """With so few cases, their principal components cannot span the fields."""
    spec = FIELDS + 'space { D = torus(16, 14) }\ncoupling { x0 = observe(field("a"), count = 60) }\n'
    spec += "coupling { split = [48, 100, 2] }\ntraining { steps = 400, batch = 16 }"
    return trained(tmp_path_factory.mktemp("sparse"), spec, a=smooth(0, 150), u=smooth(0, 150))()


def test_readings_that_determine_a_field_give_it_to_three_digits(interpolating):
    truth = smooth(1, 20)
    found = interpolating.sample(readings(truth, 60, np.random.default_rng(0)), draws=1)
    assert rms(found.mean - truth) < 2e-3 * rms(truth)


def test_undeclared_noise_on_readings_widens_the_spread_until_it_is_refused(interpolating):
    truth, random = smooth(1, 40), np.random.default_rng(0)
    clean, noise = readings(truth, 60, random), rms(truth) * random.standard_normal(truth.shape)
    found = interpolating.sample(clean + 0.01 * noise, draws=8)
    assert rms(found.mean - truth) < 0.03 * rms(truth)
    assert rms(found.std) > 2 * rms(interpolating.sample(clean, draws=8).std)
    assert 0.5 < rms(found.std) / rms(found.mean - truth) < 2.5  # few training rows have such noise
    with pytest.raises(UserError, match=r"rougher than the training data.*noise = "):
        interpolating.sample(clean + 0.3 * noise)


def test_fields_that_a_few_patterns_span_take_fewer_and_noisier_readings(tmp_path):
    fields, random = waves(np.random.default_rng(0), 340, (10, 10), orders=1)(), np.random.default_rng(0)
    spec = FIELDS + 'space { D = torus(10, 10) }\ncoupling { x0 = observe(field("a"), count = 30) }\n'
    bridge = trained(tmp_path, spec + "training { steps = 100 }", a=fields[:300], u=fields[:300])()
    truth = fields[300:]
    noisy = truth + 0.02 * rms(truth) * random.standard_normal(truth.shape)
    for given in (readings(truth, 15, random), readings(noisy, 30, random)):
        found = bridge.sample(given, draws=4)
        assert rms(found.mean - truth) < 0.1 * rms(truth) and rms(found.std) < 0.2 * rms(truth)


def test_the_noise_that_a_spec_declares_is_never_refused(tmp_path):
    a = waves(np.random.default_rng(0), 600, (16,), orders=2)()
    spec = (
        FIELDS
        + 'space { D = torus(16) }\ncoupling { x0 = field("a", noise = 0.02) }\ntraining { steps = 30 }'
    )
    bridge = trained(tmp_path, spec, a=a[:400], u=a[:400])()
    noisy = a[400:] + 0.02 * np.random.default_rng(1).standard_normal((200, 16))
    assert rms(bridge.sample(noisy, draws=1).mean - a[400:]) < 0.04


@pytest.mark.parametrize("space", ["box(9) × torus(8)", "torus(9, 8)"])
def test_kriging_is_the_gaussian_posterior_mean_under_its_own_spectrum(tmp_path, space):
    random = np.random.default_rng(0)
    a = random.standard_normal((60, 9, 8)).cumsum(1)
    spec = f'{FIELDS}space {{ D = {space} }}\ncoupling {{ x0 = observe(field("a"), count = 20) }}\n'
    kriging = trained(tmp_path, spec + "training { steps = 1 }", a=a, u=a)().model.features.kriging
    kernel, given = np.fft.irfft2(kriging.spectrum[0].double().numpy()), readings(a[:1] / 9, 20, random)
    rows, columns = np.indices((9, 8)).reshape(2, -1)
    prior, read = kernel[rows[:, None] - rows, columns[:, None] - columns], ~np.isnan(given.ravel())
    gram = prior[read][:, read] + float(kriging.nuggets) * np.eye(20)
    exact = prior[:, read] @ np.linalg.solve(gram, given.ravel()[read])
    np.testing.assert_allclose(kriging(torch.tensor(given).float()[..., None])[0].ravel(), exact, atol=1e-5)


@pytest.mark.parametrize("stationary", [True, False])
def test_readings_are_filled_in_nearly_as_well_as_by_the_true_covariance(tmp_path, stationary):
    """The training cases' principal components only add noise to the first, and are all of the second."""
    random, x = np.random.default_rng(0), np.arange(256) / 256
    prior = np.exp(-abs(np.sin(np.pi * (x - x[:, None]))) / 0.3)
    if not stationary:
        prior = (roots := random.standard_normal((256, 4))) @ roots.T / 4 + 1e-2 * prior
    a = random.multivariate_normal(0 * x, prior, 400)
    spec = FIELDS + 'space { D = torus(256) }\ncoupling { x0 = observe(field("a"), count = 40) }\n'
    bridge = trained(tmp_path, spec + "training { steps = 1 }", a=a[:300], u=a[:300])()
    given = readings(truth := a[300:], 40, random)
    filled = bridge.model.features(bridge.source.standardise(torch.tensor(given[..., None])).float())[1]
    exact = [
        prior[:, read] @ np.linalg.solve(prior[read][:, read], case[read])
        for case, read in zip(given, ~np.isnan(given), strict=True)
    ]
    error = rms(bridge.source.physical(filled)[..., 0].numpy() - truth)
    assert error < (1.03 if stationary else 1.5) * rms(exact - truth)


@pytest.fixture(scope="module")
def unblurring(tmp_path_factory):
    """The blur takes the last of the target's modes down to 10⁻⁵, and leaves only rounding beyond them."""
    field = waves(np.random.default_rng(0), 1000, (32,), orders=8)
    a, u = field(lambda k: np.exp(-0.16 * k[:, 0] ** 2)), field()
    spec = FIELDS + "space { D = torus(32) }\ntraining { steps = 400 }"
    return trained(tmp_path_factory.mktemp("faint"), spec, a=a[:960], u=u[:960])(), a[960:], u[960:]


def test_modes_just_above_rounding_are_recovered(unblurring):
    bridge, a, u = unblurring
    missed, whole = (rms(abs(np.fft.rfft(x)[:, 8])) for x in (bridge.sample(a, draws=1).mean - u, u))
    assert missed < 0.3 * whole


def test_an_input_saved_with_few_digits_gets_an_honest_spread(unblurring):
    bridge, a, u = unblurring
    clean, found = bridge.sample(a), bridge.sample(a.round(4))
    assert rms(found.mean - u) > 1.5 * rms(clean.mean - u)
    assert 0.7 < rms(found.std) / rms(found.mean - u) < 1.4
    with pytest.raises(UserError, match="noise = "):
        bridge.sample(a.round(2))


@pytest.mark.parametrize(("rough", "patch"), [(False, None), (True, 1)])
def test_only_a_rough_target_gets_a_level_at_full_resolution(tmp_path, rough, patch):
    a = smooth(0, 30, (40, 40))
    spec = FIELDS + "space { D = torus(40, 40) }\ntraining { steps = 1 }"
    model = trained(tmp_path, spec, a=a, u=np.sign(a) if rough else a**2)().model
    assert model.features.design.patch == patch
    assert model.regression.network.patches.volume == (1 if rough else 4)
