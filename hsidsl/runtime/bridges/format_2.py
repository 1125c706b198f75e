"""The denoisers of runs migrated from formats 1 and 2, whose weights mean nothing to today's.

They see the residual alone, over a narrower range of noise. Nothing new is trained this way.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.bridges.conditional import ConditionalModel, Guess
from hsidsl.runtime.bridges.marginal import MarginalModel
from hsidsl.runtime.bridges.regression import Regressed
from hsidsl.runtime.domains import radial_spectrum
from hsidsl.runtime.runs import Json


class _ResidualAlone:
    finest = 0.15

    def _new_difficulty(self) -> Callable[[Tensor], Tensor]:
        return torch.ones_like

    def _field_channels(self) -> int:
        return 0

    def _field(self, *_: object) -> list[Tensor]:
        return []


class Format2Marginal(_ResidualAlone, MarginalModel):
    pass


class Format2Conditional(_ResidualAlone, ConditionalModel):
    """It divides the residual by ℓ point by point, and may have a factor for each kind of case."""

    case_factors, largest_log = (), 3.0

    def calibrate(self, facts: Json) -> None:
        super().calibrate(facts)
        self.case_factors = facts.get("case_factors", ())

    def _case_scale(self, local: Tensor) -> Tensor:
        return local

    def _calibrated_guess(self, regressed: Regressed) -> Guess:
        guess = self._guess(regressed)
        scale = guess.scale * self.inflation
        if self.case_factors:  # a kernel ridge regression on the cases' signatures
            known, weights = (scale.new_tensor(part) for part in self.case_factors)
            unit = known.std(0).clamp_min(0.3) * known.shape[1] ** 0.5
            distances = torch.cdist(
                (self._signature(regressed, guess) / unit).double(), (known / unit).double()
            )
            factors = ((-(distances**2)).exp().float() @ weights).exp().clamp(1 / 3, 5)
            scale = scale * factors.view(len(scale), *[1] * self.space.grid.ndim, -1)
        return guess._replace(scale=scale)

    def _signature(self, regressed: Regressed, guess: Guess) -> Tensor:
        (mean, shown, filled, _), grid = regressed, self.space.grid
        assert self.features and shown is not None and filled is not None
        fields = torch.cat([filled, mean - filled @ self.regression.linear - self.regression.mean_field], -1)
        logs = (radial_spectrum(fields, grid)[1] * grid.size + 1e-10).log().mT
        bands = functional.adaptive_avg_pool1d(logs, min(8, logs.shape[-1])).flatten(1)
        return torch.cat(
            [bands, 5 * self.features.noise_summary(shown), guess.scale.log().flatten(1, -2).mean(1)], 1
        )
