"""The paper's theory, estimated on a trained bridge. These are measurements, not proofs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.bridges.denoiser import noise_power
from hsidsl.runtime.bridges.interpolant import Instant
from hsidsl.runtime.domains import power_spectrum, wave_numbers
from hsidsl.runtime.inference.bridge import TrainedBridge
from hsidsl.runtime.randomness import Draws

HORIZON = 0.9  # the true drift's Lipschitz constant diverges at t = 1
TIMES = 10
POWER_ITERATIONS = 4


@dataclass(frozen=True)
class Bound:
    """Theorem 8 up to t = HORIZON, with no time change, in standardised units."""

    epsilon: float
    times: list[float]
    lipschitz: list[float]  # of the whole learned drift
    losses: list[float]  # E‖drift - its regression target‖², which is above the error that the theorem needs
    log10_distance: float  # of the bound on W₂


def log_bound(times: Tensor, lipschitz: Tensor, errors: Tensor) -> float:
    """The logarithm of Grönwall's bound, W₂² ≤ ∫ exp(∫_s^t 1 + 2L) E‖f̃ - f‖² ds, by the midpoint rule.

    `times` are the intervals' edges. This is the proof of Theorem 8 before L is replaced by its maximum.
    """
    growth = (1 + 2 * lipschitz) * times.diff()
    later = growth.flip(0).cumsum(0).flip(0) - growth
    return (
        float((later + growth + (-(-growth).expm1() / (1 + 2 * lipschitz) * errors).log()).logsumexp(0)) / 2
    )


@torch.no_grad()
def wasserstein_bound(bridge: TrainedBridge, given: Tensor, truth: Tensor) -> Bound:
    """For a few standardised cases on the training grid. ε is γγ' at 0, so b/2 by default."""
    simulator = bridge.simulator
    interpolant, space = simulator.bridge.interpolant.differentiated(), bridge.model.space
    early = torch.tensor([1e-10], dtype=torch.float64)
    epsilon = round(float(interpolant.gamma(early) * interpolant.gamma_dot(early)), 8)
    edges = HORIZON * torch.linspace(0, 1, TIMES + 1, dtype=torch.float64) ** 2
    times = (edges[1:] + edges[:-1]) / 2
    coefficients = interpolant.gamma_dot(times) - epsilon / interpolant.gamma(times)

    random, cases = Draws([("theory",)], len(given), bridge.device), torch.arange(len(given))
    conditioned = bridge.model.condition(given)
    drift = simulator.drift(conditioned, given, cases, random)
    stretch = torch.ones(())  # the bridge runs for a rescaled residual, and its errors are scaled back
    if conditioned.mean is not None and conditioned.scale is not None:
        stretch = conditioned.scale
        truth = conditioned.mean.lerp(truth, 1 / stretch)
    x1 = (space.embed_source if simulator.mirrored else space.embed_target)(truth.nan_to_num()).double()

    def norms(x: Tensor) -> Tensor:
        return (x.square().mean(tuple(range(1, x.ndim - 1)), keepdim=True).sum(-1, keepdim=True)).sqrt()

    def measure(at: Instant, c: float) -> tuple[float, float]:
        def whole_drift(state: Tensor) -> Tensor:
            velocity, noise = drift.velocity_and_noise(at, state)
            return velocity if noise is None else velocity + c * noise

        z, direction = (bridge.noise.draw(random, space.channels).double() for _ in range(2))
        state = at.alpha * drift.origin + at.beta * x1 + at.gamma * z
        here, size = whole_drift(state), 0.3 * at.gamma  # large enough to stand above bfloat16's rounding
        for _ in range(POWER_ITERATIONS):
            direction = (
                whole_drift(state + size * direction / norms(direction).clamp_min(1e-30)) - here
            ) / size
        loss = norms(here - at.alpha_dot * drift.origin - at.beta_dot * x1 - c * z).square().mean()
        return float(norms(direction).max()), float(loss) * bridge.grid.volume

    measured = [measure(*pair) for pair in zip(interpolant.at(times), coefficients.tolist(), strict=True)]
    lipschitz, losses = torch.tensor(measured, dtype=torch.float64).T
    distance = log_bound(edges, lipschitz, losses) / math.log(10) + math.log10(stretch.max())
    return Bound(epsilon, times.tolist(), lipschitz.tolist(), losses.tolist(), distance)


@dataclass(frozen=True)
class Roughness:
    """The terms of E‖x‖² in the Cameron-Martin norm, Σ E|x_k|²/λ_k, summed over octaves of k."""

    wave_numbers: list[float]  # the top of each octave
    terms: list[float]

    @property
    def inside(self) -> bool | None:
        """Whether the sum is converging where the grid space. None if the grid has too few octaves."""
        return self.terms[-1] < 0.9 * self.terms[-2] if len(self.terms) > 1 else None


def cameron_martin(bridge: TrainedBridge, truth: Tensor) -> Roughness:
    """For standardised targets on the training grid."""
    grid, device = bridge.grid, bridge.device
    power = power_spectrum(truth.nan_to_num(), grid).mean(0) / noise_power(bridge.noise, grid, device)
    k, finest = wave_numbers(grid).to(device), min(math.pi / axis.spacing for axis in grid.axes)
    tops = [finest / 2**octave for octave in reversed(range(min(grid.shape).bit_length() - 2))]
    return Roughness(tops, [float(power[(k > top / 2) & (k <= top)].sum()) for top in tops])
