"""Stopping μ alone, where it starts to learn a noisy target by heart while the denoiser has far to go.

The denoiser is trained on μ's training residuals. It would learn to trust a μ that only remembers them.
"""

import math

import torch
from torch import Tensor

from hsidsl.runtime import ranks
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.regression import Regression

NOISY_SHARE = 0.1  # of the variance. Where μ leaves less, its error also rises and falls with the rate
OVERFITTED = 1.1  # times its error in training
STALLED = 0.99  # times its lowest held-out error so far
WORSE = 1.02  # the same for a vector, whose small μ goes on finding sharp parts that its error hardly shows


class EarlyStopping:
    def __init__(self) -> None:
        self.lowest, self.stopped = math.inf, False
        self.best: list[Tensor] = []

    @property
    def noisy(self) -> bool:
        return bool(self.best)

    def observe(self, model: ConditionalModel, squares: Tensor) -> None:
        """Takes the averaged μ's mean square error on held-out cases, in each channel."""
        regression = model.regression
        shares = (squares + 1e-12) / (regression.variance + 1e-12)
        varying = shares[regression.variance > 0]
        if self.stopped or not len(varying):
            return
        error, least = ranks.gather((float(varying.log().mean().exp()), float(varying.min())))[0]
        if least < NOISY_SHARE and not model.intricate:
            self.lowest, self.best = math.inf, []
            return
        overfitted = ranks.gather(bool((squares > OVERFITTED * model.mean_square_error).any()))[0]
        self.stopped = overfitted and error > (WORSE if model.vector else STALLED) * self.lowest
        if error < self.lowest:
            self.lowest, self.best = error, [p.detach().clone() for p in regression.parameters()]

    @torch.no_grad()
    def hold(self, regression: Regression) -> None:
        if self.stopped:
            torch._foreach_copy_(list(regression.parameters()), self.best)

    def state(self) -> dict[str, Tensor]:
        marks = torch.tensor([self.lowest, self.stopped], dtype=torch.float64)
        return {"stopping": marks} | {f"best_mean/{n}": weights for n, weights in enumerate(self.best)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.lowest, stopped = state["stopping"].tolist()
        count = sum(key.startswith("best_mean/") for key in state)
        self.stopped, self.best = bool(stopped), [state[f"best_mean/{n}"] for n in range(count)]
