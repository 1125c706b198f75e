"""Random valid specs over every block and key, each with tiny data and the ways to sample from it."""

import math
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial import Delaunay

from hsidsl.solvers import ORDERS

CASES, TIMES = 30, 3
ODD = ["sinh", "asinh", "atan", "erf", "tanh", "sin"]  # Each rises from 0 on [0, 1].


@dataclass
class Drafted:
    text: str
    files: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    samplings: list[list[str]] = field(default_factory=list)  # options of sample.py
    prior: "Drafted | None" = None  # a bridge to train first, in the folder `prior`
    has_gaps: bool = False

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for name, arrays in self.files.items():
            np.savez(folder / name, **arrays)
        (folder / "network.py").write_text(OWN_NETWORK, encoding="utf-8")
        (spec := folder / "random.hsi").write_text(self.text, encoding="utf-8")
        return spec


OWN_NETWORK = """from torch import nn


class Pointwise(nn.Linear):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)
"""


class Chance(random.Random):
    def one(self, *options):
        return self.choice(options)

    def odds(self, share):
        return self.random() < share

    def some(self, share, *options):
        """Each option with this chance. Those that are empty never come."""
        return [option for option in options if option and self.odds(share)]


def block(head, *keys):
    return f"{head} {{ {', '.join(key for key in keys if key)} }}"


def call(name, *arguments):
    return f"{name}({', '.join(str(each) for each in arguments if each)})"


def listed(items):
    return f"[{', '.join(map(str, items))}]"


@dataclass
class Region:
    """A space. `shape` is of its arrays, and `inside` is a position that `at` and sensors may take."""

    kind: str
    text: str = ""
    shape: tuple[int, ...] = ()
    inside: tuple[float, ...] = ()
    unit: float = 1.0  # a length to scale the covariance's by
    periods: tuple[float, ...] = ()  # if it is a torus
    name: str = ""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def axes(self):
        return ["point"] if self.arrays else list("xyz"[: len(self.shape)])


def grid(chance, dimension=None, steered=False):
    """`steered`: for a process, whose noise must reach every point."""
    dimension = dimension or chance.one(1, 1, 1, 2, 2, 3)
    sizes = {1: (3, 5, 8, 9, 12), 2: (2, 4, 5, 6), 3: (2, 3, 4)}[dimension]
    shape = tuple(chance.choice(sizes[:2] if steered else sizes) for _ in range(dimension))
    unit, is_torus = chance.one(1, 1, 1, 2, 0.01, 300), chance.odds(0.3)
    length = f"length = {unit}" * (unit != 1)
    if is_torus:
        text = call("torus", chance.one(f"sizes = {listed(shape)}", ", ".join(map(str, shape))), length)
        return Region("grid", text, shape, (0.4 * unit,) * dimension, unit, (unit,) * dimension)
    factors = []
    for size in shape:
        points = chance.one("nodes", "centres", "left")
        basis = (
            chance.one("neumann", "dirichlet") if points == "centres" or (size > 2 and not steered) else ""
        )
        keys = [f"points = {points}", basis and f"basis = {basis}"] if chance.odds(0.5) else []
        factors.append(call("torus", size, length) if chance.odds(0.2) else call("box", size, length, *keys))
    return Region("grid", " × ".join(factors), shape, (0.4 * unit,) * dimension, unit)


def sphere(chance):
    shape, radius = (chance.one(3, 4, 5), chance.one(4, 7, 8)), chance.one(1, 1, 6.371e6)
    return Region(
        "sphere", call("sphere", *shape, f"radius = {radius}" * (radius != 1)), shape, (30, 100), 3 * radius
    )


def mesh(chance, numbers, own=True):
    dimension = chance.one(2, 2, 3)
    corners = np.stack(np.meshgrid(*[[0.0, 1.0]] * dimension), -1).reshape(-1, dimension)
    points = np.r_[corners, numbers.uniform(0.05, 0.95, (chance.one(20, 45), dimension))]
    arrays = {"xy": points} | ({"cells": Delaunay(points).simplices} if chance.odds(0.7) else {})
    if own := own and chance.odds(0.4):
        arrays["xy"] = points * numbers.uniform(0.9, 1.1, (CASES, 1, dimension))
    keys = [
        'points = "xy"',
        'cells = "cells"' * ("cells" in arrays),
        'data = file("data.npz")' * chance.odds(0.2),
    ]
    text = call("mesh", chance.one(dimension, f"dimension = {dimension}"), *keys)
    return Region("meshes" if own else "mesh", text, (len(points),), (0.4,) * dimension, arrays=arrays)


