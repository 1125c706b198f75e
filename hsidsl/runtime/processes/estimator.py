"""Malliavin estimators of scores, exact for the Euler chain at any step size.

With ξ a step's standard normal noise and F = σ√dt, z = F⁻ᵀξ. A is the step's Jacobian with ξ held fixed.
Both z and the next state's score have the same mean given (X_k, Y), so any share λ of them may be mixed.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain, jacobian

Weight = str | Callable[[Tensor], Tensor]
OPTIMAL_POWER = 0.618


def shares(weight: Weight, chain: Chain, window: float) -> Tensor:
    """λ for each step, (steps, 1) or (steps, size). `learned` starts from the window's."""
    remaining = (chain.process.horizon - chain.times[:-1])[:, None]
    average = chain.dt / remaining
    if callable(weight):
        # Midpoints, since an integrable weight may be infinite at an end.
        share = _normalised(weight(chain.times[:-1] + chain.dt / 2).reshape(chain.steps, -1))
    else:
        windowed = average.clamp_min(min(chain.dt / window, 1.0))
        share = {
            "first": torch.ones_like(average),
            "last": torch.zeros_like(average),
            "average": average,
            "reparametrisation": average,
            "optimal": _normalised(remaining**OPTIMAL_POWER),
            "window": windowed,
            "learned": windowed,
        }[weight]
    share[-1] = 1
    return share


def _normalised(weights: Tensor) -> Tensor:
    """β must integrate to 1 over each [t, T], so a step takes its share of the weight that is left."""
    if not (weights.isfinite().all() and weights.min() >= 0):
        raise UserError("the weight β(s) is negative, or too large to compute, between 0 and T")
    left = weights.flip(0).cumsum(0).flip(0)
    return torch.where(left > 0, weights / left, 1.0)


class Adjoint(NamedTuple):
    """Each is (steps, rows, size). In `noise` units a vector v is Fᵀv, which compares with ξ."""

    scores: Tensor  # S_k, whose mean given (X_k, Y) is ∇log p(Y | X_k)
    own: Tensor  # S_k in noise units
    ahead: Tensor  # S_{k+1} in step k's noise units; λξ + (1 - λ) ahead is D_k, the mean of the conditioned ξ


def adjoint(
    chain: Chain, states: Tensor, noises: Tensor, share: Tensor, reparametrise: bool = False
) -> Adjoint:
    """Run the score back along paths, with one vector-Jacobian product a step and no Jacobian matrix."""
    score = torch.zeros_like(states[0])
    results = []
    for k in reversed(range(chain.steps)):
        noise, x = noises[k], states[k].detach().requires_grad_()
        with torch.enable_grad():
            factor = chain.factor(k, x)
            reached = chain.move(x, chain.shift(k, x) + factor.times(noise))
            stretched = (torch.ones_like(share[k]) if reparametrise else share[k]).expand_as(noise)
            # On a sphere the noise along the radius moves nothing.
            stretch = factor.stretch(stretched * (1 - chain.process.sphere / chain.size))
        with torch.no_grad():
            ahead = factor.transposed(chain.transport(score, reached, x))
            mixed = factor.solve_transposed(torch.lerp(ahead, noise, share[k]))
            pulled = factor.solve_transposed(noise) if reparametrise else mixed
            carried = chain.transport(pulled, x, reached)
        with torch.enable_grad():
            (score,) = torch.autograd.grad((carried * reached).sum() - stretch, x)
        with torch.no_grad():
            if reparametrise:
                score = score + chain.transport(mixed - pulled, x, x)
            results.append((score, factor.transposed(score), ahead))
    return Adjoint(*(torch.stack(column[::-1]) for column in zip(*results, strict=True)))


def marginal_scores(chain: Chain, states: Tensor, noises: Tensor, window: float) -> Tensor:
    """R_1 … R_M, (steps, rows, size): the mean of R_k given X_k is ∇log p_k(X_k).

    R_{k+1} = -λ z + (1 - λ) A⁻ᵀ (R_k - ∇log|det A|). Inverting A needs the whole matrix.
    """
    score = torch.zeros_like(states[0])
    results = []
    for k, noise in enumerate(noises):
        x, copies = states[k].detach().requires_grad_(), noise.repeat(chain.size, 1)
        with torch.enable_grad():
            step = jacobian(lambda x, k=k, noise=copies: chain.step(k, x, noise), x, chain.size, graph=True)  # type: ignore[misc]
            volume = torch.linalg.slogdet(step).logabsdet.sum() + 0 * x.sum()
            (bend,) = torch.autograd.grad(volume, x)
        carried = torch.linalg.solve_ex(step.detach().mT, (score - bend)[..., None]).result[..., 0]
        share = min(max(1 / (k + 1), chain.dt / window), 1.0)
        score = torch.lerp(carried, -chain.factor(k, states[k]).solve_transposed(noise), share)
        results.append(score)
    return torch.stack(results)
