"""The exact bridge of an Euler chain with independent coordinates, from transition matrices on a grid."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, Coefficient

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
    process = chain.process
    if process.matrix is not None or process.sphere or chain.size > MOST_COORDINATES:
        return None
    probes, parts = visited[:: max(len(visited) // 64, 1)], []
    for i in range(chain.size):
        line = _coordinate(chain, i)
        for k in range(0, chain.steps, math.ceil(chain.steps / 8)):
            alone, together = line.step(k, probes[:, [i]], probes[:, [i]]), chain.step(k, probes, probes)
            if not torch.allclose(alone, together[:, [i]], rtol=1e-10, equal_nan=True):
                return None
        low, high = float(visited[:, i].min()), float(visited[:, i].max())
        if not (part := _scalar_bridge(line, float(end[i]), 1.3 * low - 0.3 * high, 1.3 * high - 0.3 * low)):
            return None
        parts.append(part)
    columns = zip(*(marginals for marginals, _ in parts), strict=True)
    log_density = sum(density for _, density in parts)
    return Marginals(*(torch.cat(column, 1).cpu() for column in columns)), log_density


def _coordinate(chain: Chain, i: int) -> Chain:
    """One coordinate's chain, with the others held at their start."""

    def along(coefficient: Coefficient) -> Coefficient:
        def restricted(t: Tensor, x: Tensor) -> Tensor:
            states = chain.start.repeat(len(x), 1)
            states[:, i] = x
            states = states.reshape(len(x), *chain.shape)
            return chain.tensor(coefficient(t, states)).expand_as(states).reshape(len(x), -1)[:, i]

        return restricted

    process = chain.process
    scale = process.scale and along(process.scale)
    alone = replace(process, drift=along(process.drift), scale=scale, start=chain.start[0, i])
    return alone.chain(chain.device)


def _scalar_bridge(chain: Chain, end: float, low: float, high: float) -> tuple[Marginals, float] | None:
    def step_deviation(k: int, x: Tensor) -> Tensor:
        return chain.factor(k, x).times(torch.ones_like(x)).abs()

    def kernel(k: int, sources: Tensor, targets: Tensor) -> Tensor:
        scale = step_deviation(k, sources)
        gap = (targets.T - sources - chain.shift(k, sources)) / scale
        return ((-gap.square() / 2).clamp_min(-700).exp() / (scale * math.sqrt(2 * math.pi))).nan_to_num(0, 0)

    ends, last = chain.tensor([[float(chain.start)], [end]]), chain.steps - 1
    finest = min(float(step_deviation(k, ends).min()) for k in (0, last))
    count = max(math.ceil(2 * POINTS_PER_DEVIATION * (high - low) / max(finest, 1e-300)), POINTS.start)
    if count not in POINTS or chain.steps < 2:
        return None
    points = torch.linspace(low, high, count, dtype=torch.float64, device=chain.device)[:, None]
    spacing = (high - low) / (count - 1)
    steps = (torch.cat([chain.shift(k, points), step_deviation(k, points)]).nan_to_num() for k in range(last))
    steady = all(map(next(steps).equal, steps))
    fixed = kernel(0, points, points) * spacing if steady else None

    def matrix(k: int) -> Tensor:
        return kernel(k, points, points) * spacing if fixed is None else fixed

    forward, backward = [kernel(0, chain.start, points)[0] * spacing], [kernel(last, points, ends[1:])[:, 0]]
    for k in range(1, last):
        forward.append(forward[-1] @ matrix(k))
        backward.append(matrix(last - k) @ backward[-1])
    joint = torch.stack(forward) * torch.stack(backward[::-1])
    law = joint / joint.sum(1, keepdim=True)
    too_fine = step_deviation(0, points) < POINTS_PER_DEVIATION * spacing / 2
    resolved, contained = (law @ too_fine.double()).max() < 1e-4, law[:, [0, -1]].max() < 1e-6
    if not (joint[0].sum() > 1e-250 and resolved and contained):
        return None
    mean = law @ points
    deviation = (law * (points.T - mean) ** 2).sum(1, keepdim=True).sqrt()
    pinned = torch.zeros_like(ends[:1])
    marginals = Marginals(torch.cat([ends[:1], mean, ends[1:]]), torch.cat([pinned, deviation, pinned]))
    return marginals, math.log(joint[0].sum())
