"""Learning ∇log p_t of an unconditioned process, by the corrected score lemma."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from hsidsl.runtime.processes.control import perceptron
from hsidsl.runtime.processes.estimator import marginal_scores
from hsidsl.runtime.processes.survey import Survey
from hsidsl.runtime.processes.task import Perceptron, PoolTask

SURVEY_NUMBERS = 2**22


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
