"""Conditioning's figures, through the compiler and the trainer, as Markdown tables.

python benchmarks/conditioning.py rare
python benchmarks/conditioning.py filters
python benchmarks/conditioning.py recovery
python benchmarks/conditioning.py wells --minutes 1
python benchmarks/conditioning.py weights --steps 1500
python benchmarks/conditioning.py examples --steps 2000
python benchmarks/conditioning.py shapes --steps 300
python benchmarks/conditioning.py mixture --steps 4000
"""

import argparse
import contextlib
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import particle_filter
import torch
from harness import SPECS, compiled, hardware
from rare_problems import PROBLEMS, linear_chain, read_linear

from hsidsl.runtime.devices import choose_device, fast_cpu
from hsidsl.runtime.evaluation.processes import measure
from hsidsl.runtime.inference.paths import TrainedCondition
from hsidsl.runtime.processes.frozen import denoising_process
from hsidsl.runtime.processes.importance import Quality
from hsidsl.runtime.processes.pilot import Pilot
from hsidsl.runtime.programs import commands
from hsidsl.runtime.report import Table
from hsidsl.runtime.training import Training

WELLS = {
    "double well": ("double_well", []),
    "double well, 2D": ("double_well_2d", []),
    "tilted": ("double_well", ["V(x) = 3*(x^2 - 1)^2 - 1.5*x", "process.T = 2"]),
    "state-dependent σ": ("double_well", ["process.dX = -∇V(X)*dt + (1 + 0.3*sin(2*X))*dB"]),
    "triple well": ("double_well", ["V(x) = 12*x^2*(x^2 - 1)^2"]),
}
# The slides' MV and Dist.
WEIGHTS = {
    "learned": (None, None),
    "window": (None, None),
    "first": (0.21, 0.33),
    "optimal": (0.31, 0.30),
    "average": (0.34, 0.30),
    "reparametrisation": (0.55, 0.52),
    "last": (0.59, 1.1),
}


def trained(
    spec: str, settings: Sequence[str], options: argparse.Namespace
) -> tuple[TrainedCondition, float]:
    """The default condition of an example or of a spec's text, and the CPU seconds that training took."""
    budget = f"training.steps = {options.steps}" if options.steps else f"training.minutes = {options.minutes}"
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        if not spec.isidentifier():
            Path(scratch, "problem.hsi").write_text(spec, encoding="utf-8")
        path = SPECS / f"{spec}.hsi" if spec.isidentifier() else Path(scratch, "problem.hsi")
        program = compiled(path, Path(scratch, "program"), [*settings, budget])
        run, started = Path(scratch, "run"), time.process_time()
        commands.train(program, ["--run", str(run), "--condition", program.names[0]])
        return program.load(run), time.process_time() - started


def rare(options: argparse.Namespace) -> Table:
    """Forty samples of 200 paths test the error bars, and together give the other figures."""
    rows = []
    for name in options.problems or PROBLEMS:
        problem = PROBLEMS[name]
        (exact, share), (model, seconds) = problem.exact(), trained(problem.spec, [], options)
        samples = [model.sample(draws=200, seed=seed, **problem.query) for seed in range(40)]
        log_weights = torch.cat([sample.log_weights for sample in samples])
        quality, shares = Quality.of(log_weights), [None] * 3
        if problem.feature:
            has = torch.cat(
                [torch.from_numpy(problem.feature(each.paths.numpy())) for each in samples]
            ).double()
            shares = [100 * float(each) for each in (share, log_weights.softmax(0) @ has, has.mean())]
        covered = sum(
            bool(abs(each.log_density - exact) <= 2 * each.standard_error + 1e-4) for each in samples
        )
        errors = 100 * math.expm1(quality.log_density - exact), 100 * quality.density_error
        rows.append([name, seconds, exact, *errors, quality.ess, covered, *shares])
        print(*rows[-1], file=sys.stderr)
    header = [
        "problem",
        "CPU s",
        "exact log",
        "error, %",
        "± %",
        "ESS",
        "covered",
        "share, %",
        "weighted",
        "drawn",
    ]
    return Table(
        header, rows, "8,000 paths. Covered counts the samples of 200, out of 40, within two standard errors."
    )


