"""A bridge as something to train: its batches, its validation, and the defaults that suit its data."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hsidsl.runtime.bridges.calibration import calibrate
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.curriculum import Curriculum
from hsidsl.runtime.bridges.ends import Model
from hsidsl.runtime.bridges.pairing import transport
from hsidsl.runtime.bridges.trained import TrainedBridge
from hsidsl.runtime.data import Dataset, Pairs
from hsidsl.runtime.data.subsets import spread_out
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.training import Order, Task, Training, ranks

if TYPE_CHECKING:
    from hsidsl.runtime.bridges.program import BridgeProgram

FITTED_POINTS = 2**22  # of training cases, for the fixed scales
VALIDATED_POINTS = 2**19
MOST_EPOCHS = 150


class BridgeTask(Task):
    def __init__(self, program: "BridgeProgram", name: str, data: Dataset, device: torch.device) -> None:
        self.program, self.name, self.data, self.device = program, name, data, device
        self.bridge, self.ends = program.bridges[name], program.ends(name, data.sides)
        self.noise = program.covariance.on(program.grid, device)
        self.curriculum = Curriculum(device)
        self.settings, self.digest = program.settings(name), data.digest

        points, fast = program.grid.size, device.type == "cuda"
        spectral = program.network.type == "spectral"
        batch = min(max(2 ** round(9 - math.log2(points) / 2), 2), 32) * (4 if fast else 1)
        if program.coupling.pairing == "optimal_transport":
            batch = max(batch, 32)  # a smaller batch leaves the pairs all but independent
        self.matrices = program.training.objective == "target"  # the published recipe's optimiser is Adam
        self.defaults = Training(
            minutes=1 if points <= 1024 else 3,
            steps=max(MOST_EPOCHS * len(data.train) // batch, 2000),
            batch=max(batch, ranks.size()),
            rate=1e-2 if spectral and self.matrices else 2e-3,
        )
        self.choices = {"width": (64 if fast else 32) if spectral else None}
        self.validated = spread_out(len(data.validation), min(max(VALIDATED_POINTS // points, 16), 512))
        self.validation_cost = len(self.validated) / batch / 3

    def build(self) -> Model:
        model = self.program.model(self.name, self.ends, self.choices).to(self.device)
        chosen = spread_out(len(self.data.train), min(max(FITTED_POINTS // self.ends.grid.size, 32), 4096))
        draws = Draws([("fit",)], len(chosen), self.device)
        clean, wanted = self._pairs(self.data.train, lambda stream: chosen, draws, matched=False)
        model.fit(clean, self._measured(clean, draws), wanted, self.noise)
        return model

    def batch(self, model: Model, step: int, draws: Draws, order: Order) -> tuple[Tensor, ...]:
        train = self.data.train
        if self.program.coupling.pairing == "optimal_transport":  # one plan for all ranks
            everyone = Draws([("source", self.program.training.seed, step)], draws.count, self.device)
            pairs = self._pairs(train, lambda stream: order(len(train), stream, whole=True), everyone)
            clean, wanted = (x[draws.rows] for x in pairs)
        else:
            clean, wanted = self._pairs(train, lambda stream: order(len(train), stream), draws)
        given, z = self._measured(clean, draws, vary=True), self.noise.draw(draws, self.ends.channels)
        batch = model.batch(given, wanted, z, draws)
        if not (isinstance(model, ConditionalModel) and model.features):
            return batch
        if self.curriculum.is_due(step):
            few = self.validated[spread_out(len(self.validated), 16)]
            pairs = self._held_out(few, Draws([("review",)], len(few), self.device))
            self.curriculum.review(model, *pairs, epochs=step * draws.count / len(train))
        return self.curriculum.applied(batch, step, draws)

    def state(self) -> dict[str, Tensor]:
        return self.curriculum.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        self.curriculum.restore(state)

    def update(self, model: Model, statistics: dict[str, Tensor]) -> None:
        model.follow(statistics)

    def validate(self, model: Model) -> float:
        total = torch.zeros((), device=self.device)
        for part, indices in enumerate(self.validated.split(self.ends.grid.rows_per_chunk(self.device))):
            draws = Draws([("validation", part)], len(indices), self.device)
            given, wanted = self._held_out(indices, draws)
            batch = model.batch(given, wanted, self.noise.draw(draws, self.ends.channels), draws)
            total = total + model.score(*batch) * len(indices) / len(self.validated)
        return float((total + 1e-12).log().mean().div(2).exp())

    def finish(self, model: Model) -> dict[str, Any]:
        facts = {"sides": {name: side.to_json() for name, side in self.data.sides.items()}}
        if not isinstance(model, ConditionalModel) or self.program.coupling.pairing != "paired":
            return facts
        if not self.ends.informative:
            return facts
        given, wanted = self._held_out(
            self.validated, Draws([("held out",)], len(self.validated), self.device)
        )
        trained = TrainedBridge(self.program, self.name, model, self.device)
        return facts | {"inflation": calibrate(trained, model, given, wanted)}

    def _held_out(self, indices: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        clean, wanted = self._pairs(self.data.validation, lambda stream: indices.roll(stream), draws)
        return self._measured(clean, draws), wanted

    def _pairs(
        self, pairs: Pairs, indices: Callable[[int], Tensor], draws: Draws, matched: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Clean sources and their targets. `indices` gives the cases of one of two independent streams."""
        pairing = self.program.coupling.pairing
        wanted = pairs.take(indices(0), self.bridge.wanted)
        if self.ends.source is None:
            clean = self.noise.draw(draws, self.ends.channels)
        else:
            clean = pairs.take(indices(int(pairing != "paired")), self.bridge.given)
        return clean, transport(clean, wanted) if pairing == "optimal_transport" and matched else wanted

    def _measured(self, clean: Tensor, draws: Draws, vary: bool = False) -> Tensor:
        return self.ends.source.measure(clean, draws, vary) if self.ends.source else clean
