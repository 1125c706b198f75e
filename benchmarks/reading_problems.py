"""Laws to train a bridge on, questions to ask it afterwards, and each question's exact answer.

Every law is a known map of normal variables, so tempered Monte Carlo on those gives its posterior.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.inference.conditions import FieldCondition

X = torch.linspace(0, 1, 32, dtype=torch.float64)
DISTANCE = (X - X[:, None]).abs()
MATERN = (1 + DISTANCE / 0.1) * (-DISTANCE / 0.1).exp()
ROOT = torch.linalg.cholesky(MATERN)
BLUR = (0.1 + X[:, None]) * (-(DISTANCE**2) / 0.005).exp() / 4
GAIN = MATERN @ BLUR.T @ torch.linalg.inv(BLUR @ MATERN @ BLUR.T + 0.3**2 * torch.eye(32))
POSTERIOR_ROOT = torch.linalg.cholesky(MATERN - GAIN @ BLUR @ MATERN)
NEARLY_EXACT = 0.01  # of a reading's own spread: the noise with which the reference takes a constraint


def reading(formula: Callable[[Tensor], Tensor], noise: float = 0.0, affine: bool = True) -> FieldCondition:
    """Of the target's values as (batch, point or entry)."""
    return FieldCondition(lambda x0, x1: formula(x1.flatten(1)), noise, frozenset({"x1"} if affine else ()))


def points(places: list[int] | slice, noise: float = 0.0) -> FieldCondition:
    return reading(lambda u: u[:, places], noise)


