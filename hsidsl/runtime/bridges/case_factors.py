"""A factor on each case's spread, from how the spread fared on held-out cases like it.

The learned error scale misses rare kinds of case, such as the first step of each trajectory, and cannot know
which kinds generalise badly.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.domains import Grid, radial_spectrum

BANDS = 8
FEWEST_CASES = 64
LEAST_EXPLAINED = 0.2  # of the variance of the logarithm of error over spread, on cases left out in turn
FACTORS = (1 / 3, 5.0)  # the least and the greatest
RIDGES = (0.03, 0.3, 3.0)


def signature(fields: Tensor, grid: Grid) -> Tensor:
    """The logarithm of each channel's power in a few bands, (case, number)."""
    logs = (radial_spectrum(fields, grid)[1] * grid.size + 1e-10).log().mT
    return functional.adaptive_avg_pool1d(logs, min(BANDS, logs.shape[-1])).flatten(1)


@dataclass(frozen=True)
class CaseFactors:
    """A kernel ridge regression on signatures. It gives a case that is like no other a factor of 1."""

    signatures: Tensor  # (case, number)
    weights: Tensor  # (case, channel)

    @classmethod
    def fit(cls, signatures: Tensor, log_ratios: Tensor) -> "tuple[CaseFactors, Tensor] | None":
        """Also returns the factors that each case gets without its own part. None if nothing is gained."""
        if len(signatures) < FEWEST_CASES:
            return None
        targets = (log_ratios - log_ratios.mean(0)).double()
        values, vectors = torch.linalg.eigh(_kernel(signatures, signatures).double())
        fits = []
        for ridge in RIDGES:
            inverse = (vectors / (values + ridge)) @ vectors.T
            fits.append((inverse @ targets, inverse @ targets / inverse.diagonal()[:, None]))
        weights, missed = min(fits, key=lambda fit: float(fit[1].square().sum()))
        useful = missed.square().sum(0) < (1 - LEAST_EXPLAINED) * targets.square().sum(0)
        if not useful.any():
            return None
        return cls(signatures, (weights * useful).float()), ((targets - missed) * useful).exp().clamp(
            *FACTORS
        ).float()

    def factors(self, signatures: Tensor) -> Tensor:
        """(case, channel)."""
        return (_kernel(signatures, self.signatures) @ self.weights).exp().clamp(*FACTORS)


def _kernel(signatures: Tensor, known: Tensor) -> Tensor:
    unit = known.std(0).clamp_min(0.3) * known.shape[1] ** 0.5  # a band that hardly varies says nothing
    return torch.exp(-(torch.cdist((signatures / unit).double(), (known / unit).double()) ** 2)).float()
