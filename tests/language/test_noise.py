"""Sums of kernels, a length for each axis and periodic kernels: their verdicts, and their noise."""

import numpy as np
import pytest
import torch
from checks.checking import verdicts_of
from language.reading import faults, model, program

from hsidsl.checks.explain import explain_program
from hsidsl.runtime.domains.meshes.geometry import Geometry
from hsidsl.runtime.processes.fields import noise_factor
from hsidsl.runtime.randomness import Draws

COUPLING = 'coupling { data = file("d.npz"), x0 = field("a"), x1 = field("u") }'
PERIODIC = "k(r) = exp(-2*sin(pi*r)^2)"


def spec(domain, covariance):
    return f"space {{ D = {domain} }}\ncovariance {{ {covariance} }}\n"


def rbf(offsets, lengths):
    return (-(offsets / torch.tensor(lengths)).square().sum(-1) / 2).exp()


def matern(offsets, lengths):
    scaled = 5**0.5 * (offsets / torch.tensor(lengths)).norm(dim=-1)
    return (1 + scaled + scaled**2 / 3) * (-scaled).exp()


def periodic(offsets):
    return (-2 * (torch.pi * offsets).sin().square().sum(-1)).exp()


def mixture(offsets):
    return rbf(offsets, [0.12, 0.06]) + 0.5 * matern(offsets, [0.06, 0.12])


MIXTURE = "rbf([0.12, 0.06]) + matern([0.06, 0.12], nu = 2.5)/2"


def error_of_draws(noise, points, middle, formula):
    """In the covariance with one point. 3000 draws have a standard error of at most 0.026 of the variance."""
    draws = noise.draw(Draws([("noise", 0)], 3000), 1).flatten(1).double()
    wanted = formula(points - points[middle])
    return float((draws[:, middle] @ draws / len(draws) - wanted).abs().max() / wanted.max())


@pytest.mark.parametrize(
    ("domain", "covariance", "formula"),
    [
        ("box(20, 20)", f"C = {MIXTURE}", mixture),
        ("torus(20) × box(20)", f"C ∝ 7*({MIXTURE})", lambda d: mixture(d) / 1.5),
        ("box(32)", "C = 4*rbf(0.1) + rbf(0.3)", lambda d: 4 * rbf(d, 0.1) + rbf(d, 0.3)),
        ("torus(12)", PERIODIC, periodic),
        ("torus(8, 6)", "k(r) = 3*exp(cos(2*pi*r) - 1)", lambda d: 3 * periodic(d)),
    ],
)
def test_draws_on_a_grid_have_the_covariance_of_the_formula(domain, covariance, formula):
    names = model(spec(domain, covariance) + COUPLING)
    grid = names["GRID"]
    points = grid.points().flatten(0, -2)
    middle = (points - 0.5).norm(dim=1).argmin()
    assert error_of_draws(names["COVARIANCE"].on(grid), points, middle, formula) < 0.08


def test_draws_on_a_mesh_have_the_covariance_of_the_formula():
    names = model(spec("mesh(2)", f"C ∝ {MIXTURE}") + COUPLING)
    points = np.r_[[[0.5, 0.5], [0, 0], [1, 1]], np.random.default_rng(0).uniform(0.3, 0.7, (60, 2))]
    noise = names["COVARIANCE"].on(names["GRID"].fitted([Geometry.checked(points, [])], len(points)))
    assert error_of_draws(noise, torch.tensor(points), 0, lambda d: mixture(d) / 1.5) < 0.08


def test_draws_on_a_sphere_have_the_sum_of_its_terms_covariances():
    names = model(spec("sphere(9, 16)", "C ∝ 3*rbf(0.8) + matern(0.5, nu = 2.5)") + COUPLING)
    north, east = torch.meshgrid(torch.linspace(-80, 80, 9), torch.arange(16) * 22.5, indexing="ij")
    north, east = north.flatten().deg2rad(), east.flatten().deg2rad()
    points = torch.stack([north.cos() * east.cos(), north.cos() * east.sin(), north.sin()], 1)
    noise = names["COVARIANCE"].on(names["GRID"])
    assert error_of_draws(noise, points, 70, lambda d: (3 * rbf(d, 0.8) + matern(d, 0.5)) / 4) < 0.08


def test_a_sphere_has_no_length_for_each_axis_and_no_period():
    assert "the same in every direction" in faults(spec("sphere(9, 16)", "C = rbf([0.1, 0.2])"))[0].message
    assert verdicts_of(spec("sphere(9, 16)", PERIODIC))["positive_definite"] == "refuted"


