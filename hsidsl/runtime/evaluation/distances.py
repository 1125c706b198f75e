"""Distances between two sets of fields, for bridges that match a law and not each case."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.evaluation.estimates import BLOCKS, Estimate
from hsidsl.runtime.evaluation.scores import Channel, Scores

QUANTILES = 1000


def distances(fields: Tensor, truth: Tensor, channels: Sequence[Channel]) -> dict[str, Scores]:
    """Compares equally many standardised fields (case, *grid, channel), channel by channel."""
    scores = {}
    for index, channel in enumerate(channels):
        x, y = (values[..., index].flatten(1).double() for values in (fields, truth))
        scores[channel.name] = {
            "energy_distance": energy_distance(x, y),
            "value_distance": Estimate(float((_quantiles(x) - _quantiles(y)).abs().mean())),
            "spread_ratio": Estimate(float((_variance(x) / _variance(y)).sqrt())),
        }
    return scores


def energy_distance(x: Tensor, y: Tensor) -> Estimate:
    """2E‖X − Y‖ − E‖X − X'‖ − E‖Y − Y'‖ for rows of x and y, without bias: zero for equal laws.

    Row i is never compared with row i, since a draw and the truth of one case need not be independent.
    The interval is a jackknife's, which is on the wide side when the laws are close.
    """
    from scipy.special import stdtrit

    count = len(x)
    if count < 2:
        return Estimate()
    across = _pairwise(x, y)
    terms = (across + across.T - _pairwise(x, x) - _pairwise(y, y)).fill_diagonal_(math.nan)
    value = float(terms.nanmean())
    if count < 4:
        return Estimate(value)
    blocks = torch.arange(count).tensor_split(min(count, BLOCKS))
    without = torch.stack(
        [terms.index_fill(0, b, math.nan).index_fill(1, b, math.nan).nanmean() for b in blocks]
    )
    margin = float(stdtrit(len(blocks) - 1, 0.975) * ((len(blocks) - 1) * without.var(correction=0)).sqrt())
    return Estimate(value, value - margin, value + margin)


def _pairwise(x: Tensor, y: Tensor) -> Tensor:
    """Root-mean-square distances between rows, over the points that both have."""
    has_x, has_y, x, y = (~x.isnan()).double(), (~y.isnan()).double(), x.nan_to_num(), y.nan_to_num()
    squared = x.square() @ has_y.T + has_x @ y.square().T - 2 * x @ y.T
    return (squared.clamp_min(0) / (has_x @ has_y.T)).sqrt()


def _quantiles(x: Tensor) -> Tensor:
    values = torch.from_numpy(np.sort(x[~x.isnan()].numpy()))  # several times as fast as torch
    places = (torch.arange(QUANTILES, dtype=torch.float64) + 0.5) / QUANTILES
    return values[(places * len(values)).long()] if len(values) else places * math.nan


def _variance(x: Tensor) -> Tensor:
    """The variance between cases, averaged over points."""
    freedom = ((~x.isnan()).sum(0) - 1).clamp_min(0)
    return (x - x.nanmean(0)).square().nansum() / freedom.sum()
