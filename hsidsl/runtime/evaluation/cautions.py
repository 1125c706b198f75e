"""What a reader should be told before trusting the figures."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from hsidsl.runtime.evaluation.estimates import Estimate
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.scores import Channel
from hsidsl.runtime.evaluation.trial import Metrics

FEW_CASES = 10
COVERAGE = (0.85, 0.95)
SPREAD_OVER_SKILL = (0.8, 1.25)
LESS_ACCURATE = 1.02
IN_ROLLOUTS = (0.7, 1.4)  # for any ratio that should be 1. Their starts overlap, so chance has more room
FALSE_ALARMS = 0.01  # a report: half for its classifiers, and half for its tests of ranks
NEGLIGIBLE_MISS = 0.01  # of a field's standard deviation, or of its roughness
NAMED_FIELDS = 3


class Levels(NamedTuple):
    """The p-values below which a test may warn."""

    ranks: float
    classifier: float

    @classmethod
    def shared_by(cls, samplers: Sequence[Metrics]) -> "Levels":
        summaries = sum(len(own) for metrics in samplers for own in metrics.get("whole_draws", {}).values())
        classifiers = sum("classifier" in metrics for metrics in samplers)
        return cls(*(FALSE_ALARMS / 2 / max(tests, 1) for tests in (2 * summaries, classifiers)))


def about(findings: Sequence[Findings]) -> list[str]:
    levels = Levels.shared_by([metrics for found in findings for metrics in found.samplers.values()])
    return [f"{found.name}: {warning}" for found in findings for warning in _of_bridge(found, levels)]


def _of_bridge(found: Findings, levels: Levels) -> Iterator[str]:
    yield from (f"{what} failed: {why}" for what, why in found.failures.items())
    if (count := len(found.cases.data.test)) < FEW_CASES:
        yield f"the figures are rough, because the test set holds only {count}"
    if found.paired:
        yield from _for_each(found.cases.channels, partial(_of_mean, found))
    for check in (_of_leads, _of_spread_by_lead, _of_long_run) if found.rollout else ():
        yield from _for_each(found.cases.channels, partial(check, found.rollout or {}))
    for sampler, metrics in found.samplers.items():
        for name, scores in metrics.get("quantities", {}).items():
            yield from _of_quantity(
                f"the quantity `{name}` from sampler `{sampler}`", scores, metrics["cases"]
            )
        if not found.paired:
            yield from of_law(sampler, metrics, found.baselines["training_fields"], levels)
        elif "whole_draws" in metrics:
            yield from of_ensembles(sampler, metrics, found.cases.channels, levels)


def of_ensembles(
    sampler: str, metrics: Metrics, channels: Sequence[Channel], levels: Levels
) -> Iterator[str]:
    yield from _for_each(channels, partial(_of_spread, sampler, metrics))
    yield from _for_each(channels, partial(_of_summaries, sampler, metrics, levels.ranks))
    yield from _of_joint_law(sampler, metrics, channels, levels.classifier)


def _for_each(channels: Sequence[Channel], caution: Callable[[Channel], str | None]) -> Iterator[str]:
    warnings = {channel.name: warning for channel in channels if (warning := caution(channel))}
    spelled_out = len(warnings) if len(warnings) <= NAMED_FIELDS else NAMED_FIELDS - 1
    yield from list(warnings.values())[:spelled_out]
    if others := list(warnings)[spelled_out:]:
        names = ", ".join(f"`{name}`" for name in others[:8]) + ", …" * (len(others) > 8)
        yield f"{len(others)} more fail the same check: {names}"


def _of_mean(found: Findings, channel: Channel) -> str | None:
    name = channel.name
    rivals = {key: row["errors"][name]["rmse"].value for key, row in found.baselines.items()}
    best = min(rivals, key=rivals.__getitem__)
    if math.isnan(rivals[best]):
        return f"`{name}` is not scored, because each of its points is given or missing"
    if not found.mean or (error := found.mean["errors"][name]["rmse"].value) <= LESS_ACCURATE * rivals[best]:
        return None
    if found.baselines[best]["rmse_over_mean"][name].high >= 1 / LESS_ACCURATE:
        return None
    return (
        f"the mean of `{name}` is less accurate than {best.replace('_', ' ')} "
        f"(root-mean-square errors {error:.3g} and {rivals[best]:.3g})"
    )


def _of_spread(sampler: str, metrics: Metrics, channel: Channel) -> str | None:
    """Of a field's points. Only a miss that chance does not explain is reported."""
    scores = metrics["calibration"][channel.name]
    coverage, spread = scores["coverage_90"], scores["spread_over_skill"]
    narrow = coverage.high < COVERAGE[0] or spread.high < SPREAD_OVER_SKILL[0]
    # A few cases can all be wholly covered by chance, which leaves the coverage's interval with no width.
    wide = (coverage.low > COVERAGE[1] and metrics["cases"] >= FEW_CASES) or spread.low > SPREAD_OVER_SKILL[1]
    if channel.scalar or not (narrow or wide):
        return None
    covered = "" if math.isnan(coverage.value) else f", 90% intervals cover {coverage.value:.0%}"
    return (
        f"the draws of `{channel.name}` from sampler `{sampler}` are too "
        f"{'narrow' if narrow else 'wide'} (spread over skill {spread.value:.2f}{covered})"
    )


