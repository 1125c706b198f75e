"""Trained models against exact answers, on unweighted paths and with short budgets."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conditioning import mixture_errors
from processes.running import compiled, linear_bridge, linear_chain, trained, weighted_mean

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.exact import Marginals
from hsidsl.runtime.evaluation.processes import measure
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.programs import commands
from hsidsl.runtime.training import Training

SPECS = Path(__file__).parents[2] / "specs"


def figures(model, given=None, draws=8000):
    return measure(model, model.value(given), model.sample(given, draws), Pilot(model.chain).states)[0]


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("double_well", ["training.steps = 900"]),
        ("double_well_2d", ["training.steps = 900"]),
        (
            "double_well",
            [
                "V(x) = 3*(x^2 - 1)^2 - x",
                "process.dX = -∇V(X)*dt + (1 + 0.3*sin(X))*dB",
                "process.steps = 100",
                "training.steps = 900",
            ],
        ),
    ],
    ids=["1D", "2D", "tilted, with a varying σ"],
)
def test_wells_match_their_exact_bridges(spec, settings, tmp_path):
    found = figures(trained(compiled(SPECS / f"{spec}.hsi", tmp_path, *settings), tmp_path / "run"))
    assert found["mvw2"] <= 0.03 and found["ess"] >= 0.8
    assert found["density"] == pytest.approx(found["exact_density"], rel=0.03)


def test_one_training_serves_common_and_rare_values_and_refuses_absurd_ones(tmp_path):
    spec = "process { dX = 8*(X - X^3)*dt + dB, X0 = 1, steps = 50 }\ncondition { }"
    model = trained(compiled(spec, tmp_path, "training.steps = 1800"), tmp_path / "run")
    for given in (1.0, -1.0, 1.6):
        found = figures(model, given)
        assert found["mvw2"] <= 0.03 and found["ess"] >= 0.7
        assert found["density"] == pytest.approx(found["exact_density"], rel=0.03)
    with pytest.raises(UserError, match="does not cover Y = -9"):
        model.sample(-9.0)


@pytest.mark.parametrize("weight", ["average", "reparametrisation"])
def test_algorithm_1_learns_a_bridge_with_no_guide(weight, tmp_path):
    spec = f"""
        process {{ dX = -X*dt + dB, X0 = 0, steps = 40 }}
        condition {{ given = 0.8, method = reference, weight = {weight} }}
        training {{ steps = 240 }}
    """
    found = figures(trained(compiled(spec, tmp_path), tmp_path / "run"), draws=4000)
    assert found["mvw2"] < 0.04
    assert found["dist"] == pytest.approx(math.sqrt(2 / math.pi / 40), rel=0.1)  # the last step's own noise


def test_the_stochastic_heat_equation_matches_its_closed_form_in_every_mode(tmp_path):
    spec = """
        space { D = torus(12) }
        covariance { C = 20*(40 - Δ)^(-1) }
        process { dX = (0.01*Δ(X) - 2*X)*dt + dB, X0 = cos(2*pi*x), steps = 40 }
        condition { given = sin(4*pi*x)/2 }
        training { steps = 2 }
    """
    model = trained(compiled(spec, tmp_path), tmp_path / "run")
    x, orders = torch.arange(12).double() / 12, torch.arange(12).double()
    waves = (2 * math.pi * orders[:, None] * x).cos() + (2 * math.pi * orders[:, None] * x).sin()
    squares = (2 * math.pi * torch.minimum(orders, 12 - orders)) ** 2
    ends = (waves @ field / 12 for field in ((2 * math.pi * x).cos(), (4 * math.pi * x).sin() / 2))
    modes = [
        linear_bridge(0.01 * square + 2, 20 / (40 + square), 40, start, end)
        for square, start, end in zip(squares.tolist(), *(each.tolist() for each in ends), strict=True)
    ]
    means, variances = (torch.stack([mode[i] for mode in modes], 1) for i in (0, 1))
    exact = Marginals(means, variances.sqrt())
    density = math.prod(mode[2] for mode in modes) / 12**6  # the change from modes to points

    def error(sample):
        return exact.errors(Marginals.of(sample.paths.double() @ waves.T / 12))["mvw2"]

    sample = model.sample(draws=4000)
    assert error(sample) < 0.02
    assert math.exp(sample.quality.log_density) == pytest.approx(density, rel=0.03)


def test_a_bridge_on_the_sphere_matches_the_heat_kernel_at_half_time(tmp_path):
    settings = ["process.steps = 40", "training.steps = 240"]
    sample = trained(compiled(SPECS / "sphere.hsi", tmp_path, *settings), tmp_path / "run").sample(draws=8000)
    heights, turns = torch.meshgrid(
        (torch.arange(200) + 0.5) / 100 - 1, torch.arange(100) * math.pi / 50, indexing="ij"
    )
    radii = (1 - heights**2).sqrt()
    points = torch.stack([radii * turns.cos(), radii * turns.sin(), heights], 2).flatten(0, 1)

    def kernel(centre):
        degrees = torch.arange(15.0)
        waves = torch.special.legendre_polynomial_p((points @ torch.tensor(centre))[:, None], degrees)
        return waves @ ((2 * degrees + 1) * (-degrees * (degrees + 1) / 4).exp())

    law = kernel([0.0, 0.0, 1.0]) * kernel([0.6, 0.0, -0.8])
    exact = law @ torch.cat([points, points**2], 1) / law.sum()
    middle = sample.paths[:, 20]
    assert (torch.cat([middle, middle**2], 1).mean(0) - exact).abs().max() < 0.03
    assert sample.quality.ess > 0.8


def test_a_quarter_of_an_image_gives_a_gaussian_mixtures_posterior():
    """The prior's probabilities are 1/3 off. A short training leaves strays, which the weights remove."""
    errors = mixture_errors(Training(steps=120))
    assert errors["unweighted"][0] < 0.15
    assert errors["weighted"] == pytest.approx([0, 0, 0], abs=0.08)


