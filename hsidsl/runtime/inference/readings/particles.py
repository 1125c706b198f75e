"""The first stage of a draw, which settles the odds between modes. Moment matching gets those wrong.

Many particles go down the prior's own steps. At the least noise at which their weights still leave one for
each draw, the draws are chosen among them.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from hsidsl.runtime.bridges.solvers.spacing import FORGETTING
from hsidsl.runtime.inference.readings.matching import matched
from hsidsl.runtime.inference.readings.problem import PAIRS, Problem, normal
from hsidsl.runtime.inference.readings.steps import Step
from hsidsl.runtime.randomness import Draws

PARTICLES, PARTICLES_IF_CURVED = 3, 16  # for each draw
ENOUGH = 0.75  # effective particles for each draw
FEWEST_DRAWS = 16  # that particles are provided for
FEW_READINGS = 12
LAST_STEPS = 2  # that are always left to the second stage, where copies of a particle part


def chosen(problem: Problem, draws: int) -> Iterator[tuple[Tensor, int, Tensor]]:
    """Some cases, their level, and their noisy states there. It leaves out those whose weights fail early."""
    prior, sigmas, needed = problem.prior, problem.prior.sigmas, ENOUGH * max(draws, FEWEST_DRAWS // 2)
    count = max(draws, FEWEST_DRAWS) * (PARTICLES if problem.readings.affine else PARTICLES_IF_CURVED)
    random = problem.randomness(problem.cases, count, ("particles",))
    states, z = normal(random, prior.spectrum), prior.noise(random)
    # A law with shapes has fewer freedoms than its Gaussian, so a few readings may leave it many particles.
    promising = prior.shaped and problem.readings.count <= FEW_READINGS
    if not len(cases := problem.cases if promising else _lasting(problem, states, z, needed)):
        return
    noisy = seen = (states + sigmas[0] * z)[cases]
    estimate, change = problem.prior_of(cases).denoised(noisy, sigmas[0]), torch.zeros_like(noisy)
    for level in range(len(sigmas) - LAST_STEPS):
        before, stopped = (noisy, seen, estimate), torch.ones_like(cases, dtype=torch.bool)
        if level + 1 < len(sigmas) - LAST_STEPS:
            own = problem.prior_of(cases)
            step = Step(sigmas[level], sigmas[level + 1], FORGETTING * prior.shaped)
            fresh = own.noise(problem.randomness(cases, count, ("particles", level))) if own.shaped else 0.0
            held = step.held(noisy, estimate, fresh)
            seen = step.predicted(held, change)
            new = own.denoised(seen, step.sigma)
            noisy, estimate, change = step.corrected(held, new - estimate), new, new - estimate
            stopped = _effective(_log_weights(problem, cases, seen, estimate, level + 1)) < needed
        if level and stopped.any():
            done, (kept, shown, denoised) = cases[stopped], (x[stopped] for x in before)
            weights = _tempered(_log_weights(problem, done, shown, denoised, level, True), needed / 2)
            picks = _resampled(weights, draws, problem.randomness(done, 1, ("choice",)))
            yield done, level, kept.take_along_dim(picks[..., None], 1)
        cases, noisy, seen, estimate, change = (x[~stopped] for x in (cases, noisy, seen, estimate, change))
        if not len(cases):
            return


def _lasting(problem: Problem, states: Tensor, z: Tensor, needed: float) -> Tensor:
    """The cases whose weights would last until half the variance has shown, were the prior Gaussian."""
    prior = problem.prior
    shown = torch.cat([(prior.signal(s) * prior.spectrum).sum(2) for s in prior.sigmas[:-1]], 1)
    levels, lasting = (shown < prior.spectrum.sum(2) / 2).sum(1), []
    for level in levels.unique().tolist():
        cases, sigma = (levels == level).nonzero()[:, 0], prior.sigmas[level]
        noisy = states[cases] + sigma * z[cases]
        log_weights = _log_weights(problem, cases, noisy, prior.signal(sigma)[cases] * noisy, level)
        lasting.append(cases[_effective(log_weights) >= needed])
    return torch.cat(lasting).sort().values


def _log_weights(
    problem: Problem, cases: Tensor, noisy: Tensor, denoised: Tensor, level: int, learned: bool = False
) -> Tensor:
    """A case's particles share one spread, so that its chance does not decide between them."""
    linear = problem.linear(cases, denoised, problem.spread(cases, 1, level, PAIRS * (1 + learned)))
    match = matched(problem.prior_of(cases), linear, noisy, denoised, problem.prior.sigmas[level], learned)
    return match.log_likelihood.nan_to_num(-1e30, -1e30, -1e30)


def _effective(log_weights: Tensor) -> Tensor:
    return 1 / log_weights.softmax(1).square().sum(1)


def _tempered(log_weights: Tensor, needed: float) -> Tensor:
    """The weights, flattened if that is what leaves enough particles."""
    for _ in range(40):
        if not (few := _effective(log_weights) < needed).any():
            break
        log_weights = log_weights * torch.where(few, 0.8, 1.0)[:, None]
    return log_weights.softmax(1)


def _resampled(weights: Tensor, draws: int, random: Draws) -> Tensor:
    """Systematically, along the weights in order of size, which repeats few and keeps each mode's share."""
    ordered, order = weights.sort(1)
    marks = (random.uniform(draws).argsort(1) + random.uniform(1)).double() / draws
    return order.gather(1, torch.searchsorted(ordered.cumsum(1), marks).clamp_max(weights.shape[1] - 1))
