"""Routes, events, time series, inertia and parameters, against exact answers and with short budgets."""

import json
import math

import numpy as np
import pytest
import torch
from processes.running import compiled, trained, weighted_mean
from rare_problems import OSCILLATOR, PROBLEMS, SWING, THRICE, linear_chain, read_linear
from scipy import stats

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.paths import TrainedCondition
from hsidsl.runtime.processes import conditioning
from hsidsl.runtime.programs import commands
from hsidsl.runtime.randomness import generator

BROWNIAN = "process { dX = dB, X0 = 0, steps = 20 }\n"
WIDE = f"process {{ dX = dB, X0 = {[0] * 17}, steps = 20 }}\n"  # too many coordinates to be made linear


def guide_alone(spec, folder):
    program = compiled(spec, folder)
    (task,) = program.tasks(program.names, torch.device("cpu"))
    return TrainedCondition(task, task.build().statistics, None)


def assert_near(sample, exact, most):
    """The error bar must be both honest and small."""
    assert abs(sample.log_density - exact) <= 3.5 * sample.standard_error + 1e-5 < 3.5 * most


def test_both_routes_round_a_ring_are_drawn_in_their_shares(tmp_path):
    problem = PROBLEMS["ring"]
    model = trained(compiled(problem.spec, tmp_path, "training.steps = 930"), tmp_path / "run")
    sample, (exact, share) = model.sample(draws=8000), problem.exact()
    below = torch.from_numpy(problem.feature(sample.paths.numpy()))
    assert_near(sample, exact, 0.04)
    assert weighted_mean(below, sample.log_weights)[0] == pytest.approx(share, abs=0.05)
    assert below.double().mean() == pytest.approx(share, abs=0.15)
    assert sample.shares[0][:2].tolist() == pytest.approx([share, 1 - share], abs=0.05)


@pytest.mark.parametrize("name", ["sin(3X)", "sin(8X) near its peak"])
def test_every_root_has_its_share(name, tmp_path):
    problem = PROBLEMS[name]
    sample, (exact, share) = guide_alone(problem.spec, tmp_path).sample(draws=4000), problem.exact()
    assert_near(sample, exact, 0.03)
    far = torch.from_numpy(problem.feature(sample.paths.numpy()))
    assert weighted_mean(far, sample.log_weights)[0] == pytest.approx(share, abs=0.03)


def test_every_root_on_the_sphere_has_its_share(tmp_path):
    spec = """
        process { dX = [0.3, 0.1, 0]*dt + 0.8*dB, X0 = [0, 0, 1], manifold = sphere, steps = 12 }
        condition { Y = abs(X(T)[0]*X(T)[1]), above = 0.47 }
    """
    model = trained(compiled(spec, tmp_path, "training.steps = 150"), tmp_path / "run")
    sample, noises = model.sample(draws=4000), torch.randn(12, 200_000, 3, generator=generator("sphere"))
    x, y, _ = model.chain.simulate(noises.double())[-1].T
    met = (x * y).abs() > 0.47
    exact = (2 * (x > 0) + (y > 0))[met].bincount().sort(descending=True).values / met.sum()
    assert sample.quality.density == pytest.approx(float(met.double().mean()), rel=0.08)
    assert sample.shares[0][:4].tolist() == pytest.approx(exact.tolist(), abs=0.04)


def test_the_search_for_large_states_finds_both_routes_and_demands_both(tmp_path, monkeypatch):
    monkeypatch.setattr(conditioning, "MOST_LINEARISED", 0)
    problem = PROBLEMS["ring"]
    model = guide_alone(problem.spec.replace("0.4*dB", "(0.4 + X[0]/1e6)*dB"), tmp_path)
    query = model.query(model.value(None))
    likely = query.routes.states[:, query.routes.evidence[:, 0] > -3, 0].transpose(0, 1)
    assert set(problem.feature(likely.numpy())) == {False, True}
    with pytest.raises(UserError, match="has not learned a route"):
        model.sample()


def test_error_bars_cover_the_truth_as_often_as_they_claim(tmp_path):
    model = guide_alone(BROWNIAN + "condition { Y = sin(3*X(T)), given = 0.5 }", tmp_path)
    roots = (np.array([1, 5])[:, None] / 6 + 2 * np.arange(-5, 6)) * np.pi / 3
    exact = math.log(stats.norm.pdf(roots).sum() / (3 * 0.75**0.5))
    samples = [model.sample(draws=400, seed=seed) for seed in range(40)]
    errors = np.array([abs(each.log_density - exact) / each.standard_error for each in samples])
    assert (errors < 2).mean() >= 0.875 and 0.5 <= (errors < 1).mean() <= 0.9


