"""Choosing some of a set's cases."""

import torch
from torch import Tensor

GOLDEN_RATIO = 0.618034


def spread_out(count: int, most: int) -> Tensor:
    """Up to `most` of `count` indices, one from each of equal runs.

    The first few of a time series would be alike, and evenly spaced ones could all begin trajectories.
    """
    return one_of_each_run(torch.tensor(count), min(count, most))


def one_of_each_run(count: Tensor, runs: int) -> Tensor:
    edges = torch.arange(runs + 1, device=count.device) * count // max(runs, 1)
    return (
        edges[..., :-1] + (torch.arange(runs, device=count.device) * GOLDEN_RATIO % 1 * edges.diff()).long()
    )