def covariance(chance, region, steered=False):
    def length():
        scales = (0.05, 0.1) if steered else (0.05, 0.1, 0.3)
        if region.kind != "sphere" and not region.name and chance.odds(0.3):
            return listed(f"{chance.choice(scales) * region.unit:g}" for _ in region.inside)
        return f"{chance.choice(scales) * region.unit:g}"

    def term():
        rough = [call("matern", length(), *chance.some(0.5, f"nu = {chance.one(0.5, 1, 2.5)}"))]
        rough += [f"(1 - {near}^2*Δ)^(-d/2 - {chance.one(0.1, 1)})"]
        return chance.one("", "0.1*", "2*") + chance.choice([*rough, call("rbf", f"length = {length()}")])

    near, sign = f"{chance.one(0.05, 0.15) * region.unit:g}", chance.one("∝" if steered else "=", "∝", "∝")
    kernels = [f"exp(-r/{near})", f"exp(-(r/{near})^1.5)", f"1/cosh(r/{near})", f"1 - erf(r/{near})"]
    if region.periods and not region.name:
        kernels = [f"exp(-{chance.one(2, 9)}*sin(pi*r/{region.periods[0]})^2)", *kernels[:1]]
    spectrum = chance.one(f"(1 + ({near}*k)^2)^-2", f"1/cosh({near}*k)", f"(pi/2 - atan({near}*k))^4")
    key = chance.one(
        f"C {sign} {term()}",
        f"C {sign} {term()} + {term()}",
        f"k(r) {sign} {chance.choice(kernels)}",
        f"spectrum(k) {sign} {spectrum}",
    )
    return block("covariance", key)


class Arrays:
    """The files of one bridge. Every field follows the same few hidden numbers, so they can be learned."""

    def __init__(self, chance, numbers, series):
        self.chance, self.numbers, self.series = chance, numbers, series
        self.hidden = numbers.standard_normal((CASES, 3))
        self.files = {"data.npz": {}}
        self.has_gaps = False

    def field(self, key, region, channels=1, plain=False):
        """`field(…)`, with its array stored."""
        chance, shape, keys = self.chance, region.shape, []
        if region.kind == "grid" and chance.odds(0.1):
            shape, keys = (
                tuple(2 * n for n in shape),
                [chance.one("stride = 2", f"stride = {[2] * len(shape)}")],
            )
        elif region.kind == "grid" and chance.odds(0.1):
            shape, keys = tuple(n + 2 for n in shape), [f"slice = {[[1, n + 1] for n in shape]}"]
        names = region.axes
        if "cells" in region.arrays and not (self.series or region.name) and key == "a" and chance.odds(0.3):
            shape, names = (len(region.arrays["cells"]),), ["cell"]
        timed = self.series or (bool(shape) and chance.odds(0.1))
        keys += [f"time = {chance.one(-1, 0)}"] * (timed and not self.series)
        whole = (TIMES,) * timed + shape + (channels,) * (channels > 1)
        patterns = self.numbers.standard_normal((3, *whole)).cumsum(-1 if whole else 0) / 3
        values = np.tensordot(self.hidden, patterns, 1) + 0.2 * self.numbers.standard_normal((CASES, *whole))
        values, stated = (values, []) if plain or chance.odds(0.5) else self._shaped(values, bool(shape))
        axes = ["sample", *["time"] * timed, *names, *["channel"] * (channels > 1)]
        keys += [f"axes = {listed(axes)}", f"space = {region.name}" * bool(region.name), *stated]
        if own := not region.arrays and chance.odds(0.05):
            keys.append(f'data = file("{key}.npz")')
        self.files.setdefault(f"{key}.npz" if own else "data.npz", {})[key] = values
        return call("field", chance.one(f'"{key}"', f'key = "{key}"'), *keys)

    def _shaped(self, values, has_points):
        kind = self.chance.one(
            "two", "positive", "bounded", "tails", "angle", "units", "none", "noise", "gaps"
        )
        if kind == "gaps" and has_points and math.prod(values.shape[1:]) > 8:
            self.has_gaps = True
            return np.where(self.numbers.random(values.shape) < 0.03, -999.0, values), ["fill = -999"]
        return {
            "two": (np.where(values > 0, 12.0, 3.0), ["values = [3, 12]"]),
            "positive": (np.exp(values / 2), [self.chance.one("transform = log", "lower = 0")]),
            "bounded": (values.clip(-1, 1), ["lower = -1", "upper = 1"]),
            "tails": (np.sinh(values), ["transform = asinh"]),
            "angle": (90 * values % 360, ["period = 360"]),
            "units": (values * self.chance.one(0.1, 1e9), []),
            "noise": (values, ["noise = 0.1"]),
        }.get(kind, (values, ["lower = none", "transform = none", "period = none", "fill = none"]))


