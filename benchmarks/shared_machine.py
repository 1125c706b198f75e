"""Default threading against one thread: alone, beside a job on all cores but one, and as it comes and goes.

python benchmarks/shared_machine.py               on an idle machine, in under three minutes
python benchmarks/shared_machine.py --together    on a busy one: both at once, each being the other's rival

Darcy flow at 64² is trained, scored and sampled in a new process for each setting, by the wall clock.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

SPEC = Path(__file__).resolve().parents[1] / "specs/darcy.hsi"
CASES = 100
DATA = [f"coupling.data = darcy_2d(samples = {CASES})", "coupling.split = [80, 10, 10]"]
SCORED = ["--bridge", "forward", "--sampler", "ensemble", "--cases", "10", "--draws", "32"]
LOADS = {"idle": None, "busy": 0, "on and off": 2}  # the seconds for which the job rests between two of work
RIVAL = """
import sys, time
while True:
    while time.time() % (2 + float(sys.argv[1])) < 2: pass
    time.sleep(float(sys.argv[1]))
"""


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure(folder: Path) -> dict[str, float]:
    import hsidsl
    from hsidsl import cli

    command = partial(cli.app, standalone_mode=False)

    def settings(budget: str, name: str) -> list[str]:
        given = [part for each in (*DATA, budget) for part in ("--set", each)]
        return [str(SPEC), *given, "--out", str(folder / f"{name}-program")]

    stepped = ["--run", str(folder / "steps"), *SCORED]
    found = {
        "`hsidsl run`, 30 steps": timed(
            lambda: command(["run", *settings("training.steps = 30", "steps"), *stepped])
        )
    }

    from hsidsl.runtime import problems
    from hsidsl.runtime.programs import commands, loading
    from hsidsl.runtime.runs import Run

    program = loading.program_in(folder / "steps-program")
    found["evaluate.py"] = timed(lambda: commands.evaluate(program, stepped))
    bridge, given = (
        hsidsl.load(folder / "steps", "forward"),
        problems.generate("darcy_2d", 32, size=64)["permeability"],
    )
    found["Python, 1,024 draws"] = timed(lambda: bridge.sample(given, 32, "ensemble"))
    found["Python, 120 calls of 2"] = timed(
        lambda: [bridge.sample(given[:1], 2, "ensemble") for _ in range(120)]
    )

    command(["compile", *settings("training.minutes = 0.07", "minutes")])
    run = Run(folder / "minutes")
    commands.train(
        loading.program_in(folder / "minutes-program"), ["--run", str(run.path), "--bridge", "forward"]
    )
    last = run.history("forward")[-1]
    return found | {"train.py, per 100 steps": 100 * last["seconds"] / last["step"]}


@contextmanager
def rivals(rest: int | None) -> Iterator[None]:
    import joblib

    with ExitStack() as stack:
        for _ in range(0 if rest is None else max(joblib.cpu_count() - 1, 1)):
            rival = stack.enter_context(subprocess.Popen([sys.executable, "-c", RIVAL, str(rest)]))
            stack.callback(rival.kill)
        yield


def started(folder: Path, one_thread: bool) -> subprocess.Popen:
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    environment |= {"CUDA_VISIBLE_DEVICES": ""} | ({"OMP_NUM_THREADS": "1"} if one_thread else {})
    command = [sys.executable, __file__, "--measure", tempfile.mkdtemp(dir=folder)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def compared(folder: Path, together: bool) -> list[dict[str, float]]:
    children = (started(folder, one_thread) for one_thread in (True, False))
    return [json.loads(child.communicate()[0]) for child in (list(children) if together else children)]


def main(together: bool) -> None:
    from hsidsl.runtime import problems
    from hsidsl.runtime.report import Table

    problems.generate("darcy_2d", CASES, size=64)
    rows = []
    for load, rest in ({"together": None} if together else LOADS).items():
        with tempfile.TemporaryDirectory() as folder, rivals(rest):
            one, default = compared(Path(folder), together)
        rows += [[load, work, one[work], default[work], default[work] / one[work]] for work in one]
    header = ["machine", "work", "seconds on one thread", "by default", "ratio"]
    print(Table(header, rows, f"On {os.cpu_count()} cores. No ratio should pass 1.3.").markdown())


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--together", action="store_true")
    parser.add_argument("--measure", type=Path, help=SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        with redirect_stdout(sys.stderr):
            seconds = measure(options.measure)
        print(json.dumps(seconds))
    else:
        main(options.together)
