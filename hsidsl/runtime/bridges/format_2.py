"""The denoisers of runs migrated from formats 1 and 2, whose weights mean nothing to today's.

They see the residual alone, over a narrower range of noise. Nothing new is trained this way.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.denoiser import TINY, Denoiser
from hsidsl.runtime.bridges.difficulty import KNOTS, Difficulty
from hsidsl.runtime.bridges.guess import Guess, rescaled
from hsidsl.runtime.bridges.marginal import MarginalModel
from hsidsl.runtime.bridges.regression import Regressed
from hsidsl.runtime.domains import Basis, radial_spectrum
from hsidsl.runtime.runs import Json


class _Gated(Denoiser):
    finest, outputs = 0.15, 2

    def _corrected(self, basis: Basis, wiener: Tensor, output: Tensor, remaining: Tensor) -> Tensor:
        correction, gate = output.chunk(2, -1)
        own = self.spectra.diagonal().movedim(-1, 0)
        error, energy = (x.sum(self.dims, keepdim=True) + TINY for x in (remaining, own))
        gate = gate.unflatten(-1, (self.ends, -1)).movedim(-2, 1)
        return super()._corrected(basis, wiener * (1 + gate * (error / energy).sqrt()), correction, remaining)


class _Even(Difficulty):
    def __init__(self) -> None:
        nn.Module.__init__(self)
        self.register_buffer("knots", torch.zeros(KNOTS), persistent=False)


class _ResidualAlone:
    difficulty_type: type[Difficulty] = _Even
    denoiser_type: type[Denoiser] = _Gated

    def _field_channels(self) -> int:
        return 0

    def _field(self, *_: object) -> list[Tensor]:
        return []


class Format2Marginal(_ResidualAlone, MarginalModel):
    pass


class Format2Conditional(_ResidualAlone, ConditionalModel):
    """It divides the residual by ℓ point by point, and may have a factor for each kind of case."""

    case_factors, largest_log, clear_gap = (), 3.0, 0.0

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.register_buffer("profile", self.profile, persistent=False)

    @property
    def balance(self) -> float:
        return 1.0

    def calibrate(self, facts: Json) -> None:
        super().calibrate(facts)
        self.case_factors = facts.get("case_factors", ())

    def _context_channels(self) -> int:
        return super()._context_channels() + self.space.channels * self.regression.two_valued

    def _guess(self, regressed: Regressed, inflation: Tensor | float = 1.0, denoising: bool = True) -> Guess:
        mean, shown, filled, *_ = regressed
        if shown is None or filled is None:
            return super()._guess(regressed)
        logs, (low, high) = self._logs(mean, shown, None), self.regression.levels
        context = [shown, mean.detach()]
        if self.regression.two_valued:
            chance = ((mean.detach() - low) / (high - low)).clamp(0, 1)
            context.append(4 * (chance * (1 - chance)).sqrt())
        scale = logs.exp().detach()
        return Guess(mean, logs.exp(), scale, [*context, rescaled(regressed, scale), logs.detach()])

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
        (mean, shown, filled, *_), grid = regressed, self.space.grid
        assert self.features and shown is not None and filled is not None
        fields = torch.cat([filled, mean - filled @ self.regression.linear - self.regression.mean_field], -1)
        logs = (radial_spectrum(fields, grid)[1] * grid.size + 1e-10).log().mT
        bands = functional.adaptive_avg_pool1d(logs, min(8, logs.shape[-1])).flatten(1)
        return torch.cat(
            [bands, 5 * self.features.noise_summary(shown), guess.scale.log().flatten(1, -2).mean(1)], 1
        )
