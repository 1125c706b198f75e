"""One small run of each kind that a user can have stored: its spec, its inputs and its outputs.

To store the current format's missing runs: python tests/runs/kinds.py
A stored run is never remade, so a kind's spec and data never change either. Add a new kind instead.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

if __name__ == "__main__":  # pytest has tests/ on the path
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from runs.datasets import datasets, labelled, write

from hsidsl import compiler
from hsidsl.runtime import precision
from hsidsl.runtime.programs import commands
from hsidsl.runtime.programs.loading import program_in

STORED = Path(__file__).parent / "stored"
EXTENSION = 2  # steps
CASES = 16  # enough that other draws give the same spread to a few per cent


def summary(key, drawn, exact_mean):
    """Named spaces give each field apart."""
    found = {f"{key}.{name}.samples": x[:2, :2] for name, x in drawn.quantities.items()}
    for field in drawn.mean if isinstance(drawn.mean, dict) else [None]:
        own = f"{key}.{field}" if field else key
        mean, samples, std = (x[field] if field else x for x in (drawn.mean, drawn.samples, drawn.std))
        found[f"{own}.{'mean' if exact_mean else 'mean_of_draws'}"] = mean[:4]
        found[f"{own}.samples"], found[f"{own}.std"] = samples[:2, :2], std
    return found


@dataclass(frozen=True)
class Bridge:
    text: str
    data: str = "wave"
    given: tuple[str, ...] = ("a",)  # the keys that `forward` takes; `inverse` takes "u"
    names: tuple[str, ...] = ("forward",)
    samplers: tuple[str, ...] = ("ensemble",)
    readings: int | None = None  # points kept of each input
    rollout: int | None = None
    exact_mean: bool = True  # otherwise the mean is that of the draws
    rounding: float = 2e-4
    steps: int = 30
    cases: int = CASES
    suffix: str = "npz"

    @property
    def file(self):
        return f"{self.data}.{self.suffix}"

    def spec(self, steps):
        data = f'coupling {{ data = file("{self.file}") }}'
        return f"{data}\n{self.text}\ntraining {{ rate = 0.03, steps = {steps}, batch = 7 }}\n"

    def inputs(self, name):
        arrays = datasets()[self.data]
        keys = ("u",) if name == "inverse" else self.given
        inputs = {key: arrays[key][: self.cases].copy() for key in keys}
        for array in inputs.values() if self.readings else ():
            points = array.reshape(len(array), -1)
            points[:, np.random.RandomState(0).permutation(points.shape[1])[self.readings :]] = np.nan
        return inputs or None

    def outputs(self, load):
        found = {}
        for name in self.names:
            bridge, inputs = load(name), self.inputs(name)
            for sampler in self.samplers:
                drawn = bridge.sample(inputs, draws=64, sampler=sampler)
                found |= summary(f"{name}.{sampler}", drawn, self.exact_mean)
            if self.rollout:
                drawn = bridge.sample(inputs, draws=64, rollout=self.rollout)
                key = f"{name}.rollout"
                found[f"{key}.mean_of_draws"] = drawn.mean[:4]
                found[f"{key}.samples"], found[f"{key}.std"] = drawn.samples[:2, :2], drawn.std[:, -1]
        return found


@dataclass(frozen=True)
class First(Bridge):
    """The kinds of format 1, whose outputs are in predicted.txt."""

    rounding: float = 2e-3

    def outputs(self, load):
        inputs = datasets()[self.data]["a"][:2].copy()
        if self.readings:
            inputs[:, 2:4] = np.nan
        drawn = load("forward").sample(inputs, draws=2)
        return {"mean": drawn.mean, "samples": drawn.samples}


class Labelled(Bridge):
    """Its inputs are in other units and another order, so only the run's labels can make sense of them."""

    def inputs(self, name):
        frames = labelled(datasets()[self.data]).isel(time=slice(self.cases), level=[1, 0])
        wind = (3.6 * frames.wind).assign_attrs(units="km h-1")
        return frames.assign(wind=wind).roll(lon=3, roll_coords=True)


class Questioned(Bridge):
    """It is also drawn given the readings in its spec."""

    def outputs(self, load):
        drawn = load("forward").sample(self.inputs("forward"), draws=64, given={"wells": None, "total": None})
        return super().outputs(load) | summary("forward.given", drawn, exact_mean=False)


