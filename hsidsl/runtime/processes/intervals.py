"""An event as a Gaussian reading: the one after which a normal forecast has its truncated moments."""

import math

import torch
from torch import Tensor

FAR = 40.0  # standard deviations beyond which an end of the interval cuts nothing off


def as_reading(mean: Tensor, variance: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The reading's gap from the forecast's mean, and its variance. All broadcast, number by number."""
    _, shift, removed = truncated(mean, variance, low, high)
    return shift / removed, variance * (1 / removed - 1)


def truncated(mean: Tensor, variance: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A normal law within the interval: its log mass, its mean's shift, and its variance's share lost."""
    deviation = variance.sqrt().clamp_min(1e-150)
    a, b = (low - mean) / deviation, (high - mean) / deviation
    flipped = a > -b  # only the lower tail keeps its precision
    a, b = (-b).where(flipped, a), (-a).where(flipped, b).clamp(-FAR * FAR, FAR)
    a = torch.maximum(a, b.clamp_max(0) - FAR).minimum(b - 1e-4)
    below_a, below_b = torch.special.log_ndtr(a), torch.special.log_ndtr(b)
    log_mass = below_b + (-(below_a - below_b).expm1()).log()
    at_a, at_b = ((-end.square() / 2 - log_mass).exp() / math.sqrt(2 * math.pi) for end in (a, b))
    shift = at_a - at_b
    removed = (shift.square() - a * at_a + b * at_b).clamp(1e-12, 1 - 1e-8)
    return log_mass, deviation * (-shift).where(flipped, shift), removed
