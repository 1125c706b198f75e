"""Setting the ensemble's spread on held-out cases: training residuals understate the real ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hsidsl.runtime.bridges.case_factors import CaseFactors
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.features import mean_square
from hsidsl.runtime.bridges.interpolant import Sampler
from hsidsl.runtime.bridges.simulation import Ensemble, Simulator
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.runs import Json

DRAWS = 6
WIDEST = 1.25  # times the factor that gives the right coverage
LEAST_KRIGED = 0.7  # draws may be too wide for the declared instrument, and yet right for a poorer one
LOG_INFLATIONS = (math.log(0.2), math.log(100))


@dataclass(frozen=True)
class Calibration:
    inflation: Tensor | None = None  # each channel's factor on draw - μ
    case_factors: CaseFactors | None = None
    persistence: float = 0.0  # the correlation of a rollout's steps' errors

    @classmethod
    def of(cls, facts: Json, device: torch.device) -> "Calibration":
        inflation = torch.tensor(facts["inflation"], device=device) if "inflation" in facts else None
        parts = [torch.tensor(part, device=device) for part in facts.get("case_factors", ())]
        return cls(inflation, CaseFactors(*parts) if parts else None, facts.get("persistence", 0.0))

    def inflated(self, found: Ensemble) -> Ensemble:
        if found.mean is None or self.inflation is None:
            return found
        return replace(found, samples=found.mean[:, None].lerp(found.samples, self.inflation))


def calibrate(
    simulator: Simulator,
    model: ConditionalModel,
    given: Tensor,
    truth: Tensor,
    steps: Sequence[tuple[Tensor, Tensor]],
) -> Json:
    """Sets the temperature of two-valued channels, and returns a Calibration as a run's facts."""
    if (step := simulator.bridge.calibration_step) is None:
        raise UserError(f"the bridge `{simulator.name}` is paired, so it needs a calibration_step")
    randomness, sampler, regression = simulator.randomness("calibration"), Sampler(step), model.regression
    if regression.two_valued:
        candidates, errors = torch.tensor([0.8, 1, 1.2, 1.5, 2, 3, 5], device=given.device), []
        for temperature in candidates:
            regression.temperature.fill_(temperature)
            mean = simulator.simulate(given, 0, sampler, randomness).mean
            assert mean is not None
            errors.append(mean_square((mean - truth).nan_to_num()))
        regression.temperature.copy_(candidates[torch.stack(errors).argmin(0)])

    ensemble = simulator.simulate(given, DRAWS, sampler, randomness)
    assert ensemble.mean is not None
    mean, deviations = ensemble.mean[:, None], ensemble.samples - ensemble.mean[:, None]
    chunks = [model.condition(chunk) for chunk in given.split(simulator.grid.rows_per_chunk(given.device))]
    scales = torch.cat([chunk.scale for chunk in chunks if chunk.scale is not None])
    signatures = torch.cat([chunk.signature for chunk in chunks if chunk.signature is not None])
    # Relative to their predicted size, so that a few violent cases do not decide for all.
    weights, two_valued = ~truth.isnan() / scales**2, ~regression.continuous

    squares = torch.stack([(truth - ensemble.mean).nan_to_num().square(), deviations.square().mean(1)])
    error, spread = (squares * weights).flatten(2, -2).mean(2) + 1e-20
    facts: Json = {"persistence": _persistence(model, steps)} if len(steps) > 1 else {}
    if found := CaseFactors.fit(signatures, (error / spread).log() / 2 * ~two_valued):
        by_case, factors = found[0], found[1].view(len(truth), *[1] * simulator.grid.ndim, -1)
        facts["case_factors"] = [by_case.signatures.tolist(), by_case.weights.tolist()]
        deviations, weights = deviations * factors[:, None], weights / factors**2
    inflation = _inflation(simulator.admissible, mean, deviations, truth, weights, two_valued)
    least = LEAST_KRIGED if regression.features and regression.features.kriging else 0.0
    return facts | {"inflation": [max(factor, least) for factor in inflation]}


