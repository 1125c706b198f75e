"""What held-out cases say of a finished model, since training's residuals understate real ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.features import mean_square
from hsidsl.runtime.runs import Json

Pair = tuple[Tensor, Tensor]

TEMPERATURES = (0.8, 1, 1.2, 1.5, 2, 3, 5)
LEAST_KRIGED = 0.7  # draws may be too wide for the declared instrument, and yet right for a poorer one
TRIMMED = 0.99  # the quantile of the cases' errors to which larger ones are cut


def calibration(model: ConditionalModel, chunks: Sequence[Pair], steps: Sequence[Pair]) -> Json:
    """Facts for the run, from pairs in `chunks`, and from any `steps` of the same trajectories."""
    if model.regression.two_valued:
        _set_temperature(model, chunks)
    facts = {"inflation": _inflation(model, chunks)}
    return facts | ({"persistence": _persistence(model, steps)} if len(steps) > 1 else {})


def _residual(model: ConditionalModel, given: Tensor, truth: Tensor) -> Tensor:
    guess = model.guess(given)
    return ((truth - guess.mean) / guess.scale).nan_to_num()


def _inflation(model: ConditionalModel, chunks: Sequence[Pair]) -> list[float]:
    """The size of each channel's residual over the size that the denoiser has learned."""
    squares = torch.cat([_residual(model, *pair).square().flatten(1, -2).mean(1) for pair in chunks])
    held_out = squares.minimum(squares.quantile(TRIMMED, 0)).mean(0)  # or one case could widen every interval
    learned = model.denoiser.spectra[0, 0].flatten(0, -2).sum(0)
    least = LEAST_KRIGED if model.features and model.features.kriging else 0.0
    return ((held_out + 1e-30) / (learned + 1e-30)).sqrt().clamp_min(least).tolist()


def _set_temperature(model: ConditionalModel, chunks: Sequence[Pair]) -> None:
    temperature, errors = model.regression.temperature, []
    for candidate in TEMPERATURES:
        temperature.fill_(candidate)
        missed = torch.cat([model.regression(given).mean - truth for given, truth in chunks])
        errors.append(mean_square(missed.nan_to_num()))
    temperature.copy_(temperature.new_tensor(TEMPERATURES)[torch.stack(errors).argmin(0)])


def _persistence(model: ConditionalModel, steps: Sequence[Pair]) -> float:
    """The mean correlation between μ's errors at different steps.

    A model's own error changes as slowly as the state does, so it adds up where true noise would cancel.
    """
    errors = torch.stack([_residual(model, *pair) for pair in steps])
    relative = (errors / (mean_square(errors).sqrt() + 1e-30)).flatten(1)
    products = relative @ relative.T
    return float(((products.sum() / products.trace() - 1) / (len(steps) - 1)).nan_to_num().clamp(0, 1))
