"""A bridge as something to train: its batches, its validation, and the defaults that suit its data."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from hsidsl.runtime.bridges import defaults, design
from hsidsl.runtime.bridges.calibration import calibrate, persistence
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.curriculum import Curriculum
from hsidsl.runtime.bridges.ends import Model
from hsidsl.runtime.bridges.pairing import transport
from hsidsl.runtime.data import Dataset, Pairs
from hsidsl.runtime.inference.bridge import TrainedBridge
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.subsets import spread_out
from hsidsl.runtime.training import Order, Task

if TYPE_CHECKING:
    from hsidsl.runtime.programs import BridgeProgram

FITTED_POINTS = 2**22  # of training cases, for the fixed scales
VALIDATED_POINTS = 2**19
FOLLOWED_STEPS = 8
CALIBRATED_POINTS = 2**16  # at least
ROWS_PER_CALIBRATED = 300  # so that calibrating takes about a twentieth of the time that training took


class BridgeTask(Task):
    tie = 0.02  # on a plateau, an early step wins by chance, and its weights are noisy from a higher rate

    def __init__(self, program: "BridgeProgram", name: str, data: Dataset, device: torch.device) -> None:
        self.settings, self.digest = program.settings(name), data.digest
        # Copies of training cases would hide overfitting, and make the calibrated spread too narrow.
        if program.coupling.pairing == "paired" and len(new := data.validation.without_copies_of(data.train)):
            data = replace(data, validation=new)
        self.program, self.name, self.data, self.device = program, name, data, device
        self.bridge, self.ends = program.bridges[name], program.ends(name, data.sides)
        self.noise = program.covariance.on(program.grid, device)
        self.curriculum = Curriculum(device)

        self.matrices = program.training.objective == "target"  # the published recipe's optimiser is Adam
        self.defaults = defaults.training(program, len(data.train), device)
        few = spread_out(len(data.train), 32)
        given = data.train.take(few, self.bridge.given) if self.ends.source else None
        wanted = data.train.take(few, self.bridge.wanted)
        self.choices = asdict(design.choose(self.ends, given, wanted, defaults.width(program, device)))
        self.compiles = not self.choices["kriging"]  # its systems change size from case to case
        most = min(max(VALIDATED_POINTS // program.grid.size, 16), 512)
        self.validated = spread_out(len(data.validation), most)
        self.validation_cost = len(self.validated) / (self.defaults.batch or 1) / 3

    def build(self) -> Model:
        model = self.program.model(self.name, self.ends, design.Design(**self.choices)).to(self.device)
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
        if not (isinstance(model, ConditionalModel) and model.features):
            return model.batch(given, wanted, z, draws)
        batch = model.batch(model.features.sometimes_noisy(given, draws), wanted, z, draws)
        if self.curriculum.is_due(step):
            few = self.validated[spread_out(len(self.validated), 16)]
            pairs = self._held_out(few, Draws([("review",)], len(few), self.device))
            expected = defaults.expected_rows(self.program, self.defaults, draws.count, self.device)
            self.curriculum.review(model, *pairs, step * draws.count / len(train), expected / len(train))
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

    def finish(self, model: Model, rows: int) -> dict[str, Any]:
        facts: dict[str, Any] = {"sides": {name: side.to_json() for name, side in self.data.sides.items()}}
        if not isinstance(model, ConditionalModel) or self.program.coupling.pairing != "paired":
            return facts
        if not self.ends.informative:
            return facts
        least, most = max(CALIBRATED_POINTS // self.ends.grid.size, 16), len(self.validated)
        chosen = spread_out(len(self.data.validation), min(max(rows // ROWS_PER_CALIBRATED, least), most))
        given, wanted = self._held_out(chosen, Draws([("held out",)], len(chosen), self.device))
        trained = TrainedBridge(self.program, self.name, model, self.device, facts)
        facts |= calibrate(trained, model, given, wanted)
        if self.data.validation.lag and len(steps := self._trajectories()) > 1:
            facts["persistence"] = persistence(model, steps)
        return facts

    def _trajectories(self) -> list[tuple[Tensor, Tensor]]:
        """Held-out pairs at successive steps of a few trajectories."""
        pairs, bridge, steps = self.data.validation, self.bridge, []
        length = min(int(pairs.horizons.max()), FOLLOWED_STEPS)
        starts = (pairs.horizons >= length).nonzero()[:, 0]
        starts = starts[spread_out(len(starts), min(self.ends.grid.rows_per_chunk(self.device), 256))]
        for step in range(1, length + 1):
            clean, wanted = (pairs.take(starts, side, step) for side in (bridge.given, bridge.wanted))
            steps.append(
                (self._measured(clean, Draws([("followed", step)], len(starts), self.device)), wanted)
            )
        return steps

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
