"""Bridges of many kinds with inputs for them, and running an export where hsidsl cannot be imported.

To export every kind, or those named, which is too slow for the suite: cd tests; python -m inference.exports
"""

import contextlib
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from devices import kinds as new_kinds
from runs import kinds as stored_kinds

import hsidsl
from hsidsl.runtime.inference.exporting import export_bridge

STORED = [
    name
    for name, kind in stored_kinds.KINDS.items()
    if isinstance(kind, stored_kinds.Bridge) and (stored_kinds.STORED / "format-2" / name).exists()
]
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
        if name in ("kriged", "too dense to krige", "sphere with sensors"):
            flat = values.reshape(CASES, -1)
            flat[:, np.random.default_rng(0).permutation(flat.shape[1])[bridge.source.readings :]] = np.nan
    return bridge, _usual_form(bridge, inputs)


def _usual_form(bridge, inputs):
    trajectories = bridge.stepping.lag and "sample" in bridge.source.layouts[0].axes
    first = (slice(CASES), 0) if trajectories else slice(CASES)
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


def compare(names, folder):
    """Prints how far each kind's export is from `.sample`, as a share of the draws' size."""
    kinds = {f"format-2/{name}": (stored, name) for name in STORED}
    kinds |= {name: (new, name) for name in new_kinds.BRIDGES if "meshes" not in name}  # Those are refused.
    calls, expected = {}, {}
    for number, label in enumerate(names or kinds):
        (make, name), own = kinds[label], folder / str(number)
        own.mkdir()
        with contextlib.redirect_stdout(io.StringIO()):
            bridge, inputs = make(name, own)
        path, found = own / "bridge.pt2", bridge.sample(inputs, draws=2)
        export_bridge(bridge, path)
        calls[path] = [arguments(inputs, bridge.module().noise(len(found.mean), 2))]
        expected[path] = label, {"samples": found.samples, "mean": found.mean, **found.quantities}
    for path, (results,) in run_without_hsidsl(calls).items():
        label, arrays = expected[path]
        assert not results.pop("refused", torch.tensor(False)).any(), label
        assert all((np.isnan(x.numpy()) == np.isnan(arrays[key])).all() for key, x in results.items()), label
        miss = max(
            np.nanmax(abs(x.numpy() - arrays[k])) / np.nanmax(abs(arrays[k])) for k, x in results.items()
        )
        print(f"{label:30} {miss:.1e}")


if __name__ == "__main__":
    stored_kinds.use_float32()
    with tempfile.TemporaryDirectory() as scratch:
        compare(sys.argv[1:], Path(scratch))
