"""The tables of a report on bridges."""

import math
from collections.abc import Mapping, Sequence

from hsidsl.runtime.evaluation.baselines import fitted_cases
from hsidsl.runtime.evaluation.estimates import Estimate
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.scores import FEWEST_FOR_COVERAGE, Scores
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
    "energy_distance": "energy distance",
    "value_distance": "distance of values",
    "spread_ratio": "spread / test set's",
}
PERCENTAGES = {"relative_l2_standardised", "relative_l2_physical", "wrong_points", "coverage_90"}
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


def summary(findings: Sequence[Findings]) -> Table:
    others = {
        "relative_l2_physical": "physical L²",
        "spread_over_skill": "spread/skill",
        "coverage_90": "90% covers",
    }
    rows: list[list[Cell]] = []
    notes = []
    for found in findings:
        channels = found.cases.channels
        for channel in channels[:SUMMARISED_FIELDS]:
            key = channel.convention if found.paired else "energy_distance"
            notes.append(f"Error of {channel.name}: {TITLES[key]}.")
            for place, (label, metrics) in enumerate(found.predictions.items()):
                scores, subject = scores_of(metrics, channel.name), f"{found.name}: {channel.name}"
                row = ["" if place else subject, label, metrics["cases"], metrics.get("evaluations", 0)]
                rows.append([*row, cell(scores, key), *(cell(scores, k, interval=False) for k in others)])
        if len(channels) > SUMMARISED_FIELDS:
            notes.append(f"The report has all {len(channels)} fields of {found.name}.")
    header = ["field", "prediction", "cases", "evaluations", "error", *others.values()]
    used = [n for n in range(len(header)) if any(row[n] != MISSING for row in rows)]
    caption = " ".join([*dict.fromkeys(notes), INTERVALS])
    return Table([header[n] for n in used], [[row[n] for n in used] for row in rows], caption)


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


def distances(found: Findings) -> Table:
    caption = (
        "No case has one right answer here, so one draw for each is compared with the test set as a "
        "whole, in standard deviations. The energy distance between whole fields is 0 for equal laws, and "
        "the distance of values is W₁ between all their values pooled. Training fields show what a "
        "perfect model would score."
    )
    keys = ["energy_distance", "value_distance", "spread_ratio"]
    return _scores(found, found.predictions, ["cases", "evaluations"], keys, caption)


def rollout(found: Findings, metrics: Metrics) -> Table:
    steps = metrics["steps"]
    names = [name for name in steps[1] if name != "calibration"]
    rows = [
        [channel.name, step, *(cell(scores[name][channel.name], channel.convention) for name in names)]
        + [cell(scores["calibration"][channel.name], "spread_over_skill")]
        for channel in found.cases.channels
        for step, scores in steps.items()
        if step.bit_count() == 1 or step == len(steps)
    ]
    caption = (
        f"Rollouts of {metrics['draws']} draws by sampler {metrics['sampler']}, from {metrics['cases']} "
        f"test cases: the error of their average, in the summary's convention. {INTERVALS}"
    )
    header = ["field", "step", *(name.replace("_", " ") for name in names), "spread / skill"]
    return Table(header, rows, caption)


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
    verdict = {
        True: "The terms fall at the finest scales, so the target looks inside it, as the theory assumes.",
        False: "The terms do not fall at the finest scales, so the target looks outside it, and the theory's "
        "guarantees may not hold as the grid is refined. A rougher covariance has a larger space.",
        None: "This grid has too few octaves to tell whether the sum converges.",
    }[roughness["inside"]]
    about_norm = f"An estimate of the target's squared norm in the Cameron–Martin space of C. {verdict}"
    drift = [["Lipschitz constant", *bound["lipschitz"]], ["drift's loss", *bound["losses"]]]
    octaves = ["octave up to wave number", *map(spelled, roughness["wave_numbers"])]
    return [
        Table(["t", *map(spelled, bound["times"])], drift, about_bound),
        Table(octaves, [["term of the norm", *roughness["terms"]]], about_norm),
    ]
