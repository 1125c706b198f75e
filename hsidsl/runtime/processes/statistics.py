"""What simulation showed before training. It is stored with the weights, which mean nothing without it."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

PREFIX = "statistics."


class Statistics(nn.Module):
    """Each model has those that it uses, as `model.statistics`."""

    # Of unconditioned paths.
    mean: Tensor  # (steps + 1, size)
    std: Tensor
    low: Tensor
    high: Tensor
    shift: Tensor  # (steps, size): the mean of b dt
    remaining: Tensor  # (steps,): the noise's variance still to come, in units of each step's own
    relaxation: Tensor  # the time in which the process forgets a nudge

    # Of Y on those paths.
    curvature: Tensor  # (numbers,): the variance that linearising it leaves out

    # Of a trained bridge's forecasts of what is read, at each step.
    forecast_slope: Tensor  # (steps, numbers, size): the mean effect of the step's noise on the outcome
    forecast_bias: Tensor  # (steps, numbers): the mean of the outcome less the forecast
    forecast_error: Tensor  # and its standard deviation

    # Of paths like those that training meets: each coordinate's middle and half-width.
    x_middle: Tensor
    x_width: Tensor
    anomaly_width: Tensor  # of X - mean
    y_middle: Tensor
    y_width: Tensor
    y_std: Tensor
    y_median: Tensor
    y_reach: Tensor  # the furthest that any number of Y was from its median
    y_validation: Tensor  # (values, outputs)

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.clone())

    def remaining_until(self, stops: list[int]) -> Tensor:
        """As `remaining`, but up to each step's next stop."""
        remaining = self.remaining[: len(stops)].clone()
        for k in reversed(range(len(stops))) if stops[0] < len(self.remaining) else ():
            growth = 0 if stops[k] == k + 1 else (self.remaining[k] - 1) / self.remaining[k + 1]
            remaining[k] = 1 + growth * remaining[min(k + 1, len(stops) - 1)]
        return remaining

    def refined(self, times: int) -> "Statistics":
        """For a chain with this many steps in place of each."""
        parts = torch.arange(times).to(self.mean)
        between = self.mean[:-1, None].lerp(self.mean[1:, None], parts[:, None] / times).flatten(0, 1)
        finer = {
            "mean": torch.cat([between, self.mean[-1:]]),
            "shift": self.shift.repeat_interleave(times, 0) / times,
            "remaining": (times * self.remaining[:, None] - parts).flatten(),
        }
        return Statistics(dict(self.named_buffers()) | finer)

    @classmethod
    def within(cls, weights: Mapping[str, Tensor]) -> "Statistics":
        """From a model's state_dict."""
        return cls({key.removeprefix(PREFIX): t for key, t in weights.items() if key.startswith(PREFIX)})
