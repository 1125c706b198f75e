"""Rollouts: their forcing, and how they reach the output."""

import itertools
import tracemalloc

import numpy as np
import pytest
import rollout_problems
import torch
import xarray
from exact_answers import trained

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.prediction import Predictor
from hsidsl.runtime.inference.rollouts import Rollout
from hsidsl.runtime.io import scratch
from hsidsl.runtime.randomness import Draws

FORCED = """space { D = torus(8) }
    coupling { x1 = field("u", axes = [SAMPLE time, x]), lag = LAG }
    coupling { x0 = [
        field("u", axes = [SAMPLE time, x]),
        field("f", axes = [SAMPLE time]),
        field("depth", axes = [SAMPLE time, x])
    ] }
    network { width = 8 }
    training { steps = 30 }"""


def forced(cases, frames, lag=1, seed=0):
    """u(t + lag) = u(t)/2 + f(t), and a depth that has times but never changes."""
    random = np.random.default_rng(seed)
    u, f = random.uniform(-1, 1, (cases, frames, 8)), random.uniform(-1, 1, (cases, frames))
    for t in range(lag, frames):
        u[:, t] = u[:, t - lag] / 2 + f[:, t - lag, None] + 0.01 * random.uniform(-1, 1, (cases, 8))
    return {"u": u, "f": f, "depth": np.broadcast_to(np.arange(8.0), u.shape)}


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    spec = FORCED.replace("SAMPLE", "sample,").replace("LAG", "1")
    return trained(tmp_path_factory.mktemp("pushed"), spec, **forced(200, 6))()


def test_each_step_takes_its_own_forcing(pushed):
    new = forced(5, 7, seed=1)
    whole = pushed.sample(new, draws=2, rollout=6)
    assert abs(whole.mean - new["u"][:, 1:]).max() < 0.1
    least = {"u": new["u"][:, 0], "f": new["f"][:, :6], "depth": new["depth"][:, 0]}
    assert np.array_equal(pushed.sample(least, draws=2, rollout=6).samples, whole.samples)


def test_a_forcing_that_runs_out_or_goes_wild_is_named(pushed):
    new = forced(5, 4, seed=1)
    with pytest.raises(UserError, match="`f`.* runs out for case 0 after 4 of the 6 steps"):
        pushed.sample(new, rollout=6)
    new["f"][1, 2], new["f"][3, 3] = 1e3, np.nan
    refused = pushed.sample(new, draws=1, rollout=4).refused
    assert list(refused) == [1, 3] and "at step 3 of case 1" in refused[1] and "after 3 of" in refused[3]


def test_one_history_is_forced_by_position_or_by_time(tmp_path):
    spec = FORCED.replace("SAMPLE", "").replace("LAG", "2")
    bridge = trained(tmp_path, spec, **{key: x[0] for key, x in forced(1, 900, lag=2).items()})()
    new = {key: x[0, 10:] for key, x in forced(1, 22, lag=2, seed=1).items()}
    found = bridge.sample(new, draws=1, rollout=3)
    assert list(found.refused) == [8, 9, 10, 11] and abs(found.mean[:6, 2] - new["u"][6:]).max() < 0.1
    now = {"u": new["u"][3], "f": new["f"][3:], "depth": new["depth"][0]}
    assert abs(bridge.sample(now, draws=1, rollout=4).mean[0] - new["u"][5::2]).max() < 0.1

    times = {"time": xarray.date_range("2020-01-01", periods=12)}
    u, f = xarray.DataArray(new["u"], times, ("time", "x")), xarray.DataArray(new["f"], times, "time")
    dated = bridge.sample(now | {"u": u[3:5], "f": f}, draws=1, rollout=3)
    assert abs(dated.mean[:, 2] - new["u"][9:11]).max() < 0.1


def test_with_no_lag_a_forcing_is_not_frozen_unawares(tmp_path):
    u, f = 'field("u", axes = [sample, time, x], time', 'field("f", axes = [sample, time], time = 0)'
    spec = f"space {{ D = torus(8) }}\ncoupling {{ x0 = [{u} = 0), {f}], x1 = {u} = 1) }}"
    bridge, new = trained(tmp_path, spec + "\ntraining { steps = 1 }", **forced(40, 3))(), forced(2, 3)
    with pytest.raises(UserError, match="`f`.* changes in time.* `lag`"):
        bridge.sample(new, draws=1, rollout=2)
    assert bridge.sample(new | {"f": new["f"][:, 0]}, draws=1, rollout=2).mean.shape == (2, 2, 8)


def test_taking_the_steps_by_hand_gives_the_same_members(pushed):
    given = pushed.source.standardise(torch.tensor(np.stack([np.zeros(8), np.zeros(8), np.arange(8)], -1)))
    whole, by_hand = (Rollout(pushed, given[None], pushed.grid, 3) for _ in range(2))
    for found in itertools.islice(whole, 3):
        by_hand.feed(samples := by_hand.draw().samples)
        assert torch.allclose(samples, found.samples, atol=1e-3)


def test_a_long_rollout_is_written_without_being_held(pushed, tmp_path, monkeypatch):
    new = forced(2, 12, seed=1)
    held = pushed.sample(new, draws=256, rollout=12)
    monkeypatch.setattr(scratch, "LARGE", 2**10)
    predictor = Predictor(pushed, new, 256, None, 0, 12)
    tracemalloc.start()
    (chunk,) = predictor.chunks(range(2))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < held.samples.nbytes / 2 and np.array_equal(chunk["samples"], held.samples)


@pytest.mark.parametrize("size", [(12,), (6, 8)])
def test_a_slid_turned_or_negated_row_comes_back_in_place(tmp_path, size):
    u = np.random.default_rng(0).standard_normal((12, 3, *size))
    axes, sizes = ", ".join("xy"[: len(size)]), ", ".join(map(str, size))
    spec = f"""space {{ D = torus({sizes}) }}
        coupling {{ x0 = field("u", axes = [sample, time, {axes}]), x1 = x0, lag = 1 }}
        training {{ steps = 1 }}"""
    regression = trained(tmp_path, spec, u=u)().model.regression
    symmetries, features = regression.orientations, regression.features
    which = symmetries.with_slides(
        torch.arange(symmetries.count).repeat(4), Draws([(0,)], 4 * symmetries.count)
    )
    shown = features(torch.randn(len(which), *size, 1))[0]
    inputs, value = torch.cat([shown, shown[..., :1]], -1), len(size) * features.sloped + 1
    back = symmetries.through(lambda x: x[..., value, None], inputs, which)
    assert torch.equal(back[..., 0], shown[..., value]) and (which >= symmetries.count).any()


def test_a_chaotic_rollout_keeps_its_spectrum_and_an_honest_spread(tmp_path):
    """Its modes span five decades, and a network's own errors used to swamp the faint ones in a few steps."""
    u = rollout_problems.kuramoto_sivashinsky(36, 70, seed=0)
    bridge = trained(tmp_path, rollout_problems.spec_for(u, "steps = 500, batch = 16"), u=u[:24])()
    found = bridge.sample(u[24:, 0], draws=6, rollout=69)
    figures = rollout_problems.figures(found.samples, u[24:, 1:], leads=(1, 10))
    assert figures["error"][10] < 0.08 and all(0.6 < ratio < 1.6 for ratio in figures["spread"].values())
    assert 0.9 < figures["roughness"] < 1.1 and abs(np.log10(figures["spectrum"])).max() < 0.5
    assert abs(found.samples.mean(-1)).max() < 1e-5
