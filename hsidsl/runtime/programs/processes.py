"""A process with its conditions: what a generated model.py builds, and what the commands run."""

import itertools
import math
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from hsidsl.runtime import ranks
from hsidsl.runtime.console import say, warn
from hsidsl.runtime.devices import choose_device
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.inference.paths import Sample, TrainedCondition
from hsidsl.runtime.inference.scores import TrainedScore
from hsidsl.runtime.io import check_output, write_arrays
from hsidsl.runtime.processes import Chain, Condition, FieldProcess, FrozenBridge, Perceptron, Process, Score
from hsidsl.runtime.processes.conditioning import ConditionTask
from hsidsl.runtime.processes.prior import Prior
from hsidsl.runtime.processes.probes import require_exact_weights
from hsidsl.runtime.processes.score import ScoreTask
from hsidsl.runtime.processes.statistics import Statistics
from hsidsl.runtime.programs.frozen import prior_from
from hsidsl.runtime.programs.given import named_file, read_given
from hsidsl.runtime.programs.loading import program_in
from hsidsl.runtime.programs.parameters import read_parameters
from hsidsl.runtime.runs import Json, Run, Trained
from hsidsl.runtime.runs.origin import version_of
from hsidsl.runtime.runs.storage import completed
from hsidsl.runtime.threads import on_free_cores
from hsidsl.runtime.training import Training

if TYPE_CHECKING:
    from hsidsl.runtime.report import Report

DRAWS = 1000
FIGURES = ("ess", "log_density", "log_probability", "standard_error", "step_error")  # of each value
Chunks = Iterator[dict[str, np.ndarray]]


@dataclass(frozen=True)
class ProcessProgram:
    name: str
    folder: Path
    process: Process | FieldProcess | FrozenBridge
    conditions: Mapping[str, Condition | Score]  # the default first
    network: Perceptron = Perceptron()
    training: Training = Training()
    versions: Json = field(init=False, repr=False)  # of the functions that each condition's training calls
    kind = "condition"

    def __post_init__(self) -> None:
        version = cache(version_of)
        shared = {"step": self.process.step, "great_circle": getattr(self.process, "sphere", None)}
        versions = {
            name: {
                role: version(function) for role, function in (shared | each.functions).items() if function
            }
            for name, each in self.conditions.items()
        }
        object.__setattr__(self, "versions", versions)

    @property
    def names(self) -> list[str]:
        return list(self.conditions)

    @property
    def frozen(self) -> bool:
        return isinstance(self.process, FrozenBridge)

    def task_of(self, name: str) -> str:
        return name

    def tasks(
        self, names: Sequence[str], device: torch.device, run: Run | None = None
    ) -> Iterator[ConditionTask | ScoreTask]:
        chain = self._chain(device)
        for name in names:
            task = self._task(name, chain)
            task.prepare()
            yield task

    @on_free_cores()
    def load(
        self, run: Path | str, condition: str | None = None, device: Any = None, prior: Prior | None = None
    ) -> Any:
        """A `TrainedCondition`, or a `TrainedScore` for a `score` block.

        `prior` is a frozen process's bridge. Without it, the program that the spec names is run to load it.
        """
        if condition is not None and condition not in self.conditions:
            raise UserError(f"there is no condition `{condition}`; there are {', '.join(self.names)}")
        return self._load(Run(run), condition or self.names[0], self._chain(choose_device(device), prior))[0]

    def add_sample_options(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--output", type=Path, required=True, help=".npz, .pt, .h5, .mat, .nc, .zarr or .csv"
        )
        _add_options(parser, DRAWS)

    def add_evaluate_options(self, parser: ArgumentParser) -> None:
        _add_options(parser, None)

    def sample(self, run: Run, name: str, device: torch.device, options: Namespace) -> None:
        ranks.on_first(lambda: _write_sample(self.load(run.path, name, device), options))

    def evaluate(self, run: Run, names: Sequence[str], device: torch.device, options: Namespace) -> "Report":
        from hsidsl.runtime.evaluation.processes import evaluate_condition, evaluate_score
        from hsidsl.runtime.report.processes import process_report

        def given(shape: tuple[int, ...]) -> np.ndarray | None:
            return read_given(" ".join(options.given), shape)[0] if options.given else None

        def find() -> "Report":
            chain, settings = self._chain(device), read_parameters(options.parameter)
            loaded = {name: self._load(run, name, chain) for name in names}
            found = {
                name: evaluate_score(model, options.seed)
                if isinstance(model, TrainedScore)
                else evaluate_condition(model, given, settings, options.draws, options.seed)
                for name, (model, _) in loaded.items()
            }
            return process_report(self.name, found, {name: loaded[name][1] for name in names}, options.seed)

        return ranks.on_first(find)

    def _chain(self, device: torch.device, prior: Prior | None = None) -> Chain:
        process = self.process
        if isinstance(process, FrozenBridge):
            process = process.process(prior or prior_from(program_in(process.program), process.run, device))
        chain = process.chain(device)
        require_exact_weights(chain)
        return chain

    def _task(self, name: str, chain: Chain) -> ConditionTask | ScoreTask:
        settings = self.conditions[name]
        if isinstance(settings, Score):
            return ScoreTask(name, chain, settings, self.network, self.versions[name])
        return ConditionTask(name, chain, settings, self.network, self.versions[name])

    def _load(self, run: Run, name: str, chain: Chain) -> tuple[TrainedCondition | TrainedScore, Trained]:
        task = self._task(name, chain)
        trained = run.load(name, task.settings)
        task.choices = trained.choices
        with torch.random.fork_rng([]):  # the initial weights must not disturb a notebook's own seed
            weights = completed(trained.weights, trained.unstored, lambda: task.build().state_dict())
            model: Any = task.model(Statistics.within(weights))
        model.load_state_dict(weights)
        model.to(chain.device).eval()
        if isinstance(task, ScoreTask):
            return TrainedScore(task, model), trained
        return TrainedCondition(task, model.statistics, model), trained


