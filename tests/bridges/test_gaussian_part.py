import math

import pytest
import torch
from bridges.gaussian import ASYMMETRIC, LINEAR, STEPS

from hsidsl.runtime.bridges import Sampler
from hsidsl.runtime.bridges.solvers import solve
from hsidsl.runtime.bridges.solvers.drift import NoiseLevels, TargetDrift
from hsidsl.runtime.bridges.solvers.gaussian_part import GaussianPart


class Unmixed:
    analyse = synthesise = staticmethod(lambda x: x)


def drawn(denoise, spectrum, unit, steps, schedule=LINEAR, gaussian=True):
    """The residuals that these standard normal values lead to."""
    origin, mean = torch.full_like(unit, 0.3).double(), torch.full_like(unit, 2.0).double()

    def estimate(at, state):
        if at.t == 0:
            return origin, mean
        return origin, mean + denoise((state - at.alpha * origin) / at.beta - mean, at.sigma)

    # The scatter and the first z add up to a deviation of √(S + σ²), all along `unit`.
    scatter = unit * ((spectrum + 25).sqrt() - 5)
    drift = TargetDrift(estimate, origin, False, NoiseLevels(0.02, 5.0), lambda: scatter)
    drift.gaussian = GaussianPart(Unmixed, mean, spectrum, torch.ones(1)) if gaussian else None
    *_, (_, x) = solve(drift, schedule, Sampler(STEPS["exponential"], steps=steps), unit.double)
    return x - mean


@pytest.mark.parametrize("schedule", [LINEAR, ASYMMETRIC])
@pytest.mark.parametrize("steps", [1, 3, 12])
def test_a_gaussian_law_is_exact_in_every_mode_at_any_number_of_steps(steps, schedule):
    spectrum = torch.logspace(-8, 4, 13)
    found = drawn(
        lambda u, sigma: u * spectrum / (spectrum + sigma**2), spectrum, torch.ones(13), steps, schedule
    )
    assert (found / spectrum.sqrt()).tolist() == pytest.approx([1] * 13, abs=5e-3)


def test_two_overlapping_modes_get_their_quantiles_at_second_order():
    centre, width, unit = 0.8, 0.6, torch.linspace(-2, 2, 21)

    def denoise(u, sigma):
        side = centre * torch.tanh(centre * u / (width**2 + sigma**2))
        return side + (u - side) * width**2 / (width**2 + sigma**2)

    def error(steps, gaussian=True):
        x = drawn(denoise, torch.ones(1), unit, steps, gaussian=gaussian)
        below = (torch.special.ndtr((x - centre) / width) + torch.special.ndtr((x + centre) / width)) / 2
        return float((below - torch.special.ndtr(unit)).abs().max())

    assert error(6) < 0.015
    # Twice the steps cross a range of 1,000 in place of 250.
    assert error(24) < error(12) * (math.log(1000) / math.log(250) / 2) ** 2
    assert error(6) < error(6, gaussian=False) / 2
