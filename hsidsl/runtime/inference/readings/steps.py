"""The exponential solver's step between two noise levels, for a state r + σz."""

import math

from torch import Tensor


class Step:
    """z is renewed at the rate `forgetting`, for each factor of e by which the noise falls."""

    def __init__(self, before: float, sigma: float, forgetting: float) -> None:
        self.before, self.sigma, self.memory = before, sigma, (sigma / before) ** forgetting
        length = (1 + forgetting) * math.log(before / sigma)
        self.slope = 1 + math.expm1(-length) / length if length else 0.0

    def held(self, noisy: Tensor, estimate: Tensor, z: Tensor | float) -> Tensor:
        """The next noisy state, if the estimate of r does not change."""
        kept = self.memory * (noisy - estimate) / self.before
        return estimate + self.sigma * (kept + math.sqrt(1 - self.memory**2) * z)

    def predicted(self, held: Tensor, change: Tensor) -> Tensor:
        """If it changes as in the last step, less the part of that which was noise."""
        return held + math.sqrt(self.memory) * self.slope * change

    def corrected(self, held: Tensor, change: Tensor) -> Tensor:
        return held + self.slope * change
