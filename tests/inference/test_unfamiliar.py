"""Inputs beyond the training data get a spread as large as their error, or a refusal that says why."""

import numpy as np
import pytest
import torch
from exact_answers import A_TO_U, trained
from unfamiliar import answer, prepared

from hsidsl.runtime.errors import UserError


def assert_honest(found, widest=8):
    assert found.refused == 0 and 0.5 < found.spread_over_error < widest and found.largest < 8


@pytest.fixture(scope="module")
def resonance(tmp_path_factory):
    return prepared("resonance", tmp_path_factory.mktemp("resonance"), 100)


def test_a_parameter_near_a_resonance_is_refused_alone_and_named(resonance):
    found = resonance[0].sample(np.array([2.0, 3.05]))
    assert list(found.refused) == [1] and np.isfinite(found.samples[0]).all()
    assert "`a` of case 1 has the value 3.05, and training had 1 to 2.5." in found.refused[1]


def test_a_bound_that_was_found_in_the_data_does_not_hide_what_lies_past_it(resonance):
    with pytest.raises(UserError, match="past its bounds"):
        resonance[0].sample(np.array([2.62]))


def test_familiar_cases_keep_their_draws_and_distant_ones_their_mean(resonance, monkeypatch, capsys):
    bridge, given = resonance[0], np.array([1.3, 0.6, 2.2])
    found = bridge.sample(given)
    assert "note: 1 of 3 cases lie beyond" in capsys.readouterr().err
    np.testing.assert_allclose(bridge.sample(given, draws=3).samples, found.samples[:, :3], atol=1e-5)
    monkeypatch.setattr(bridge, "extrapolation", None)
    plain = bridge.sample(given)
    np.testing.assert_array_equal(found.samples[::2], plain.samples[::2])
    np.testing.assert_array_equal(found.mean, plain.mean)
    assert found.std[1].mean() > 3 * plain.std[1].mean()


def test_a_vectors_spread_follows_its_error_until_it_is_refused(tmp_path):
    problem = prepared("vectors", tmp_path, 400)
    assert_honest(answer(*problem, "familiar"), 1.3)
    assert_honest(answer(*problem, "one at -1.3"), 3)
    assert answer(*problem, "one at -2").refused == 1


def test_an_emulator_follows_parameters_apart_and_the_spread_still_covers_its_error(tmp_path):
    found = answer(*prepared("correlated", tmp_path, 2), "0.3 apart")
    assert found.refused == 0 and found.error < 0.01 and found.spread_over_error > 0.5 and found.largest < 8


def test_parameters_that_training_moved_together_are_moved_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("hsidsl.runtime.bridges.task.centres_for", lambda *_: 0)  # The network alone errs.
    bridge, problem = prepared("correlated", tmp_path, 100)
    assert_honest(answer(bridge, problem, "0.3 apart"))
    with pytest.raises(UserError, match=r"combination of values of `[pq]` and `[pq]`"):
        bridge.sample({"p": np.linspace(1, 1.05, 40), "q": np.linspace(1.95, 2, 40)})
    borderline = answer(bridge, problem, "0.8 apart")
    assert borderline.refused == 1 or (borderline.refused > 0.9 and borderline.spread_over_error > 0.5)


@pytest.mark.parametrize("name", ["six_sensors", "four_sensors"])
def test_undeclared_noise_on_fixed_sensors_is_in_the_spread(tmp_path, name):
    bridge, problem = prepared(name, tmp_path, 120)
    assert_honest(answer(bridge, problem, "noise of 0.3"), 2)
    given = problem.questions["familiar"][0]
    given[:, np.isfinite(given[0]).argmax()] = np.nan  # a lost sensor is no sign of noise
    values = bridge.extrapolation.description.values(
        bridge.source.standardise(torch.tensor(given)[..., None]).float()
    )
    assert not bridge.extrapolation.ranges.noise(values).any()


def test_a_rollout_that_drifts_out_of_the_training_range_keeps_an_honest_spread(tmp_path):
    """Each step adds 0.1 + 0.05a², and training saw a from 0 to 1."""
    states = [np.random.default_rng(0).uniform(0, 1, 1000)]
    for _ in range(8):
        states.append(states[-1] + 0.1 + 0.05 * states[-1] ** 2)
    spec = """coupling { x0 = field("u", axes = [sample, time], lower = none, upper = none) }
        coupling { x1 = x0, lag = 1 }
        training { steps = 300 }"""
    found = trained(tmp_path, spec, u=np.stack(states[:2], 1))().sample(states[0][:20], rollout=8)
    missed = found.mean[:, -1].ravel() - states[-1][:20]
    error, spread = (np.sqrt(np.mean(x**2)) for x in (missed, found.std[:, -1]))
    assert found.refused == {} and 0.5 < spread / error < 8


def test_smooth_inputs_may_be_rounded_to_16_bits_but_not_to_8(tmp_path):
    a = np.random.default_rng(0).standard_normal((200, 3)) @ np.cos(
        np.outer([1, 2, 3], np.linspace(0, 3, 64))
    )
    spec = f"space {{ D = box(64) }}\n{A_TO_U}\nnetwork {{ width = 4, depth = 1 }}\ntraining {{ steps = 5 }}"
    bridge = trained(tmp_path, spec, a=a, u=np.tanh(a))()
    found, exact = (bridge.sample(x, draws=1) for x in ((a[:4] * 2**12).round() / 2**12, a[:4]))
    np.testing.assert_allclose(found.mean, exact.mean, atol=0.01)
    with pytest.raises(UserError, match="fine detail"):
        bridge.sample((a[:4] * 2**4).round() / 2**4)
