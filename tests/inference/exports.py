"""Bridges of many kinds with inputs for them, and running an export where hsidsl cannot be imported."""

import subprocess
import sys

import numpy as np
import torch
from devices import kinds as new_kinds
from runs import kinds as stored_kinds

import hsidsl

STORED = [name for name, kind in stored_kinds.KINDS.items() if isinstance(kind, stored_kinds.Bridge)]
CASES = 3

WITHOUT_HSIDSL = """
import sys
sys.modules["hsidsl"] = None  # so importing it fails
import torch
for path in sys.argv[1:]:
    model = torch.export.load(path).module()
    torch.save([model(*arguments) for arguments in torch.load(path + ".calls")], path + ".results")
"""


def stored(name, folder):
    """A bridge of format 2, and its inputs."""
    kind = stored_kinds.KINDS[name]
    (folder / "stored_network.py").write_text(stored_kinds.OWN_NETWORK, encoding="utf-8")
    bridge = hsidsl.load(stored_kinds.STORED / "format-2" / name, kind.names[-1], "cpu", folder)
    return bridge, _usual_form(bridge, kind.inputs(bridge.name) or {})


def new(name, folder):
    """One that is trained now. Its first input is larger than usual, to reach beyond the training data."""
    program = new_kinds.trained(new_kinds.BRIDGES[name], folder, "cpu", steps=12)
    bridge, data = program.load(folder / "run", device="cpu"), np.load(program.coupling.data.path)
    inputs = (
        {one.field.key: data[one.field.key][-CASES:] for one in bridge.source.layouts}
        if bridge.source
        else {}
    )
    for values in list(inputs.values())[:1]:
        values[0] *= 1.6
        if name in ("kriged", "too dense to krige"):
            flat = values.reshape(CASES, -1)
            flat[:, np.random.default_rng(0).permutation(flat.shape[1])[bridge.source.readings :]] = np.nan
    return bridge, _usual_form(bridge, inputs)


def _usual_form(bridge, inputs):
    first = (slice(CASES), 0) if bridge.stepping.lag else slice(CASES)
    return {key: torch.tensor(values[first]) for key, values in inputs.items()} or None


def arguments(inputs, noise, cases=CASES):
    """Of an exported program."""
    inputs = {key: x[:cases] for key, x in (inputs or {}).items()}
    return (*([inputs] if len(inputs) > 1 else inputs.values()), noise[:cases])


def run_without_hsidsl(calls):
    """The results of each file's calls."""
    for path, each in calls.items():
        torch.save(each, f"{path}.calls")
    subprocess.run([sys.executable, "-I", "-c", WITHOUT_HSIDSL, *map(str, calls)], check=True)
    return {path: torch.load(f"{path}.results") for path in calls}
