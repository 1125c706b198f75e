"""Inputs on which the fuzzer found the checker slow or stuck."""

import pytest
from checks.checking import program_of, verdicts_of

from hsidsl.checks.explain import explain_program

WEIGHT = "training {{ objective = velocity_denoiser, weight(t) = {} }}"
KERNEL = "space {{ D = box(4) }}\ncovariance {{ k(r) = exp(-r)*{} }}"
RATE = "sampler s {{ θ'(t) ∝ t*(1 - t)*{}, solver = em2 }}"


@pytest.mark.parametrize(
    ("text", "rule", "verdict"),
    [
        (WEIGHT.format("1/(t - (1 - t)^1000)"), "weight_integrable", "refuted"),
        (KERNEL.format("exp(min(tanh(r), (1 - r)*(1 - r)^2))"), "positive_definite", "refuted"),
        (KERNEL.format("tanh(sqrt((0.3^1e-300)^pi))"), "positive_definite", "proved"),
        (KERNEL.format("cos(exp(tan(r + 0.5)))"), "trace_class", "undecided"),
        (RATE.format("log(sin(((1 - t)/(t + 2))^1e-30))"), "time_change_monotone", "refuted"),
        (
            "schedule { γ(t) = sqrt(t*(1 - t))*tanh(t)^0.0001 }\n" + RATE.format("((t + sqrt(2))^0.3 - 0.3)"),
            "time_change_bounded",
            "proved",
        ),
        ("schedule { α(t) = sin(min(tan((t + 7)^pi), sqrt(1 - t))) }", "nonnegative", "refuted"),
    ],
)
def test_the_check_ends_with_a_verdict(text, rule, verdict):
    assert verdicts_of(text)[rule] == verdict


def test_clustered_polynomial_roots_do_not_stop_explain():
    text = explain_program(program_of("schedule { γ(t) = (t + 1e300)/(t + 1/3)*(t + 1) }"))
    assert "boundary is refuted" in text
