"""The CPU time and peak memory of each way of sampling, for a job and for one ten times as large.

python benchmarks/feature_timings.py [FEATURE…] [--runs FOLDER]

Each is run by sample.py and from Python, in a process of its own. The models are barely trained.
"""

import re
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rollout_problems
import xarray
from harness import compiled, main, parser_of
from watching import usage

from hsidsl.runtime.programs import commands
from hsidsl.runtime.report import Table

A_TO_U = 'coupling { data = file("data.npz"), x0 = field("a"), x1 = field("u") }\n'
SQUARE = "space { D = box(32, 32) }\n" + A_TO_U
WELLS = np.random.default_rng(0).integers(32, size=(20, 2))
READINGS = f"""
condition wells {{ Y = at(x1, {(WELLS / 31).tolist()}), noise = 0.1 }}
condition survey {{ Y = x1, noise = 0.1 }}
condition peak {{ Y = max(x1), noise = 0.1 }}
"""
QUANTITIES = """
quantity peak { Q = max(x1), above = [1, 2] }
quantity roughness { Q = mean(Δ(x1)^2) }
quantity flooded { Q = x1, above = 1 }
"""
CALL = """
import sys, time, hsidsl
model = hsidsl.load("run", device=sys.argv[1])
started = time.process_time()
model.sample({})
print("call:", time.process_time() - started)
"""

Arrays = dict[str, np.ndarray]


def fields(count: int, seed: int = 0) -> Arrays:
    x = np.linspace(0, 1, 32)
    root = np.linalg.cholesky(np.exp(-abs(x - x[:, None]) / 0.5))
    a, hidden = root @ np.random.default_rng(seed).standard_normal((2, count, 32, 32)) @ root.T
    return {"a": a, "u": a + hidden / 2}


def log_fields(count: int, seed: int = 0) -> Arrays:
    found = fields(count, seed)
    return found | {"u": np.exp(found["u"])}


def vectors(count: int, seed: int = 0) -> Arrays:
    a, hidden = np.random.default_rng(seed).standard_normal((2, count, 3))
    return {"a": a, "u": a + hidden / 2}


def blobs(count: int, seed: int = 0) -> Arrays:
    from mesh_problems import poisson_on_blobs

    return poisson_on_blobs(count, seed, 3)


def lorenz(count: int, seed: int = 0, frames: int = 30) -> Arrays:
    return {"u": rollout_problems.lorenz_96(count, frames, seed)}


# Each has its spec, what makes its cases, and its steps of training.
MODELS: dict[str, tuple[str, Callable[..., Arrays] | None, int]] = {
    "field": (SQUARE + READINGS, fields, 60),
    "log": (SQUARE + READINGS + 'coupling { x1 = field("u", transform = log) }', log_fields, 60),
    "quantities": (SQUARE + QUANTITIES, fields, 10),
    "vector": (A_TO_U + "sampler sde { ε = 0.01, steps = 24 }", vectors, 100),
    "mesh": ('space { D = mesh(2, points = "xy", cells = "cells") }\n' + A_TO_U, blobs, 10),
    "lorenz": (
        'space { D = torus(40) }\ncoupling { data = file("data.npz"), lag = 1 }\n'
        'coupling { x0 = field("u", axes = [sample, time, x]), x1 = x0 }\n'
        "condition stations { Y = x1, noise = 1 }",
        lorenz,
        400,
    ),
    "event": (
        "process { dX = -X^3*dt + dB, X0 = 0, steps = 100 }\ncondition escape { Y = X(t), above = 1.5 }",
        None,
        50,
    ),
}


