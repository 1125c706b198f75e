"""Averaging a finished μ over several views of each case: turned as in training, and slid round circles.

A network's error depends on which way up a case is, and on where the edges of its patches fall. That part
cancels in the average. μ runs once for all of a case's draws, so this costs far less than the training that
it saves.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.discord import relative_size
from hsidsl.runtime.bridges.features import mean_square
from hsidsl.runtime.bridges.orientations import View
from hsidsl.runtime.domains import Grid, weighed

COUNTS = (1, 2, 4, 8)
WORTHWHILE = 1.02  # times the error with the best count, past which fewer views will not do


def candidates(grid: Grid, turns: Sequence[int]) -> list[View]:
    """The first is the case as it is. The slides run through the odd and even points of all axes together."""
    views = [
        (
            turns[n % len(turns)],
            *((n ^ (n >> dim if dim else 0)) * a.slides for dim, a in enumerate(grid.axes)),
        )
        for n in range(max(COUNTS))
    ]
    return list(dict.fromkeys(views))


def choose_views(
    model: ConditionalModel, turns: Sequence[int], chunks: Sequence[tuple[Tensor, Tensor]]
) -> None:
    """The fewest that do about as well as any, on these held-out pairs."""
    regression, views = model.regression, candidates(model.space.grid, turns)
    if len(views) == 1 or regression.design.stepping:  # In a rollout, μ runs for every member and step.
        return
    guesses = [model.guess(given) for given, _ in chunks]
    truth, scale = torch.cat([x1 for _, x1 in chunks]), torch.cat([guess.scale for guess in guesses])
    total, squares, errors, deviations = torch.zeros_like(truth), torch.zeros_like(truth), {}, {}
    first = torch.cat([guess.mean for guess in guesses])
    for count, view in enumerate(views, 1):
        regression.views = [view]
        apart = torch.cat([regression(given).mean for given, _ in chunks]) - first
        total, squares = total + apart, squares + apart.square()
        if count in COUNTS:
            errors[count] = (truth - first - total / count).nan_to_num()
            deviations[count] = (squares / count - (total / count).square()).relu().sqrt()
    shares = model.space.grid.shares(None, truth.device)
    sizes = {
        count: (mean_square(weighed(error, shares, 0.5)) + 1e-14).log().mean().div(2).exp()
        for count, error in errors.items()
    }
    count = next(count for count, size in sizes.items() if size <= WORTHWHILE * min(sizes.values()))
    regression.views = views[:count] if count > 1 else []
    if count > 1 and not model.shaped:
        # The denoiser learned one view's residuals. Averaging takes more from their fine scales than coarse.
        before, after = (model.denoiser.spectra_of((errors[n] / scale)[:, None]) for n in (1, count))
        model.denoiser.spectra.mul_(((after + 1e-30) / (before + 1e-30)).clamp_max(1))
        model.discord.fit(*(relative_size(x[count] * model.varies, scale) for x in (deviations, errors)))
