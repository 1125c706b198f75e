"""What the benchmarks share: compile a spec with some settings, train it, score it, and print a table."""

import contextlib
import hashlib
import platform
import re
import runpy
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from hsidsl import compiler, formats
from hsidsl.runtime.devices import choose_device, fast_cpu
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.report import Table
from hsidsl.runtime.runs import Run
from hsidsl.runtime.training import train_task

SPECS = Path(__file__).resolve().parents[1] / "specs"
HELD_OUT = 250  # cases to validate on, and as many to test on


@dataclass(frozen=True)
class Column:
    """One of the paper's four 2D tasks, and the error that it is scored by."""

    title: str
    spec: str
    problem: str
    bridge: str
    convention: str = "relative_l2_standardised"

    def data(self, pairs: int) -> list[str]:
        return [
            f"coupling.data = {self.problem}(samples = {pairs + 2 * HELD_OUT})",
            f"coupling.split = [{pairs}, {HELD_OUT}, {HELD_OUT}]",
        ]


COLUMNS = {
    "darcy-forward": Column("Darcy forward", "darcy", "darcy_2d", "forward"),
    "darcy-inverse": Column("Darcy inverse", "darcy", "darcy_2d", "inverse", "wrong_points"),
    "ns-forward": Column("NS forward", "navier_stokes", "navier_stokes", "forward"),
    "ns-inverse": Column("NS inverse", "navier_stokes", "navier_stokes", "inverse"),
}
CONVENTIONS = "Relative L² error in % of the mean-subtracted field; for Darcy inverse, % of wrong points."
# The published batch, warm-up and averaging suit 100,000 steps, and would waste a few hundred.
SHORT_RECIPE = ["training.batch = 4", "training.warmup = 20", "training.ema_half_life = 5"]


def compiled(spec: Path, folder: Path, settings: Sequence[str] = ()) -> Any:
    """The PROGRAM of the spec's generated model."""
    files, findings = compiler.generate(spec, folder, settings)
    if findings.failed:
        raise SystemExit(formats.text([findings]))
    compiler.write(files, folder, spec)
    return runpy.run_path(str(folder / "model.py"))["PROGRAM"]


class Experiment:
    """One bridge of a spec, trained. Under `--runs`, an equal experiment is not trained twice."""

    def __init__(self, spec: str, bridge: str, settings: Sequence[str], options: Namespace) -> None:
        settings = [*settings, *options.set]
        folder = options.runs / f"{Path(spec).name}-{hashlib.sha256(repr(settings).encode()).hexdigest()[:8]}"
        self.program = compiled(SPECS / f"{spec}.hsi", folder / "generated", settings)
        self.bridge, self.run, self.device = bridge, Run(folder / "run"), options.device
        with self.run.locked():
            (task,) = self.program.tasks([bridge], self.device)
            started = time.perf_counter()
            train_task(task, self.program.training, self.run, self.device)
        spent, self.summary = time.perf_counter() - started, self.run.load(bridge, task.settings).summary
        # With building and calibrating, but for a run that was kept, which only knows its steps' time.
        self.seconds = max(spent, self.summary["seconds"])

    def load(self) -> Any:
        return self.program.load(self.run, self.bridge, self.device)

    def evaluate(
        self, samplers: Sequence[str] = (), cases: int | None = None, draws: int | None = None
    ) -> Any:
        """The bridge's part of metrics.json."""
        options = Namespace(sampler=samplers, cases=cases, draws=draws, seed=0)
        report = self.program.evaluate(self.run, [self.bridge], self.device, options)
        print(report.text())
        return report.metrics["bridges"][self.bridge]


def figure(row: Any, key: str, group: str = "errors") -> float | None:
    """A score of the only field. None stands for a sampler that diverged, or a score that does not exist."""
    return row and next(iter(row[group].values()))[key]["value"]


def percent(row: Any, key: str, group: str = "errors") -> float | None:
    share = figure(row, key, group)
    return share and 100 * share


def parser_of(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--device", help="default: cuda if there is one")
    parser.add_argument("--runs", type=Path, help="keep the runs here, to resume or reuse them")
    parser.add_argument("--set", action="append", default=[], metavar="BINDING", help="for every spec")
    return parser


def add_columns(parser: ArgumentParser) -> None:
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    parser.add_argument("--pairs", type=int, default=4000, help="to train on in 2D (default: %(default)s)")


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    threads = torch.get_num_threads()
    return f"{named[1] if named else platform.machine()}, {threads} thread{'s' * (threads > 1)}"


def main(parser: ArgumentParser, measure: Callable[[Namespace], Sequence[Table]]) -> None:
    """Tables go to the standard output, and progress to the standard error."""
    options = parser.parse_args()
    with fast_cpu(), tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        try:
            options.device = choose_device(options.device)
            options.runs = (options.runs or Path(scratch)).resolve()
            options.runs.mkdir(parents=True, exist_ok=True)
            tables = measure(options)
        except UserError as error:
            raise SystemExit(f"error: {error}") from None
    for table in tables:
        print(replace(table, caption=f"{table.caption} {hardware(options.device)}.").markdown(), end="\n\n")
