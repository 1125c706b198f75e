"""`make gpu`: the CUDA tests, then a short run of four specs, within ten minutes and with no network.

python benchmarks/gpu.py
python benchmarks/gpu.py --rehearse       tiny sizes on the CPU, whose figures mean nothing

It installs nothing. What `make wheels` has left in wheels/ is unpacked into a temporary folder.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / "wheels" / f"{sys.version_info.major}.{sys.version_info.minor}"
# Seconds for each part, beside what the earlier ones have left over. The rest of the ten minutes is slack.
ALLOWANCES = {"tests": 130, "darcy": 165, "navier_stokes": 185, "darcy_sparse": 60, "double_well": 45}
MODULES = ["filelock", "flint", "h5py", "jinja2", "lark", "matplotlib", "neuralop", "numpy", "ot"]
MODULES += ["platformdirs", "pydantic", "pytest", "rich", "safetensors", "scipy", "sympy", "torch", "xdist"]
MODULES += ["joblib", "psutil", "threadpoolctl"]
HEADER = ["part", "outcome", "seconds", "ms a step", "without a graph", "% of peak", "ms a draw"]
HEADER += ["peak GPU MB", "error", "of", "seconds to the aim"]
CAPTION = (
    " Each spec trains for a minute at most. The aims are 0.75% for darcy and 0.05% for navier_stokes, and "
    "the seconds are the shortest budget of 60, 30 and 15 that meets one. The peak is that of a large "
    "product of matrices on this device, and a step's products and convolutions are counted against it."
)


def command_of(part: str, figures: Path, rehearse: bool) -> list[str | Path]:
    if part != "tests":
        return [sys.executable, ROOT / "benchmarks/gpu_figures.py", part, figures, *["--rehearse"] * rehearse]
    workers = ["-p", "xdist", f"-n{1 if rehearse else min(os.cpu_count() or 1, 8)}", "--dist=worksteal"]
    chosen = ["-k", "stand-in and where_cuda_puts_it"] if rehearse else ["-m", "cuda"]
    return [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/devices", *workers, *chosen]


def outcome_of(command: list[str | Path], seconds: float, environment: dict[str, str]) -> str:
    """The part's output goes to the standard error."""
    part = subprocess.Popen(
        command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, stdout=sys.stderr, process_group=0
    )
    try:
        return "FAILED" if part.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "OUT OF TIME"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(part.pid, signal.SIGKILL)  # with the workers of pytest and of torch.compile
        part.wait()


def hardware(rehearse: bool) -> str:
    if not find_spec("torch"):
        raise SystemExit(f"error: {sys.executable} has no torch. Choose another: make gpu GPU_PYTHON=…")
    import torch

    if not (rehearse or torch.cuda.is_available()):
        raise SystemExit(f"error: there is no GPU here: torch {torch.__version__} finds no CUDA device.")
    name = "A rehearsal on the CPU" if rehearse else torch.cuda.get_device_name(0)
    return f"{name}, torch {torch.__version__}."


def environment_with_wheels(folder: Path) -> dict[str, str]:
    """Puts the repository and the wheels on this process's path too."""
    folder.mkdir()
    for wheel in WHEELS.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    sys.path[:0] = paths = [str(ROOT), str(folder)]
    if missing := [name for name in MODULES if not find_spec(name)]:
        raise SystemExit(
            f"error: {sys.executable} cannot import {', '.join(missing)}. Install the project, or run "
            f"`make wheels WHEELS_PYTHON={WHEELS.name}` where there is a network and bring wheels/ along."
        )
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    # The machine's own pytest plugins may not suit the pytest among the wheels.
    switches = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
    return os.environ | switches | {"PYTHONPATH": os.pathsep.join(paths)}


def main(rehearse: bool) -> int:
    deadline, rows = time.monotonic(), []
    caption = hardware(rehearse)
    with tempfile.TemporaryDirectory() as scratch:
        environment = environment_with_wheels(Path(scratch, "packages"))
        from hsidsl.runtime.report import Table

        for part, allowance in ALLOWANCES.items():
            print(f"== {part}", file=sys.stderr, flush=True)
            figures, started = Path(scratch, part, "figures.json"), time.monotonic()
            figures.parent.mkdir()
            deadline += allowance
            outcome = outcome_of(command_of(part, figures, rehearse), deadline - started, environment)
            row = {"part": part, "outcome": outcome, "seconds": round(time.monotonic() - started)}
            rows.append(row | (json.loads(figures.read_bytes()) if figures.exists() else {}))
        caption += CAPTION
        print(Table(HEADER, [[row.get(key) for key in HEADER] for row in rows], caption).markdown())
    return int(any(row["outcome"] != "passed" for row in rows))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true")
    sys.exit(main(parser.parse_args().rehearse))
