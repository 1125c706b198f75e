"""Grids, their bases, and Gaussian noise on them."""

from hsidsl.runtime.domains.basis import Basis, power_spectrum, radial_spectrum, wave_numbers
from hsidsl.runtime.domains.covariance import Covariance, Noise
from hsidsl.runtime.domains.grid import Axis, Grid, nearest
from hsidsl.runtime.domains.resampling import differences, resample

__all__ = [
    "Axis",
    "Basis",
    "Covariance",
    "Grid",
    "Noise",
    "differences",
    "nearest",
    "power_spectrum",
    "radial_spectrum",
    "resample",
    "wave_numbers",
]
