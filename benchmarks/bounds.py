"""Fields that are bounded, heavy-tailed or angles, on problems whose posteriors are known exactly.

python benchmarks/bounds.py [PROBLEM ...] [--steps N] [--grid N [N]] [--plain]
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


def pointwise(law, folder, steps, shape, keys, size=1):
    """u = law(a, z) at each point, with z a smooth field too. Returns a prediction, the truth and scores."""
    a, z = (size * gaussian_fields(seed, CASES + TESTED, shape) for seed in (0, 1))
    u = law(a, z)
    found = model(folder, shape, steps, keys, a[:CASES], u[:CASES]).sample(a[CASES:], draws=DRAWS)
    best = expectation(lambda z: law(a, size * z))[CASES:]
    variance = expectation(lambda z: law(a, size * z) ** 2)[CASES:] - best**2
    return found, u[CASES:], best, scores(found, u[CASES:], best, variance)


def scores(found, truth, best, variance):
    """The mean's error is the expected one, given the inputs: a few huge truths would make it erratic."""
    calm = abs(best).reshape(len(best), -1).max(1).argsort()[: len(best) // 4]
    truth = truth.astype(found.samples.dtype)
    return {
        "mean's error over the best": float(np.sqrt(1 + rms(found.mean - best) ** 2 / variance.mean())),
        "coverage": coverage(found.samples, truth),
        "coverage in the calmest quarter": coverage(found.samples[calm], truth[calm]),
        "least draw": float(found.samples.min()),
        "greatest draw": float(found.samples.max()),
    }


def rain(folder, steps, shape, keys=""):
    found, truth, _, results = pointwise(
        lambda a, z: (a + 0.6 * z - 0.3).clip(0) ** 1.5, folder, steps, shape, keys
    )
    return results | {"zeros": np.mean(found.samples == 0), "true zeros": np.mean(truth == 0)}


def fraction(folder, steps, shape, keys=""):
    """With mass on both bounds, and little noise."""
    found, truth, _, results = pointwise(
        lambda a, z: (0.4 + 0.7 * (a + 0.1 * z)).clip(0, 1), folder, steps, shape, keys
    )
    return results | {"ones": np.mean(found.samples == 1), "true ones": np.mean(truth == 1)}


def exponential(folder, steps, shape, keys="", noise=0.05):
    found, _, best, results = pointwise(
        lambda a, z: np.exp(2.5 * (a + noise * z)), folder, steps, shape, keys
    )
    return results | {"median of mean / exact": float(np.median(found.mean / best))}


def noisy_exponential(folder, steps, shape, keys=""):
    """The mean is 1.65 times the median."""
    return exponential(folder, steps, shape, keys, noise=0.4)


def decades(folder, steps, shape, keys=""):
    """Signed fields whose sizes span six decades, with noise in proportion."""
    size = np.exp(2.2 * np.random.default_rng(2).standard_normal((CASES + TESTED, *[1] * len(shape))))
    found, _, _, results = pointwise(
        lambda a, z: a + np.roll(a, 3, 1) + 0.1 * z, folder, steps, shape, keys, size
    )
    ratios = np.sqrt((found.std**2).reshape(TESTED, -1).mean(1)) / (0.1 * size[CASES:].ravel())
    return results | {"spread over the exact one, at the 90th percentile": float(np.quantile(ratios, 0.9))}


def wind(folder, steps, shape, keys=""):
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


def parameter(folder, steps, shape=None, keys=""):
    """One number, uniform on [0, 1] and read with noise 0.15. It has no grid."""
    random = np.random.default_rng(0)
    u = random.random(2 * CASES + 1000)
    a = u + 0.15 * random.standard_normal(len(u))
    keys, seen = ", axes = [sample]" + keys, a[2 * CASES :]
    found = model(folder, (), steps, keys, a[: 2 * CASES], u[: 2 * CASES]).sample(seen, draws=DRAWS)
    return scores(found, u[2 * CASES :], *truncnorm.stats(-seen / 0.15, (1 - seen) / 0.15, seen, 0.15))


PROBLEMS = {p.__name__: p for p in (rain, fraction, exponential, noisy_exponential, decades, wind, parameter)}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    parser.add_argument("--steps", type=int, default=600, help="default: %(default)s")
    parser.add_argument("--grid", type=int, nargs="+", default=[32], help="a torus; default: 32")
    parser.add_argument("--plain", action="store_true", help="switch bounds, warps and angles off")
    options = parser.parse_args()
    for name in options.problems or PROBLEMS:
        with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
            results = PROBLEMS[name](
                Path(scratch), options.steps, tuple(options.grid), keys=PLAIN * options.plain
            )
        print(f"{name}: {', '.join(f'{key} {value:.3g}' for key, value in results.items())}")
