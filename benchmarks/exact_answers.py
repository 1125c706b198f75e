"""Generated programs on problems whose answers are known exactly. The tests run these on fewer steps.

python benchmarks/exact_answers.py [linear_gaussian] [two_modes] [other_resolution]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import compiled

from hsidsl.runtime.programs import commands

A_TO_U = 'coupling { x0 = field("a"), x1 = field("u") }'


def trained(folder, text, **arrays):
    """Compile and train a spec on these arrays, saved as data.npz. Returns a loader of its bridges."""
    np.savez(folder / "data.npz", **arrays)
    spec, out, run = folder / "problem.hsi", folder / "generated", folder / "run"
    spec.write_text(f'coupling {{ data = file("data.npz") }}\n{text}\n', encoding="utf-8")
    program = compiled(spec, out)
    commands.train(program, ["--run", str(run)])
    return lambda name=None: program.load(run, name)


def linear_gaussian(folder, training="minutes = 2", cases=20_000, draws=512):
    """A blurred field is read with noise, and more weakly on one side, so that no Fourier filter is exact."""
    random, x = np.random.default_rng(0), np.linspace(0, 1, 32)
    distance = abs(x - x[:, None])
    prior = (1 + distance / 0.1) * np.exp(-distance / 0.1)
    reading, noise = (0.1 + x[:, None]) * np.exp(-(distance**2) / 0.005) / 4, 0.3
    field = random.multivariate_normal(0 * x, prior, cases + 8)
    seen = field @ reading.T + noise * random.standard_normal(field.shape)
    gain = prior @ reading.T @ np.linalg.inv(reading @ prior @ reading.T + noise**2 * np.eye(32))
    mean, deviation = seen[cases:] @ gain.T, np.sqrt(np.diag(prior - gain @ reading @ prior))
    spec = f"""
        space {{ D = box(32) }}
        coupling {{ x0 = field("seen"), x1 = field("field") }}
        sampler exponential {{ steps = 12 }}
        sampler sde {{ ε = 0.005, θ'(t) ∝ 1 - t, solver = em2, steps = 50 }}
        condition wells {{ Y = [x1[2], x1[8], x1[14], x1[20], x1[26]], noise = 0.1 }}
        condition block {{ Y = mean(x1[8:16]) }}
        training {{ {training} }}"""
    bridge, results = trained(folder, spec, seen=seen[:cases], field=field[:cases])(), {}
    for sampler in ("exponential", "sde"):
        found = bridge.sample(seen[cases:], draws=draws, sampler=sampler)
        ratios = np.sqrt((found.std**2).mean(0)) / deviation
        results[sampler] = {
            "mean": np.sqrt((((found.mean - mean) / deviation) ** 2).mean()),
            "mean of draws": np.sqrt((((found.samples.mean(1) - mean) / deviation) ** 2).mean()),
            "spread": ratios.mean(),
            "worst point's spread": ratios[abs(ratios - 1).argmax()],
        }

    # The same bridge, given five new readings and an exact block mean.
    rows, posterior = np.r_[np.eye(32)[2::6], [(x > 0.25) * (x < 0.5) / 8]], prior - gain @ reading @ prior
    values = field[cases:] @ rows.T + [0.1, 0.1, 0.1, 0.1, 0.1, 0] * random.standard_normal((8, 6))
    gain = posterior @ rows.T @ np.linalg.inv(rows @ posterior @ rows.T + np.diag([0.01] * 5 + [0]))
    mean, deviation = (
        mean + (values - mean @ rows.T) @ gain.T,
        np.diag(posterior - gain @ rows @ posterior) ** 0.5,
    )
    found = bridge.sample(seen[cases:], draws=draws, given={"wells": values[:, :5], "block": values[:, 5]})
    ratios, miss = (
        np.sqrt((found.std**2).mean(0)) / deviation,
        np.sqrt((((found.mean - mean) / deviation) ** 2).mean()),
    )
    results["given readings"] = {
        "mean": miss,
        "mean of draws": miss,
        "spread": ratios.mean(),
        "worst point's spread": ratios[abs(ratios - 1).argmax()],
        "block mean's miss": abs(found.samples @ rows[5] - values[:, 5:]).max(),
    }
    return results


def waves(random, cases, shape, orders=4):
    """Random periodic fields. The same generator state gives the same fields on any grid."""
    k = np.stack(np.meshgrid(*[np.arange(-orders, orders + 1)] * len(shape), indexing="ij"), -1)
    k = k.reshape(-1, len(shape))
    amplitudes = (random.standard_normal((cases, len(k), 2)) @ [1, 1j]) / (2 + (k**2).sum(1))
    points = np.stack(np.meshgrid(*[np.arange(n) / n for n in shape], indexing="ij"), -1)

    def field(multiplier=lambda k: 1):
        return np.tensordot(amplitudes * multiplier(k), np.exp(2j * np.pi * points @ k.T), (1, -1)).real

    return field


def two_modes(folder, training="minutes = 1"):
    """x1 = ±x0. A draw is on a mode if it is within a fifth of that mode's norm."""
    random = np.random.default_rng(1)
    x0 = waves(random, 4032, (32,))()
    x1 = x0 * random.choice([-1, 1], (len(x0), 1))
    spec = f"space {{ D = torus(32) }}\n{A_TO_U}\ntraining {{ {training} }}"
    bridge = trained(folder, spec + "\ncondition well { Y = x1[7] }", a=x0[:4000], u=x1[:4000])()
    new = x0[4000:][abs(x0[4000:, 7]) > 0.2]

    def shares(**options):
        draws, size = bridge.sample(new, **options).samples, np.linalg.norm(new, axis=-1)[:, None]
        plus, minus = (np.linalg.norm(draws - s * new[:, None], axis=-1) < 0.2 * size for s in (1, -1))
        return {"on a mode": (plus | minus).mean(), "share of +x0": plus.sum() / max((plus | minus).sum(), 1)}

    # A reading y with noise s makes the odds exp(2 y x0/s²), which are 4 to 1 here.
    noise = abs(new[:, 7])
    given = {"well": np.log(2) * noise**2 / new[:, 7], "well_noise": noise}
    return shares(draws=64) | {"given a reading": shares(draws=16, given=given)}


def other_resolution(folder, training="minutes = 1"):
    """Relative errors of a smooth nonlinear map, trained on a 21×33 torus."""

    def pairs(seed, cases, shape):
        field = waves(np.random.default_rng(seed), cases, shape)
        moved = field(lambda k: np.exp(-0.05 * (k**2).sum(1) + 2j * np.pi * k @ [0.13, 0.0]))
        return field(), np.tanh(moved) + 0.3 * field() * moved

    a, u = pairs(2, 2000, (21, 33))
    spec = f"space {{ D = torus(21, 33) }}\n{A_TO_U}\ntraining {{ {training} }}"
    bridge, errors = trained(folder, spec, a=a, u=u)(), {}
    for shape in [(21, 33), (45, 64), (16, 24)]:
        a, u = pairs(3, 32, shape)
        miss = bridge.sample(a, draws=1).mean - u
        errors[shape] = (np.linalg.norm(miss, axis=(1, 2)) / np.linalg.norm(u, axis=(1, 2))).mean()
    return errors


if __name__ == "__main__":
    problems = {problem.__name__: problem for problem in (linear_gaussian, two_modes, other_resolution)}
    np.set_printoptions(legacy="1.25")
    for name in sys.argv[1:] or problems:
        with TemporaryDirectory() as scratch:
            print(name, problems[name](Path(scratch)))