def filters(options: argparse.Namespace) -> Table:
    """Variances are measured over repeated estimates, and fall as 1/time."""
    problem = PROBLEMS["Müller–Brown"]
    exact = problem.exact()[0]
    tuning = particle_filter.tuned(exact)
    theirs, their_seconds = particle_filter.repeated(tuning, 10_000, 60)
    model, training = trained(problem.spec, [], options)
    started = time.process_time()
    model.sample(draws=1)
    training, started = training + time.process_time() - started, time.process_time()
    ours = [model.sample(draws=2048, seed=seed).log_density for seed in range(40)]
    our_seconds = (time.process_time() - started) / len(ours)
    ess = model.sample(draws=8000).quality.ess
    costs = statistics.variance(theirs) * their_seconds, statistics.variance(ours) * our_seconds
    total = training + 30
    rows = [
        [
            name,
            seconds,
            statistics.mean(found) - exact,
            statistics.variance(found),
            cost,
            cost / (total - spent),
        ]
        for name, found, seconds, cost, spent in [
            ("particle filter", theirs, their_seconds, costs[0], 0),
            ("hsidsl", ours, our_seconds, costs[1], training),
        ]
    ]
    rows.append(["ratio", None, None, None, costs[1] / costs[0], rows[1][-1] / rows[0][-1]])
    header = [
        "",
        "CPU s an estimate",
        "mean error",
        "variance",
        "variance in 1 s",
        f"in {total:.0f} s with training",
    ]
    return Table(
        header,
        rows,
        f"Of the log density. Training took {training:.0f} s, for an ESS of {ess:.2f}. The filter: {tuning}.",
    )


def recovery(options: argparse.Namespace) -> Table:
    """The likelihood of an Ornstein–Uhlenbeck process's rate, from six readings of one path."""
    model, _ = trained("unknown_rate", ["process.steps = 120"], options)
    places, rows = [20 * i + 19 for i in range(6)], []
    for rate in (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3):
        sample = model.sample(parameters={"a": rate})
        chain = linear_chain([[1 - rate / 40]], [[0.5 / 40**0.5]], [3], 120)
        exact = read_linear(chain, places, model.task.given[0].tolist(), 0.1)[0]
        rows.append([rate, sample.log_density, exact, sample.quality.ess])
    return Table(["a", "log density", "exact", "ESS"], rows)


def figures(model: TrainedCondition, draws: int) -> dict[str, float]:
    y = model.value(None)
    return measure(model, y, model.unchecked(y, draws, seed=0), Pilot(model.chain).states)[0]


def wells(options: argparse.Namespace) -> Table:
    rows = []
    for name, (spec, settings) in WELLS.items():
        model, seconds = trained(spec, settings, options)
        found = figures(model, options.draws)
        error = 100 * abs(found["density"] / found["exact_density"] - 1)
        rows.append([name, seconds, found["mvw2"], found["mvc"], found["ess"], found["exact_density"], error])
    header = ["process", "CPU s", "MVw2", "MVc", "ESS", "exact density", "its error, %"]
    return Table(header, rows, f"{options.draws:,} unweighted paths against the Euler chain's exact bridge.")


def weights(options: argparse.Namespace) -> Table:
    rows = []
    for weight, published in WEIGHTS.items():
        runs = []
        for seed in range(options.seeds):
            settings = [f"crossing.weight = {weight}", f"crossing.method = {options.method}"]
            model, seconds = trained("double_well", [*settings, f"training.seed = {seed}"], options)
            runs.append(figures(model, options.draws) | {"seconds": seconds})
        keys = ("seconds", "mvc", "mvw2", "dist", "ess")
        rows.append([weight, *(statistics.median(run[key] for run in runs) for key in keys), *published])
        print(*rows[-1], file=sys.stderr)
    return Table(
        ["weight", "CPU s", "MVc", "MVw2", "Dist", "ESS", "slides' MV", "slides' Dist"],
        rows,
        f"Double well, method = {options.method}: the median of {options.seeds} seeds at {options.draws:,} "
        "paths. The slides' exact setting is unknown, and so is which MV they report.",
    )


