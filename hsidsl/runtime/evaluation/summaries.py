"""Tests of whole draws by their summaries, which draws that are right at each point can still get wrong."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.evaluation.evidence import departure
from hsidsl.runtime.evaluation.ranks import contrasts, coverage, rank_counts
from hsidsl.runtime.evaluation.scores import Channel, Sums
from hsidsl.runtime.fields import FieldSet

SUMMARIES = ("mean", "maximum", "minimum", "roughness")
ROUNDING = 1e-12  # of sums in float64, which would otherwise break ties such as a two-valued field's


def summarise(x: Tensor, grid: Grid) -> Tensor:
    """Of fields (..., *grid, channel), over the points that are not NaN: (..., channel, summary)."""
    values = x.flatten(-1 - grid.ndim, -2)
    missing, weights = values.isnan(), grid.weights().flatten()[:, None].to(x)
    summaries = (
        (values * weights).nansum(-2) / (~missing * weights).sum(-2),
        values.masked_fill(missing, -math.inf).amax(-2),
        values.masked_fill(missing, math.inf).amin(-2),
        torch.stack(
            [face * step.nansum(-2) for face, step in zip(grid.faces(), grid.steps(x), strict=True)]
        ).sum(0),
    )
    return torch.stack(summaries, -1).masked_fill(missing.all(-2)[..., None], math.nan)


def summary_sums(samples: Tensor, truth: Tensor, grid: Grid) -> Sums:
    """For physical samples (case, draw, *grid, channel). Each sum is (case, channel, summary[, rank])."""
    drawn = summarise(samples.masked_fill(truth[:, None].isnan(), math.nan), grid).movedim(1, -1)
    true = summarise(truth, grid)
    misses = drawn - true[..., None]
    tied = misses.abs() <= ROUNDING * true.abs().amax(-1)[..., None, None]
    ranks = rank_counts(misses.masked_fill(tied, 0)[..., None, :], ~true.isnan()[..., None])
    sums = {"ranks": ranks, "truth": true, "draws": drawn.mean(-1), "miss": misses.abs().mean(-1)}
    return {key: value.cpu() for key, value in sums.items()}


def summary_sums_of(side: FieldSet, samples: Tensor, truth: Tensor, grid: Grid) -> Sums:
    """From standardised values, with each field on its own space."""
    samples, truth = side.physical(samples), side.physical(truth)
    if not side.spaces:
        return summary_sums(samples, truth, grid)
    parts = []
    for part in side.spaces.parts:
        drawn, true = (part.placement.picked(x[..., part.physical]) for x in (samples, truth))
        parts.append(summary_sums(drawn, true, part.placement.own))
    return {key: torch.cat([sums[key] for sums in parts], 1) for key in parts[0]}


def summary_tests(sums: Sums, channels: Sequence[Channel]) -> dict[str, dict[str, Any]]:
    """For each channel and summary. A scalar has only its value."""
    tests: dict[str, dict[str, Any]] = {}
    for index, channel in enumerate(channels):
        tests[channel.name], errors = {}, (sums["draws"] - sums["truth"])[:, index, :1]
        for place, summary in enumerate(["value"] if channel.scalar else SUMMARIES):
            s = {key: value[:, index, place] for key, value in sums.items()}
            low, out = contrasts(s["ranks"])
            tests[channel.name][summary] = {
                **{key: float(s[key].nanmean()) for key in ("truth", "draws", "miss")},
                "coverage_90": coverage(s["ranks"], s["ranks"].sum(1)),
                "rank_histogram": (s["ranks"].sum(0) / s["ranks"].sum()).tolist(),
                "too_high": departure(low, errors),
                "too_narrow": departure(out, errors),
            }
    return tests
