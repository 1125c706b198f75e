"""Learning ∇log p_t of an unconditioned process, by the corrected score lemma."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from hsidsl.runtime.conditioning.control import perceptron
from hsidsl.runtime.conditioning.estimator import marginal_scores
from hsidsl.runtime.conditioning.survey import Survey
from hsidsl.runtime.conditioning.task import Perceptron, PoolTask
from hsidsl.runtime.conditioning.trained import chunks

SURVEY_NUMBERS = 2**22
MARGIN = 0.1  # of the range of the surveyed paths, on each side


@dataclass(frozen=True)
class Score:
    weight: Literal["window", "average"] = "window"
    window: float | None = None  # None is half the relaxation time: a linear drift's target then has no noise


class ScoreNetwork(nn.Module):
    """Works on states and scores standardised at each time, and starts from a Gaussian's score."""

    def __init__(self, size: int, width: int, depth: int) -> None:
        super().__init__()
        self.net = perceptron(2 + size, size, width, depth)

    def predict(self, clock: Tensor, x: Tensor) -> Tensor:
        return 3 * self.net(torch.cat([clock, x], 1)) - x

    def forward(self, clock: Tensor, x: Tensor, target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return (self.predict(clock, x) - target).square().mean(), {}


class ScoreTask(PoolTask):
    def __init__(self, name: str, survey: Survey, score: Score, network: Perceptron) -> None:
        # The network would have to undo any error in each time's mean and spread, so measure them well.
        chain = survey.chain
        survey = Survey(chain, min(max(SURVEY_NUMBERS // (chain.steps * chain.size), 256), 8192))
        super().__init__(name, survey, network, {"weight": score.weight, "window": score.window})
        self.window = math.inf if score.weight == "average" else score.window or survey.relaxation / 2
        self.centre, self.spread = survey.centre[1:, None], survey.spread[1:, None]
        share = self.chain.times[1:] / self.chain.process.horizon
        self.clock = torch.stack([4 * share - 2, 1.5 + share.log()], 1)[:, None].float()

    def build(self) -> ScoreNetwork:
        return ScoreNetwork(self.chain.size, self.width, self.depth)

    def simulate(self, model: ScoreNetwork, seed: int) -> tuple[list[Tensor], Tensor]:
        noises = self.chain.noises(self.draws(self.paths, "paths", seed))
        states = self.chain.simulate(noises)
        target = marginal_scores(self.chain, states, noises, self.window) * self.spread
        return [*self.inputs(states[1:]), target.float()], target.new_ones(self.paths)

    def validate(self, model: ScoreNetwork) -> float:
        columns, _ = self.simulate(model, -1)
        clock, x, target = (column.flatten(0, 1) for column in columns)
        return float((model.predict(clock, x) - target).square().nanmean())

    def inputs(self, states: Tensor) -> tuple[Tensor, Tensor]:
        return self.clock.expand(-1, states.shape[1], -1), ((states - self.centre) / self.spread).float()


class TrainedScore:
    """Scores are (row, time, *state): NaN at t = 0, and where paths are too rare to have taught them."""

    def __init__(self, task: ScoreTask, network: ScoreNetwork) -> None:
        self.task, self.network, self.name, self.chain = task, network, task.name, task.chain

    def at(self, points: Any) -> Tensor:
        """∇log p_t at fixed points, for every t."""
        x = self.chain.tensor(points).reshape(1, -1, self.chain.size)
        return self._scores(x.expand(self.chain.steps, -1, -1))

    def along_paths(self, draws: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Unconditioned paths, and the score along them."""
        chain, paths, scores = self.chain, [], []
        for chunk, size in enumerate(chunks(draws, (chain.steps + 1) * chain.size)):
            states = chain.simulate(chain.noises(self.task.draws(size, "sample", seed, chunk)))
            paths.append(chain.physical(states.transpose(0, 1)).cpu())
            scores.append(self._scores(states[1:]))
        return torch.cat(paths), torch.cat(scores)

    @torch.no_grad()
    def _scores(self, states: Tensor) -> Tensor:
        found = [self.network.predict(clock, x) for clock, x in zip(*self.task.inputs(states), strict=True)]
        low, high = self.task.survey.states[1:].aminmax(dim=1, keepdim=True)
        seen = (states >= low - MARGIN * (high - low)) & (states <= high + MARGIN * (high - low))
        scores = (torch.stack(found) / self.task.spread).where(seen.all(2, keepdim=True), math.nan)
        scores = torch.cat([scores[:1] * math.nan, scores]).transpose(0, 1)
        return scores.reshape(*scores.shape[:2], *self.chain.shape).cpu()
