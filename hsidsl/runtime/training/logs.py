"""What training tells: a JSON line per step, TensorBoard, and progress."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from hsidsl.runtime.console import clock, say
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import writing
from hsidsl.runtime.runs import Json

LINE_SHARE, LINE_SECONDS = 0.1, 60  # without a terminal, a line comes at the sooner of these

Watcher = Callable[[list[Json], float, float], None]
"""Takes a block of steps' entries, the share of the budget that is spent, and the seconds left."""


@contextmanager
def json_lines(path: Path, size: int) -> Iterator[Watcher]:
    """Continues from `size` bytes: the steps after the checkpoint are about to be taken again."""

    def watch(entries: list[Json], share: float, left: float) -> None:
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(_without_nan(entry))}\n" for entry in entries)

    with writing(path):
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.truncate(min(size, file.tell()))
    yield watch


def _without_nan(entry: Json) -> Json:
    return {name: value if math.isfinite(value) else None for name, value in entry.items()}


@contextmanager
def tensorboard(folder: Path, step: int) -> Iterator[Watcher]:
    """One mean per block, since an event costs as much as a small step."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("--tensorboard needs that package: pip install tensorboard") from None

    def watch(entries: list[Json], share: float, left: float) -> None:
        for name in entries[-1].keys() - {"step", "seconds"}:
            writer.add_scalar(name, fmean(e[name] for e in entries if name in e), entries[-1]["step"])

    with SummaryWriter(str(folder), purge_step=step + 1) as writer:
        yield watch


@contextmanager
def progress(name: str) -> Iterator[Watcher]:
    """A bar on a terminal, and plain lines elsewhere."""
    validation = ""

    def watch(entries: list[Json], share: float, left: float) -> None:
        nonlocal validation
        last = entries[-1]
        if "validation" in last:
            validation = f"  validation {last['validation']:.4g} at step {last['step']}"
        loss = fmean(entry["loss"] for entry in entries)
        show(share, last["seconds"], f"step {last['step']}  loss {loss:.4g}{validation}  {clock(left)} left")

    with (_bar if sys.stdout.isatty() else _lines)(name) as show:
        yield watch


@contextmanager
def _bar(name: str) -> Iterator[Any]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    def show(share: float, seconds: float, status: str) -> None:
        bar.update(row, completed=share, status=status, refresh=True)

    title, text = (TextColumn(f"{{task.{key}}}", markup=False) for key in ("description", "fields[status]"))
    with Progress(title, BarColumn(20), TaskProgressColumn(), text, auto_refresh=False) as bar:
        row = bar.add_task(name, total=1, status="")
        yield show


@contextmanager
def _lines(name: str) -> Iterator[Any]:
    shown = None

    def show(share: float, seconds: float, status: str) -> None:
        nonlocal shown
        if (mark := (int(share / LINE_SHARE), seconds // LINE_SECONDS)) != shown:
            shown = mark
            say(f"{name}: {share:4.0%}  {status}")

    yield show
