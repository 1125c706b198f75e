"""The learned score of a process, at points or along paths."""

import math
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.inference.paths import chunks
from hsidsl.runtime.processes.score import ScoreNetwork, ScoreTask
from hsidsl.runtime.threads import on_free_cores

MARGIN = 0.1  # of the range of the pilot's paths, on each side


class TrainedScore:
    """Scores are (row, time, *state): NaN at t = 0, and where paths are too rare to have taught them."""

    def __init__(self, task: ScoreTask, network: ScoreNetwork) -> None:
        self.task, self.network, self.name, self.chain = task, network, task.name, task.chain

    @on_free_cores()
    def at(self, points: Any) -> Tensor:
        """∇log p_t at fixed points, for every t."""
        x = self.chain.tensor(points).reshape(1, -1, self.chain.size)
        return self._scores(x.expand(self.chain.steps, -1, -1))

    @on_free_cores()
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
        statistics = self.network.statistics
        inputs = self.task.inputs(statistics, states)
        found = [self.network.predict(clock, x) for clock, x in zip(*inputs, strict=True)]
        low, high = statistics.low[1:, None], statistics.high[1:, None]
        seen = (states >= low - MARGIN * (high - low)) & (states <= high + MARGIN * (high - low))
        scores = (torch.stack(found) / statistics.std[1:, None]).where(seen.all(2, keepdim=True), math.nan)
        scores = torch.cat([scores[:1] * math.nan, scores]).transpose(0, 1)
        return scores.reshape(*scores.shape[:2], *self.chain.shape).cpu()
