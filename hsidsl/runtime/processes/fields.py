"""Processes whose state is a function on a grid, or a set of landmarks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from hsidsl.runtime.domains import Axis, Covariance, Grid, Noise
from hsidsl.runtime.domains.domain import SumOfNoises
from hsidsl.runtime.domains.grid_noise import SeriesNoise
from hsidsl.runtime.domains.waves import Waves, along
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes.chain import Chain, Coefficient, Process, Step

LARGEST_CONDITION = 1e6  # of the noise's factor, which is computed in float32


@dataclass(frozen=True)
class FieldProcess:
    """dX = drift dt + scale ⊙ dB on a grid, where B is a Wiener process with this covariance."""

    grid: Grid
    covariance: Covariance
    drift: Coefficient
    start: Any
    horizon: float
    steps: int
    scale: Coefficient | None = None
    step: Step = field(kw_only=True)
    refine: bool = False
    parameters: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def chain(self, device: torch.device | str = "cpu") -> Chain:
        matrix = noise_factor(self.covariance.on(self.grid))
        process = Process(
            self.drift,
            self.start,
            self.horizon,
            self.steps,
            self.scale,
            matrix,
            step=self.step,
            refine=self.refine,
            parameters=self.parameters,
            grid=self.grid,
        )
        return process.chain(device)


def _series(noise: Noise) -> Tensor:
    """A column for each term √λ e of the noise's series, at the grid's points."""
    if isinstance(noise, SumOfNoises):
        return noise.scale * torch.cat([_series(term) for term in noise.terms], 1)
    assert isinstance(noise, SeriesNoise)
    deviations = noise.eigenvalues.sqrt()
    modes = deviations.flatten().diag().reshape(-1, *deviations.shape).float().to(noise.deviations.device)
    for dim, waves in enumerate(noise.waves, 1):
        modes = waves.synthesise(modes, dim)
    return modes.flatten(1).T.double().cpu()


def noise_factor(noise: Noise) -> Tensor:
    """A square F with F Fᵀ = C at the grid's points, whose columns are C's eigenfunctions."""
    factor = _series(noise)
    basis, sizes, _ = torch.linalg.svd(factor, full_matrices=False)
    if len(sizes) < len(factor) or sizes[0] > LARGEST_CONDITION * sizes[-1]:
        raise UserError(
            "the covariance leaves some functions on this grid without noise, and conditioning needs noise "
            "in every direction. Use a rougher covariance (matern, not rbf) or a coarser grid; with a "
            "Dirichlet basis, set points = centres."
        )
    return factor if factor.shape[0] == factor.shape[1] else basis * sizes


def coordinates(grid: Grid, device: torch.device | str = "cpu") -> tuple[Tensor, ...]:
    """One array shaped like the grid for each axis."""
    return torch.meshgrid(*(axis.coordinates().to(device) for axis in grid.axes), indexing="ij")


def on_grid(function: Callable[..., Any], grid: Grid) -> Tensor:
    """A function of the coordinates at every point."""
    return torch.as_tensor(function(*coordinates(grid)), dtype=torch.float64).expand(grid.shape)


def laplacian(x: Tensor, grid: Grid) -> Tensor:
    """The spectral Laplacian of fields (rows, *grid), with each axis's own boundary condition."""
    terms = [along(_second_derivative(axis, x.device), x, dim) for dim, axis in enumerate(grid.axes, 1)]
    return sum(terms[1:], terms[0])


@lru_cache(maxsize=8)
def _second_derivative(axis: Axis, device: torch.device) -> Tensor:
    waves = Waves(axis)
    basis = waves.synthesise(torch.eye(len(waves.wave_numbers)), 1).T.double()
    return (basis * -(waves.wave_numbers**2) @ torch.linalg.pinv(basis)).to(device)


def distances(x: Tensor) -> Tensor:
    """Between all pairs of landmarks (rows, n, dimension). The diagonal's gradient is 0, not NaN."""
    return ((x[:, :, None] - x[:, None]).square().sum(3) + 1e-24).sqrt()
