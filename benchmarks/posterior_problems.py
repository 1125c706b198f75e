"""The problems of posteriors.py. Each trains once, and gives figures about whole draws for new cases."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import exact_answers
import numpy as np
from bounds import coverage, gaussian_fields, rms
from scipy.ndimage import gaussian_filter

Array, Random, Figures = np.ndarray, np.random.Generator, dict[str, float]
Pairs = Callable[[Random, int], tuple[Array, Array]]  # so many inputs and their targets

SIDE = 24
SAMPLERS = {"default": "", "ode": "ε = 0", "sde": "ε = 0.02", "em2": "ε = 0.005, θ'(t) ∝ 1 - t, solver = em2"}


@dataclass(frozen=True)
class Trial:
    folder: Path
    training: str  # the keys of the spec's block
    cases: int  # to test on
    draws: int

    def fit(self, spec: str, **arrays: Array) -> Any:
        return exact_answers.trained(self.folder, f"{spec}\ntraining {{ {self.training} }}", **arrays)()

    def predict(self, space: str, pairs: Pairs, count: int, more: str = "") -> tuple[Any, Array, Array]:
        """Trains on `count` pairs. Returns the prediction for new inputs, those inputs, and their targets."""
        a, u = pairs(np.random.default_rng(0), count)
        bridge = self.fit(f"space {{ D = {space} }}\n{exact_answers.A_TO_U}\n{more}", a=a, u=u)
        a, u = pairs(np.random.default_rng(1), self.cases)
        return bridge.sample(a, draws=self.draws), a, u


def total_variation(fields: Array) -> Array:
    """Of (case, draw, *grid)."""
    grid = tuple(range(2, fields.ndim))
    return sum(abs(np.diff(fields, axis=axis)).sum(grid) for axis in grid)


def whole_draws(mean: Array, samples: Array, truth: Array, size: Array | float = 1.0) -> Figures:
    """Errors are in units of `size`, which may depend on the inputs. Coverage is of the central 90%."""
    both = np.concatenate([truth[:, None].astype(samples.dtype), samples], 1)
    flat, variation, count = both.reshape(*both.shape[:2], -1), total_variation(both), samples.shape[1]
    summaries = {"mean": flat.mean(2), "maximum": flat.max(2), "variation": variation}
    misses = np.sort((samples - truth[:, None]).swapaxes(0, 1) / size, 0)
    apart = np.tensordot(2 * np.arange(count) - count + 1, misses, 1) / (count * (count - 1))
    return {f"coverage of the {name}": coverage(x[:, 1:], x[:, 0]) for name, x in summaries.items()} | {
        "variation over the truth's": variation[:, 1:].mean() / variation[:, 0].mean(),
        "spread over skill": np.sqrt(misses.var(0, ddof=1).mean() * (1 + 1 / count)) / rms(misses.mean(0)),
        "CRPS": abs(misses).mean() - apart.mean(),
        "mean's error": rms((mean - truth) / size),
    }


def _paired(trial: Trial, space: str, pairs: Pairs, count: int, more: str = "") -> Figures:
    found, _, truth = trial.predict(space, pairs, count, more)
    return whole_draws(found.mean, found.samples, truth)


def blurred_steps(random: Random, count: int) -> tuple[Array, Array]:
    x = np.linspace(0, 1, 64)
    edges = np.sort(random.uniform(0.05, 0.95, (3, count, 1)), 0)
    u, *levels = random.standard_normal((4, count, 1))
    for edge, level in zip(edges, levels, strict=True):
        u = np.where(x > edge, level, u)
    weights = np.exp(-0.5 * ((x - x[:, None]) / 0.06) ** 2)
    return random.normal(u @ weights / weights.sum(0), 0.1), u


def steps(trial: Trial) -> Figures:
    """Three jumps at unknown places, seen through a blur and noise."""
    return _paired(trial, "box(64)", blurred_steps, 8000)


def unconditional(trial: Trial, samplers: Iterable[str] = SAMPLERS) -> Figures:
    """The same steps, drawn from nothing by each sampler."""
    spec = 'space { D = box(64) }\ncoupling { x0 = gaussian, x1 = field("u") }'
    spec += "".join(f"\nsampler {name} {{ {keys} }}" for name, keys in SAMPLERS.items())
    u = blurred_steps(np.random.default_rng(0), 8000)[1]
    bridge, figures = trial.fit(spec, u=u), {}
    for name in samplers:
        draws = bridge.sample(draws=trial.cases, sampler=name).samples
        figures[f"{name}: variation over the truth's"] = (
            total_variation(draws).mean() / total_variation(u[None]).mean()
        )
        figures[f"{name}: median slope"] = np.median(abs(np.diff(draws)))  # 0 in the truth
        figures[f"{name}: deviation over the truth's"] = draws.std() / u.std()
    return figures


def _picture(trial: Trial, paint: Callable[..., Array], count: int = 6000) -> Figures:
    """`paint(x, y, uniform, normal)` makes the targets, which are seen through a blur and noise."""

    def pairs(random: Random, count: int) -> tuple[Array, Array]:
        shape, (y, x) = (count, 1, 1), np.mgrid[:SIDE, :SIDE] / (SIDE - 1)
        u = paint(x, y, lambda *ends: random.uniform(*ends, shape), lambda: random.standard_normal(shape))
        return random.normal(gaussian_filter(u, 0.08 * SIDE, axes=(1, 2)), 0.3), u

    return _paired(trial, f"box({SIDE}, {SIDE})", pairs, count)


def _meander(x: Array, uniform: Callable[..., Array]) -> Array:
    return uniform(0.3, 0.7) + uniform(0.05, 0.2) * np.sin(uniform(3, 9) * x + uniform(0, 2 * np.pi))


def fronts(trial: Trial) -> Figures:
    """Two unknown levels on either side of a wavy line."""
    return _picture(
        trial, lambda x, y, uniform, normal: np.where(y > _meander(x, uniform), normal(), normal())
    )


def discs(trial: Trial) -> Figures:
    """Two discs of unknown place, size and height, on an unknown level."""

    def paint(x: Array, y: Array, uniform: Callable[..., Array], normal: Callable[[], Array]) -> Array:
        distances = (np.hypot(x - uniform(0.15, 0.85), y - uniform(0.15, 0.85)) for _ in range(2))
        return 0.3 * normal() + sum(uniform(0.5, 1.5) * (r < uniform(0.1, 0.22)) for r in distances)

    return _picture(trial, paint)


def channels(trial: Trial) -> Figures:
    """A winding channel of unknown width, in a field of two values."""
    return _picture(
        trial, lambda x, y, uniform, _: 1.0 * (abs(y - _meander(x, uniform)) < uniform(0.05, 0.15))
    )


def two_modes(trial: Trial) -> Figures:
    """x1 = ±x0."""
    return exact_answers.two_modes(trial.folder, trial.training)


def widened_modes(trial: Trial) -> Figures:
    """x1 = ±x0 again, with the spread raised by 30%, as it is for a model that has overfitted."""
    a = gaussian_fields(0, 2000 + trial.cases, (12,))
    u = a * np.random.default_rng(0).choice([-1, 1], (len(a), 1))
    bridge = trial.fit(f"space {{ D = torus(12) }}\n{exact_answers.A_TO_U}", a=a[:2000], u=u[:2000])
    bridge.model.inflation.fill_(1.3)
    sizes = np.linalg.norm(bridge.sample(a[2000:]).samples, axis=-1) / np.linalg.norm(a[2000:, None], axis=-1)
    return {"size over the truth's": float(np.median(sizes))}


def _parameters(trial: Trial, name: str) -> tuple[Any, Array, Array]:
    from vectors import TASKS  # which needs the `benchmarks` extra

    task, random = TASKS[name], np.random.default_rng(0)
    u = random.uniform(-task.bound, task.bound, (4000 + trial.cases, task.parameters))
    a = task.simulate(u, random)
    spec = 'coupling { x0 = field("a", axes = [sample, channel]), x1 = field("u", axes = [sample, channel]) }'
    return trial.fit(spec, a=a[:4000], u=u[:4000]).sample(a[4000:], draws=trial.draws), a[4000:], u[4000:]


def moons(trial: Trial) -> Figures:
    """Two parameters, whose posterior is two thin crescents."""
    found, a, u = _parameters(trial, "two_moons")
    first, second = np.moveaxis(found.samples, -1, 0)
    radius = np.hypot(a[:, :1] - 0.25 + abs(first + second) / 2**0.5, a[:, 1:] - (second - first) / 2**0.5)
    thickness = np.median(abs(radius - 0.1)) / (0.6745 * 0.01)
    return whole_draws(found.mean, found.samples, u) | {"thickness over the truth's": thickness}


def vector(trial: Trial) -> Figures:
    """Five parameters from four noisy points: SLCP. Exact draws are likelier than the truth half the time."""
    found, a, u = _parameters(trial, "slcp")
    theta = np.concatenate([u[:, None], found.samples], 1)[:, :, None]
    deviations, slant = theta[..., 2:4] ** 2 + 1e-9, theta[..., 4]
    first, second = np.moveaxis((a.reshape(-1, 1, 4, 2) - theta[..., :2]) / deviations, -1, 0)
    squares = first**2 + (second * np.cosh(slant) - first * np.sinh(slant)) ** 2
    likelihood = (np.log(np.cosh(slant) / deviations.prod(-1)) - squares / 2).sum(-1)
    figures = whole_draws(found.mean, found.samples, u)
    return figures | {"draws likelier than the truth": (likelihood[:, 1:] > likelihood[:, :1]).mean()}


def _smooth_map(noise: float, shape: tuple[int, ...]) -> Pairs:
    def pairs(random: Random, count: int) -> tuple[Array, Array]:
        a, z = (gaussian_fields(seed, count, shape) for seed in random.integers(2**31, size=2))
        spread = gaussian_filter(a, 0.15 * shape[0], mode="wrap", axes=range(1, a.ndim))
        return a, np.sin(2 * spread) * a + noise * z

    return pairs


def smooth(trial: Trial) -> Figures:
    """A nonlinear map with no noise, like a PDE's solution."""
    return _paired(trial, "torus(32)", _smooth_map(0, (32,)), 4000)


