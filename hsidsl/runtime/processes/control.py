"""The network that corrects the guide's steps, and its loss."""

import torch
from torch import Tensor, nn

LARGEST_LOG_SCALE = 1.5
FREE_GAIN = 3.0  # controls are several units large, and Adam moves a weight by little at a time
SCALE_LOSS_WEIGHT = 4.0


def perceptron(inputs: int, outputs: int, width: int, depth: int) -> nn.Sequential:
    """It starts at zero, so an untrained model is its guide."""
    layers: list[nn.Module] = []
    for size in [inputs, *[width] * (depth - 1)]:
        layers += [nn.Linear(size, width), nn.SiLU()]
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*layers, last)


class Control(nn.Module):
    """Gives each step's noise w the mean u/√steps and a standard deviation, and gives `learned` its λ.

    Conditioned paths often undo the guide or the drift, coordinate by coordinate. So u is a free part plus
    a few such `directions`, (rows, count, size), each with a gate.
    """

    def __init__(self, net: nn.Module, steps: int, learned: bool, scaled: bool) -> None:
        super().__init__()
        self.net, self.steps, self.learned, self.scaled = net, steps, learned, scaled

    def heads(self, features: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u, the log of the standard deviation, and the change in λ's log odds."""
        free, scale, odds, *gates = self.net(features).split(directions.shape[2], 1)
        control = FREE_GAIN * free
        for gate, direction in zip(gates, directions.unbind(1), strict=True):
            control = control + gate * direction
        return control, self.scaled * LARGEST_LOG_SCALE * (scale / 4).tanh(), odds

    def share(self, base: Tensor, odds: Tensor) -> Tensor:
        return (base.logit(1e-4) + odds).sigmoid() if self.learned else base

    def forward(
        self, features: Tensor, directions: Tensor, noise: Tensor, ahead: Tensor, base: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`noise` and `ahead` are w and the next score in u's units. Any mix of them has the same mean."""
        control, log_scale, odds = self.heads(features, directions)
        regression = (control - torch.lerp(ahead, noise, self.share(base, odds))).square().mean()
        surprise = (noise - control.detach()).square() / self.steps
        likelihood = (surprise * (-2 * log_scale).exp() / 2 + log_scale).mean()
        return regression + SCALE_LOSS_WEIGHT * likelihood, {"regression": regression.detach()}