@dataclass(frozen=True)
class Process:
    text: str
    names: tuple[str, ...] = ("forward",)
    given: object = None
    parameters: dict[str, float] | None = None
    bridge: str | None = None  # the kind whose stored run is frozen
    rounding: float = 2e-4
    steps: int = 29  # so that an extension takes one step from the stored pool, and one from a new pool

    def spec(self, steps):
        training = f"training {{ rate = 0.03, steps = {steps}, batch = 4 }}"
        return f"{self.text}\nnetwork {{ width = 8, depth = 1 }}\n{training}\n"

    def outputs(self, load):
        found = {}
        for name in self.names:
            if name == "score":
                found["score.score"] = np.asarray(load(name).at(np.array(self.given)))
            else:
                drawn = load(name).sample(given=self.given, draws=4, parameters=self.parameters)
                found[f"{name}.paths"] = np.asarray(drawn.paths)
                found[f"{name}.log_weights"] = np.asarray(drawn.log_weights)
        return found


PAIR = 'coupling { x0 = field("a"), x1 = field("u") }\n'
TINY = "network { width = 4, depth = 1 }\n"
LINE = "space { D = torus(8) }\n" + PAIR + TINY
BOX = "space { D = box(6, 6) }\n" + PAIR + TINY
SAMPLERS = """
sampler ensemble {}
sampler exponential { ε = 0.005, solver = exponential, steps = 6 }
sampler euler { ε = 0.005, θ'(t) ∝ 1 - t, solver = euler, steps = 12 }
sampler em2 { ε = 0.005, solver = em2, steps = 8 }
sampler heun { ε = 0.005, solver = heun, steps = 8 }
sampler ode { ε = 0, θ'(t) ∝ t*(1 - t), solver = em2, steps = 8 }
"""
SOLVERS = ("ensemble", "exponential", "euler", "em2", "heun", "ode")
MARGINAL = """
coupling { pairing = independent }
bridge forward { given = x0, type = marginal }
bridge inverse { given = x1, type = marginal }
"""
OWN_NETWORK = """from torch import nn


class Net(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Conv1d(inputs, 4, 3, padding=1), nn.SiLU(), nn.Conv1d(4, outputs, 1))
"""
MESH = 'space { D = mesh(2, points = "xy", cells = "cells") }\n' + PAIR + TINY
SPACES = """
space edge { D = box(4) }
space ring { D = torus(8) }
a = field("a", space = edge)
u = field("u", space = ring)
"""
PROFILES = """
space { D = box(8) }
gain = field("gain", axes = [sample])
shift = field("shift", axes = [sample])
"""
TRANSFORMS = """coupling {
  x0 = [field("a"), field("gust", transform = asinh)]
  x1 = [field("rain", lower = 0, upper = 1), field("size", transform = log), field("heading", period = 6)]
}"""
FORCED = """
a = field("a", axes = [sample, time, x])
coupling { x0 = [a, field("feed", axes = [sample, time, x])], x1 = a, lag = 1 }
"""
QUESTIONS = """
quantity peak { Q = max(x1), above = 7 }
condition wells { Y = at(x1, [[0.25], [0.5]]), given = [6, 7], noise = 0.5 }
condition total { Y = mean(x1), given = 6.5 }
"""
WELL = "process { dX = 2*X*(1 - X^2)*dt + dB, X0 = 1, steps = 8 }\n"
DECAY = "process { dX = -X*dt + dB, X0 = 0.1, steps = 8 }\n"
PLANE = "process { dX = [X[1] - X[0], -sin(X[1])]*dt + [[0.5, 0], [0.3, 1]]*dB, X0 = [1, 1], steps = 8 }\n"

