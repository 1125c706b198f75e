"""A bridge as something to train."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.bridges import defaults, design
from hsidsl.runtime.bridges.calibration import calibration
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.curriculum import Curriculum
from hsidsl.runtime.bridges.early_stopping import EarlyStopping
from hsidsl.runtime.bridges.emulator import centres_for
from hsidsl.runtime.bridges.examples import Examples
from hsidsl.runtime.bridges.extrapolation import fit_familiar
from hsidsl.runtime.bridges.invariant_finding import fit_invariants
from hsidsl.runtime.bridges.novelty import with_held_out_novelty
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.bridges.physical_mean import fit_physical_mean
from hsidsl.runtime.bridges.remeshing import fit_remeshing
from hsidsl.runtime.bridges.remoteness import drifts
from hsidsl.runtime.bridges.setup import Setup
from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.bridges.stepping import fit_stepping, rollout_error, steps_forward
from hsidsl.runtime.bridges.symmetries import Symmetries
from hsidsl.runtime.console import say
from hsidsl.runtime.data import Dataset
from hsidsl.runtime.data.transforming import Transforms, find_transforms, summary, transformed
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.runs import Json
from hsidsl.runtime.subsets import spread_out
from hsidsl.runtime.training import Order, Task

FITTED_POINTS = 2**22  # of training cases, for the fixed scales
VALIDATED_POINTS = 2**19
NOISY_HALF_LIFE_SHARE = 0.05
CALIBRATED_POINTS = 2**16  # at least
ROWS_PER_CALIBRATED = 300  # so that calibrating takes about a twentieth of the time that training took
ROWS_PER_FOLLOWED = 1500  # likewise, for each held-out rollout
FOLLOWED_POINTS = 2**12  # in the starts of held-out rollouts, at least


class BridgeTask(Task):
    tie = 0.02  # on a plateau, an early step wins by chance, and its weights are noisy from a higher rate

    def __init__(self, setup: Setup, name: str, data: Dataset, device: torch.device) -> None:
        self.settings, setup = setup.settings(name), setup.on(data.train.grid)
        self.setup, self.name, self.device, self.loaded = setup, name, device, data
        self.digest = data.digest
        bridge = setup.bridges[name]
        ends = [list(data.sides)] * 2 if bridge.type == "marginal" else [[bridge.given], [bridge.wanted]]
        data = self._use(find_transforms(data, *ends))
        examples, self.curriculum = self.examples, Curriculum(device)

        self.stopping = EarlyStopping()
        self.matrices = setup.training.objective == "target"  # the published recipe's optimiser is Adam
        self.defaults = defaults.training(setup, len(data.train), device)
        few = spread_out(len(data.train), 32)
        given = data.train.take(few, examples.bridge.given) if self.space.source else None
        wanted = data.train.take(few, examples.bridge.wanted)
        network = defaults.network(setup, len(data.train), wanted[0].numel(), device)
        if steps_forward(examples):
            history = data.train.take(
                spread_out(len(data.train), self._fitted_cases()), examples.bridge.wanted
            )
            drifting = bool(data.train.lag) and setup.grid.regular and drifts(history)
            network = replace(network, stepping=True, drifting=drifting)
        network = design.choose(self.space, given, wanted, network)
        centres = centres_for(self.space, len(data.train), network)
        self.choices = asdict(replace(network, centres=centres))
        self.choices["transforms"] = self.transforms
        # Kriging's systems change size from case to case, and a mesh's tables are made by SciPy.
        self.compiles = not self.choices["kriging"] and setup.grid.regular
        most = min(max(VALIDATED_POINTS // setup.grid.size, 16), 512)
        self.validated = spread_out(len(examples.validation), most)
        self.validation_cost = len(self.validated) / (self.defaults.batch or 1) / 3

    def _use(self, transforms: Transforms) -> Dataset:
        data = transformed(self.loaded, transforms)
        self.examples = Examples(self.setup, self.name, data, self.device)
        self.transforms, self.data, self.space = transforms, data, self.examples.space
        return data

    def build(self) -> Objective:
        if self.choices["transforms"] != self.transforms:  # a run that goes on keeps its own
            self._use(self.choices["transforms"])
        if self.transforms:
            say(f"{self.name}: {summary(self.loaded, self.transforms)}")
        if self.choices.get("perceptron"):
            self.weight_decay = defaults.VECTOR_WEIGHT_DECAY
        model = self.setup.model(self.name, self.space, design.Design(**self.choices)).to(self.device)
        model.fit(
            *self.examples.for_fitting(max(self._fitted_cases(), self.choices.get("centres", 0))),
            self.examples.noise,
        )
        return model

    def _fitted_cases(self) -> int:
        return min(max(FITTED_POINTS // self.space.grid.size, 32), 4096)

    def batch(self, model: Objective, step: int, draws: Draws, order: Order) -> tuple[Any, ...]:
        pairs = self.examples.for_step(step, draws, order)
        if not (isinstance(model, ConditionalModel) and model.features):
            return *pairs, None
        if self.curriculum.is_due(step):
            few = self.validated[spread_out(len(self.validated), 16)]
            held_out = self.examples.held_out(few, Draws([("review",)], len(few), self.device))
            self.curriculum.review(model, *held_out)
            if isinstance(model.regression.orientations, Symmetries):
                model.regression.orientations.review(model.regression, *held_out)
        return *pairs, self.curriculum.lesson(step, self.stopping.stopped)

    def complete(self, model: Objective, batch: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        clean, wanted, lesson = batch
        given = self.examples.in_training(clean, draws)
        z = self.examples.noise_for(given, draws)
        if not (isinstance(model, ConditionalModel) and (features := model.features)):
            return model.batch(given, wanted, z, draws)
        batch = model.batch(features.sometimes_noisy(given, draws), wanted, z, draws)
        given, wanted, turns, *denoising = lesson.applied(batch, draws)
        if isinstance(symmetries := model.regression.orientations, Symmetries) and turns is not None:
            turns = symmetries.with_slides(turns, draws)
        return given, wanted, turns, *denoising

    def state(self) -> dict[str, Tensor]:
        return self.curriculum.state() | self.stopping.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        self.curriculum.restore(state)
        self.stopping.restore(state)
        self._set_averaging()

    def update(self, model: Objective, statistics: dict[str, Tensor]) -> None:
        model.follow(statistics)
        if isinstance(model, ConditionalModel):
            self.stopping.hold(model.regression)

    def validate(self, model: Objective) -> float:
        total = torch.zeros((), device=self.device)
        for pair, draws in self._held_out(self.validated):
            batch = model.batch(*pair, self.examples.noise_for(pair[0], draws), draws)
            total = total + model.score(*batch) * draws.count / len(self.validated)
        if isinstance(model, ConditionalModel) and model.features:
            self.stopping.observe(model, total[: self.space.channels])
            self._set_averaging()
        score = (total + 1e-12).log().mean().div(2).exp()
        if isinstance(model, ConditionalModel) and model.regression.design.stepping:
            starts = min(max(FOLLOWED_POINTS // self.space.grid.size, 4), 32)
            score = (score * rollout_error(model, self.examples.trajectories(starts))).sqrt()
        return float(score)

    def finish(self, model: Objective, rows: int) -> Json:
        examples, sides = self.examples, dict(self.data.sides)
        facts: Json = {}
        if isinstance(model, ConditionalModel) and model.features:
            given = examples.bridge.given
            sides[given] = with_held_out_novelty(model.features, self.data, given, self.device)
            facts["familiar"] = fit_familiar(model, self.data, given)
        facts["sides"] = {name: side.to_json() for name, side in sides.items()}
        facts |= fit_physical_mean(model, examples) | fit_invariants(examples)
        facts |= fit_remeshing(self.setup, self.name, model, examples)
        chunks = []
        if isinstance(model, ConditionalModel) and examples.pairing == "paired" and self.space.informative:
            least = max(CALIBRATED_POINTS // self.space.grid.size, 16)
            chosen = self.validated[spread_out(len(self.validated), max(rows // ROWS_PER_CALIBRATED, least))]
            chunks = [pair for pair, _ in self._held_out(chosen)]
            if model.regression.remoteness:
                model.regression.remoteness.calibrate(model, chunks)
            simulator = Simulator(self.setup, self.name, model, self.device)
            facts |= calibration(simulator, model, chunks, self.curriculum.turns.tolist())
        most = self.space.grid.rows_per_chunk(self.device) // 2
        starts = min(max(rows // ROWS_PER_FOLLOWED, FOLLOWED_POINTS // self.space.grid.size, 8), most, 256)
        return facts | fit_stepping(model, examples, chunks, max(starts, 1))

    def _set_averaging(self) -> None:
        """A noisy target's last few batches would decide how the draws are shared among its modes."""
        self.half_life_share = NOISY_HALF_LIFE_SHARE if self.stopping.noisy else Task.half_life_share

    def _held_out(self, cases: Tensor) -> Iterator[tuple[tuple[Tensor, Tensor], Draws]]:
        for part, indices in enumerate(cases.split(self.space.grid.rows_per_chunk(self.device))):
            draws = Draws([("validation", part)], len(indices), self.device)
            yield self.examples.held_out(indices, draws), draws
