"""A generated program of bridges: what its train.py, sample.py and evaluate.py call."""

import copy
import functools
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from hsidsl.runtime import data
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.extrapolation import Extrapolation
from hsidsl.runtime.bridges.invariants import Invariants
from hsidsl.runtime.bridges.objective import Objective
from hsidsl.runtime.bridges.physical_mean import PhysicalMean
from hsidsl.runtime.bridges.remeshing import carry_over
from hsidsl.runtime.bridges.setup import Setup
from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.bridges.stepping import Stepping
from hsidsl.runtime.bridges.task import BridgeTask
from hsidsl.runtime.console import say
from hsidsl.runtime.devices import choose_device
from hsidsl.runtime.domains import Mesh
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import FieldSet, File
from hsidsl.runtime.fields.records import find_files
from hsidsl.runtime.inference import on_meshes
from hsidsl.runtime.inference.bridge import TrainedBridge
from hsidsl.runtime.inference.conditions import FieldCondition
from hsidsl.runtime.inference.prediction import DEFAULT_DRAWS
from hsidsl.runtime.inference.quantities import Quantity
from hsidsl.runtime.inference.questions import Questions
from hsidsl.runtime.io import check_output
from hsidsl.runtime.randomness import Rows, SeededRows
from hsidsl.runtime.runs import Run, Trained
from hsidsl.runtime.threads import on_free_cores

if TYPE_CHECKING:
    from hsidsl.runtime.report import Report


