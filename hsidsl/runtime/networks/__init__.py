"""Architectures. Each maps a channels-last field, and a time of order 1 if `timed`, to another."""

from collections.abc import Callable
from pathlib import Path

from torch import nn

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.networks.operators import FourierOperator, UShapedOperator
from hsidsl.runtime.networks.own import Own, Perceptron
from hsidsl.runtime.networks.points import PointOperator
from hsidsl.runtime.networks.settings import Network
from hsidsl.runtime.networks.spectral import Spectral
from hsidsl.runtime.networks.unet import UNet
from hsidsl.runtime.networks.vectors import GatedPerceptron

__all__ = ["Network", "build"]

ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "spectral": Spectral,
    "fno": FourierOperator,
    "uno": UShapedOperator,
    "unet": UNet,
    "mlp": Perceptron,
    "vectors": GatedPerceptron,
    "points": PointOperator,
}


def build(
    settings: Network, grid: Grid, inputs: int, outputs: int, timed: bool, folder: Path | None = None
) -> nn.Module:
    """`folder` is searched for a user's own module."""
    if settings.type in ARCHITECTURES:
        return ARCHITECTURES[settings.type](grid, inputs, outputs, settings, timed)
    return Own(settings.type, folder, inputs, outputs, timed)
