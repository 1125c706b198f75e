"""How long `hsidsl compile specs/darcy.hsi` takes, beside importing SymPy. Run it from the root."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

REPEATS = 11


def seconds(*arguments: str) -> tuple[float, float]:
    """Wall and CPU time of a fresh interpreter."""
    wall, cpu = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - wall, sum(os.times()[2:4]) - cpu


if __name__ == "__main__":
    imports, compiles = [], []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            imports.append(seconds("-c", "import sympy"))
            compiles.append(seconds("-m", "hsidsl", "compile", "specs/darcy.hsi", "--out", folder))
    print("| Median time | import sympy | hsidsl compile | Ratio |\n|---|---|---|---|")
    for column, clock in enumerate(["wall", "CPU"]):
        base, ours = (statistics.median(row[column] for row in rows) for rows in (imports, compiles))
        print(f"| {clock} | {base:.2f} s | {ours:.2f} s | {ours / base:.1f} |")
