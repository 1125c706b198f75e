"""What the generated train.py, sample.py and evaluate.py run. Without `argv` they read the command line."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch

from hsidsl.runtime import ranks
from hsidsl.runtime.console import note, say, warn
from hsidsl.runtime.devices import choose_device, fast_cpu, out_of_memory_advice
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.programs.protocol import Program
from hsidsl.runtime.progress import stage
from hsidsl.runtime.runs import Run
from hsidsl.runtime.runs.origin import manifest_in
from hsidsl.runtime.threads import on_free_cores, on_one_core
from hsidsl.runtime.training import Task, train_task
from hsidsl.runtime.training.signals import Stopped

TRAINING_ADVICE = "Lower training.batch or network.width, or share the batch among more GPUs with torchrun."
ONE_THREAD = (
    "with `steps` alone, training keeps to one thread, so that other jobs cannot change its result. "
    "For more, set training.minutes, or fix their number with OMP_NUM_THREADS"
)
SAMPLING_ADVICE = "Lower --draws, or choose a --device with more memory."


def train(program: Program, argv: Sequence[str] | None = None) -> None:
    parser = _parser(program, f"Train {program.name}. Run it again to resume.", "all")
    parser.add_argument("--tensorboard", action="store_true", help="also log for TensorBoard")
    options = parser.parse_args(argv)
    with _command(options) as (run, device):
        _train(program, run, device, options.task, options.tensorboard)


def sample(program: Program, argv: Sequence[str] | None = None) -> None:
    parser = _parser(program, f"Sample from a trained run of {program.name}.", program.names[0])
    program.add_sample_options(parser)
    options = parser.parse_args(argv)
    with _command(options) as (run, device), out_of_memory_advice(SAMPLING_ADVICE), stage("sampling"):
        program.sample(run, options.task or program.names[0], device, options)


def evaluate(program: Program, argv: Sequence[str] | None = None) -> None:
    parser = _parser(program, f"Score a trained run of {program.name}, and write its report.", "all")
    program.add_evaluate_options(parser)
    options = parser.parse_args(argv)
    with _command(options) as (run, device):
        _evaluate(program, run, device, options)


def train_and_evaluate(program: Program, argv: Sequence[str] | None = None) -> None:
    parser = _parser(program, f"Train {program.name}, score it, and write its report.", "all")
    program.add_evaluate_options(parser)
    options = parser.parse_args(argv)
    with _command(options) as (run, device):
        _train(program, run, device, options.task, tensorboard=False)
        _evaluate(program, run, device, options)


def _train(program: Program, run: Run, device: torch.device, name: str | None, tensorboard: bool) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # every step has the same shapes
    # A budget in steps alone promises the same weights whatever else happens. On a GPU, threads have nothing
    # to do, and a change in their number would have the model compiled again.
    steady = device.type == "cuda" or (program.training.steps and not program.training.minutes)
    threads = on_one_core() if steady else nullcontext(False)
    with run.locked(), out_of_memory_advice(TRAINING_ADVICE), threads as forgoes:
        if forgoes and device.type == "cpu":
            note(ONE_THREAD)
        tasks = iter(program.tasks([name] if name else program.names, device, run))
        while task := _prepared(tasks):
            train_task(task, program.training, run, device, program.folder, tensorboard)


@stage("preparing to train")
def _prepared(tasks: Iterator[Task]) -> Task | None:
    return next(tasks, None)


def _evaluate(program: Program, run: Run, device: torch.device, options: Namespace) -> None:
    from hsidsl.runtime.report import write_report

    names = [options.task] if options.task else program.names
    # A task that was never started is left out. An unfinished one is refused when it is loaded.
    if started := [name for name in names if (run.path / program.task_of(name)).is_dir()]:
        for name in names:
            if name not in started:
                warn(f"{program.kind} `{name}` has not been trained in {run.path}, and is left out")
        names = started
    say(f"scoring {', '.join(names)}, and drawing the report")
    with out_of_memory_advice(SAMPLING_ADVICE), stage("scoring"):
        report = program.evaluate(run, names, device, options)

    @stage("drawing the report")
    def write() -> Path:
        history = {task: run.history(task) for task in dict.fromkeys(map(program.task_of, names))}
        return write_report(report, run.path, history, manifest_in(program.folder))

    say(report.text())
    say(f"report: {ranks.on_first(write)}")


def _parser(program: Program, description: str, default_task: str) -> ArgumentParser:
    parser = ArgumentParser(description=description, allow_abbrev=False)
    run = Path("runs", program.name)
    parser.add_argument("--run", type=Path, default=run, help="the run's folder (default: %(default)s)")
    parser.add_argument(
        f"--{program.kind}", dest="task", choices=program.names, help=f"default: {default_task}"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    return parser


@contextmanager
def _command(options: Namespace) -> Iterator[tuple[Run, torch.device]]:
    """Sets the process up, and turns what the user can cure into a message and an exit code."""
    rank = 0
    try:
        device = choose_device(options.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        with fast_cpu(), on_free_cores(), ranks.connected(device):
            rank = ranks.rank()
            yield Run(options.run), device
    except UserError as error:
        # Every rank speaks, since torchrun stops the others as soon as one has failed.
        print(f"error{f' (rank {rank})' if rank else ''}: {error}", file=sys.stderr, flush=True)
        raise SystemExit(1) from None
    except Stopped as stop:
        if rank == 0:
            print(stop, file=sys.stderr, flush=True)
        raise SystemExit(stop.exit_code) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None
