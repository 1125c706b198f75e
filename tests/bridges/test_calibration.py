import pytest
import torch

from hsidsl.runtime.bridges.calibration import DRAWS, _inflation
from hsidsl.runtime.bridges.case_factors import CaseFactors

CASES, POINTS = 400, 20


def factor(error_size, spread, bias=0.0):
    """For truths about 0, draws about 0 and a μ at `bias`. The sizes broadcast over (case, point, 1)."""
    torch.manual_seed(0)
    truth = error_size * torch.randn(CASES, POINTS, 1)
    samples = (spread * torch.randn(DRAWS, CASES, POINTS, 1)).transpose(0, 1)
    mean, weights = torch.full_like(truth, bias)[:, None], torch.ones_like(truth)
    return _inflation(lambda x: x, mean, samples - mean, truth, weights, torch.tensor([False]))[0]


@pytest.mark.parametrize("size", [0.5, 1.0, 3.0])
def test_the_factor_is_the_error_over_the_spread(size):
    assert factor(size, 1.0) == pytest.approx(size, rel=0.03)


def test_one_huge_error_does_not_widen_every_interval():
    sizes = torch.ones(CASES, 1, 1)
    sizes[0] = 100
    assert 1 <= factor(sizes, 1.0) < 1.3


def test_a_bias_that_the_draws_corrected_is_not_brought_back():
    errors, spreads = torch.full((2, POINTS, 1), 0.01)
    errors[0], spreads[0] = 1, 2
    assert factor(errors, spreads, bias=0.1) == 1


def test_a_rare_kind_of_case_gets_its_own_factor_and_a_strange_case_none():
    torch.manual_seed(0)
    signatures, rare = torch.randn(CASES, 3), torch.arange(CASES) % 10 == 0
    signatures[rare, 0] += 6
    log_ratios = torch.where(rare, 4.0, 1.0).log()[:, None] + 0.2 * torch.randn(CASES, 1)
    likeness, _ = CaseFactors.fit(signatures, log_ratios)
    usual = torch.randn(200, 3)
    usual, rarer = (likeness.factors(usual + torch.tensor([shift, 0, 0])).median() for shift in (0, 6))
    assert rarer / usual == pytest.approx(4, rel=0.15)
    assert likeness.factors(torch.tensor([[0.0, 50, 0]])) == 1


def test_chance_differences_between_cases_give_no_factors():
    torch.manual_seed(0)
    assert CaseFactors.fit(torch.randn(CASES, 3), torch.randn(CASES, 1)) is None
