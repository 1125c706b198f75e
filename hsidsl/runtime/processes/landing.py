"""The step that meets a reading or enters an event. Each gives its ξ, and a log weight that is unbiased."""

import math

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, Increment
from hsidsl.runtime.processes.proposals import Dense, Proposal, apply, inverse_of_root, root
from hsidsl.runtime.processes.stops import Stop
from hsidsl.runtime.randomness import Draws
from hsidsl.runtime.tracing import some

NEWTON_STEPS = 20
NEWTON_TOLERANCE = 1e-5  # in standard deviations of the step
SAME_ROOT = 1e-2
CANDIDATES, CANDIDATE_NUMBERS = 16, 2**10


def land(
    chain: Chain, stop: Stop, x: Tensor, step: Increment, y: Tensor, draws: Draws, later: Dense | None
) -> tuple[Tensor, Tensor]:
    """The weight estimates p(y | x). `later` is ξ's law given the readings after this one."""
    size, outputs = chain.size, stop.outputs
    constant = -outputs * math.log(2 * math.pi) / 2
    if stop.pinned:
        state = ((stop.pick(y).reshape(len(y), *chain.shape) - chain.offset) / chain.unit).reshape(len(y), -1)
        noise = step.factor.solve(state - x - step.shift)
        volume = step.factor.log_volume(size) + chain.unit.expand(chain.shape).log().sum()
        return noise, constant - noise.square().sum(1) / 2 - volume

    # The instrument's noise joins ξ, so a noisy Y is an exact constraint on both. The directions that
    # leave Y alone are drawn freely, and Newton's method finds the others.
    deviations = stop.deviations[:outputs]
    fixed = stop.slope(chain, x[:1], step.shift[:1].nan_to_num(0, 0, 0), y[:1]) if stop.linear else None

    def noise_of(both: Tensor) -> Tensor:
        return later.mean + later.colour(both[:, :size]) if later else both[:, :size]

    def linearised(both: Tensor) -> tuple[Tensor, Tensor]:
        increment = step.at(noise_of(both))
        residual = stop.residual(chain, chain.move(x, increment), y) + deviations * both[:, size:]
        slope = step.factor.after(stop.slope(chain, x, increment, y) if fixed is None else fixed)
        slope = slope @ later.root if later else slope
        return residual, torch.cat([slope, deviations.diag().expand(len(slope), -1, -1)], 2)

    free = draws.normal(size + outputs).double()
    slope = linearised(torch.zeros_like(free))[1]
    whiten = inverse_of_root(root(slope @ slope.mT))
    directions = whiten @ slope
    free = free - apply(directions.mT, apply(directions, free))

    def solved(start: Tensor) -> tuple[Tensor, Tensor]:
        both = free + start @ directions
        for _ in range(NEWTON_STEPS):
            residual, slope = linearised(both)
            along, error = slope @ directions.mT, apply(whiten, residual).norm(dim=1)
            if not some(error > NEWTON_TOLERANCE):
                break
            inverse = 1 / along if outputs == 1 else torch.linalg.inv_ex(along).inverse
            both = both - apply(directions.mT, apply(inverse, residual))
        volume = along.flatten().abs().log() if outputs == 1 else torch.linalg.slogdet(along).logabsdet
        density = constant - apply(directions, both).square().sum(1) / 2 - volume
        return both, torch.where(error <= NEWTON_TOLERANCE, density, -math.inf)

    both, density = _any_root([solved(start) for start in _starts(stop, free)], draws)
    noise = noise_of(both)
    if later:
        density = density + (both[:, :size].square() - noise.square()).sum(1) / 2 + later.log_volume
    return noise, density


def _starts(stop: Stop, like: Tensor) -> Tensor:
    """Newton's, in standard deviations: a curved Y may have several roots within one step."""
    axes, middle = like.new_ones(stop.outputs).diag(), like.new_zeros(1, stop.outputs)
    if stop.linear or stop.charted or stop.outputs > 4:
        return middle
    reaches = (1.5, -1.5, 3.5, -3.5) if stop.outputs == 1 else (2, -2)
    return torch.cat([middle, *(reach * axes for reach in reaches)])


def _any_root(found: list[tuple[Tensor, Tensor]], draws: Draws) -> tuple[Tensor, Tensor]:
    if len(found) == 1:
        return found[0]
    roots, densities = (torch.stack(column, 1) for column in zip(*found, strict=True))
    same = ((roots[:, :, None] - roots[:, None]).norm(dim=3) < SAME_ROOT) & densities.isfinite()[:, None]
    return _choose(roots, densities.where(~same.tril(-1).any(2), -math.inf), draws)


def enter(
    chain: Chain, stop: Stop, x: Tensor, step: Increment, draws: Draws, proposal: Proposal
) -> tuple[Tensor, Tensor]:
    """One of several candidates that are in the event. The weight estimates its probability given x.

    Every other candidate has the step's own spread, which covers the tail that `proposal` is too thin for.
    """
    noises, log_weights = [], []
    for i in range(2 * min(max(CANDIDATE_NUMBERS // chain.size, 1), CANDIDATES)):
        white = draws.normal(chain.size).double()
        deviation = white if i % 2 else proposal.colour(white)
        narrow = -proposal.whiten(deviation).square().sum(1) / 2 - proposal.log_volume
        proposed = torch.logaddexp(narrow, -deviation.square().sum(1) / 2) - math.log(2)
        noises.append(noise := proposal.mean + deviation)
        inside = stop.holds(chain, chain.move(x, step.at(noise)))
        log_weights.append((-noise.square().sum(1) / 2 - proposed).where(inside, -math.inf))
    noise, total = _choose(torch.stack(noises, 1), torch.stack(log_weights, 1), draws)
    return noise, total - math.log(len(noises))


def _choose(candidates: Tensor, log_weights: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """One of each row's candidates in proportion to its weight, and the log of the weights' sum."""
    log_weights = log_weights.nan_to_num(-math.inf, -math.inf, -math.inf)
    chosen = (log_weights - (-draws.uniform(log_weights.shape[1]).double().log()).log()).argmax(1)
    return candidates.take_along_dim(chosen[:, None, None], 1)[:, 0], log_weights.logsumexp(1)
