"""Trained runs from Python: `hsidsl.load("runs/darcy").sample(arrays)`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hsidsl.runtime.errors import UserError


def load(
    run: Path | str,
    bridge: str | None = None,
    device: str | None = None,
    network_folder: Path | str | None = None,
    *,
    condition: str | None = None,
    program: Path | str | None = None,
) -> Any:
    """A run's trained bridge or condition, by default the spec's default one. It needs no data.

    The run's stored spec is compiled afresh, so no code in the run is ever executed. Code of your own runs
    only if you name its folder: `network_folder` for a network, and `program` for an edited model.py.
    """
    run, name = Path(run).expanduser(), bridge or condition
    with _off_the_path(run):
        from hsidsl.runtime.programs.loading import program_in

        found = program_in(Path(program).expanduser()) if program else _stored_program(run, name)
        if found.kind == "bridge":
            if network_folder is not None or program is None:
                found = _with_own_network(found, run, network_folder)
        elif program is None and found.frozen:
            prior = _stored_prior(found, run / (name or found.names[0]), device, network_folder)
            return found.load(run, name, device, prior)
        return found.load(run, name, device)


def _with_own_network(program: Any, run: Path, folder: Path | str | None) -> Any:
    if program.kind != "bridge" or ":" not in program.network.type:
        return program
    if folder is None:
        raise UserError(
            f"{run} was trained with the network {program.network.type!r}, which is code. "
            "If you trust it, pass the folder that holds it as network_folder."
        )
    return replace(program, spec_folder=Path(folder).expanduser())


def _stored_prior(program: Any, task: Path, device: str | None, network_folder: Path | str | None) -> Any:
    """A frozen bridge comes from its own run's spec, and never from the model.py that the process names."""
    from hsidsl.runtime.programs.frozen import bridge_run, prior_from
    from hsidsl.runtime.runs.origin import edits_behind

    path = program.process.run
    run = bridge_run(task, path.relative_to(program.folder) if path.is_relative_to(program.folder) else path)
    tasks = [spec.parent for spec in run.glob("*/spec.hsi")]
    if not tasks or any(edits_behind(each)[1] for each in tasks):
        fault = "whose program was edited" if tasks else f"and there is no run of its spec in {run}"
        raise UserError(
            f"{task.parent} conditions a bridge, {fault}. If you trust the process's compiled folder, and "
            "the bridge's that it names, pass the former as program=."
        )
    return prior_from(_with_own_network(_stored_program(run, None), run, network_folder), run, device)


def _stored_program(run: Path, name: str | None) -> Any:
    from hsidsl.runtime.runs.origin import edits_behind

    specs = {path.parent.name: path for path in sorted(run.glob("*/spec.hsi"))}
    if not specs:
        raise UserError(
            f"{run} is not a run of a spec. Name the folder that train.py wrote, such as runs/NAME."
        )
    spec = specs.get(name or "") or next(iter(specs.values()))
    program = _compiled(spec)
    name = name or program.names[0]
    task = program.task_of(name) if name in program.names else name
    if task not in specs:
        raise UserError(f"{run} holds no `{name}`. Choose with {program.kind}=: it has {', '.join(specs)}.")
    folder, edited = edits_behind(run / task)
    if edited:
        raise UserError(
            f"the program of {run} has edits to {', '.join(f'`{each}`' for each in edited)}, which its spec "
            f"does not hold. If you trust its model.py, pass its folder: program={str(folder)!r}"
        )
    # The spec may have changed between two trainings.
    program = program if specs[task] == spec else _compiled(specs[task])
    return _with_latest_questions(program, task, specs[task], folder / "spec.hsi")


def _with_latest_questions(program: Any, task: str, stored: Path, latest: Path) -> Any:
    """Quantities and conditions that were compiled since training, unless that spec is of another model."""
    if program.kind != "bridge" or not latest.is_file() or latest.read_bytes() == stored.read_bytes():
        return program
    with suppress(UserError):
        newer = _compiled(latest)
        if newer.kind == "bridge" and task in newer.names and newer.settings(task) == program.settings(task):
            return replace(program, quantities=newer.quantities, conditions=newer.conditions)
    return program


def _compiled(spec: Path) -> Any:
    from hsidsl import compiler, formats
    from hsidsl.runtime.programs.loading import program_in

    files, findings = compiler.generate(spec, spec.parent, trained=True)
    if findings.failed:
        raise UserError(f"the run's spec does not compile:\n{formats.text([findings])}")
    with TemporaryDirectory() as folder:
        compiler.write(files, Path(folder), spec)
        return program_in(Path(folder))  # the compiler's own output


@contextmanager
def _off_the_path(run: Path) -> Iterator[None]:
    """Python imports from the working directory, which may be the run, and then a file there could pass for
    the user's network or for a library that is imported late."""
    folders = {run.resolve(), *(task.parent.resolve() for task in run.glob("*/spec.hsi"))}
    inside = {n: entry for n, entry in enumerate(sys.path) if Path(entry).resolve() in folders}
    sys.path[:] = [entry for n, entry in enumerate(sys.path) if n not in inside]
    try:
        yield
    finally:
        for place, entry in inside.items():
            sys.path.insert(place, entry)
