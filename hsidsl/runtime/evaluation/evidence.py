"""How strongly the test cases speak against a model, when neighbouring cases may be alike."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

SMALLEST_FLAW = 0.25  # a departure of this size moves the probability of some interval by 10 points


class Departure(NamedTuple):
    """The mean of a term for each case, which for a right model is 0 and has a standard deviation of 1."""

    size: float = math.nan
    p_value: float = math.nan

    def is_flaw(self, level: float) -> bool:
        return self.p_value < level and abs(self.size) >= SMALLEST_FLAW


def departure(terms: Tensor, errors: Tensor | None = None, crossed: bool = False) -> Departure:
    """For the terms in the order of their cases, with NaN for a case that has none.

    Terms made of ranks stop varying once the truth is outside the draws, so a run of like cases passes for a
    flaw. The `errors` (case, k) of the draws' average still show the run. `crossed` terms score each half of
    the cases by a classifier fitted on the other: the halves repeat each other's evidence, so only one is
    counted, and only a positive mean speaks against the model.
    """
    from scipy.special import stdtr

    counted = ~terms.isnan()
    if not (count := int(counted.sum())):
        return Departure()
    size, excess = float(terms[counted].mean()), _covariance_with_neighbours(terms[counted].double())
    if errors is not None:
        excess = max(excess, _persistence(errors[counted].double()))
    z = size * math.sqrt(count / (1 + crossed) / (1 + excess))
    # The excess is itself estimated, from fewer independent stretches the larger it is.
    freedom = count / max(excess, 1e-6)
    return Departure(size, float(stdtr(freedom, -z) if crossed else 2 * stdtr(freedom, -abs(z))))


def _covariance_with_neighbours(terms: Tensor) -> float:
    """Summed over the lags on both sides, for as long as pairs of lags stay positive (Geyer, 1992)."""
    count = len(terms)
    power = torch.fft.rfft(terms - terms.mean(), 2 * count).abs().square()
    covariances = torch.fft.irfft(power)[: count + count % 2] / count
    pairs = covariances.view(-1, 2).sum(1)
    return max(2 * float(pairs[(pairs > 0).cumprod(0).bool()].sum() - covariances[0]), 0.0)


def _persistence(errors: Tensor) -> float:
    """The same sum for an autoregression with the rank correlation of errors (case, k), less its bias."""
    count, series = len(errors), errors.T.contiguous()
    places = torch.searchsorted(series.sort().values, series).double()
    places -= places.mean(1, keepdim=True)
    correlation = float((places[:, 1:] * places[:, :-1]).sum() / places.square().sum().clamp_min(1))
    correlation = min(max(correlation * (1 + 3 / count), 0), 0.999)
    return min(2 * correlation / (1 - correlation), count - 1)