@dataclass(frozen=True)
class Job:
    model: str
    unit: str  # what grows: cases, draws or steps
    size: int
    condition: str | None = None
    suffix: str = "npz"

    def request(self, folder: Path, size: int) -> dict[str, int | str]:
        """Writes its files, and gives the options of sample.py."""
        request: dict[str, int | str] = {"draws": size if self.unit == "draws" else 16}
        if not (make := MODELS[self.model][1]):
            return request
        if self.unit == "steps":
            u = lorenz(1 if self.condition else 8, 1, size + 1)["u"]
            inputs, read = {"u": u[:, 0]}, u[:, 1:] + np.random.default_rng(0).standard_normal(u[:, 1:].shape)
            request["rollout"] = size
        else:
            inputs = make(size if self.unit == "cases" else 1, 1)
            read = inputs.pop("u")
            read = read[:, *WELLS.T] if self.condition == "wells" else read
            read = read.max((1, 2)) if self.condition == "peak" else read
        request["input"] = f"new.{self.suffix}"
        if self.suffix == "zarr":
            xarray.Dataset({"a": (("case", "x", "y"), inputs["a"])}).to_zarr(folder / "new.zarr", mode="w")
        else:
            np.savez(folder / "new.npz", **inputs)
        if self.condition:
            np.savez(folder / "given.npz", **{self.condition: read})
            request["given"] = "given.npz"
        return request


JOBS = {
    "plain": Job("field", "cases", 2),
    "wells": Job("field", "cases", 2, "wells"),
    "peak": Job("field", "cases", 1, "peak"),
    "log_wells": Job("log", "cases", 1, "wells"),
    "log_survey": Job("log", "cases", 1, "survey"),
    "quantities": Job("quantities", "cases", 2),
    "zarr": Job("field", "cases", 2, suffix="zarr"),
    "rollout": Job("lorenz", "steps", 30),
    "filter": Job("lorenz", "steps", 30, "stations"),
    "vectors": Job("vector", "draws", 16_000),
    "meshes": Job("mesh", "cases", 2),
    "events": Job("event", "draws", 2000),
}


def prepared(name: str, options: Namespace) -> Path:
    (folder := options.runs / name).mkdir(exist_ok=True)
    text, make, steps = MODELS[name]
    if make and not (folder / "data.npz").exists():
        np.savez(folder / "data.npz", **make(100 if name in ("mesh", "lorenz") else 600))
    (folder / "spec.hsi").write_text(f"{text}\ntraining {{ steps = {steps} }}\n", encoding="utf-8")
    program = compiled(folder / "spec.hsi", folder / "generated", options.set)
    commands.train(program, ["--run", str(folder / "run"), "--device", str(options.device)])
    return folder


def measured(job: Job, folder: Path, size: int, options: Namespace) -> list[float]:
    request = job.request(folder, size)
    flags = [f"--{key}={value}" for key, value in request.items()]
    flags += ["--run=run", f"--device={options.device}", f"--output=out.{job.suffix}"]
    command = usage(folder, "generated/sample.py", *flags)
    keywords = ", ".join(f"{'inputs' if key == 'input' else key}={x!r}" for key, x in request.items())
    (folder / "call.py").write_text(CALL.format(keywords))
    call = usage(folder, "call.py", options.device)
    seconds = float(re.findall(r"call: (\S+)", call.output)[0])
    return [command.cpu_seconds, command.megabytes, seconds, call.megabytes]


def timings(options: Namespace) -> list[Table]:
    jobs, rows = {name: JOBS[name] for name in options.features or JOBS}, []
    folders = {name: prepared(name, options) for name in dict.fromkeys(job.model for job in jobs.values())}
    for name, job in jobs.items():
        for size in (job.size, 10 * job.size):
            rows.append([name, f"{size:,} {job.unit}", *measured(job, folders[job.model], size, options)])
            print(rows[-1], flush=True)
    header = ["feature", "size", "sample.py, s", "its peak MB", "`.sample`, s", "its peak MB"]
    caption = (
        "CPU time of the whole of sample.py, and of the call alone in Python. Memory is the process's. "
        "Fields are 32², with 16 draws a case. A rollout has 8 cases of Lorenz-96, and a filter has one."
    )
    return [Table(header, rows, caption)]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"of {', '.join(JOBS)} (default: all)")
    main(parser, timings)
