import pytest
import torch
from scipy import stats

from hsidsl.runtime import randomness
from hsidsl.runtime.randomness import Rows, members


def rows(cases, draws, seed=0):
    return Rows(("sample", seed), members(cases, draws).flatten(0, 1))


def test_the_hash_is_splitmix64():
    found = randomness._scrambled(1234567 + torch.arange(1, 4) * randomness.INCREMENT)
    assert [x % 2**64 for x in found.tolist()] == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]


def test_a_row_depends_on_its_own_numbers_alone():
    many, few = rows(range(5), 7), rows(range(3, 4), 2)
    for shape in ((3, 5), (), (1,), (40,)):
        assert torch.equal(many.normal(*shape)[21:23], few.normal(*shape))
    assert not torch.equal(rows(range(1), 1).normal(4), rows(range(1), 1, seed=1).normal(4))


def test_values_are_normal_and_independent_along_every_axis():
    random = rows(range(40), 40)
    x = torch.stack([random.normal(7) for _ in range(20)]).view(20, 40, 40, 7).double()
    assert stats.kstest(x.flatten(), "norm").pvalue > 0.01
    assert float(x.pow(4).mean()) == pytest.approx(3, abs=0.07)
    assert stats.kstest(random.uniform(50).flatten(), "uniform").pvalue > 0.01
    for other in (
        *(x.roll(1, axis) for axis in range(4)),
        x.roll(1, 0).roll(-6, 3),
        x.roll(1, 1).roll(-1, 2),
    ):
        assert abs((x * other).mean()) < 0.01 and abs(((x**2 - 1) * (other**2 - 1)).mean()) < 0.02
