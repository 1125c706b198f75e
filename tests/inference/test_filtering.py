"""Rollouts given readings, against the Kalman filter of linear dynamics."""

import numpy as np
import pytest
import torch
from exact_answers import trained

from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.readings.ensemble_update import EnsembleUpdate, Forecast

SIZE, STEPS, KEPT = 8, 25, 0.995
STEP_NOISE = np.sqrt(1 - KEPT**2)
SPEC = f"""
space {{ D = torus({SIZE}) }}
coupling {{ x0 = field("u", axes = [sample, time, x]), x1 = x0, lag = 1 }}
network {{ width = 8, depth = 1 }}
training {{ steps = 40, batch = 64 }}
condition survey {{ Y = x1, noise = 0.3 }}
condition total {{ Y = sum(x1) }}
"""


def trajectories(count, frames, seed):
    random = np.random.default_rng(seed)
    states = [random.standard_normal((count, SIZE))]
    for _ in range(frames):
        states.append(KEPT * states[-1] + STEP_NOISE * random.standard_normal((count, SIZE)))
    return np.stack(states, 1)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("filtering"), SPEC, u=trajectories(600, 5, 0))()


TRUTH = trajectories(2, STEPS, 1)
READ = TRUTH[:, 1:] + 0.3 * np.random.default_rng(2).standard_normal((2, STEPS, SIZE))


def test_each_step_is_given_all_the_readings_up_to_it(bridge):
    read = READ[:1].copy()
    read[:, ::2], read[..., 5:] = np.nan, np.nan
    found = bridge.sample(TRUTH[:1, 0], draws=200, rollout=STEPS, given={"survey": read})
    mean, variance, means, variances = TRUTH[0, 0], np.zeros(SIZE), [], []
    for values in read[0]:
        mean, variance = KEPT * mean, KEPT**2 * variance + STEP_NOISE**2
        gain = np.where(np.isnan(values), 0, variance / (variance + 0.3**2))
        mean, variance = mean + gain * np.nan_to_num(values - mean), (1 - gain) * variance
        means, variances = [*means, mean], [*variances, variance]
    assert np.sqrt(((found.mean[0] - means) ** 2 / variances).mean()) < 0.3
    assert np.sqrt((found.std[0] ** 2 / variances).mean()) == pytest.approx(1, abs=0.15)


def test_a_wrong_start_is_forgotten_a_constraint_is_met_and_an_impossible_reading_refused(bridge):
    total, read = TRUTH[:, 1:9].sum(2), READ[:, :8].copy()
    read[1, 2, 4] = 1000
    found = bridge.sample(TRUTH[::-1, 0], draws=3, rollout=8, given={"survey": read, "total": total})
    assert abs(found.samples[0].sum(2) - total[0]).max() < 1e-5
    assert np.sqrt(((found.mean[0] - TRUTH[0, 1:9]) ** 2).mean()) < 0.25
    assert "at step 3 of case 1" in found.refused[1] and "`survey[4]` = 1000" in found.refused[1]
    assert np.isnan(found.samples[1]).all()


def test_the_readings_need_an_axis_for_every_step(bridge):
    with pytest.raises(UserError, match=r"needs \(2, 30, 8\): the cases, the steps"):
        bridge.sample(TRUTH[:, 0], rollout=30, given={"survey": READ})


def test_a_small_ensemble_finds_its_own_localisation_and_inflation():
    """On Lorenz-96 with the true step, where twelve members without them lose the truth."""

    def stepped(x):
        def slope(x):
            return (x.roll(-1, -1) - x.roll(2, -1)) * x.roll(1, -1) - x + 8

        first = slope(x)
        second = slope(x + 0.025 * first)
        return x + 0.05 * (first + 4 * second + slope(x + 0.05 * (2 * second - first))) / 6

    random, same = torch.Generator().manual_seed(0), torch.eye(40, dtype=torch.float64)
    states = 8 + torch.randn(13, 40, generator=random, dtype=torch.float64)
    for _ in range(100):
        states = stepped(states)
    (truth, members), update = (states[0], states[1:]), EnsembleUpdate(Grid((Axis(40, "fourier", "left"),)))
    errors = []
    for _ in range(150):
        truth = stepped(truth)
        forecast = Forecast(
            truth + torch.randn(40, generator=random) - stepped(members), same, 0 * same, same
        )
        update.adapt(forecast)
        members = stepped(4 * update.updated(*update.inflated(members[..., None] / 4, forecast), 0.0)[..., 0])
        errors.append(float((members.mean(0) - truth).square().mean().sqrt()))
    assert np.mean(errors[75:]) < 0.3 and update.radius < 0.3
