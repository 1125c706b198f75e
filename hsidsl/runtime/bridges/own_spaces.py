"""The noise and the modes of fields on named spaces. Each has its own space's, and not the host's."""

import statistics
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains import NO_SPACE, Basis, Covariance, Noise, Placement
from hsidsl.runtime.fields import FieldSet
from hsidsl.runtime.fields.spaces import Spaces
from hsidsl.runtime.randomness import Draws


class OwnBases(Basis):
    """Each field in its own space's basis, since only there are its modes nearly independent.

    A mode lies at the chosen copy of the point of its number, and the other copies hold 0.
    """

    def __init__(self, spaces: Spaces) -> None:
        nn.Module.__init__(self)
        self.parts, self.density = spaces.parts, None
        self.bases = nn.ModuleList(part.placement.own.basis() for part in self.parts)

    def analyse(self, x: Tensor) -> Tensor:
        modes = (
            at.spread(basis.analyse(at.averaged(own))) * ~at.spare(x.device)
            for at, basis, own in self._each(x)
        )
        return torch.cat(list(modes), -1)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return torch.cat(
            [at.spread(basis.synthesise(at.picked(x))) for at, basis, x in self._each(coefficients)], -1
        )

    def whitening(self) -> Tensor:
        counts = ((p.placement.own.size, p.channels.stop - p.channels.start) for p in self.parts)
        return torch.cat([torch.full((channels,), float(points)) for points, channels in counts])

    def unevenness(self, spectrum: Tensor, z: Tensor) -> Tensor:
        """The relative variance at each point of a field of independent modes, as rows of noise tell it.

        Cosines make it twice as large at a wall. A network on the host is slow to find a space's own walls.
        """
        sizes = self.synthesise(self.analyse(z).sign() * spectrum.sqrt()).square().mean(0) + 1e-30
        return sizes / sizes.flatten(0, -2).mean(0)

    def _each(self, x: Tensor) -> list[tuple[Placement, Any, Tensor]]:
        return [
            (p.placement, basis, x[..., p.channels]) for p, basis in zip(self.parts, self.bases, strict=True)
        ]


class OwnNoises:
    """The host's noise would be louder at the ends of a line that is laid on it, and so would the draws."""

    def __init__(self, covariance: Covariance, target: FieldSet, device: torch.device) -> None:
        self.target, self.device, self.host = target, device, covariance.on(target.grid, device)
        self.eigenvalues = self.host.eigenvalues
        self.own = {
            at: _in_dimension(covariance, at.own.points().shape[-1]).on(at.own, device)
            for at in target.spaces.placements
            if at.own not in (NO_SPACE, at.host)
        }

    def draw(self, draws: Draws, channels: int) -> Tensor:
        z = self.host.draw(draws, channels)
        if channels != self.target.channels:
            return z
        parts = [(part.placement, z[..., part.channels]) for part in self.target.spaces.parts]
        own = [at.spread(self.own[at].draw(draws, x.shape[-1])) if at in self.own else x for at, x in parts]
        return torch.cat(own, -1)

    def at(self, place: Tensor | None) -> "OwnNoises":
        return self

    def power_in(self, basis: Basis) -> Tensor:
        """For each channel, from draws."""
        rows = max(2**19 // self.target.grid.size, 64)
        z = self.draw(Draws([("own noise",)], rows, self.device), self.target.channels)
        power = basis.analyse(z).square().mean(0)
        return power + 1e-6 * power.flatten(0, -2).mean(0)


def noise_for(covariance: Covariance, target: FieldSet, device: torch.device) -> Noise:
    return (
        OwnNoises(covariance, target, device) if target.spaces.copies else covariance.on(target.grid, device)
    )


def _in_dimension(covariance: Covariance, dimension: int) -> Covariance:
    """Lengths for another number of axes become one length."""
    lengths, terms = covariance.lengths, tuple(_in_dimension(term, dimension) for term in covariance.terms)
    if len(lengths) not in (0, dimension):
        lengths = (statistics.geometric_mean(lengths),) * dimension
    return replace(covariance, lengths=lengths, terms=terms)
