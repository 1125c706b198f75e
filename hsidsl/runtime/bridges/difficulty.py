"""How much of a Gaussian's error the denoiser is left with at each noise level, learned by likelihood.

Plateaus and fronts leave a tenth at low noise. Unweighted, those levels would hardly be trained.
"""

import torch
from torch import Tensor, nn

KNOTS = 9
LARGEST_LOG = 3.5
SHAPED = 0.5  # at lowish noise: steps and fronts come to a tenth, and smooth fields to 0.7 or more


class Difficulty(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.knots = nn.Parameter(torch.zeros(KNOTS))

    @property
    def shaped(self) -> bool:
        """Whether the law is far from Gaussian."""
        return bool(self(self.knots.new_full((1,), -0.25)) < SHAPED)

    def forward(self, level: Tensor) -> Tensor:
        """Its logarithm is linear between evenly spaced levels from -1 to 1."""
        places = (level.clamp(-1, 1)[..., None] + 1) * (KNOTS - 1) / 2
        logs = (1 - (places - torch.arange(KNOTS, device=level.device)).abs()).relu() @ self.knots
        return (LARGEST_LOG * torch.tanh(logs)).exp()
