"""Parameters from summaries: our defaults against sbi's NPE and FMPE, which need the `benchmarks` extra.

python benchmarks/vectors.py references.npz

The tasks and the score are those of Lueckmann et al., Benchmarking Simulation-Based Inference (2021). The
file holds that paper's observations as TASK_x (observation, summary), and draws of their exact posteriors as
TASK_reference (observation, draw, parameter). The sbibm package has them.
"""

import contextlib
import json
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from harness import Experiment, main, parser_of
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

from hsidsl.runtime.report import Table

Random = np.random.Generator
Posterior = Callable[[np.ndarray, int], np.ndarray]  # from one observation to so many draws

# The share of a peer's time by which each of its learning rates ends.
RATES = {0.6: 2e-3, 0.85: 5e-4, 1.0: 1e-4}


def two_moons(theta: np.ndarray, random: Random) -> np.ndarray:
    """A thin crescent, moved by θ. The absolute value gives the posterior two of them."""
    count, (first, second) = len(theta), theta.T
    crescent = 0.25 + random.normal(0.1, 0.01, count) * np.exp(1j * np.pi * (random.random(count) - 0.5))
    point = crescent + (1j * (second - first) - abs(first + second)) / np.sqrt(2)
    return np.column_stack([point.real, point.imag])


def gaussian_mixture(theta: np.ndarray, random: Random) -> np.ndarray:
    """θ with noise of deviation 1 or 0.1, by the toss of a coin."""
    return random.normal(theta, np.where(random.random((len(theta), 1)) < 0.5, 1, 0.1))


def slcp(theta: np.ndarray, random: Random) -> np.ndarray:
    """Four Gaussian points with the mean (θ₁, θ₂), deviations θ₃² and θ₄², and correlation tanh θ₅."""
    points, correlation = random.standard_normal((len(theta), 4, 2)), np.tanh(theta[:, 4:])
    points[..., 1] = correlation * points[..., 0] + np.sqrt(1 - correlation**2) * points[..., 1]
    return (theta[:, None, :2] + theta[:, None, 2:4] ** 2 * points).reshape(len(theta), -1)


class Task(NamedTuple):
    simulate: Callable[[np.ndarray, Random], np.ndarray]
    parameters: int
    bound: float  # each parameter is uniform between this and its negative


TASKS = {
    "two_moons": Task(two_moons, 2, 1),
    "gaussian_mixture": Task(gaussian_mixture, 2, 10),
    "slcp": Task(slcp, 5, 3),
}


def ours(name: str, theta: np.ndarray, summaries: np.ndarray, options: Namespace) -> Posterior:
    np.savez(path := options.runs / f"{name}.npz", theta=theta, summaries=summaries)
    settings = [
        f"coupling.data = file({json.dumps(str(path))})",
        "coupling.split = [0.9, 0.1]",  # as sbi splits them
        f"training.minutes = {options.minutes}",
    ]
    bridge = Experiment("vectors", "forward", settings, options).load()
    return lambda observation, draws: bridge.sample(observation, draws=draws).samples[0]


def peer(method: str, name: str, theta: np.ndarray, summaries: np.ndarray, options: Namespace) -> Posterior:
    """It is told the prior, so it rejects draws outside it. It keeps the weights that validate best."""
    from sbi.inference import FMPE, NPE
    from sbi.neural_nets import posterior_nn
    from sbi.utils import BoxUniform

    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "Maximum number of epochs")  # each stage ends so
    corner = torch.full((TASKS[name].parameters,), float(TASKS[name].bound))
    build = FMPE if method == "fmpe" else partial(NPE, density_estimator=posterior_nn("nsf"))
    with contextlib.chdir(options.runs):  # sbi writes its logs where it runs
        trainer = build(BoxUniform(-corner, corner), show_progress_bars=False)
        trainer.append_simulations(torch.tensor(theta).float(), torch.tensor(summaries).float())
        started, train = time.process_time(), partial(trainer.train, stop_after_epochs=10**9)
        train(learning_rate=max(RATES.values()), max_num_epochs=2)
        for share, rate in RATES.items():
            trainer.optimizer.param_groups[0]["lr"] = rate
            deadline = share * 60 * options.minutes
            while (epochs := int(trainer.epoch * deadline / (time.process_time() - started))) > trainer.epoch:
                train(max_num_epochs=epochs, resume_training=True)
    posterior = trainer.build_posterior()
    return lambda observation, draws: posterior.sample(
        (draws,), x=torch.tensor(observation).float(), show_progress_bars=False
    ).numpy()


METHODS = {"hsidsl": ours, "npe": partial(peer, "npe"), "fmpe": partial(peer, "fmpe")}


def classifier_accuracy(reference: np.ndarray, draws: np.ndarray) -> float:
    """0.5 if the two sets cannot be told apart. The paper's network, with three folds for its five."""
    points = (np.concatenate([reference, draws]) - reference.mean(0)) / reference.std(0)
    labels = np.repeat([0, 1], [len(reference), len(draws)])
    network = MLPClassifier([10 * reference.shape[1]] * 2, max_iter=10_000, random_state=1)
    return cross_val_score(network, points, labels, cv=KFold(3, shuffle=True, random_state=1)).mean()


def measure(options: Namespace) -> list[Table]:
    references, rows = np.load(options.references), []
    for method in options.methods:
        accuracies, seconds = [], []
        for name in options.tasks:
            task, random = TASKS[name], np.random.default_rng(0)
            theta = random.uniform(-task.bound, task.bound, (options.simulations, task.parameters))
            started = time.process_time()
            posterior = METHODS[method](name, theta, task.simulate(theta, random), options)
            seconds.append(time.process_time() - started)
            exact = references[f"{name}_reference"][: options.observations, : options.draws]
            pairs = zip(exact, references[f"{name}_x"], strict=False)
            each = [classifier_accuracy(own, posterior(observation, len(own))) for own, observation in pairs]
            print(f"{method}, {name}: {np.round(each, 3)} after {seconds[-1]:.0f} s of CPU time", flush=True)
            accuracies.append(float(np.mean(each)))
        rows.append([method, *accuracies, float(np.mean(seconds))])
    caption = f"Classifier accuracy, where 0.5 is perfect, after {options.simulations:,} simulations."
    return [Table(["method", *options.tasks, "CPU s a task"], rows, caption)]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("references", type=Path, help="a .npz file of observations and exact draws")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--minutes", type=float, default=1, help="of training (default: %(default)s)")
    parser.add_argument("--simulations", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--observations", type=int, default=5, help="to average over (default: %(default)s)")
    parser.add_argument("--draws", type=int, default=2000, help="of each posterior (default: %(default)s)")
    main(parser, measure)
