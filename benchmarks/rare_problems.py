"""Conditioned diffusions with exact answers, from transition matrices or Gaussian algebra in plain NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, stats

Field = Callable[[np.ndarray], np.ndarray]  # of states (rows, size)


@dataclass(frozen=True)
class Problem:
    spec: str
    exact: Callable[[], tuple[float, float | None]]  # the log density, and the share of paths with `feature`
    feature: Field | None = None  # of paths (draw, time, …)
    query: dict[str, Any] = field(default_factory=dict)  # keywords of `sample`


def slope(potential: Field) -> Field:
    """Minus the gradient, by complex steps."""
    return lambda x: -np.stack([potential(x + 1e-20j * e).imag * 1e20 for e in np.eye(x.shape[1])], 1)


class Lattice:
    """An Euler chain with one σ for all coordinates, on a grid fine enough to integrate its steps."""

    def __init__(
        self, drift: Field, sigma: Any, box: list[tuple[float, float]], dt: float, fine: float = 1.3
    ) -> None:
        self.drift, self.dt, self.sigma = (
            drift,
            dt,
            sigma if callable(sigma) else lambda x: np.full(len(x), sigma),
        )
        spacing = float(self.sigma(np.mean(box, 1)[None])[0]) * math.sqrt(dt) / fine
        self.axes = [np.arange(low, high, spacing) + spacing / 2 for low, high in box]
        self.points = np.stack(np.meshgrid(*self.axes, indexing="ij"), -1).reshape(-1, len(box))
        self.cell, self.spacing = spacing ** len(box), spacing
        self.matrix = self.rows(self.points)

    def density(self, x: np.ndarray, to: np.ndarray) -> np.ndarray:
        """From (rows, size) to (rows or 1, count, size)."""
        variance = (self.sigma(x) ** 2 * self.dt)[:, None]
        gaps = ((to - (x + self.drift(x) * self.dt)[:, None]) ** 2).sum(2)
        return np.exp(-gaps / (2 * variance)) / (2 * np.pi * variance) ** (x.shape[1] / 2)

    def rows(self, x: np.ndarray) -> sparse.csr_array:
        reach, shape = (
            math.ceil(7 * self.sigma(x).max() * math.sqrt(self.dt) / self.spacing),
            [*map(len, self.axes)],
        )
        offsets = np.stack(np.meshgrid(*[np.arange(-reach, reach + 1)] * len(shape)), -1).reshape(
            -1, len(shape)
        )
        centres = ((x + self.drift(x) * self.dt - self.points[0]) / self.spacing).round().clip(-1e6, 1e6)
        index = centres.astype(int)[:, None] + offsets
        columns = np.ravel_multi_index(tuple(np.moveaxis(index, 2, 0)), shape, mode="clip")
        values = self.density(x, self.points[columns]) * self.cell * ((index >= 0) & (index < shape)).all(2)
        starts = np.arange(len(x) + 1) * len(offsets)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(x), len(self.points)))

    def solve(
        self, start: Any, steps: int, last: np.ndarray, factors: dict[int, np.ndarray] | None = None
    ) -> float:
        """The mean of `last` at the last step but one, times each of `factors` at its own step."""
        law = self.rows(np.array([start], float).reshape(1, -1)).toarray()[0]
        for k in range(1, steps):
            law = law * (factors or {}).get(k, 1)
            law = law @ self.matrix if k < steps - 1 else law
        return float(law @ last)

    def landing(self, *ends: Any) -> np.ndarray:
        return self.density(self.points, np.array(ends, float).reshape(1, len(ends), -1))


def landscape(
    formula: str,
    potential: Field,
    sigma: float,
    ends: Any,
    duration: float,
    steps: int,
    box: Any,
    side: Field,
) -> Problem:
    """`side` tells the routes apart by the state at half time."""

    def exact() -> tuple[float, float]:
        lattice = Lattice(slope(potential), sigma, box, duration / steps)
        last = lattice.landing(ends[1])[:, 0]
        whole, part = (
            lattice.solve(ends[0], steps, last, each) for each in ({}, {steps // 2: side(lattice.points)})
        )
        return math.log(whole), part / whole

    spec = f"""{formula}
        process {{ dX = -∇V(X[0], X[1])*dt + {sigma}*dB, X0 = {ends[0]}, T = {duration}, steps = {steps} }}
        condition {{ given = {ends[1]} }}"""
    return Problem(spec, exact, lambda paths: side(paths[:, paths.shape[1] // 2]))


def bumps(*rows: tuple[float, float, float, float]) -> tuple[str, Field]:
    """Gaussian hills (height, x, y, squared width), as a formula and a function."""
    text = " + ".join(f"({h})*exp(-((x - ({a}))^2 + (y - ({b}))^2)/{w})" for h, a, b, w in rows)
    return text, lambda p: sum(
        h * np.exp(-((p[:, 0] - a) ** 2 + (p[:, 1] - b) ** 2) / w) for h, a, b, w in rows
    )


def ring(height: float = 1.35, sigma: float = 0.4, duration: float = 4, hidden: int = 0) -> Problem:
    """With `hidden`, that many more coordinates follow the first, and are not observed."""
    text, hill = bumps((height, 0, 1, 0.3))
    formula = f"V(x, y) = 2*(x^2 + y^2 - 1)^2 + {text}"

    def potential(p: np.ndarray) -> np.ndarray:
        return 2 * ((p**2).sum(1) - 1) ** 2 + hill(p)

    ends, box = ([-0.8, 0.6], [0.8, 0.6]), [(-1.7, 1.7)] * 2
    plane = landscape(formula, potential, sigma, ends, duration, 100, box, lambda p: p[:, 1] < 0)
    if not hidden:
        return plane
    followers = "".join(f", X[{i + 1}] - X[{i + 2}]" for i in range(hidden))
    spec = f"""{formula}
        F(p) = -∇V(p[0], p[1])
        process {{
          dX = [F(X)[0], F(X)[1]{followers}]*dt + {sigma}*dB
          X0 = {ends[0] + [0] * hidden}, T = {duration}, steps = 100
        }}
        condition {{ Y = X(T)[0:2], given = {ends[1]} }}"""
    return Problem(spec, plane.exact, plane.feature)


def ring_in_a_field() -> Problem:
    """The field's first cosine and sine go round the ring, and its 22 other modes decay."""
    plane, wave = ring(), np.sin(2 * np.pi * np.arange(24) / 24)
    spec = """
        space { D = torus(24) }
        covariance { C = 79.478418*(40 - Δ)^(-1) }
        c = sqrt(2)*cos(2*pi*x)
        s = sqrt(2)*sin(2*pi*x)
        u(f) = mean(f*c)
        v(f) = mean(f*s)
        top(f) = 9*exp(-(u(f)^2 + (v(f) - 1)^2)/0.3)
        pull(f) = 8*(1 - u(f)^2 - v(f)^2) + 1 + top(f)
        process {
          dX = (pull(X)*(u(X)*c + v(X)*s) - top(X)*s - X)*dt + 0.4*dB
          X0 = 0.6*s - 0.8*c, T = 4, steps = 100
        }
        condition { Y = [u(X(T)), v(X(T))], given = [0.8, 0.6] }"""
    return Problem(spec, plane.exact, lambda paths: paths[:, paths.shape[1] // 2] @ wave < 0)


def hills(rows: list[tuple[float, float, float, float]], wall: float, *settings: Any) -> Problem:
    text, hill = bumps(*rows)
    formula = f"V(x, y) = {wall}*(x^4 + y^4) + {text}"
    return landscape(formula, lambda p: wall * (p**4).sum(1) + hill(p), *settings)


MULLER_BROWN = [
    (-200, -1, 0, -10, 1, 0),
    (-100, -1, 0, -10, 0, 0.5),
    (-170, -6.5, 11, -6.5, -0.5, 1.5),
    (15, 0.7, 0.6, 0.7, -1, 1),
]
MULLER_BROWN_ENDS = [-0.558, 1.442], [0.623, 0.028]
MULLER_BROWN_CHAIN = 0.35, 3, 200  # σ, T and the steps


def muller_brown_potential(p: np.ndarray) -> np.ndarray:
    """In units of 100."""
    terms = ((h, a, b, c, p[:, 0] - u, p[:, 1] - v) for h, a, b, c, u, v in MULLER_BROWN)
    return sum(h / 100 * np.exp(a * x * x + b * x * y + c * y * y) for h, a, b, c, x, y in terms)


def muller_brown() -> Problem:
    sigma, duration, steps = MULLER_BROWN_CHAIN
    terms = (
        f"({h / 100})*exp(({a})*(x - ({u}))^2 + {b}*(x - ({u}))*(y - {v}) + ({c})*(y - {v})^2)"
        for h, a, b, c, u, v in MULLER_BROWN
    )
    formula, box = f"V(x, y) = {' + '.join(terms)}", [(-1.7, 1.3), (-0.5, 2.2)]
    return landscape(
        formula,
        muller_brown_potential,
        sigma,
        MULLER_BROWN_ENDS,
        duration,
        steps,
        box,
        lambda p: p[:, 1] < 0.8,
    )


def roots(pace: int, given: float, rate: float = 0) -> Problem:
    """Y = sin(pace X), of a linear chain from 0.1."""

    def exact() -> tuple[float, float]:
        mean, covariance = linear_chain([[1 - rate / 100]], [[0.1]], [0.1], 100)
        turns = 2 * np.pi * np.arange(-40, 41)
        points = np.r_[math.asin(given) + turns, np.pi - math.asin(given) + turns] / pace
        parts = stats.norm.pdf(points, mean[-1], covariance[-1, -1] ** 0.5) / (pace * math.sqrt(1 - given**2))
        return math.log(parts.sum()), parts[abs(points) > 1].sum() / parts.sum()

    spec = f"process {{ dX = -{rate}*X*dt + dB, X0 = 0.1, steps = 100 }}\n"
    return Problem(
        spec + f"condition {{ Y = sin({pace}*X(T)), given = {given} }}", exact, lambda p: abs(p[:, -1]) > 1
    )


def linear_chain(step: Any, noise: Any, start: Any, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of all the states after the start, in a row, for X' = step X + noise ξ."""
    step, noise = np.array(step, float), np.array(noise, float)
    powers = [np.linalg.matrix_power(step, k) for k in range(steps + 1)]
    root = np.block([[powers[i - j] @ noise * (j <= i) for j in range(steps)] for i in range(steps)])
    return np.concatenate([power @ start for power in powers[1:]]), root @ root.T


def read_linear(
    chain: tuple[np.ndarray, np.ndarray], places: list[int], values: Any, noise: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The values' log density, and every state's mean and deviation given them."""
    mean, covariance = chain
    total = covariance[np.ix_(places, places)] + noise**2 * np.eye(len(places))
    gain = np.linalg.solve(total, covariance[places]).T
    deviation = np.sqrt(np.diag(covariance - gain @ covariance[places]).clip(0))
    return (
        stats.multivariate_normal(mean[places], total).logpdf(values),
        mean + gain @ (values - mean[places]),
        deviation,
    )


def linear(
    process: str, condition: str, chain: Any, places: list[int], values: Any, noise: float, **query: Any
) -> Problem:
    spec = f"{process}\ncondition {{ {condition}, noise = {noise} }}"
    return Problem(
        spec, lambda: (read_linear(linear_chain(*chain), places, values, noise)[0], None), query=query
    )


def event(
    drift: tuple[str, Field], start: float, duration: float, y: str, low: float, high: float, box: Any
) -> Problem:
    """Of a chain with unit noise and 100 steps. The lattice's cells end at the box's start."""
    dt = duration / 100

    def exact() -> tuple[float, None]:
        lattice = Lattice(drift[1], 1.0, [box], dt, math.sqrt(dt) * 200)
        x = lattice.points[:, 0]
        ends = x + drift[1](lattice.points)[:, 0] * dt
        chance = stats.norm.sf(low, ends, dt**0.5) - stats.norm.sf(high, ends, dt**0.5)
        if y == "X(T)":
            return math.log(lattice.solve(start, 100, chance)), None
        law, total = lattice.rows(np.array([[start]])).toarray()[0], 0.0
        for _ in range(99):
            law = law * ((x < low) | (x > high))
            total, law = total + law @ chance, law @ lattice.matrix
        return math.log(total), None

    keys = "".join(f", {key} = {end}" for key, end in (("above", low), ("below", high)) if math.isfinite(end))
    process = f"process {{ dX = ({drift[0]})*dt + dB, X0 = {start}, T = {duration}, steps = 100 }}"
    return Problem(f"{process}\ncondition {{ Y = {y}{keys} }}", exact)


def square_root(sigma: float, start: float, end: float) -> Problem:
    """The equation's own density, with the steps left open."""
    scale = 4 / (sigma**2 * -math.expm1(-1))
    density = scale * stats.ncx2.pdf(scale * end, 2 / sigma**2, scale * start / math.e)
    spec = (
        f"process {{ dX = (0.5 - X)*dt + {sigma}*sqrt(X)*dB, X0 = {start} }}\ncondition {{ given = {end} }}"
    )
    return Problem(spec, lambda: (math.log(density), None))


SERIES = [
    0.9,
    1.2,
    0.8,
    1.1,
    0.5,
    -0.2,
    -0.9,
    -1.3,
    -0.8,
    -1.0,
    -1.1,
    -0.4,
    -0.9,
    0.1,
    0.7,
    1.3,
    0.9,
    1.0,
    0.6,
    1.1,
]


def well_series(depth: float, sigma: float, fixed: bool) -> Problem:
    """A double well that is read 20 times. Unless `fixed`, its depth and noise and Y are given later."""

    def exact() -> tuple[float, None]:
        lattice = Lattice(lambda x: depth * (x - x**3), sigma, [(-3, 3)], 0.05, 4)
        factors = {10 * i + 10: stats.norm.pdf(y, lattice.points[:, 0], 0.3) for i, y in enumerate(SERIES)}
        return math.log(lattice.solve(1, 200, lattice.matrix @ factors.pop(200), factors)), None

    top = f"a = {depth}\nc = {sigma}" if fixed else "a = parameter(0.5, 3)\nc = parameter(0.5, 1.2)"
    readings = ", ".join(f"X({i / 2})" for i in range(1, 21))
    spec = f"""{top}
        process {{ dX = a*(X - X^3)*dt + c*dB, X0 = 1, T = 10, steps = 200 }}
        condition {{ Y = [{readings}], noise = 0.3{f", given = {SERIES}" * fixed} }}"""
    return Problem(
        spec, exact, query={} if fixed else {"given": SERIES, "parameters": {"a": depth, "c": sigma}}
    )


def inertia(condition: str, weigh: Callable[[np.ndarray, float], np.ndarray]) -> Problem:
    """A double well with inertia. If the velocity is on a lattice, then so is the position."""
    dt, sigma, steps = 0.05, 0.7, 100

    def exact() -> tuple[float, None]:
        dv = sigma * math.sqrt(dt) / 1.2
        turns, v = np.arange(-30, 31), np.arange(-30, 31) * dv
        x = -1 + np.arange(-200, 520) * dv * dt
        mean = v + (4 * (x - x**3)[:, None] - v) * dt
        kernel = stats.norm.pdf(v, mean[..., None], sigma * math.sqrt(dt)) * dv
        law = 1.0 * np.outer(np.arange(len(x)) == 200, turns == 0)
        for _ in range(steps - 2):
            moved = law[..., None] * kernel
            law = sum(np.roll(moved[:, j], turn, 0) for j, turn in enumerate(turns))
        return math.log((law * weigh(x[:, None] + (v + mean) * dt, sigma * dt**1.5)).sum()), None

    equation = f"[X[1], 4*(X[0] - X[0]^3) - X[1]]*dt + [0, {sigma}]*dB"
    process = f"process {{ dX = {equation}, X0 = [-1, 0], T = 5, steps = {steps} }}"
    return Problem(f"{process}\ncondition {{ {condition} }}", exact)


OU, WELL = ("-X", lambda x: -x), ("8*(X - X^3)", lambda x: 8 * (x - x**3))
OSCILLATOR = "process { dX = [X[1], -4*X[0] - 0.5*X[1]]*dt + [0, 1]*dB, X0 = [1, 0], T = 2, steps = 100 }"
SWING = [[1, 0.02], [-0.08, 0.99]], [[0], [0.02**0.5]], [1, 0], 100
THRICE = [0.8, -1.2, 1.5]
PROBLEMS = {
    "ring": ring(),
    "ring, colder": ring(1.0, 0.3, 5),
    "ring in 8 dimensions": ring(hidden=6),
    "ring in a field": ring_in_a_field(),
    "three holes": hills(
        [(3, 0, 1 / 3, 1), (-3, 0, 5 / 3, 1), (-5, 1, 0, 1), (-5, -1, 0, 1)], 0.2,
        0.6, ([-1, 0], [1, 0]), 6, 100, [(-2.2, 2.2), (-1.8, 2.6)], lambda p: p[:, 1] > 0.7,
    ),
    "four gaps": hills(
        [(3, 0, 0, 0.1), (2.5, 0.1, 0.8, 0.08), (2.5, -0.1, -0.8, 0.08)], 0.05,
        0.5, ([-1.2, 0.1], [1.2, 0]), 3, 100, [(-2.8, 2.8)] * 2, lambda p: p[:, 1] < 0,
    ),
    "Müller–Brown": muller_brown(),
    "sin(3X)": roots(3, 0.5),
    "sin(8X) near its peak": roots(8, 0.95, 0.5),
    "square root": square_root(0.9, 0.2, 0.05),
    "three readings": linear(
        "process { dX = -X*dt + dB, X0 = 0, T = 2, steps = 100 }", "Y = [X(0.5), X(1.2), X(T)]",
        ([[0.98]], [[0.02**0.5]], [0], 100), [24, 59, 99], THRICE, 0.1, given=THRICE,
    ),
    "oscillator": linear(
        OSCILLATOR, f"Y = [X(0.5)[0], X(1.2)[0], X(T)[0]], given = {THRICE}",
        SWING, [48, 118, 198], THRICE, 0.1,
    ),
    "oscillator, pinned": linear(OSCILLATOR, "given = [1, 2]", SWING, [198, 199], [1, 2], 0),
    "20 readings": well_series(2, 0.8, True),
    "20 readings, 2 parameters": well_series(2, 0.8, False),
    "above at T": event(OU, 0, 2, "X(T)", 3.5, math.inf, (-4, 6)),
    "above at any time": event(OU, 0, 2, "X(t)", 3.5, math.inf, (-4, 6)),
    "well, between": event(WELL, 1, 2, "X(T)", -1.2, -1.1, (-2.5, 2.5)),
    "well, below at any time": event(WELL, 1, 4, "X(t)", -math.inf, -0.8, (-2.5, 2.5)),
    "inertia": inertia("Y = X(T)[0], given = 1", partial(stats.norm.pdf, 1)),
    "inertia, above": inertia("Y = X(T)[0], above = 0.8", partial(stats.norm.sf, 0.8)),
}  # fmt: skip
