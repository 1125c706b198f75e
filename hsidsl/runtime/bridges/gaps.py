"""First guesses at the values between sensors and inside gaps, for a network to improve on."""

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.tracing import rows_where

MOST_PATTERNS = 48


def cases_at_once(x: Tensor, entries: int) -> int:
    """Where each needs a matrix of so many `entries`. A CPU keeps to its cache, and a GPU saves launches."""
    return max(2**18 // entries, 32 if x.is_cuda else 1)


class Patterns(nn.Module):
    """The Gaussian posterior mean in the span of the training anomalies' leading principal components.

    It is linear in the readings, so it still holds where later data drift out of the training range.
    """

    patterns: Tensor  # (pattern, *grid, channel), each scaled by its standard deviation
    leftover: Tensor  # the variance of a reading that the patterns do not explain

    def __init__(self, grid: Grid, channels: int) -> None:
        super().__init__()
        self.register_buffer("patterns", torch.zeros(MOST_PATTERNS, *grid.shape, channels))
        self.register_buffer("leftover", torch.ones(channels))

    def fit(self, clean: Tensor, measured: Tensor, most: int = MOST_PATTERNS) -> None:
        cases = clean.nan_to_num().flatten(1)[:: -(-len(clean) // 512)]
        # With more, they would fit the training cases far better than new ones.
        count = min(most, len(cases) // 4)
        weights = torch.linalg.eigh((cases @ cases.T).double()).eigenvectors.flip(1)[:, :count].float()
        self.patterns[count:] = 0
        self.patterns[:count] = (weights.T @ cases).view(count, *clean.shape[1:]) / len(cases) ** 0.5
        rest = (cases - weights @ (weights.T @ cases)).view(-1, *clean.shape[1:])
        errors = [x.square().flatten(0, -2).nanmean(0).nan_to_num() for x in (rest, measured - clean, clean)]
        self.leftover.copy_(2 * errors[0] + errors[1] + 1e-4 * errors[2] + 1e-10)

    def forward(self, x: Tensor) -> Tensor:
        patterns, weights = self.patterns.flatten(1), (~x.isnan() / self.leftover).flatten(1)
        precisions = []
        for rows in weights.split(cases_at_once(x, patterns.numel())):
            read = rows_where(rows.any(0))
            seen = patterns.index_select(1, read).double()  # so that skipped points change no rounding
            precisions.append((seen * rows[:, None, read]) @ seen.T)
        precision = torch.cat(precisions) + torch.eye(len(patterns), device=x.device)
        evidence = (x.nan_to_num().flatten(1) * weights) @ patterns.T
        amounts = torch.linalg.solve_ex(precision, evidence.double()).result
        return (amounts.float() @ patterns).view(x.shape)
