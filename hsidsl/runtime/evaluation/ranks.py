"""Where the truth falls among the draws. For a right model, each of the ranks is as likely."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.evaluation.estimates import Estimate, ratio

TAIL = 0.05
FEWEST_FOR_COVERAGE = 19  # whose range is a 90% interval; with fewer, a miss would earn part of a hit


def rank_counts(misses: Tensor, weights: Tensor) -> Tensor:
    """From draws less the truth (..., point, draw) to the weight of the points at each rank (..., rank).

    Where draws equal the truth, it takes each of their ranks in equal shares.
    """
    below, up_to = (misses < 0).sum(-1), (misses <= 0).sum(-1)
    share = weights.double() / (up_to - below + 1)
    rises = share.new_zeros(*share.shape[:-1], misses.shape[-1] + 2).scatter_add(-1, below, share)
    return rises.scatter_add(-1, up_to + 1, -share).cumsum(-1)[..., :-1]


def coverage(counts: Tensor, points: Tensor) -> Estimate:
    """The share within the central 90% of the ranks (case, rank), which is unbiased for any ensemble size."""
    ranks = counts.shape[-1]
    edges = torch.linspace(0, 1, ranks + 1, dtype=torch.float64).clamp(TAIL, 1 - TAIL)
    inside = ratio(counts @ (edges.diff() * ranks), points, share=True)
    return inside if ranks > FEWEST_FOR_COVERAGE else Estimate()


def contrasts(counts: Tensor) -> tuple[Tensor, Tensor]:
    """How low and how far out the truth lies in each case, with mean 0 and variance 1 for flat ranks."""
    slope = torch.linspace(1, -1, counts.shape[-1], dtype=torch.float64)
    low, out = (counts @ ((x - x.mean()) / x.std(correction=0)) for x in (slope, slope.square()))
    empty = counts.sum(-1) == 0
    return low.masked_fill(empty, math.nan), out.masked_fill(empty, math.nan)
