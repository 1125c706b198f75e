"""Two choices that follow a regression's progress: how to turn its cases, and when the denoiser trains."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.features import mean_square
from hsidsl.runtime.bridges.objective import Batch
from hsidsl.runtime.randomness import Draws

FIRST_REVIEW = 64  # and again each time that the number of steps has doubled
SCALING_STEPS = 512  # in which ℓ learns at every step. After them, it keeps up at the denoiser's pace
TOLERATED_ASYMMETRY = 1 / 8  # what a turn may add to the squared error, over the square of what was learned


class Lesson(NamedTuple):
    """What one step trains."""

    turns: Tensor  # the orientations to choose among
    stopped: bool  # whether μ has stopped learning
    parts: int  # that learn beside μ: none, ℓ, or ℓ and the denoiser

    def applied(self, batch: Batch, draws: Draws) -> tuple[Any, ...]:
        given, wanted, _, *denoising = batch
        orientation = self.turns[(draws.uniform() * len(self.turns)).long()]
        # A CPU spends nothing on a stopped μ's gradient. GPUs must share the same ones at every step.
        if self.stopped and given.is_cpu:
            return given, wanted, None, *denoising
        return given, wanted, orientation, *denoising[: self.parts]


class Curriculum:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.turns, self.period = torch.zeros(1, dtype=torch.long, device=device), 1

    @staticmethod
    def is_due(step: int) -> bool:
        return step >= FIRST_REVIEW and step.bit_count() == 1

    @torch.no_grad()
    def review(self, model: ConditionalModel, given: Tensor, wanted: Tensor) -> None:
        """On a few held-out pairs."""
        # The denoiser needs few steps only if μ leaves little, and that little is nearly Gaussian. On a GPU
        # it costs little.
        unexplained = float((model.mean_square_error / (model.regression.variance + 1e-12)).max())
        if self.device.type == "cpu":
            self.period = (
                1 if model.intricate or model.vector or unexplained > 0.02 else 3 if unexplained > 0.01 else 6
            )
            if self.period == 6 and unexplained < 1e-4 and model.regression.design.stepping:
                self.period = 24  # a rollout will not use it
        if model.space.grid.size > 1:
            few = model.space.grid.rows_per_chunk(self.device)
            self._choose_turns(model, given[:few], wanted[:few])

    def _choose_turns(self, model: ConditionalModel, given: Tensor, wanted: Tensor) -> None:
        """A turn helps if what the network has learned holds for turned pairs, and is otherwise a hindrance.

        The network's own error is no yardstick: early on, or where x0 leaves much open, any turn would pass.
        Each channel is judged alone, since rain cannot be negated even where the wind can.
        """
        errors, regression = [], model.regression
        model.eval()
        for which in range(regression.orientations.count):
            x0, x1 = regression.orientations.pair(given, wanted, which)
            errors.append((regression(x0).mean - x1).square().flatten(0, -2).nanmean(0))
        tolerated = TOLERATED_ASYMMETRY * mean_square(regression(given).learned)
        model.train()
        self.turns = (~(torch.stack(errors) - errors[0] > tolerated).any(1)).nonzero()[:, 0]

    def lesson(self, step: int, stopped: bool) -> Lesson:
        return Lesson(self.turns, stopped, 2 if step % self.period == 0 else int(step < SCALING_STEPS))

    def state(self) -> dict[str, Tensor]:
        return {"turns": self.turns, "period": torch.tensor(self.period)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.turns, self.period = state["turns"], int(state["period"]) if self.device.type == "cpu" else 1
