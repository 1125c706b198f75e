"""Specs on the sphere, where a kernel takes the chord and a spectrum the harmonics' wave numbers."""

import pytest
from checks.checking import verdicts_of

from hsidsl.diagnostics import Source
from hsidsl.model import resolve

SPHERE = "space { D = sphere(19, 36) }\n"
DATA = 'coupling { data = file("a.nc"), x0 = field("a"), x1 = field("u") }\n'


@pytest.mark.parametrize(
    ("covariance", "trace_class", "positive_definite"),
    [
        ("C = rbf(3)", "proved", "proved"),  # of the great circle's length, this would be no covariance
        ("C = rbf(1) + matern(0.1)", "proved", "proved"),
        ("k(r) = 1/sqrt(1 + r^2)", "proved", "proved"),  # a torus's images would add up to infinity
        ("k(r) = exp(-r^4)", "proved", "refuted"),
        ("k(r) = 1/r", "refuted", None),
        ("k(r) = 3 - r", "proved", "undecided"),  # a covariance on the sphere, though none in space
        ("k(r) = sqrt(9 - r^2)", "proved", "refuted"),
        ("C = (1 - Δ)^(-1)", "refuted", "proved"),
        ("spectrum(k) = (k^2 - 6)^2/(1 + k^2)^4", "proved", "refuted"),  # the degree 2
        ("spectrum(k) = (k^2 - 4)^2/(1 + k^2)^4", "proved", "proved"),  # a torus of this length has k = 2
        ("spectrum(k) = (k^2 - 3)*(k^2 - 5)/(1 + k^2)^4", "proved", "proved"),
        ("spectrum(k) = (k^2 - 3)*(k^2 - 7)/(1 + k^2)^4", "proved", "refuted"),
    ],
)
def test_the_covariance_rules_are_the_spheres(covariance, trace_class, positive_definite):
    verdicts = verdicts_of(f"{SPHERE}covariance {{ {covariance} }}")
    assert verdicts["trace_class"] == trace_class
    assert positive_definite in (None, verdicts["positive_definite"])
    assert verdicts["defined"] == "proved" or positive_definite is None


@pytest.mark.parametrize(
    "spec",
    [
        'coupling { data = file("a.nc"), x0 = observe(x1, sensors = [[120, 40]]), x1 = field("u") }',
        'coupling { data = darcy_2d(samples = 90), x0 = field("permeability"), x1 = field("pressure") }',
        "process { dX = dB, X0 = 0 }\ncondition { given = 0 }",
    ],
)
def test_what_has_no_place_on_a_sphere_is_refused(spec):
    assert verdicts_of(SPHERE + spec)["spaces_agree"] == "refuted"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("space { D = sphere(19) }", "at least 3 latitudes and then at least 4 longitudes"),
        ("space { D = box(4) × sphere(19, 36) }", "a sphere cannot be a factor"),
        (SPHERE + "covariance { C = rbf([0.1, 0.2]) }", "the same in every direction"),
        (SPHERE + DATA + "quantity q { Q = at(x1, [170, 40]) }", "outside the space"),
    ],
)
def test_a_wrong_form_is_named(spec, message):
    assert message in resolve(Source("test.hsi", spec), ())[1][0].message
