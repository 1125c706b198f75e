"""Telling routes apart: by where they go, whenever they get there, and by where they are when read."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.observation import Observation

POINTS = 32
PATH_POINTS = 24
GAP = 0.7  # paths are sparser than this between two routes, compared with the smaller one's middle
LEAST_CROWD = 5


class Outlines(NamedTuple):
    """Each array is (tube, value, point, size)."""

    points: Tensor  # evenly spaced along each tube
    variances: Tensor
    read: Tensor  # its states at the stops
    read_variances: Tensor

    @classmethod
    def of(
        cls, observation: Observation, states: Tensor, variances: Tensor, ends: Tensor, groups: int
    ) -> "Outlines":
        """From (step, tube × value, size)."""
        states, variances = (
            _until(each, ends).transpose(0, 1).nan_to_num(0, 0, 0) for each in (states, variances)
        )
        usual = variances.mean(1).unflatten(0, (-1, groups)).median(0).values.repeat(len(ends) // groups, 1)
        usual = usual[:, None] + 1e-12 * states.square().amax(1, keepdim=True) + 1e-300
        lengths = (states.diff(dim=1).square() / usual).sum(2).sqrt()
        points, spreads = along(lengths, torch.linspace(0, 1, POINTS).to(states), states, variances)
        spacing = points.diff(dim=1).square()
        spreads = spreads + torch.cat([spacing, spacing[:, -1:]], 1) / 4 + 0.01 * usual
        stops = [stop.step for stop in observation.stops]
        parts = points, spreads, states[:, stops], variances[:, stops] + 1e-3 * usual
        return cls(*(part.unflatten(0, (-1, groups)) for part in parts))

    def distance(self, chosen: Tensor) -> Tensor:
        """From each tube to its value's chosen one, in standard deviations where they are furthest apart."""
        points, variances, read, read_variances = (
            part[chosen, torch.arange(len(chosen), device=chosen.device)] for part in self
        )
        gaps = (self.points[:, :, :, None] - points[:, None]).square()
        gaps = (gaps / (self.variances[:, :, :, None] + variances[:, None])).sum(4)
        when_read = ((self.read - read).square() / (self.read_variances + read_variances)).sum(3).amax(2)
        return gaps.amin(2).amax(2).maximum(gaps.amin(3).amax(2)).maximum(when_read).sqrt()

    def misfit(self, observation: Observation, states: Tensor, ends: Tensor) -> Tensor:
        """Of paths (step, value × path, size) to each tube: (tube, value, path)."""
        paths = _until(states, ends).transpose(0, 1).unflatten(0, (self.points.shape[1], -1))
        stops = [stop.step for stop in observation.stops]
        visited = paths[:, :, torch.linspace(0, stops[-1], PATH_POINTS).round().long().to(ends.device)]
        scale = self.variances.mean(2).median(0).values.rsqrt()[:, None]
        visited, found = (visited * scale[:, None]).flatten(1, 2), []
        for points, read, variances in zip(self.points, self.read, self.read_variances, strict=True):
            gaps = torch.cdist(visited, points * scale).unflatten(1, (-1, PATH_POINTS)).square()
            when_read = ((paths[:, :, stops] - read[:, None]).square() / variances[:, None]).sum((2, 3))
            found.append(gaps.amin(2).mean(2) + gaps.amin(3).mean(2) + when_read)
        return torch.stack(found)


def merged(misfits: Tensor) -> Tensor:
    """Each route's label, from paths' misfits (route, path).

    A route joins the busier one from which it is least parted, unless there is a gap. It joins only one, or a
    few stray paths between two routes would make them one.
    """
    nearest, labels = misfits.argmin(0), torch.arange(len(misfits))
    counts = nearest.bincount(minlength=len(misfits))
    busiest = counts.argsort(descending=True, stable=True)[: int(counts.count_nonzero())].tolist()
    for place, b in enumerate(busiest[1:], 1):
        overlap, a = max((_overlap(misfits, nearest, a, b), a) for a in busiest[:place])
        if overlap > GAP:
            labels[b] = labels[a]
    return labels


def _overlap(misfits: Tensor, nearest: Tensor, a: int, b: int) -> float:
    """How dense the paths are between two routes, compared with the smaller one's middle."""
    leaning = (misfits[a] - misfits[b])[(nearest == a) | (nearest == b)].nan_to_num(0)
    middles = [float(side.median().nan_to_num()) for side in (leaning[leaning <= 0], leaning[leaning > 0])]
    width = (middles[1] - middles[0]) / 4
    between, *crowds = (int(((leaning - at).abs() <= width).sum()) for at in (0, *middles))
    return between / min(crowds) if min(crowds) >= LEAST_CROWD else 0.0


def along(lengths: Tensor, shares: Tensor, *curves: Tensor) -> list[Tensor]:
    """Curves (tube, step, size) at these shares of the way, given the length of each step."""
    travelled = torch.nn.functional.pad(lengths.nan_to_num(0, 0, 0).add(1e-9).cumsum(1), (1, 0))
    marks = travelled[:, -1:] * shares
    after = torch.searchsorted(travelled, marks).clamp(1, lengths.shape[1])
    low, high = travelled.gather(1, after - 1), travelled.gather(1, after)
    share, after = ((marks - low) / (high - low)).nan_to_num().clamp(0, 1)[..., None], after[..., None]
    return [
        curve.take_along_dim(after - 1, 1).lerp(curve.take_along_dim(after, 1), share) for curve in curves
    ]


def _until(values: Tensor, ends: Tensor) -> Tensor:
    """Held from each path's end on."""
    steps = torch.arange(len(values), device=ends.device)[:, None].minimum(ends)
    return values.take_along_dim(steps[..., None], 0)