KINDS = {
    "line": First(LINE, "line"),
    "smooth": First(LINE, "smooth", rounding=2e-2),  # whitening magnifies a processor's own
    "sparse": First(LINE + 'coupling { x0 = observe(field("a"), count = 6) }', "line", readings=6),
    "box": Bridge(BOX, "gentle"),
    "torus": Bridge(BOX + "space { D = torus(6, 6) }", "rough"),
    "kriged": Bridge(
        BOX + "coupling { x0 = observe(x1, count = 12, noise = 0.1) }", "plane", ("u",), readings=12
    ),
    "sensors": Bridge(
        BOX + "coupling { x0 = observe(x1, sensors = [[0.2, 0.2], [0.8, 0.4], [0.4, 1], [0, 0.6]]) }",
        "plane",
        ("u",),
    ),
    "lag": Bridge(
        LINE + 'coupling { x0 = field("a", axes = [sample, time, x]), x1 = x0, lag = 1 }', "series", rollout=3
    ),
    "two_valued": Bridge(LINE + 'coupling { x1 = field("phase", values = [3, 12]) }'),
    "complex": Bridge(LINE, "complex"),
    "parameters": Bridge(
        LINE
        + """coupling {
          x0 = [field("a"), field("gain", axes = [sample])]
          x1 = [field("scaled"), field("level", axes = [sample])]
        }""",
        given=("a", "gain"),
    ),
    "masked": Bridge(LINE + 'coupling { x1 = field("sea") }'),
    "inverse": Bridge(LINE + "bridge inverse { given = x1 }", names=("inverse",)),
    "likeness": Bridge(LINE + "coupling { split = [40, 80, 4] }", "uneven"),
    "samplers": Bridge(LINE + SAMPLERS, samplers=SOLVERS),
    "marginal": Bridge(LINE + MARGINAL, names=("forward", "inverse"), exact_mean=False),
    "gaussian": Bridge(LINE + "coupling { x0 = gaussian }", given=()),
    "transport": Bridge(LINE + "space { H = L2(D) }\ncoupling { pairing = optimal_transport }"),
    "velocity_denoiser": Bridge(
        LINE + SAMPLERS + "training { objective = velocity_denoiser, weight(t) = 2 - t }",
        samplers=SOLVERS,
        exact_mean=False,
    ),
    "fno": Bridge(LINE + "network { type = fno, modes = 4 }"),
    "uno": Bridge(LINE + "network { type = uno, modes = 4, multipliers = [1, 1] }"),
    "unet": Bridge(LINE + "network { type = unet, multipliers = [1, 1], dropout = 0.1 }"),
    "mlp": Bridge(LINE + "network { type = mlp }"),
    "own": Bridge(LINE + 'network { type = "stored_network:Net" }'),
    "vector": Process(PLANE + "condition forward { given = [0, -1] }"),
    "amortised": Process(PLANE + "condition forward { Y = X(T)[0], noise = 0.1 }", given=0.5),
    "reference": Process(WELL + "condition forward { given = 0.8, method = reference, min_ess = 0.001 }"),
    "weights": Process(
        WELL
        + "condition carried { given = -1, weight = reparametrisation }\n"
        + "condition formula { given = -1, β(s) ∝ T - s }",
        ("carried", "formula"),
    ),
    "field": Process(
        """space { D = torus(4) }
        covariance { C = 10*(40 - Δ)^(-1) }
        process { dX = (0.005*Δ(X) + X - X^3)*dt + dB, X0 = -1, steps = 8 }
        condition forward { given = 0.2*sin(2*pi*x) }"""
    ),
    "sphere": Process(
        """process { dX = dB, X0 = [0, 0, 1], manifold = sphere, steps = 8 }
        condition forward { given = [0.6, 0, -0.8] }"""
    ),
    "score": Process(WELL + "score { }", ("score",), given=[0.7, 1.0, 1.2]),
    "frozen": Process(
        """space { D = torus(8) }
        process { bridge = "bridge/generated", run = "bridge/run", steps = 6 }
        condition forward { Y = X(T)[0:2], noise = 0.5, min_ess = 0.001 }""",
        given=[0.5, 0.2],
        bridge="gaussian",
    ),
    # New in format 3.
    "mesh": Bridge(MESH, "mesh"),
    "mesh_cells": Bridge(MESH + 'coupling { x1 = field("by_cell", axes = [sample, cell]) }', "mesh"),
    "meshes": Bridge(MESH, "meshes", ("a", "xy", "cells"), cases=4),
    "cloud": Bridge(MESH + 'space { D = mesh(3, points = "xyz") }\nnetwork { modes = 2 }', "cloud"),
    "globe": Bridge(BOX + "space { D = sphere(5, 6) }", "globe"),
    "stretched": Bridge(LINE + "space { D = box(8) }", "stretched"),
    "named_spaces": Bridge(
        SPACES + TINY + 'coupling { x0 = a, x1 = [u, field("level", axes = [sample])] }', "spaces"
    ),
    "smaller_space": Bridge(SPACES + TINY + "coupling { x0 = u, x1 = a }", "spaces", ("u",)),
    "table": Bridge(PAIR + TINY, "table", suffix="csv"),
    "emulator": Bridge(
        PROFILES + TINY + 'coupling { x0 = [gain, shift], x1 = field("profile") }',
        "profiles",
        ("gain", "shift"),
    ),
    "to_parameters": Bridge(
        PROFILES + TINY + 'coupling { x0 = field("profile"), x1 = [gain, shift] }', "profiles", ("profile",)
    ),
    "transforms": Bridge(LINE + TRANSFORMS, "shaped", ("a", "gust")),
    "warped_prior": Bridge(
        LINE + 'coupling { x0 = gaussian, x1 = field("gust", transform = asinh) }', "shaped", ()
    ),
    "invariant": Bridge(LINE + FORCED, "tracer", ("a", "feed"), rollout=3),
    "certain_step": Bridge(LINE + FORCED, "diffusion", ("a", "feed"), rollout=3, steps=150),
    "drifting": Bridge(
        LINE + 'coupling { x0 = field("a", axes = [time, x]), x1 = x0, lag = 1 }', "drift", rollout=3
    ),
    "labelled": Labelled(LINE + 'coupling { x0 = field("wind"), x1 = x0, lag = 1 }', "weather", suffix="nc"),
    "questions": Questioned(LINE + QUESTIONS),
    "views": Bridge(BOX + "space { D = torus(6, 6) }", "even", steps=150),
    "band_limited": Bridge(BOX + "space { D = torus(8, 8) }", "band_limited"),
    "event": Process(DECAY + "condition forward { Y = X(t), above = 1 }"),
    "inertia": Process(
        """a = parameter(1, 2)
        process { dX = [X[1], -a*sin(X[0])]*dt + [0, 1]*dB, X0 = [1, 0], steps = 8 }
        condition forward { Y = [X(0.5)[0], X(T)[0]], noise = 0.1, given = [0.9, 0.3] }""",
        parameters={"a": 1.2},
    ),
    "routes": Process(DECAY + "condition forward { Y = X(T)^2, given = 1 }"),
    "open_steps": Process(
        """process { dX = (1 - X)*dt/2 + sqrt(X)*dB/2, X0 = 1 }
        condition forward { Y = [X(1/3), X(T)], noise = 0.2, given = [1.2, 0.8] }"""
    ),
}


