"""The part of an ODE's flow that a Gaussian law explains, which is solved exactly in each mode.

Let u = r + σz be the noisy residual, S its spectrum, N the noise's and V = S + σ²N. An estimate of r is the
Wiener filter's, uS/V, plus a rest, o·σ√(SN/V). In the angle θ = atan(σ√(N/S)), the ODE is d(u/√V) = -o dθ.
A step then errs only by the change in o, which is none for a Gaussian law.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hsidsl.runtime.bridges.interpolant import Instant
from hsidsl.runtime.domains import Basis


@dataclass(frozen=True)
class GaussianPart:
    basis: Basis
    mean: Tensor  # of x1 in each row
    spectrum: Tensor  # S
    noise_power: Tensor  # N

    def modes(self, at: Instant, origin: Tensor, x: Tensor) -> Tensor:
        """u, from the bridge's state."""
        return self.basis.analyse(((x - at.alpha * origin) / at.beta - self.mean).float())

    def field(self, modes: Tensor) -> Tensor:
        return self.mean + self.basis.synthesise(modes)

    def rest(self, sigma: float, noisy: Tensor, estimate: Tensor) -> Tensor:
        """o, from u and an estimate of x1."""
        modes = self.basis.analyse((estimate - self.mean).float())
        return (modes - self.spectrum / self._variance(sigma) * noisy) / self.uncertainty(sigma)

    def uncertainty(self, sigma: float) -> Tensor:
        """The standard deviation of r given u."""
        return sigma * (self.spectrum / self._variance(sigma)).sqrt() * self.noise_power.sqrt()

    def carried(self, noisy: Tensor, rest: Tensor | float, old: float, new: float) -> Tensor:
        """u at another noise, if o stays as it is."""
        # The difference of the two angles would cancel in faint modes.
        across = (old - new) * self.spectrum.sqrt() * self.noise_power.sqrt()
        turned = torch.atan2(across, self.spectrum + old * new * self.noise_power)
        return (noisy * self._variance(old).rsqrt() + rest * turned) * self._variance(new).sqrt()

    def _variance(self, sigma: float) -> Tensor:
        return self.spectrum + sigma**2 * self.noise_power
