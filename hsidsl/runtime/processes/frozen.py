"""A trained generative bridge, frozen and run as a diffusion from a fixed start.

X_θ = θ x1 + √(θ(1 - θ)) z, with z ~ N(0, C), solves dX = (E[x1 | X] - X) / (1 - θ) dθ + dB from X = 0.
A fixed start matters: conditioning would change the law of a random one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Process, Step
from hsidsl.runtime.processes.fields import noise_factor
from hsidsl.runtime.processes.prior import Prior

NOISIEST, CLEANEST = 8.0, 0.03  # σ = √((1 - θ)/θ) after the first step and the last, on standardised data
PURE_NOISE = 100.0


def denoising_process(
    denoise: Callable[[Tensor, Tensor], Tensor],
    shape: tuple[int, ...],
    factor: Tensor,
    steps: int,
    step: Step,
) -> Process:
    """`denoise(noisy, σ)` is E[x1 | x1 + σz = noisy], and `factor` factor.T = C. Steps are even in log σ."""
    basis, sizes, _ = torch.linalg.svd(factor)
    level = float(sizes.square().mean().sqrt())
    falling = torch.linspace(0, 1, steps, dtype=torch.float64)
    ladder = NOISIEST * (CLEANEST / NOISIEST) ** falling
    sigmas = torch.cat([ladder.new_tensor([PURE_NOISE]), ladder]) / level
    thetas = 1 / (1 + sigmas.square())
    table = torch.stack([sigmas[:-1], thetas[:-1], thetas.diff() * steps], 1)
    table_on = cache(table.to)

    def at(t: Tensor) -> Tensor:
        """σ, θ and its speed, looked up on the device."""
        return table_on(t.device).index_select(0, (t * steps).round().long().view(1))[0]

    def drift(t: Tensor, x: Tensor) -> Tensor:
        sigma, theta, speed = at(t)
        return (denoise(x / theta, sigma.to(x.dtype).expand(len(x))) - x) * speed / (1 - theta)

    def scale(t: Tensor, x: Tensor) -> Tensor:
        return at(t)[2].sqrt()

    # The symmetric root keeps each noise close to one pixel, where the network's gates can find it.
    matrix = basis * sizes @ basis.T
    return Process(drift, torch.zeros(shape), 1.0, steps, scale, matrix, step=step, denoising=True)


@dataclass(frozen=True)
class FrozenBridge:
    """The default bridge of a generated program whose x0 is `gaussian`, as trained in `run`."""

    program: Path
    run: Path
    grid: Grid
    steps: int
    step: Step

    def process(self, prior: Prior) -> Process:
        """Whoever calls this has loaded the bridge, which may mean running its program."""
        bridge = prior.bridge
        if bridge.source is not None:
            raise UserError(f"the bridge in {self.program} must start from `x0 = gaussian` to be conditioned")
        if bridge.grid.shape != self.grid.shape:
            raise UserError(f"the bridge was trained on a grid of {bridge.grid.shape}, not {self.grid.shape}")
        bridge.model.requires_grad_(False)
        target = bridge.target
        if len(target.physical_scales) < target.channels:
            raise UserError(
                "a bridge whose target has an angle cannot be frozen: condition the bridge itself"
            )
        fields = (*self.grid.shape, target.channels)

        def denoise(noisy: Tensor, sigma: Tensor) -> Tensor:
            mean = bridge.denoise(noisy.reshape(-1, *fields).float(), sigma.float())
            return mean.reshape(noisy.shape).double()

        shape = fields if target.channels > 1 else self.grid.shape
        process = denoising_process(denoise, shape, noise_factor(bridge.noise), self.steps, self.step)
        process = replace(process, grid=self.grid, prior=prior)
        if target.affine:
            return replace(process, units=(target.mean, target.std))
        return replace(process, view=lambda x: target.physical(x.reshape(-1, *fields)).double().view_as(x))
