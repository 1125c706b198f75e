"""Simulating a process's paths, against torchsde. Needs the `benchmarks` extra.

python benchmarks/paths.py

Both run Euler–Maruyama in float64 on the same generated drift, and keep every step.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import torchsde
from harness import SPECS, compiled, main, parser_of
from torch import Tensor

from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.report import Table

PROCESSES = ("double_well", "double_well_2d")  # each has unit noise


class Equation:
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, chain: Any) -> None:
        self.chain = chain

    def f(self, t: Tensor, x: Tensor) -> Tensor:
        return self.chain.process.drift(t, x.view(len(x), *self.chain.shape)).view(x.shape)

    def g(self, t: Tensor, x: Tensor) -> Tensor:
        return torch.ones_like(x)


def ours(chain: Any, paths: int, seed: int) -> Tensor:
    return chain.simulate(chain.noises(Draws([(seed,)], paths, chain.device)))


def theirs(chain: Any, paths: int, seed: int) -> Tensor:
    """sdeint's own Brownian motion is built for adaptive steps. Told the step, it is faster."""
    start = chain.start.repeat(paths, 1)
    motion = torchsde.BrownianInterval(
        0.0, chain.process.horizon, start.shape, start.dtype, start.device, entropy=seed, dt=chain.dt
    )
    return torchsde.sdeint(Equation(chain), start, chain.times, motion, method="euler", dt=chain.dt)


def timed(simulate: Callable[..., Tensor], chain: Any, paths: int, repeats: int) -> tuple[float, float]:
    """Median milliseconds, and the spread of the ends, to show that both simulate one law."""
    times, ends = [], []
    for seed in range(repeats):
        started = time.perf_counter()
        ends.append(simulate(chain, paths, seed)[-1, :, 0].to("cpu", copy=True))
        times.append(1000 * (time.perf_counter() - started))
    return median(times), float(torch.cat(ends).std())


@torch.no_grad()
def compare(options: Namespace) -> list[Table]:
    rows = []
    for name in PROCESSES:
        program = compiled(SPECS / f"{name}.hsi", options.runs / name, options.set)
        chain = program.process.chain(options.device)
        for paths in options.paths:
            mine, peer = (timed(simulate, chain, paths, options.repeats) for simulate in (ours, theirs))
            rows.append([name, paths, mine[0], peer[0], peer[0] / mine[0], mine[1], peer[1]])
    header = ["process", "paths", "ms", "torchsde's ms", "ratio", "std of X(T)", "torchsde's"]
    return [Table(header, rows, f"{chain.steps} steps, median of {options.repeats}.")]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--paths", type=int, nargs="+", default=[512, 10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=5, help="default: %(default)s")
    main(parser, compare)
