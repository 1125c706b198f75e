import numpy as np
import pytest
from data.samples import box, couple, noise, save, values, waves

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field, File
from hsidsl.runtime.fields.divergence import diverged

X, LINE = waves(400, 16), box(16)


@pytest.mark.parametrize("size", [1e4, 1e6, 1e30, np.inf])
@pytest.mark.parametrize("case", [137, 399])
def test_a_diverged_case_is_left_out_and_named(tmp_path, case, size):
    y = 280 + X
    y[case, 3:6] = 1.5 * size, np.nan, -0.7 * size
    dataset = couple(save(tmp_path, x=X, y=y), LINE)
    assert f"left out as diverged: case {case} of `y` in" in dataset.split and not dataset.sides["x1"].gappy
    np.testing.assert_allclose(values(dataset, "x1")[..., 0], np.delete(y, case, 0), atol=1e-4)


def test_several_do_not_hide_each_other_and_counts_still_hold(tmp_path):
    y = X.copy()
    y[:200:10] *= np.logspace(4, 12, 20)[:, None]
    test = File(save(tmp_path, "test.npz", x=X[:15] + 1, y=y[1:16]))
    dataset = couple(save(tmp_path, x=X, y=y), LINE, split=(360, 40), test=test)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (340, 40, 14)
    assert "and 15 more" in dataset.split and abs(values(dataset, "x1")).max() < 10


def test_a_trajectory_goes_as_a_whole_and_a_lone_history_loses_the_frame(tmp_path):
    u, field = noise(20, 12, 16), Field("u", ("sample", "time", "x"))
    u[7] *= 4.0 ** np.arange(12)[:, None]
    dataset = couple(save(tmp_path, u=u), LINE, field, field, lag=1)
    assert "with its trajectory: case 7, time 11 of `u`" in dataset.split
    assert len(values(dataset, "x0")) == 19 * 11
    u = noise(1, 60, 16)
    u[0, 20] *= 1e6
    dataset = couple(save(tmp_path, u=u), LINE, field, field, lag=1)
    assert "time 20 of `u`" in dataset.split and len(values(dataset, "x0")) == 55


def test_rare_events_stay_and_one_that_diverged_among_them_goes(tmp_path):
    y = X * np.where(np.arange(400) % 20, 1e-7, 1)[:, None]
    y[40] *= 1e6
    dataset = couple(save(tmp_path, x=X, y=y), LINE)
    np.testing.assert_allclose(values(dataset, "x1")[..., 0], np.delete(y, 40, 0), atol=1e-5)


def test_infinities_in_many_cases_are_refused(tmp_path):
    with pytest.raises(UserError, match="`y` in .* has infinite values"):
        couple(save(tmp_path, x=X, y=np.where(X > 2, np.inf, X)), LINE)


LAWS = {
    "lognormal": lambda r, u: np.exp(2.5 * u),
    "a lognormal number": lambda r, u: np.exp(2.5 * u[:, :1]),
    "rain": lambda r, u: np.maximum(u - 1.5, 0) ** 3,
    "rare bursts": lambda r, u: u * np.where(r.random((len(u), 1)) < 0.005, 100, 1),
    "bursts out of nothing": lambda r, u: u * (r.random((len(u), 1)) < 0.02),
    "bursts out of a residue": lambda r, u: u * np.where(np.arange(len(u)) % 15, 1e-9, 1)[:, None],
    "a power law": lambda r, u: u * r.pareto(1.5, (len(u), 1)),
    "eight decades": lambda r, u: u * 10 ** r.uniform(-8, 0, (len(u), 1)),
    "a rare setting": lambda r, u: np.where(np.arange(len(u)) % 15, 1e-5 * (1 + (u[:, 0] > 0)), 1)[:, None],
}


@pytest.mark.parametrize("count", [60, 400])
@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_real_extremes_stay(law, count):
    random = np.random.default_rng(0)
    for seed in range(50):
        x = law(random, waves(count, 16, seed=seed) / np.sqrt(3))
        assert not diverged(x.min(1, keepdims=True), x.max(1, keepdims=True), x.shape[1] == 1).any()
