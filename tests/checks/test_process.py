"""The rules of a process on fields and landmarks, and faults that `check` must find before `compile`."""

import pytest
from checks.checking import diagnostics_of, verdicts_of

from hsidsl import compiler
from hsidsl.diagnostics import Source

FIELD = "space { D = box(9) }\n"
BROWNIAN = "process { dX = dB, X0 = 1 }\n"


@pytest.mark.parametrize(
    ("text", "bad", "good", "witness"),
    [
        (
            FIELD + "process { dX = dB, X0 = @ }",
            "sqrt(sin(2*pi*x))",
            "sqrt(sin(pi*x))",
            "-0.707 at x = 0.625",
        ),
        (FIELD + "process { dX = dB, X0 = @ }", "1/0", "exp(-1/x)", "denominator is 0"),
        (FIELD + "process { dX = sqrt(X)*dt + dB, X0 = @ }", "0.9 - x", "1 - x", "-0.1 at x = 1"),
        (FIELD + BROWNIAN + "condition { given = @ }", "log(x - 0.5)", "log(x + 0.5)", "-0.5 at x = 0"),
        (BROWNIAN + "condition { Y = @ }", "X(T)/0", "1/X(T)", "denominator is 0"),
        ("process { dX = sqrt(X)*dB, X0 = @ }", "-1", "1", "is -1"),
    ],
)
def test_a_formula_with_no_value_where_it_is_used_is_the_only_fault(text, bad, good, witness):
    (found,) = diagnostics_of(text.replace("@", bad))
    assert found.rule == "defined" and found.message.endswith(witness)
    assert not diagnostics_of(text.replace("@", good))


@pytest.mark.parametrize(
    ("sigma", "verdict"),
    [
        ("(1 - 2*t)*identity", "refuted"),
        ("(1 - t)*identity", "proved"),
        ("(identity - t/2)", "refuted"),  # its eigenvalue 1 - 3t/2
        ("(identity - t/3)", "proved"),
    ],
)
def test_the_noise_of_landmarks_must_last_until_the_end(sigma, verdict):
    assert (
        verdicts_of(f"process {{ dX = {sigma}*dB, X0 = circle(3, 1) }}")["diffusion_nondegenerate"] == verdict
    )


def test_a_step_size_called_dt_is_named():
    (found,) = diagnostics_of("dt = 0.01\nprocess { dX = -X*dt + dB, X0 = 0 }")
    assert "your own `dt`" in found.help


@pytest.mark.parametrize("block", ["network { modes = 8 }", "training { objective = target }"])
def test_check_finds_a_key_that_only_a_bridge_has(block):
    (found,) = compiler.check(Source("a.hsi", BROWNIAN + block))[1].diagnostics
    assert (found.severity, "does not apply to a process" in found.message) == ("error", True)
