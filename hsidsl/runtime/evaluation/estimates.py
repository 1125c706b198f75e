"""Averages over test cases, with confidence intervals."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.evaluation.evidence import Departure

BLOCKS = 20


class Estimate(NamedTuple):
    """A value and its 95% confidence interval. NaN stands for what the cases cannot tell."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def map(self, increasing: Callable[[float], float]) -> "Estimate":
        return Estimate(*map(increasing, self))


def ratio(above: Tensor, below: Tensor, share: bool = False) -> Estimate:
    """Σ above / Σ below, for one non-negative term of each per case. A `share` is at most 1.

    The interval comes from sums over blocks of neighbouring cases, because neighbours in a time series are
    not independent, and points within a case are even less so.
    """
    from scipy.special import stdtrit

    counted = below != 0
    terms = torch.stack([above[counted], below[counted]], dim=1).double()
    if len(terms) == 0:
        return Estimate()
    count = min(len(terms), BLOCKS)
    above, below = torch.stack([block.sum(0) for block in terms.tensor_split(count)]).T
    value = float(above.sum() / below.sum())
    if count == 1 or not math.isfinite(value):
        return Estimate(value)
    standard_error = float((above - value * below).std() * math.sqrt(count) / below.sum())
    margin = float(stdtrit(count - 1, 0.975)) * standard_error
    if share or not value:
        return Estimate(value, max(value - margin, 0.0), min(value + margin, 1.0))
    # Errors are skewed towards large values, and their logarithm is less so.
    return Estimate(value, value / math.exp(margin / value), value * math.exp(margin / value))


def plain(metrics: Any) -> Any:
    """Nested metrics with each estimate spelled out for JSON."""
    if isinstance(metrics, dict):
        return {key: plain(value) for key, value in metrics.items()}
    return metrics._asdict() if isinstance(metrics, Estimate | Departure) else metrics
