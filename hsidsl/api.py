"""Trained runs from Python: `hsidsl.load("runs/darcy").sample(arrays)`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hsidsl import compiler, formats
from hsidsl.runtime.errors import UserError


def load(
    run: Path | str,
    bridge: str | None = None,
    device: str | None = None,
    network_folder: Path | str | None = None,
) -> Any:
    """A run's trained bridge, by default the spec's default one. It needs neither the data nor `generated/`.

    The run's stored spec is compiled afresh, so no code in the run is ever executed. That is why a network
    of your own is imported only if you name its folder, as `network_folder`.
    """
    run = Path(run).expanduser()
    specs = {path.parent.name: path for path in sorted(run.glob("*/spec.hsi"))}
    if not specs:
        raise UserError(
            f"{run} is not a run of a spec. Name the folder that train.py wrote, such as runs/NAME."
        )
    program = _program(specs.get(bridge or "") or next(iter(specs.values())))
    if program.kind != "bridge":
        raise UserError(f"{run} is a run of a process. Draw its paths with sample.py.")
    bridge = bridge or program.names[0]
    task = program.task_of(bridge) if bridge in program.names else bridge
    if task not in specs:
        raise UserError(f"{run} holds no `{bridge}`. Choose with bridge=: it has {', '.join(specs)}.")
    if program.folder != specs[task].parent.resolve():  # the spec may have changed between two trainings
        program = _program(specs[task])
    if ":" in program.network.type:
        if network_folder is None:
            raise UserError(
                f"{run} was trained with the network {program.network.type!r}, which is code. "
                "If you trust it, pass the folder that holds it as network_folder."
            )
        program = replace(program, spec_folder=Path(network_folder).expanduser())
    return program.load(run, bridge, device)


def _program(spec: Path) -> Any:
    files, findings = compiler.generate(spec, spec.parent)
    if findings.failed:
        raise UserError(f"the run's spec does not compile:\n{formats.text([findings])}")
    namespace = {"__name__": "model", "__file__": str(spec.parent.resolve() / "model.py")}
    exec(compile(files["model.py"], f"<model of {spec}>", "exec"), namespace)  # the compiler's own output
    return namespace["PROGRAM"]
