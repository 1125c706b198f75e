"""Inputs beyond the training data: is the spread as large as the error, or is the case refused?

python benchmarks/unfamiliar.py [--runs FOLDER] [problem …]
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from exact_answers import trained
from harness import main, parser_of

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.report import Table

Random = np.random.Generator
Pairs = tuple[Any, np.ndarray]  # inputs, and their true answers

POINTS, CASES, ASKED = 32, 400, 40
X, K = np.arange(POINTS) / POINTS, np.arange(POINTS // 2 + 1)
LINE = f"space {{ D = torus({POINTS}) }}\n"


class Problem(NamedTuple):
    spec: str
    arrays: dict[str, np.ndarray]
    questions: dict[str, Pairs]


def filtered(x: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(x) * gains)


def gaussian(random: Random, count: int, gains: np.ndarray) -> np.ndarray:
    unit = np.sqrt(np.mean(np.r_[gains, gains[1:-1]] ** 2))
    return filtered(random.standard_normal((count, POINTS)), gains / unit)


def swept(answer: Callable, random: Random, asked: list[float]) -> Problem:
    known = random.uniform(1, 2.5, CASES)
    values = {"familiar": random.uniform(1, 2.5, ASKED)} | {f"at {k}": np.full(ASKED, k) for k in asked}
    return Problem(
        LINE + 'coupling { x0 = field("a", axes = [sample]), x1 = field("u") }',
        {"a": known, "u": answer(known[:, None])},
        {name: (k, answer(k[:, None])) for name, k in values.items()},
    )


def resonance(random: Random) -> Problem:
    """A forced string, whose first resonance is at π."""
    return swept(lambda k: np.sin(np.pi * X) / (np.pi**2 - k**2), random, [0.3, 0.8, 2.6, 2.75, 3.05])


def front(random: Random) -> Problem:
    """The parameter moves a bump."""
    return swept(lambda k: np.exp(2 * np.cos(2 * np.pi * X - 2 * k)), random, [0.5, 0.9, 2.55, 2.7, 3, 3.5])


def correlated(random: Random) -> Problem:
    """Two parameters that training moves together."""

    def pairs(count: int, apart: float) -> Pairs:
        p = random.uniform(1 + apart, 2 - apart, count)
        p, q = p - apart, p + apart + 0.02 * random.standard_normal(count)
        return {"p": p, "q": q}, np.sin(2 * np.pi * X + 2 * p[:, None]) * q[:, None] ** 2

    inputs, u = pairs(CASES, 0)
    return Problem(
        LINE
        + 'coupling { x0 = [field("p", axes = [sample]), field("q", axes = [sample])], x1 = field("u") }',
        inputs | {"u": u},
        {"familiar": pairs(ASKED, 0)} | {f"{2 * gap} apart": pairs(ASKED, gap) for gap in (0.05, 0.15, 0.4)},
    )


def vectors(random: Random) -> Problem:
    def pairs(count: int, first: float | None = None) -> Pairs:
        a = random.uniform(-1, 1, (count, 3))
        a[:, 0] = a[:, 0] if first is None else first
        p, q, r = a.T
        u = np.column_stack([np.exp(p) * q + r, np.sin(2 * p) + q * r])
        return a, u + 0.02 * random.standard_normal(u.shape)

    return Problem(
        'coupling { x0 = field("a"), x1 = field("u") }',
        dict(zip("au", pairs(5 * CASES), strict=True)),
        {"familiar": pairs(ASKED)} | {f"one at {p}": pairs(ASKED, p) for p in (-2, -1.3, 1.1, 1.5, 2.5)},
    )


def fields(answer: Callable, random: Random) -> Problem:
    gains = (K < 7) / (1 + K)
    a, new = (gaussian(random, count, gains) for count in (CASES, ASKED))
    inputs = {"familiar": new, "× 1.5": 1.5 * new, "× 2.5": 2.5 * new, "+ 2": new + 2, "+ 4": new + 4}
    inputs |= {f"a new wave of {size}": new + size * np.sin(18 * np.pi * X) for size in (0.01, 0.3)}
    return Problem(
        LINE + 'coupling { x0 = field("a"), x1 = field("u") }',
        {"a": a, "u": answer(a)},
        {name: (x, answer(x)) for name, x in inputs.items()},
    )


def diffusion(random: Random) -> Problem:
    return fields(lambda a: filtered(a, np.exp(-(K**2) / 20 + 1j * K)), random)


def reaction(random: Random) -> Problem:
    return fields(lambda a: filtered(np.sin(a) + a**2 / 4, np.exp(-(K**2) / 20)), random)


def sensors(law: Callable[[int], np.ndarray], points: list[int] | int, random: Random) -> Problem:
    """So many random points, or these."""
    truth, noise = law(ASKED), random.standard_normal((ASKED, POINTS))
    if isinstance(points, int):
        where, read = f"count = {points}", random.random(truth.shape).argsort(1) < points
    else:
        where, read = f"sensors = {[[point / POINTS] for point in points]}", np.isin(range(POINTS), points)
    sizes = {"familiar": 0.0} | {f"noise of {size}": size for size in (0.03, 0.1, 0.3, 1.0)}
    return Problem(
        LINE + f'coupling {{ x0 = observe(field("u"), {where}), x1 = field("u") }}',
        {"u": law(CASES)},
        {name: (np.where(read, truth + s * truth.std() * noise, np.nan), truth) for name, s in sizes.items()},
    )


def six_sensors(random: Random) -> Problem:
    return sensors(lambda n: gaussian(random, n, np.exp(-(K**2) / 2)), [1, 6, 11, 17, 22, 27], random)


def four_sensors(random: Random) -> Problem:
    return sensors(lambda n: gaussian(random, n, 1.0 * (K < 2)), [2, 9, 18, 27], random)


def curved_sensors(random: Random) -> Problem:
    """The fields have two parameters, so the readings lie on a curved surface."""

    def law(count: int) -> np.ndarray:
        height, place = random.uniform(1, 2, (2, count, 1))
        return height * np.exp(np.cos(2 * np.pi * X - 3 * place))

    return sensors(law, [1, 6, 11, 17, 22, 27], random)


def random_sensors(random: Random) -> Problem:
    return sensors(lambda n: gaussian(random, n, np.exp(-(K**2) / 4)), 10, random)


PROBLEMS = {
    problem.__name__: problem
    for problem in (
        *(resonance, front, correlated, vectors, diffusion, reaction),
        *(six_sensors, four_sensors, curved_sensors, random_sensors),
    )
}


class Answer(NamedTuple):
    """The error and the largest draw are in the training targets' standard deviations."""

    refused: float
    error: float | None = None
    spread_over_error: float | None = None
    largest: float | None = None


