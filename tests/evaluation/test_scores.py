import math

import numpy as np
import pytest
import torch
from scipy import stats

from hsidsl.runtime.evaluation.distances import distances
from hsidsl.runtime.evaluation.estimates import ratio
from hsidsl.runtime.evaluation.scores import Channel, by_name, calibration, ensemble_sums, error_sums, errors
from hsidsl.runtime.randomness import generator

U = [Channel("u")]


def normal(*shape, seed=0):
    return torch.randn(shape, generator=generator("scores", seed))


def scored(guesses, truth, channels=U):
    return errors(error_sums(guesses, truth, channels), channels)


def calibrated(samples, truth, channels=U):
    return calibration(ensemble_sums(samples, truth), channels)["u"]


@pytest.mark.parametrize("grid", [(7,), (3, 3), (4, 3, 5)])
def test_each_convention_follows_its_formula_on_the_scored_points(grid):
    channels = [Channel("p", 280.0, 4.0), Channel("q", -1.0, 0.5), Channel("r")]
    truth, guesses = normal(3, *grid, 3), normal(3, 3, *grid, 3, seed=1)
    truth[normal(3, *grid, 3, seed=2) > 1] = math.nan
    scores = scored(guesses, truth, channels)
    for index, channel in enumerate(channels):
        y = channel.offset + channel.scale * truth[..., index].reshape(3, 1, -1).double().numpy()
        x = channel.offset + channel.scale * guesses[..., index].reshape(3, 3, -1).double().numpy()
        miss, size, anomaly = (np.sqrt(np.nansum(v**2, -1)) for v in (x - y, y, y - channel.offset))
        assert {key: score.value for key, score in scores[channel.name].items()} == pytest.approx(
            {
                "relative_l2_physical": (miss / size).mean(),
                "relative_l2_standardised": (miss / anomaly).mean(),
                "rmse": np.sqrt(np.nanmean((x - y) ** 2)),
            },
            rel=1e-5,
        )


def test_chunks_change_nothing():
    truth, samples = normal(9, 5, 1), normal(9, 19, 5, 1, seed=1)
    parts = zip(samples.split(4), truth.split(4), strict=True)
    sums = by_name([{"errors": error_sums(*part, U), "ensemble": ensemble_sums(*part)} for part in parts])
    assert errors(sums["errors"], U) == scored(samples, truth)
    assert calibration(sums["ensemble"], U)["u"] == calibrated(samples, truth)


def test_wrong_points_are_those_nearer_the_other_value():
    truth = torch.tensor([-0.5, -0.5, 2.0, 2.0, math.nan]).view(1, 5, 1)
    guess = torch.tensor([0.7, 0.8, 0.8, 9.0, 0.0]).view(1, 1, 5, 1)
    assert scored(guess, truth, [Channel("a", levels=(-0.5, 2.0))])["a"]["wrong_points"].value == 0.25


def test_a_case_without_a_relative_error_is_left_out():
    channel = Channel("u", offset=0.3, scale=0.7)
    truth = torch.tensor([[1.0, 1.0], [-0.3 / 0.7 + 1e-7] * 2, [math.nan] * 2])[..., None]
    assert scored(truth[:, None] + 1, truth, [channel])["u"]["relative_l2_physical"].value == pytest.approx(
        0.7
    )


def test_a_diverged_draw_is_never_left_out():
    truth, samples = normal(4, 5, 1), normal(4, 19, 5, 1, seed=1)
    samples[2, 3, 1] = math.nan
    scores = scored(samples, truth, [Channel("u", levels=(-1, 1))])["u"] | calibrated(samples, truth)
    assert all(math.isnan(score.value) for score in scores.values())


@pytest.mark.parametrize("draws", [2, 19, 20, 32])
def test_a_calibrated_ensemble_of_any_size_scores_as_its_law_does(draws):
    scores = calibrated(normal(200, draws, 200, 1), normal(200, 200, 1, seed=1), [Channel("u", 5.0, 3.0)])
    assert scores["crps"].value == pytest.approx(3 / math.sqrt(math.pi), rel=0.015)
    assert scores["spread_over_skill"].value == pytest.approx(1, abs=0.015)
    assert scores["coverage_90"].value == pytest.approx(
        0.9 if draws >= 19 else math.nan, abs=0.005, nan_ok=True
    )


def test_a_narrow_ensemble_is_found_out():
    truth = normal(100, 100, 1, seed=1)
    halved = calibrated(normal(100, 99, 100, 1) / 2, truth)
    assert halved["spread_over_skill"].value == pytest.approx(0.5, abs=0.015)
    assert halved["coverage_90"].value == pytest.approx(2 * stats.norm.cdf(1.645 / 2) - 1, abs=0.015)
    assert calibrated(torch.zeros(100, 19, 100, 1), truth)["coverage_90"].value == 0


def test_one_draws_crps_is_its_absolute_error():
    truth, draw = normal(6, 5, 1), normal(6, 1, 5, 1, seed=1)
    assert calibrated(draw, truth)["crps"].value == pytest.approx((draw[:, 0] - truth).abs().mean().item())


def test_ties_share_their_ranks():
    samples = torch.tensor([[0.0, 1.0, 1.0, 2.0], [5.0, 6.0, 7.0, 8.0]]).T.reshape(1, 4, 2, 1)
    ranks = ensemble_sums(samples, torch.ones(1, 2, 1))["ranks"]
    assert ranks.flatten().tolist() == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3, 0])


@pytest.mark.parametrize("repeats", [1, 10])
def test_intervals_hold_their_level_even_when_neighbouring_cases_are_alike(repeats):
    trials = (10 + normal(400, 40)).repeat_interleave(repeats, dim=1)
    estimates = [ratio(cases, torch.ones_like(cases)) for cases in trials]
    assert np.mean([e.low < 10 < e.high for e in estimates]) == pytest.approx(0.95, abs=0.03)


def test_distances_between_gaussian_laws():
    truth, other = normal(600, 1, 1), normal(600, 1, 1, seed=1)
    same, shifted, wide = (distances(x, truth, U)["u"] for x in (other, other + 1, 2 * other))
    exact = 2 * stats.foldnorm(1 / math.sqrt(2), scale=math.sqrt(2)).mean() - 4 / math.sqrt(math.pi)
    assert same["energy_distance"].low < 0 < same["energy_distance"].high < 0.02
    assert 0.3 < shifted["energy_distance"].low < exact < shifted["energy_distance"].high
    assert shifted["value_distance"].value == pytest.approx(1, abs=0.12)
    assert wide["spread_ratio"].value == pytest.approx(2, rel=0.1)


def test_distances_ignore_missing_points():
    fields, truth = normal(30, 6, 1), normal(30, 6, 1, seed=1)
    expected = distances(fields[:, :4], truth[:, :4], U)["u"]
    fields[:, 4:] = truth[:, 4:] = math.nan
    for key, score in distances(fields, truth, U)["u"].items():
        assert score.value == pytest.approx(expected[key].value)
