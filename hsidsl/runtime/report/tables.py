"""The tables of a report on bridges."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch

from hsidsl.runtime.evaluation.baselines import fitted_cases
from hsidsl.runtime.evaluation.cautions import FEW_CASES
from hsidsl.runtime.evaluation.estimates import Estimate
from hsidsl.runtime.evaluation.evidence import SMALLEST_FLAW, Departure
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.ranks import FEWEST_FOR_COVERAGE
from hsidsl.runtime.evaluation.scores import Channel, Scores
from hsidsl.runtime.evaluation.theory import HORIZON
from hsidsl.runtime.evaluation.trial import Metrics
from hsidsl.runtime.report.document import MISSING, Cell, Table, spelled

SUMMARISED_FIELDS = 4
TITLES = {
    "relative_l2_standardised": "relative L², mean subtracted",
    "relative_l2_physical": "relative L², physical",
    "rmse": "RMSE",
    "wrong_points": "wrong points",
    "crps": "CRPS",
    "spread_over_skill": "spread / skill",
    "coverage_90": "90% coverage",
    "accuracy": "classifier's accuracy",
    "value_distance": "distance of values",
    "spread_ratio": "spread / test set's",
}
PERCENTAGES = {"relative_l2_standardised", "relative_l2_physical", "wrong_points", "coverage_90", "accuracy"}
INTERVALS = "Brackets hold 95% confidence intervals."


def cell(scores: Scores, key: str, interval: bool = True) -> str:
    estimate, percent = scores.get(key, Estimate()), key in PERCENTAGES
    if math.isnan(estimate.value):
        return MISSING
    value, low, high = (spelled(100 * x if percent else x) for x in estimate)
    return value + "%" * percent + (f" [{low}, {high}]" if interval and not math.isnan(estimate.low) else "")


def scores_of(metrics: Metrics, field: str) -> Scores:
    groups = ("errors", "distances", "calibration")
    return {key: score for group in groups for key, score in metrics.get(group, {}).get(field, {}).items()}


def pooled_scores(metrics: Metrics, channels: Sequence[Channel]) -> Scores:
    """Root mean squares over the channels, with the error in standard deviations; and the mean coverage."""

    def pooled(key: str, power: int, scales: Sequence[float]) -> Estimate:
        values = torch.tensor([scores_of(metrics, c.name).get(key, Estimate()).value for c in channels])
        return Estimate(float((values / torch.tensor(scales)).pow(power).nanmean() ** (1 / power)))

    ones = [1.0] * len(channels)
    return {
        "rmse": pooled("rmse", 2, [channel.scale for channel in channels]),
        "spread_over_skill": pooled("spread_over_skill", 2, ones),
        "coverage_90": pooled("coverage_90", 1, ones),
    }


def summary(findings: Sequence[Findings]) -> Table:
    others = {
        "relative_l2_physical": "physical L²",
        "spread_over_skill": "spread/skill",
        "coverage_90": "90% covers",
    }
    rows: list[list[Cell]] = []
    meanings: dict[str, list[str]] = {}
    for found in findings:
        for subject, key, meaning, by_label in _subjects(found):
            meanings.setdefault(meaning, []).append(subject)
            for place, (label, metrics) in enumerate(found.predictions.items()):
                scores, name = by_label[label], "" if place else f"{found.name}: {subject}"
                row = [name, label, metrics["cases"], metrics.get("evaluations", 0), cell(scores, key)]
                rows.append([*row, *(cell(scores, other, interval=False) for other in others)])
    notes = [f"Error of {', '.join(dict.fromkeys(names))}: {meaning}." for meaning, names in meanings.items()]
    notes += [note for found in findings for note in _notes(found)]
    header = ["field", "prediction", "cases", "evaluations", "error", *others.values()]
    used = [n for n in range(len(header)) if any(row[n] != MISSING for row in rows)]
    caption = " ".join([*dict.fromkeys(notes), INTERVALS])
    return Table([header[n] for n in used], [[row[n] for n in used] for row in rows], caption)


def _subjects(found: Findings) -> Iterator[tuple[str, str, str, dict[str, Scores]]]:
    """What the summary has rows for: its name, its error's key and meaning, and each prediction's scores."""
    channels, rows = found.cases.channels, found.predictions
    if not found.paired:
        name = channels[0].name if len(channels) == 1 else f"all {len(channels)}"
        meaning = "how often a classifier tells it from the test set, where 50% is chance"
        yield name, "accuracy", meaning, {label: metrics["classifier"] for label, metrics in rows.items()}
        return
    pooled = [channel for channel in channels if channel.scalar and len(channels) > SUMMARISED_FIELDS]
    pooled = pooled if len(pooled) > 1 else []
    for channel in [channel for channel in channels if channel not in pooled][:SUMMARISED_FIELDS]:
        by_label = {label: scores_of(metrics, channel.name) for label, metrics in rows.items()}
        for scores in by_label.values() if channel.scalar else ():
            del scores["relative_l2_physical"]  # one number near zero would swamp it
        yield channel.name, channel.convention, TITLES[channel.convention], by_label
    if pooled:
        by_label = {label: pooled_scores(metrics, pooled) for label, metrics in rows.items()}
        yield f"{len(pooled)} scalars", "rmse", "RMSE in the training data's standard deviations", by_label


def _notes(found: Findings) -> Iterator[str]:
    channels = found.cases.channels
    if len(channels) > SUMMARISED_FIELDS:
        yield f"The report has each of the {len(channels)} fields of {found.name}."
    metrics = next(iter(found.samplers.values()), {})
    if "whole_draws" in metrics and metrics["cases"] >= FEW_CASES:
        field = next((channel.name for channel in channels if not channel.scalar), None)
        tests = metrics["whole_draws"][field] if field and metrics["draws"] >= FEWEST_FOR_COVERAGE else {}
        covered = ", ".join(f"{key} {cell(test, 'coverage_90', False)}" for key, test in tests.items())
        covered = covered and f"90% intervals of {field} cover its {covered}; "
        picked = cell(metrics["classifier"], "accuracy")
        yield f"Whole draws of {found.name}: {covered}a classifier picks the truth in {picked} (chance: 50%)."


def _scores(
    found: Findings, rows: Mapping[str, Metrics], counts: list[str], keys: list[str], caption: str
) -> Table:
    body = [
        [channel.name, label, *(metrics.get(count, 0) for count in counts)]
        + [cell(scores_of(metrics, channel.name), key) for key in keys]
        for channel in found.cases.channels
        for label, metrics in rows.items()
    ]
    header = ["field", "prediction", *counts, *(TITLES[key] for key in keys)]
    return Table(header, body, f"{caption} {INTERVALS}")


def errors(found: Findings) -> Table:
    keys = ["relative_l2_standardised", "relative_l2_physical", "rmse"]
    keys += ["wrong_points"] * any(channel.levels for channel in found.cases.channels)
    rows = {}
    for label, metrics in found.predictions.items():
        rows[label] = metrics
        if "errors_of_mean" in metrics and not (found.mean and found.mean["cases"] == metrics["cases"]):
            mean = "mean" if found.mean else "their average"
            same = {"cases": metrics["cases"], "errors": metrics["errors_of_mean"], "evaluations": None}
            rows[f"{mean} on the cases of {label.removeprefix('one draw, ')}"] = same
    caption = (
        "Relative L² is ‖guess − truth‖/‖truth‖ for each case, then averaged; the first form subtracts "
        "the training data's overall mean from both. RMSE is in physical units. Missing points, and "
        "points that were given, are not counted. The baselines are fitted on "
        f"{len(fitted_cases(found.cases)):,} training cases."
    )
    return _scores(found, rows, ["cases", "evaluations"], keys, caption)


def calibration(found: Findings) -> Table:
    caption = (
        "CRPS is the fair form, in physical units; lower is better. A calibrated ensemble has spread over "
        f"skill 1 and coverage 90%. Coverage takes {FEWEST_FOR_COVERAGE} draws and a continuous field. A "
        "sampler without noise is drawn once, and its CRPS is its absolute error."
    )
    keys = ["crps", "spread_over_skill", "coverage_90"]
    return _scores(found, found.samplers, ["cases", "draws"], keys, caption)


def whole_draws(found: Findings) -> list[Table]:
    samplers = {name: metrics for name, metrics in found.samplers.items() if "whole_draws" in metrics}
    summaries = [
        [field, sampler, summary, test["truth"], test["draws"], cell(test, "coverage_90")]
        + [_departure(test[key]) for key in ("too_high", "too_narrow")]
        for sampler, metrics in samplers.items()
        for field, tests in metrics["whole_draws"].items()
        for summary, test in tests.items()
    ]
    header = ["field", "sampler", "summary", "truth", "draws", "90% coverage", "too high", "too narrow"]
    caption = (
        "Summaries of whole draws, averaged over cases, and tests of their ranks. Roughness is total "
        "variation. The last two columns are 0 for right draws, and negative for draws that are too low or "
        f"too wide; at ±{SMALLEST_FLAW}, some interval's probability is off by 10 points. {INTERVALS}"
    )
    about_classifier = (
        "how often a classifier, fitted on other cases, picks a case's truth over one of its draws"
    )
    return [Table(header, summaries, caption), _classifier(samplers, about_classifier)] if samplers else []


def _classifier(rows: Mapping[str, Metrics], meaning: str) -> Table:
    body = [
        [
            label,
            metrics["cases"],
            cell(test := metrics["classifier"], "accuracy"),
            _departure(test["told_apart"]),
        ]
        for label, metrics in rows.items()
    ]
    caption = f"A test of all the fields together: {meaning}. 50% is chance. {INTERVALS}"
    return Table(["prediction", "cases", TITLES["accuracy"], "told apart"], body, caption)


def _departure(test: Departure) -> str:
    if math.isnan(test.size):
        return MISSING
    return f"{test.size:z.2f} ({'p < 0.0001' if test.p_value < 1e-4 else f'p = {test.p_value:.2g}'})"


def distances(found: Findings) -> list[Table]:
    caption = (
        "No case has one right answer here, so one draw for each is compared with the test set as a "
        "whole. The distance of values is W₁ between all their values pooled, in standard deviations. "
        "Training fields show what a perfect model would score."
    )
    keys, meaning = (
        ["value_distance", "spread_ratio"],
        "how often a classifier picks a test case over one of these",
    )
    return [
        _classifier(found.predictions, meaning),
        _scores(found, found.predictions, ["cases", "evaluations"], keys, caption),
    ]


def theory(metrics: Metrics) -> list[Table]:
    bound, roughness = metrics["wasserstein_bound"], metrics["cameron_martin"]
    power = bound["log10_distance"]
    distance = spelled(10**power) if power < 6 else f"10^{power:.0f}"
    about_bound = (
        f"An estimate, not a proof: Theorem 8 of the Hilbert-space paper, at ε = {bound['epsilon']:g} and up "
        f"to t = {HORIZON}, puts W₂ below {distance} standard deviations. It is "
        "exponential in the Lipschitz constant, and the loss includes what no model could remove, so it is "
        "usually far above the real error."
    )
    drift = [["Lipschitz constant", *bound["lipschitz"]], ["drift's loss", *bound["losses"]]]
    bound_table = Table(["t", *map(spelled, bound["times"])], drift, about_bound)
    if roughness is None:
        return [bound_table]
    verdict = {
        True: "The terms fall at the finest scales, so the target looks inside it, as the theory assumes.",
        False: "The terms do not fall at the finest scales, so the target looks outside it, and the theory's "
        "guarantees may not hold as the grid is refined. A rougher covariance has a larger space.",
        None: "This grid has too few octaves to tell whether the sum converges.",
    }[roughness["inside"]]
    about_norm = f"An estimate of the target's squared norm in the Cameron–Martin space of C. {verdict}"
    octaves = ["octave up to wave number", *map(spelled, roughness["wave_numbers"])]
    return [bound_table, Table(octaves, [["term of the norm", *roughness["terms"]]], about_norm)]