def _add_options(parser: ArgumentParser, draws: int | None) -> None:
    parser.add_argument("--given", nargs="+", metavar="VALUE", help="a value of Y, or a file with one a row")
    parser.add_argument(
        "--parameter",
        action="extend",
        nargs="+",
        metavar="NAME=VALUE",
        help="a parameter's value, or LOW:HIGH:COUNT for a likelihood curve",
    )
    parser.add_argument(
        "--draws",
        type=int,
        default=draws,
        help=f"paths for each value (default: {draws or 'as many as are quick'})",
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    # Before Python 3.14, argparse takes -1e-3 and -1,2 for options.
    parser._negative_number_matcher = re.compile(r"-\.?\d")


def _write_sample(model: TrainedCondition | TrainedScore, options: Namespace) -> None:
    text, chain = " ".join(options.given or ()), model.chain
    shape = chain.shape if isinstance(model, TrainedScore) else model.observation.shape
    values, several = read_given(text, shape) if options.given else (None, False)
    settings = read_parameters(options.parameter)
    output, source = options.output.expanduser(), named_file(text) if options.given else None
    check_output(output, [source] if source else [])
    state = ["time", *(f"state_{i}" for i in range(len(chain.shape)))]
    if isinstance(model, TrainedScore):
        if options.parameter:
            raise UserError("a `score` has no parameters")
        arrays, rows = _scores(model, values, options), ["draw"]
    else:
        several = several or len(settings) > 1
        arrays, rows = _paths(model, values, settings, several, options), ["value"] * several + ["draw"]
    axes = {
        "times": ["time"],
        "paths": rows + state,
        "score": rows + state,
        "log_weights": rows,
        "route": rows,
    }
    figures = [*FIGURES, *(f"parameter_{name}" for name in settings[0])]
    write_arrays(output, arrays, axes | {name: ["value"] for name in figures})
    say(f"wrote {output}")


def _paths(
    model: TrainedCondition,
    values: np.ndarray | None,
    settings: list[dict[str, float]],
    several: bool,
    options: Namespace,
) -> Chunks:
    """A value of Y has the same random numbers for all parameters, which smooths a likelihood curve."""
    asked = list(itertools.product(enumerate([None] if values is None else values), settings))
    rows = [model.value(given, setting) for (_, given), setting in asked]
    steps = max(model.steps_for(y) for y in rows) if model.chain.process.refine else None
    for place, (((case, given), setting), y) in enumerate(zip(asked, rows, strict=True)):
        sample = model.sample(given, options.draws, options.seed, case, setting, steps)
        say(f"{model.label(y)}: {_summary(sample, model.condition.event)}")
        for warning in model.cautions(sample):
            warn(warning)
        if not place:
            yield {"times": sample.times.numpy()}
        drawn = {"paths": sample.paths, "log_weights": sample.log_weights, "route": sample.routes}
        yield {key: (array[None] if several else array).numpy() for key, array in drawn.items()}
        figures = {
            "ess": sample.quality.ess,
            "log_probability" if model.condition.event else "log_density": sample.log_density,
            "standard_error": sample.standard_error,
            "step_error": sample.step_error.estimate if sample.step_error else math.nan,
        }
        figures |= {f"parameter_{name}": value for name, value in setting.items()}
        yield {name: np.array([figure]) for name, figure in figures.items()}


def _summary(sample: Sample, event: bool) -> str:
    quality, shares = sample.quality, [f"{share:.0%}" for share in sample.shares[0].tolist() if share > 0.005]
    size = f"{quality.density:.4g}" if abs(quality.log_density) < 700 else f"exp({quality.log_density:.3f})"
    parts = [
        f"effective sample size {quality.ess:.2f} of the paths",
        f"{'probability' if event else 'density'} {size} ± {quality.density_error:.1%}",
    ]
    if sample.step_error:
        parts.append(f"{len(sample.times) - 1} steps, whose own error is {sample.step_error}")
    if len(shares) > 1:
        parts.append(f"routes {', '.join(shares)}")
    return "; ".join(parts)


def _scores(model: TrainedScore, points: np.ndarray | None, options: Namespace) -> Chunks:
    yield {"times": model.chain.times.cpu().numpy()}
    if points is None:
        paths, scores = model.along_paths(options.draws, options.seed)
        yield {"paths": paths.numpy(), "score": scores.numpy()}
    else:
        for first in range(0, len(points), DRAWS):
            yield {"score": model.at(points[first : first + DRAWS]).numpy()}
