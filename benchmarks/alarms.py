"""How often the report warns: of exact draws, which it should not, and of draws with a known flaw.

python benchmarks/alarms.py --reports 160

Nothing is trained. The draws come from formulas, and go through the report's own tests.
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from harness import main, parser_of
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from hsidsl.runtime.domains import NO_SPACE, Axis, Grid
from hsidsl.runtime.evaluation.cautions import Levels, of_ensembles, of_law
from hsidsl.runtime.evaluation.coordinates import Coordinates
from hsidsl.runtime.evaluation.joint import JointTest, joint_test
from hsidsl.runtime.evaluation.scores import Channel, calibration, ensemble_sums
from hsidsl.runtime.evaluation.summaries import summary_sums, summary_tests
from hsidsl.runtime.evaluation.two_sample import two_sample_test
from hsidsl.runtime.report import Table

Random = np.random.Generator
DRAWS, POINTS, TRAINING = 19, 32, 256
Ensembles = tuple[np.ndarray, np.ndarray, np.ndarray]  # inputs, truths and draws; the training cases first


def noise(random: Random, shape: tuple[int, ...], persistence: float = 0.0) -> np.ndarray:
    """Of unit variance, with this correlation between neighbouring cases."""
    white = random.standard_normal(shape)
    white[1:] *= (1 - persistence**2) ** 0.5
    return lfilter([1], [1, -persistence], white, axis=0)


def vectors(
    random: Random, cases: int = 256, size: int = 5, persistence: float = 0.0, flaw: str = ""
) -> Ensembles:
    """θ = |y| + noise, in which the first two entries have a correlation of 0.6."""
    count = TRAINING + cases
    y = noise(random, (count, 1, size))
    own, drawn = noise(random, (count, 1, size), persistence), noise(random, (count, DRAWS, 1, size))
    for errors in (own, drawn)[: 1 if flaw == "uncorrelated" else 2]:
        errors[..., 1] = 0.6 * errors[..., 0] + 0.8 * errors[..., 1]
    truth, draws = abs(y) + own / 2, abs(y)[:, None] + drawn / 2
    if flaw == "blind":
        draws[..., -1] = abs(noise(random, drawn.shape[:-1])) + drawn[..., -1] / 2
    return y, truth, draws


def fields(
    random: Random, cases: int = 256, persistence: float = 0.0, kind: str = "smooth", flaw: str = ""
) -> Ensembles:
    """u = a + smooth noise; or rain, which is mostly 0; or its sign, on a domain with gaps."""

    def smooth(x: np.ndarray) -> np.ndarray:
        return gaussian_filter1d(x, 2, axis=-2, mode="wrap") / 0.3756

    shape = (TRAINING + cases, POINTS, 1)
    a, drawn = smooth(noise(random, shape)), noise(random, (shape[0], DRAWS, *shape[1:]))
    truth = a + smooth(noise(random, shape, persistence)) / 2
    draws = a[:, None] + (drawn if flaw == "white" else smooth(drawn)) / 2
    if kind == "rain":
        truth, draws = (np.maximum(x - 0.5, 0) ** 1.5 for x in (truth, draws))
    if kind == "two values":
        truth, draws = np.where(random.random(shape) < 0.3, np.nan, np.sign(truth) / 3), np.sign(draws) / 3
    return a, truth, draws


def paired_warnings(ensembles: Ensembles) -> list[str]:
    inputs, truths, draws = (torch.tensor(x, dtype=torch.float32) for x in ensembles)
    grid = NO_SPACE if truths.shape[1] == 1 else Grid((Axis(POINTS, "fourier", "left"),))
    scalar = [grid == NO_SPACE] * truths.shape[-1]
    channels = [Channel(f"u[{n}]", scalar=flag) for n, flag in enumerate(scalar)]
    training = inputs[:TRAINING], truths[:TRAINING]
    joint = JointTest(*(Coordinates(x, scalar) for x in training), *training)
    inputs, truths, draws = inputs[TRAINING:], truths[TRAINING:], draws[TRAINING:]
    metrics = {
        "cases": len(truths),
        "calibration": calibration(ensemble_sums(draws, truths), channels),
        "whole_draws": summary_tests(summary_sums(draws.double(), truths.double(), grid), channels),
        "classifier": joint_test(joint.sums(inputs, draws, truths)),
    }
    return list(of_ensembles("ensemble", metrics, channels, Levels.shared_by([metrics])))


def steps(random: Random, jumps: int = 3) -> np.ndarray:
    places, levels = random.uniform(0.05, 0.95, (256, 1, jumps)), random.standard_normal((256, jumps + 1))
    return np.take_along_axis(levels, (np.linspace(0, 1, 64)[:, None] > places).sum(-1), 1)


def laws(random: Random, flaw: str = "") -> Ensembles:
    """Training fields, test fields and draws: step functions, or a time series of smooth fields."""
    if flaw == "series":
        white = (noise(random, (256, 64), persistence) for persistence in (0.9, 0.9, 0))
        training, test, draws = (3 * gaussian_filter1d(x, 3) for x in white)
        return training, test, draws
    training, test, draws = steps(random), steps(random), steps(random, 2 if flaw == "jump" else 3)
    if flaw == "mode":
        bump = 3 * np.sin(np.linspace(0, np.pi, 64))
        training, test = (x + bump * (random.random((256, 1)) < 0.2) for x in (training, test))
    if flaw == "jitter":
        draws += 0.001 * noise(random, draws.shape)
    return training, test, gaussian_filter1d(draws, 1) if flaw == "blur" else draws


def law_warnings(sets: Ensembles) -> list[str]:
    training, test, draws = (torch.tensor(x, dtype=torch.float32)[..., None] for x in sets)
    grid = Grid((Axis(test.shape[1]),))
    drawn, seen = ({"classifier": two_sample_test(x, test, grid, [False])} for x in (draws, training))
    return list(of_law("ensemble", drawn, seen, Levels.shared_by([drawn])))


Problems = dict[str, Callable[[Random], Ensembles]]
EXACT: Problems = {
    "5 parameters": vectors,
    "30 parameters, 64 cases": partial(vectors, size=30, cases=64),
    "a field": fields,
    "a field, 17 cases": partial(fields, cases=17),
    "a field, 4 cases": partial(fields, cases=4),
    "rain, mostly 0": partial(fields, kind="rain"),
    "two values, with gaps": partial(fields, kind="two values"),
    "a series, errors correlated by 0.9": partial(fields, persistence=0.9),
    "a series of 17 cases, by 0.5": partial(fields, cases=17, persistence=0.5),
}
FLAWED: Problems = {
    "a correlation of 0.6 lost, of 5 parameters": partial(vectors, flaw="uncorrelated"),
    "the input ignored by one of 5 parameters": partial(vectors, flaw="blind"),
    "white errors for smooth ones, 17 cases": partial(fields, cases=17, flaw="white"),
}
EXACT_LAWS: Problems = {
    "law of steps": laws,
    "law of steps, with noise of 0.1%": partial(laws, flaw="jitter"),
    "law of a series, correlated by 0.9": partial(laws, flaw="series"),
}
FLAWED_LAWS: Problems = {
    "law of steps, blurred by one cell": partial(laws, flaw="blur"),
    "law of steps, one of three jumps lost": partial(laws, flaw="jump"),
    "law of steps, a mode of 20% lost": partial(laws, flaw="mode"),
}


def measure(options: Namespace) -> list[Table]:
    rows = []
    for verdict, problems, warnings, reports in (
        ("right", EXACT, paired_warnings, options.reports),
        ("right", EXACT_LAWS, law_warnings, options.reports // 4),
        ("wrong", FLAWED, paired_warnings, options.reports // 10),
        ("wrong", FLAWED_LAWS, law_warnings, options.reports // 10),
    ):
        for name, make in problems.items():
            random = np.random.default_rng(len(rows))
            warned = sum(bool(warnings(make(random))) for _ in range(reports))
            rows.append([name, verdict, f"{warned} of {reports}"])
    return [
        Table(["problem", "draws", "reports that warn"], rows, f"256 cases unless stated, {DRAWS} draws.")
    ]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument(
        "--reports", type=int, default=160, help="on each exact problem (default: %(default)s)"
    )
    main(parser, measure)
