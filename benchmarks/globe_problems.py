"""Maps with known posteriors, on the sphere and on a box that is refined at its walls.

    python benchmarks/globe_problems.py specs/globe.nc

writes the data of specs/globe.hsi.
"""

import sys

import numpy as np
import xarray as xr
from scipy.special import sph_harm_y

SPREAD = 0.2  # of u about its mean, at every point


def weather(
    cases: int, latitudes: np.ndarray, longitudes: np.ndarray, seed: int = 0, degree: int = 14
) -> xr.Dataset:
    """`u` is `mean` plus an isotropic field. `mean` is a function of a smoothed `a`, and turns with it."""
    degrees, orders = np.array([(n, m) for n in range(degree + 1) for m in range(-n, n + 1)]).T
    polar, azimuth = np.radians(90 - latitudes)[:, None, None], np.radians(longitudes)[:, None]
    complex_ = sph_harm_y(degrees, abs(orders), polar, 0) * np.exp(1j * abs(orders) * azimuth)
    harmonics = np.where(orders < 0, complex_.imag, complex_.real) * np.where(orders, 2**0.5, 1)
    k2, random = degrees * (degrees + 1.0), np.random.default_rng(seed)

    def terms(spectrum: np.ndarray) -> np.ndarray:
        return random.normal(size=(cases, len(k2))) * np.sqrt(spectrum / spectrum.sum() * 4 * np.pi)

    def field(coefficients: np.ndarray) -> np.ndarray:
        return np.tensordot(coefficients, harmonics, (1, 2)).astype("float32")

    given = terms((30 + k2) ** -1.5)
    smooth, broad = field(given * np.exp(-k2 / 120)), field(2.5 * given * np.exp(-k2 / 12))
    mean = smooth * np.tanh(broad) * 2 + broad / 2
    arrays = {"a": field(given), "u": mean + SPREAD * field(terms((30 + k2) ** -2.0)), "mean": mean}
    return xr.Dataset(
        {key: (("case", "lat", "lon"), x) for key, x in arrays.items()},
        {
            "lat": ("lat", latitudes, {"units": "degrees_north"}),
            "lon": ("lon", longitudes, {"units": "degrees_east"}),
        },
    )


def channel(cases: int, rows: int = 33, columns: int = 32, seed: int = 0) -> xr.Dataset:
    """`mean` solves (1 - Δ/100) u = a between two walls, where it is 0, on Chebyshev's points across them."""
    y, x = (1 - np.cos(np.linspace(0, np.pi, rows))) / 2, np.arange(columns) / columns
    across, along = np.pi * np.arange(1, 13), 2 * np.pi * np.arange(-7, 8)
    waves = np.cos(np.outer(x, along) - np.pi / 4) * 2**0.5
    k2, random = across[:, None] ** 2 + along**2, np.random.default_rng(seed)

    def terms(spectrum: np.ndarray) -> np.ndarray:
        return random.normal(size=(cases, *k2.shape)) * np.sqrt(spectrum / spectrum.sum())

    def field(coefficients: np.ndarray, wave: np.ufunc = np.sin) -> np.ndarray:
        return (wave(np.outer(y, across)) * 2**0.5 @ coefficients @ waves.T).astype("float32")

    given = terms((100 + k2) ** -1.0)
    mean = 2 * field(given / (1 + k2 / 100))
    arrays = {"a": field(given), "u": mean + SPREAD * field(terms((100 + k2) ** -2.0), np.cos), "mean": mean}
    return xr.Dataset({key: (("case", "y", "x"), values) for key, values in arrays.items()}, {"y": y, "x": x})


if __name__ == "__main__":
    weather(1200, np.linspace(90, -90, 25), np.arange(48) * 7.5).drop_vars("mean").to_netcdf(sys.argv[1])
