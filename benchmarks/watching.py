"""Running a script or a module in a process of its own, for its time and memory. Linux only."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

# A child's own high-water mark: the one that the system reports to a parent starts at the parent's size.
WATCHED = """
import atexit, pathlib, runpy, sys
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
del sys.argv[0]
if sys.argv[0].endswith(".py"):
    sys.path.insert(0, str(pathlib.Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
else:
    runpy.run_module(sys.argv[0], run_name="__main__")
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: int  # at its peak
    output: str


def usage(folder: Path, *command: Any) -> Usage:
    started, spent = time.perf_counter(), sum(os.times()[2:4])
    arguments = [sys.executable, "-c", WATCHED, *map(str, command)]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    seconds, peak = time.perf_counter() - started, re.search(r"VmHWM:\s*(\d+)", done.stdout)
    if done.returncode or not peak:
        raise SystemExit(f"{' '.join(arguments[3:])} failed:\n{done.stdout}{done.stderr}")
    return Usage(seconds, sum(os.times()[2:4]) - spent, int(peak[1]) // 1024, done.stdout)