def _of_leads(rollout: Metrics, channel: Channel) -> str | None:
    for step, scores in rollout["steps"].items():
        for rival, ratios in scores["rmse_over"].items() if step > 1 else ():
            if (times := ratios[channel.name]).low > IN_ROLLOUTS[1]:
                return (
                    f"by step {step:,}, rollouts of `{channel.name}` have {times.value:.2g} times the "
                    f"error of {rival.replace('_', ' ')}"
                )
    return None


def _of_spread_by_lead(rollout: Metrics, channel: Channel) -> str | None:
    for step, scores in rollout["steps"].items():
        spread = scores["calibration"][channel.name]["spread_over_skill"]
        if step > 1 and step.bit_count() == 1 and _is_off(spread):
            return (
                f"at step {step:,}, rollouts of `{channel.name}` are too "
                f"{'narrow' if spread.value < 1 else 'wide'} (spread over skill {spread.value:.2f})"
            )
    return None


def _of_long_run(rollout: Metrics, channel: Channel) -> str | None:
    scores = rollout["long_run"][channel.name]
    flaws = [
        f"{scores[key].value:.2g} times its {key}"
        for key in ("amplitude", "roughness")
        if _is_off(scores[key])
    ]
    subject = f"late in {max(rollout['steps']):,} steps, rollouts of `{channel.name}`"
    return f"{subject} have drifted from the truth, to {' and '.join(flaws)}" if flaws else None


def _is_off(ratio: Estimate) -> bool:
    return ratio.high < IN_ROLLOUTS[0] or ratio.low > IN_ROLLOUTS[1]


def _of_quantity(subject: str, scores: Metrics, cases: int) -> Iterator[str]:
    if math.isnan(scores["truth"]["mean"]):
        yield f"{subject} is not scored, because it has no finite value for the truth of any test case"
    elif scores["undefined"] > 0:
        yield f"{subject} has no finite value in {100 * scores['undefined']:.3g}% of the draws"
    elif "rmse" in scores and cases >= FEW_CASES:
        coverage, spread = scores["coverage_90"], scores["spread_over_skill"]
        truth, draws = scores["truth"], scores["draws"]
        missed = coverage.high < COVERAGE[0] or spread.high < SPREAD_OVER_SKILL[0]
        if missed and scores["rmse"].value > NEGLIGIBLE_MISS * truth["std"] + 1e-6 * abs(truth["mean"]):
            covered = "" if math.isnan(coverage.value) else f", 90% intervals cover {coverage.value:.0%}"
            yield (
                f"{subject} misses the truth by more than its spread ({draws['mean']:.3g} for a true "
                f"{truth['mean']:.3g} on average, spread over skill {spread.value:.2f}{covered})"
            )


def _of_summaries(sampler: str, metrics: Metrics, level: float, channel: Channel) -> str | None:
    flaws = {}
    for summary, test in metrics["whole_draws"][channel.name].items():
        usual = {"value": 0.0, "roughness": test["truth"]}.get(summary, channel.scale)
        if test["miss"] > NEGLIGIBLE_MISS * usual and (flaw := _flaw(test, level)):
            flaws[summary] = flaw
    if not flaws:
        return None
    draws = f"draws of `{channel.name}` from sampler `{sampler}`"
    if channel.scalar:
        return f"the {draws} are {flaws['value']}"
    return f"whole {draws} are wrong: " + "; ".join(f"their {key} is {flaw}" for key, flaw in flaws.items())


def _flaw(test: Metrics, level: float) -> str | None:
    high, narrow, coverage = test["too_high"], test["too_narrow"], test["coverage_90"].value
    figures = [] if math.isnan(coverage) else [f"90% intervals cover {coverage:.0%}"]
    if high.is_flaw(level):
        flaw = "too high" if high.size > 0 else "too low"
        figures.insert(0, f"{test['draws']:.3g} for a true {test['truth']:.3g} on average")
    elif narrow.is_flaw(level):
        flaw = "too narrowly spread" if narrow.size > 0 else "too widely spread"
    else:
        return None
    return f"{flaw} ({', '.join(figures)})" if figures else flaw


def _of_joint_law(sampler: str, metrics: Metrics, channels: Sequence[Channel], level: float) -> Iterator[str]:
    test = metrics["classifier"]
    matters = test["miss"] > NEGLIGIBLE_MISS or any(channel.scalar for channel in channels)
    if matters and test["told_apart"].is_flaw(level):
        yield (
            f"the draws from sampler `{sampler}` are not the posterior: a classifier picks the truth over a "
            f"draw {test['accuracy'].value:.0%} of the time, where 50% is chance"
        )


def of_law(sampler: str, metrics: Metrics, training: Metrics, levels: Levels) -> Iterator[str]:
    """Where the test cases differ from the training cases, as after a drift, that much is excused."""
    test, drift = metrics["classifier"], training["classifier"]["told_apart"]
    excused = drift.size if drift.p_value < 0.05 else 0.0
    told_apart = test["told_apart"]
    if told_apart._replace(size=max(told_apart.size - excused, 0.0)).is_flaw(levels.classifier):
        yield (
            f"the draws from sampler `{sampler}` do not follow the data's law: a classifier picks a test "
            f"case over a draw {test['accuracy'].value:.0%} of the time, and over a training case "
            f"{training['classifier']['accuracy'].value:.0%}"
        )
