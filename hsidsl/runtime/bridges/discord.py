"""Widening a case's draws where μ's `views` of it disagree more than usual.

The local scale is learned, so it understates the errors of the rare, violent cases that training hardly
met. There the views fall apart too, and by as much. Views that agree may all be wrong, so none is narrowed.
"""

import torch
from torch import Tensor, nn

from hsidsl.runtime.bridges.features import case_size

WEIGHTS = (0.0, 0.25, 0.5, 1.0)


class Discord(nn.Module):
    """Its arguments are sizes relative to the case's scale, from `relative_size`."""

    usual: Tensor  # the views' deviation in the median held-out case, for each channel
    weight: Tensor  # the share of the squared error that grows with it

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("usual", torch.ones(channels), persistent=False)
        self.register_buffer("weight", torch.zeros(channels), persistent=False)

    def fit(self, deviation: Tensor, error: Tensor) -> None:
        """The likeliest weight for these held-out cases, whatever factor they all need."""
        self.usual.copy_(deviation.flatten(0, -2).median(0).values + 1e-12)
        surprises = []
        for weight in WEIGHTS:
            self.weight.fill_(weight)
            squares = self(deviation).square().flatten(0, -2)
            missed = (error.square().flatten(0, -2) / squares).mean(0) + 1e-30
            surprises.append(missed.log() + squares.log().mean(0))
        self.weight.copy_(self.weight.new_tensor(WEIGHTS)[torch.stack(surprises).argmin(0)])

    def forward(self, deviation: Tensor) -> Tensor:
        """The factor on the scale."""
        return (1 + self.weight * ((deviation / self.usual).square() - 1).relu()).sqrt()


def relative_size(x: Tensor, scale: Tensor) -> Tensor:
    return case_size(x) / case_size(scale)
