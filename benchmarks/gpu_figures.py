"""One spec's row of gpu.py's table. Figures are written as they come, in case the run is cut short."""

import json
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import SPECS, compiled, percent

from hsidsl.runtime import problems
from hsidsl.runtime.files import write_atomically
from hsidsl.runtime.programs import commands
from hsidsl.runtime.runs import Run, storage
from hsidsl.runtime.training import trainer

# Both Darcy specs read the same solved cases, which take seconds to make where darcy.hsi's own take minutes.
FEWER = ["coupling.data = darcy_2d(samples = 3000)", "coupling.split = [2800, 100, 100]"]
SHORT = {
    "darcy": [*FEWER, "training.minutes = 0.75"],
    "darcy_sparse": [*FEWER, "training.minutes = 0.4"],
    "double_well": ["training.minutes = 0.3"],
}
FEW = ["coupling.data = darcy_2d(samples = 30)", "coupling.split = [20, 5, 5]", "network.width = 8"]
TINY = {
    "darcy": [*FEW, "space.D = box(8, 8)", "ensemble.steps = 2"],
    "darcy_sparse": [*FEW, "space.D = box(32, 32, points = centres)"],
    "double_well": ["V(x) = (x^2 - 1)^2/8", "process.steps = 8"],
}
READINGS, ENSEMBLE, PATHS = 500, 16, 1000


def step_milliseconds(history: list[dict[str, Any]]) -> float:
    """Over the later half, since the first steps pick kernels. Validation is included."""
    middle, last = history[len(history) // 2 - 1], history[-1]
    return 1000 * (last["seconds"] - middle["seconds"]) / (last["step"] - middle["step"])


def draw_milliseconds(sample: Callable[..., Any], draws: int) -> float:
    """Samples come back on the host, so the clock waits for the device."""
    sample(draws=draws)
    started = time.perf_counter()
    sample(draws=draws)
    return 1000 * (time.perf_counter() - started) / draws


def permeability(size: int, sparse: bool) -> np.ndarray:
    field = problems.generate("darcy_2d", 1, size=size)["permeability"]
    if sparse:
        field.flat[np.random.default_rng(0).permutation(field.size)[READINGS:]] = np.nan
    return field


def measure(spec: str, output: Path, rehearse: bool) -> None:
    def record(figures: dict[str, Any]) -> None:
        row.update(figures)
        if not rehearse:
            row["peak GPU MB"] = torch.cuda.max_memory_allocated() // 2**20
        write_atomically(output, json.dumps(row).encode())

    row: dict[str, Any] = {}
    if spec == "darcy":
        trainer.COMPILE_MINUTES = 0  # at its own budget it is compiled, and that is the step to time
    settings = [*TINY[spec], "training.steps = 4", "training.batch = 4"] if rehearse else SHORT[spec]
    program = compiled(SPECS / f"{spec}.hsi", output.parent / "generated", settings)
    run, name, device = Run(output.parent / "run"), program.names[0], "cpu" if rehearse else "cuda"
    options = ["--run", str(run.path), f"--{program.kind}", name, "--device", device]

    commands.train(program, options)
    was_compiled = storage.read(run.weights_path(name))[1]["summary"]["compiled"]
    record({"ms a step": step_milliseconds(run.history(name)), "compiled": "yes" if was_compiled else "no"})

    trained = program.load(run.path, name, device)
    if program.kind == "bridge":
        given = permeability(program.grid.shape[0], sparse=spec == "darcy_sparse")
        record({"ms a draw": draw_milliseconds(lambda draws: trained.sample(given, draws), ENSEMBLE)})
        options += ["--sampler", "ensemble", "--cases", "2", "--draws", "4"]
    else:
        record({"ms a draw": draw_milliseconds(trained.sample, PATHS)})

    commands.evaluate(program, options)
    found = json.loads((run.path / "metrics.json").read_bytes())[f"{program.kind}s"][name]
    if program.kind == "bridge":
        error = percent(found["mean"], "relative_l2_standardised")
        record({"error": error, "of": "the mean: relative L² in %"})
    else:
        record({"error": found["mvw2"], "of": "the paths' marginals: MVw2"})


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("spec", choices=SHORT)
    parser.add_argument("output", type=Path, help="a JSON file, beside which the run is kept")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes on the CPU")
    measure(**vars(parser.parse_args()))
