"""Scores of predictions against the truth.

Each chunk of cases is reduced to a few sums per case and channel, so memory does not grow with the fields.
Fields are standardised, and a NaN in the truth marks a point that is not scored. A NaN in a prediction is
never skipped: it makes the score NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from hsidsl.runtime.domains import weighed
from hsidsl.runtime.evaluation.estimates import Estimate, ratio
from hsidsl.runtime.evaluation.ranks import coverage, rank_counts
from hsidsl.runtime.fields.transforms import wrapped

Name = TypeVar("Name")
Sums = dict[str, Tensor]  # each (case, channel, ...)
Scores = dict[str, Estimate]


@dataclass(frozen=True)
class Channel:
    """A target channel: physical = offset + scale * standardised. `levels` are standardised."""

    name: str
    offset: float = 0.0
    scale: float = 1.0
    levels: tuple[float, ...] | None = None
    scalar: bool = False  # one number for each case, or for all
    period: float = 0.0  # standardised, if it is an angle

    @property
    def convention(self) -> str:
        """The error that heads the report. One number near the data's mean has no useful relative error."""
        if self.levels:
            return "wrong_points"
        return "rmse" if self.scalar or self.period else "relative_l2_standardised"


def by_name(chunks: Sequence[dict[Name, Sums]]) -> dict[Name, Sums]:
    """Joins the chunks' sums, which each chunk has under the same names."""
    return {
        name: {key: torch.cat([chunk[name][key] for chunk in chunks]) for key in sums}
        for name, sums in chunks[0].items()
    }


def _by_channel(x: Tensor, leading: int) -> Tensor:
    """(case, [draw,] *grid, channel) as (case, channel, point, draw)."""
    return x.reshape(len(x), x.shape[1] if leading == 2 else 1, -1, x.shape[-1]).permute(0, 3, 2, 1)


def _weights(truth: Tensor, shares: Tensor | None) -> Tensor:
    """Of each point of (case, channel, point, 1). They follow its `shares` of the region."""
    return weighed((~truth.isnan()).to(truth.dtype), None if shares is None else shares.flatten(1, -2))


def _total(values: Tensor, scored: Tensor) -> Tensor:
    return (values * scored).where(scored > 0, 0).sum(2, dtype=torch.float64).cpu()


def error_sums(
    guesses: Tensor, truth: Tensor, channels: Sequence[Channel], shares: Tensor | None = None
) -> Sums:
    """For guesses (case, draw, *grid, channel). Each sum is (case, channel, draw or 1)."""
    x, y = _by_channel(guesses, 2), _by_channel(truth, 1)
    scored = _weights(y, shares)
    constants = [(c.offset / c.scale, sum(c.levels or ()) / 2, c.period) for c in channels]
    shift, middle, period = y.new_tensor(constants).T[..., None, None]
    return {
        "points": _total(torch.ones_like(y), scored),
        "squared": _total(wrapped(x - y, period).square(), scored),
        "wrong": _total(((x > middle) != (y > middle)) + 0 * x, scored),
        "standardised": _total(y.square(), scored),
        # A field of physical zeros comes back from float32 as rounding, which must not become a denominator.
        "physical": _total((y + shift).square() * ((y + shift).abs() > 1e-6 * shift.abs()), scored),
    }


def errors(sums: Sums, channels: Sequence[Channel]) -> dict[str, Scores]:
    """Each channel's error in each convention. Over draws, it is the expected error of one."""
    scores = {}
    for index, channel in enumerate(channels):
        s = {key: value[:, index] for key, value in sums.items()}
        points = s["points"][:, 0]
        scores[channel.name] = {
            "relative_l2_standardised": _relative(s["squared"], s["standardised"]),
            "relative_l2_physical": _relative(s["squared"], s["physical"]),
            "rmse": ratio(s["squared"].mean(1) * channel.scale**2, points).map(math.sqrt),
        }
        if channel.levels:
            scores[channel.name]["wrong_points"] = ratio(s["wrong"].mean(1), points, share=True)
    return scores


def rmse_ratios(sums: Sums, other: Sums, channels: Sequence[Channel]) -> Scores:
    """Both are on the same cases, so this interval is far narrower than each error's own."""
    pairs = zip(channels, sums["squared"].mean(2).T, other["squared"].mean(2).T, strict=True)
    return {channel.name: ratio(above, below).map(math.sqrt) for channel, above, below in pairs}


def _relative(squared: Tensor, reference: Tensor) -> Estimate:
    """‖guess − truth‖ / ‖truth‖ for each case, then averaged over the cases whose truth is not zero."""
    return ratio((squared / reference).sqrt().mean(1), reference[:, 0] > 0)


def ensemble_sums(samples: Tensor, truth: Tensor, shares: Tensor | None = None) -> Sums:
    """For samples (case, draw, *grid, channel). Each sum is (case, channel); `ranks` has one more axis."""
    x, y = _by_channel(samples, 2), _by_channel(truth, 1)
    scored, draws = _weights(y, shares), x.shape[-1]
    misses = (x - y).contiguous().sort().values
    average = misses.mean(-1, keepdim=True)
    # Half the mean distance between two different draws, from their order.
    weights = torch.arange(1 - draws, draws, 2, device=x.device) / max(draws * (draws - 1), 1)
    crps = (misses.abs() / draws - weights * misses).sum(-1, keepdim=True)
    variance = (misses - average).square().sum(-1, keepdim=True) / max(draws - 1, 1)
    return {
        "points": _total(torch.ones_like(y), scored)[..., 0],
        "crps": _total(crps, scored)[..., 0],
        "variance": _total(variance, scored)[..., 0],
        "squared": _total(average.square(), scored)[..., 0],
        "ranks": rank_counts(misses, (scored + 0 * variance).where(scored > 0, 0)[..., 0]).cpu(),
    }


def calibration(sums: Sums, channels: Sequence[Channel]) -> dict[str, Scores]:
    """Fair CRPS in physical units, spread over skill, and the coverage of 90% intervals."""
    draws = sums["ranks"].shape[-1] - 1
    scores = {}
    for index, channel in enumerate(channels):
        s = {key: value[:, index] for key, value in sums.items()}
        spread_over_skill = ratio((draws + 1) / draws * s["variance"], s["squared"]).map(math.sqrt)
        scores[channel.name] = {
            "crps": ratio(s["crps"] * channel.scale, s["points"]),
            "spread_over_skill": spread_over_skill if draws > 1 else Estimate(),
            "coverage_90": Estimate() if channel.levels else coverage(s["ranks"], s["points"]),
        }
    return scores
