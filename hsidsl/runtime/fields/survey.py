"""What a channel's training values look like, for finding its bounds and its tails."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsidsl.runtime.fields.column import Column
from hsidsl.runtime.subsets import spread_out

SAMPLED_VALUES = 2**19  # of each channel, but of eight channels' worth in all
FEWEST_VALUES, FEWEST_CASES = 2**13, 128


@dataclass(frozen=True)
class Survey:
    """The first four have an entry for every case that has values, in the data's order."""

    lows: np.ndarray
    highs: np.ndarray
    means: np.ndarray
    stds: np.ndarray
    sample: np.ndarray  # (case, point) for some of each, with NaN where a value is missing

    @classmethod
    def of(cls, cases: np.ndarray) -> "Survey":
        """Of all the values of an array (case, point) without gaps."""
        return cls(*_summary(cases), cases)

    @cached_property
    def values(self) -> np.ndarray:
        """The sample's, or the cases' extremes if it happens to hold only gaps."""
        known = self.sample[~np.isnan(self.sample)]
        return known if len(known) > 1 else np.concatenate([self.lows, self.highs])

    @property
    def scalar(self) -> bool:
        return self.sample.shape[1] == 1

    def mirrored(self) -> "Survey":
        """Of minus the channel, whose lower bound is this one's upper bound."""
        return Survey(-self.highs, -self.lows, -self.means, self.stds, -self.sample)


def survey(column: Column, rows: np.ndarray) -> list[Survey]:
    """One for each channel, from one pass over the rows."""
    points, channels = math.prod(column.shape[:-1]), column.shape[-1]
    budget = max(8 * SAMPLED_VALUES // max(channels, 8), FEWEST_VALUES)
    cases = spread_out(len(rows), max(budget // points, FEWEST_CASES)).numpy()
    places = spread_out(points, budget // len(cases)).numpy()
    summaries, samples = np.empty((4, len(rows), channels)), np.empty((len(cases), len(places), channels))
    start = 0
    for block in column.blocks(rows):
        values, stop = block.reshape(len(block), points, channels), start + len(block)
        summaries[:, start:stop] = _summary(values)
        here = (start <= cases) & (cases < stop)
        samples[here], start = values[cases[here, None] - start, places], stop
    surveys = []
    for channel, summary in enumerate(summaries.transpose(2, 0, 1)):
        lows, highs, means, stds = summary[:, ~np.isnan(summary[0])]
        surveys.append(Survey(lows, highs, means, stds, samples[..., channel]))
    return surveys


def _summary(cases: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    counts = (~np.isnan(cases)).sum(1).clip(1)
    means = np.nansum(cases, 1, np.float64) / counts
    stds = np.sqrt(np.nansum((cases - means[:, None]) ** 2, 1) / counts)
    return np.fmin.reduce(cases, 1), np.fmax.reduce(cases, 1), means, stds
