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
    if bridge is None:
        names = _program(next(iter(specs.values()))).names
        bridge = names[0]
    if bridge not in specs:
        raise UserError(f"{run} holds no `{bridge}`. Choose with bridge=: it has {', '.join(specs)}.")
    program = _program(specs[bridge])
    if program.kind != "bridge":
        raise UserError(f"{run} is a run of a process. Draw its paths with sample.py.")
    if ":" in program.network.type:
        if network_folder is None:
            raise UserError(
                f"{run} was trained with the network {program.network.type!r}, which is code. "
                "If you trust it, pass the folder that holds it as network_folder."
            )
        program = replace(program, spec_folder=Path(network_folder))
    return program.load(run, bridge, device)


def _program(spec: Path) -> Any:
    files, findings = compiler.generate(spec, spec.parent)
    if findings.failed:
        raise UserError(f"the run's spec does not compile:\n{formats.text([findings])}")
    namespace = {"__name__": "model", "__file__": str(spec.with_name("model.py"))}
    exec(compile(files["model.py"], f"<model of {spec}>", "exec"), namespace)  # the compiler's own output
    return namespace["PROGRAM"]