def schedule(chance):
    f, b = chance.choice(ODD), chance.one(0.01, 0.01, 1e-4, 1)
    beta = chance.one(
        "t", "t^2", "sin(pi*t/2)", f"{f}(t)/{f}(1)", "(cosh(t) - 1)/(cosh(1) - 1)", "3*t^2 - 2*t^3"
    )
    alpha = chance.one("1 - β(t)", "1 - t", "cos(pi*t/2)", "(1 - t)^2")
    gamma = chance.one("t*(1 - t)", "t*(1 - t)", f"{f}(t*(1 - t))", "sin(pi*t)/pi", "t*(1 - t)*(1 + t)")
    keys = chance.some(0.6, f"α(t) = {alpha}", f"β(t) = {beta}") + [f"γ(t) = sqrt(b*{gamma})"]
    return [f"b = {b}", block("schedule", *keys, *chance.some(0.1, "allow = [gamma_product]"))]


def sampler(chance, name, b, usual_steps):
    solver = chance.one("exponential", *ORDERS)
    epsilon = chance.one("", "ε = 0", f"ε = {b}/2", f"ε = 2*{b}", "ε(t) = γ(t)^2", f"ε(t) = {b}*erf(1 - t)")
    rate = chance.one("", "θ' = auto", "θ'(t) ∝ t*(1 - t)", "θ'(t) ∝ sin(pi*t)^2", "θ'(t) = 6*t*(1 - t)")
    # Left out, a classical solver's steps run into the hundreds.
    steps = (
        ""
        if chance.odds(usual_steps if solver == "exponential" else usual_steps / 5)
        else f"steps = {chance.one(1, 2, 5)}"
    )
    start = chance.one("", "", "start = noise", "start = zero")
    return block(
        f"sampler {name}", f"solver = {solver}", epsilon, rate * (solver != "exponential"), steps, start
    )


def network(chance, region):
    keys = [f"width = {chance.one(4, 8, 9)}", f"depth = {chance.one(1, 1, 2)}"]
    keys += chance.some(0.2, f"modes = {chance.one(1, 3, 6 if region.arrays else 40)}", "dropout = 0.1")
    if not region.arrays and chance.odds(0.4):
        kind = chance.one("spectral", "fno", "uno", "unet", "mlp", '"network:Pointwise"')
        keys += [f"type = {kind}", f"multipliers = {chance.one([1], [1, 2])}"]
        keys += chance.some(
            0.3, "rank = 0.5" * (kind in ("fno", "uno")), "attention = [2]" * (kind[0] == "u")
        )
    return block("network", *keys)


def training(chance, published=False):
    budget = "minutes = 0.001" if chance.odds(0.05) else f"steps = {chance.one(1, 3, 4)}"
    keys = chance.some(0.2, "rate = 1e-3", f"warmup = {chance.one(0, 2)}", "ema_half_life = 2", "seed = 7")
    if published:
        keys += ["objective = velocity_denoiser"]
        keys += chance.some(0.4, "weight(t) = cosh(t)", "denoiser_weight(t) ∝ 1/sqrt(t)")
    return block("training", budget, f"batch = {chance.one(1, 4, 7)}", *keys)


