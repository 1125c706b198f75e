"""What x0 alone says of x1: a mean, and the scale of the residual that the denoiser draws about it."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.regression import Regressed

WIDEST = 1.25  # times the target's own spread, for a case of sparse readings
LOUDEST = 5.0  # the root mean square of what the denoiser is shown of such a case


class Guess(NamedTuple):
    """Each broadcasts to (batch, *grid, channel)."""

    mean: Tensor  # μ
    local_scale: Tensor  # ℓ, the size of μ's error at each point, relative to its average over all cases
    scale: Tensor  # s, which is ℓ evened out over the case
    context: list[Tensor]  # what the denoiser is shown of x0
    shares: Tensor | None = None  # of the region that each point stands for, with a mean of 1, if they differ

    def of(self, cases: Tensor) -> "Guess":
        context, shares = (
            [x[cases] for x in self.context],
            None if self.shares is None else self.shares[cases],
        )
        return Guess(self.mean[cases], self.local_scale[cases], self.scale[cases], context, shares)


def rescaled(regressed: Regressed, scale: Tensor) -> Tensor:
    """μ and x0, divided as the residual is, so that a linear relation between them survives."""
    assert regressed.filled is not None
    both = torch.cat([regressed.mean.detach(), regressed.filled], -1)
    return (both / scale.log().mean(-1, keepdim=True).exp()).clamp(-10, 10)


def restrained(guess: Guess, readings: Tensor, variance: Tensor, learned: Tensor) -> Guess:
    """Kriging magnifies noise without bound, and with it s and what the denoiser is shown.

    `variance` is the target's in each channel, and `learned` the residual's.
    """
    points = tuple(range(1, readings.ndim - 1))
    size = readings.square().nanmean((*points, -1), keepdim=True).clamp_min(1)
    widest = WIDEST * ((size * variance + 1e-30) / (learned + 1e-30)).sqrt()
    context = [
        x / (x.square().mean(points, keepdim=True) / (size * LOUDEST**2)).sqrt().clamp_min(1)
        for x in guess.context
    ]
    return guess._replace(scale=guess.scale.minimum(widest), context=context)
