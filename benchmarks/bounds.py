"""Fields that are bounded, heavy-tailed or angles, on problems whose posteriors are known exactly.

python benchmarks/bounds.py [--steps N] [--plain] [PROBLEM ...]
"""

import sys
from argparse import ArgumentParser
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from exact_answers import trained, waves
from scipy.stats import norm, truncnorm

CASES, TESTED, DRAWS = 2000, 200, 32
PLAIN = ", lower = none, upper = none, transform = none, period = none"


def gaussian_fields(seed, cases, shape):
    """Smooth and periodic, with unit variance. One seed gives the same fields on any grid."""
    orders = 4 if len(shape) == 1 else 2
    k = np.stack(np.meshgrid(*[np.arange(-orders, orders + 1)] * len(shape)), -1)
    variance = ((2.0 + (k**2).sum(-1)) ** -2).sum()
    return waves(np.random.default_rng(seed), cases, shape, orders)() / np.sqrt(variance)


def rms(x):
    return float(np.sqrt(np.mean(np.square(x))))


def expectation(function):
    """E f(z) for a standard normal z."""
    z = np.linspace(-6, 6, 241)
    return sum(weight * function(value) for value, weight in zip(z, norm.pdf(z) * 0.05, strict=True))


def coverage(samples, truth):
    """Of the central 90% of the ranks. A truth that ties with draws takes a random place among them."""
    below, up_to = (samples < truth[:, None]).sum(1), (samples <= truth[:, None]).sum(1)
    rank = (below + np.random.default_rng(0).random(truth.shape) * (up_to - below + 1)) / (
        samples.shape[1] + 1
    )
    return float(np.mean(abs(rank - 0.5) < 0.45))


def model(folder, shape, steps, keys, a, u, target=""):
    space = f"space {{ D = torus({', '.join(map(str, shape))}) }}" if shape else ""
    coupling = f'coupling {{ x0 = field("a"{keys}), x1 = field("u"{target or keys}) }}'
    return trained(folder, f"{space}\n{coupling}\ntraining {{ steps = {steps} }}", a=a, u=u)()


def pointwise(law, folder, steps, shape, keys="", cases=CASES):
    """u = law(a, z) at each point, with z a smooth field too. Returns a prediction, truth and exact mean."""
    a, z = (gaussian_fields(seed, cases + TESTED, shape) for seed in (0, 1))
    u = law(a, z)
    found = model(folder, shape, steps, keys, a[:cases], u[:cases]).sample(a[cases:], draws=DRAWS)
    return found, u[cases:], expectation(lambda z: law(a[cases:], z))


def scores(found, truth, best):
    return {
        "mean's error over the best": rms(found.mean - truth) / rms(best - truth),
        "coverage": coverage(found.samples, truth.astype(found.samples.dtype)),
        "least draw": float(found.samples.min()),
    }


def rain(folder, steps, shape=(32,), keys=""):
    found, truth, best = pointwise(
        lambda a, z: (a + 0.6 * z - 0.3).clip(0) ** 1.5, folder, steps, shape, keys
    )
    return scores(found, truth, best) | {
        "zeros": np.mean(found.samples == 0),
        "true zeros": np.mean(truth == 0),
    }


def fraction(folder, steps, shape=(16, 16), keys=""):
    """With mass on both bounds, and little noise."""
    found, truth, best = pointwise(
        lambda a, z: (0.4 + 0.7 * (a + 0.1 * z)).clip(0, 1), folder, steps, shape, keys
    )
    shares = {"ones": np.mean(found.samples == 1), "true ones": np.mean(truth == 1)}
    return scores(found, truth, best) | shares | {"greatest draw": float(found.samples.max())}


def exponential(folder, steps, shape=(32,), keys="", noise=0.05):
    found, truth, best = pointwise(lambda a, z: np.exp(2.5 * (a + noise * z)), folder, steps, shape, keys)
    calm = best.reshape(len(best), -1).max(1).argsort()[: len(best) // 2]
    return scores(found, truth, best) | {
        "coverage in the calmer half": coverage(found.samples[calm], truth[calm]),
        "median of mean / exact": float(np.median(found.mean / best)),
    }


def noisy_exponential(folder, steps, shape=(32,), keys=""):
    """The mean is 1.65 times the median."""
    return exponential(folder, steps, shape, keys, noise=0.4)


def smoothing(folder, steps, shape=(32,), keys=""):
    """A linear map of signed fields whose amplitudes span decades, with noise in proportion."""
    size = np.exp(1.2 * np.random.default_rng(2).standard_normal((CASES + TESTED, *[1] * len(shape))))
    a, z = (size * gaussian_fields(seed, CASES + TESTED, shape) for seed in (0, 1))
    best = sum(np.roll(a, shift, 1) for shift in range(6)) / 6
    u = best + 0.03 * z
    found = model(folder, shape, steps, keys, a[:CASES], u[:CASES]).sample(a[CASES:], draws=DRAWS)
    size, u, best = size[CASES:], u[CASES:], best[CASES:]
    calm = size.ravel().argsort()[: TESTED // 2]
    return scores(found, u, best) | {
        "the same, case by case": rms((found.mean - u) / size) / rms((best - u) / size),
        "coverage in the calmer half": coverage(found.samples[calm], u[calm]),
    }


def wind(folder, steps, shape=(32,), keys=""):
    """Directions in [0, 360) about north, known to 5°."""
    a, z = (gaussian_fields(seed, CASES + TESTED, shape) for seed in (0, 1))
    u = (50 * a + 5 * z) % 360
    bridge = model(folder, shape, steps, keys, a[:CASES], u[:CASES], keys or ", period = 360")
    found = bridge.sample(a[CASES:], draws=DRAWS)
    return {
        "error in degrees": rms((found.mean - u[CASES:] + 180) % 360 - 180),
        "std": rms(found.std),
        "least draw": float(found.samples.min()),
        "greatest draw": float(found.samples.max()),
    }


def parameter(folder, steps, keys=""):
    """One number, uniform on [0, 1] and read with noise 0.15."""
    random = np.random.default_rng(0)
    u = random.random(2 * CASES + 1000)
    a = u + 0.15 * random.standard_normal(len(u))
    keys, seen = ", axes = [sample]" + keys, a[2 * CASES :]
    found = model(folder, (), steps, keys, a[: 2 * CASES], u[: 2 * CASES]).sample(seen, draws=DRAWS)
    best = truncnorm.mean(-seen / 0.15, (1 - seen) / 0.15, seen, 0.15)
    return scores(found, u[2 * CASES :], best) | {"greatest draw": float(found.samples.max())}


PROBLEMS = {
    p.__name__: p for p in (rain, fraction, exponential, noisy_exponential, smoothing, wind, parameter)
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    parser.add_argument("--steps", type=int, default=600, help="default: %(default)s")
    parser.add_argument("--plain", action="store_true", help="switch bounds, warps and angles off")
    options = parser.parse_args()
    for name in options.problems or PROBLEMS:
        with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
            results = PROBLEMS[name](Path(scratch), options.steps, keys=PLAIN * options.plain)
        print(f"{name}: {', '.join(f'{key} {value:.3g}' for key, value in results.items())}")
