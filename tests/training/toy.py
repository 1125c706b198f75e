"""A tiny program with all that makes resuming hard, and ways to run it in other processes."""

import gc
import math
import multiprocessing
import os
import signal
import socket
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import torch
from torch import nn

from hsidsl.runtime import ranks
from hsidsl.runtime.programs import commands
from hsidsl.runtime.randomness import generator
from hsidsl.runtime.runs import Run
from hsidsl.runtime.training import Task, Training, loop

PRELOADED = [f"hsidsl.runtime.{part}" for part in ("programs", "evaluation.bridges", "report")]
PRELOADED += ["hsidsl.compiler", "matplotlib.figure", "neuralop", "ot", "pytest", "torch._dynamo"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
INPUTS = torch.randn(50, 3, generator=generator("toy"))
TARGETS = INPUTS.sum(1, keepdim=True).sin()


class Regressor(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        layers = [nn.Linear(3, width), nn.Tanh(), nn.Linear(width, width), nn.Dropout(dropout), nn.Tanh()]
        self.network = nn.Sequential(*layers, nn.Linear(width, 1))
        self.occasional = nn.Parameter(torch.zeros(1))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, x, y, shifted=False):
        error = (self.network(x) + (self.occasional if shifted else 0) - y).square().mean()
        return error / self.scale, {"error": error.detach(), "centre": x.mean(0)}


@dataclass
class Toy(Task):
    name: str = "forward"
    settings: dict = field(default_factory=lambda: {"network": {"depth": 2}})
    defaults: Training = Training(minutes=1, batch=8, rate=0.01)
    digest: str = "toy data"
    choices: dict = field(default_factory=lambda: {"width": 16})
    matrices: bool = True
    validation_cost: float = 0.24  # every 8 steps
    dropout: float = 0.1
    events: dict = field(default_factory=dict)  # step -> function of the batch, for making faults

    def build(self):
        self.memory = torch.zeros(3)
        return Regressor(self.choices["width"], self.dropout)

    def batch(self, model, step, draws, order):
        rows = order(len(INPUTS))
        noise = draws.normal(3)
        x = INPUTS[rows].to(noise.device, non_blocking=True) + 0.01 * (noise + self.memory.to(noise.device))
        batch = x, TARGETS[rows].to(noise.device, non_blocking=True)
        if step in self.events:
            self.events[step](batch)
        return *batch, step % 3 == 0

    def update(self, model, statistics):
        model.scale.lerp_(statistics["error"], 0.05)
        self.memory = statistics["centre"]

    def validate(self, model):
        return float(model(INPUTS.to(model.scale.device), TARGETS.to(model.scale.device))[1]["error"])

    def finish(self, model, rows):
        return {"error": self.validate(model)}

    def state(self):
        return {"memory": self.memory}

    def restore(self, state):
        self.memory = state["memory"]


@dataclass
class ToyProgram:
    training: Training
    task: Toy
    name: str = "toy"
    folder: Path = Path(__file__).parent
    kind: str = "bridge"
    names: tuple = ("forward",)

    def tasks(self, names, device, run=None):
        return [replace(self.task, name=name) for name in names]


def train(path, task=None, arguments=(), **training):
    """Returns the exit code."""
    program = ToyProgram(Training(**training), task or Toy())
    try:
        commands.train(program, ["--run", str(path), "--device", "cpu", *arguments])
    except SystemExit as stop:
        return stop.code
    return 0


def trained(path):
    return Run(path).load("forward", Toy().settings)


def assert_same_training(path, other):
    torch.testing.assert_close(trained(path).weights, trained(other).weights, rtol=0, atol=0)
    states = [Run(each).last_checkpoint("forward")[0] for each in (path, other)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    logs = [[entry | {"seconds": 0} for entry in Run(each).history("forward")] for each in (path, other)]
    assert logs[0] == logs[1]


def contents(path):
    return {file: file.read_bytes() for file in Path(path).glob("*/*") if file.is_file()}


@dataclass
class Signal:
    """An event: this process, if it is `rank`, sends itself a signal."""

    number: int
    rank: int = 0

    def __call__(self, batch):
        if ranks.rank() == self.rank:
            os.kill(os.getpid(), self.number)


def save_at_every_step(set_attribute=setattr):
    set_attribute(loop, "BLOCK_SECONDS", 0)
    set_attribute(loop, "CHECKPOINT_SECONDS", 0)
    set_attribute(loop, "CHECKPOINT_SHARE", math.inf)


def train_until(moment, number, path, **training):
    """Signal this process at the trainer's `moment`th call or return, and write down how many there were."""
    count = 0

    def watch(frame, event, argument):
        nonlocal count
        if frame.f_globals["__name__"].startswith("hsidsl.runtime."):
            count += 1
            if count == moment:
                os.kill(os.getpid(), number)

    save_at_every_step()
    sys.setprofile(watch)
    code = train(path, **training)
    sys.setprofile(None)
    (path / "moments").write_text(str(count))
    return code


def gloo_threads_when_stopped(path):
    program = ToyProgram(Training(steps=20), Toy(events={2: Signal(signal.SIGTERM)}))
    with pytest.raises(SystemExit, match="143") as stop:  # noqa: F841 (it keeps the traceback alive)
        commands.train(program, ["--run", str(path), "--device", "cpu"])
    return sum("gloo" in thread.read_text() for thread in Path("/proc/self/task").glob("*/comm"))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def in_processes(size, function, *arguments, **options):
    """Run `function` as each of `size` ranks on loopback, and return their exit codes.

    They fork from a server that has imported torch, so starting one takes milliseconds.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(size)}
    processes = [
        context.Process(target=_as_rank, args=(world | {"RANK": str(rank)}, function, arguments, options))
        for rank in range(size)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(120)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def _as_rank(environment, function, arguments, options):
    gc.freeze()  # A search for garbage would copy every page of the server.
    os.environ.update(environment | LOOPBACK)
    torch.set_num_threads(1)
    sys.exit(function(*arguments, **options))
