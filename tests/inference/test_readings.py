"""Conditions on trained bridges, against exact answers. test_bridges.py has two more, on its own models."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray
from exact_answers import trained
from harness import compiled
from reading_problems import LAWS, asked, points, reading
from runs import kinds

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.programs import commands

SIZE = 16
DISTANCE = abs(np.sin(np.pi * (np.arange(SIZE)[:, None] - np.arange(SIZE)) / SIZE))
COVARIANCE = (1 + DISTANCE / 0.3) * np.exp(-DISTANCE / 0.3)
SMALL = "network { width = 8, depth = 1 }\n"
LINE = f"space {{ D = torus({SIZE}) }}\n{SMALL}"
BRIDGE = LINE + 'coupling { x0 = field("a"), x1 = field("u") }\ntraining { steps = 100, batch = 64 }\n'
CONDITIONS = """
condition wells { Y = [x1[1], x1[6], x1[11]], noise = 0.05 }
condition survey { Y = x1, noise = 0.02 }
condition total { Y = mean(x1) }
condition halves { Y = blocks(x1, 8) }
condition balance { Y = mean(x1 - x0), given = 0 }
condition peak { Y = max(x1) }
"""


def fields(count, seed):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(SIZE), COVARIANCE, count)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """u is a plus a Gaussian field. It is trained with no condition, and then compiled with some."""
    folder, a = tmp_path_factory.mktemp("readings"), fields(4000, 0)
    trained(folder, BRIDGE, a=a, u=a + 0.4 * fields(4000, 1))
    spec = folder / "problem.hsi"
    spec.write_text(spec.read_text() + CONDITIONS)
    return folder


@pytest.fixture(scope="module")
def program(folder):
    return compiled(folder / "problem.hsi", folder / "asking")


@pytest.fixture(scope="module")
def bridge(program, folder):
    return program.load(folder / "run")


A = fields(3, 2)
U = A + 0.4 * fields(3, 3)


def assert_gaussian(found, case, rows, values, noise):
    prior = 0.16 * COVARIANCE
    gain = prior @ rows.T @ np.linalg.inv(rows @ prior @ rows.T + np.diag(np.square(noise)))
    mean, std = A[case] + gain @ (values - rows @ A[case]), np.diag(prior - gain @ rows @ prior) ** 0.5
    assert np.sqrt((((found.mean[case] - mean) / std) ** 2).mean()) < 0.2
    np.testing.assert_allclose(found.std[case], std, rtol=0.2)


def test_a_survey_is_read_where_it_is_not_nan_with_each_cases_noise(bridge):
    survey, noise = U.copy(), np.array([0.02, 0.2, 0.05])
    survey[0, 4:], survey[1, ::2], survey[2] = np.nan, np.nan, np.nan
    found = bridge.sample(A, draws=300, given={"survey": survey, "survey_noise": noise})
    for case, read in enumerate(~np.isnan(survey)):
        assert_gaussian(found, case, np.eye(SIZE)[read], U[case, read], noise[[case] * read.sum()])


def test_more_readings_than_a_matrix_is_made_for_give_the_same_law(bridge, monkeypatch):
    monkeypatch.setattr("hsidsl.runtime.inference.readings.linearisation.MOST_SHARED", 2)
    found = bridge.sample(A[:1], draws=300, given={"wells": U[:1, 1::5], "total": U[:1].mean(1)})
    rows = np.r_[np.eye(SIZE)[1::5], np.full((1, SIZE), 1 / SIZE)]
    assert_gaussian(found, 0, rows, rows @ U[0], [0.05, 0.05, 0.05, 0])


def test_constraints_hold_to_rounding_though_they_repeat_one_another(bridge):
    halves = U.reshape(3, 2, 8).mean(2).astype(np.float32)
    given = {"total": halves.mean(1), "halves": halves, "peak": U.max(1)}
    samples = bridge.sample(A, draws=8, given=given).samples
    assert abs(samples.reshape(3, 8, 2, 8).mean(3) - halves[:, None]).max() < 1e-6
    assert abs(samples.max(2) - U.max(1)[:, None]).max() < 1e-6


def test_a_condition_of_both_ends_holds_on_another_grid_and_needs_no_array(bridge):
    finer = np.fft.irfft(np.fft.rfft(A)[:, :8], 40) * 40 / SIZE
    for a in (A, finer, A[:, ::2]):
        found = bridge.sample(a, draws=8, given={"balance": None})
        assert abs(found.samples.mean(2) - a.mean(1)[:, None]).max() < 1e-6 and found.std.min() > 0.05


def test_draws_do_not_depend_on_how_the_cases_are_chunked(bridge, monkeypatch):
    given = {"wells": U[:, 1::5]}
    together = bridge.sample(A, draws=4, given=given).samples
    monkeypatch.setattr("hsidsl.runtime.inference.prediction.CHUNK_VALUES", 1)
    np.testing.assert_allclose(bridge.sample(A, draws=4, given=given).samples, together, atol=1e-3)
    assert abs(bridge.sample(A, draws=4, given=given, seed=1).samples - together).mean() > 0.05


def test_impossible_and_contradictory_readings_are_refused_by_name(bridge):
    wells, total, halves = U[:, 1::5].copy(), U.mean(1), U.reshape(3, 2, 8).mean(2)
    wells[0, 2], total[2] = 30, total[2] + 0.01
    found = bridge.sample(A, draws=4, given={"wells": wells, "total": total, "halves": halves})
    assert list(found.refused) == [0, 2] and np.isnan(found.samples[[0, 2]]).all()
    assert "`wells` all but impossible" in found.refused[0] and "`wells[2]` = 30" in found.refused[0]
    assert "`total` and `halves` contradict" in found.refused[2]
    assert abs(found.samples[1].mean(1) - total[1]).max() < 1e-6


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"well": 1}, "no condition `well`. It has wells, survey"),
        ({"wells": None}, "`wells` has no values"),
        ({"wells": U[:2, 1::5]}, r"has shape \(2, 3\), and needs \(3, 3\)"),
        ({"wells": U[0, 1::5]}, r"has shape \(3,\), and needs \(3, 3\)"),
        ({"total": [0, 0, np.inf]}, "infinite"),
        ({"total": [0, 0, 0], "total_noise": -1}, "`total_noise` must be finite and not negative"),
        ({"wells": U[:, 1::5], "wells_noise": [1, 2, 3]}, "for each case or for each of Y's numbers"),
        ({"total": ["a", "b", "c"]}, "`total`"),
        ({"total": 1j * U[:, 0]}, "complex"),
        ({"total": [1e30] * 3}, "all but impossible"),
        (U, "by their condition"),
    ],
)
def test_faulty_readings_get_a_message(bridge, given, message):
    with pytest.raises(UserError, match=message):
        bridge.sample(A, draws=2, given=given)


def test_the_command_takes_the_named_conditions_from_a_file(program, folder, bridge, capsys):
    np.savez(folder / "new.npz", a=A)
    np.savez(folder / "read.npz", wells=U[:, 1::5], wells_noise=0, total=U.mean(1))
    options = ["--run", folder / "run", "--input", folder / "new.npz", "--given", folder / "read.npz"]

    def run(*more):
        commands.sample(program, [str(option) for option in (*options, *more)])

    run("--condition", "wells", "--condition", "balance", "--output", folder / "out.nc")
    samples = xarray.load_dataset(folder / "out.nc").samples.values
    assert abs(samples[..., 1::5] - U[:, None, 1::5]).max() < 1e-6
    assert abs(samples.mean(2) - A.mean(1)[:, None]).max() < 1e-6
    assert "also holds `total`" in "".join(capsys.readouterr())
    with pytest.raises(SystemExit):
        run("--output", folder / "read.npz")
    assert "total" in np.load(folder / "read.npz")


def test_draws_given_readings_keep_what_the_data_conserves(tmp_path):
    a, change = fields(400, 0), fields(400, 1)
    spec = BRIDGE.replace("100", "20") + "condition well { Y = x1[3] }\ncondition total { Y = mean(x1) }"
    bridge = trained(tmp_path, spec, a=a, u=a + 0.4 * (change - change.mean(1, keepdims=True)))()
    total = A.mean(1) + np.array([0, np.nan, 0.1])
    found = bridge.sample(A, draws=4, given={"well": A[:, 3] + 0.3, "total": total})
    assert abs(found.samples[:2].mean(2) - A[:2].mean(1)[:, None]).max() < 2e-6
    assert abs(found.samples[:2, :, 3] - A[:2, 3, None] - 0.3).max() < 1e-6
    assert list(found.refused) == [2] and "`total`" in found.refused[2]


@pytest.mark.parametrize(
    ("law", "question", "steps", "distance"),
    [
        ("lognormal", "5 exact values, exact block mean", 30, 0.25),
        ("rain", "exact total", 100, 0.3),
        ("two values", "exact total", 100, 0.3),
        ("clusters", "exact sum, 1 reading", 500, 0.4),
    ],
)
def test_laws_far_from_gaussian_have_their_posteriors(tmp_path, law, question, steps, distance):
    law, conditions = LAWS[law], LAWS[law].questions[question]
    spec = f"{law.spec}\ntraining {{ steps = {steps} }}\n" + SMALL * bool(law.space)
    bridge = trained(tmp_path, spec, u=law.pairs(4000, 0)[1].numpy())()
    bridge.questions = replace(bridge.questions, conditions=conditions)
    x0, given = asked(law, conditions, 1, 0)
    draws, exact = (
        torch.tensor(bridge.sample(draws=100, given=given).samples[0]),
        law.posterior(x0[0], conditions, given, 600),
    )
    levels = torch.linspace(0.05, 0.95, 19)
    assert (
        draws.quantile(levels, 0) - exact.float().quantile(levels, 0)
    ).abs().mean() < distance * exact.var(0).mean() ** 0.5
    for name, condition in conditions.items():
        if not condition.noise:
            np.testing.assert_allclose(
                condition.observe(None, draws),
                given[name].expand(100, *given[name].shape[1:]),
                rtol=2e-6,
                atol=2e-6,
            )


def test_an_angle_is_read_the_short_way_round_and_two_values_stay_two(tmp_path):
    spec = (
        LINE
        + """
        angle = field("angle", period = 360)
        k = field("k", values = [3, 12])
        coupling { x0 = gaussian, x1 = [angle, k] }
        condition vane { Y = angle[3], noise = 2 }
        condition cores { Y = at(k, [0.1, 0.53]) }
        training { steps = 60 }"""
    )
    bridge = trained(
        tmp_path, spec, angle=40 * fields(2000, 4) % 360, k=7.5 + 4.5 * np.sign(fields(2000, 5))
    )()
    given = {"vane": [359.5, 20], "cores": [[3 + 9 * 0.6, 12], [3, 7]]}
    found = bridge.sample(draws=40, given=given)
    angle, k = np.moveaxis(found.samples[0], -1, 0)
    turned = (angle[:, 3] - 359.5 + 180) % 360 - 180
    assert abs(turned.mean()) < 1 and turned.std() == pytest.approx(2, rel=0.3)
    assert set(k.round(4).flat) == {3, 12} and (k[:, [1, 2, 8, 9]].round(4) == [3, 12, 12, 12]).all()
    assert (
        "no draw can meet the readings of `cores`, of which the worst is `cores[1]` = 7" in found.refused[1]
    )


STORED = (
    "line",
    "gaussian",
    "kriged",
    "masked",
    "two_valued",
    "inverse",
    "vector",
    "velocity_denoiser",
    "marginal",
)


@pytest.mark.parametrize("name", [name for name in STORED if isinstance(kinds.KINDS[name], kinds.Bridge)])
def test_a_stored_run_takes_conditions(name, tmp_path):
    kind, stored = kinds.KINDS[name], kinds.STORED / "format-2"
    run, direction = shutil.copytree(stored / name, tmp_path / "run"), kind.names[-1]
    bridge = kinds.compiled(kind, tmp_path, kind.steps, stored).load(run, direction, device="cpu")
    inputs = kind.inputs(direction) and {key: x[:2] for key, x in kind.inputs(direction).items()}
    plain = bridge.sample(inputs, draws=1).samples[:, 0].reshape(2 if inputs else 1, -1)
    known = np.flatnonzero(~np.isnan(plain[0])).tolist()
    conditions = {"well": points(known[-1:]), "sum": reading(lambda u: u[:, known[:4]].sum(1))}
    if direction == "inverse":
        conditions = {
            n: replace(c, observe=lambda x0, x1, c=c: c.observe(x1, x0)) for n, c in conditions.items()
        }
    bridge.questions = replace(bridge.questions, conditions=conditions)
    given = {"well": plain[:, known[-1]], "sum": plain[:, known[:4]].sum(1)}
    if name == "marginal":
        with pytest.raises(UserError, match="a marginal bridge"):
            bridge.sample(inputs, given=given)
        return
    samples = bridge.sample(inputs, draws=4, given=given).samples.reshape(len(plain), 4, -1)
    assert abs(samples[..., known[-1]] - given["well"][:, None]).max() < 1e-5
    assert abs(samples[..., known[:4]].sum(2) - given["sum"][:, None]).max() < 1e-5