@dataclass(frozen=True, kw_only=True)
class BridgeProgram(Setup):
    name: str
    folder: Path
    conditions: Mapping[str, FieldCondition] = field(default_factory=dict)
    quantities: Mapping[str, Quantity] = field(default_factory=dict)

    kind = "bridge"

    @property
    def names(self) -> list[str]:
        return list(self.bridges)

    def tasks(
        self, names: Sequence[str], device: torch.device, run: Run | None = None
    ) -> Iterator[BridgeTask]:
        # A bridge that is new to a run reads the data as the others did, since they are scored together.
        digests = (run.digest(self.task_of(name)) for name in (*names, *self.names)) if run else ()
        trained_on = next(filter(None, digests), None)
        dataset = data.load_as_trained(self.coupling, self.grid, device, trained_on)
        say(f"{self.name}: {dataset.split}")
        yield from [
            BridgeTask(self, name, dataset, device) for name in dict.fromkeys(map(self.task_of, names))
        ]

    @on_free_cores()
    def load(
        self, run: Run | Path | str, bridge: str | None = None, device: torch.device | str | None = None
    ) -> TrainedBridge:
        name, device = bridge or self.names[0], choose_device(device)
        if name not in self.bridges:
            raise UserError(f"there is no bridge `{name}`. The spec has {', '.join(self.bridges)}.")
        task = self.task_of(name)
        trained = (run if isinstance(run, Run) else Run(run)).load(task, self.settings(task))
        sides = {key: FieldSet.from_json(side) for key, side in trained.facts["sides"].items()}
        model = self._untrained(task, sides, trained)
        try:
            model.load_state_dict(trained.weights)
        except RuntimeError as error:
            raise UserError(f"the network of `{task}` has changed since it was trained: {error}") from error
        model.calibrate(trained.facts)
        loaded = self._loaded(name, sides, model, trained, device)

        @functools.lru_cache(maxsize=1)
        def placing(mesh: Mesh) -> TrainedBridge:
            """A model with a mesh of its own interpolates, and only the formulas need to know."""
            moved = {key: side.on(mesh) for key, side in sides.items()}
            if loaded.grid.placed:
                found = copy.copy(loaded)
                found.questions = Questions.about(moved, self.quantities, self.conditions)
                return found
            own = self._untrained(task, moved, trained).to(device)
            carry_over(model, own, mesh, self.covariance.on(mesh, device), trained.facts)
            return self._loaded(name, moved, own, trained, device)

        loaded.placing = None if self.grid.regular or loaded.target.spaces else placing
        return loaded

    def _untrained(self, task: str, sides: Mapping[str, FieldSet], trained: Trained) -> Objective:
        setup = self.on(sides["x1"].grid)
        with torch.random.fork_rng([]):  # the initial weights must not disturb a notebook's own seed
            return setup.model(task, setup.state_space(task, sides), Design(**trained.choices))

    def _loaded(
        self,
        name: str,
        sides: Mapping[str, FieldSet],
        model: Objective,
        trained: Trained,
        device: torch.device,
    ) -> TrainedBridge:
        simulator = Simulator(self.on(model.space.grid), name, model.to(device).eval(), device)
        simulator.rows = SeededRows if trained.facts.get("seeded_rows") else Rows
        loaded = TrainedBridge(
            simulator,
            Stepping.of(trained.facts, self.coupling.lag or 0, device),
            PhysicalMean.of(trained.facts, device),
            Extrapolation.of(model, trained.facts),
            Invariants.of(trained.facts, simulator.bridge.wanted, simulator.source, simulator.target, device),
        )
        # A generated formula can be called only once it knows the fields' channels.
        loaded.questions = Questions.about(sides, self.quantities, self.conditions)
        return loaded

    def add_sample_options(self, parser: ArgumentParser) -> None:
        parser.add_argument("--input", type=Path, help="new inputs, under the spec's field keys")
        parser.add_argument(
            "--output",
            type=Path,
            required=True,
            help=".npz, .pt, .h5, .mat, .nc, .zarr or .csv; on a mesh also .vtu, .vtk, .xdmf or .msh",
        )
        parser.add_argument("--sampler", help="default: the spec's default")
        parser.add_argument("--draws", type=int, default=DEFAULT_DRAWS, help="default: %(default)s")
        parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
        parser.add_argument("--rollout", type=int, metavar="STEPS", help="feed each draw back in, this often")
        parser.add_argument(
            "--condition", action="append", default=[], metavar="NAME", help="draw given it; may be repeated"
        )
        parser.add_argument(
            "--given", type=Path, help="each condition's readings, under its name and with the case first"
        )

    def sample(self, run: Run, name: str, device: torch.device, options: Namespace) -> None:
        output = options.output.expanduser()
        read = list(self._files_read(options.input, options.given))
        check_output(output, read, meshes=not self.grid.regular)
        bridge = self.load(run, name, device)
        predictor = on_meshes.predictor(
            bridge,
            options.input,
            options.draws,
            options.sampler,
            options.seed,
            options.rollout,
            options.given,
            options.condition,
        )
        for file in (files := predictor.files(output)):
            check_output(file, read, meshes=not self.grid.regular)
        predictor.write(output)
        written = f"{files[0]} and {len(files) - 1:,} more" if len(files) > 1 else files[0]
        *keys, last = *predictor.outputs.keys, *predictor.quantities.keys
        say(f"{written}: {', '.join(keys)} and {last} (cases: {predictor.count:,}, draws: {options.draws:,})")
        if predictor.refused:
            raise UserError(predictor.summary("are NaN, and the output's `reason` says why"))

    def _files_read(self, *inputs: Path | None) -> Iterator[Path]:
        fields = [one for side in self.coupling.fields.values() for one in side]
        origins = [
            self.coupling.data,
            self.coupling.test,
            *self.coupling.meshes.values(),
            *(one.data for one in fields),
        ]
        patterns = [origin.path for origin in origins if isinstance(origin, File)] + list(inputs)
        for pattern in filter(None, patterns):
            with suppress(UserError):  # sampling does not need the training data to be there
                yield from find_files(pattern.expanduser())

    def add_evaluate_options(self, parser: ArgumentParser) -> None:
        from hsidsl.runtime.evaluation.options import add_options

        add_options(parser)

    def evaluate(self, run: Run, names: Sequence[str], device: torch.device, options: Namespace) -> "Report":
        from hsidsl.runtime.evaluation.bridges import evaluate_bridges
        from hsidsl.runtime.report.sections import bridges_report

        bridges = [self.load(run, name, device) for name in names]
        return bridges_report(self.name, evaluate_bridges(self, run, bridges, options), options.seed)
