"""How often a run trained on 60 cases in all refuses inputs from the same law, and inputs with a fault."""

import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
from numpy.random import Generator

from hsidsl import compiler
from hsidsl.runtime.data import read_inputs
from hsidsl.runtime.inference.verdicts import verdicts_on
from hsidsl.runtime.programs import commands, loading

POINTS, CASES, INPUTS = 32, 60, 1000
X = np.arange(POINTS) / POINTS
SPEC = """
space {{ D = torus({points}) }}
coupling {{ data = file("data.npz"), x0 = {x0}, x1 = field("u") }}
network {{ width = 8, depth = 1 }}
training {{ steps = {steps}, batch = 8 }}
"""


def gaussian(random: Generator, count: int, spectrum: Callable = lambda k: 1 / (1 + k**2)) -> np.ndarray:
    gains = spectrum(np.arange(POINTS // 2 + 1))
    gains = gains / np.sqrt(np.mean(np.r_[gains, gains[1:-1]] ** 2))
    return np.fft.irfft(np.fft.rfft(random.standard_normal((count, POINTS))) * gains)


def bumps(random: Generator, count: int) -> np.ndarray:
    return random.exponential(10, (count, 1)) * np.exp(
        -((np.sin(np.pi * (X - random.random((count, 1)))) / 0.15) ** 2)
    )


LAWS: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "Gaussian": gaussian,
    "very smooth": lambda r, n: gaussian(r, n, lambda k: np.exp(-(k**2) / 4)),
    "one wave": lambda r, n: gaussian(r, n, lambda k: k == 1),
    "exp(2.5 Gaussian)": lambda r, n: np.exp(2.5 * gaussian(r, n)),
    "Student's t, 3": lambda r, n: gaussian(r, n) * r.standard_t(3, (n, 1)),
    "lognormal amplitude": lambda r, n: gaussian(r, n) * r.lognormal(0, 1, (n, 1)),
    "rain": lambda r, n: np.maximum(gaussian(r, n) - 0.3, 0) ** 1.5,
    "bursts in 1 of 5": lambda r, n: gaussian(r, n) + (r.random((n, 1)) < 0.2) * bumps(r, n),
    "steps": lambda r, n: (r.standard_normal((n, POINTS)) * (r.random((n, POINTS)) < 0.1)).cumsum(1),
    "fronts": lambda r, n: np.tanh(gaussian(r, n, lambda k: k < 3) * r.lognormal(0, 0.5, (n, 1))),
    "two values": lambda r, n: np.where(gaussian(r, n) > 0, 12.0, 3.0),
    "clouds": lambda r, n: np.where(gaussian(r, n) > 1.8, np.nan, gaussian(r, n)),
    "a lognormal number": lambda r, n: r.lognormal(0, 1.5, n),
    "8 readings": gaussian,
    "8 readings of exp(Gaussian)": lambda r, n: np.exp(gaussian(r, n)),
}


FAULTS: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "×10": lambda r, x: 10 * x,
    "×1000": lambda r, x: 1000 * x,
    "+273": lambda r, x: x + 273,
    "30% noise": lambda r, x: x + 0.3 * np.nanstd(x) * r.standard_normal(x.shape),
}


def refused_shares(name: str, seed: int, steps: int, folder: Path) -> list[float]:
    """Of inputs from the law, and of a hundred with each fault."""
    random = np.random.default_rng(seed)
    a, new = (LAWS[name](random, count) for count in (CASES, INPUTS))
    np.savez(folder / "data.npz", a=a, u=np.tanh(np.nan_to_num(a)).reshape(CASES, -1) * np.sin(np.pi * X))
    x0 = 'observe(field("a"), count = 8)' if "readings" in name else 'field("a")'
    (spec := folder / "law.hsi").write_text(SPEC.format(points=POINTS, x0=x0, steps=steps))
    compiler.write(compiler.generate(spec, folder / "generated")[0], folder / "generated", spec)
    program = loading.program_in(folder / "generated")
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        commands.train(program, ["--run", str(folder / "run"), "--device", "cpu"])
    bridge = program.load(folder / "run", device="cpu")
    new = new[np.isfinite(new.reshape(INPUTS, -1)).any(1)]  # Training leaves a wholly missing case out too.
    if "readings" in name:
        new[random.random(new.shape).argsort(1) >= 8] = np.nan
    inputs = [new, *(fault(random, new[:100]) for fault in FAULTS.values())]
    return [len(verdicts_on(bridge, read_inputs(x, bridge.source)).refused) / len(x) for x in inputs]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=10, help="training sets for each law")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("laws", nargs="*", default=list(LAWS))
    options = parser.parse_args()
    print(f"{'':28}{'in 1,000':>10}", *(f"{fault:>10}" for fault in FAULTS))
    for name in options.laws:
        shares = []
        for seed in range(options.sets):
            with tempfile.TemporaryDirectory() as folder:
                shares.append(refused_shares(name, seed, options.steps, Path(folder)))
        own, *faulty = np.mean(shares, 0)
        print(f"{name:28}{1000 * own:10.1f}", *(f"{share:10.0%}" for share in faulty), flush=True)


if __name__ == "__main__":
    main()
