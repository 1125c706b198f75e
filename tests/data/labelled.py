"""Small labelled data sets, whose fields are known at any point."""

import numpy as np
import xarray
from data.samples import couple

from hsidsl.runtime.domains import Axis, Grid

LAT, LON, LEVELS = np.linspace(-55, 55, 12), np.arange(16) * 22.5, [850, 500]
GLOBE = Grid((Axis(12), Axis(16, "fourier", "left")))
KNOT = 1852 / 3600


def wind(count=40, lat=LAT, lon=LON, level=LEVELS, seed=0):
    """Smooth random fields in m/s, the same functions on any points and levels."""
    y, x, p = np.radians(lat)[:, None], np.radians(lon), np.reshape(level, (-1, 1, 1)) / 1000
    shapes = [np.cos(x + 3 * p) + y, np.sin(x + y) * p, np.cos(2 * x - y), np.sin(2 * y + p) + 0 * x]
    shapes = np.stack(np.broadcast_arrays(*shapes))
    values = 10 + 3 * np.tensordot(np.random.default_rng(seed).standard_normal((count, 4)), shapes, 1)
    coords = {
        "level": ("level", level, {"units": "hPa"}),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    return xarray.DataArray(values, coords, ("case", "level", "lat", "lon"), attrs={"units": "m s-1"})


def in_knots(field):
    return (field / KNOT).assign_attrs(units="knots")


def from_the_date_line(field):
    return field.assign_coords(lon=field.lon.copy(data=(field.lon.values + 180) % 360 - 180)).sortby("lon")


# Other ways to store the same fields.
RESTATED = {
    "north to south": lambda a: a.isel(lat=slice(None, None, -1)),
    "from -180": from_the_date_line,
    "rolled": lambda a: a.roll(lon=5, roll_coords=True),
    "levels swapped": lambda a: a.isel(level=[1, 0]),
    "levels in Pa": lambda a: a.assign_coords(level=("level", a.level.values * 100.0, {"units": "Pa"})),
    "knots": in_knots,
    "renamed and transposed": lambda a: a.rename(lat="latitude", lon="longitude").transpose(
        "longitude", "case", "latitude", "level"
    ),
    "all at once": lambda a: in_knots(from_the_date_line(a.isel(lat=slice(None, None, -1), level=[1, 0]))),
}


def write(path, **fields):
    xarray.Dataset(fields).to_netcdf(path, engine="h5netcdf")
    return path


def channels_last(field):
    return field.transpose("case", "lat", "lon", "level").values


def trained_on(folder, field, grid=GLOBE, x0="a"):
    return couple(write(folder / "train.nc", a=field), grid, x0, "a")


def series(times, values=None, dim="time"):
    """One history on four points, whose frames hold their own numbers."""
    values = np.arange(len(times)) if values is None else np.asarray(values)
    return xarray.DataArray(values[:, None] + np.zeros(4), {dim: times}, (dim, "x"))