def use_float32(set_attribute=setattr):
    """Only some processors have bfloat16."""
    set_attribute(precision, "_CPU_HAS_BFLOAT16", False)


def compiled(kind, folder, steps, stored):
    """The kind's program, with all that it reads put in `folder`. `stored` is a format's folder."""
    folder.mkdir(exist_ok=True)
    if isinstance(kind, Bridge):
        write(kind.data, folder / kind.file)
        (folder / "stored_network.py").write_text(OWN_NETWORK, encoding="utf-8")
    elif kind.bridge:
        compiled(KINDS[kind.bridge], folder / "bridge", KINDS[kind.bridge].steps, stored)
        shutil.copytree(stored / kind.bridge, folder / "bridge" / "run", dirs_exist_ok=True)
    spec = folder / "small.hsi"
    spec.write_text(kind.spec(steps), encoding="utf-8")
    files, findings = compiler.generate(spec, folder / "generated")
    assert files, findings.diagnostics
    compiler.write(files, folder / "generated", spec)
    return program_in(folder / "generated")


def train(program, run):
    commands.train(program, ["--run", str(run), "--device", "cpu"])


def histories(run):
    return {
        log.parent.name: [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
        for log in sorted(run.glob("*/log.jsonl"))
    }


def last_losses(run):
    return {
        f"{name}.losses": np.array([line["loss"] for line in history[-EXTENSION:]])
        for name, history in histories(run).items()
    }


def stored_outputs(run):
    if (text := run / "predicted.txt").exists():
        rows = np.loadtxt(text)
        return {"mean": rows[:2], "samples": rows[2:].reshape(2, 2, -1)}
    with np.load(run / "outputs.npz") as file:
        return dict(file)


def store(kind, target):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run, program = folder / "run", compiled(kind, folder, kind.steps, target.parent)
        train(program, run)
        (run / ".lock").unlink(missing_ok=True)
        for task in histories(run):
            for spare in sorted((run / task).glob("checkpoint-*"))[:-1]:
                spare.unlink()
        outputs = kind.outputs(lambda name: program.load(run, name, device="cpu"))
        longer = shutil.copytree(run, folder / "longer")
        train(compiled(kind, folder, kind.steps + EXTENSION, target.parent), longer)
        np.savez_compressed(run / "outputs.npz", **outputs, **last_losses(longer))
        shutil.copytree(run, target)


def current_format():
    from hsidsl.runtime.runs.migrations import FORMAT

    return STORED / f"format-{FORMAT}"


if __name__ == "__main__":
    use_float32()
    for name, kind in KINDS.items():
        if not (current_format() / name).exists():
            store(kind, current_format() / name)