def test_steps_that_are_left_out_give_the_equations_density_inside_its_domain(tmp_path):
    problem = PROBLEMS["square root"]
    sample = trained(compiled(problem.spec, tmp_path, "training.steps = 210"), tmp_path / "run").sample(
        draws=4000
    )
    assert sample.quality.density == pytest.approx(1.890, rel=0.05)
    assert sample.paths.min() >= 0 and sample.quality.lost < 0.01


def test_the_steps_own_error_is_reported_and_then_removed(tmp_path):
    spec = "process { dX = -4*X*dt + dB, X0 = 0 }\ncondition { given = 1.5 }"
    exact = stats.norm.logpdf(1.5, 0, math.sqrt(-math.expm1(-8) / 8))
    model = guide_alone(spec.replace("0 }", "0, steps = 50 }"), tmp_path / "coarse")
    coarse = model.sample(draws=10)
    assert coarse.step_error.estimate == pytest.approx(coarse.log_density - exact, rel=0.05)
    assert "Raise `steps`" in model.cautions(coarse)[0]
    fine = guide_alone(spec, tmp_path / "fine").sample(draws=10)
    assert abs(fine.log_density - exact) < 0.03 < 0.3 < abs(coarse.log_density - exact)


def test_a_stiff_drift_and_odd_times_get_the_steps_that_they_need(tmp_path):
    spec = "process { dX = -250*X*dt + dB, X0 = 0 }\ncondition { Y = X(T/3), given = 0 }"
    assert guide_alone(spec, tmp_path).chain.steps == 408


@pytest.mark.parametrize(
    ("condition", "places", "values", "noise"),
    [
        ("Y = [X(0.5)[0], X(1.2)[0], X(T)[0]]", [48, 118, 198], THRICE, 0.1),
        ("Y = [X(0.5)[0], X(1.2)[0], X(T)[0]]", [48, 118, 198], THRICE, 0),
        ("Y = [X(1), X(0.5)[1]]", [98, 99, 49], THRICE, 0),
        ("Y = [X(T)[0] + X(T)[1], X(T)[1]]", [198, 199], [1, 2], 0),
    ],
    ids=["noisy", "exact", "of two shapes, before the end", "sharing one noise"],
)
def test_an_oscillator_is_smoothed_exactly(condition, places, values, noise, tmp_path):
    model = guide_alone(f"{OSCILLATOR}\ncondition {{ {condition}, noise = {noise} }}", tmp_path)
    sample = model.sample([3, 2] if len(values) == 2 else values, draws=2000)
    exact, mean, deviation = read_linear(linear_chain(*SWING), places, np.array(values), noise)
    paths = sample.paths[:, 1:].flatten(1).double().numpy()
    assert sample.log_density == pytest.approx(exact, abs=1e-3) and sample.quality.ess > 0.99
    assert (abs(paths.mean(0) - mean) <= 0.1 * deviation + 1e-5).all()
    np.testing.assert_allclose(paths.std(0), deviation, rtol=0.1, atol=1e-5)


@pytest.mark.parametrize("name", ["20 readings", "inertia"])
def test_a_nonlinear_process_learns_its_exact_density(name, tmp_path):
    problem = PROBLEMS[name]
    model = trained(compiled(problem.spec, tmp_path, "training.steps = 240"), tmp_path / "run")
    assert_near(model.sample(draws=4000), problem.exact()[0], 0.05)


def test_an_event_far_in_the_tail_needs_no_training(tmp_path):
    sample = guide_alone(PROBLEMS["above at T"].spec, tmp_path).sample(draws=2000)
    _, covariance = linear_chain([[0.98]], [[0.02**0.5]], [0], 100)
    assert_near(sample, stats.norm.logsf(3.5, 0, covariance[-1, -1] ** 0.5), 0.01)
    assert sample.paths[:, -1].min() >= 3.5 and sample.quality.ess > 0.9


@pytest.mark.parametrize(
    ("spec", "chance"),
    [
        (BROWNIAN + "condition { below = -3 }", stats.norm.cdf(-3)),
        (
            BROWNIAN + "condition { Y = X(0.5), above = 2, below = 2.01 }",
            stats.norm.sf([2, 2.01], 0, 0.5**0.5) @ [1, -1],
        ),
        (BROWNIAN + "condition { Y = abs(X(T)), above = 4 }", 2 * stats.norm.sf(4)),
        (BROWNIAN + "condition { Y = max(X(T), 0), below = 0.5 }", stats.norm.cdf(0.5)),
        (BROWNIAN + "condition { Y = [X(0.5), -X(T)], above = 0 }", 1 / 8),
        # Sparre Andersen's theorem, for any symmetric walk.
        (BROWNIAN + "condition { Y = X(t), above = 1e-9 }", 1 - math.comb(40, 20) / 4**20),
        (WIDE + "condition { Y = X(T)[0:2], above = [3, 2] }", stats.norm.sf([3, 2]).prod()),
        (WIDE + "condition { Y = X(t)[0], above = 1e-9 }", 1 - math.comb(40, 20) / 4**20),
        (
            WIDE + "condition { Y = [X(0.5)[0], X(T)[0]], given = [1, -1] }",
            stats.norm.pdf([1, 2], 0, 0.5**0.5).prod(),
        ),
    ],
)
def test_each_kind_of_event_has_its_exact_chance(spec, chance, tmp_path):
    assert_near(guide_alone(spec, tmp_path).sample(draws=3000), math.log(chance), 0.06)


