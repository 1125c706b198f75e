"""One spec's row of gpu.py's table. Figures are written as they come, in case the run is cut short."""

import json
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import COLUMNS, SPECS, compiled, percent
from torch.utils.flop_counter import FlopCounterMode

from hsidsl.runtime import problems, replay
from hsidsl.runtime.files import write_atomically
from hsidsl.runtime.precision import fast_dtype
from hsidsl.runtime.programs import commands
from hsidsl.runtime.runs import Run, storage
from hsidsl.runtime.training.learner import Learner
from hsidsl.runtime.training.plan import DEFAULTED, Plan

# Both Darcy specs read the same solved cases, which take seconds to make where darcy.hsi's own take minutes.
DARCY = COLUMNS["darcy-forward"].data(4000)
SHORT = {
    "darcy": [*DARCY, "training.minutes = 1"],
    "navier_stokes": [*COLUMNS["ns-forward"].data(4000), "training.minutes = 1"],
    "darcy_sparse": [*DARCY, "training.minutes = 0.4"],
    "double_well": ["training.minutes = 0.3"],
}
AIMS = {"darcy": 0.75, "navier_stokes": 0.05}  # in %
BUDGETS = (60, 30, 15)  # in seconds. The rate falls to the end of each, so a shorter one is another run.
FEW = ["coupling.data = darcy_2d(samples = 30)", "coupling.split = [20, 5, 5]", "network.width = 8"]
TINY = {
    "darcy": [*FEW, "space.D = box(8, 8)", "ensemble.steps = 2"],
    "navier_stokes": [*FEW[1:], "coupling.data = navier_stokes(samples = 30)", "space.D = torus(8, 8)"],
    "darcy_sparse": [*FEW, "space.D = box(32, 32, points = centres)"],
    "double_well": ["V(x) = (x^2 - 1)^2/8", "process.steps = 8"],
}
READINGS, ENSEMBLE, PATHS = 500, 16, 1000


def step_milliseconds(history: list[dict[str, Any]]) -> float:
    """Over the later half, since the first steps pick kernels. Validation is included."""
    middle, last = history[len(history) // 2 - 1], history[-1]
    return 1000 * (last["seconds"] - middle["seconds"]) / (last["step"] - middle["step"])


def draw_milliseconds(sample: Callable[..., Any], draws: int, rehearse: bool) -> float:
    """Once sampling has been recorded. Samples come back on the host, so the clock waits for the device."""
    for _ in range(1 if rehearse else replay.WARM_CALLS + replay.REHEARSALS + 1):
        sample(draws=draws)
    started = time.perf_counter()
    sample(draws=draws)
    return 1000 * (time.perf_counter() - started) / draws


def seconds_each(action: Callable[[int], Any], count: int) -> float:
    """Reading the last result makes the clock wait for the device."""
    action(0).cpu()
    started = time.perf_counter()
    for number in range(1, count + 1):
        result = action(number)
    result.flatten()[0].item()
    return (time.perf_counter() - started) / count


def unrecorded_step(program: Any, name: str, device: torch.device, count: int) -> tuple[float, int]:
    """Its milliseconds when it is launched one operator at a time, and its floating-point operations."""
    (task,) = program.tasks([name], device)
    learner = Learner(
        task, Plan.of(program.training, {key: getattr(task.defaults, key) for key in DEFAULTED}), device
    )
    learner.replay.enabled = False
    seconds = seconds_each(lambda step: learner.step(step, 1e-4), count)
    with FlopCounterMode(display=False) as counter:
        learner.step(count + 1, 1e-4)
    return 1000 * seconds, counter.get_total_flops()


def peak_flops(device: torch.device, size: int) -> float:
    square = torch.randn(size, size, device=device).to(fast_dtype(device))
    return 2 * size**3 / seconds_each(lambda _: square @ square, 20)


def new_input(program: Any, spec: str) -> np.ndarray:
    problem, key = (
        ("navier_stokes", "initial_vorticity") if spec == "navier_stokes" else ("darcy_2d", "permeability")
    )
    field = problems.generate(problem, 1, size=program.grid.shape[0])[key]
    if spec == "darcy_sparse":
        field.flat[np.random.default_rng(0).permutation(field.size)[READINGS:]] = np.nan
    return field


class Trial:
    """One training of a spec's first bridge or condition."""

    def __init__(self, spec: str, settings: list[str], folder: Path, device: torch.device) -> None:
        self.program = compiled(SPECS / f"{spec}.hsi", folder / "generated", settings)
        self.run, self.name, self.kind = Run(folder / "run"), self.program.names[0], self.program.kind
        self.options = ["--run", str(self.run.path), f"--{self.kind}", self.name, "--device", device.type]
        commands.train(self.program, self.options)

    def error(self) -> float:
        commands.evaluate(self.program, self.options + ["--cases", "0"] * (self.kind == "bridge"))
        found = json.loads((self.run.path / "metrics.json").read_bytes())[f"{self.kind}s"][self.name]
        return percent(found["mean"], "relative_l2_standardised") if self.kind == "bridge" else found["mvw2"]


def measure(spec: str, output: Path, rehearse: bool) -> None:
    def record(figures: dict[str, Any]) -> None:
        row.update(figures)
        write_atomically(output, json.dumps(row).encode())

    row: dict[str, Any] = {}
    device = torch.device("cpu" if rehearse else "cuda:0")
    settings = [*TINY[spec], "training.steps = 4", "training.batch = 4"] if rehearse else SHORT[spec]
    trial = Trial(spec, settings, output.parent, device)
    program, run, name = trial.program, trial.run, trial.name
    record({"ms a step": step_milliseconds(run.history(name))})
    of = "the mean: relative L² in %" if program.kind == "bridge" else "the paths' marginals: MVw2"
    record({"error": (error := trial.error()), "of": of})

    trained = program.load(run.path, name, device)
    if program.kind == "bridge":
        given = new_input(program, spec)
        record(
            {"ms a draw": draw_milliseconds(lambda draws: trained.sample(given, draws), ENSEMBLE, rehearse)}
        )
    else:
        record({"ms a draw": draw_milliseconds(trained.sample, PATHS, rehearse)})
    record({} if rehearse else {"peak GPU MB": torch.cuda.max_memory_allocated() // 2**20})

    launched, flops = unrecorded_step(program, name, device, 1 if rehearse else 30)
    share = flops / (row["ms a step"] / 1000) / peak_flops(device, 64 if rehearse else 8192)
    record({"without a graph": launched, "% of peak": 100 * share})
    if not (rehearse or storage.read(run.weights_path(name))[1]["summary"]["graphed"]):
        raise SystemExit(f"error: {spec} did not train as one graph")

    for seconds in BUDGETS if spec in AIMS else ():
        if seconds != BUDGETS[0]:
            shorter = [*settings[:-1], f"training.minutes = {seconds / 60}"]
            error = Trial(spec, shorter, output.parent / str(seconds), device).error()
        if error > AIMS[spec]:
            break
        record({"seconds to the aim": seconds})


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("spec", choices=SHORT)
    parser.add_argument("output", type=Path, help="a JSON file, beside which the run is kept")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes on the CPU")
    measure(**vars(parser.parse_args()))
