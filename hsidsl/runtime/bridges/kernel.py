"""The covariance of a smooth function of a few numbers, with its settings chosen by their likelihood."""

import math

import torch
from torch import Tensor

ITERATIONS = 40
MOST_TUNED = 256  # cases
JITTER = 1e-12
PRIOR_WIDTHS = (2.0, 6.0)  # of each input's settings, and of the three that they share


def setting_count(inputs: int) -> int:
    return 4 * inputs + 3


def covariance(a: Tensor, b: Tensor, settings: Tensor) -> Tensor:
    """Between inputs (..., case, input) of about unit size, for settings (..., setting), in float64.

    Each input has its own length, and is stretched about a centre of its own, since an answer often changes
    fastest near one end of a range. A factor that is linear in the inputs serves those that act as loads do.
    A cubic trend carries on beyond the data.
    """
    own, shared = settings[..., None, :-3].unflatten(-1, (4, -1)), (2 * settings[..., None, None, -3:]).exp()
    sharpness, centre, stretch, slope = own.unbind(-2)
    length = sharpness.exp() * (1 + (-2 * stretch).exp()).sqrt()
    one, other = (((x - centre) * stretch.exp()).asinh() * length for x in (a, b))
    apart = one.square().sum(-1)[..., None] + other.square().sum(-1)[..., None, :] - 2 * one @ other.mT
    loads, product = 1 + (a * (2 * slope).exp()) @ b.mT, a @ b.mT / a.shape[-1]
    return loads / (1 + apart.relu() / 2) + 1 + shared[..., 0] * product + shared[..., 1] * (1 + product) ** 3


def noise(variances: Tensor, settings: Tensor) -> Tensor:
    """The variance of what no input explains, at cases (..., case) of these prior variances."""
    return (2 * settings[..., -1:]).exp() + JITTER * variances


def root(x: Tensor, settings: Tensor) -> Tensor:
    """Cholesky's factor of the cases' covariance."""
    prior = covariance(x, x, settings)
    return torch.linalg.cholesky_ex(prior + noise(prior.diagonal(), settings).diag()).L


@torch.enable_grad()
def tuned(x: Tensor, y: Tensor) -> Tensor:
    """The most probable settings for outputs (case, output) that share one covariance."""
    step, count = -(-len(x) // MOST_TUNED), x.shape[1]
    x, y, spread = x[::step], y[::step], -math.log(count) / 2
    usual = x.new_tensor([spread - 0.5, 0, -0.5, spread - 1]).repeat_interleave(count)
    usual = torch.cat([usual, x.new_tensor([-1, -3, -4])])
    widths = x.new_tensor([PRIOR_WIDTHS[0]] * 4 * count + [PRIOR_WIDTHS[1]] * 3)
    free, best, lowest = torch.zeros_like(usual, requires_grad=True), usual, math.inf
    search = torch.optim.LBFGS([free], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def surprise() -> Tensor:
        nonlocal best, lowest
        factor = root(x, settings := usual + 3 * widths * (free / 3).tanh())
        size = torch.linalg.solve_triangular(factor, y, upper=False).square().sum()
        loss = size.log() / 2 + factor.diagonal().log().mean() + free.square().sum() / (2 * len(x))
        loss = loss if loss.isfinite() else 1e3 + free.square().sum()  # Rounding broke the factor.
        (free.grad,) = torch.autograd.grad(loss, free)
        if loss < lowest:
            best, lowest = settings.detach(), loss.item()
        return loss.detach()

    search.step(surprise)
    return best
