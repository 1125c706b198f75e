"""Isotropic Gaussian noise on a latitude-longitude grid.

A covariance that depends on distance alone does not change with a turn about the poles. So each zonal wave is
independent of the others, and has one small covariance matrix over the latitudes.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.domain import Covariance, Formula
from hsidsl.runtime.domains.grid_noise import refuse_improper
from hsidsl.runtime.domains.spheres.harmonics import Harmonics
from hsidsl.runtime.domains.spheres.zonal import Zonal, groups
from hsidsl.runtime.domains.waves import Waves
from hsidsl.runtime.randomness import Draws

UNRESOLVED = 0.2  # the most variance that degrees finer than the grid add, as a share of the others'
SUMMED, FEWEST_SUMMED = 8, 512  # degrees: times those that the grid resolves, and at least
TABLED = 16  # angles for each of those
FARTHEST = 1e100  # of the wave numbers that are added up


class Law(NamedTuple):
    kernel: Formula  # of the chord between two points
    nugget: float  # the variance that is too fine for that, and is drawn as independent at each point


class SphereNoise:
    def __init__(
        self, covariance: Covariance, axes: Sequence[Axis], radius: float, device: torch.device | str
    ) -> None:
        self.shape, self.circle = [axis.size for axis in axes], Waves(Axis(axes[1].size, "fourier", "left"))
        roots, variances = _roots(covariance, tuple(axes), radius)
        self.eigenvalues = variances.flatten()  # of each group's covariance
        self.roots = Zonal(roots, groups(axes[0].size, self.circle.orders)).to(device)
        self.circle.to(device)

    def draw(self, draws: Draws, channels: int) -> Tensor:
        return self.circle.synthesise(self.roots(draws.normal(*self.shape, channels)), 2)

    def at(self, place: Tensor | None) -> "SphereNoise":
        return self

    def power_in(self, basis: Harmonics) -> Tensor:
        assert basis.density is not None
        weights = basis.density[:, 0] / self.shape[0]
        pairs = zip(basis.zonal.matrices, self.roots.matrices, strict=True)
        power = torch.stack([(root @ (functions * weights)).square().sum(0) for functions, root in pairs])
        return power[basis.groups].T[..., None] + 1e-12 * power.mean()


@functools.lru_cache(maxsize=4)
def _roots(covariance: Covariance, axes: tuple[Axis, ...], radius: float) -> tuple[Tensor, Tensor]:
    """The square root and the eigenvalues of each group's covariance, which is the average of its waves'."""
    (north, east), (kernel, nugget) = axes, _law(covariance, axes, radius)
    orders = torch.arange(east.size // 2 + 1)
    twice = 1.0 + ((orders > 0) & (2 * orders < east.size))
    members = torch.nn.functional.one_hot(groups(north.size, orders)).double() * twice[:, None]
    turns = orders.double() * 2 * math.pi / east.size
    transform = twice[:, None] * (turns[:, None] * orders).cos() @ (members / members.sum(0)) / east.size
    latitudes = north.latitude(north.coordinates()).deg2rad()
    matrices = torch.zeros(members.shape[1], north.size, north.size, dtype=torch.float64)
    for row, latitude in enumerate(latitudes):
        others = latitudes[: row + 1, None]
        squares = ((others - latitude) / 2).sin() ** 2 + latitude.cos() * others.cos() * (
            turns / 2
        ).sin() ** 2
        matrices[:, row, : row + 1] = (kernel(2 * radius * squares.clamp(0, 1).sqrt()) @ transform).T
    roots, variances = torch.empty(matrices.shape), matrices.new_empty(matrices.shape[:2])
    for group, matrix in enumerate(matrices):
        own, vectors = torch.linalg.eigh(matrix)
        variances[group] = own.clamp_min(0) + nugget / east.size
        roots[group] = vectors * variances[group].sqrt() @ vectors.T
    return roots, variances


def _law(covariance: Covariance, axes: tuple[Axis, ...], radius: float) -> Law:
    if covariance.kernel is not None:
        law = Law(covariance.kernel, 0.0)
    else:
        assert covariance.spectrum is not None
        north, east = axes
        widest = float(north.latitude(north.coordinates()).deg2rad().cos().max()) * 2 * math.pi / east.size
        resolved = math.ceil(math.pi / max(north.spacing / radius, widest))
        law = _of_spectrum(covariance.spectrum, resolved, radius)
    variance = law.kernel(torch.zeros(1, dtype=torch.float64)) + law.nugget
    refuse_improper(variance)
    scale = 1 / float(variance) if covariance.unit_variance else 1.0
    return Law(lambda chords: scale * law.kernel(chords), scale * law.nugget)


def _of_spectrum(spectrum: Formula, resolved: int, radius: float) -> Law:
    """The sum over harmonics, where -Δ is l(l + 1)/radius².

    A box leaves out the modes that its grid cannot hold. Here the cells narrow towards the poles, and would
    then be without noise of their own. So those modes are kept, but only up to a small share of the variance:
    more would fold into the coarse modes unevenly, far less near a pole than at the equator.
    """
    degrees = torch.arange(max(SUMMED * resolved, FEWEST_SUMMED) + 1, dtype=torch.float64)
    eigenvalues = spectrum((degrees * (degrees + 1)).sqrt() / radius)
    refuse_improper(eigenvalues)
    variances = eigenvalues * (2 * degrees + 1) / (4 * math.pi * radius**2)
    logs = torch.linspace(math.log(len(degrees) / radius), math.log(FARTHEST), 4000, dtype=torch.float64)
    density = (spectrum(logs.exp()) * (2 * logs).exp() / (2 * math.pi)).nan_to_num(0, 0).relu()
    rest = float(torch.trapezoid(density, logs))
    unresolved = float(variances[resolved:].sum()) + rest
    kept = min(UNRESOLVED * float(variances[:resolved].sum()) / (unresolved or 1.0), 1.0)
    variances[resolved:] *= kept

    # The sum is a series of cosines of the angle, so a few values of it give all the others.
    count, finer = len(degrees), TABLED * len(degrees)
    values = np.polynomial.legendre.legval(np.cos(np.linspace(0, np.pi, count + 1)), variances.numpy())
    series = np.fft.rfft(np.r_[values, values[-2:0:-1]], norm="forward")
    table = torch.from_numpy(np.fft.irfft(series, 2 * finer, norm="forward")[: finer + 2])

    def kernel(chords: Tensor) -> Tensor:
        place = (chords / (2 * radius)).clamp_max(1).asin() * (2 * finer / math.pi)
        below = place.long()
        return table[below].lerp(table[below + 1], place - below)

    return Law(kernel, kept * rest)
