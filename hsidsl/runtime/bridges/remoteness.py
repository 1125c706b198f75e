"""Where the data is one trajectory that drifts, μ's error grows with an input's distance from training.

Validation frames lie just past the training frames, and later ones further off. So a factor on the spread
that suits validation would be too small for every real forecast.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.features import stretches

LANDMARKS = 48
SLOW_SHARE = 0.8  # of the variance, between the averages of long stretches


def drifts(x: Tensor) -> bool:
    """Whether cases in order of time are too few independent ones to show a climate."""
    apart = (x - x.nanmean(0)).nan_to_num()
    return bool(stretches(apart).square().mean() > SLOW_SHARE * apart.square().mean())


class Remoteness(nn.Module):
    landmarks: Tensor  # training inputs, the last among them
    growth: Tensor  # of the squared error, relative to training's, for each unit of squared distance

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("landmarks", torch.zeros(LANDMARKS, *shape))
        self.register_buffer("growth", torch.zeros(()))

    def fit(self, filled: Tensor) -> None:
        self.landmarks.copy_(filled[torch.linspace(0, len(filled) - 1, LANDMARKS).round().long()])

    def calibrate(self, model: Any, chunks: Sequence[tuple[Tensor, Tensor]]) -> None:
        """From held-out pairs, whose errors exceed those that the model foretells."""
        self.growth.zero_()
        excess, reach = torch.zeros(2, device=self.growth.device)
        for given, truth in chunks:
            guess = model.guess(given)
            foretold = (guess.local_scale.square() * model.usual_error).flatten(1).mean(1)
            excess += ((truth - guess.mean).nan_to_num().square().flatten(1).mean(1) - foretold).sum()
            reach += (foretold * self._squared_distances(model.features(given)[1])).sum()
        self.growth.copy_(excess.relu() / (reach + 1e-30))

    def forward(self, filled: Tensor, scale: Tensor) -> Tensor:
        """The factor on a `scale`. What is added is even, since new errors need not lie where the old did."""
        squares = scale.square()
        relative = squares.mean(tuple(range(1, scale.ndim - 1)), keepdim=True) / squares
        return (
            1 + self.growth * self._squared_distances(filled).view(-1, *[1] * (scale.ndim - 1)) * relative
        ).sqrt()

    def _squared_distances(self, filled: Tensor) -> Tensor:
        return (
            torch.cdist(filled.flatten(1).double(), self.landmarks.flatten(1).double())
            .amin(1)
            .square()
            .float()
        )