def examples(options: argparse.Namespace) -> Table:
    rows = []
    for spec in ("sphere", "allen_cahn", "shapes"):
        model, seconds = trained(spec, [], options)
        y = model.value(None)
        rows.append([spec, seconds, model.untrained().quality(y).ess, model.quality(y).ess])
    return Table(["spec", "CPU s", "ESS untrained", "ESS"], rows)


def shapes(options: argparse.Namespace) -> Table:
    """By Algorithm 1, so nothing is guided or pinned, and the last step keeps all its noise."""
    settings = ["larger.method = reference", "larger.weight = average", "process.steps = 400"]
    model, seconds = trained("shapes", settings, options)
    y, distances = model.value(None), []
    for each in (model.untrained(), model):
        ends = each.unchecked(y, 512, seed=0).paths[:, -1]
        distances.append(float((ends - y.reshape(-1, 2).cpu()).norm(dim=2).mean()))
    header = ["CPU s", "untrained distance", "trained distance", "ratio", "slides' ratio"]
    return Table(header, [[seconds, *distances, distances[1] / distances[0], 0.085 / 1.396]])


def mixture_errors(training: Training) -> dict[str, list[float]]:
    """4 × 4 images from three Gaussians, given a noisy top-left quarter halfway between two of them.

    The largest error in a component's probability, and in a pixel's mean and deviation over its deviation.
    """
    centres = 0.8 * torch.randn(3, 16, generator=torch.Generator().manual_seed(1)).double()
    spread, noise, quarter = 0.5, 0.1, [0, 1, 4, 5]

    def denoise(noisy: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        variance = spread**2 + sigma[:, None] ** 2
        centre = (-(noisy[:, None] - centres).square().sum(2) / (2 * variance)).softmax(1) @ centres
        return centre + spread**2 / variance * (noisy - centre)

    given = (0.55 * centres[0] + 0.45 * centres[1])[quarter]
    gaps, gain = given - centres[:, quarter], spread**2 / (spread**2 + noise**2)
    chances = (-gaps.square().sum(1) * gain / (2 * spread**2)).softmax(0)
    means, variances = centres.clone(), torch.full_like(centres[0], spread**2)
    means[:, quarter] += gain * gaps
    variances[quarter] *= 1 - gain
    mean = chances @ means
    deviation = (variances + chances @ (means - mean) ** 2).sqrt()

    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(sys.stderr):
        # No spec can name this exact denoiser, so it takes the place of an example's frozen bridge.
        example = compiled(SPECS / "digits_quarter.hsi", Path(run, "program"))
        process = denoising_process(denoise, (16,), torch.eye(16).double(), 40, example.process.step)
        condition = replace(example.conditions["quarter"], observe=lambda x: x[:, quarter], noise=noise)
        program = replace(example, process=process, conditions={"quarter": condition}, training=training)
        commands.train(program, ["--run", run])
        sample = program.load(run).sample(given, draws=10_000)
    ends, errors = sample.paths[:, -1].double(), {}
    for name, power in {"unweighted": 0, "weighted": 1}.items():
        weight = (power * sample.log_weights).softmax(0)
        shares, found = torch.cdist(ends, centres).argmin(1).bincount(weight, 3), weight @ ends
        width = (weight @ (ends - found) ** 2).sqrt()
        misses = (shares - chances, (found - mean) / deviation, width / deviation - 1)
        errors[name] = [float(miss.abs().max()) for miss in misses]
    return errors


def mixture(options: argparse.Namespace) -> Table:
    errors = mixture_errors(Training(options.steps, None if options.steps else options.minutes))
    header = ["paths", "component's probability", "pixel's mean", "pixel's deviation"]
    caption = "Largest errors against the exact posterior; a pixel's are in its standard deviations."
    return Table(header, [[name, *row] for name, row in errors.items()], caption)


def main() -> None:
    tables = {
        table.__name__: table
        for table in (rare, filters, recovery, wells, weights, examples, shapes, mixture)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--steps", type=int, help="optimiser steps for each training, in place of --minutes")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--draws", type=int, default=100_000)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, metavar="NAME", help="for `rare`")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", choices=("guided", "reference"), default="guided")
    options = parser.parse_args()
    with fast_cpu():
        print(tables[options.table](options).markdown())
    print(f"\ntorch {torch.__version__}, {hardware(choose_device())}")


if __name__ == "__main__":
    main()
