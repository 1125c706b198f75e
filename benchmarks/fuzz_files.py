"""Fuzz the readers: python benchmarks/fuzz_files.py [--rounds 30] [--seed 0].

A small file of every format is cut short or has bytes changed, and is then read whole, drafted and loaded.
It may be read, or refused with a message. A find is a traceback, a crash, or a reading that takes too long.
"""

import argparse
import gc
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import meshio
import numpy as np
from scipy.spatial import Delaunay

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from data.samples import SAVERS, box, couple, noise

from hsidsl.runtime.domains import mesh
from hsidsl.runtime.drafting import draft
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import open_arrays, reading

READ, REFUSED, FOUND = 0, 3, 4
PATIENCE, MEMORY = 5, 2**33  # seconds of CPU time, and bytes
MESHES = ["vtu", "vtk", "xdmf", "ply", "obj", "off", "stl", "med", "msh", "inp", "mesh", "bdf", "tec"]


def samples(folder: Path) -> list[Path]:
    arrays = {"x": noise(20, 5), "y": noise(20, 5, seed=1)}
    for name, saver in SAVERS.items():
        saver(folder / name, arrays)
    for suffix, mark in (("csv", ","), ("tsv", "\t")):
        np.savetxt(folder / f"a.{suffix}", arrays["x"], "%.3f", mark, header=mark.join("abcde"), comments="")
    points = np.random.default_rng(0).random((12, 2))
    for suffix in MESHES:
        values = {"p": points[:, 0], "q": points[:, 1]}
        made = meshio.Mesh(np.c_[points, np.zeros(12)], [("triangle", Delaunay(points).simplices)], values)
        options = {
            "msh": {"file_format": "gmsh22"},
            "xdmf": {"data_format": "XML"},
            "bdf": {"point_format": "free"},
        }
        made.points = made.points.round(3)
        made.write(folder / f"mesh.{suffix}", **options.get(suffix, {}))
    return sorted(folder.iterdir())


def damaged(data: bytes, chance: random.Random) -> bytes:
    """Headers come first and indices last, so the ends get more than their share."""
    at = int(len(data) * chance.betavariate(0.5, 0.7))
    patch = chance.choice(
        [chance.randbytes(1), chance.randbytes(8), b"\xff" * 4, b"\0" * 16, b"9" * 9, b"-", b"\n"]
    )
    return chance.choice(
        [data[:at], *[data[:at] + patch + data[at + len(patch) :]] * 2, data[:at] + data[at + 7 :]]
    )


def read(path: Path) -> int:
    with suppress(UserError):
        draft(path, path.with_name("drafted.hsi"))
    with suppress(UserError):
        couple(path, mesh(2), "p", "q") if path.stem == "mesh" else couple(path, box(5))
        return READ
    with suppress(UserError), open_arrays(path) as contents, reading(path):  # as a table is read
        return READ if [array.whole() for array in contents.values()] else REFUSED
    return REFUSED


def outcome(path: Path) -> str:
    """In a process of its own, since a library in C may crash or never return."""
    sys.stdout.flush()
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_CPU, (PATIENCE, PATIENCE + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        sys.unraisablehook = lambda _: os._exit(FOUND)  # which a user would see as a traceback
        try:
            code = read(path)
            gc.collect(1)
            os._exit(code)
        except BaseException:
            print(traceback.format_exc(-3), flush=True)
            os._exit(FOUND)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {READ: "read", REFUSED: "refused", FOUND: "traceback", -signal.SIGXCPU: "too slow"}.get(
        code, "crash"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="damaged copies of each file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="*", help="a pattern of the samples' names")
    parser.add_argument("--keep", type=Path, help="a folder for the finds")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = Counter[str]()
    with tempfile.TemporaryDirectory() as originals, tempfile.TemporaryDirectory() as copies:
        for sample in (each for each in samples(Path(originals)) if each.match(options.only)):
            assert read(sample) == READ, sample  # which also loads its libraries, once
            chance, copy = random.Random(f"{options.seed} {sample.name}"), Path(copies, sample.name)
            for n in range(options.rounds):
                shutil.copytree(sample, copy, dirs_exist_ok=True) if sample.is_dir() else shutil.copy(
                    sample, copy
                )
                victim = chance.choice(sorted(p for p in copy.rglob("*") if p.is_file()) or [copy])
                victim.write_bytes(damaged(victim.read_bytes(), chance))
                counts[result := outcome(copy)] += 1
                if result not in ("read", "refused"):
                    print(f"{sample.name}, round {n}: {result}\n")
                    if options.keep:
                        shutil.copy(victim, options.keep / f"{n}-{victim.name}")
    print(dict(counts))
    raise SystemExit(bool(counts.keys() - {"read", "refused"}))


if __name__ == "__main__":
    main()
