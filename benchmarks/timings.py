"""The wall time and peak memory of what users run, each in a process of its own. Linux only.

python benchmarks/timings.py commands
python benchmarks/timings.py steps        a training step, from 32² to 512² and in 3D
python benchmarks/timings.py memory       of each shipped spec
"""

import math
from argparse import Namespace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from harness import SPECS, compiled, main, parser_of
from watching import usage

from hsidsl.runtime import problems
from hsidsl.runtime.bridges import defaults
from hsidsl.runtime.report import Table
from hsidsl.runtime.runs import Run

GRIDS = ["1024", "32x32", "64x64", "128x128", "256x256", "512x512", "32x32x32", "64x64x64"]
WARM_STEPS = 10
LEFT_OUT = ("paper", "digits")  # the published recipe, and specs whose data are not built in


def watched(folder: Path, *command: Any) -> tuple[float, int]:
    """The seconds and peak megabytes of a script or a module."""
    found = usage(folder, *command)
    return found.seconds, found.megabytes


def compile_into(out: str, spec: Path, settings: list[str], options: Namespace) -> tuple[float, int]:
    flags = [part for setting in [*settings, *options.set] for part in ("--set", setting)]
    return watched(options.runs, "hsidsl", "compile", spec, "--out", out, *flags)


def script(program: str, name: str, options: Namespace, *arguments: Any) -> tuple[float, int]:
    where = ["--run", f"{program}/run", "--device", options.device]
    return watched(options.runs, f"{program}/{name}.py", *where, *arguments)


def step_milliseconds(run: Path, task: str) -> float:
    history = Run(run).history(task)
    first, last = history[min(WARM_STEPS, len(history) - 2)], history[-1]
    return 1000 * (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])


def commands(options: Namespace) -> list[Table]:
    folder, darcy, well = options.runs, SPECS / "darcy.hsi", SPECS / "double_well.hsi"
    size = options.pairs + 200
    arrays = problems.generate("darcy_2d", size)
    np.savez(folder / "pairs.npz", **arrays)
    for count in (1, options.inputs):
        np.savez(folder / f"{count}.npz", permeability=np.resize(arrays["permeability"], (count, 64, 64)))
    data = [f"coupling.data = darcy_2d(samples = {size})", f"coupling.split = [{options.pairs}, 100, 100]"]

    def quick(*command: Any) -> tuple[float, int]:
        seconds, peaks = zip(*(watched(folder, "hsidsl", *command) for _ in range(3)), strict=True)
        return median(seconds), max(peaks)

    def time_script(label: str, program: str, name: str, *arguments: Any) -> None:
        rows.append([label, *script(program, name, options, *arguments)])

    rows = [
        ["hsidsl check darcy.hsi", *quick("check", darcy)],
        ["hsidsl explain darcy.hsi", *quick("explain", darcy)],
        ["hsidsl compile darcy.hsi", *compile_into("start", darcy, [*data, "training.steps = 1"], options)],
        [f"hsidsl init, {size:,} pairs", *watched(folder, "hsidsl", "init", "pairs.npz", "--out", "new.hsi")],
    ]
    time_script("train.py, one step, with loading and calibrating", "start", "train", "--bridge=forward")
    compile_into("darcy", darcy, [*data, f"training.steps = {options.steps}"], options)
    time_script(f"train.py, {options.steps} steps", "darcy", "train", "--bridge=forward")
    for count, draws in ((1, 1), (1, 32), (options.inputs, 1)):
        arguments = ["--input", f"{count}.npz", "--output", "out.h5", "--draws", draws]
        time_script(f"sample.py, cases × draws = {count:,} × {draws}", "darcy", "sample", *arguments)
    time_script("evaluate.py, default sampler", "darcy", "evaluate", "--bridge=forward", "--sampler=ensemble")
    time_script("evaluate.py, all three samplers", "darcy", "evaluate", "--bridge=forward")

    compile_into("well", well, [f"training.steps = {options.steps}"], options)
    time_script(f"double well: train.py, {options.steps} steps", "well", "train", "--condition=crossing")
    caption = (
        f"Whole processes, Python's start included; Darcy at 64² with {options.pairs:,} cached pairs. "
        f"A step takes {step_milliseconds(folder / 'darcy/run', 'forward'):.3g} ms on Darcy, and "
        f"{step_milliseconds(folder / 'well/run', 'crossing'):.3g} ms on the double well with its simulation."
    )
    return [Table(["command", "seconds", "peak MB"], rows, caption)]


def steps(options: Namespace) -> list[Table]:
    rows = []
    for grid in options.grids:
        shape, folder = [int(size) for size in grid.split("x")], options.runs
        x = np.random.default_rng(0).standard_normal((20, *shape), np.float32)
        for axis in range(1, x.ndim):
            x = x.cumsum(axis)
        np.savez(folder / f"{grid}.npz", x=x, y=x.cumsum(1))
        (spec := folder / f"{grid}.hsi").write_text(
            f"space {{ D = box({grid.replace('x', ', ')}) }}\n"
            f'coupling {{ data = file("{grid}.npz"), x0 = field("x"), x1 = field("y") }}\n'
            "coupling { split = [16, 2, 2] }\n"
            f"training {{ steps = {3 * WARM_STEPS}, batch = {options.batch} }}\n"
        )
        compile_into(grid, spec, [], options)
        peak = script(grid, "train", options)[1]
        milliseconds = step_milliseconds(folder / grid / "run", "forward")
        each = 1e6 * milliseconds / options.batch / math.prod(shape)
        rows.append([grid.replace("x", " × "), milliseconds, each, peak])
    caption = f"Default network, batch {options.batch}. Memory is train.py's peak on the host."
    return [Table(["grid", "ms a step", "ns a point", "peak MB"], rows, caption)]


def memory(options: Namespace) -> list[Table]:
    rows = []
    for spec in sorted(SPECS.glob("*.hsi")):
        if any(word in spec.stem for word in LEFT_OUT):
            continue
        program = compiled(spec, options.runs / "probe" / spec.stem)
        settings, task = [f"training.steps = {WARM_STEPS}"], f"--{program.kind}={program.names[0]}"
        if program.kind == "bridge":  # with the batch of its whole budget
            settings.append(f"training.batch = {defaults.training(program, 10**6, options.device).batch}")
        compile_into(out := f"memory-{spec.stem}", spec, settings, options)
        peaks = [script(out, name, options, task)[1] for name in ("train", "evaluate")]
        rows.append([spec.stem, *peaks])
    caption = f"Peak MB over {WARM_STEPS} steps of each spec's default bridge or condition."
    return [Table(["spec", "train.py", "evaluate.py"], rows, caption)]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    tables = {table.__name__: table for table in (commands, steps, memory)}
    parser.add_argument("table", choices=tables)
    parser.add_argument(
        "--pairs", type=int, default=4000, help="commands: to train on (default: %(default)s)"
    )
    parser.add_argument(
        "--steps", type=int, default=300, help="commands: to train for (default: %(default)s)"
    )
    parser.add_argument("--inputs", type=int, default=1000, help="commands: to sample (default: %(default)s)")
    parser.add_argument("--grids", nargs="+", default=GRIDS, help="steps: such as 64x64")
    parser.add_argument("--batch", type=int, default=4, help="steps (default: %(default)s)")
    main(parser, lambda options: tables[options.table](options))