def test_a_frozen_bridge_is_conditioned_in_physical_units(tmp_path):
    """Each field is a level of deviation 3, plus noise of deviation 2 at each point, about 100."""
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "data.npz", u=100 + 3 * rng.normal(size=(4000, 1)) + 2 * rng.normal(size=(4000, 4)))
    prior = """
        space { D = torus(4) }
        coupling { data = file("../data.npz"), x0 = gaussian, x1 = field("u") }
        network { type = mlp, width = 16 }
    """
    spec = """
        space { D = torus(4) }
        process { bridge = "../prior", run = "../prior/run", steps = 30 }
        condition { Y = X(T)[0] }
        training { steps = 30 }
    """
    arguments = ["--run", str(tmp_path / "prior/run")]
    commands.train(compiled(prior, tmp_path / "prior", "training.steps = 20"), arguments)
    program = compiled(spec, tmp_path / "conditioned")
    sample = trained(program, tmp_path / "run").sample(106.0, draws=2000)
    mean, _ = weighted_mean(sample.paths[:, -1], sample.log_weights)
    assert mean[0] == pytest.approx(106) and mean[1:].tolist() == pytest.approx(
        [100 + 6 * 9 / 13] * 3, abs=0.5
    )

    shutil.rmtree(tmp_path / "prior/run")
    commands.train(compiled(prior, tmp_path / "prior", "training.steps = 10"), arguments)
    with pytest.raises(UserError, match="process.bridge"):
        program.load(tmp_path / "run")


def test_a_frozen_bridge_keeps_its_datas_zeros(tmp_path):
    rain = np.random.default_rng(0).normal(size=(400, 4)).clip(0)
    np.savez(tmp_path / "data.npz", u=rain)
    prior = """
        space { D = torus(4) }
        coupling { data = file("../data.npz"), x0 = gaussian, x1 = field("u") }
        network { type = mlp, width = 16 }
        training { steps = 2 }
    """
    spec = """
        space { D = torus(4) }
        process { bridge = "../prior", run = "../prior/run", steps = 20 }
        condition { Y = X(T)[0], noise = 0.2, given = 1 }
        training { steps = 2 }
    """
    commands.train(compiled(prior, tmp_path / "prior"), ["--run", str(tmp_path / "prior/run")])
    model = trained(compiled(spec, tmp_path / "conditioned"), tmp_path / "run")
    sample, free = model.sample(draws=2000), model.chain.physical(Pilot(model.chain, 8000).states[-1])[:, 0]
    assert sample.paths.min() == 0 and (sample.paths[:, -1, 1:] == 0).double().mean() > 0.3
    exact = torch.distributions.Normal(free, 0.2).log_prob(torch.ones(())).exp().mean()
    assert sample.quality.density == pytest.approx(float(exact), rel=0.12)
    assert sample.quality.ess > 0.7


def test_the_learned_score_is_geometric_brownian_motions(tmp_path):
    spec = "process { dX = 0.3*X*dB, X0 = 1, steps = 50 }\nscore { }\ntraining { steps = 600 }"
    model = trained(compiled(spec, tmp_path), tmp_path / "run")
    x = torch.tensor([0.75, 1.0, 1.3])
    scores = model.at([*x, 30.0])
    for k in (25, 50):
        exact = -(1.5 + x.log() / (0.09 * k / 50)) / x
        assert scores[:3, k].tolist() == pytest.approx(exact.tolist(), rel=0.05, abs=0.1)
    assert scores[3].isnan().all() and scores[:, 0].isnan().all()


def test_the_learned_score_is_the_ornstein_uhlenbeck_chains(tmp_path):
    spec = "process { dX = -5*X*dt + dB, X0 = 1, steps = 25 }\nscore { }\ntraining { steps = 120 }"
    paths, scores = trained(compiled(spec, tmp_path), tmp_path / "run").along_paths(200)
    factors, variances = linear_chain(5.0, 1.0, 25)
    assert ((scores * variances + paths - factors) / variances.sqrt())[:, 1:].abs().nanmean() < 0.03