def few(trial: Trial) -> Figures:
    """That map from 40 cases, which are learned by heart."""
    return _paired(trial, "torus(32)", _smooth_map(0, (32,)), 100, "coupling { split = [40, 58, 2] }")


def few_noisy(trial: Trial) -> Figures:
    """That map with noise, from 150 cases."""
    return _paired(trial, "torus(32)", _smooth_map(0.4, (32,)), 250, "coupling { split = [150, 98, 2] }")


def few_signs(trial: Trial) -> Figures:
    """Only the sign of that noisy map, from 150 cases."""

    def pairs(random: Random, count: int) -> tuple[Array, Array]:
        a, u = _smooth_map(0.4, (32,))(random, count)
        return a, np.sign(u)

    return _paired(trial, "torus(32)", pairs, 250, "coupling { split = [150, 98, 2] }")


def _uneven(trial: Trial, decades: float, noise: Callable[[Array], Array]) -> Figures:
    """Errors are in units of the true noise at each point, so the least possible CRPS is 0.56."""

    def pairs(random: Random, count: int) -> tuple[Array, Array]:
        a, z = (gaussian_fields(seed, count, (32,)) for seed in random.integers(2**31, size=2))
        a = a * 10 ** random.uniform(0, decades, (count, 1))
        return a, a + np.roll(a, 3, 1) + noise(a) * z

    found, a, truth = trial.predict("torus(32)", pairs, 2000)
    return whole_draws(found.mean, found.samples, truth, noise(a))


