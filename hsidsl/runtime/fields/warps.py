"""Increasing maps that draw a heavy tail in."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

TINY = 1e-300  # stands for a value that has no logarithm, which the guard on inputs then refuses


@dataclass(frozen=True)
class Warp:
    """`asinh` is linear within a width of its origin, and logarithmic beyond."""

    name: Literal["none", "log", "asinh"] = "none"
    origin: float = 0.0
    width: float = 1.0

    def __call__(self, physical: Tensor) -> Tensor:
        if self.name == "log":
            return physical.clamp_min(TINY).log()
        return ((physical - self.origin) / self.width).asinh() if self.name == "asinh" else physical

    def inverse(self, warped: Tensor) -> Tensor:
        if self.name == "log":
            return warped.exp()
        return self.origin + self.width * warped.sinh() if self.name == "asinh" else warped

    def slope(self, physical: Tensor) -> Tensor:
        if self.name == "log":
            return 1 / physical
        ones = torch.ones_like(physical)
        return 1 / torch.hypot(physical - self.origin, self.width * ones) if self.name == "asinh" else ones