def test_an_event_at_any_time_lets_the_path_go_on_freely(tmp_path):
    problem = PROBLEMS["above at any time"]
    sample = trained(compiled(problem.spec, tmp_path, "training.steps = 210"), tmp_path / "run").sample(
        draws=4000
    )
    assert_near(sample, problem.exact()[0], 0.025)
    assert (sample.paths.amax(1) >= 3.5).all() and (sample.paths[:, -1] < 3.5).double().mean() > 0.5


def test_one_training_gives_the_likelihood_of_two_parameters(tmp_path, capsys):
    spec = f"""
        a = parameter(0.5, 2)
        σ = parameter(0.5, 1)
        process {{ dX = -a*X*dt + σ*dB, X0 = 1, steps = 20 }}
        condition {{ Y = [X(0.25), X(0.6), X(T)], noise = 0.1, given = {THRICE} }}
        training {{ steps = 2 }}
    """
    program, run = compiled(spec, tmp_path), ["--run", str(tmp_path / "run")]
    commands.train(program, run)
    options = [*run, "--output", str(tmp_path / "a.npz"), "--draws", "5"]
    commands.sample(program, [*options, "--parameter", "a=0.5:2:4", "--parameter", "σ=0.7"])
    found = np.load(tmp_path / "a.npz")
    assert found["parameter_a"].tolist() == [0.5, 1, 1.5, 2] and found["paths"].shape == (4, 5, 21)
    chains = [linear_chain([[1 - a / 20]], [[0.7 / 20**0.5]], [1], 20) for a in found["parameter_a"]]
    exact = [read_linear(chain, [4, 11, 19], np.array(THRICE), 0.1)[0] for chain in chains]
    np.testing.assert_allclose(found["log_density"], exact, atol=1e-3)

    for words, message in [
        (["a=1"], "--parameter σ=0.75"),
        (["a=3", "σ=1"], "from 0.5 to 2, and not 3"),
        (["a=nan", "σ=1"], "and not nan"),
        (["a=1,5", "σ=1"], "cannot read `a=1,5`"),
        (["a=1", "a=2"], "twice"),
        (["b=1"], "no parameter `b`"),
    ]:
        with pytest.raises(SystemExit):
            commands.sample(program, [*options, "--parameter", *words])
        assert message in capsys.readouterr().err
    commands.evaluate(program, [*run, "--draws", "20"])
    assert "The log density against σ" in (tmp_path / "run/report.html").read_text("utf-8")
    with pytest.raises(UserError, match="parameters.a"):
        compiled(spec, tmp_path / "wider", "a = parameter(0.5, 3)").load(tmp_path / "run")


def test_both_commands_give_an_events_probability_and_routes(tmp_path, capsys):
    program = compiled(
        BROWNIAN + "condition { Y = abs(X(T) - 0.1), above = 3 }\ntraining { steps = 2 }", tmp_path
    )
    run, sides = ["--run", str(tmp_path / "run")], stats.norm.sf([2.9, 3.1])
    commands.train_and_evaluate(program, [*run, "--draws", "2000"])
    commands.sample(program, [*run, "--draws", "2000", "--output", str(tmp_path / "a.npz")])
    found = np.load(tmp_path / "a.npz")
    scored = json.loads((tmp_path / "run/metrics.json").read_text("utf-8"))["conditions"]["condition"]
    assert found["log_probability"][0] == scored["log_probability"]
    assert scored["log_probability"] == pytest.approx(
        math.log(sides.sum()), abs=3 * found["standard_error"][0]
    )
    assert [route["share"] for route in scored["routes"]] == pytest.approx(sides / sides.sum(), abs=0.04)
    assert ((found["paths"][:, -1] > 0) == found["route"]).all()
    with pytest.raises(SystemExit):
        commands.sample(program, [*run, "--given", "1", "--output", str(tmp_path / "a.npz")])
    assert "is an event" in capsys.readouterr().err
