"""The report's tests of whole draws: quiet on exact draws, and loud on draws with a known flaw."""

import math

import alarms
import numpy as np
import pytest
import torch

from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.evaluation.cautions import Levels, of_law
from hsidsl.runtime.evaluation.estimates import Estimate
from hsidsl.runtime.evaluation.evidence import Departure, departure
from hsidsl.runtime.evaluation.scores import Channel
from hsidsl.runtime.evaluation.summaries import summarise, summary_sums, summary_tests
from hsidsl.runtime.evaluation.two_sample import two_sample_test


def random(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (Axis(5), [(0.5 + 3 + 2 - 0.5) / 3, 3, -1, 2 + 3]),
        (Axis(5, "fourier", "left"), [5 / 4, 3, -1, 2 + 3 + 2]),
    ],
)
def test_summaries_use_the_domains_weights_and_skip_gaps(axis, expected):
    field = torch.tensor([1, 3, math.nan, 2, -1], dtype=torch.float64)[:, None]
    assert summarise(field, Grid((axis,)))[0].tolist() == pytest.approx(expected)


def test_roughness_is_the_length_of_a_jump_at_any_resolution():
    for shape in ((4, 6), (16, 10)):
        grid = Grid((Axis(shape[0], length=2), Axis(shape[1], length=3)))
        assert summarise((grid.points()[..., :1] > 1).double(), grid)[0, 3] == pytest.approx(3)


def test_ties_share_their_ranks_whatever_the_order_of_a_sum():
    truth = torch.tensor(random().permuted(np.tile([0.1] * 5 + [0.7] * 7, (30, 1)), axis=1))[..., None]
    draws = torch.stack([truth.roll(shift, 1) for shift in range(19)], 1)
    sums = summary_sums(draws, truth, Grid((Axis(12, "fourier", "left"),)))
    for test in summary_tests(sums, [Channel("u")])["u"].values():
        assert test["rank_histogram"] == pytest.approx([0.05] * 20)
        assert test["coverage_90"].value == pytest.approx(0.9)


@pytest.mark.parametrize("persistence", [0, 0.8])
def test_p_values_hold_their_level_when_neighbouring_cases_are_alike(persistence):
    series = torch.tensor(alarms.noise(random(), (256, 500), persistence)).T
    alarmed = np.mean([departure(terms, terms[:, None]).p_value < 0.05 for terms in series])
    assert 0.015 < alarmed < 0.07


def test_a_flaw_must_be_large_as_well_as_certain():
    terms = torch.tensor(alarms.noise(random(), (20_000,)))
    slight, large = departure(terms + 0.1), departure(terms + 0.3)
    assert slight.p_value < 1e-9 and not slight.is_flaw(0.01) and large.is_flaw(0.01)


def test_exact_draws_seldom_raise_a_warning():
    """At 1% a report, three or more of these 45 would warn once in a hundred seeds."""
    stream = random()
    assert sum(bool(alarms.paired_warnings(make(stream))) for make in [*alarms.EXACT.values()] * 5) <= 2


@pytest.mark.parametrize("problem", alarms.FLAWED)
def test_draws_that_are_right_at_each_point_alone_are_caught(problem):
    assert "are not the posterior" in alarms.paired_warnings(alarms.FLAWED[problem](random()))[-1]


def test_steps_with_independent_errors_are_called_too_rough():
    inputs = np.concatenate([alarms.steps(random(seed)) for seed in (0, 1)])[..., :32, None]
    truth = inputs + 0.2 * random(2).standard_normal((512, 1, 1))
    draws = inputs[:, None] + 0.2 * random(3).standard_normal((512, 19, 32, 1))
    warning = alarms.paired_warnings((inputs, truth, draws))[0]
    for flaw in (
        "mean is too narrowly spread",
        "maximum is too high",
        "minimum is too low",
        "roughness is too high",
    ):
        assert flaw in warning


def test_an_extreme_that_is_off_by_rounding_is_no_flaw():
    inputs, truth, draws = alarms.fields(random(), kind="rain")
    for below, warned in ((1e-5, False), (0.03, True)):
        warnings = alarms.paired_warnings((inputs, truth, draws - below * (draws == 0)))
        assert ("minimum is too low" in " ".join(warnings)) == warned


def test_many_flawed_scalars_take_a_few_lines():
    inputs, truth, draws = alarms.vectors(random(), size=30)
    warnings = alarms.paired_warnings((inputs, truth, draws + 0.5))
    assert len(warnings) == 4 and "too high" in warnings[0] and warnings[2].startswith("28 more")


@pytest.mark.parametrize("problem", [*alarms.EXACT_LAWS, *alarms.FLAWED_LAWS])
def test_a_law_is_warned_of_only_if_it_is_wrong(problem):
    warnings = alarms.law_warnings((alarms.EXACT_LAWS | alarms.FLAWED_LAWS)[problem](random()))
    assert len(warnings) == (problem in alarms.FLAWED_LAWS)


def test_draws_are_not_blamed_for_test_cases_that_differ_from_training():
    def told_apart(size):
        return {"classifier": {"accuracy": Estimate(0.8), "told_apart": Departure(size, 1e-6)}}

    assert not list(of_law("s", told_apart(0.6), told_apart(0.5), Levels(0.01, 0.01)))
    assert list(of_law("s", told_apart(0.9), told_apart(0.5), Levels(0.01, 0.01)))


def test_gaps_do_not_tell_two_sets_apart():
    sets = torch.tensor(alarms.noise(random(), (2, 100, 6, 5, 2))).float()
    sets[:, torch.tensor(random(1).random((100, 6, 5, 2)) < 0.3)] = math.nan
    accuracy = two_sample_test(*sets, Grid((Axis(6), Axis(5))), [False, True])["accuracy"]
    assert accuracy.value == pytest.approx(0.5, abs=0.12)
