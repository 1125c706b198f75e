"""E[state | noisy state, readings], as if the state were Gaussian with the denoiser's mean and covariance.

By Tweedie's formula that covariance is σ²JC, for the denoiser's Jacobian J. Conjugate gradients need only its
products with vectors, which are differences of the denoiser, and the prior's Gaussian preconditions them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hsidsl.runtime.inference.readings.linear import dot
from hsidsl.runtime.inference.readings.linearisation import Linearisation
from hsidsl.runtime.inference.readings.prior import Prior

PRODUCTS = 2  # at each step
REACH = 1.0  # times the noise: how far a difference moves the denoiser's input
GAUSSIAN_SHARE = 0.05  # of the covariance, so that a reading can move what the denoiser is sure of
CLEAR = 0.08  # the signal's share in a mode, below which training says little of the Jacobian
NEGLIGIBLE = 0.01  # of the readings' variance


class Match(NamedTuple):
    estimate: Tensor
    log_likelihood: Tensor  # (case, draw), of the readings given the noisy state
    misfit: Tensor  # (case, draw, entry), of each reading before the update
    variance: Tensor  # and its variance under the prior's Gaussian


def matched(
    prior: Prior, linear: Linearisation, noisy: Tensor, denoised: Tensor, sigma: float, learned: bool
) -> Match:
    """Unless it is `learned`, the covariance is the prior's Gaussian's, and costs no network."""
    a, r, v = linear.a, linear.variance, prior.variance(sigma)
    system, misfit = a.system(v, r), linear.at(denoised)
    trusted = (prior.signal(sigma) / CLEAR).sqrt().clamp_max(1)
    estimate, left, weights = denoised, misfit, torch.zeros_like(misfit)
    log_determinant = system.log_determinant
    earlier: list[tuple[Tensor, Tensor, Tensor]] = []
    products = PRODUCTS * learned
    for _ in range(min(products, misfit.shape[2])):
        direction = system.solve(left, roughly=True)
        size = dot(direction, left)
        for other, image, curvature in earlier:
            direction = direction - other * dot(direction, image) / curvature
        pull = a.transpose(direction)
        gaussian = v * pull
        matters = dot(trusted**2 * gaussian, pull) > NEGLIGIBLE * size
        change = gaussian
        if matters.any():
            push = trusted * sigma**2 * prior.noise_power * pull
            step = REACH * sigma / prior.largest(push).clamp_min(1e-20)
            product = trusted * (prior.denoised(noisy + step * push, sigma) - denoised) / step
            product = product * (dot(product, pull) > 0) - trusted**2 * gaussian
            change = gaussian + ((1 - GAUSSIAN_SHARE) * product).where(matters, 0.0)
        image = a.apply(change) + r * direction
        going = size > 1e-8 * dot(weights, misfit) + 1e-20
        curvature = dot(direction, image).maximum(1e-6 * size).where(going, 1.0)
        length = (dot(direction, left) / curvature).where(going, 0.0)
        estimate, left, weights = (
            estimate + length.float() * change,
            left - length * image,
            weights + length * direction,
        )
        log_determinant = log_determinant + (curvature / size).where(going, 1.0).log()[..., 0]
        earlier.append((direction * going, image, curvature))
    rest = system.solve(left)
    distance = dot(weights, misfit) + dot(rest, left)
    return Match(
        estimate + v * a.transpose(rest), -(distance[..., 0] + log_determinant) / 2, misfit, system.diagonal
    )
