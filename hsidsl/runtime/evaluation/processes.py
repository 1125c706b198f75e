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
from hsidsl.runtime.inference.paths import Sample, TrainedCondition
from hsidsl.runtime.inference.scores import TrainedScore
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.progress import counted, stage

Given = Callable[[tuple[int, ...]], np.ndarray | None]
"""From Y's shape to the values for a condition that serves any, or to None for held-out ones."""

MOST_DRAWS, BUDGET_NUMBERS = 20_000, 4_000_000
HELD_OUT_VALUES = 4
EXAMPLE_PATHS = 24
CURVE_POINTS = 7
MOST_ROUTES, ROUTE_PATHS, LEAST_SHARE = 8, 4, 0.005  # that are pictured


class Example(NamedTuple):
    """A few paths for one value of Y, (draw, time, *state), on the CPU."""

    label: str
    paths: Tensor
    exact: Marginals | None
    routes: list[tuple[float, Tensor]]  # each one's share, and some of its paths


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


@stage("scoring each value")
def evaluate_condition(
    model: TrainedCondition, given: Given, settings: list[dict[str, float]], draws: int | None, seed: int
) -> ConditionFindings:
    """`settings` are of the parameters. One that names none leaves the choice open."""
    chain, values = model.chain, _values(model, given, settings, seed)
    free = Pilot(chain).states
    findings = ConditionFindings(chain, chain.physical(free[:, :EXAMPLE_PATHS].transpose(0, 1)).cpu())
    for case, y in enumerate(counted(values[:, None], len(values))):
        fault, numbers = model.fault(y), model.observation.numbers
        row = {
            "label": model.label(y).removeprefix("Y = "),
            "given": y[0, :numbers].tolist(),
            "covered": not fault,
        }
        row["parameters"] = dict(zip(chain.process.parameters, y[0, numbers:].tolist(), strict=True))
        findings.rows.append(row)
        try:
            steps = chain.steps if fault else model.steps_for(y)
            quick = min(max(BUDGET_NUMBERS // (steps * chain.size * len(values)), 256), MOST_DRAWS)
            sample = model.unchecked(y, quick if draws is None else draws, seed, case, steps)
        except UserError:
            if not fault:
                raise
            findings.warnings.append(fault)
            continue
        fault = fault or model.fault(y, sample)
        measured, exact = measure(model, y, sample, free)
        row["covered"] = not fault
        row |= measured | {"untrained_ess": model.untrained().quality(y).ess}
        if not fault and (step := sample.step_error):
            row |= {"step_error": step.estimate, "step_error_uncertainty": step.standard_error}
        findings.warnings += [fault] if fault else model.cautions(sample)
        if case < HELD_OUT_VALUES:
            shown = sample.paths[:EXAMPLE_PATHS].clone()
            findings.examples.append(Example(model.label(y), shown, exact, _routes(sample)))
    return findings


def _values(model: TrainedCondition, given: Given, settings: list[dict[str, float]], seed: int) -> Tensor:
    """Held-out values of Y come with their own parameters. Others get a few across each range."""
    values, ranges = model.task.given, model.chain.process.parameters
    if model.condition.amortised and (chosen := given(model.observation.shape)) is not None:
        values = model.values(chosen)
    if values is None:
        exploring = torch.zeros(4 * HELD_OUT_VALUES, device=model.chain.device)
        _, values = model.observation.simulate(model.task.draws(len(exploring), "held out", seed), exploring)
        values = values[values.isfinite().all(1)][:HELD_OUT_VALUES]
        if not settings[0]:
            return values
    if ranges and not settings[0]:
        middle = {name: sum(ends) / 2 for name, ends in ranges.items()}
        count = max(CURVE_POINTS // len(ranges), 2)
        settings = [middle | {name: float(at)} for name in ranges for at in np.linspace(*ranges[name], count)]
    numbers, rows = model.observation.numbers, [model.parameters(setting)[0] for setting in settings]
    return torch.stack([torch.cat([y[:numbers], row]) for y in values for row in rows])


def _routes(sample: Sample) -> list[tuple[float, Tensor]]:
    shares, weights = sample.shares[0].tolist(), sample.log_weights
    found = []
    for route, share in enumerate(shares[:MOST_ROUTES]):
        if share >= LEAST_SHARE:
            members = (sample.routes == route).nonzero()[:, 0]
            found.append(
                (share, sample.paths[members[weights[members] >= weights[members].median()][:ROUTE_PATHS]])
            )
    return found


def measure(
    model: TrainedCondition, y: Tensor, sample: Sample, free: Tensor
) -> tuple[dict[str, Any], Marginals | None]:
    """A sample's figures, and its exact marginals if they are known. `free` has a pilot's states."""
    observation, quality = sample.query.level(len(sample.times) - 1).sampler.observation, sample.quality
    chain, (shares, errors) = observation.chain_for(y), sample.shares
    taken = sample.routes.bincount() / len(sample.routes)
    kind = "probability" if observation.event else "density"
    figures = {
        "draws": len(sample.paths),
        "steps": chain.steps,
        "ess": quality.ess,
        kind: quality.density,
        f"log_{kind}": quality.log_density,
        f"{kind}_relative_error": quality.density_error,
        "lost": quality.lost,
        "routes": [
            {"share": share, "standard_error": error, "drawn": drawn}
            for share, error, drawn in torch.stack([shares, errors, taken], 1).tolist()
        ],
    }
    if observation.event:
        return figures, None
    states, wanted = chain.tensor(sample.paths[:2000]).transpose(0, 1), y[:, : observation.numbers]
    figures["dist"] = float((observation.along(states, physical=True) - wanted).norm(dim=1).mean())
    figures["unconditioned_dist"] = float((model.observation.along(free) - wanted).norm(dim=1).mean())
    visited = torch.cat([states[:, :500].reshape(-1, chain.size), free.flatten(0, 1)])
    if not (exact := observation.pinned and exact_bridge(chain, wanted[0], visited)):
        return figures, None
    marginals, log_density = exact
    return figures | marginals.errors(Marginals.of(sample.paths)) | {
        "exact_density": math.exp(log_density)
    }, marginals


def evaluate_score(model: TrainedScore, seed: int) -> ScoreFindings:
    """Any score s of X satisfies E[s (X - E X)] = -1 in each coordinate, which needs no ground truth."""
    paths, scores = (each.reshape(*each.shape[:2], -1)[:, 1:] for each in model.along_paths(2048, seed))
    identity = (scores * (paths - paths.nanmean(0))).nanmean(0)
    row = {"score_identity_error": float((identity + 1).abs().mean())}
    return ScoreFindings([row], model.chain.times[1:].cpu(), paths.transpose(0, 1), scores.transpose(0, 1))
