"""Two other ways to draw given readings: diffusion posterior sampling, and ES-MDA with the true solver."""

import itertools
import time
from collections.abc import Callable

import torch
from torch import Tensor

from hsidsl.runtime.inference.readings.prior import Prior
from hsidsl.runtime.randomness import Draws

WEIGHTS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
ASSIMILATIONS = 4

Read = Callable[
    [Tensor], Tensor
]  # from physical fields (case, draw, *grid, channel) to (case, draw, reading)


def crps(draws: Tensor, truth: Tensor) -> float:
    """The fair one, of draws (case, draw, …), averaged over all values."""
    count, ordered = draws.shape[1], draws.double().sort(1).values.flatten(2)
    ranks = (2 * torch.arange(count) - count + 1)[:, None]
    spread = (ordered * ranks).sum(1).mean() / (count * (count - 1))
    return float(((ordered - truth.flatten(1)[:, None]).abs().mean() - spread).nan_to_num(torch.inf))


def timed(action: Callable[[], Tensor]) -> tuple[Tensor, float]:
    started = time.process_time()
    return action(), time.process_time() - started


@torch.no_grad()
def dps(bridge, given: Tensor, read: Read, values: Tensor, draws: int, steps: int, weight: float) -> Tensor:
    """On the bridge's own denoiser: ancestral steps, each with one down the norm of the misfit."""
    prior = Prior.of_cases(bridge, given, bridge.grid, bridge.simulator.sampler(None))
    random, levels = Draws([(n,) for n in range(len(given))], draws), torch.tensor(prior.sigmas).log10()
    sigmas = torch.logspace(float(levels[0]), float(levels[-1]), steps).tolist()
    noisy = sigmas[0] * prior.noise(random)
    for sigma, then in itertools.pairwise(sigmas):
        with torch.enable_grad():
            estimate = prior.denoised(noisy.requires_grad_(), sigma)
            misfit = read(bridge.target.physical(prior.fields(estimate))) - values[:, None]
            (slope,) = torch.autograd.grad(misfit.norm(dim=2).sum(), noisy)
        kept = (then / sigma) ** 2
        noisy = estimate.lerp(noisy, kept) + then * (1 - kept) ** 0.5 * prior.noise(random)
        noisy -= weight * (1 + sigma**2) * slope / bridge.grid.size  # its step is on a state of unit variance
    found = bridge.simulator.admissible(prior.fields(prior.denoised(noisy, sigmas[-1])))
    return bridge.target.physical(found)


def tuned_dps(
    bridge, given: Tensor, read: Read, values: Tensor, truth: Tensor, draws: int, seconds: float
) -> Tensor:
    """With as many steps as take this long, and the weight that is best on a few of these very cases."""
    few = min(len(given), 4)
    steps = max(round(6 * seconds / timed(lambda: dps(bridge, given, read, values, draws, 6, 0.1))[1]), 12)
    units = truth.flatten(0, -2).std(0)

    def score(weight: float) -> float:
        return crps(
            dps(bridge, given[:few], read, values[:few], 6, steps, weight) / units, truth[:few] / units
        )

    best = min(WEIGHTS, key=score)
    print(f"diffusion posterior sampling takes {steps} steps, with the weight {best}")
    return dps(bridge, given, read, values, draws, steps, best)


def es_mda(
    solve: Callable[[Tensor], Tensor],
    shape: tuple[int, ...],
    read: Read,
    values: Tensor,
    noise: Tensor,
    members: int,
) -> Tensor:
    """For one case, on the normal variables that `solve` takes to the fields."""
    random = torch.Generator().manual_seed(0)
    z, noise = torch.randn(members, *shape, generator=random), noise * ASSIMILATIONS**0.5
    for _ in range(ASSIMILATIONS):
        predicted = read(solve(z)[None])[0].double() / noise
        misfits = values / noise + torch.randn(predicted.shape, generator=random) - predicted
        anomalies = (predicted - predicted.mean(0)) / (members - 1) ** 0.5
        weights = (
            torch.linalg.solve(anomalies.T @ anomalies + torch.eye(len(values)), misfits.T).T @ anomalies.T
        )
        z = z + torch.tensordot(weights.float(), (z - z.mean(0)) / (members - 1) ** 0.5, 1)
    return solve(z)
