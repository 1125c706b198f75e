"""Kernels whose standing is classical."""

import pytest
from checks.checking import diagnostics_of, verdicts_of

LINE, SQUARE, CUBE = "box(16)", "box(16, 16)", "box(8, 8, 8)"
CIRCLE, TORUS, CHANNEL = "torus(16)", "torus(16, 16)", "box(16) × torus(16)"


def spec(domain, kernel):
    return f"space {{ D = {domain} }}\ncovariance {{ k(r) = {kernel} }}"


@pytest.mark.parametrize(
    ("domain", "kernel"),
    [
        (CHANNEL, "exp(-r^2/(2*0.02^2))"),
        (CUBE, "exp(-(r/0.1)^1.5)"),
        (CUBE, "2^(-sqrt(r^2)/0.1)"),
        (TORUS, "(1 + r^2/0.01)^(-2.5)"),
        (SQUARE, "1/sqrt(1 + r)"),
        (CUBE, "exp(-sqrt(1 + 100*r^2))"),
        (TORUS, "(1 + sqrt(3)*r/0.1)*exp(-sqrt(3)*r/0.1)"),
        (CUBE, "(1 + sqrt(5)*r/0.2 + 5*r^2/(3*0.2^2))*exp(-sqrt(5)*r/0.2)"),
        (SQUARE, "3*(1 + 9*r)*exp(-9*r)*exp(-r^2) + 0.1*exp(-r) + 1"),
        (SQUARE, "exp(exp(-r^2))"),
        (LINE, "exp(-r/0.3)*cos(20*r)"),
        (LINE, "max(1 - r/0.3, 0)"),
        (TORUS, "max(1 - r/0.3, 0)^2"),
        (CUBE, "max(1 - 4*r, 0)^4*(16*r + 1)"),
        (SQUARE, "max(1 - r, 0)^6*(35*r^2 + 18*r + 3)"),
        (LINE, "(1 - 100*r^2)*exp(-50*r^2)"),
        (SQUARE, "2*exp(-9*r) - exp(-18*r)"),
    ],
)
def test_positive_definite_kernels_are_proved(domain, kernel):
    assert set(verdicts_of(spec(domain, kernel)).values()) == {"proved"}


@pytest.mark.parametrize(
    ("domain", "kernel"),
    [
        (LINE, "exp(-(r/0.1)^3)"),
        (SQUARE, "exp(-(r/0.1)^2.01)"),
        (TORUS, "exp(-(r/0.05)^4)"),
        (SQUARE, "1/(1 + (r/0.1)^4)"),
        (SQUARE, "max(1 - r/0.3, 0)"),
        (CUBE, "max(1 - r/0.3, 0)"),
        (CHANNEL, "max(1 - r/0.2, 0)"),
        (LINE, "max(1 - (r/0.3)^2, 0)"),
        (SQUARE, "exp(-r)*cos(20*r)"),
        (LINE, "(1 + 11*r)*exp(-10*r)"),
        (CIRCLE, "(1 + 11*r)*exp(-10*r)"),
        (LINE, "1 + abs(0.3 - r)/(0.3 - r)"),
        (CIRCLE, "exp(-r^2) + 0.001*(1 + r^2)*exp(-r^2)"),
        (LINE, "r*exp(-r)"),
        (LINE, "exp(r^2)"),
        (SQUARE, "-exp(-r)"),
        (SQUARE, "1"),
    ],
)
def test_other_kernels_are_refuted(domain, kernel):
    assert verdicts_of(spec(domain, kernel))["positive_definite"] == "refuted"


@pytest.mark.parametrize(
    ("domain", "kernel", "verdict"),
    [
        (SQUARE, "1/(1 + r^2)", "proved"),
        (CHANNEL, "1/(1 + r^2)", "proved"),
        (TORUS, "1/(1 + r^2)", "refuted"),
        (SQUARE, "exp(-r)/r", "refuted"),
    ],
)
def test_the_trace_needs_a_finite_variance_and_summable_images(domain, kernel, verdict):
    assert verdicts_of(spec(domain, kernel))["trace_class"] == verdict


def test_a_kernel_of_no_known_family_is_undecided_and_names_its_waiver():
    (diagnostic,) = diagnostics_of(spec(LINE, "2/(exp(r) + exp(-r))"))
    assert diagnostic.severity == "error"
    assert "not a proof" in diagnostic.message
    assert "`allow = [positive_definite]`" in diagnostic.help
