"""Small generated programs, one of each kind of training step."""

import os
import signal

import numpy as np

from hsidsl import compiler
from hsidsl.runtime import precision
from hsidsl.runtime.bridges import curriculum
from hsidsl.runtime.programs import commands, loading
from hsidsl.runtime.training import loop
from hsidsl.runtime.training.learner import Learner

LINE = 'space { D = torus(8) }\ncoupling { data = file("line.npz"), x0 = field("a"), x1 = field("u") }\n'
SQUARE = LINE.replace("torus(8)", "box(8, 8)").replace("line", "square")
SMALL = "network { width = 16, depth = 1 }\n"

SPECS = {
    "conditional": SQUARE + SMALL,
    "sparse": SQUARE + SMALL + "coupling { x0 = observe(x1, count = 20, noise = 0.1) }",
    "dense": SQUARE.replace("8, 8", "34, 34").replace("square", "large")
    + SMALL
    + "coupling { x0 = observe(x1, count = 1100) }",  # too many readings to krige
    "smooth": LINE.replace("line.npz", "smooth.npz") + SMALL,
    "marginal": LINE + SMALL + "bridge forward { given = x0, type = marginal }",
    "transport": LINE + SMALL + "space { H = L2(D) }\ncoupling { pairing = optimal_transport }",
    "published": LINE + SMALL + "network { type = fno }\ntraining { objective = velocity_denoiser }",
    "dropout": SQUARE + SMALL + "network { type = unet, dropout = 0.1 }",
    "process": "process { dX = -X*dt + dB, X0 = 1, T = 1, steps = 8 }\ncondition forward { given = -1 }\n",
}


def write_data(folder):
    random = np.random.RandomState(0)  # whose stream is frozen, so the stored run's data stay the same
    for name, shape in [("line", (60, 8)), ("square", (60, 8, 8)), ("large", (20, 34, 34))]:
        a = random.standard_normal(shape).round(3)
        np.savez(folder / f"{name}.npz", a=a, u=a + np.roll(a, 1, 1) + random.standard_normal(shape).round(1))
    wave = np.sin(np.pi * np.arange(8) / 4 + 7 * random.rand(60, 1))  # its other modes hold only rounding
    np.savez(folder / "smooth.npz", a=wave, u=wave**2 + random.standard_normal((60, 8)).round(1))


def compiled(folder, text, steps=12):
    """Returns the generated folder."""
    write_data(folder)
    spec = folder / "small.hsi"
    spec.write_text(f"{text}\ntraining {{ steps = {steps}, batch = 7 }}\n", encoding="utf-8")
    files, findings = compiler.generate(spec, folder / "generated")
    assert files, findings.diagnostics
    compiler.write(files, folder / "generated", spec)
    return folder / "generated"


def program_in(generated):
    return loading.program_in(generated)


def use_float32(set_attribute=setattr):
    """bfloat16 rounds a sum over rows differently for each way of sharing them."""
    set_attribute(precision, "_CPU_HAS_BFLOAT16", False)


def command(name, generated, run, *arguments, stop_at=None, float32=False):
    """Run a command in a process of its own. `stop_at` is a step during which SIGTERM comes."""

    def step(learner, number, rate, original=Learner.step):
        if number == stop_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(learner, number, rate)

    Learner.step, loop.BLOCK_SECONDS = step, 0
    curriculum.FIRST_REVIEW = 4  # so that a short run has its choices to resume with
    if float32:
        use_float32()
    options = ["--run", run, "--device", "cpu", *arguments]
    getattr(commands, name)(program_in(generated), [str(option) for option in options])
