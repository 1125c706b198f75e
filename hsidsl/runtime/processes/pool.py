"""Training on a pool of paths that is simulated afresh every few steps."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain
from hsidsl.runtime.processes.probes import process_settings
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.randomness import Draws, generator
from hsidsl.runtime.runs import Json
from hsidsl.runtime.training import Order, Task, Training

ROUND_STEPS, EARLY_ROUNDS = 30, 10
WILD = 1e6  # an example this large comes from a path that is about to overflow


@dataclass(frozen=True)
class Perceptron:
    """None suits the state's size."""

    width: int | None = None
    depth: int | None = None


class PoolTask(Task):
    """Every rank simulates the same pool, so training does not depend on the number of ranks."""

    round_steps = ROUND_STEPS
    validation_cost = ROUND_STEPS / 2
    half_life_share = 0.07  # each round's paths have errors of their own, so the average must span many

    def __init__(self, name: str, chain: Chain, network: Perceptron, settings: Json, written: Chain) -> None:
        """`written` is the chain of the spec, before any choice."""
        self.name, self.chain = name, chain
        size = self.chain.size
        self.width = network.width or (64 if size <= 16 else 128 if size <= 100 else 256)
        self.depth = network.depth or 3
        self.settings = settings | {
            "process": process_settings(written),
            "network": {"width": self.width, "depth": self.depth},
        }
        batch, states_per_example = (1024, 3) if size <= 16 else (256, 1.5)
        self.defaults = Training(minutes=1, batch=batch, rate=5e-3)
        self.states_per_round = states_per_example * ROUND_STEPS * batch
        self.round = 0
        self.pool: list[Tensor] = []
        self.measured: dict[str, Tensor] = {}

    @property
    def paths(self) -> int:
        """In a round."""
        return 2 ** min(max(round(math.log2(self.states_per_round / self.chain.steps)), 7), 10)

    @abstractmethod
    def prepare(self) -> None:
        """Refuse a process that cannot be simulated, and make a new run's `choices`."""

    @abstractmethod
    def measure(self) -> None:
        """Simulate a new model's statistics, as `measured`. A resumed or loaded model has its own."""

    @abstractmethod
    def model(self, statistics: Statistics) -> nn.Module:
        """An untrained one."""

    @abstractmethod
    def simulate(self, model: Any, seed: int) -> tuple[list[Tensor], Tensor]:
        """The model's arguments, each (steps, paths, ...), and their weights, ([steps,] paths)."""

    def build(self) -> Any:
        if not self.measured:
            self.measure()
        return self.model(Statistics(self.measured))

    def keep_inputs(self, folder: Path) -> None:
        if prior := self.chain.process.prior:
            prior.copy_into(folder)

    def draws(self, count: int, *key: int | str) -> Draws:
        return Draws([(self.name, *key)], count, self.chain.device)

    def batch(self, model: Any, step: int, draws: Draws, order: Order) -> tuple[Tensor, ...]:
        early = step < EARLY_ROUNDS * ROUND_STEPS  # while the model changes fast
        length = ROUND_STEPS if early else self.round_steps
        self.round, place = divmod(step - (not early) * EARLY_ROUNDS * ROUND_STEPS, length)
        self.round += (not early) * EARLY_ROUNDS
        if place == 0 or not self.pool:
            self.pool = self._fill(model, draws.generators[0].initial_seed(), length * draws.count)
        return tuple(column.unflatten(0, (length, -1))[place, draws.rows] for column in self.pool)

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
