"""The exact bridge of a Gaussian chain with independent coordinates, from transition matrices on a grid."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain

POINTS_PER_DEVIATION = 1.5  # the trapezoidal rule on a Gaussian is then exact to rounding
POINTS = range(300, 1500)
MOST_COORDINATES = 16


class Marginals(NamedTuple):
    mean: Tensor  # (steps + 1, size)
    deviation: Tensor

    @classmethod
    def of(cls, paths: Tensor) -> "Marginals":
        """From paths (draw, time, ...), unweighted."""
        deviation, mean = torch.std_mean(paths.reshape(*paths.shape[:2], -1), 0)
        return cls(mean.double(), deviation.double())

    def errors(self, other: "Marginals") -> dict[str, float]:
        """The two forms of the slides' MV, with the errors' Euclidean lengths over the coordinates."""
        mean, deviation = ((a - b).norm(dim=1) for a, b in zip(self, other, strict=True))
        return {"mvc": float((mean + deviation).sqrt().mean()), "mvw2": float(mean.hypot(deviation).mean())}


def exact_bridge(chain: Chain, end: Tensor, visited: Tensor) -> tuple[Marginals, float] | None:
    """The marginals given X_T = end, and log p(end | X0), on a grid around `visited` states (rows, size).

    None if the coordinates interact, or if the grid cannot resolve the steps that the bridge takes.
    """
    if chain.on_sphere or chain.size > MOST_COORDINATES:
        return None
    probes, parts = visited[:: max(len(visited) // 64, 1)], []
    for i in range(chain.size):
        line = _Coordinate(chain, i)
        for k in range(0, chain.steps, math.ceil(chain.steps / 8)):
            step = chain.increment(k, probes)
            together = torch.stack(
                [step.shift[:, [i]], step.factor.times(torch.ones_like(probes))[:, [i]].abs()]
            )
            alone = torch.stack(line.step(k, probes[:, [i]]))
            if step.factor.matrix is not None or not torch.allclose(
                alone, together, rtol=1e-10, equal_nan=True
            ):
                return None
        low, high = float(visited[:, i].min()), float(visited[:, i].max())
        if not (part := _scalar_bridge(line, float(end[i]), 1.3 * low - 0.3 * high, 1.3 * high - 0.3 * low)):
            return None
        parts.append(part)
    columns = zip(*(marginals for marginals, _ in parts), strict=True)
    log_density = sum(density for _, density in parts)
    return Marginals(*(torch.cat(column, 1).cpu() for column in columns)), log_density


class _Coordinate(NamedTuple):
    """One coordinate's chain, with the others held at their start."""

    chain: Chain
    place: int

    def step(self, k: int, x: Tensor) -> tuple[Tensor, Tensor]:
        """The increment's mean and standard deviation. Each is (rows, 1), as x is."""
        states = self.chain.start.repeat(len(x), 1)
        states[:, self.place] = x[:, 0]
        shift, factor = self.chain.increment(k, states)
        return shift[:, self.place, None], factor.scale.expand_as(states)[:, self.place, None].abs()


def _scalar_bridge(line: _Coordinate, end: float, low: float, high: float) -> tuple[Marginals, float] | None:
    chain, start = line.chain, line.chain.start[:, line.place, None]

    def kernel(k: int, sources: Tensor, targets: Tensor) -> Tensor:
        shift, scale = line.step(k, sources)
        gap = (targets.T - sources - shift) / scale
        return ((-gap.square() / 2).clamp_min(-700).exp() / (scale * math.sqrt(2 * math.pi))).nan_to_num(0, 0)

    ends, last = chain.tensor([[float(start)], [end]]), chain.steps - 1
    finest = min(float(line.step(k, ends)[1].min()) for k in (0, last))
    count = max(math.ceil(2 * POINTS_PER_DEVIATION * (high - low) / max(finest, 1e-300)), POINTS.start)
    if count not in POINTS or chain.steps < 2:
        return None
    points = torch.linspace(low, high, count, dtype=torch.float64, device=chain.device)[:, None]
    spacing = (high - low) / (count - 1)
    steps = (torch.cat(line.step(k, points)).nan_to_num() for k in range(last))
    steady = all(map(next(steps).equal, steps))
    fixed = kernel(0, points, points) * spacing if steady else None

    def matrix(k: int) -> Tensor:
        return kernel(k, points, points) * spacing if fixed is None else fixed

    forward, backward = [kernel(0, start, points)[0] * spacing], [kernel(last, points, ends[1:])[:, 0]]
    for k in range(1, last):
        forward.append(forward[-1] @ matrix(k))
        backward.append(matrix(last - k) @ backward[-1])
    joint = torch.stack(forward) * torch.stack(backward[::-1])
    law = joint / joint.sum(1, keepdim=True)
    too_fine = line.step(0, points)[1] < POINTS_PER_DEVIATION * spacing / 2
    resolved, contained = (law @ too_fine.double()).max() < 1e-4, law[:, [0, -1]].max() < 1e-6
    if not (joint[0].sum() > 1e-250 and resolved and contained):
        return None
    mean = law @ points
    deviation = (law * (points.T - mean) ** 2).sum(1, keepdim=True).sqrt()
    pinned = torch.zeros_like(ends[:1])
    marginals = Marginals(torch.cat([ends[:1], mean, ends[1:]]), torch.cat([pinned, deviation, pinned]))
    return marginals, math.log(joint[0].sum())
