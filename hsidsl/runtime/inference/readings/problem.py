"""Some cases' prior and readings, with what both stages of a draw ask of them."""

from collections.abc import Callable

import torch
from torch import Tensor

from hsidsl.runtime.inference.readings.linearisation import Linearisation, has_matrix, is_affine, linearised
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.stacked import Readings
from hsidsl.runtime.randomness import Draws, Key

PAIRS = 4  # of states, about which curved readings are linearised

Randomness = Callable[[Tensor, int, Key], Draws]  # for these cases, so many rows each, and a purpose


class Problem:
    def __init__(self, prior: Prior, readings: Readings, randomness: Randomness) -> None:
        self.prior, self.readings, self.randomness = prior, readings, randomness
        self.cases = torch.arange(len(prior.cases), device=prior.mean.device)
        self.affine = is_affine(prior, readings)
        self._fixed: Linearisation | None = None
        if self.affine and has_matrix(prior, readings):
            self._fixed = linearised(prior, readings, torch.zeros_like(prior.spectrum))

    def prior_of(self, cases: Tensor) -> Prior:
        return self.prior if len(cases) == len(self.cases) else self.prior.of(cases)

    def linear(self, cases: Tensor, centre: Tensor, spread: Tensor | None = None) -> Linearisation:
        if self._fixed:
            return self._fixed if len(cases) == len(self.cases) else self._fixed.of(cases)
        return linearised(self.prior_of(cases), self.readings.of(cases), centre, spread)

    def spread(self, cases: Tensor, draws: int, level: int, pairs: int = PAIRS) -> Tensor | None:
        """Draws of what the noise at this level hides, (pair, case, draw, mode), if readings are curved."""
        if self.affine:
            return None
        variance = self.prior_of(cases).variance(self.prior.sigmas[level])
        random = self.randomness(cases, draws, ("spread", level))
        return torch.stack([normal(random, variance) for _ in range(pairs)])


def normal(random: Draws, variance: Tensor) -> Tensor:
    """(case, draw, length), with these variances."""
    return random.normal(variance.shape[2]).unflatten(0, (len(variance), -1)) * variance.sqrt()
