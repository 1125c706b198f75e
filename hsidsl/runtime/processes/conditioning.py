"""Learning the control that conditions a process on Y."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes import importance
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.condition import Condition
from hsidsl.runtime.processes.control import Control, perceptron
from hsidsl.runtime.processes.estimator import conditional_scores
from hsidsl.runtime.processes.features import Features, input_scales
from hsidsl.runtime.processes.observation import Observation
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.processes.pool import Perceptron, PoolTask
from hsidsl.runtime.processes.probes import probe_states, summary, weight_setting
from hsidsl.runtime.processes.sampler import Paths, Sampler
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.runs import Json

GROUP = 16  # steered paths for each value of Y, when one training serves them all
CANDIDATES = 12  # values of Y drawn for each one that is trained on
MOST_EXPLORED = 8  # numbers in Y; with more, the weights of paths to rare values degenerate
LEAST_ESS = 0.3
TYPICAL_PATHS = 128


class ConditionTask(PoolTask):
    def __init__(
        self, name: str, chain: Chain, condition: Condition, network: Perceptron, versions: Json
    ) -> None:
        self.condition = condition
        self.observation = observation = Observation(chain, condition.observe, condition.noise)
        self.given = None if condition.given is None else observation.values(condition.given)
        settings = {
            "functions": versions,
            "Y": summary(observation(probe_states(chain))),
            "noise": observation.noise.tolist(),
            "given": None if condition.amortised or self.given is None else self.given.tolist(),
            "weight": weight_setting(condition.weight, chain),
            "window": condition.window,
            "method": condition.method,
        }
        super().__init__(name, chain, network, settings)

    def measure(self, pilot: Pilot | None = None) -> None:
        pilot = pilot or Pilot(self.chain)
        measured = pilot.marginals | pilot.increments | self.observation.linearity(pilot)
        free = Statistics(measured)
        if self.given is not None:
            self.observation.require_density(self.given, free)
        self.measured = measured | input_scales(
            *self._typical(free, pilot.draws("typical", TYPICAL_PATHS)), free
        )

    def model(self, statistics: Statistics) -> Control:
        inputs, directions = Features.counts(
            self.chain, self.condition.amortised * len(self.observation.noise)
        )
        net = perceptron(inputs, (3 + directions) * self.chain.size, self.width, self.depth)
        return Control(net, statistics, self.condition, self.chain.steps)

    def sampler(self, statistics: Statistics, control: Control | None) -> Sampler:
        return Sampler(self.observation, self.condition, statistics, control)

    def simulate(self, model: Control, seed: int) -> tuple[list[Tensor], Tensor]:
        """An unconditioned path is an exact bridge to its own Y. Steered paths need weights."""
        free, groups = 0, 1
        if self.condition.amortised:
            steering = self.condition.guided and self.observation.outputs <= MOST_EXPLORED
            free = self.paths // 4 if steering else self.paths
            groups = (self.paths - free) // GROUP
            noises, y = self._values(model.statistics, free, groups, seed)
        else:
            assert self.given is not None
            noises, y = self.given.new_empty(self.chain.steps, 0, 1), self.given.expand(self.paths, -1)
        paths = self.sampler(model.statistics, model).walk(y, self.draws(self.paths, "paths", seed), noises)
        found = paths.states[-1].isfinite().all(1).double()
        if groups:
            steered = paths.log_weights[free:].reshape(groups, -1)
            found[free:] = importance.tempered(steered, LEAST_ESS).flatten()
        return self._examples(model, paths), found

    def validate(self, model: Control) -> float:
        values = model.statistics.y_validation if self.condition.amortised else self.given
        assert values is not None
        y = values.repeat_interleave(self.paths // len(values), 0)
        log_weights = (
            self.sampler(model.statistics, model).walk(y, self.draws(len(y), "validate")).log_weights
        )
        return importance.divergence(log_weights.reshape(len(values), -1))

    def _typical(self, free: Statistics, draws: Draws) -> tuple[Tensor, Tensor]:
        """States and values of Y like those that training meets."""
        if self.condition.amortised:
            exploring = torch.arange(draws.count, device=self.chain.device) % 2 * self.condition.guided
            noises, y = self.observation.simulate(draws, exploring)
            states = self.chain.simulate(noises)
        else:
            assert self.given is not None
            y = self.given.expand(draws.count, -1)
            paths = self.sampler(free, None).walk(y, draws)
            states = paths.states.where(paths.log_weights.isfinite()[:, None], math.nan)
        alive = states.isfinite().all(2).all(0) & y.isfinite().all(1)
        if alive.sum() < 2:
            raise UserError(
                "no path can be steered to the value given. The process cannot reach it, or Y or the "
                "diffusion is flat or undefined on the way. An exact Y must vary with X(T); else set `noise`."
            )
        return states[:, alive], y[alive]

    def _values(self, statistics: Statistics, free: int, groups: int, seed: int) -> tuple[Tensor, Tensor]:
        """Unconditioned paths' noises, and Y for those and then for each group, which favours rare values."""
        draws = self.draws(free + CANDIDATES * groups, "values", seed)
        exploring = torch.arange(draws.count, device=self.chain.device) >= free
        noises, y = self.observation.simulate(draws, exploring)
        scaled = y / statistics.y_std.clamp_min(1e-300)
        nearest = torch.cdist(scaled[free:], scaled[:free].nan_to_num(1e30)).amin(1)
        rarity = nearest.clamp(0.02, 1).nan_to_num()
        chosen = (rarity / -draws.uniform()[free:].log()).topk(groups).indices
        return noises[:, :free], torch.cat([y[:free], y[free:][chosen].repeat_interleave(GROUP, 0)])

    def _examples(self, model: Control, paths: Paths) -> list[Tensor]:
        """The arguments of `Control.forward` for every step of recorded paths, each (steps, rows, ...)."""
        chain, condition, records = self.chain, self.condition, paths.records
        window = condition.window or 2 * float(model.statistics.relaxation)
        base = condition.weight.on(chain, window, first=-1)
        shares = torch.ones_like(paths.noises)  # a guided last step has no record
        shares[: len(records)] = model.share(
            base[: len(records), None], torch.stack([r.odds for r in records])
        )
        found = conditional_scores(condition.adjoint, chain, paths.states, paths.noises, shares)
        # The slides regress on S itself, which differs from the conditioned step's mean by O(dt).
        ahead, base = (found.ahead, base) if condition.guided or model.learned else (found.own, 0 * base)

        def whitened(values: Tensor) -> Tensor:
            steps = [r.proposal.whiten(v - r.proposal.mean) for r, v in zip(records, values, strict=False)]
            return (torch.stack(steps) * math.sqrt(chain.steps)).float()

        inputs = [torch.stack(column) for column in zip(*(record.inputs for record in records), strict=True)]
        base = base[: len(records), None].float().expand(-1, paths.states.shape[1], -1)
        return [*inputs, whitened(paths.noises), whitened(ahead), base]
