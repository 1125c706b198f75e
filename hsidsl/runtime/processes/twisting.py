"""The conditioned step of the chain made linear round some tubes, for paths that need not lie in them."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.intervals import as_reading
from hsidsl.runtime.processes.proposals import Dense, inverse_of_root, root
from hsidsl.runtime.processes.scout import SOFTNESS
from hsidsl.runtime.processes.stops import Stop
from hsidsl.runtime.processes.tubes import Problem, Site, Tubes, affine, fitted, integrate

EXACT = 1e-7  # the variance that stands for none, in units of one step's


class Forecasts(NamedTuple):
    """Of the next stop's δ from δ_{k+1}, given all later readings but not its own: N(maps · δ, spreads)."""

    later: Tensor  # -2 log h of those later readings
    maps: Tensor
    spreads: Tensor
    targets: Tensor  # the route's state at that stop
    values: Tensor  # and its residual and slope there, padded to the size of the largest stop
    slopes: Tensor
    bends: Tensor  # the variance that linearising the reading leaves out


class Twist:
    """Arrays are (step, tube, value, …). The rows of a batch are each value's paths in turn."""

    def __init__(self, problem: Problem, tubes: Tubes, ends: Tensor, tethered: bool) -> None:
        observation = self.observation = problem.observation
        local = observation.event or not observation.linear
        sites = problem.sites(tubes, ends, SOFTNESS if local else EXACT)
        solution, self.spreads, tethers = fitted(problem, tubes, sites, ends, tethered)

        def split(values: Tensor) -> Tensor:
            return values.nan_to_num(0, 0, 0).unflatten(1, (-1, len(problem.values)))

        self.states, self.ahead = split(tubes.states), split(solution.ahead)
        self.beyond = {
            k: split((solution.ahead[k - 1] - site.quadratic)[None])[0] for k, site in sites.items()
        }
        self.forecasts = None
        if local:
            found = _forecasts(
                problem, tubes, *affine(tubes), solution.ahead, sites, self.spreads, ends, tethers
            )
            self.forecasts = Forecasts(*map(split, found))

    def take(self, chosen: Tensor | slice) -> "Twist":
        """For some of the values."""
        other = copy.copy(self)
        other.states, other.ahead = self.states[:, :, chosen], self.ahead[:, :, chosen]
        other.beyond = {k: each[:, chosen] for k, each in self.beyond.items()}
        other.forecasts = self.forecasts and Forecasts(*(each[:, :, chosen] for each in self.forecasts))
        return other

    def propose(
        self, chain: Chain, k: int, x: Tensor, step: Increment, y: Tensor, heed: Tensor | None
    ) -> Dense:
        """`heed` is each tube's say, (tube, value, path)."""
        delta = self._delta(k, x, step)
        if not self.forecasts:
            return _twisted(step, heed, *_derivatives(self.ahead[k], delta))
        forecast = Forecasts(*(each[k] for each in self.forecasts))
        return _twisted(step, heed, *self._local(chain, k, delta, step, y, forecast))

    def later(self, k: int, x: Tensor, step: Increment, heed: Tensor | None) -> Dense:
        return _twisted(step, heed, *_derivatives(self.beyond[k + 1], self._delta(k, x, step)))

    def _delta(self, k: int, x: Tensor, step: Increment) -> Tensor:
        """After a step with no noise."""
        return (x + step.shift).view(self.states.shape[2], -1, x.shape[1]) - self.states[k + 1, :, :, None]

    def _local(
        self, chain: Chain, k: int, delta: Tensor, step: Increment, y: Tensor, forecast: Forecasts
    ) -> tuple[Tensor, Tensor]:
        """An event or a curved reading is made Gaussian afresh for each path, from that path's forecast."""
        stop = self.observation.ahead[k]
        carry, spread = forecast.maps[..., :-1], forecast.spreads[:, :, None]
        expected = delta @ carry.mT + forecast.maps[:, :, None, :, -1]
        slope, bend = forecast.slopes[:, :, : stop.outputs], forecast.bends[:, :, None, : stop.outputs]
        if self.observation.linear:
            value = forecast.values[:, :, None, : stop.outputs] + expected @ slope.mT
            slope = slope[:, :, None]
        else:
            value, slope = _relinearised(chain, stop, expected, slope, forecast, y)
        sensitivity = _times(slope, carry[:, :, None])
        rest = _times(_times(slope, spread), slope.mT) + torch.diag_embed(stop.deviations.square() + bend)
        gap = -value
        if stop.interval:
            own = _times(sensitivity, _factor(step, delta)).square().sum(4)
            gap, variance = as_reading(value, own + rest.diagonal(dim1=3, dim2=4), *stop.interval)
            rest = rest + torch.diag_embed(variance)
        whiten = inverse_of_root(root(rest))
        sensitivity, gap = _times(whiten, sensitivity), _times(whiten, gap[..., None])
        pull, curvature = _derivatives(forecast.later, delta)
        pull = pull + (sensitivity * gap).sum(3).nan_to_num(0, 0, 0)
        return pull, curvature + _times(sensitivity.mT, sensitivity).nan_to_num(0, 0, 0)


def _times(left: Tensor, right: Tensor) -> Tensor:
    """The product of many tiny matrices, for which `@` is slow."""
    if left.shape[-1] > 4:
        return left @ right
    terms = (left[..., i, None] * right[..., i, None, :] for i in range(left.shape[-1]))
    return sum(terms, next(terms))