def calm_cases(trial: Trial) -> Figures:
    """Cases whose sizes span two decades, with noise in proportion."""
    return _uneven(trial, 2, lambda a: 0.2 * a.std(1, keepdims=True))


def calm_parts(trial: Trial) -> Figures:
    """Noise that is fifty times weaker where the input is negative."""
    return _uneven(trial, 0, lambda a: 0.01 + 0.25 * (1 + np.tanh(2 * a)))


def walls(trial: Trial) -> Figures:
    """Noise that is twenty times stronger at the two end points, whatever the case."""
    size = np.where(np.arange(32) % 31, 0.02, 0.4)

    def pairs(random: Random, count: int) -> tuple[Array, Array]:
        a = gaussian_fields(random.integers(2**31), count, (32,))
        return a, a + np.roll(a, 3, 1) + size * random.standard_normal(a.shape)

    found, _, truth = trial.predict("box(32)", pairs, 2000)
    ratios = np.sqrt(found.samples.var(1, ddof=1).mean(0) / np.square(found.mean - truth).mean(0))
    worst = {"worst point's spread over skill": ratios[abs(np.log(ratios)).argmax()]}
    return whole_draws(found.mean, found.samples, truth, size) | worst


def readings(trial: Trial) -> Figures:
    """A Gaussian field, trained on 16 readings and tested on 6 to 24. Errors are in units of the exact
    posterior's deviation in each case, so the least possible mean's error is 1."""
    random, x = np.random.default_rng(0), np.arange(64) / 64
    prior = np.exp(-0.5 * (np.sin(np.pi * (x - x[:, None])) / 0.3) ** 2) + 1e-6 * np.eye(64)
    u = random.multivariate_normal(0 * x, prior, 2000 + trial.cases)
    spec = 'space { D = torus(64) }\ncoupling { x0 = observe(field("u"), count = 16), x1 = field("u") }'
    bridge, truth = trial.fit(spec, u=u[:2000]), u[2000:]
    seen, size = np.full_like(truth, np.nan), np.empty((trial.cases, 1))
    for case in range(trial.cases):
        at = random.permutation(64)[: random.integers(6, 25)]
        seen[case, at] = truth[case, at]
        size[case] = (
            np.diag(prior - prior[:, at] @ np.linalg.solve(prior[at][:, at], prior[at])).mean() ** 0.5
        )
    found = bridge.sample(seen, draws=trial.draws)
    return whole_draws(found.mean, found.samples, truth, size)


