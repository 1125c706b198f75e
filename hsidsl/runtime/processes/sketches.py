"""Routes in the few coordinates that tell them apart, where matrices are cheap however large the state is."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hsidsl.runtime.processes.tubes import Problem

COORDINATES = 8
SAMPLED_STEPS = 16
NUDGE = 0.05  # of a coordinate's spread; a network in single precision allows no less


class Sketch(NamedTuple):
    chart: Tensor  # (size, coordinates): from a state to its coordinates
    axes: Tensor  # (coordinates, size): and back
    holds: Tensor  # (step, route, coordinates, coordinates): the feedback that keeps a path near its route
    spreads: Tensor  # the covariances of such paths


def sketch(problem: Problem, states: Tensor, counted: Tensor) -> Sketch:
    """Of routes (step, route, size) to one value. The principal axes of those `counted` are the coordinates.

    A path that is to stay on an unstable route pays least if each rate of growth is turned into the same rate
    of decay. Other directions need no feedback.
    """
    chain, statistics = problem.observation.chain_for(problem.values), problem.statistics
    scale, states = statistics.std.amax(0).clamp_min(1e-150), states.nan_to_num(0, 0, 0)
    sampled = torch.linspace(0, len(states) - 1, SAMPLED_STEPS).round().long().to(states.device)
    points = ((states[sampled] - chain.start) / scale * counted[:, None]).flatten(0, 1)
    principal = torch.linalg.svd(points, full_matrices=False).Vh[:COORDINATES]
    chart, axes = (principal / scale).T, principal * scale
    identity, stops = torch.eye(len(axes)).to(axes), problem.observation.ahead

    def nudged(k: int) -> Tensor:
        return (states[k] + NUDGE * pad(axes, (0, 0, 1, 0))[:, None]).flatten(0, 1)

    def slope_of(values: Tensor) -> Tensor:
        values = values.unflatten(0, (len(axes) + 1, -1))
        return ((values[1:] - values[:1]) / NUDGE).permute(1, 2, 0).nan_to_num(0, 0, 0)

    read = {}  # the projection on the directions that each reading fixes
    for stop in problem.observation.stops:
        slope = slope_of(problem.gap(stop, stop.step, nudged(stop.step))[0])
        read[stop.step] = torch.linalg.pinv(slope, rtol=0.1) @ slope
    holds, spreads = [], [0 * identity.expand(states.shape[1], -1, -1)]
    for k, left in enumerate(statistics.remaining_until([stop.step for stop in stops]).tolist()):
        slope = slope_of(chain.increment(k, nudged(k)).shift @ chart)
        rates, turn = torch.linalg.eigh((slope + slope.mT) / 2)
        holds.append(turn * (2 * rates).clamp(0, 1)[:, None] @ turn.mT)
        kept = (identity - read[stops[k].step] / left) @ (identity + slope - holds[k])
        noise = chain.increment(k, states[k]).factor.after(chart.T[None]).nan_to_num(0, 0, 0)
        spreads.append(kept @ spreads[k] @ kept.mT + noise @ noise.mT)
    return Sketch(chart, axes, torch.stack(holds), torch.stack(spreads))