def prepared(name: str, folder: Path, steps: int) -> tuple[Any, Problem]:
    problem = PROBLEMS[name](np.random.default_rng(0))
    spec = f"{problem.spec}\nnetwork {{ width = 16 }}\ntraining {{ steps = {steps} }}"
    return trained(folder, spec, **problem.arrays)(), problem


def answer(bridge: Any, problem: Problem, question: str) -> Answer:
    (given, truth), known = problem.questions[question], problem.arrays["u"]
    try:
        found = bridge.sample(given)
    except UserError:
        return Answer(1.0)
    error, spread = (np.sqrt(np.nanmean(x**2)) for x in (found.mean - truth, found.std))
    largest = np.nanmax(abs(found.samples - known.mean(0))) / (unit := np.sqrt(known.var(0).mean()))
    return Answer(len(found.refused) / len(truth), *map(float, (error / unit, spread / error, largest)))


def rows(name: str, options: Namespace) -> Iterator[list]:
    (folder := options.runs / name).mkdir(exist_ok=True)
    bridge, problem = prepared(name, folder, options.steps)
    plain = copy(bridge)
    plain.extrapolation = None
    for question in problem.questions:
        yield [
            name,
            question,
            *answer(bridge, problem, question),
            answer(plain, problem, question).spread_over_error,
        ]


def measure(options: Namespace) -> list[Table]:
    found = [row for name in options.problems for row in rows(name, options)]
    columns = [
        "problem",
        "input",
        "refused",
        "error",
        "spread / error",
        "largest draw",
        "spread / error, unwidened",
    ]
    return [Table(columns, found, f"{ASKED} cases a row, after {options.steps} steps.")]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--steps", type=int, default=500, help="default: %(default)s")
    main(parser, measure)
