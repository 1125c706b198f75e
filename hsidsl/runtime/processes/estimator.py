"""Runs a program's recursions along paths, to give Malliavin estimators of scores.

With ξ a step's standard normal noise and F its factor, z = F⁻ᵀξ. A is the step's Jacobian with ξ held fixed.
Both z and the next state's score have the same mean given (X_k, Y), so any share λ of them may be mixed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.processes.chain import Chain, jacobian
from hsidsl.runtime.processes.sphere import transport


class Adjoint(NamedTuple):
    """Each is (steps, rows, size). In `noise` units a vector v is Fᵀv, which compares with ξ."""

    scores: Tensor  # S_k, whose mean given (X_k, Y) is ∇log p(Y | X_k)
    own: Tensor  # S_k in noise units
    ahead: Tensor  # S_{k+1} in step k's noise units; λξ + (1 - λ) ahead is D_k, the mean of the conditioned ξ


@torch.no_grad()
def conditional_scores(
    adjoint: Callable[..., Tensor], chain: Chain, states: Tensor, noises: Tensor, shares: Tensor
) -> Adjoint:
    """Back from the end, where nothing is ahead."""
    score = torch.zeros_like(states[0])
    results = []
    for k in reversed(range(chain.steps)):
        noise, x = noises[k], states[k].detach().requires_grad_()
        share = shares[k].expand_as(noise)
        with torch.enable_grad():
            step = chain.increment(k, x)
            reached = chain.move(x, step.at(noise))
        ahead = step.factor.transposed(transport(score, reached, x) if chain.on_sphere else score)
        with torch.enable_grad():
            score = adjoint(x, reached, step.factor, noise, ahead, share).detach()
        results.append((score, step.factor.transposed(score), ahead))
    return Adjoint(*(torch.stack(column[::-1]) for column in zip(*results, strict=True)))


def marginal_scores(
    lemma: Callable[..., Tensor], chain: Chain, states: Tensor, noises: Tensor, shares: Tensor
) -> Tensor:
    """R_1 … R_M, (steps, rows, size): the mean of R_k given X_k is ∇log p_k(X_k)."""
    score = torch.zeros_like(states[0])
    results = []
    for k, noise in enumerate(noises):
        x, factor = states[k].detach().requires_grad_(), chain.increment(k, states[k]).factor
        with torch.enable_grad():
            advance = partial(chain.advance, k, noise=noise.repeat(chain.size, 1))
            step = jacobian(advance, x, chain.size, graph=True)
            score = lemma(x, step, factor, noise, score, shares[k]).detach()
        results.append(score)
    return torch.stack(results)
