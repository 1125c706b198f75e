"""Time and peak memory of loading a data set, against its size and format, and the built-in solvers' speed.

Run as `python benchmarks/reading.py` on Linux. It writes up to 3 GB of temporary files.
"""

import multiprocessing
import os
import re
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import torch

from hsidsl.runtime import problems
from hsidsl.runtime.data import Coupling, Gaussian, load
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.fields import Field, File

SIZE = 128
COUNTS = (1_600, 16_000)


def write(path: Path, array: np.ndarray) -> None:
    if path.suffix == ".npz":
        np.savez(path, u=array)
    elif path.suffix == ".pt":
        torch.save({"u": torch.from_numpy(array)}, path)
    else:
        with h5py.File(path, "w") as file:
            file["u"] = array.T if path.suffix == ".mat" else array


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measure(path: Path) -> str:
    memory, start = peak_megabytes(), time.process_time()
    dataset = load(Coupling(File(path), Gaussian(), (Field("u"),)), Grid((Axis(SIZE), Axis(SIZE))))
    loaded = time.process_time()
    for _ in range(100):
        dataset.train.take(torch.randint(len(dataset.train), (32,)), "x1")
    batch = 10 * (time.process_time() - loaded)
    return f"{loaded - start:.2f} s, {peak_megabytes() - memory:.0f} MB more, {batch:.1f} ms a batch of 32"


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        os.environ["HSIDSL_CACHE"] = folder
        for name, recipe in problems.RECIPES.items():
            problems.generate(name, 1, seed=1)
            start, count = time.process_time(), 10_000 if recipe.ndim == 1 else 2 * recipe.shard
            problems.generate(name, count)
            print(f"{name}: {1000 * (time.process_time() - start) / count:.3f} ms a case")
        array = np.random.default_rng(0).random((max(COUNTS), SIZE, SIZE), np.float32)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_process:
            for suffix in (".h5", ".npz", ".pt", ".mat"):
                for count in COUNTS:
                    write(path := Path(folder, f"data{suffix}"), array[:count])
                    figures = fresh_process.apply(measure, [path])
                    print(f"{suffix} {path.stat().st_size / 1e6:.0f} MB: {figures}")
                    path.unlink()


if __name__ == "__main__":
    main()
