"""What the commands need from a generated program."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import torch

from hsidsl.runtime.inference.posterior import Posterior
from hsidsl.runtime.runs import Run
from hsidsl.runtime.training import Task, Training

if TYPE_CHECKING:
    from hsidsl.runtime.report import Report


class Program(Protocol):
    """Every method is called on every rank."""

    @property
    def name(self) -> str: ...

    @property
    def folder(self) -> Path: ...

    @property
    def training(self) -> Training: ...

    @property
    def kind(self) -> str:
        """What a task is called, "bridge" or "condition": the option that picks one."""

    @property
    def names(self) -> Sequence[str]:
        """The default comes first."""

    def task_of(self, name: str) -> str:
        """The task whose weights `name` uses: itself, unless several share one model."""

    def tasks(self, names: Sequence[str], device: torch.device, run: Run | None = None) -> Iterable[Task]:
        """`run` is where they are to be trained, and may hold their earlier training."""

    def load(self, run: Path, name: str | None, device: torch.device | str | None, /) -> Posterior:
        """What `run` holds under that name, by default the first."""

    def add_sample_options(self, parser: ArgumentParser) -> None:
        """Add sample.py's options, beside --run, --device and the one that picks the task."""

    def sample(self, run: Run, name: str, device: torch.device, options: Namespace) -> None: ...

    def add_evaluate_options(self, parser: ArgumentParser) -> None: ...

    def evaluate(self, run: Run, names: Sequence[str], device: torch.device, options: Namespace) -> "Report":
        """Only the first rank's report is written."""
