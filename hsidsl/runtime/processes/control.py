"""The network that corrects the guide's steps."""

import torch
from torch import Tensor, nn

from hsidsl.runtime.processes.condition import Condition
from hsidsl.runtime.processes.statistics import Statistics

LARGEST_LOG_SCALE = 1.5
FREE_GAIN = 3.0  # controls are several units large, and Adam moves a weight by little at a time


def perceptron(inputs: int, outputs: int, width: int, depth: int) -> nn.Sequential:
    """It starts at zero, so an untrained model is its guide."""
    layers: list[nn.Module] = []
    for size in [inputs, *[width] * (depth - 1)]:
        layers += [nn.Linear(size, width), nn.SiLU()]
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*layers, last)


class Pixelwise(nn.Module):
    """One small perceptron for every pixel, which sees that pixel's inputs and the mean of all.

    What a trained bridge's guide gets wrong is much the same at each pixel. A perceptron over the whole image
    must learn it anew for each, and fits more noise than signal in the few thousand paths of a short run.
    """

    def __init__(self, clock: int, channels: int, size: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.clock, self.size, self.places = clock, size, nn.Parameter(torch.zeros(size, width))
        self.own, self.shared = nn.Linear(channels, width), nn.Linear(clock + channels, width)
        self.rest = nn.Sequential(nn.SiLU(), *perceptron(width, outputs, width, max(depth - 1, 1)))

    def forward(self, features: Tensor) -> Tensor:
        clock, pixels = features[:, : self.clock], features[:, self.clock :].unflatten(1, (-1, self.size)).mT
        shared = self.shared(torch.cat([clock, pixels.mean(1)], 1))
        return self.rest(self.own(pixels) + shared[:, None] + self.places).mT.flatten(1)


class Control(nn.Module):
    """Gives each step's noise w the mean u/√steps and a standard deviation, and gives `learned` its λ.

    Conditioned paths often undo the guide or the drift, coordinate by coordinate. So u is a free part plus
    a few such `directions`, (rows, count, size), each with a gate.
    """

    def __init__(self, net: nn.Module, statistics: Statistics, condition: Condition, steps: int) -> None:
        super().__init__()
        self.net, self.statistics, self.steps = net, statistics, steps
        self.loss, self.learned, self.scaled = condition.loss, condition.weight.learned, condition.guided

    def heads(self, features: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u, the log of the standard deviation, and the change in λ's log odds."""
        free, scale, odds, *gates = self.net(features).split(directions.shape[2], 1)
        control = FREE_GAIN * free
        for gate, direction in zip(gates, directions.unbind(1), strict=True):
            control = control + gate * direction
        return control, self.scaled * LARGEST_LOG_SCALE * (scale / 4).tanh(), odds

    def share(self, base: Tensor, odds: Tensor) -> Tensor:
        return self.learned(base, odds) if self.learned else base

    def forward(
        self, features: Tensor, directions: Tensor, noise: Tensor, ahead: Tensor, base: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`noise` and `ahead` are w and the next score in u's units."""
        control, log_scale, odds = self.heads(features, directions)
        return self.loss(control, log_scale, noise, ahead, self.share(base, odds), self.steps), {}