@dataclass(frozen=True)
class Law:
    """`target(normals, x0)` draws x1 given x0, and `source(count, random)` draws x0 if there is one."""

    space: str
    normals: int
    target: Callable[[Tensor, Tensor], Tensor]
    questions: dict[str, dict[str, FieldCondition]]
    source: Callable[[int, torch.Generator], Tensor] | None = None
    options: str = ""
    minutes: float = 0.5
    period: float = field(default=0.0, kw_only=True)

    @property
    def spec(self) -> str:
        x0 = 'field("a")' if self.source else "gaussian"
        return f'{self.space}\ncoupling {{ x0 = {x0}, x1 = field("u"{self.options}) }}'

    def pairs(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        random = torch.Generator().manual_seed(seed)
        x0 = self.source(count, random) if self.source else torch.empty(count, 0)
        return x0, self.target(_normal(count, self.normals, random), x0)

    def difference(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b + self.period / 2) % self.period - self.period / 2 if self.period else a - b

    def posterior(
        self, x0: Tensor, conditions: dict[str, FieldCondition], given: dict[str, Tensor], count: int = 4000
    ) -> Tensor:
        """Exact draws for one case, by tempering with Crank-Nicolson moves about a fitted Gaussian."""
        random, values = torch.Generator().manual_seed(0), torch.cat([given[c].flatten() for c in conditions])
        z = _normal(count, self.normals, random)

        def read(z: Tensor) -> list[Tensor]:
            return [c.observe(None, self.target(z, x0[None])).reshape(count, -1) for c in conditions.values()]

        each = zip(conditions.values(), read(z), strict=True)
        noise = torch.cat([(NEARLY_EXACT * y.std(0)).clamp_min(c.noise) for c, y in each])

        def misfit(z: Tensor) -> Tensor:
            return (self.difference(torch.cat(read(z), 1), values) / noise).square().nansum(1) / 2

        heat, energy = 0.0, misfit(z)
        while heat < 1:
            rise = 1 - heat
            while (weights := (-rise * energy).softmax(0)).square().sum() > 1.7 / count and rise > 1e-12:
                rise *= 0.8
            heat, kept = heat + rise + 1e-15, torch.multinomial(weights, count, True, generator=random)
            z, energy = z[kept], energy[kept]
            centre, root = z.mean(0), torch.linalg.cholesky(z.T.cov() + 1e-12 * torch.eye(self.normals))
            white = torch.linalg.solve_triangular(root, (z - centre).T, upper=False).T
            for move in range(15 if heat < 1 else 90):
                step = (0.9, 0.3, 0.1)[move % 3]
                other = math.sqrt(1 - step**2) * white + step * _normal(count, self.normals, random)
                tried = misfit(there := centre + other @ root.T)
                gain = heat * (energy - tried) + (z**2 - there**2 + other**2 - white**2).sum(1) / 2
                taken = torch.rand(count, generator=random).log() < gain
                z[taken], white[taken], energy[taken] = there[taken], other[taken], tried[taken]
        return self.target(z, x0[None])


def _normal(count: int, size: int, random: torch.Generator) -> Tensor:
    return torch.randn(count, size, generator=random, dtype=torch.float64)


def _blurred(count: int, random: torch.Generator) -> Tensor:
    return _normal(count, 32, random) @ (BLUR @ ROOT).T + 0.3 * _normal(count, 32, random)


def _waves(count: int, random: torch.Generator) -> Tensor:
    k = torch.arange(-4, 5)[:, None]
    phases = math.tau * k * torch.arange(32, dtype=torch.float64) / 32
    return _normal(count, 18, random) @ torch.cat([phases.cos() / (2 + k**2), phases.sin() / (2 + k**2)])


def _steps(z: Tensor, _: Tensor) -> Tensor:
    jumps = 0.05 + 0.9 * torch.special.ndtr(z[:, :3])
    return z[:, 3:].gather(1, (torch.linspace(0, 1, 64)[:, None] > jumps[:, None]).sum(-1))


def _mixture(z: Tensor, _: Tensor) -> Tensor:
    """Three clusters of unlike weights, widths and slants."""
    cluster = torch.bucketize(torch.special.ndtr(z[:, 0]), z.new_tensor([0.5, 0.8]))
    centres = z.new_tensor([[0, 2, 0, 1], [0.5, -2, 1, -1], [-1, 0, -3, 0]])
    roots = _normal(12, 4, torch.Generator().manual_seed(5)).view(3, 4, 4)
    roots = (roots + 2 * torch.eye(4)) * z.new_tensor([0.25, 0.08, 0.15])[:, None, None]
    return centres[cluster] + (roots[cluster] @ z[:, 1:, None])[..., 0]


def _smooth(z: Tensor) -> Tensor:
    return z @ ROOT.T


LINE, FIVE = "space { D = box(32) }", [2, 9, 15, 22, 28]
BLOCK = reading(lambda u: u[:, 8:16].mean(1))
LAWS = {
    "gaussian": Law(
        LINE,
        32,
        lambda z, x0: x0 @ GAIN.T + z @ POSTERIOR_ROOT.T,
        {
            "5 readings, exact block mean": {"wells": points(FIVE, 0.1), "block": BLOCK},
            "8 exact values": {"wells": points(slice(1, None, 4))},
            "survey": {"survey": points(slice(None), 0.05)},
            "slopes": {"slopes": reading(lambda u: u.diff()[:, ::5], 0.03)},
            "maximum": {"peak": reading(lambda u: u.amax(1), 0.05, False)},
            "exact mean square": {"energy": reading(lambda u: u.square().mean(1), 0, False)},
            "4 products": {"products": reading(lambda u: u[:, 0:16:4] * u[:, 16::4], 0.05, False)},
        },
        _blurred,
        minutes=0.7,
    ),
    "two modes": Law(
        "space { D = torus(32) }",
        2,
        lambda z, x0: z[:, :1].sign() * x0,
        {
            "a rough reading": {"well": points([7], 1.0)},
            "10 readings": {"wells": points(slice(1, 31, 3), 0.3)},
        },
        _waves,
    ),
    "steps": Law(
        "space { D = box(64) }",
        7,
        _steps,
        {
            "2 readings": {"wells": points([15, 45], 0.2)},
            "8 readings": {"wells": points(slice(4, None, 8), 0.05)},
            "survey": {"survey": points(slice(None), 0.5)},
            "4 exact block means": {"blocks": reading(lambda u: u.unflatten(1, (4, 16)).mean(2))},
        },
        minutes=1,
    ),
    "lognormal": Law(
        LINE,
        32,
        lambda z, _: _smooth(z).exp(),
        {
            "5 readings": {"wells": points(FIVE, 0.1)},
            "exact total": {"total": reading(lambda u: u.sum(1))},
            "5 exact values, exact block mean": {"wells": points(FIVE), "block": BLOCK},
        },
        options=", transform = log",
    ),
    "rain": Law(
        LINE,
        32,
        lambda z, _: _smooth(z).relu(),
        {"5 readings": {"wells": points(FIVE, 0.05)}, "exact total": {"total": reading(lambda u: u.sum(1))}},
        options=", lower = 0",
    ),
    "two values": Law(
        LINE,
        32,
        lambda z, _: 7.5 + 4.5 * _smooth(z).sign(),
        {
            "8 exact values": {"wells": points(slice(1, None, 4))},
            "4 block means": {"blocks": reading(lambda u: u.unflatten(1, (4, 8)).mean(2), 0.5)},
            "exact total": {"total": reading(lambda u: u.sum(1))},
        },
        options=", values = [3, 12]",
    ),
    "angle": Law(
        LINE,
        32,
        lambda z, _: (60 * _smooth(z)) % 360,
        {"5 readings": {"wells": points(FIVE, 5.0)}},
        options=", period = 360",
        period=360,
    ),
    "clusters": Law(
        "",
        5,
        _mixture,
        {
            "1 exact entry": {"entry": points([0])},
            "exact sum, 1 reading": {"sum": reading(lambda u: u.sum(1)), "entry": points([0], 0.2)},
            "length": {"length": reading(lambda u: u.norm(dim=1), 0.1, False)},
        },
        options=", axes = [sample, channel]",
    ),
}


def asked(law: Law, conditions: dict[str, FieldCondition], cases: int, seed: int) -> tuple[Tensor, dict]:
    """x0 and the readings of a hidden x1, for some cases."""
    (x0, x1), random = law.pairs(cases, 100 + seed), np.random.default_rng(seed)
    exact = {name: condition.observe(None, x1) for name, condition in conditions.items()}
    return x0, {
        name: y + conditions[name].noise * torch.from_numpy(random.standard_normal(y.shape))
        for name, y in exact.items()
    }
