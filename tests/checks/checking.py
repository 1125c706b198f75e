"""Check a spec's text, and read the labelled cases."""

import json
from pathlib import Path

from hsidsl.checks import check
from hsidsl.diagnostics import Source
from hsidsl.model import resolve

TEMPLATES = {
    "schedule": "schedule {{ alpha(t) = {alpha}, beta(t) = {beta}, gamma(t) = {gamma} }}",
    "time_change": "schedule {{ gamma(t) = {gamma} }}\n"
    "sampler s {{ epsilon = {epsilon}, theta'(t) propto {rate}, solver = em2 }}",
    "covariance": "space {{ D = torus({sizes}) }}\ncovariance {{ spectrum(k) = {spectrum} }}",
    "weight": "training {{ objective = velocity_denoiser, weight(t) = {weight} }}",
}
JUDGED = {
    "schedule": "defined boundary nonnegative smooth gamma_positive gamma_integrable gamma_product",
    "time_change": "time_change_monotone time_change_bounded",
    "covariance": "trace_class positive_definite",
    "weight": "weight_positive weight_integrable",
}


def cases(name):
    return [json.loads(line) for line in Path(__file__).with_name(name).read_text().splitlines()]


def spec_of(case):
    return TEMPLATES[case["kind"]].format(**case, sizes=", ".join(["16"] * case.get("dim", 1)))


def labels_of(case):
    rules = dict.fromkeys([*JUDGED[case["kind"]].split(), *case["fails"]])
    judged = [rule for rule in rules if rule not in case.get("not_judged", ())]
    return {rule: "refuted" if rule in case["fails"] else "proved" for rule in judged}


def program_of(text, *settings):
    program, faults = resolve(Source("test.hsi", text), settings)
    assert not faults
    return program


def verdicts_of(text, *settings):
    """The gravest verdict on each rule."""
    verdicts = check(program_of(text, *settings))[0]
    ranked = sorted(verdicts, key=lambda each: ["proved", "undecided", "refuted"].index(each.verdict))
    return {each.rule: each.verdict for each in ranked}


def diagnostics_of(text, *settings):
    return check(program_of(text, *settings))[1]
