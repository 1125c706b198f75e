"""An event as a Gaussian reading: the one after which a normal forecast has its truncated moments."""

import math

import torch
from torch import Tensor

FAR = 40.0  # standard deviations beyond which an end of the interval cuts nothing off


def as_reading(mean: Tensor, variance: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The reading's gap from the forecast's mean, and its variance. All broadcast, number by number."""
    deviation = variance.sqrt().clamp_min(1e-150)
    a, b = (low - mean) / deviation, (high - mean) / deviation
    flipped = a > -b  # only the lower tail keeps its precision
    a, b = (-b).where(flipped, a), (-a).where(flipped, b).clamp(-FAR * FAR, FAR)
    a = torch.maximum(a, b.clamp_max(0) - FAR).minimum(b - 1e-4)
    below_a, below_b = torch.special.log_ndtr(a), torch.special.log_ndtr(b)
    log_mass = below_b + (-(below_a - below_b).expm1()).log() + math.log(2 * math.pi) / 2
    at_a, at_b = (-a.square() / 2 - log_mass).exp(), (-b.square() / 2 - log_mass).exp()
    shift = at_a - at_b
    removed = (shift.square() - a * at_a + b * at_b).clamp(1e-12, 1 - 1e-8)  # the share of the variance
    return deviation * (-shift).where(flipped, shift) / removed, variance * (1 / removed - 1)
