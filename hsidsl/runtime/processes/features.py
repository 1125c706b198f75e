"""What the control's network is shown at each step, on scales that suit the paths it will meet."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.statistics import Statistics

VALIDATION_VALUES = 16


class Features:
    """`pull` is the mean of the guide's proposal, times √steps."""

    def __init__(self, chain: Chain, statistics: Statistics, amortised: bool) -> None:
        self.chain, self.statistics, self.amortised = chain, statistics, amortised
        self.remaining = statistics.remaining.tolist()
        left = 1 - chain.times[:-1] / chain.process.horizon
        self.clock = torch.stack([2 * left - 1, 3 * left.sqrt() - 2, 1 + left.log() / 2], 1) * 1.5

    @staticmethod
    def counts(chain: Chain, observed: int) -> tuple[int, int]:
        """How many inputs and directions there are, if the network is shown this many numbers of Y."""
        return 3 + 3 * chain.size + observed, 2 + chain.process.denoising

    def inputs(self, k: int, x: Tensor, y: Tensor, pull: Tensor) -> Tensor:
        scales = self.statistics
        parts = [
            self.clock[k].expand(len(x), -1),
            (x - scales.x_middle) / scales.x_width,
            (x - scales.mean[k]) / scales.anomaly_width,
            pull * math.sqrt(self.remaining[k] / self.chain.steps),
        ]
        if self.amortised:
            parts.append((y - scales.y_middle) / scales.y_width)
        features = torch.cat(parts, 1).float()
        return features * (1 + features.square() / 16).rsqrt()  # bounded, so that outliers do no harm

    def directions(self, k: int, x: Tensor, step: Increment, pull: Tensor) -> Tensor:
        """What the network gates: the guide's pull, and the drift. The step has a graph if it denoises."""
        shift, factor = step
        directions = [pull, factor.solve(shift - self.statistics.shift[k]) * math.sqrt(self.chain.steps)]
        if self.chain.process.denoising:
            # The denoiser knows how the rest of an image moves with the part that is observed.
            (carried,) = torch.autograd.grad(shift, x, factor.solve_transposed(pull))
            directions.append(factor.transposed(carried) * self.remaining[k])
        return torch.stack(directions, 1).float()


def input_scales(states: Tensor, y: Tensor, free: Statistics) -> dict[str, Tensor]:
    """The `Statistics` of these paths and their values of Y. `free` has those of unconditioned paths."""
    (x_middle, x_width), (y_middle, y_width) = _spans(states), _spans(y)
    _, anomaly_width = _spans(states - free.mean[:, None])
    median = y.median(0).values
    return {
        "x_middle": x_middle,
        "x_width": x_width,
        "anomaly_width": torch.maximum(free.std.amax(0), anomaly_width),
        "y_middle": y_middle,
        "y_width": y_width,
        "y_std": y.std(0),
        "y_median": median,
        "y_reach": (y - median).abs().max(),
        "y_validation": y[torch.arange(VALIDATION_VALUES, device=y.device) % len(y)],
    }


def _spans(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each coordinate's middle and half-width, unmoved by a few wild paths."""
    values = values.reshape(-1, values.shape[-1]).sort(0).values
    low, high = values[len(values) // 10], values[-1 - len(values) // 10]
    return (low + high) / 2, torch.where(high > low, (high - low) / 2, 1.0)