def _inflation(
    admissible: Callable[[Tensor], Tensor],
    mean: Tensor,
    deviations: Tensor,
    truth: Tensor,
    weights: Tensor,
    two_valued: Tensor,
) -> list[float]:
    """Each channel's factor on the `deviations` (case, draw, *grid, channel) from the mean."""

    def spread_and_error(log_inflation: Tensor) -> tuple[Tensor, Tensor]:
        """Mean squares of each case and channel, which agree when the draws are calibrated."""
        samples = admissible(mean + log_inflation.exp() * deviations)
        centre = samples.mean(1)
        spread = (samples - centre[:, None]).square().sum(1) * (DRAWS + 1) / DRAWS / (DRAWS - 1)
        error = (centre - truth).nan_to_num().square()
        return (spread * weights).flatten(1, -2).mean(1), (error * weights).flatten(1, -2).mean(1)

    def too_narrow(log_inflation: Tensor) -> Tensor:
        spread, error = spread_and_error(log_inflation)
        return spread.sum(0) < error.sum(0)

    def missed_share(log_inflation: Tensor) -> Tensor:
        """Of the truths outside the draws' range, over the 2/(M + 1) that calibrated draws leave out."""
        least, most = (mean[:, 0] + log_inflation.exp() * end for end in deviations.aminmax(dim=1))
        outside = ((truth < least) | (truth > most)).flatten(0, -2).sum(0)
        return outside / (~truth.isnan()).flatten(0, -2).sum(0) * (DRAWS + 1) / 2

    def covers_too_little(log_inflation: Tensor) -> Tensor:
        return missed_share(log_inflation) > 1

    matching, covering = (_bisect(test, two_valued.float()) for test in (too_narrow, covers_too_little))
    # A few huge errors would otherwise widen every interval, until 90% ones covered over 95%.
    chosen = torch.where(two_valued, matching, matching.minimum(covering + math.log(WIDEST)))
    spread, error = spread_and_error(matching)

    # A factor that chance explains is left out, since it would push draws off the modes that they found.
    chance = ((error - spread) / error.mean(0) / 2).square().mean(0) / len(truth)
    chance = chance.clamp_max(0.1**2)  # with heavy tails, a large standard error is no reason to trust 1
    shrunk = chosen * (1 - chance / chosen**2).clamp_min(0)
    # If no factor is enough, the draws are biased rather than narrow, as an untrained denoiser's can be.
    if (unmet := chosen >= LOG_INFLATIONS[1] - 0.01).any():
        missed = mean_square((truth - mean[:, 0]).nan_to_num())
        shrunk = torch.where(unmet, (missed / mean_square(deviations)).log() / 2, shrunk)
    # Where the denoiser corrects a bias of μ, any factor brings the bias back, and the draws miss the truth.
    shrunk = shrunk.nan_to_num(0, 0, 0)
    harmful = missed_share(shrunk) > missed_share(0 * shrunk).clamp_min(1) * 1.2
    return shrunk.masked_fill(harmful & ~two_valued, 0).exp().tolist()


def _persistence(model: ConditionalModel, steps: Sequence[tuple[Tensor, Tensor]]) -> float:
    """The mean correlation between μ's errors at different steps of the same trajectories.

    A model's own error changes as slowly as the state does, so it adds up where true noise would cancel.
    """
    errors = []
    for given, truth in steps:
        mean, scale, _ = model.guess(given)
        errors.append(((truth - mean) / scale).nan_to_num())
    relative = torch.stack(errors) / (mean_square(torch.stack(errors)).sqrt() + 1e-30)
    products = relative.flatten(1) @ relative.flatten(1).T
    return float(((products.sum() / products.trace() - 1) / (len(steps) - 1)).nan_to_num().clamp(0, 1))


def _bisect(too_small: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """The logarithm of each channel's factor at which the test turns false."""
    low, high = (torch.full_like(like, bound) for bound in LOG_INFLATIONS)
    for _ in range(10):
        middle = (low + high) / 2
        small = too_small(middle)
        low, high = torch.where(small, middle, low), torch.where(small, high, middle)
    return (low + high) / 2
