"""One small run of each kind that a user can have stored: its spec, its data and its outputs.

To store the current format's missing runs: python tests/runs/kinds.py
A stored run is never remade, so a kind's spec and data never change either. Add a new kind instead.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from hsidsl import compiler
from hsidsl.runtime import precision
from hsidsl.runtime.programs import commands
from hsidsl.runtime.programs.loading import program_in

STORED = Path(__file__).parent / "stored"
EXTENSION = 2  # steps
CASES = 16  # enough that other draws give the same spread to a few per cent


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

    def spec(self, steps):
        data = f'coupling {{ data = file("{self.data}.npz") }}'
        return f"{data}\n{self.text}\ntraining {{ rate = 0.03, steps = {steps}, batch = 7 }}\n"

    def inputs(self, name):
        arrays = datasets()[self.data]
        inputs = {key: arrays[key][:CASES].copy() for key in (("u",) if name == "inverse" else self.given)}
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
                key = f"{name}.{sampler}"
                found[f"{key}.{'mean' if self.exact_mean else 'mean_of_draws'}"] = drawn.mean[:4]
                found[f"{key}.samples"], found[f"{key}.std"] = drawn.samples[:2, :2], drawn.std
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


@dataclass(frozen=True)
class Process:
    text: str
    names: tuple[str, ...] = ("forward",)
    given: object = None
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
                drawn = load(name).sample(given=self.given, draws=4)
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
WELL = "process { dX = 2*X*(1 - X^2)*dt + dB, X0 = 1, steps = 8 }\n"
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
}


@cache
def datasets():
    """RandomState's stream is frozen, and rounding hides a processor's own, so the data never change."""
    random, sets = np.random.RandomState(0), {}
    for name, shape in [("line", (60, 8)), ("unused", (60, 8, 8)), ("unused", (20, 34, 34))]:
        a = random.standard_normal(shape).round(3)
        sets[name] = {"a": a, "u": a + np.roll(a, 1, 1) + random.standard_normal(shape).round(1)}
    del sets["unused"]  # drawn only to reach the place in the stream where `smooth` was
    wave = np.sin(np.pi * np.arange(8) / 4 + 7 * random.rand(60, 1))  # its other modes hold only rounding
    sets["smooth"] = {"a": wave, "u": wave**2 + random.standard_normal((60, 8)).round(1)}

    normal = np.random.RandomState(1).standard_normal

    def blurred(*shape):
        x = normal(shape)
        for axis in 2 * list(range(1, x.ndim)):
            x = (np.roll(x, 1, axis) + 2 * x + np.roll(x, -1, axis)) / 3
        return x + 0.05 * normal(shape)

    def response(a):  # not linear, so that the network has something to learn
        return np.roll(a, 1, 1) + abs(a) + 0.3 * blurred(*a.shape)

    a, gain = blurred(60, 8), 2 + 0.5 * normal(60)
    u = response(a)
    new = {
        "wave": {
            "a": a,
            "u": 5 + 2 * u,
            "phase": np.where(u > 0.7, 12.0, 3.0),
            "gain": gain,
            "scaled": gain[:, None] * u,
            "level": u.mean(1),
            "sea": np.where(np.arange(8) < 2, np.nan, u),
        }
    }
    a = blurred(60, 6, 6)
    new["plane"] = {"a": a, "u": response(a)}
    new["rough"] = {"a": a, "u": response(a) + 0.5 * normal(a.shape)}
    pushes = 0.2 * normal((40, 1, 8)) + 0.1 * normal((40, 5, 8))  # the lasting part gives `persistence`
    new["series"] = {"a": blurred(40, 8)[:, None] + pushes.cumsum(1)}
    a = blurred(60, 8) + 1j * blurred(60, 8)
    new["complex"] = {"a": a, "u": 1j * response(a)}
    # Only held-out cases are wilder when rough, so the learned spread misses it and `likeness` must not.
    rough = (np.arange(124) % 2)[:, None]
    a = np.where(rough, normal((124, 8)), blurred(124, 8))
    new["uneven"] = {"a": a, "u": response(a) + 4 * rough * (np.arange(124) >= 40)[:, None] * normal(a.shape)}
    modes = np.cos(np.pi * np.linspace(0, 1, 6) * np.arange(2)[:, None])  # too smooth to be given a `patch`
    a = normal((60, 2, 2))
    new["gentle"] = {"a": modes.T @ a @ modes + 0.05 * normal((60, 6, 6))}
    new["gentle"]["u"] = modes.T @ (abs(a) + 0.3 * normal(a.shape)) @ modes + 0.02 * normal((60, 6, 6))
    return sets | {name: {key: x.round(3) for key, x in arrays.items()} for name, arrays in new.items()}


def use_float32(set_attribute=setattr):
    """Only some processors have bfloat16."""
    set_attribute(precision, "_CPU_HAS_BFLOAT16", False)


def compiled(kind, folder, steps, stored):
    """The kind's program, with all that it reads put in `folder`. `stored` is a format's folder."""
    folder.mkdir(exist_ok=True)
    if isinstance(kind, Bridge):
        np.savez(folder / f"{kind.data}.npz", **datasets()[kind.data])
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
