"""States drawn given the readings: by particles while their weights last, and then by moment matching."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.inference.readings.linearisation import MOST_OWN, Linearisation
from hsidsl.runtime.inference.readings.matching import Match, matched
from hsidsl.runtime.inference.readings.particles import chosen
from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.inference.readings.problem import PAIRS, Problem, normal
from hsidsl.runtime.inference.readings.steps import Step

FORGETTING = 0.7  # of the noise in each step, which fades the early steps' errors and parts copies
TRUST = 1.0  # standard deviations of the data, by which one linearisation may move a field
FIRST_ROUNDS, ROUNDS = 8, 2  # of linearising, at a case's first level and at each later one
SLACK = 0.05  # of a reading's spread before any is taken: by so much the model may be wrong about anything


class Guided(NamedTuple):
    states: Tensor
    surprise: Tensor  # (case, entry): the most standard deviations that a reading lay from the usual draw


def guided(problem: Problem, draws: int, particles: bool) -> Guided:
    prior, sigmas, slack = problem.prior, problem.prior.sigmas, _slack(problem)
    states, surprise = _gaussian_draws(problem, draws, slack)
    if prior.gaussian and problem.affine:
        return Guided(states, surprise)
    noisy = states + sigmas[0] * prior.noise(problem.randomness(problem.cases, draws, ("start",)))
    first = torch.zeros_like(problem.cases)
    if particles and (problem.affine or problem.readings.count <= MOST_OWN):
        for cases, level, states in chosen(problem, draws):
            noisy[cases], first[cases] = states, level
    estimate, change, surprise = torch.zeros_like(noisy), torch.zeros_like(noisy), torch.zeros_like(surprise)
    spread = noisy.new_zeros(0 if problem.affine else PAIRS, *noisy.shape)
    for level in range(int(first.min()), len(sigmas)):
        cases = (first <= level).nonzero()[:, 0]
        own, going = problem.prior_of(cases), (first[cases] < level)[:, None, None]
        step = Step(sigmas[max(level - 1, 0)], sigmas[level], FORGETTING / math.log(sigmas[0] / sigmas[1]))
        z = own.noise(problem.randomness(cases, draws, ("step", level)))
        held = step.held(noisy[cases], estimate[cases], z).where(going, noisy[cases])
        seen = step.predicted(held, change[cases])
        denoised = own.denoised(seen, step.sigma)
        if problem.affine:
            linear = problem.linear(cases, denoised)
        else:
            shrunk = spread[:, cases] * (own.variance(step.sigma) / own.variance(step.before)).sqrt()
            start = estimate[cases].where(going, denoised), shrunk.nan_to_num()
            linear, spread[:, cases] = _relinearised(problem, cases, denoised, level, *start, going)
        match = matched(own, linear, seen, denoised, step.sigma, learned=not prior.gaussian)
        new = match.estimate if problem.affine else _trusted(own, linear.centre, match.estimate)
        change[cases] = (new - estimate[cases]) * going
        noisy[cases], estimate[cases] = step.corrected(held, change[cases]), new
        surprise[cases] = surprise[cases].maximum(_surprise(match, slack[cases]))
    return Guided(estimate, surprise)


def _slack(problem: Problem) -> Tensor:
    prior, cases = problem.prior, problem.cases
    linear = problem.linear(cases, torch.zeros_like(prior.spectrum), problem.spread(cases, 1, 0))
    usual = linear.a.system(prior.spectrum, linear.variance).diagonal
    # The errors of a field of two values are rare rather than small.
    return SLACK**2 * usual + 0.25 * any(prior.simulator.target.levels)


def _surprise(match: Match, slack: Tensor) -> Tensor:
    return (match.misfit.abs() / (match.variance + slack).sqrt()).nan_to_num(math.inf).median(1).values


def _gaussian_draws(problem: Problem, draws: int, slack: Tensor) -> Guided:
    """From the prior's Gaussian, and given the readings if they are affine, by Matheron's rule."""
    spectrum, random = problem.prior.spectrum, problem.randomness(problem.cases, draws, ("gaussian",))
    states = normal(random, spectrum)
    if not problem.affine:
        return Guided(states, torch.zeros_like(slack[:, 0]))
    linear = problem.linear(problem.cases, states)
    system, misfit = linear.a.system(spectrum, linear.variance), linear.at(states)
    states = states + spectrum * linear.a.transpose(system.solve(misfit + normal(random, linear.variance)))
    return Guided(states, _surprise(Match(states, misfit[..., 0], misfit, 2 * system.diagonal), slack))


def _relinearised(
    problem: Problem,
    cases: Tensor,
    denoised: Tensor,
    level: int,
    centre: Tensor,
    spread: Tensor,
    going: Tensor,
) -> tuple[Linearisation, Tensor]:
    """Over the states that the readings leave plausible, which each round finds from the last one's."""
    prior, draws = problem.prior_of(cases), denoised.shape[1]
    v, fresh = prior.variance(prior.sigmas[level]), problem.spread(cases, draws, level)
    assert fresh is not None
    random, spread = problem.randomness(cases, draws, ("errors", level)), spread.where(going, fresh)
    errors = [normal(random, torch.ones_like(problem.readings.noise[cases])) for _ in fresh]
    linear = problem.linear(cases, centre, spread)
    for turn in range(1, ROUNDS if going.all() else FIRST_ROUNDS):
        a, system, moving = linear.a, linear.a.system(v, linear.variance), ~going | (turn < ROUNDS)
        updated = _trusted(
            prior, centre, denoised + v * a.transpose(system.solve(linear.at(denoised), roughly=True))
        )
        misses = (a.apply(x) + e * linear.variance.sqrt() for x, e in zip(fresh, errors, strict=True))
        narrowed = fresh - torch.stack([v * a.transpose(system.solve(miss, roughly=True)) for miss in misses])
        centre, spread = updated.where(moving, centre), narrowed.where(moving, spread)
        linear = problem.linear(cases, centre, spread)
    return linear, spread


def _trusted(prior: Prior, centre: Tensor, states: Tensor) -> Tensor:
    moved = prior.shift(states - centre).flatten(2).abs().amax(2, keepdim=True)
    return centre + (states - centre) / (moved / TRUST).clamp_min(1)
