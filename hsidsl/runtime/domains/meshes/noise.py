"""Gaussian noise N(0, C) on a mesh: one field on the cube around it, read at its points.

So its law at any points is the same whichever mesh they belong to. The cube's side is the unit of length.
"""

import copy
import math
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.domain import Covariance
from hsidsl.runtime.domains.grid_noise import series_noise
from hsidsl.runtime.domains.meshes.modes import MeshBasis
from hsidsl.runtime.domains.waves import Waves
from hsidsl.runtime.randomness import Draws

MODES = {2: 48, 3: 14}  # along each axis. Those beyond are drawn as independent at each point
MOST_TERMS, CHUNK_VALUES = 2**17, 2**22
ROUNDING = 1e-6
DIRECTIONS = 254
FARTHEST = 1e100  # of the wave numbers that are added up


class MeshNoise:
    def __init__(
        self,
        covariance: Covariance,
        dimension: int,
        offsets: Tensor | None,
        places: Tensor | None,
        device: torch.device | str,
    ) -> None:
        """`offsets` are (1, point, coordinate), or None until a batch brings them. `places` deals out the
        independent values, so that a point gets the same one wherever it is listed."""
        self.eigenvalues, self.rest, waves = _series(covariance, dimension)
        self.deviations = self.eigenvalues.sqrt().float().to(device)
        self.waves = [wave.to(device) for wave in waves]
        self.factors = None if offsets is None else self._factors(offsets.to(device))
        self.places = None if places is None else places.to(device)

    def at(self, place: Tensor | None) -> "MeshNoise":
        if self.factors is not None or place is None:
            return self
        placed = copy.copy(self)
        placed.factors = self._factors(place[..., 1 : 1 + len(self.waves)])
        return placed

    def draw(self, draws: Draws, channels: int) -> Tensor:
        assert self.factors is not None, "`at` places the noise on a batch"
        terms = draws.normal(channels, *self.deviations.shape) * self.deviations
        first, *others = self.factors
        fields = []
        for own in terms.unbind(1):
            field = first @ own.flatten(2)
            for factor in others:
                field = (field.unflatten(-1, (factor.shape[-1], -1)) * factor[..., None]).sum(-2)
            fields.append(field)
        rest = draws.normal(first.shape[1], channels)
        return torch.cat(fields, -1) + math.sqrt(self.rest) * (
            rest if self.places is None else rest[:, self.places]
        )

    def power_in(self, basis: MeshBasis) -> Tensor:
        """The modes that lie on one point share what the smooth ones leave."""
        assert self.factors is not None
        factors, points = [factor[0] for factor in self.factors], basis.points
        smooth = basis.synthesise(torch.eye(points, basis.smooth, device=factors[0].device)[None])[0] / points
        amounts, variance = smooth.new_zeros(basis.smooth, self.deviations.numel()), smooth.new_zeros(())
        for own, first, *others in zip(
            *(x.split(CHUNK_VALUES // self.deviations.numel()) for x in (smooth, *factors)), strict=True
        ):
            for factor in others:
                first = (first[:, :, None] * factor[:, None]).flatten(1)
            terms = first * self.deviations.flatten()
            amounts, variance = amounts + own.T @ terms, variance + terms.square().sum() / points
        power, count = amounts.square().sum(1), points - basis.smooth
        left = (variance - power.sum()).maximum(ROUNDING * variance) / count
        return (torch.cat([power, left.expand(count)]) + self.rest / points)[:, None]

    def _factors(self, offsets: Tensor) -> list[Tensor]:
        along = zip(self.waves, offsets.float().unbind(-1), strict=True)
        return [height * torch.cos(x[..., None] * k + phase) for (height, k, phase), x in along]


@lru_cache(maxsize=8)
def _series(covariance: Covariance, dimension: int) -> tuple[Tensor, float, list[Tensor]]:
    """The eigenvalues, the variance beyond them, and each axis's heights, wave numbers and phases."""
    axis = Axis(MODES[dimension], points="left")
    series = series_noise(replace(covariance, unit_variance=False), [axis] * dimension, "cpu")
    eigenvalues, waves = series.eigenvalues, []
    # A kernel that reaches far has many close modes. Then only the smoothest are kept, in whole pairs.
    highest = (MOST_TERMS ** (1 / dimension) - 1) / 2 if eigenvalues.numel() > MOST_TERMS else math.inf
    for dim, own in enumerate(series.waves):
        assert isinstance(own, Waves)
        kept = (own.orders <= highest).nonzero()[:, 0]
        eigenvalues = eigenvalues.index_select(dim, kept)
        amplitudes = torch.view_as_complex(own.amplitudes)
        signs = torch.where(own.indices > own.orders, -1, 1)
        waves.append(
            torch.stack([amplitudes.abs(), signs * own.wave_numbers.float(), amplitudes.angle()])[:, kept]
        )
    if covariance.kernel is not None:  # Its series has all the variance, but none that is finer than a cell.
        step = axis.spacing / 4 / min(covariance.lengths, default=1)
        total, near = covariance.kernel(torch.tensor([0, step], dtype=torch.float64)).tolist()
        share = float(eigenvalues.sum() / series.eigenvalues.sum())
        eigenvalues, rest = eigenvalues * near / total, max(total - share * near, 0)
    else:
        rest = _beyond(covariance, dimension)
        total = float(eigenvalues.sum()) + rest
    scale = 1 / total if covariance.unit_variance else 1
    return eigenvalues * scale, rest * scale, waves


def _beyond(covariance: Covariance, dimension: int) -> float:
    """The sum of the further eigenvalues, as an integral outside the ball that holds as many modes."""
    assert covariance.spectrum is not None
    ball = math.pi if dimension == 2 else 4 * math.pi / 3
    start = 2 * math.pi * MODES[dimension] / ball ** (1 / dimension)
    logs = torch.linspace(math.log(start), math.log(FARTHEST), 4000, dtype=torch.float64)
    density = dimension * ball * (logs.exp() / (2 * math.pi)) ** dimension
    values = covariance.spectrum(_stretches(covariance.lengths)[:, None] * logs.exp()) * density
    return float(torch.trapezoid(values.nan_to_num(0, 0).relu().mean(0), logs))


def _stretches(lengths: tuple[float, ...]) -> Tensor:
    """What these units make of a wave number of 1, in directions that are spread evenly."""
    if not lengths:
        return torch.ones(1, dtype=torch.float64)
    shares = torch.quasirandom.SobolEngine(len(lengths)).draw(DIRECTIONS + 2, dtype=torch.float64)[2:]
    directions = torch.nn.functional.normalize(torch.special.ndtri(shares))
    return (directions * directions.new_tensor(lengths)).norm(dim=1)
