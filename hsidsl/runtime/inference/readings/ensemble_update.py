"""A square-root Kalman update of an ensemble, which finds its own inflation and localisation.

Each is chosen by the likelihood of the innovations, which are the readings less the ensemble's mean forecast.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid

FACTORS = torch.linspace(-1, 3, 201, dtype=torch.float64)  # logarithms of those tried on the covariance
FACTOR_SPREAD = 0.2  # of that logarithm, about its usual value
FOLLOWING = 0.02  # a step's part in the usual value
MEMORY = 0.995  # the share of the evidence for a radius that a step keeps
MARGIN = 2.0  # of evidence, within which the wider radius wins: a taper disturbs the members' balance
MOST_SHARE = 2.0  # of the data's variance: the error of a state that has nothing to do with the truth
SHARES = MOST_SHARE * torch.logspace(-10, 0, 81, dtype=torch.float64)  # tried as a step's own error
SIGNIFICANT = 10.0  # the gain in log likelihood that shows such an error


class Forecast(NamedTuple):
    """Of one batch of readings, in float64."""

    misfits: Tensor  # (member, entry): the readings less each member's forecast
    noise: Tensor  # (entry, entry): the covariance of the instruments' noise and the step's own
    climate: Tensor  # that of the training data
    footprints: Tensor  # (entry, *grid): where each reads, with a sum of 1


class EnsembleUpdate:
    def __init__(self, grid: Grid) -> None:
        self._tapered, widest = grid.taper(), max(axis.length for axis in grid.axes)
        radii = [math.inf, *(widest / 2 ** (n / 2) for n in range(3, 13))]
        self.radii = [radius for radius in radii if radius > 1.4 * self._tapered.finest]
        self.evidence, self.usual = torch.zeros(len(self.radii), dtype=torch.float64), 0.0
        self.radius, self.factor, self.suspicion = math.inf, 1.0, torch.zeros_like(SHARES)

    def adapt(self, forecast: Forecast) -> float:
        """Sets the radius and the factor, and returns the step's error as a share of the data's variance."""
        innovation = forecast.misfits.mean(0)
        spreads = [self._covariance(forecast, radius) for radius in self.radii]
        known = math.exp(self.usual) * spreads[self.radii.index(self.radius)] + forecast.noise
        # An error that no one step shows may show over several, as Page's cumulative sum finds.
        self.suspicion = (self.suspicion + _gains(innovation[None], known, forecast.climate)).relu()
        share = _clear_share(self.suspicion)
        self.suspicion *= not share
        whiten = _whitening(forecast.noise + share * forecast.climate)
        sizes, axes = torch.linalg.eigh(whiten @ torch.stack(spreads) @ whiten.T)
        factors = FACTORS.to(sizes.device) + self.usual
        variances = 1 + factors.exp()[:, None, None] * sizes.clamp_min(0)
        likelihood = -(((whiten @ innovation) @ axes).square() / variances + variances.log()).sum(2) / 2
        posterior = likelihood - ((factors - self.usual) / FACTOR_SPREAD).square()[:, None] / 2
        self.evidence = MEMORY * self.evidence + posterior.logsumexp(0).cpu()
        best = int((self.evidence >= self.evidence.max() - MARGIN).nonzero()[0])
        found = float(posterior[:, best].softmax(0) @ factors)
        self.usual = max(self.usual + FOLLOWING * (found - self.usual), 0.0)
        self.radius, self.factor = self.radii[best], math.exp(max(found, 0.0))
        return share

    @staticmethod
    def surprise(forecast: Forecast) -> Tensor:
        """Of each reading, in standard deviations, for one who knew only the training data."""
        variances = forecast.misfits.var(0) + (forecast.noise + MOST_SHARE * forecast.climate).diagonal()
        return forecast.misfits.mean(0).abs() / variances.sqrt()

    def inflated(self, members: Tensor, forecast: Forecast) -> tuple[Tensor, Forecast]:
        """Standardised fields, only as far as readings reach, and never past the data's own spread."""
        reach = self._tapered(forecast.footprints, self.radius).amax(0)[..., None].to(members.dtype)
        factors = (
            (self.factor ** (reach / reach.max().clamp_min(1e-30))).minimum(1 / members.var(0)).clamp_min(1)
        )
        usual = (forecast.footprints.flatten(1) @ factors.mean(-1).flatten().double()).clamp_min(1)
        misfits = forecast.misfits.mean(0).lerp(forecast.misfits, usual.sqrt())
        return members.mean(0).lerp(members, factors.sqrt()), forecast._replace(misfits=misfits)

    def updated(self, members: Tensor, forecast: Forecast, share: float) -> Tensor:
        """Any fields (member, *grid, channel) that go with the forecasts."""
        whiten, innovation = _whitening(forecast.noise + share * forecast.climate), forecast.misfits.mean(0)
        anomalies = innovation - forecast.misfits
        sizes, axes = torch.linalg.eigh(whiten @ self._covariance(forecast, self.radius) @ whiten.T)
        variances, into = 1 + sizes.clamp_min(0), axes.T @ whiten
        weights = (into @ innovation / variances - anomalies @ into.T / (variances + variances.sqrt())) @ into
        cross = torch.tensordot(anomalies.T, (members - members.mean(0)).double(), 1) / (len(members) - 1)
        gains = cross * self._tapered(forecast.footprints, self.radius)[..., None]
        return members + torch.tensordot(weights, gains, 1).to(members.dtype)

    def _covariance(self, forecast: Forecast, radius: float) -> Tensor:
        anomalies, footprints = forecast.misfits - forecast.misfits.mean(0), forecast.footprints
        taper = self._tapered(footprints, radius).flatten(1) @ footprints.flatten(1).T
        return anomalies.T @ anomalies * taper / (len(anomalies) - 1)


def unexplained(misfits: Tensor, covariance: Tensor, climate: Tensor) -> float:
    """The share of `climate` to add to the covariance of these rows. It is 0 unless they clearly need it."""
    return _clear_share(_gains(misfits, covariance, climate))


def _clear_share(gains: Tensor) -> float:
    return float(SHARES[gains.argmax()]) if gains.max() > SIGNIFICANT else 0.0


def _gains(misfits: Tensor, covariance: Tensor, climate: Tensor) -> Tensor:
    """In a row's log likelihood, from adding each of SHARES."""
    whiten, shares = _whitening(covariance), SHARES.to(misfits.device)
    sizes, axes = torch.linalg.eigh(whiten @ climate @ whiten.T)
    squares = (misfits @ whiten.T @ axes).square().mean(0)
    variances = 1 + shares[:, None] * sizes.clamp_min(0)
    return (squares - squares / variances - variances.log()).sum(1).cpu() / 2


def _whitening(covariance: Tensor) -> Tensor:
    root = torch.linalg.cholesky(covariance + 1e-7 * covariance.diagonal().diag())
    return torch.linalg.solve_triangular(root, torch.eye(len(root)).to(root), upper=False)
