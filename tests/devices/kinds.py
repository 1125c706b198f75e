"""One tiny program of every kind, and its whole life on a device: training, resuming, drawing and scoring."""

import re
import runpy
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from hsidsl import compiler, formats
from hsidsl.runtime.bridges.simulation import Simulator
from hsidsl.runtime.bridges.task import BridgeTask
from hsidsl.runtime.programs import commands
from hsidsl.runtime.training.learner import Learner
from hsidsl.runtime.training.plan import Plan

STEPS = WARM_STEPS = 3


@dataclass(frozen=True)
class Kind:
    spec: str
    sampling: tuple[str, ...] = ()  # options of sample.py
    inputs: str | None = None  # the file that sample.py is given
    needs: str | None = None  # a kind that is trained first, in the folder `prior`

    @property
    def has_a_mean(self):
        """One that the network gives, and not the draws, so that every device agrees on it."""
        return bool(self.inputs) and "marginal" not in self.spec and not self.sampling


def bridge(data, *more, x0='field("a")', x1='field("u")', inputs=None, sampling=(), network=""):
    spec = f"""
        space {{ D = {SPACES[data]} }}
        coupling {{ data = file("{data}.npz"), x0 = {x0}, x1 = {x1} }}
        network {{ width = 16, depth = 1, {network} }}
    """
    inputs = None if x0 == "gaussian" else f"{inputs or data}-inputs.npz"
    return Kind("\n".join([spec, *more]), sampling, inputs)


def on_mesh(data, *more, x0='field("a")'):
    spec = f"""
        space {{ D = mesh(2, points = "xy", cells = "cells") }}
        coupling {{ data = file("{data}.npz"), x0 = {x0}, x1 = field("u") }}
        network {{ width = 16, depth = 1 }}
    """
    return Kind("\n".join([spec, QUICK, *more]), (), f"{data}-inputs.npz")


def process(equation, condition, *more, sampling=()):
    blocks = [f"process {{ {equation}, steps = 4 }}", "network { width = 16, depth = 1 }", *more]
    if condition is not None:
        blocks.append(f"condition {{ min_ess = 0.001, {condition} }}")  # three steps train little
    return Kind("\n".join(blocks), sampling)


SPACES = {
    "line": "torus(8)",
    "smooth": "torus(8)",
    "uneven": "torus(8)",
    "long": "box(1100)",  # too long for a basis to be a matrix
    "square": "box(8, 8)",
    "holes": "box(8) × torus(8)",
    "cube": "box(4, 4) × torus(4)",
    "globe": "sphere(7, 8)",
    "stretched": "box(7) × torus(8)",
}
QUICK = "sampler quick { steps = 2 }"
QUANTITY = "quantity q { Q = at(Δ(x1) - x*x0, [[1, 0]]) + [mean(blocks(x1[2:], 2))] + sum(x1[4]), above = 0 }"
READINGS = """
    condition total { Y = mean(mean(x1)), given = 0.25 }
    condition peak { Y = max(max(x1)), given = 2, noise = 1 }
"""
ASKED = ("--condition", "total", "--condition", "peak")
SOLVERS = """
    sampler exponential { steps = 2, ε = 0.005 }
    sampler euler { steps = 2, ε = 0.005, solver = euler }
    sampler em2 { steps = 2, solver = em2, θ'(t) ∝ t*(1 - t) }
    sampler heun { steps = 2, solver = heun, start = noise }
"""
MARGINAL = "bridge forward { given = x0, type = marginal }\nbridge inverse { given = x1, type = marginal }"
PUBLISHED = "training { objective = velocity_denoiser, weight(t) = 2 - t }"
SHARED = "space { H = L2(D) }"
HISTORY = 'field("history", axes = [sample, time, x])'
LINEAR = "dX = -X*dt + dB"

