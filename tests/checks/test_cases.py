"""The model-labelled cases: every verdict is decided, and right."""

import re

import pytest
from checks.checking import cases, diagnostics_of, labels_of, spec_of, verdicts_of

CASES = cases("conditions.jsonl") + cases("harder.jsonl")
BLOCKS = {"schedule": "schedule", "time_change": "s", "covariance": "covariance", "weight": "training"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_verdicts_match_the_labels(case):
    verdicts, labels = verdicts_of(spec_of(case)), labels_of(case)
    assert {rule: verdicts.get(rule) for rule in labels} == labels


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["fails"] and "defined" not in case["fails"]],
    ids=lambda c: c["id"],
)
def test_a_printed_cure_cures_when_it_is_typed_back(case):
    """The checker verifies a cure's expression; this verifies its text."""
    text = spec_of(case)
    block = {"s": "sampler s"}.get(BLOCKS[case["kind"]], BLOCKS[case["kind"]])
    failed = [each for each in diagnostics_of(text) if each.rule in case["fails"]]
    cures = {re.split("; |, or set", each.help)[0] for each in failed if each.help.startswith("write ")}
    if case["id"] == "t-gamma-not-integrable":  # no time change can cure it
        assert not cures
        return
    assert cures
    settings = [f"{block.split()[-1]}.{cure.removeprefix('write ')}" for cure in cures]
    after = verdicts_of(text, *settings)
    assert {after[rule] for rule in case["fails"]} == {"proved"}
