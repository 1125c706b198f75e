"""Bridges between named spaces: each field's error and calibration, on its own space.

python benchmarks/spaces.py [edge] [edge_inverse] [perimeter] [finer] [signal] [profile]
"""

from argparse import Namespace

import numpy as np
from harness import compiled, main, parser_of

from hsidsl.runtime.report import Table
from hsidsl.runtime.runs import Run
from hsidsl.runtime.training import train_task

BOTH_WAYS = "bridge forward { given = x0 }\nbridge inverse { given = x1 }"


def edge(cases, shape=(24, 20)):
    """Values on one wall, the harmonic field that vanishes on the others, and its root mean square."""
    random, (x, y), k = np.random.default_rng(0), (np.linspace(0, 1, n) for n in shape), np.arange(1, 9)
    waves, decay = np.sin(np.pi * k[:, None] * x), np.sinh(np.pi * k[:, None] * (1 - y))
    sizes = random.standard_normal((cases, len(k))) / k
    u = np.einsum("ck,kx,ky->cxy", sizes, waves, decay / decay[:, :1])
    spec = f"""
        space edge {{ D = box({shape[0]}) }}
        space inside {{ D = box{shape} }}
        a = field("a", space = edge)
        u = field("u", space = inside)
        norm = field("norm", axes = [sample])
        coupling {{ x0 = a, x1 = [u, norm] }}"""
    return spec, {"a": u[:, :, 0], "u": u, "norm": np.sqrt((u**2).mean((1, 2)))}


def perimeter(cases):
    """All four walls as one circle, and the temperature inside where the conductivity is 1 + u²."""
    inside = np.zeros((24, 20), bool)
    inside[1:-1, 1:-1] = True
    ring = [*((i, 0) for i in range(23)), *((23, j) for j in range(19))]
    ring += [(23 - i, 19 - j) for i, j in ring]
    a, walls = _smooth(cases, (len(ring),), 3), np.ravel_multi_index(np.transpose(ring), inside.shape)
    second = [np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n) for n in inside.shape]
    laplacian = (np.kron(second[0], np.eye(20)) + np.kron(np.eye(24), second[1]))[free := inside.ravel()]
    w = np.zeros((cases, inside.size))
    w[:, walls] = a + a**3 / 3  # Kirchhoff's transform is harmonic.
    w[:, free] = -np.linalg.solve(laplacian[:, free], laplacian[:, walls] @ w[:, walls].T).T
    spec = """
        space wall { D = torus(84) }
        space inside { D = box(24, 20) }
        coupling { x0 = field("a", space = wall), x1 = field("u", space = inside) }"""
    return spec, {"a": a, "u": 2 * np.sinh(np.arcsinh(1.5 * w) / 3).reshape(cases, 24, 20)}


def finer(cases):
    """Block means of a field with fronts, which leave its fine detail in doubt."""
    u = np.tanh(2 * _smooth(cases, (64, 64), 4))
    spec = """
        space coarse { D = torus(16, 16) }
        space fine { D = torus(64, 64) }
        coupling { x0 = field("a", space = coarse), x1 = field("u", space = fine) }"""
    return spec, {"a": u.reshape(cases, 16, 4, 16, 4).mean((2, 4)), "u": u}


def signal(cases):
    """A lamp of varying power circles over a plate, and each point saturates with its dose."""
    a, t, x = 1 + _smooth(cases, (1024,), 4) / 2, np.linspace(0, 2 * np.pi, 1024), np.linspace(-1, 1, 32)
    across, up = (np.exp(-((x - 0.6 * wave(t)[:, None]) ** 2) / 0.1) for wave in (np.cos, np.sin))
    dose = a**2 @ (across[:, :, None] * up[:, None]).reshape(1024, -1) / 200
    spec = """
        space history { D = box(1024) }
        space plate { D = box(32, 32) }
        coupling { x0 = field("a", space = history), x1 = field("u", space = plate) }"""
    return spec, {"a": a, "u": 1 - np.exp(-dose).reshape(cases, 32, 32)}


def profile(cases):
    """A field's energy along one axis, as read with noise, and two numbers."""
    a = _smooth(cases, (32, 24), 2)
    energy = (a**2).mean(1)[:, ::2] + 0.1 * np.random.default_rng(1).standard_normal((cases, 12))
    spec = """
        space plane { D = torus(32, 24) }
        space line { D = torus(12) }
        coupling { x0 = field("a"), x1 = [field("energy", space = line), field("peak"), field("flux")] }"""
    flux = (np.tanh(a) * a).mean((1, 2))
    return spec, {"a": a, "energy": energy, "peak": a.max((1, 2)), "flux": flux}


def _smooth(cases, shape, reach):
    """Periodic Gaussian fields of unit variance, with most of it below this wave number."""
    squares = sum(k**2 for k in np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"))
    axes, white = tuple(range(1, len(shape) + 1)), np.random.default_rng(0).standard_normal((cases, *shape))
    fields = np.fft.ifftn(np.fft.fftn(white, axes=axes) / (reach**2 + squares) ** 2, axes=axes).real
    return fields / fields.std()


PROBLEMS = {make.__name__: make for make in (edge, perimeter, finer, signal, profile)}


def measure(options):
    rows = []
    for name in options.problems or [*PROBLEMS, "edge_inverse"]:
        (folder := options.runs / name).mkdir(exist_ok=True)
        text, arrays = PROBLEMS[name.removesuffix("_inverse")](3000)
        np.savez(folder / "data.npz", **arrays)
        lines = ['coupling { data = file("data.npz") }', text, BOTH_WAYS, "training { minutes = 1 }"]
        (spec := folder / "problem.hsi").write_text("\n".join(lines), encoding="utf-8")
        program, run = compiled(spec, folder / "generated", options.set), Run(folder / "run")
        bridge = "inverse" if name.endswith("_inverse") else "forward"
        with run.locked():
            train_task(next(program.tasks([bridge], options.device)), program.training, run, options.device)
        asked = Namespace(sampler=(), cases=96, draws=8, seed=0)
        print((report := program.evaluate(run, [bridge], options.device, asked)).text())
        found = report.metrics["bridges"][bridge]
        for key, scores in found["samplers"]["ensemble"]["calibration"].items():
            errors = (row["errors"][key] for row in (found["mean"], found["baselines"]["linear_regression"]))
            shares = [100 * own["relative_l2_physical"]["value"] for own in errors]
            rows.append([name, key, *shares, scores["spread_over_skill"]["value"]])
    header = ["problem", "field", "error, %", "linear regression, %", "spread / skill"]
    return [Table(header, rows, "Relative L2 error of the mean in physical units, from 3,000 pairs.")]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("problems", nargs="*", help="default: all")
    main(parser, measure)