def questions(chance, region, is_series):
    """Quantities and a condition on the field `u`, and the options that ask for the condition."""
    f, point = chance.choice(ODD[1:]), listed(region.inside)
    numbers = ["mean(mean(u))", f"max(max({f}(u)))", "sum(sum(u^2))"]
    if region.shape:
        numbers += [
            f"mean(at(u, {point}))",
            "mean(integral(x*u))",
            "mean(mean(abs(Δ(u))))" * (min(region.shape) > 3),
        ]
    arrays = ["u", "step(u - 0.1)"] * (not region.arrays)
    if region.kind == "grid":
        arrays += ["u[1:]", "blocks(u, 2)", "∇(u)" * (min(region.shape) > 3)]
    lines, options = [], []
    for name in chance.some(0.3, "first", "second"):
        formula = chance.choice([each for each in numbers + arrays if each])
        lines.append(
            block(f"quantity {name}", f"Q = {formula}", *chance.some(0.4, "above = [0, 1]", "below = [1, 2]"))
        )
    if chance.odds(0.25):
        formula = chance.choice([f"{f}({numbers[0]})", *(f"{f}({each})" for each in numbers[3:4])])
        lines.append(block("condition reading", f"Y = {formula}", "noise = 2", "given = 0.1"))
        options = ["--condition", "reading"]
    return lines, options + ["--rollout", "2"] * is_series


def bridge(chance, numbers, as_prior=False):
    kind = (
        "grid"
        if as_prior
        else chance.one(*["grid"] * 6, "vectors", "mesh", "mesh", "named", "problem", "sphere")
    )
    region = (
        mesh(chance, numbers)
        if kind == "mesh"
        else Region(kind)
        if kind == "vectors"
        else sphere(chance)
        if kind == "sphere"
        else grid(chance, 1 if as_prior else None, as_prior)
    )
    is_free = (
        kind in ("grid", "vectors", "problem", "sphere") and not as_prior
    )  # Meshes and named spaces take less.
    source = "gaussian" if as_prior else chance.one(*["fields"] * 4, "gaussian", "observe", "series")
    if (source == "observe" and not region.shape) or (source != "fields" and region.kind == "meshes"):
        source = "fields"
    arrays, lines, coupling = Arrays(chance, numbers, source == "series"), [], []
    shared, other = is_free and chance.odds(0.25), region
    if kind == "named":
        region = mesh(chance, numbers, own=False) if chance.odds(0.3) else region
        region, other = replace(region, name="inside"), replace(grid(chance, chance.one(1, 2)), name="edge")
        source = "fields"
    channels = 1 if as_prior else chance.one(1, 1, 1, 2) if region.shape else chance.one(1, 2, 5)
    sources, targets = ["a"], ["u"]
    if kind == "problem":
        size = chance.one(8, 11)
        region, source = Region("grid", f"box({size})", (size,), (0.4,)), chance.one("fields", "observe")
        lines += ['u = field("pressure")', 'a = field("forcing")' * (source == "fields")]
        data = call("darcy_1d", f"samples = {CASES}", *chance.some(0.5, "seed = 1", f"size = {size}"))
        arrays.files["data.npz"] = {}
    else:
        lines.append(f"u = {arrays.field('u', region, channels, as_prior)}")
        lines += [f"a = {arrays.field('a', other, channels)}"] if source == "fields" else []
        if source == "fields" and not shared and chance.odds(0.3):
            name = chance.one("level", "rate")
            lines.append(f"{name} = {arrays.field(name, chance.one(Region('scalar'), region))}")
            chance.one(sources, targets).append(name)
        data = call("file", chance.one('"data.npz"', 'path = "data.npz"'))
    arrays.files["data.npz"] |= region.arrays
    if source == "observe":
        where = chance.one(
            "fraction = 0.5",
            "count = 2",
            f"sensors = [{listed(region.inside)}]",
            "stride = 2" if kind != "mesh" else "count = 5",
        )
        x0 = call("observe", chance.one("x1", "of = u"), where, *chance.some(0.5, "noise = 0.01"))
    else:
        x0 = {"gaussian": "gaussian", "series": "x1"}.get(source, listed(sources))
    coupling += [f"data = {data}", f"x0 = {x0}", f"x1 = {listed(targets)}", "lag = 1" * (source == "series")]
    coupling += chance.some(
        0.15, "match = position", f"split = {chance.one([0.6, 0.2, 0.2], [20, 5, 5], [0.8, 0.2])}"
    )
    if kind != "problem" and len(arrays.files) == 1 and chance.odds(0.1):
        arrays.files["test.npz"] = _first_cases(arrays.files["data.npz"], region, 6)
        coupling.append('test = file("test.npz")')
    if source == "fields" and is_free and len(sources) == len(targets) and chance.odds(0.3):
        coupling.append(f"pairing = {chance.one('paired', 'independent', 'optimal_transport')}")
    for each in [region, *[other] * (kind == "named")] if region.text else ():
        lines.append(block(f"space {each.name}", f"D = {each.text}", "H = L2(D)" * shared))
    lines += [block("coupling", *coupling)] + [covariance(chance, region, as_prior)] * (
        bool(region.text) and chance.odds(0.6)
    )
    lines += schedule(chance) if (has_schedule := chance.odds(0.5)) else []

    ends = ["x0"] + ["x1"] * (source == "fields" and chance.odds(0.25))
    marginal = is_free and source != "observe" and chance.odds(0.25)
    lines += [
        block(
            f"bridge from_{end}",
            f"given = {end}",
            "type = marginal" * marginal,
            "default = true" * (end == "x0"),
        )
        for end in ends
    ]
    names = ["one", "two"][: chance.one(1, 1, 2)]
    lines += [sampler(chance, name, "b" if has_schedule else "0.01", 0.5) for name in names]
    lines += chance.some(0.1, "sampler unused extends one { enabled = false }")
    published = is_free and chance.odds(0.25)
    lines += [network(chance, region), training(chance, published)]
    asked, options = ([], []) if as_prior else questions(chance, region, source == "series")
    if marginal:
        asked, options = (
            [line for line in asked if "condition" not in line],
            ["--rollout", "2"] * (source == "series"),
        )

    inputs = _first_cases(
        {k: v for file in arrays.files.values() for k, v in file.items()} | arrays.files["data.npz"],
        region,
        2,
    )
    if kind == "problem":
        inputs = _darcy_inputs(size)
    files = {name: own for name, own in arrays.files.items() if own} | {"inputs.npz": inputs}
    given = ["--input", "inputs.npz"] * (source != "gaussian")
    samplings = [[*given, "--sampler", name] for name in names] + [
        [*given, "--bridge", f"from_{end}"] for end in ends[1:]
    ]
    samplings[0] += options
    drafted = Drafted(
        "\n".join(filter(None, lines + asked)) + "\n", files, samplings, has_gaps=arrays.has_gaps
    )
    return drafted, region


