"""Choosing some of a set's cases."""

import torch
from torch import Tensor

GOLDEN_RATIO = 0.618034


def spread_out(count: int, most: int) -> Tensor:
    """Up to `most` of `count` indices, one from each of equal runs.

    The first few of a time series would be alike, and evenly spaced ones could all begin trajectories.
    """
    kept = min(count, most)
    edges = torch.arange(kept + 1) * count // max(kept, 1)
    return edges[:-1] + (torch.arange(kept) * GOLDEN_RATIO % 1 * edges.diff()).long()