def rollout(trial: Trial) -> Figures:
    """The eighth step of a slow reaction and diffusion, with a weak forcing that the model is not given."""
    state, forcing = (gaussian_fields(seed, 300 + trial.cases, (32,)) for seed in (0, 1))
    frames = [state]
    for _ in range(8):
        state = gaussian_filter(state, 0.5, mode="wrap", axes=1) + 0.1 * np.sin(2 * state) + 0.01 * forcing
        frames.append(state)
    u = np.stack(frames, 1)
    spec = 'space { D = torus(32) }\ncoupling { x0 = field("u", axes = [sample, time, x]), x1 = x0, lag = 1 }'
    found = trial.fit(spec, u=u[:300]).sample(u[300:, 0], draws=trial.draws, rollout=8)
    return whole_draws(found.mean[:, -1], found.samples[:, :, -1], u[300:, -1])


# With the usual numbers of training steps and of test cases.
SIZES = {
    steps: (800, 100),
    fronts: (400, 30),
    discs: (400, 30),
    channels: (300, 30),
    unconditional: (800, 300),
    two_modes: (600, 32),
    widened_modes: (600, 20),
    moons: (1500, 500),
    vector: (1500, 500),
    smooth: (800, 50),
    few: (400, 150),
    few_noisy: (500, 150),
    few_signs: (400, 150),
    calm_cases: (400, 150),
    calm_parts: (400, 150),
    walls: (400, 150),
    readings: (300, 150),
    rollout: (200, 40),
}
PROBLEMS = {problem.__name__: problem for problem in SIZES}