def _first_cases(arrays, region, count):
    shared = {"cells", *["xy"] * (region.kind == "mesh")}
    return {key: values if key in shared else values[:count] for key, values in arrays.items()}


def _darcy_inputs(size):
    import torch

    from hsidsl.runtime.problems import darcy_1d

    forcing, pressure = darcy_1d.draw(torch.Generator().manual_seed(0), 2, size)
    return {"forcing": forcing.numpy(), "pressure": pressure.numpy()}


def _equation(chance):
    """A process's own keys, the other lines that it needs, a number of Y at a time, and a likely end."""
    f = chance.choice(ODD[1:])
    layout = chance.one(
        "number", "number", "vector", "vector", "inertia", "sphere", "landmarks", "field", "field"
    )
    if layout == "number":
        drift = chance.one("-X", f"-{f}(X)", "-∇V(X)", "sin(t) - sinh(X/2)")
        noise = chance.one("dB", "0.5*dW", f"(1 + {f}(X)/4)*dB", "cosh(t)*dB")
        equation = chance.one(*[f"({drift})*dt + {noise}"] * 3, "(1 - X)*dt + sqrt(X)*dB/2", "X*dB/3")
        return (
            layout,
            [f"dX = {equation}", "X0 = 1"],
            ["V(x) = (x^2 - 1)^2/8"] * ("V" in equation),
            "X({})",
            "0.7",
        )
    if layout == "vector":
        noise = chance.one(
            "dB", "[1, 0.5]*dB", "[[1, 0], [0.3, 1]]*dB", "[[0.4, 0, 0.5], [0.3, 1, 0]]*dB, noises = 3"
        )
        return layout, [f"dX = [X[1], -{f}(X[0])]*dt + {noise}", "X0 = [1, 0]"], [], "X({})[0]", "[0.7, 0]"
    if layout == "inertia":
        return (
            layout,
            [f"dX = [X[1], -{f}(X[0])]*dt + [0, 1]*dB", "X0 = [1, 0]"],
            [],
            "X({})[1]",
            "[0.8, -0.4]",
        )
    if layout == "sphere":
        return layout, ["dX = dB", "X0 = [0, 0, 1]", "manifold = sphere"], [], "X({})[2]", "[0.6, 0, 0.8]"
    if layout == "landmarks":
        keys = ["dX = (exp(-distances(X)) + identity)*dB/4", "X0 = circle(3, 1)"]
        return layout, keys, [], "X({})[0][0]", "circle(3, 1.1)"
    region = grid(chance, chance.one(1, 1, 2), steered=True)
    drift = chance.one("0", f"-{f}(X)", f"{region.unit}^2*Δ(X)/200 - X", "-mean(X)")
    lines = [block("space", f"D = {region.text}"), covariance(chance, region, True)]
    keys = [f"dX = ({drift})*dt + dB", f"X0 = {f}(x/{region.unit})"]
    return layout, keys, lines, chance.one("mean(X({}))", f"mean(at(X({{}}), {listed(region.inside)}))"), "0"


