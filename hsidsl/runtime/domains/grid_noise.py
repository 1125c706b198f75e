"""Gaussian noise N(0, C) on a grid, drawn in C's eigenbasis."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.domain import Covariance, Formula
from hsidsl.runtime.domains.eigenfunctions import Eigenfunctions, is_solved
from hsidsl.runtime.domains.waves import Waves, lengths
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import Draws

KERNEL_TAIL = 1e-4  # a kernel counts as zero below this share of k(0)
LARGEST_EMBEDDING = 2**28  # kernel values, over all periodic images


class SeriesNoise:
    """The series Σ √λ ξ e over the eigenfunctions e that the grid resolves."""

    def __init__(
        self, waves: Sequence[Waves | Eigenfunctions], eigenvalues: Tensor, device: torch.device | str
    ) -> None:
        self.waves = [axis.to(device) for axis in waves]
        self.eigenvalues = eigenvalues
        self.deviations = eigenvalues.sqrt().float()[..., None].to(device)

    def draw(self, draws: Draws, channels: int) -> Tensor:
        """Independent draws for each channel, (rows, *grid, channels)."""
        field = draws.normal(*self.eigenvalues.shape, channels) * self.deviations
        for dim, waves in enumerate(self.waves, 1):
            field = waves.synthesise(field, dim)
        return field

    def at(self, place: Tensor | None) -> "SeriesNoise":
        return self

    def power_in(self, basis: object) -> None:
        return None


def series_noise(covariance: Covariance, axes: Sequence[Axis], device: torch.device | str) -> SeriesNoise:
    """An uneven axis has its own eigenfunctions, or reads those of a finer even one at its points."""
    waves: Sequence[Waves | Eigenfunctions]
    units = covariance.lengths or (1.0,) * len(axes)
    if covariance.kernel is not None and covariance.periodic:
        waves = [Waves(_even(axis), at=_indices(axis)) for axis in axes]
        eigenvalues = _product_over_axes(covariance.kernel, [_even(axis) for axis in axes])
    elif covariance.kernel is not None:
        waves, eigenvalues = _embed(covariance.kernel, axes, units)
    elif covariance.spectrum is not None:
        if any(a.basis == "dirichlet" and a.cells + (a.points == "centres") < 2 for a in axes):
            raise UserError("a Dirichlet side needs a point between its walls, where the noise is not zero")
        waves = [
            Eigenfunctions(replace(axis, latitudes=None))
            if is_solved(axis)
            else Waves(_even(axis), at=_indices(axis))
            for axis in axes
        ]
        eigenvalues = covariance.spectrum(
            lengths([axis.wave_numbers * unit for axis, unit in zip(waves, units, strict=True)])
        )
    else:
        raise UserError("a covariance needs a spectrum or a kernel")
    refuse_improper(eigenvalues)
    if covariance.unit_variance:
        variance = eigenvalues
        for axis in reversed(waves):
            variance = variance @ axis.mean_squares
        eigenvalues = eigenvalues / variance
    return SeriesNoise(waves, eigenvalues, device)


def refuse_improper(eigenvalues: Tensor) -> None:
    if not (eigenvalues.isfinite().all() and eigenvalues.min() >= 0 and eigenvalues.sum() > 0):
        raise UserError(
            "the covariance is infinite, negative or all zero on this grid. "
            "If it is infinite at k = 0, write (1 + k^2) for k^2, or (1 - Δ) for -Δ."
        )


def _product_over_axes(kernel: Formula, axes: Sequence[Axis]) -> Tensor:
    eigenvalues = variance = kernel(torch.zeros(1, dtype=torch.float64))[0]
    for axis in axes:
        own = torch.fft.fft(kernel(axis.coordinates()) / variance).real.clamp_min(0) * axis.spacing
        eigenvalues = eigenvalues[..., None] * own
    return eigenvalues


def _embed(kernel: Formula, axes: Sequence[Axis], units: Sequence[float]) -> tuple[list[Waves], Tensor]:
    """Diagonalise a kernel on a torus so wide that a box inside it does not feel the periodic images.

    Summing over images keeps every eigenvalue nonnegative, with no jitter.
    """
    indices, axes = [_indices(axis) for axis in axes], [_even(axis) for axis in axes]
    reach = _reach(kernel, min(a.spacing / unit for a, unit in zip(axes, units, strict=True)))
    reaches = [reach * unit for unit in units]
    sizes = [
        a.size + (0 if a.periodic else math.ceil(far / a.spacing))
        for a, far in zip(axes, reaches, strict=True)
    ]
    circles = [Axis(n, "fourier", "left", n * a.spacing) for n, a in zip(sizes, axes, strict=True)]
    counts = [math.ceil(far / c.length) for c, far in zip(circles, reaches, strict=True)]
    laps = [range(-count, count) for count in counts]
    if math.prod(sizes) * math.prod(map(len, laps)) > LARGEST_EMBEDDING:
        raise UserError(
            f"the covariance's kernel is still above {KERNEL_TAIL:g} of k(0) at a distance of "
            f"{max(reaches):.3g}, which is too far for this grid. Shorten it, or give a spectrum."
        )
    values = torch.zeros(sizes, dtype=torch.float64)
    for image in itertools.product(*laps):
        offsets = [
            (c.coordinates() + lap * c.length) / unit
            for c, lap, unit in zip(circles, image, units, strict=True)
        ]
        values += kernel(lengths(offsets))
    eigenvalues = torch.fft.fftn(values).real.clamp_min(0) * math.prod(c.spacing for c in circles)

    waves = []
    for dim, (circle, axis) in enumerate(zip(circles, axes, strict=True)):
        # A long kernel pads the most and has the fewest modes above rounding error.
        keep = eigenvalues.movedim(dim, 0).reshape(circle.size, -1).amax(1) > 1e-14 * eigenvalues.max()
        eigenvalues = eigenvalues.index_select(dim, keep.nonzero()[:, 0])
        waves.append(Waves(circle, axis.size, keep, indices[dim]))
    return waves, eigenvalues


def _even(axis: Axis) -> Axis:
    return replace(axis.plain, size=2 * axis.size) if axis.places else axis


def _indices(axis: Axis) -> Tensor | None:
    return _even(axis).index_of(axis.coordinates()) if axis.places else None


def _reach(kernel: Formula, spacing: float) -> float:
    """A distance past which the kernel is negligible, with a margin that lets a fast tail vanish entirely."""
    distances = spacing * torch.logspace(0, 8, 4000, dtype=torch.float64)
    felt = distances[kernel(distances).abs() > KERNEL_TAIL * kernel(distances.new_zeros(1))]
    return 1.3 * float(felt[-1] if len(felt) else distances[0])