BRIDGES = {
    "1d with each solver": bridge("line", SOLVERS),
    "2d": bridge("square", QUICK),
    "3d": bridge("cube", QUICK),
    "sphere with sensors": bridge(
        "globe",
        QUICK,
        "quantity q { Q = at(Δ(x1), [80, 3]) + mean(div(∇(x1))) }",
        x0="observe(x1, count = 20)",
    ),
    "stretched box": bridge("stretched", QUICK, "quantity q { Q = integral(Δ(x1)) }"),
    "finer input": bridge("holes", QUICK, x0='[field("a"), field("sign")]', inputs="finer"),
    "coarser input": bridge("line", QUICK, "covariance { C = rbf(0.2) }", inputs="coarser"),
    "sum of kernels": bridge("square", QUICK, "covariance { C ∝ rbf(0.2) + matern([0.1, 0.2])/2 }"),
    "smooth source": bridge("smooth", QUICK),
    "uneven errors": bridge("uneven", QUICK, "coupling { split = [20, 70, 4] }"),
    "kriged": bridge("square", QUICK, x0="observe(x1, count = 20, noise = 0.1)", inputs="finer-readings"),
    "fixed sensors": bridge("square", QUICK, x0="observe(x1, stride = 2)", inputs="finer-readings"),
    "too dense to krige": bridge("long", QUICK, x0="observe(x1, count = 1050)"),
    "lag": bridge("line", QUICK, "coupling { lag = 1 }", x0=HISTORY, x1="x0", sampling=("--rollout", "2")),
    "drifting": bridge("line", QUICK, "coupling { lag = 1 }", x0='field("drift", axes = [time, x])', x1="x0"),
    "invariants": bridge("line", QUICK, x1='field("lawful", lower = -20)'),
    "readings": bridge("square", QUICK, READINGS, x1='[field("u"), field("sign")]', sampling=ASKED),
    "filter": bridge(
        "line",
        QUICK,
        "coupling { lag = 1 }",
        READINGS,
        x0=HISTORY,
        x1="x0",
        sampling=("--rollout", "2", *ASKED[:2]),
    ),
    "two-valued": bridge("square", QUICK, x1='field("sign")'),
    "masked": bridge("holes", QUICK, QUANTITY),
    "bounds, warps and angles": bridge(
        "line",
        QUICK,
        x0='[field("a", period = 20, noise = 0.1), field("u", transform = asinh, noise = 0.1)]',
        x1='[field("u", period = 20), field("a", transform = asinh, lower = -50)]',
    ),
    "complex": bridge("line", QUICK, x1='field("wave")'),
    "parameters": bridge(
        "line",
        QUICK,
        x0='[field("a"), field("level", axes = [sample])]',
        x1='[field("u"), field("rate", axes = [sample])]',
    ),
    "emulator": bridge(
        "line", QUICK, x0='field("level", axes = [sample])', x1='[field("u"), field("level")]'
    ),
    "vectors": Kind(
        'coupling { data = file("line.npz"), x0 = field("a"), x1 = field("u") }\n' + QUICK,
        (),
        "line-inputs.npz",
    ),
    "named spaces": Kind(
        f"""space plane {{ D = box(8, 8) }}
        space edge {{ D = box(4) }}
        e = field("u", axes = [sample, x, time], time = 0, stride = 2, space = edge)
        coupling {{ data = file("square.npz"), x0 = field("a"), x1 = [e, field("rate")] }}
        quantity q {{ Q = integral(x*e) }}
        network {{ width = 16, depth = 1 }}
        {QUICK}""",
        (),
        "square-inputs.npz",
    ),
    "one mesh": on_mesh("mesh", "quantity q { Q = at(Δ(x1), [0.5, 0.5]) + integral(x1) }"),
    "sensors on meshes": on_mesh("meshes", x0="observe(x1, sensors = [[0.5, 0.5], [0.2, 0.7]])"),
    "marginal": bridge("line", SOLVERS, MARGINAL, "coupling { pairing = independent }"),
    "gaussian source": bridge("line", QUICK, x0="gaussian"),
    "transport": bridge("line", QUICK, SHARED, "coupling { pairing = optimal_transport }"),
    "velocity_denoiser": bridge("line", SOLVERS, PUBLISHED),
    "marginal velocity_denoiser": bridge("line", QUICK, SHARED, MARGINAL, PUBLISHED),
    "own network": bridge("line", QUICK, PUBLISHED, network='type = "tiny_network:Net"'),
    "fno": bridge("square", QUICK, PUBLISHED, network="type = fno, rank = 0.5"),
    "uno": bridge("square", QUICK, network="type = uno, multipliers = [1, 1], attention = [4]"),
    "unet": bridge(
        "square", QUICK, network="type = unet, multipliers = [1, 1], attention = [4], dropout = 0.1"
    ),
    "mlp": bridge("line", QUICK, network="type = mlp"),
}
PROCESSES = {
    "number": process("dX = -∇V(X)*dt + dB, X0 = 1", "given = -1", "V(x) = (x^2 - 1)^2/8"),
    "vector": process("dX = [X[1], -X[0]]*dt + [1, 0.5]*dB, X0 = [1, 0]", "given = [0, 1], weight = window"),
    "amortised": process(f"{LINEAR}, X0 = [0, 1]", "Y = X(T)[0], noise = 0.1", sampling=("--given", "0.2")),
    "nonlinear observation": process(f"{LINEAR}, X0 = [1, 1]", "Y = sum(X(T)^2), given = 1, β(s) ∝ exp(-s)"),
    "event": process("dX = -X^3*dt + dB, X0 = 0", "Y = abs(X(t)), above = 1"),
    "inertia": process(
        "dX = [X[1], -a*sin(X[0])]*dt + [0, 1]*dB, X0 = [1, 0]",
        "Y = [X(0.75)[0], X(T)[1]], given = [0.5, 0]",
        "a = parameter(1, 2)",
        sampling=("--parameter", "a=1.5"),
    ),
    "bounded": process("dX = (1 - X)*dt + sqrt(X)*dB, X0 = 1", "given = 0.5"),
    "reference method": process(f"{LINEAR}, X0 = 0", "given = 0, method = reference"),
    "matrix σ": process(
        "dX = -X*dt + [[0.4, 0, 0.1], [0.3, 1, 0]]*dB, X0 = [1, 1], noises = 3",
        "given = [0.5, 0], weight = reparametrisation",
    ),
    "field": process(
        "dX = (Δ(X)/200 - X^3)*dt + dB, X0 = sin(2*π*x)/4",
        "given = 0",
        "space { D = torus(4) }\ncovariance { C = 10*(40 - Δ)^(-1) }",
    ),
    "image": process("dX = dB, X0 = x*y", "", "space { D = torus(3, 2) }", sampling=("--given", *"000000")),
    "sphere": process("dX = dB, X0 = [0, 0, 1], manifold = sphere", "given = [0.6, 0, 0.8]"),
    "landmarks": process(
        "dX = (exp(-distances(X)) + identity)*dB/4, X0 = circle(3, 1)", "given = circle(3, 1.2)"
    ),
    "score": process("dX = 0.3*X*dB, X0 = 1", None, "score { }"),
    "score at points": process(f"{LINEAR}, X0 = [0, 1]", None, "score { }", sampling=("--given", "0", "1")),
    "frozen bridge": Kind(
        """space { D = torus(8) }
        process { bridge = "prior/generated", run = "prior/run", steps = 4 }
        condition { Y = X(T)[0], given = 0.5, min_ess = 0.001 }""",
        needs="gaussian source",
    ),
}
KINDS = BRIDGES | PROCESSES
NETWORK = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Conv1d(inputs, 8, 1), nn.SiLU(), nn.Conv1d(8, outputs, 1))
"""


def arrays(name):
    random, cases = np.random.default_rng(0), 94 if name == "uneven" else 40
    shape = tuple(map(int, re.findall(r"\d+", SPACES[name])))
    points = np.meshgrid(*(np.arange(size) / size for size in shape), indexing="ij")
    waves = [wave(2 * np.pi * x) for x in points for wave in (np.sin, np.cos)]

    def smooth():
        return np.tensordot(random.standard_normal((cases, len(waves))), waves, 1)

    a = smooth() + (name != "smooth") * 0.2 * random.standard_normal((cases, *shape))
    u = np.roll(a, 1, 1) + 0.3 * smooth() + 0.1 * random.standard_normal(a.shape)
    if name == "uneven":  # every other case is far harder, and its source shows it
        a[::2], u[::2] = a[::2] / 10, u[::2] / 100
    sign = 1.0 * (u > 0)
    if name == "holes":
        a[:, :2, :3] = u[:, :2, :3] = np.nan
    level, rate = random.standard_normal((2, cases))
    history = np.stack([np.roll(a, shift, 1) + 0.1 * smooth() for shift in range(4)], 1)
    lawful = u.copy()
    lawful[:, 0], lawful[:, 1], lawful[:, 2] = 0, a[:, 1], a.sum(1) - u[:, 3:].sum(1)
    return {
        "a": a,
        "u": u,
        "sign": sign,
        "wave": u + 1j * a,
        "level": level,
        "rate": rate,
        "history": history,
        "drift": np.add.outer(np.linspace(0, 1, cases), 0 * a[0]) * a[0] + 0.01 * smooth(),
        "lawful": lawful,
    }


def write_files(folder):
    """Each data set, and two new inputs for it, on its own grid or another."""
    inputs = {}
    for name in SPACES:
        coordinates = {"x": np.arange(7.0) ** 1.5} if name == "stretched" else {}
        np.savez(folder / f"{name}.npz", **(data := arrays(name)), **coordinates)
        inputs[name] = {key: values[-2:] for key, values in data.items()}
    readings = np.full((2, 15, 15), np.nan)
    readings[:, ::4, ::4] = inputs["square"]["u"][:, ::2, ::2]
    inputs["finer-readings"] = {"u": readings}
    inputs["finer"] = {key: inputs["holes"][key].repeat(2, 2) for key in ("a", "sign")}
    inputs["coarser"] = {"a": inputs["line"]["a"][:, ::2]}
    xy = np.stack(np.meshgrid(*[np.linspace(0, 1, 8)] * 2, indexing="ij"), -1).reshape(-1, 2)
    cells = np.arange(64).reshape(8, 8)[:-1, :-1].reshape(-1, 1) + [0, 8, 9, 1]
    square = {key: x.reshape(40, -1) for key, x in arrays("square").items() if key in ("a", "u")}
    for name, points in {"mesh": xy, "meshes": xy * (1 + np.arange(40) % 7 / 20)[:, None, None]}.items():
        np.savez(folder / f"{name}.npz", **square, xy=points, cells=cells)
        own = points[-2:] if points.ndim == 3 else points
        inputs[name] = {key: x[-2:] for key, x in square.items()} | {"xy": own, "cells": cells}
    for name, fields in inputs.items():
        np.savez(folder / f"{name}-inputs.npz", **fields)
    (folder / "tiny_network.py").write_text(NETWORK, encoding="utf-8")


def compiled(kind, folder, steps=STEPS):
    folder.mkdir(exist_ok=True)
    write_files(folder)
    spec, generated = folder / "tiny.hsi", folder / "generated"
    spec.write_text(f"{kind.spec}\ntraining {{ steps = {steps}, batch = 6 }}\n", encoding="utf-8")
    files, findings = compiler.generate(spec, generated)
    assert files, formats.text([findings])
    compiler.write(files, generated, spec)
    return runpy.run_path(str(generated / "model.py"))["PROGRAM"]


def run(command, program, folder, device, *options):
    arguments = ["--run", folder / "run", "--device", device, *options]
    getattr(commands, command)(program, [str(argument) for argument in arguments])


def ready(kind, folder, device, steps=STEPS):
    if kind.needs:
        trained(KINDS[kind.needs], folder / "prior", device)
    return compiled(kind, folder, steps)


def trained(kind, folder, device, steps=STEPS):
    program = ready(kind, folder, device, steps)
    run("train", program, folder, device)
    return program


def sampled(kind, program, folder, device):
    inputs = ["--input", folder / kind.inputs] if kind.inputs else []
    run(
        "sample",
        program,
        folder,
        device,
        "--output",
        folder / "out.npz",
        "--draws",
        2,
        *inputs,
        *kind.sampling,
    )
    return dict(np.load(folder / "out.npz"))


def new_learner(program, device, compiles=False, batch=7):
    (task,) = program.tasks(program.names[:1], device)
    plan = Plan(100, None, batch or program.training.batch or task.defaults.batch, 0.01, None, None, 0)
    return Learner(task, plan, device, compiles)


def warm_learner(program, device, compiles=False, steps=WARM_STEPS):
    """After a few steps, since the last layers start at zero."""
    learner = new_learner(program, device, compiles)
    for step in range(steps):
        learner.step(step, 0.01 / (1 + step))
    return learner


def drawing(learner, sampler=None, draws=2):
    """A simulator, and a function whose draws' cases and seed follow a number. A process fills its pool."""
    task, model = learner.task, learner.average
    if not isinstance(task, BridgeTask):
        return None, torch.no_grad()(lambda number: task.simulate(model, number)[0][-1])
    simulator = Simulator(task.setup, task.name, model, task.device)
    given, settings = task.examples.for_fitting(16)[1], simulator.sampler(sampler)

    def draw(number):
        return simulator.simulate(given[number:][:2], draws, settings, simulator.randomness(number)).samples

    return simulator, draw


@contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
