"""A generated program of bridges: what its train.py, sample.py and evaluate.py call."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch

from hsidsl.runtime import data
from hsidsl.runtime.bridges import Bridge
from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.ends import Ends, Model
from hsidsl.runtime.bridges.marginal import MarginalModel
from hsidsl.runtime.bridges.published import PublishedModel
from hsidsl.runtime.bridges.task import BridgeTask
from hsidsl.runtime.console import say
from hsidsl.runtime.data import Coupling
from hsidsl.runtime.devices import choose_device
from hsidsl.runtime.domains import Covariance, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import File, Observe, Side
from hsidsl.runtime.fields.records import find_files
from hsidsl.runtime.inference.bridge import TrainedBridge
from hsidsl.runtime.inference.prediction import DEFAULT_DRAWS, Predictor
from hsidsl.runtime.io import check_output
from hsidsl.runtime.networks import Network
from hsidsl.runtime.runs import Json, Run, probe
from hsidsl.runtime.training import Training

if TYPE_CHECKING:
    from hsidsl.runtime.report import Report


@dataclass(frozen=True, kw_only=True)
class BridgeProgram:
    name: str
    folder: Path
    grid: Grid
    coupling: Coupling
    covariance: Covariance
    bridges: Mapping[str, Bridge]  # the default first
    space: Literal["product", "shared"] = "product"
    network: Network = field(default_factory=Network)
    training: Training = field(default_factory=Training)
    spec_folder: Path | None = None  # where a user's own network is looked for

    kind = "bridge"

    @property
    def names(self) -> list[str]:
        return list(self.bridges)

    def task_of(self, name: str) -> str:
        """The bridge whose weights this one uses: marginal bridges share the first one's."""
        if self.bridges[name].type != "marginal":
            return name
        return next(other for other, bridge in self.bridges.items() if bridge.type == "marginal")

    def tasks(self, names: Sequence[str], device: torch.device) -> Iterator[BridgeTask]:
        dataset = data.load(self.coupling, self.grid, device)
        say(f"{self.name}: {dataset.split}")
        yield from [
            BridgeTask(self, name, dataset, device) for name in dict.fromkeys(map(self.task_of, names))
        ]

    def load(
        self, run: Run | Path | str, bridge: str | None = None, device: torch.device | str | None = None
    ) -> TrainedBridge:
        name, device = bridge or self.names[0], choose_device(device)
        if name not in self.bridges:
            raise UserError(f"there is no bridge `{name}`. The spec has {', '.join(self.bridges)}.")
        task = self.task_of(name)
        trained = (run if isinstance(run, Run) else Run(run)).load(task, self.settings(task))
        sides = {key: Side.from_json(side) for key, side in trained.facts["sides"].items()}
        with torch.random.fork_rng([]):  # the initial weights must not disturb a notebook's own seed
            model = self.model(task, self.ends(task, sides), Design(**trained.choices))
        try:
            model.load_state_dict(trained.weights)
        except RuntimeError as error:
            raise UserError(f"the network of `{task}` has changed since it was trained: {error}") from error
        return TrainedBridge(self, name, model.to(device).eval(), device, trained.facts)

    def ends(self, name: str, sides: Mapping[str, Side]) -> Ends:
        bridge, noise_source = self.bridges[name], "x0" not in sides
        if noise_source and any(other.given == "x1" for other in self.bridges.values()):
            raise UserError("with x0 = gaussian there is nothing to infer from x1: use `given = x0`")
        source, target = sides.get(bridge.given), sides[bridge.wanted]
        shared, marginal = self.space == "shared" or noise_source, bridge.type == "marginal"
        if source and shared and source.channels != target.channels:
            raise UserError(
                f"H = L2(D) needs as many channels in x0 as in x1, but the data have {sides['x0'].channels} "
                f"and {sides['x1'].channels}. Use H = L2(D) × L2(D)."
            )
        if marginal and source and (source.sparse or target.sparse):
            raise UserError("a marginal bridge ignores which readings it was given: use type = conditional")
        marginal |= noise_source and self.training.objective != "target"  # pure noise is nothing to be given
        informative = not noise_source and self.coupling.pairing != "independent"
        return Ends(self.grid, source, target, shared, marginal, informative)

    def model(self, name: str, ends: Ends, design: Design) -> Model:
        network = replace(self.network, width=self.network.width or design.width)
        parts = (ends, self.bridges[name].interpolant, network, self.spec_folder)
        if self.training.objective == "velocity_denoiser":
            return PublishedModel(*parts, self.training)
        return MarginalModel(*parts) if ends.marginal else ConditionalModel(*parts, design)

    def settings(self, name: str) -> Json:
        """What the weights depend on, beside the data. Under `target`, only a marginal's schedule is."""
        bridge, training, source = self.bridges[name], self.training, self.coupling.x0
        noise = self.covariance.on(self.grid).eigenvalues.flatten()
        settings: Json = {
            "space": {"axes": [asdict(axis) for axis in self.grid.axes], "H": self.space},
            "coupling": {
                side: [asdict(replace(one, data=None)) for one in fields]
                for side, fields in self.coupling.fields.items()
            },
            "observe": asdict(replace(source, of=())) if isinstance(source, Observe) else None,
            "pairing": self.coupling.pairing,
            "lag": self.coupling.lag,
            "covariance": [float((noise**power).sum()) for power in (1, 2, 3)],
            "bridge": {"given": bridge.given, "type": bridge.type},
            "network": asdict(self.network),
            "objective": training.objective,
        }
        if bridge.type == "marginal" or training.objective != "target":
            settings["schedule"] = probe(bridge.interpolant.table)
        if training.objective != "target":
            settings["weights"] = [w and probe(w) for w in (training.weight, training.denoiser_weight)]
        return settings

    def add_sample_options(self, parser: ArgumentParser) -> None:
        parser.add_argument("--input", type=Path, help="new inputs, under the spec's field keys")
        parser.add_argument("--output", type=Path, required=True, help="a .npz, .pt, .h5, .mat or .nc file")
        parser.add_argument("--sampler", help="default: the spec's default")
        parser.add_argument("--draws", type=int, default=DEFAULT_DRAWS, help="default: %(default)s")
        parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
        parser.add_argument("--rollout", type=int, metavar="STEPS", help="feed each draw back in, this often")

    def sample(self, run: Run, name: str, device: torch.device, options: Namespace) -> None:
        output = options.output.expanduser()
        check_output(output, self._files_read(options.input))
        bridge = self.load(run, name, device)
        predictor = Predictor(
            bridge, options.input, options.draws, options.sampler, options.seed, options.rollout
        )
        predictor.write(output)
        say(f"{output}: samples, mean and std (cases: {predictor.count:,}, draws: {options.draws:,})")

    def _files_read(self, inputs: Path | None) -> Iterator[Path]:
        fields = [one for side in self.coupling.fields.values() for one in side]
        origins = [self.coupling.data, self.coupling.test, *(one.data for one in fields)]
        patterns = [origin.path for origin in origins if isinstance(origin, File)] + [inputs]
        for pattern in filter(None, patterns):
            with suppress(UserError):  # sampling does not need the training data to be there
                yield from find_files(pattern.expanduser())

    def add_evaluate_options(self, parser: ArgumentParser) -> None:
        from hsidsl.runtime.evaluation.options import add_options

        add_options(parser)

    def evaluate(self, run: Run, names: Sequence[str], device: torch.device, options: Namespace) -> "Report":
        from hsidsl.runtime.evaluation.bridges import evaluate_bridges

        return evaluate_bridges(self, run, names, device, options)
