"""Training on a pool of paths that is simulated afresh every few steps."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes import weights
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.control import Control, perceptron
from hsidsl.runtime.processes.sampler import Condition, Sampler
from hsidsl.runtime.processes.survey import Survey
from hsidsl.runtime.randomness import Draws, generator
from hsidsl.runtime.runs import Json, probe
from hsidsl.runtime.training import Order, Task, Training

ROUND_STEPS = 30
GROUP = 16  # steered paths for each value of Y, when one training serves them all
CANDIDATES = 12  # values of Y drawn for each one that is trained on
MOST_EXPLORED = 8  # numbers in Y; with more, the weights of paths to rare values degenerate
LEAST_ESS = 0.3
WILD = 1e6  # an example this large comes from a path that is about to overflow


@dataclass(frozen=True)
class Perceptron:
    """None suits the state's size."""

    width: int | None = None
    depth: int | None = None


class PoolTask(Task):
    """Every rank simulates the same pool, so training does not depend on the number of ranks."""

    validation_cost = ROUND_STEPS / 2
    half_life_share = 0.07  # each round's paths have errors of their own, so the average must span many

    def __init__(self, name: str, survey: Survey, network: Perceptron, settings: Json) -> None:
        self.name, self.survey, self.chain = name, survey, survey.chain
        size = self.chain.size
        self.width = network.width or (64 if size <= 16 else 128 if size <= 100 else 256)
        self.depth = network.depth or 3
        self.settings = settings | {
            "process": _described(self.chain, survey),
            "network": {"width": self.width, "depth": self.depth},
        }
        batch, states_per_example = (1024, 3) if size <= 16 else (256, 1.5)
        self.defaults = Training(minutes=1, batch=batch, rate=5e-3)
        paths = states_per_example * ROUND_STEPS * batch / self.chain.steps
        self.paths = 2 ** min(max(round(math.log2(paths)), 7), 10)
        self.pool: list[Tensor] = []

    @abstractmethod
    def simulate(self, model: Any, seed: int) -> tuple[list[Tensor], Tensor]:
        """The model's arguments, each (steps, paths, ...), and the paths' weights."""

    def draws(self, count: int, *key: int | str) -> Draws:
        return Draws([(self.name, *key)], count, self.chain.device)

    def batch(self, model: Any, step: int, draws: Draws, order: Order) -> tuple[Tensor, ...]:
        if step % ROUND_STEPS == 0 or not self.pool:
            self.pool = self._fill(model, draws.generators[0].initial_seed(), ROUND_STEPS * draws.count)
        return tuple(
            column.unflatten(0, (ROUND_STEPS, -1))[step % ROUND_STEPS, draws.rows] for column in self.pool
        )

    def state(self) -> dict[str, Tensor]:
        return {str(place): column for place, column in enumerate(self.pool)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.pool = [state[str(place)] for place in range(len(state))]

    @torch.no_grad()
    def _fill(self, model: Any, seed: int, count: int) -> list[Tensor]:
        """Examples in proportion to their paths' weights, by systematic resampling."""
        columns, path_weights = self.simulate(model, seed)
        tame = torch.stack([(column.abs() < WILD).flatten(2).all(2) for column in columns]).all(0)
        totals = (tame * path_weights).T.flatten().cumsum(0)
        if not totals[-1] > 0:
            raise UserError(
                f"{self.name}: every path of a training round was lost or overflowed. Raise the process's "
                "`steps`, lower training.rate, or choose a value of Y that the process can reach."
            )
        shuffle = generator("pool", seed)
        marks = (torch.randperm(count, generator=shuffle).double() + torch.rand(1, generator=shuffle)) / count
        chosen = torch.searchsorted(totals, marks.to(totals) * totals[-1], right=True)
        return [column[chosen % len(tame), chosen // len(tame)] for column in columns]


class ConditionTask(PoolTask):
    def __init__(self, name: str, survey: Survey, condition: Condition, network: Perceptron) -> None:
        self.sampler = sampler = Sampler(survey, condition)
        weight = condition.weight
        settings = {
            "Y": _summary(sampler.guide.observe(_probes(survey))),
            "noise": sampler.guide.noise.tolist(),
            # The slides' method trains for every value, whichever one is asked for later.
            "given": None if sampler.amortised or sampler.given is None else sampler.given.tolist(),
            "weight": probe(weight, 0, survey.chain.process.horizon) if callable(weight) else weight,
            "window": condition.window,
            "method": condition.method,
        }
        super().__init__(name, survey, network, settings)

    def build(self) -> Control:
        sampler = self.sampler
        net = perceptron(sampler.inputs, sampler.outputs, self.width, self.depth)
        return Control(net, self.chain.steps, sampler.condition.weight == "learned", sampler.guided)

    def simulate(self, model: Control, seed: int) -> tuple[list[Tensor], Tensor]:
        """An unconditioned path is an exact bridge to its own Y. Steered paths need weights."""
        sampler, free, groups = self.sampler, 0, 1
        if sampler.amortised:
            steering = sampler.guided and sampler.guide.outputs <= MOST_EXPLORED
            free = self.paths // 4 if steering else self.paths
            groups = (self.paths - free) // GROUP
            noises, y = self._values(free, groups, seed)
        else:
            assert sampler.given is not None
            noises, y = sampler.given.new_empty(self.chain.steps, 0, 1), sampler.given.expand(self.paths, -1)
        paths = sampler.walk(model, y, self.draws(self.paths, "paths", seed), replay=noises)
        found = paths.states[-1].isfinite().all(1).double()
        if groups:
            found[free:] = weights.tempered(paths.log_weights[free:].reshape(groups, -1), LEAST_ESS).flatten()
        return sampler.examples(paths), found

    def _values(self, free: int, groups: int, seed: int) -> tuple[Tensor, Tensor]:
        """Unconditioned paths' noises, and Y for those and then for each group, which favours rare values."""
        draws = self.draws(free + CANDIDATES * groups, "values", seed)
        hot = torch.arange(draws.count, device=self.chain.device) >= free
        noises, y = self.sampler.observations(draws, hot)
        scaled = y / self.sampler.typical[1].std(0).clamp_min(1e-300)
        nearest = torch.cdist(scaled[free:], scaled[:free].nan_to_num(1e30)).amin(1)
        rarity = nearest.clamp(0.02, 1).nan_to_num()
        chosen = (rarity / -draws.uniform()[free:].log()).topk(groups).indices
        return noises[:, :free], torch.cat([y[:free], y[free:][chosen].repeat_interleave(GROUP, 0)])

    def validate(self, model: Control) -> float:
        sampler = self.sampler
        values = sampler.typical[1][:16] if sampler.amortised else sampler.given
        assert values is not None
        y = values.repeat_interleave(self.paths // len(values), 0)
        log_weights = sampler.walk(model, y, self.draws(len(y), "validate")).log_weights
        return weights.divergence(log_weights.reshape(len(values), -1))


def _probes(survey: Survey) -> Tensor:
    """States near and far from the start, which rounding in a long simulation cannot have moved."""
    chain = survey.chain
    offsets = survey.normal("probes", 6, chain.size) * chain.tensor([0, 0.01, 0.1, 0.3, 1, 3])[:, None]
    return chain.start + offsets * (1 + chain.start.abs())


def _summary(values: Tensor) -> list[float]:
    """A few numbers that change if any of the values does."""
    values = values.reshape(len(values), -1).nan_to_num(0.0, 0.0, 0.0).cpu()
    mix = torch.rand(values.shape[1], generator=generator("summary")).double() + 0.5
    return (values @ mix).tolist() + (values.abs() @ mix).tolist()


def _described(chain: Chain, survey: Survey) -> Json:
    process = chain.process
    described = {"X0": _summary(chain.start), "T": float(process.horizon), "steps": chain.steps}
    if process.digest:
        return described | {"bridge": process.digest}
    x, noise = _probes(survey), survey.normal("probe noise", 1, chain.size)
    paces = (1 + chain.times[:-1] / process.horizon).tolist()
    drifts = [chain.shift(k, x) * pace for k, pace in enumerate(paces)]
    kicks = [chain.factor(k, x).times(noise.expand_as(x)) * pace for k, pace in enumerate(paces)]
    drift, diffusion = (_summary(torch.stack(each).sum(0)) for each in (drifts, kicks))
    return described | {"drift": drift, "diffusion": diffusion, "sphere": process.sphere}
