"""Importance weights. Log weights are (groups, paths): the paths of a group share one value of Y."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

HEAVIEST = 0.9  # at 1 the power law has no mean
HOPELESS = 1e3  # nats below the best path, as for one that must land from where the noise has died
LOST_PENALTY = 20.0  # nats that a lost path counts below its group's mean


def normalised(log_weights: Tensor, power: float = 1.0) -> Tensor:
    """Each group's weights with mean 1, or all 0 if it lost every path."""
    tempered = torch.where(log_weights.isfinite(), power * log_weights, -math.inf)
    return tempered.softmax(1).nan_to_num() * log_weights.shape[1]


def effective_share(weights: Tensor) -> float:
    """The effective sample size over the number of paths."""
    return float(weights.mean() ** 2 / weights.square().mean().clamp_min(1e-300))


def tempering(log_weights: Tensor, least_share: float) -> float:
    """The largest power up to 1 of the weights that leaves this effective share of the paths."""
    least_share *= float(log_weights.isfinite().double().mean())
    low, power = 0.0, 1.0
    if effective_share(normalised(log_weights)) < least_share:
        for halvings in range(1, 16):
            power = low + 0.5**halvings
            if effective_share(normalised(log_weights, power)) >= least_share:
                low = power
    return power


def tempered(log_weights: Tensor, least_share: float) -> Tensor:
    return normalised(log_weights, tempering(log_weights, least_share))


def balanced(log_weights: Tensor, routes: Tensor, priors: Tensor, even: float) -> Tensor:
    """Each group's weights with mean 1, of which the share `even` goes by its routes' `priors`.

    A route that is steered badly has small weights, and would otherwise never be learned.
    """
    taken = routes == torch.arange(len(priors), device=routes.device)[:, None, None]
    within = log_weights.where(taken, -math.inf).softmax(2).nan_to_num() * priors[..., None]
    evenly = within.sum(0) / within.sum((0, 2)).clamp_min(1e-300)[:, None] * log_weights.shape[1]
    return normalised(log_weights).lerp(evenly, even)


def divergence(log_weights: Tensor, counted: Tensor) -> float:
    """An estimate of KL(paths ‖ exact conditioned paths), which is steadier than the effective share.

    Paths that are not `counted` serve only to estimate the density.
    """
    sound = log_weights.isfinite().any(1)
    groups, counted = log_weights[sound], counted.view_as(log_weights)[sound]
    groups = groups.where(groups > groups.amax(1, keepdim=True) - HOPELESS, -math.inf)
    found = groups.where(groups.isfinite(), math.nan)
    filled = groups.where(groups.isfinite(), found.nanmean(1, keepdim=True) - LOST_PENALTY)
    typical = filled.where(counted, math.nan).nanmean(1)
    return float((filled.logsumexp(1) - math.log(groups.shape[1]) - typical).nanmean())


def unseen_tail(log_weights: Tensor) -> float:
    """The share of the mean that lies in weights too large to have been met, by Hill's fit of a power law.

    It is 0 for a tail light enough to have a variance, which the usual standard error then covers.
    """
    count = min(len(log_weights) // 5, round(3 * math.sqrt(len(log_weights))))
    largest = log_weights.topk(min(count + 1, len(log_weights))).values
    if count < 5 or not largest.isfinite().all():
        return 0.0
    power = min(float((largest[:-1] - largest[-1]).mean()), HEAVIEST)
    return float((largest[0] - log_weights.logsumexp(0)).exp()) * max(2 * power - 1, 0) / (1 - power)


@dataclass(frozen=True)
class Quality:
    """What one value's weights say, with no ground truth."""

    ess: float  # as a share of the paths
    log_density: float  # of Y at that value
    density_error: float  # the density's relative standard error
    lost: float  # the share of paths that became infinite or undefined, or could not land

    @property
    def density(self) -> float:
        return math.exp(min(self.log_density, 700))  # beyond it, exp overflows

    @classmethod
    def of(cls, log_weights: Tensor) -> "Quality":
        count, ess = len(log_weights), effective_share(normalised(log_weights[None]))
        error = math.sqrt(max(1 / ess - 1, 0) / count) if ess else math.inf
        error = math.hypot(error, unseen_tail(log_weights))
        log_density = float(log_weights.logsumexp(0)) - math.log(count)
        return cls(ess, log_density, error, 1 - float(log_weights.isfinite().double().mean()))
