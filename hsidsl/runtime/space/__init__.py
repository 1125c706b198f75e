"""Grids, their bases, and Gaussian noise on them."""

from hsidsl.runtime.space.basis import Basis, power_spectrum, radial_spectrum, wave_numbers
from hsidsl.runtime.space.covariance import Covariance, Noise
from hsidsl.runtime.space.grid import Axis, Grid
from hsidsl.runtime.space.resampling import differences, resample

__all__ = [
    "Axis",
    "Basis",
    "Covariance",
    "Grid",
    "Noise",
    "differences",
    "power_spectrum",
    "radial_spectrum",
    "resample",
    "wave_numbers",
]
