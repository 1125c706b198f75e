"""A process's figures: what the weights say, and the error against the exact bridge where one exists."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.exact import Marginals, exact_bridge
from hsidsl.runtime.inference.paths import Sample, TrainedCondition, caution, spelled
from hsidsl.runtime.inference.scores import TrainedScore
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.pilot import Pilot

Given = Callable[[tuple[int, ...]], np.ndarray | None]
"""From Y's shape to the values for a condition that serves any, or to None for held-out ones."""

MOST_DRAWS, BUDGET_NUMBERS = 20_000, 4_000_000
HELD_OUT_VALUES = 4
EXAMPLE_PATHS = 24


class Example(NamedTuple):
    """A few paths for one value of Y, (draw, time, *state), on the CPU."""

    label: str
    paths: Tensor
    exact: Marginals | None


@dataclass
class ConditionFindings:
    chain: Chain
    free: Tensor  # a few unconditioned paths
    rows: list[dict[str, Any]] = field(default_factory=list)  # one for each value of Y
    examples: list[Example] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class ScoreFindings:
    rows: list[dict[str, Any]]
    times: Tensor
    states: Tensor  # (time, path, size)
    scores: Tensor
    warnings: list[str] = field(default_factory=list)


def evaluate_condition(
    model: TrainedCondition, given: Given, draws: int | None, seed: int
) -> ConditionFindings:
    chain, values = model.chain, model.task.given
    if model.condition.amortised and (chosen := given(model.observation.shape)) is not None:
        values = model.values(chosen)
    if values is None:
        exploring = torch.zeros(4 * HELD_OUT_VALUES, device=chain.device)
        _, values = model.observation.simulate(model.task.draws(len(exploring), "held out", seed), exploring)
        values = values[values.isfinite().all(1)][:HELD_OUT_VALUES]
    if draws is None:
        draws = min(max(BUDGET_NUMBERS // (model.numbers * len(values)), 256), MOST_DRAWS)
    free = Pilot(chain).states
    findings = ConditionFindings(chain, chain.physical(free[:, :EXAMPLE_PATHS].transpose(0, 1)).cpu())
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
        measured, exact = measure(model, y, sample, free)
        row["covered"] = not fault
        row |= measured | {"untrained_ess": model.untrained().quality(y).ess}
        if warning := fault or caution(model.name, sample.quality):
            findings.warnings.append(warning)
        if case < HELD_OUT_VALUES:
            findings.examples.append(Example(spelled(y), sample.paths[:EXAMPLE_PATHS].clone(), exact))
    return findings


def measure(
    model: TrainedCondition, y: Tensor, sample: Sample, free: Tensor
) -> tuple[dict[str, Any], Marginals | None]:
    """A sample's figures, and its exact marginals if they are known. `free` has a pilot's states."""
    chain, observation, quality = model.chain, model.observation, sample.quality

    def distance(observed: Tensor) -> float:
        return float((observed.reshape(len(observed), -1) - y).norm(dim=1).mean())

    figures = {
        "draws": len(sample.paths),
        "ess": quality.ess,
        "density": quality.density,
        "log_density": quality.log_density,
        "density_relative_error": quality.density_error,
        "lost": quality.lost,
        "dist": distance(observation.function(chain.tensor(sample.paths[:, -1]))),
        "unconditioned_dist": distance(observation(free[-1])),
    }
    visited = torch.cat([chain.tensor(sample.paths[:500]).reshape(-1, chain.size), free.flatten(0, 1)])
    if not (exact := observation.pinned and exact_bridge(chain, y[0], visited)):
        return figures, None
    marginals, log_density = exact
    errors = marginals.errors(Marginals.of(sample.paths))
    return figures | errors | {"exact_density": math.exp(log_density)}, marginals


def evaluate_score(model: TrainedScore, seed: int) -> ScoreFindings:
    """Any score s of X satisfies E[s (X - E X)] = -1 in each coordinate, which needs no ground truth."""
    paths, scores = (each.reshape(*each.shape[:2], -1)[:, 1:] for each in model.along_paths(2048, seed))
    identity = (scores * (paths - paths.nanmean(0))).nanmean(0)
    row = {"score_identity_error": float((identity + 1).abs().mean())}
    return ScoreFindings([row], model.chain.times[1:].cpu(), paths.transpose(0, 1), scores.transpose(0, 1))
