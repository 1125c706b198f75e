"""What a channel's training values look like, for finding its bounds and its tails."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.subsets import spread_out

SAMPLED_VALUES = 2**19  # of each channel
FEWEST_SAMPLED = 16  # cases


@dataclass(frozen=True)
class Survey:
    """The first three have an entry for every case that has values, in the data's order."""

    lows: np.ndarray
    highs: np.ndarray
    means: np.ndarray
    sample: np.ndarray  # (case, point) for cases spread over the set, with NaN where a value is missing

    @cached_property
    def values(self) -> np.ndarray:
        return self.sample[~np.isnan(self.sample)]

    @property
    def scalar(self) -> bool:
        return self.sample.shape[1] == 1

    def mirrored(self) -> "Survey":
        """Of minus the channel, whose lower bound is this one's upper bound."""
        return Survey(-self.highs, -self.lows, -self.means, -self.sample)


def survey(column: Column, rows: np.ndarray) -> list[Survey]:
    """One for each channel, from one pass over the rows."""
    points, channels = math.prod(column.shape[:-1]), column.shape[-1]
    summary, start = np.empty((3, len(rows), channels)), 0
    for block in column.blocks(rows):
        cases = block.reshape(len(block), points, channels)
        means = np.nansum(cases, 1, np.float64) / (~np.isnan(cases)).sum(1).clip(1)
        summary[:, start : start + len(block)] = np.fmin.reduce(cases, 1), np.fmax.reduce(cases, 1), means
        start += len(block)
    surveys = []
    for channel, (lows, highs, means) in enumerate(summary.transpose(2, 0, 1)):
        known = np.flatnonzero(~np.isnan(lows))
        chosen = known[spread_out(len(known), max(SAMPLED_VALUES // points, FEWEST_SAMPLED)).numpy()]
        sample = np.concatenate([block[..., channel] for block in column.blocks(rows[chosen])], dtype=float)
        surveys.append(Survey(lows[known], highs[known], means[known], sample.reshape(-1, points)))
    return surveys
