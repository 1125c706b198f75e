"""A particle filter for the Müller–Brown bridge's density, in plain NumPy, and its tuning.

Particles follow the Euler chain. Every few steps they are resampled by the growth of a look-ahead potential,
which rewards energy early on and nearness to the end later. The last step's density is taken exactly.
"""

import itertools
import math
import time
from typing import NamedTuple

import numpy as np
from rare_problems import MULLER_BROWN, MULLER_BROWN_CHAIN, MULLER_BROWN_ENDS

SIGMA, DURATION, STEPS = MULLER_BROWN_CHAIN
# The wells and saddles in order, as one who knows the landscape would give them.
WAY = np.array(
    [[-0.558, 1.442], [-0.95, 0.95], [-0.822, 0.624], [-0.05, 0.467], [0.212, 0.293], [0.623, 0.028]]
)


class Tuning(NamedTuple):
    along_the_way: bool  # whether progress is measured along WAY, and not as the crow flies
    strength: float  # nats for all the progress
    power: float  # of t/T, by which the reward grows
    lift: float  # the share of the Boltzmann factor that is undone
    every: int  # steps between resamplings


def energy_and_force(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    energy, along_x, along_y = np.zeros((3, len(x)))
    for height, a, b, c, u, v in MULLER_BROWN:
        p, q = x - u, y - v
        term = height / 100 * np.exp(a * p * p + b * p * q + c * q * q)
        energy += term
        along_x -= term * (2 * a * p + b * q)
        along_y -= term * (b * p + 2 * c * q)
    return energy, along_x, along_y


def progress(x: np.ndarray, y: np.ndarray, along_the_way: bool) -> np.ndarray:
    if not along_the_way:
        return -np.hypot(x - WAY[-1, 0], y - WAY[-1, 1]) / math.dist(WAY[0], WAY[-1])
    lengths = np.r_[0, np.hypot(*np.diff(WAY, axis=0).T).cumsum()]
    near = np.exp(-((x - WAY[:, :1]) ** 2 + (y - WAY[:, 1:]) ** 2) / 0.15) + 1e-300
    return lengths @ near / near.sum(0) / lengths[-1]


def log_density(tuning: Tuning, particles: int, seed: int) -> float:
    random, dt = np.random.default_rng(seed), DURATION / STEPS
    x, y = (np.full(particles, start) for start in MULLER_BROWN_ENDS[0])
    earlier, total = np.zeros(particles), 0.0
    for k in range(STEPS):
        energy, along_x, along_y = energy_and_force(x, y)
        x_mean, y_mean = x + along_x * dt, y + along_y * dt
        if k == STEPS - 1:
            break
        if k and k % tuning.every == 0:
            share = k / STEPS
            reward = tuning.strength * share**tuning.power * progress(x, y, tuning.along_the_way)
            reward += tuning.lift * min(5 * share, 1, 3 * (1 - share)) * 2 * energy.clip(max=-0.3) / SIGMA**2
            weights = np.exp(reward - earlier - (top := (reward - earlier).max()))
            total += top + math.log(weights.mean())
            marks = (np.arange(particles) + random.random()) * (weights.sum() / particles)
            kept = weights.cumsum().searchsorted(marks).clip(max=particles - 1)
            x_mean, y_mean, earlier = x_mean[kept], y_mean[kept], reward[kept]
        x, y = (mean + SIGMA * math.sqrt(dt) * random.standard_normal(particles) for mean in (x_mean, y_mean))
    gaps = (x_mean - MULLER_BROWN_ENDS[1][0]) ** 2 + (y_mean - MULLER_BROWN_ENDS[1][1]) ** 2
    last = -gaps / (2 * SIGMA**2 * dt) - math.log(2 * math.pi * SIGMA**2 * dt) - earlier
    return total + float(np.logaddexp.reduce(last)) - math.log(particles)


def repeated(tuning: Tuning, particles: int, repeats: int, first: int = 0) -> tuple[np.ndarray, float]:
    """The estimates, and the CPU seconds of each."""
    started = time.process_time()
    found = np.array([log_density(tuning, particles, first + seed) for seed in range(repeats)])
    return found, (time.process_time() - started) / repeats


def tuned(exact: float) -> Tuning:
    """By successive halving, on the squared error against the exact answer, which no user would have."""
    grid = itertools.product((False, True), (15, 25, 40, 60), (0.25, 0.5, 1), (0.5, 0.8, 1), (3, 10))
    left = [Tuning(*each) for each in grid]
    for stage, (particles, repeats, kept) in enumerate([(1000, 2, 16), (2000, 6, 4), (4000, 16, 1)]):
        runs = {each: repeated(each, particles, repeats, 1000 * (stage + 1)) for each in left}
        left = sorted(left, key=lambda each: np.mean((runs[each][0] - exact) ** 2) * runs[each][1])[:kept]
    return left[0]
