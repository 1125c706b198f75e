"""Compiling, training and sampling small processes."""

import math
import runpy
from dataclasses import replace
from functools import cache

import torch
from language.reading import model

from hsidsl import compiler, formats
from hsidsl.diagnostics import Source
from hsidsl.runtime.inference.paths import TrainedCondition
from hsidsl.runtime.processes import Process
from hsidsl.runtime.programs import ProcessProgram, commands


def compiled(spec, folder, *settings):
    """The program of a spec's text or path."""
    source = Source("test.hsi", spec, folder / "test.hsi") if isinstance(spec, str) else spec
    files, findings = compiler.generate(source, folder, settings)
    assert not findings.failed, formats.text([findings])
    compiler.write(files, folder, folder / "test.hsi")
    return runpy.run_path(str(folder / "model.py"))["PROGRAM"]


def trained(program, run):
    commands.train(program, ["--run", str(run), "--condition", program.names[0], "--device", "cpu"])
    return program.load(run, device="cpu")


@cache
def generated(blocks="condition { }", sphere=False):
    """The names in a small program, whose method serves any other process too."""
    return model(f"process {{ dX = dB, X0 = [0, 1], manifold = {'sphere' if sphere else 'flat'} }}\n{blocks}")


def step(chain, t, x):
    return generated()["step"](chain, t, x)


def sde(*arguments, sphere=False, **keywords):
    """A Process with the compiler's step."""
    great_circle = generated(sphere=True)["great_circle"] if sphere else None
    return Process(*arguments, **keywords, step=step, sphere=great_circle)


def untrained(process, **condition):
    """The guide alone. Its weighted paths are already exact."""
    condition = replace(generated()["CONDITIONS"]["condition"], **condition)
    (task,) = ProcessProgram("test", None, process, {"test": condition}).tasks(["test"], torch.device("cpu"))
    return TrainedCondition(task, task.build().statistics, None)


def weighted_mean(values, log_weights):
    """The mean over the first axis, and its standard error."""
    weights = log_weights.softmax(0).reshape(-1, *[1] * (values.ndim - 1))
    values = values.double().where(weights > 0, 0)
    mean = (weights * values).sum(0)
    return mean, (weights * (values - mean)).square().sum(0).sqrt()


def normal_density(x, mean, variance):
    return math.exp(-((x - mean) ** 2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)


def linear_chain(rate, variance, steps, horizon=1.0):
    """For dX = -rate X dt + dB of this variance: each X_k's factor on X_0, and its variance."""
    dt, k = horizon / steps, torch.arange(steps + 1, dtype=torch.float64)
    factors = (1 - rate * dt) ** k
    return factors, variance * dt * ((factors**2).cumsum(0) - factors**2)


def linear_bridge(rate, variance, steps, start, end):
    """The exact mean and variance of each X_k given X_M = end, and the density of that end."""
    factors, variances = linear_chain(rate, variance, steps)
    covariances = factors.flip(0) * variances
    mean = factors * start + covariances / variances[-1] * (end - factors[-1] * start)
    density = normal_density(end, float(factors[-1]) * start, float(variances[-1]))
    return mean, (variances - covariances**2 / variances[-1]).clamp_min(0), density
