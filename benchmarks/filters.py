"""Rollouts given readings: Lorenz-96 beside a Kalman filter with the true model, and 2D turbulence.

python benchmarks/filters.py [lorenz] [turbulence] [--minutes 2] [--seeds 3]
"""

from argparse import Namespace
from dataclasses import replace

import numpy as np
from exact_answers import trained
from harness import Experiment, main, parser_of
from reading_peers import timed
from reading_problems import points
from rollout_problems import lorenz_96, lorenz_96_step, spec_for

from hsidsl.runtime.problems import generate
from hsidsl.runtime.report import Table

MEMBERS = 40
HEADER = ["readings", "error", "spread over skill", "90% coverage", "CPU seconds"]


def scored(label: str, members: np.ndarray, truth: np.ndarray, seconds: float | None = None) -> list:
    """Of (member, step, …). The error is the root mean square of each step, averaged."""
    squares = ((members.mean(0) - truth) ** 2).reshape(len(truth), -1).mean(1)
    ranks, spread = (members < truth).sum(0), np.sqrt(members.var(0, ddof=1).mean() / squares.mean())
    covered = 100 * ((ranks >= 2) & (ranks <= MEMBERS - 2)).mean()
    row = [label, float(np.sqrt(squares).mean()), float(spread), float(covered), seconds]
    print(row, flush=True)
    return row


def filtered(
    label: str, bridge, start: np.ndarray, truth: np.ndarray, read: np.ndarray, noise: float, first: int
) -> list:
    bridge.questions = replace(bridge.questions, conditions={"stations": points(slice(None), noise)})
    given = {"stations": read.reshape(1, len(read), -1)}
    found, seconds = timed(lambda: bridge.sample(start[None], MEMBERS, rollout=len(read), given=given))
    return scored(label, found.samples[0, :, first:], truth[first:], seconds)


def etkf(start: np.ndarray, read: np.ndarray, inflation: float = 1.01) -> np.ndarray:
    """The ensemble transform Kalman filter with the true model, for readings with noise 1."""
    members, steps = start + 0.1 * np.random.default_rng(0).standard_normal((MEMBERS, len(start))), []
    for values in read:
        members, taken = lorenz_96_step(members), ~np.isnan(values)
        mean = members.mean(0)
        anomalies = inflation * (members - mean)
        sizes, axes = np.linalg.eigh(
            anomalies[:, taken] @ anomalies[:, taken].T + (MEMBERS - 1) * np.eye(MEMBERS)
        )
        weights = axes / sizes @ axes.T @ anomalies[:, taken] @ (values - mean)[taken]
        members = mean + (weights + axes * np.sqrt((MEMBERS - 1) / sizes) @ axes.T) @ anomalies
        steps.append(members)
    return np.stack(steps, 1)


def lorenz(options: Namespace) -> Table:
    (folder := options.runs / "lorenz").mkdir(exist_ok=True)
    u, rows = lorenz_96(100, 200, 0), []
    bridge = trained(folder, spec_for(u, f"minutes = {options.minutes}"), u=u)()
    for seed, truth in enumerate(lorenz_96(options.seeds, 601, 1)):
        read = truth[1:] + np.random.default_rng(seed).standard_normal(truth[1:].shape)
        rows.append(filtered(f"all, run {seed}", bridge, truth[0], truth[1:], read, 1.0, 200))
        rows.append(scored("  true model's ETKF", etkf(truth[0], read)[:, 200:], truth[201:]))
    rows.append(filtered("all, from a wrong start", bridge, u[0, 0], truth[1:], read, 1.0, 200))
    read[:, ::2], read[::2] = np.nan, np.nan
    rows.append(filtered("every other variable and step", bridge, truth[0], truth[1:], read, 1.0, 200))
    rows.append(scored("  true model's ETKF", etkf(truth[0], read, 1.02)[:, 200:], truth[201:]))
    return Table(HEADER, rows, "Lorenz-96, whose own spread is 3.6, over steps 200 to 600, with noise 1.")


def turbulence(options: Namespace) -> Table:
    bridge = Experiment("kolmogorov", "forward", [f"training.minutes = {options.minutes}"], options).load()
    flows, random, rows = generate("kolmogorov", 2, seed=1)["vorticity"], np.random.default_rng(0), []
    truth, noise = flows[0, 1:], 0.1 * flows.std()
    for count in (50, 100, 200):
        taken = random.permutation(truth[0].size).reshape(truth.shape[1:]) < count
        read = np.where(taken, truth + noise * random.standard_normal(truth.shape), np.nan)
        rows.append(filtered(f"{count} stations", bridge, flows[1, 0], truth, read, noise, 30))
    rows = [[label, 100 * error / float(flows.std()), *rest] for label, error, *rest in rows]
    caption = "Kolmogorov flow at 32², from another flow's frame, over steps 30 to 63."
    return Table(HEADER, rows, f"{caption} Errors are in % of the field's spread, and the noise is 10%.")


if __name__ == "__main__":
    parser, parts = parser_of(__doc__), {part.__name__: part for part in (lorenz, turbulence)}
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--minutes", type=float, default=2, help="of each training (default: %(default)s)")
    parser.add_argument("--seeds", type=int, default=3, help="runs of Lorenz-96 (default: %(default)s)")
    if unknown := set(parser.parse_args().parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    main(parser, lambda options: [parts[name](options) for name in options.parts or parts])