def process(chance, numbers):
    lines = [block("network", "width = 8", "depth = 1", *chance.some(0.2, "type = mlp")), training(chance)]
    if chance.odds(0.05):
        prior, region = bridge(chance, numbers, as_prior=True)
        lines += [
            block("space", f"D = {region.text}"),
            'process { bridge = "prior/generated", run = "prior/run", steps = 4 }',
        ]
        lines += ["condition { Y = X(T)[0], given = 0.5, min_ess = 0 }"]
        return Drafted("\n".join(lines) + "\n", samplings=[[]], prior=prior)
    layout, keys, needed, reading, end = _equation(chance)
    horizon, options = chance.one(1, 1, 0.5), []
    keys += [f"T = {horizon}", f"steps = {chance.one(4, 8)}"]
    if has_parameter := "dt" in keys[0] and "(0)" not in keys[0] and chance.odds(0.2):
        keys[0], options = keys[0].replace("*dt", "*a*dt"), ["--parameter", "a=1.2"]
        needed.append("a = parameter(1, 2)")
    lines += [*needed, block("process", *keys)]
    if layout in ("number", "vector") and not has_parameter and chance.odds(0.15):
        weight = chance.one("", "weight = average", "weight = window, window = 0.2")
        return Drafted("\n".join([*lines, block("score", weight)]) + "\n", samplings=[[]])
    last, middle = reading.format("T"), reading.format(horizon / 2)
    asked = chance.one(
        f"given = {end}",
        f"given = {end}",
        f"Y = {last}, given = 0.7",
        f"Y = {chance.choice(ODD[1:4])}({last}), given = 0.5, noise = 0.1",
        f"Y = [{middle}, {last}], given = [0.8, 0.7], noise = [0.1, 0.2]",
        f"Y = {last}, noise = 0.1",
        f"Y = {last}, {chance.one('above = 0.8', 'below = 0.5', 'above = 0.3, below = 0.8')}",
        f"Y = {reading.format('t')}, {'above = 1.3' if layout in ('field', 'inertia') else 'below = 0.4'}",
    )
    options += ["--given", "0.7"] * (asked == f"Y = {last}, noise = 0.1")
    weights = [
        "learned",
        "window",
        "window, window = 0.2",
        "average",
        "optimal",
        "first",
        "last",
        "reparametrisation",
    ]
    weight = chance.one(
        "", "", f"weight = {chance.choice(weights)}", f"β(s) ∝ {chance.one('exp(-s)', 'cosh(s)')}"
    )
    is_plain = asked == f"given = {end}" and layout != "inertia" and not has_parameter
    method = chance.one("", "method = guided", "method = reference" * is_plain)
    lines.append(block("condition", asked, weight, method, "min_ess = 0"))
    return Drafted("\n".join(lines) + "\n", samplings=[options])


def drafted(seed: int) -> Drafted:
    chance, numbers = Chance(seed), np.random.default_rng(seed)
    return process(chance, numbers) if chance.odds(0.25) else bridge(chance, numbers)[0]
