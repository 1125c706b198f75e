"""The training settings that suit a bridge's grid, budget and device. None of them reads a clock."""

import math

import torch

from hsidsl.runtime import ranks
from hsidsl.runtime.bridges.design import Design
from hsidsl.runtime.bridges.setup import FEWEST_POINTS, Setup
from hsidsl.runtime.fields import Observe
from hsidsl.runtime.training import Training

MOST_EPOCHS = 150
VECTOR_DEPTH, VECTOR_BATCH, VECTOR_WEIGHT_DECAY, VECTOR_EPOCHS = 5, 512, 0.3, 500
WIDTHS = {"cpu": 32, "cuda": 64}  # of the spectral network
WIDEST = 256  # that many channels may make it
LARGEST_BATCH, LARGEST_BATCH_POINTS = 32, 2**18
STEP_SECONDS, POINT_SECONDS = 12e-3, 5e-7  # roughly what a step costs a CPU in itself, and for each point


def network(setup: Setup, cases: int, values: int, device: torch.device) -> Design:
    """`values` is the number in one case's target."""
    if _is_vector(setup):
        return Design(setup.network.width or _vector_width(cases, values), VECTOR_DEPTH, perceptron=True)
    return Design(_width(setup, device), widest=WIDEST)


def _width(setup: Setup, device: torch.device) -> int | None:
    return setup.network.width or WIDTHS[device.type] if setup.network.type == "spectral" else None


def _vector_width(cases: int, values: int) -> int:
    """Vectors are limited by overfitting, so the width follows the data: 48 for 8,000 cases."""
    return 16 * min(max(round(3 * (cases / 8000) ** (1 / 3)), 2, math.ceil(values / 4)), 32)


def _is_vector(setup: Setup) -> bool:
    return setup.grid.size < FEWEST_POINTS and setup.network.type in ("spectral", "mlp")


def training(setup: Setup, cases: int, device: torch.device) -> Training:
    batch, rate = _batch(setup, cases, device), 2e-3
    if _is_vector(setup):
        batch, rate = min(VECTOR_BATCH, max(cases // 8, 32)), 1e-2
    elif (channels := _width(setup, device)) and setup.training.objective == "target":
        # At the rate that suits the usual size, a wider or deeper network is noisy or diverges.
        rate = 1e-2 * min(32 / channels, 1) / math.sqrt(setup.network.depth or 1)
        if isinstance(setup.coupling.x0, Observe):  # readings leave much open, so gradients are noisier
            rate /= 2
    return Training(
        minutes=1 if setup.grid.size <= 1024 else 3,
        steps=max((VECTOR_EPOCHS if _is_vector(setup) else MOST_EPOCHS) * cases // batch, 2000),
        batch=max(batch, ranks.size()),
        rate=rate,
    )


def _batch(setup: Setup, cases: int, device: torch.device) -> int:
    points, given = setup.grid.size, setup.training
    batch = min(max(2 ** round(9 - math.log2(points) / 2), 2), LARGEST_BATCH)
    if device.type == "cuda":
        batch *= 4
    elif given.minutes and not given.steps and given.objective == "target":
        # A long run is limited by its gradients' noise, so its batch grows as the root of its length.
        steps = 60 * given.minutes / (STEP_SECONDS + POINT_SECONDS * batch * points)
        while steps > 4000 and 2 * batch <= min(LARGEST_BATCH, LARGEST_BATCH_POINTS / points, cases / 16):
            batch, steps = 2 * batch, steps / 4
    if setup.coupling.lag and device.type == "cpu" and not given.steps:
        # A step in time leaves little noise to average, so more and smaller steps pay.
        batch = max(min(batch // 2, cases // 32), 2)
    # A smaller batch would leave the pairs all but independent.
    return max(batch, 32) if setup.coupling.pairing == "optimal_transport" else batch
