"""Choosing some of a set's cases."""

import torch
from torch import Tensor


def spread_out(count: int, most: int) -> Tensor:
    """Up to `most` of `count` indices, evenly spaced: the first few of a time series would all be alike."""
    kept = min(count, most)
    return torch.arange(kept) * count // max(kept, 1)
