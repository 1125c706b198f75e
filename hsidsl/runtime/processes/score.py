"""Learning ∇log p_t of an unconditioned process, by the corrected score lemma."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.condition import Score
from hsidsl.runtime.processes.control import perceptron
from hsidsl.runtime.processes.estimator import marginal_scores
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.processes.pool import Perceptron, PoolTask
from hsidsl.runtime.processes.probes import weight_setting
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.runs import Json

PILOT_NUMBERS = 2**22


class ScoreNetwork(nn.Module):
    """Works on states and scores standardised at each time, and starts from a Gaussian's score."""

    def __init__(self, net: nn.Module, statistics: Statistics, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.net, self.statistics, self.loss = net, statistics, loss

    def predict(self, clock: Tensor, x: Tensor) -> Tensor:
        return 3 * self.net(torch.cat([clock, x], 1)) - x

    def forward(self, clock: Tensor, x: Tensor, target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return self.loss(self.predict(clock, x), target), {}


class ScoreTask(PoolTask):
    def __init__(self, name: str, chain: Chain, score: Score, network: Perceptron, versions: Json) -> None:
        settings = {
            "functions": versions,
            "weight": weight_setting(score.weight, chain),
            "window": score.window,
        }
        chain = chain.changed(bounds=None)  # a score has no value where the noise dies
        super().__init__(name, chain, network, settings, chain)
        self.score = score
        share = chain.times[1:] / chain.process.horizon
        self.clock = torch.stack([4 * share - 2, 1.5 + share.log()], 1)[:, None].float()

    def prepare(self) -> None:
        self.measure()

    def measure(self) -> None:
        # The network would have to undo any error in each time's mean and spread, so it has a larger pilot.
        chain = self.chain
        pilot = Pilot(chain, min(max(PILOT_NUMBERS // (chain.steps * chain.size), 256), 8192))
        low, high = pilot.states.aminmax(dim=1)
        self.measured = pilot.marginals | {"low": low, "high": high}

    def model(self, statistics: Statistics) -> ScoreNetwork:
        net = perceptron(2 + self.chain.size, self.chain.size, self.width, self.depth)
        return ScoreNetwork(net, statistics, self.score.loss)

    def simulate(self, model: ScoreNetwork, seed: int) -> tuple[list[Tensor], Tensor]:
        chain, score, statistics = self.chain, self.score, model.statistics
        noises = chain.noises(self.draws(self.paths, "paths", seed))
        states = chain.simulate(noises)
        shares = score.weight.on(chain, score.window or float(statistics.relaxation) / 2, first=0)
        target = marginal_scores(score.lemma, chain, states, noises, shares) * statistics.std[1:, None]
        return [*self.inputs(statistics, states[1:]), target.float()], target.new_ones(self.paths)

    def validate(self, model: ScoreNetwork) -> float:
        columns = [column.flatten(0, 1) for column in self.simulate(model, -1)[0]]
        defined = ~torch.cat(columns, 1).isnan().any(1)
        return float(model(*(column[defined] for column in columns))[0])

    def inputs(self, statistics: Statistics, states: Tensor) -> tuple[Tensor, Tensor]:
        x = (states - statistics.mean[1:, None]) / statistics.std[1:, None]
        return self.clock.expand(-1, states.shape[1], -1), x.float()