def _derivatives(quadratic: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of log h, and minus its Hessian."""
    curvature = quadratic[..., :-1, :-1]
    return -(delta @ curvature) - quadratic[:, :, None, -1, :-1], curvature[:, :, None]


def _factor(step: Increment, like: Tensor) -> Tensor:
    factor = step.factor.dense(like.shape[-1])
    return factor[None] if len(factor) == 1 else factor.unflatten(0, like.shape[-3:-1])


def _twisted(step: Increment, heed: Tensor | None, pull: Tensor, curvature: Tensor) -> Dense:
    size, factor = pull.shape[3], _factor(step, pull)
    heed = heed if len(pull) > 1 else None
    pull = pull[0] if heed is None else (heed[..., None] * pull).sum(0)
    if heed is not None and (size == 1 or max(curvature.shape[2], factor.shape[1]) > 1):
        curvature = (heed[..., None, None] * curvature).sum(0, keepdim=True)
    lower = root(_times(factor.mT, _times(curvature, factor)) + pull.new_ones(size).diag())
    roots = [inverse_of_root(lower).mT, lower.mT]
    if heed is not None and len(lower) > 1:  # a factor for each path is slow, so each takes a tube's
        chosen = heed.max(0).indices, torch.arange(len(pull), device=pull.device)[:, None]
        roots = [each[:, :, 0][chosen] for each in roots]
    elif lower.shape[1:3] != (1, 1):
        roots = [each[0].expand(*pull.shape[:2], -1, -1) for each in roots]
    return Dense(
        step.factor.transposed(pull.flatten(0, 1)), *(each.reshape(-1, size, size) for each in roots)
    )


def _relinearised(
    chain: Chain, stop: Stop, expected: Tensor, slope: Tensor, forecast: Forecasts, y: Tensor
) -> tuple[Tensor, Tensor]:
    """The reading's forecast and slope, from where the route's own slope says that the path will be read."""
    moved = forecast.spreads @ slope.mT
    total = slope @ moved + torch.diag_embed(stop.deviations.square() + forecast.bends[..., -stop.outputs :])
    back = expected @ slope.mT @ torch.linalg.solve_ex(total, moved.mT).result.nan_to_num(0, 0, 0)
    points = (forecast.targets[:, :, None] + expected - back).flatten(0, 2)
    y = y.repeat(len(expected), 1)
    value = stop.residual(chain, points, y).unflatten(0, expected.shape[:3])
    slopes = stop.slope(chain, points, torch.zeros_like(points), y).unflatten(0, expected.shape[:3])
    return value + (slopes * back[..., None, :]).sum(4), slopes


def _forecasts(
    problem: Problem,
    tubes: Tubes,
    maps: Tensor,
    factors: Tensor,
    ahead: Tensor,
    sites: dict[int, Site],
    covariance: Tensor,
    ends: Tensor,
    tethers: Tensor,
) -> Forecasts:
    size, width = tubes.states.shape[2], max(site.gap.shape[1] for site in sites.values())
    identity = torch.eye(size, size + 1).to(maps).expand(len(ends), -1, -1)
    rows: list[Forecasts] = []
    now, full = None, None
    for k in reversed(range(len(maps))):
        if site := sites.get(k + 1):
            spare = width - site.gap.shape[1]
            x, start = tubes.states[k + 1], torch.zeros_like(covariance[0])
            if k + 1 < len(maps) and problem.observation.any_time:  # a path need not be on time for this end
                start = tubes.factors[k] @ tubes.factors[k].mT * (2 + len(maps) / 25)
            bend = _bend(problem, site, k + 1, x, covariance[k + 1])
            bends = torch.cat([pad(bend, (0, spare)), pad(bend + 2 * site.spread, (spare, 0))], 1)
            parts = pad(site.value, (0, spare)), pad(site.slope, (0, 0, 0, spare)), bends
            fresh = Forecasts(ahead[k] - site.quadratic, identity, start, x, *parts)
            extent = covariance[k + 1].diagonal(dim1=1, dim2=2).sum(1)
            if now is not None and full is not None and problem.observation.any_time:
                own = ends == k + 1
                fresh = Forecasts(
                    *(a.where(own.view(-1, *[1] * (a.ndim - 1)), b) for a, b in zip(fresh, now, strict=True))
                )
                extent = extent.where(own, full)
            now, full = fresh, extent
        assert now is not None and full is not None
        # What linearising leaves out falls with the square of the variance still to come.
        share = (now.spreads.diagonal(dim1=1, dim2=2).sum(1) / full).clamp_max(1).square()[:, None]
        rows.append(now._replace(bends=torch.cat([now.bends[:, :width] * share, now.bends[:, width:]], 1)))
        left, gain, precision = integrate(now.later, factors[k])
        reach = now.maps @ factors[k]
        now = now._replace(
            later=maps[k].mT @ left @ maps[k] + tethers[k - 1],
            maps=torch.baddbmm(now.maps, reach, gain) @ maps[k],
            spreads=now.spreads + reach @ torch.linalg.solve_ex(precision, reach.mT).result,
        )
    return Forecasts(*(torch.stack(column[::-1]) for column in zip(*rows, strict=True)))


def _bend(problem: Problem, site: Site, k: int, x: Tensor, covariance: Tensor) -> Tensor:
    if problem.observation.linear:
        return torch.zeros_like(site.gap)
    sizes, axes = torch.linalg.eigh(covariance.nan_to_num(0, 0, 0))
    arms = (axes * sizes.clamp_min(0).sqrt()[:, None]).permute(2, 0, 1)
    ahead, behind = (
        problem.gap(site.stop, k, (x + arm).flatten(0, 1))[0].view(len(arms), *site.gap.shape)
        for arm in (arms, -arms)
    )
    return (ahead + behind - 2 * site.value).nan_to_num(0, 0, 0).square().sum(0)
