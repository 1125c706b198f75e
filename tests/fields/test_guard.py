import numpy as np
import pytest
import torch
from data.samples import couple, save
from refusals import CASES, LAWS, POINTS

from hsidsl.runtime.data import read_inputs
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.fields.envelope import upper_limit

CIRCLE = Grid((Axis(POINTS, "fourier"),))


def side_for(folder, x):
    return couple(save(folder, x=x, y=np.ones((len(x), POINTS))), CIRCLE).sides["x0"]


@pytest.mark.parametrize("count", [20, 60, 400])
def test_a_power_law_passes_the_limit_as_often_as_the_risk_says(count):
    sizes = torch.from_numpy(np.random.default_rng(0).random((2000, count))) ** -0.5
    chances = [upper_limit(own, 1e-4) ** -2 for own in sizes]
    assert 0.5e-4 < np.mean(chances) < 1.5e-4


@pytest.mark.parametrize("law", [law for law in LAWS if "readings" not in law])
def test_under_one_in_a_thousand_of_the_training_law_is_refused(tmp_path, law):
    refused = 0
    for seed in range(5):
        random = np.random.default_rng(seed)
        side, new = side_for(tmp_path, LAWS[law](random, CASES)), LAWS[law](random, 1000)
        refused += len(read_inputs(new[np.isfinite(new.reshape(1000, -1)).any(1)], side).refusals)
    assert refused < 5


def test_each_case_has_its_own_verdict(tmp_path):
    random = np.random.default_rng(0)
    side, new = side_for(tmp_path, LAWS["very smooth"](random, CASES)), LAWS["very smooth"](random, 12)
    new[1] *= 1000
    new[4, 3] = np.nan
    new[5] = np.nan
    new[7] += 0.01 * random.standard_normal(POINTS)
    new[9] = 0
    reasons = {case: one.reason for case, one in read_inputs(new, side).refusals.items()}
    expected = {1: "far outside", 4: "missing (NaN) at 1 of", 5: "at 32 of 32", 7: "noise = 0.0"}
    assert reasons.keys() == expected.keys() and all(expected[case] in reasons[case] for case in reasons)


def test_a_sweep_of_a_parameter_loses_only_its_far_end(tmp_path):
    side = side_for(tmp_path, np.random.default_rng(0).uniform(1, 2.5, CASES))
    assert sorted(read_inputs(np.array([2.0, 2.7, 30, 40, 50]), side).refusals) == [2, 3, 4]