@pytest.mark.parametrize(
    ("domain", "covariance", "formula"),
    [
        ("torus(8)", PERIODIC, periodic),
        ("box(6, 6)", "C = rbf([0.3, 0.1]) + 2*rbf(0.2)", lambda d: rbf(d, [0.3, 0.1]) + 2 * rbf(d, 0.2)),
    ],
)
def test_a_process_is_driven_by_exactly_that_covariance(domain, covariance, formula):
    process = model(spec(domain, covariance) + "process { dX = dB, X0 = 0 }\ncondition { }")[
        "PROGRAM"
    ].process
    factor, points = noise_factor(process.covariance.on(process.grid)), process.grid.points().flatten(0, -2)
    torch.testing.assert_close(factor @ factor.T, formula(points - points[:, None]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("domain", "covariance", "refuted"),
    [
        ("box(8, 8)", "C = rbf(0.1) + 0.1*matern(0.02)", ""),
        ("torus(8)", "C = matern(0.1) + (9 - Δ)^-1", ""),
        ("torus(8)", "C = rbf(0.1) + max(100 + Δ, 0)", ""),
        ("torus(8)", "C = rbf(0.1) - 0.49*rbf(0.2)", ""),
        ("torus(8)", "C = rbf(0.1) - 0.51*rbf(0.2)", "positive_definite"),
        ("box(8)", "C = rbf(0.1) - 0.01*matern(0.1)", "positive_definite"),
        ("box(8)", "C = 0*rbf(0.1)", "positive_definite"),
        ("box(8)", "C = rbf(0.1) + 0.01", "trace_class"),
        ("torus(8, 8)", PERIODIC, ""),
        ("torus(8, length = 2*pi)", "k(r) = exp(-abs(sin(r/2))/0.3)", ""),
        ("torus(8)", "k(r) = 1/(1.1 - cos(2*pi*r))", ""),
        ("torus(8)", "k(r) = exp(2*sin(pi*r)^2)", "positive_definite"),
        ("torus(8)", "k(r) = exp(-9*sin(pi*r)^4)", "positive_definite"),
        ("torus(8)", "k(r) = 1 + cos(2*pi*r)", "positive_definite"),
        ("torus(8, 8, length = [1, 2])", PERIODIC, "positive_definite"),
        ("box(8)", "k(r) = exp(-2*sin(pi*r/0.3)^2/0.7^2)*exp(-r^2)", ""),
        ("torus(8)", "k(r) = exp(-2*sin(pi*r/0.3)^2)*exp(-r^2)", ""),
    ],
)
def test_verdicts(domain, covariance, refuted):
    found = {rule: v for rule, v in verdicts_of(spec(domain, covariance)).items() if v != "proved"}
    assert found == dict.fromkeys(refuted.split(), "refuted")


@pytest.mark.parametrize(
    ("domain", "covariance"),
    [
        ("torus(8, length = 1.5)", PERIODIC),
        ("torus(8) × box(8)", PERIODIC),
        ("torus(8)", "k(r) = 1/sin(pi*r)^2"),
    ],
)
def test_a_pole_or_a_period_that_is_not_the_spaces_leaves_no_finite_trace(domain, covariance):
    assert verdicts_of(spec(domain, covariance))["trace_class"] == "refuted"


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ("C = rbf(0.1)*matern(0.1)", "can only be added"),
        ("C = rbf(0.1)^2", "can only be added"),
        ("C = rbf(0.1)/(1 - Δ)", "can only be added"),
        ("C = matern([0.1, 0.2, 0.3])", "one for each of 2 axes"),
        ("C = matern([])", "one for each of 2 axes"),
        ("C = rbf([0.1, 0])", "above 0"),
        ("C = f(0.1) }\nf(l) = rbf(l)\nspace {", "cannot take a function's parameter"),
        ("k(r) = 2*rbf(0.1)", "belongs in a covariance's `C`"),
    ],
)
def test_what_has_no_meaning_is_refused(covariance, message):
    (found,) = faults(spec("box(8, 8)", covariance))
    assert message in found.prose()


def test_explain_gives_each_term_with_its_trace():
    text = explain_program(
        program(spec("torus(8, 8)", "C = s^2*smooth + matern([0.1, 0.02])") + "s = 3, smooth = rbf(0.1)")
    )
    assert "sum of 2 independent fields" in text
    assert "tr C = |D| k(0) = 9\n" in text
    assert "tr C ≈ 1\n" in text


def test_a_run_tells_apart_two_axes_that_swap_their_lengths():
    one, other = (
        model(spec("box(8, 8)", f"C = matern({lengths})") + COUPLING)["PROGRAM"].settings("forward")
        for lengths in ([0.1, 0.2], [0.2, 0.1])
    )
    assert one["covariance"] != pytest.approx(other["covariance"])
