"""Finding and loading the bridge that a process freezes."""

import os
from pathlib import Path
from typing import Any

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.prior import COPY, Prior
from hsidsl.runtime.runs import Run
from hsidsl.runtime.runs.origin import manifest_in


def prior_from(program: Any, run: Path, device: Any) -> Prior:
    """The program's default bridge, as trained in `run`."""
    if program.kind != "bridge":
        raise UserError(f"a process can freeze only a bridge, and {run} is the run of a {program.kind}")
    weights = Run(run).weights_path(program.task_of(program.names[0]))
    return Prior(program.load(run, device=device), weights, program.folder)


def bridge_run(task: Path, written: Path) -> Path:
    """A task's copy of its bridge's run, or else the one that its spec names, from generated/NAME."""
    if (task / COPY).is_dir():
        return task / COPY
    run = task.resolve().parent
    generated = run.parent.parent / "generated" / str(manifest_in(task).get("name", run.name))
    return Path(os.path.normpath(generated / written))
