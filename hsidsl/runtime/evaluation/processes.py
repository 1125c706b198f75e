"""The report of a process: what the weights say, and the error against the exact bridge where one exists."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.exact import Marginals, exact_bridge
from hsidsl.runtime.inference.paths import Sample, TrainedCondition, caution, spelled
from hsidsl.runtime.inference.scores import TrainedScore
from hsidsl.runtime.report import Picture, Report, Section, Table
from hsidsl.runtime.report.paths import picture, score_picture
from hsidsl.runtime.runs import Run

Given = Callable[[tuple[int, ...]], np.ndarray | None]
"""From Y's shape to the values for a condition that serves any, or to None for held-out ones."""

MOST_DRAWS, BUDGET_NUMBERS = 20_000, 4_000_000
HELD_OUT_VALUES = 4
COLUMNS = {
    "covered": "covers Y",
    "ess": "ESS",
    "untrained_ess": "ESS untrained",
    "density": "density",
    "exact_density": "exact density",
    "mvc": "MVc",
    "mvw2": "MVw2",
    "dist": "Dist",
    "score_identity_error": "score identity error",
}
CAPTION = (
    "ESS is the effective sample size as a share of the paths. MVc and MVw2 compare unweighted marginals "
    "with the exact ones. Dist is the mean distance from the value given; for an exact Y, a guided last step "
    "makes it 0. Whether a model covers Y is also judged on the fixed batch that sample.py checks."
)


@dataclass
class Findings:
    rows: list[dict[str, Any]] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def report(
    name: str,
    run: Run,
    models: list[TrainedCondition | TrainedScore],
    given: Given,
    draws: int | None,
    seed: int,
) -> Report:
    found, trained, metrics = {}, {}, {}
    for model in models:
        each = (
            _score(model, seed) if isinstance(model, TrainedScore) else _condition(model, given, draws, seed)
        )
        found[model.name], trained[model.name] = each, run.load(model.name, model.task.settings)
        metrics[model.name] = each.rows[0] | {"values": each.rows, "training": trained[model.name].summary}
    rows = [(task, row) for task, findings in found.items() for row in findings.rows]
    keys = [key for key in COLUMNS if any(key in row for _, row in rows)]
    cells = [[task, row.get("label"), *(_cell(row.get(key)) for key in keys)] for task, row in rows]
    return Report(
        name,
        {"conditions": metrics},
        Table(["condition", "given", *(COLUMNS[key] for key in keys)], cells, CAPTION * ("ess" in keys)),
        [Section(task, findings.pictures) for task, findings in found.items()],
        [warning for findings in found.values() for warning in findings.warnings],
        {"evaluation": seed},
        trained=trained,
    )


def _cell(value: Any) -> Any:
    return ("yes" if value else "NO") if isinstance(value, bool) else value


def _condition(model: TrainedCondition, given: Given, draws: int | None, seed: int) -> Findings:
    sampler, chain, findings = model.sampler, model.chain, Findings()
    values = sampler.given
    if sampler.amortised and (chosen := given(sampler.guide.shape)) is not None:
        values = sampler.values(chosen)
    if values is None:
        cold = torch.zeros(4 * HELD_OUT_VALUES, device=chain.device)
        _, values = sampler.observations(model.task.draws(len(cold), "held out", seed), cold)
        values = values[values.isfinite().all(1)][:HELD_OUT_VALUES]
    if draws is None:
        draws = min(max(BUDGET_NUMBERS // (model.numbers * len(values)), 256), MOST_DRAWS)
    free = chain.physical(sampler.survey.states.transpose(0, 1)).cpu()
    for case, y in enumerate(values[:, None]):
        fault = model.fault(y)
        row = {"label": spelled(y), "given": y[0].tolist(), "covered": not fault}
        findings.rows.append(row)
        try:
            sample = model.unchecked(y, draws, seed, case)
        except UserError:
            if not fault:
                raise
            findings.warnings.append(fault)
            continue
        fault = fault or model.fault(y, sample)
        measured, exact = measure(model, y, sample)
        row["covered"] = not fault
        row |= measured | {"untrained_ess": TrainedCondition(model.task, None).quality(y).ess}
        if warning := fault or caution(model.name, sample.quality):
            findings.warnings.append(warning)
        if case < HELD_OUT_VALUES:
            drawn = picture(chain, sample.paths, free.to(sample.paths), exact)
            findings.pictures.append(Picture(drawn.figure, f"Y = {spelled(y)}. {drawn.caption}"))
    return findings


def measure(model: TrainedCondition, y: Tensor, sample: Sample) -> tuple[dict[str, Any], Marginals | None]:
    """A sample's figures, and the exact marginals if the bridge has independent coordinates."""
    chain, guide, quality = model.chain, model.sampler.guide, sample.quality
    free = model.sampler.survey.states

    def distance(observed: Tensor) -> float:
        return float((observed.reshape(len(observed), -1) - y).norm(dim=1).mean())

    figures = {
        "draws": len(sample.paths),
        "ess": quality.ess,
        "density": quality.density,
        "log_density": quality.log_density,
        "density_relative_error": quality.density_error,
        "lost": quality.lost,
        "dist": distance(guide.function(chain.tensor(sample.paths[:, -1]))),
        "unconditioned_dist": distance(guide.observe(free[-1])),
    }
    visited = torch.cat([chain.tensor(sample.paths[:500]).reshape(-1, chain.size), free.flatten(0, 1)])
    if not (exact := guide.pinned and exact_bridge(chain, y[0], visited)):
        return figures, None
    marginals, log_density = exact
    errors = marginals.errors(Marginals.of(sample.paths))
    return figures | errors | {"exact_density": math.exp(log_density)}, marginals


def _score(model: TrainedScore, seed: int) -> Findings:
    """Any score s of X satisfies E[s (X - E X)] = -1 in each coordinate, which needs no ground truth."""
    paths, scores = (each.reshape(*each.shape[:2], -1)[:, 1:] for each in model.along_paths(2048, seed))
    identity = (scores * (paths - paths.nanmean(0))).nanmean(0)
    row = {"score_identity_error": float((identity + 1).abs().mean())}
    times = model.chain.times[1:].cpu()
    return Findings([row], [score_picture(times, paths.transpose(0, 1), scores.transpose(0, 1))])
