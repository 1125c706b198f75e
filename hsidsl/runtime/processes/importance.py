"""Importance weights. Log weights are (groups, paths): the paths of a group share one value of Y."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

LOST_PENALTY = 20.0  # nats that a lost path counts below its group's mean


def normalised(log_weights: Tensor, power: float = 1.0) -> Tensor:
    """Each group's weights with mean 1, or all 0 if it lost every path."""
    tempered = torch.where(log_weights.isfinite(), power * log_weights, -math.inf)
    return tempered.softmax(1).nan_to_num() * log_weights.shape[1]


def effective_share(weights: Tensor) -> float:
    """The effective sample size over the number of paths."""
    return float(weights.mean() ** 2 / weights.square().mean().clamp_min(1e-300))


def tempered(log_weights: Tensor, least_share: float) -> Tensor:
    """The weights, raised to the largest power up to 1 that leaves this effective share of the paths."""
    least_share *= float(log_weights.isfinite().double().mean())
    low, power = 0.0, 1.0
    if effective_share(normalised(log_weights)) < least_share:
        for halvings in range(1, 16):
            power = low + 0.5**halvings
            if effective_share(normalised(log_weights, power)) >= least_share:
                low = power
    return normalised(log_weights, power)


def divergence(log_weights: Tensor) -> float:
    """An estimate of KL(paths ‖ exact conditioned paths), which is steadier than the effective share."""
    groups = log_weights[log_weights.isfinite().any(1)]
    found = groups.where(groups.isfinite(), math.nan)
    filled = groups.where(groups.isfinite(), found.nanmean(1, keepdim=True) - LOST_PENALTY)
    return float((filled.logsumexp(1) - math.log(groups.shape[1]) - filled.mean(1)).mean())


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
        log_density = float(log_weights.logsumexp(0)) - math.log(count)
        return cls(ess, log_density, error, 1 - float(log_weights.isfinite().double().mean()))
