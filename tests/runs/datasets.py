"""The data of the stored runs. A run knows its data by their digest, so not one bit may ever change.

RandomState's stream is frozen, and rounding hides a processor's own. A new set takes a new stream.
"""

import math
from functools import cache

import numpy as np
import xarray


@cache
def datasets():
    spatial = (mesh, meshes, cloud, globe, stretched, spaces, even)
    later = {
        make.__name__: {key: x.round(3) for key, x in make().items()}
        for make in (*spatial, table, profiles, shaped, tracer, diffusion, drift, weather)
    }
    return _of_formats_1_and_2() | later | {"band_limited": band_limited()}


def write(name, path):
    """In the format that the suffix names."""
    arrays = datasets()[name]
    if path.suffix == ".nc":
        labelled(arrays).to_netcdf(path, engine="h5netcdf")
    elif path.suffix == ".csv":
        header = ",".join(f"{key}_{n + 1} [m]" for key, x in arrays.items() for n in range(x.shape[1]))
        np.savetxt(path, np.hstack(list(arrays.values())), "%.3f", ",", header=header, comments="")
    else:
        np.savez(path, **arrays)


def labelled(arrays):
    """The `weather`, every six hours of a model's calendar."""
    hours = {"units": "hours since 2000-02-27", "calendar": "noleap"}
    coordinates = {
        "time": ("time", 6.0 * np.arange(len(arrays["wind"])), hours),
        "level": ("level", [850.0, 500.0], {"units": "hPa"}),
        "lon": ("lon", 45.0 * np.arange(8), {"units": "degrees_east"}),
    }
    return xarray.Dataset({"wind": (tuple(coordinates), arrays["wind"], {"units": "m s-1"})}, coordinates)


def _of_formats_1_and_2():
    random, sets = np.random.RandomState(0), {}
    for name, shape in [("line", (60, 8)), ("unused", (60, 8, 8)), ("unused", (20, 34, 34))]:
        a = random.standard_normal(shape).round(3)
        sets[name] = {"a": a, "u": a + np.roll(a, 1, 1) + random.standard_normal(shape).round(1)}
    del sets["unused"]  # drawn only to reach the place in the stream where `smooth` was
    wave = np.sin(np.pi * np.arange(8) / 4 + 7 * random.rand(60, 1))  # its other modes hold only rounding
    sets["smooth"] = {"a": wave, "u": wave**2 + random.standard_normal((60, 8)).round(1)}

    normal = np.random.RandomState(1).standard_normal

    def blurred(*shape):
        x = normal(shape)
        for axis in 2 * list(range(1, x.ndim)):
            x = (np.roll(x, 1, axis) + 2 * x + np.roll(x, -1, axis)) / 3
        return x + 0.05 * normal(shape)

    def response(a):  # not linear, so that the network has something to learn
        return np.roll(a, 1, 1) + abs(a) + 0.3 * blurred(*a.shape)

    a, gain = blurred(60, 8), 2 + 0.5 * normal(60)
    u = response(a)
    new = {
        "wave": {
            "a": a,
            "u": 5 + 2 * u,
            "phase": np.where(u > 0.7, 12.0, 3.0),
            "gain": gain,
            "scaled": gain[:, None] * u,
            "level": u.mean(1),
            "sea": np.where(np.arange(8) < 2, np.nan, u),
        }
    }
    a = blurred(60, 6, 6)
    new["plane"] = {"a": a, "u": response(a)}
    new["rough"] = {"a": a, "u": response(a) + 0.5 * normal(a.shape)}
    pushes = 0.2 * normal((40, 1, 8)) + 0.1 * normal((40, 5, 8))  # the lasting part gives `persistence`
    new["series"] = {"a": blurred(40, 8)[:, None] + pushes.cumsum(1)}
    a = blurred(60, 8) + 1j * blurred(60, 8)
    new["complex"] = {"a": a, "u": 1j * response(a)}
    # Only held-out cases are wilder when rough, so the learned spread misses it and `likeness` must not.
    rough = (np.arange(124) % 2)[:, None]
    a = np.where(rough, normal((124, 8)), blurred(124, 8))
    new["uneven"] = {"a": a, "u": response(a) + 4 * rough * (np.arange(124) >= 40)[:, None] * normal(a.shape)}
    modes = np.cos(np.pi * np.linspace(0, 1, 6) * np.arange(2)[:, None])  # too smooth to be given a `patch`
    a = normal((60, 2, 2))
    new["gentle"] = {"a": modes.T @ a @ modes + 0.05 * normal((60, 6, 6))}
    new["gentle"]["u"] = modes.T @ (abs(a) + 0.3 * normal(a.shape)) @ modes + 0.02 * normal((60, 6, 6))
    return sets | {name: {key: x.round(3) for key, x in arrays.items()} for name, arrays in new.items()}


def _normal(seed):
    return np.random.RandomState(seed).standard_normal


def _blur(x, *axes):
    for axis in axes:
        x = (np.roll(x, 1, axis) + 2 * x + np.roll(x, -1, axis)) / 4
    return x


def _triangulated(rows, columns, normal):
    """A square's points, triangles and inner points. A symmetric mesh would leave its modes undetermined."""
    xy = np.stack(np.meshgrid(np.linspace(0, 1, rows), np.linspace(0, 1, columns), indexing="ij"), -1)
    inner = ((xy > 0) & (xy < 1)).all(-1).ravel()
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    cells = (corners + [[0, columns, columns + 1], [0, columns + 1, 1]]).reshape(-1, 3)
    return xy.reshape(-1, 2) + 0.03 * normal((rows * columns, 2)), cells, inner


def _on_points(points, cases, normal):
    slopes = normal((cases, points.shape[1], 1))
    a = (slopes * points.T).sum(1) + normal((cases, 1)) + 0.2 * normal((cases, len(points)))
    return a, abs(a) + slopes[:, 0] * points[:, 1] + 0.2 * normal(a.shape)


def mesh():
    xy, cells, inner = _triangulated(4, 5, normal := _normal(2))
    a, u = _on_points(xy, 60, normal)
    return {"xy": xy, "cells": cells, "a": a, "u": np.where(inner, u, 0), "by_cell": u[:, cells].mean(-1)}


def meshes():
    """Of two sizes, so that the smaller are padded. The target is 0 on every boundary."""
    normal, cases = _normal(3), 30
    xy, cells = np.full((cases, 25, 2), np.nan), np.full((cases, 32, 3), -1)
    a, u = np.full((2, cases, 25), np.nan)
    for case in range(cases):
        points, triangles, inner = _triangulated(4 + case % 2, 5, normal)
        (source,), (target,) = _on_points(points, 1, normal)
        size = len(points)
        xy[case, :size], cells[case, : len(triangles)] = points, triangles
        a[case, :size], u[case, :size] = source, np.where(inner, target, 0)
    return {"xy": xy, "cells": cells, "a": a, "u": u}


def cloud():
    xyz = (normal := _normal(4))((24, 3))
    a, u = _on_points(xyz, 60, normal)
    return {"xyz": xyz, "a": a, "u": u}


def globe():
    a = _blur((normal := _normal(15))((60, 5, 6)), 2)
    latitudes = np.array([-80.0, -35, 0, 20, 70])
    return {"x": latitudes, "a": a, "u": abs(a) + np.roll(a, 1, 2) + 0.2 * normal(a.shape)}


def stretched():
    a = _blur((normal := _normal(5))((60, 8)), 1)
    x = np.arange(8.0) + np.arange(8.0) ** 2 / 4
    return {"x": x, "a": a, "u": abs(a) + a.cumsum(1) + 0.2 * normal(a.shape)}


def spaces():
    a = (normal := _normal(6))((60, 4))
    u = (a[:, :, None] * normal((4, 8))).sum(1) + abs(a[:, :1]) + 0.2 * normal((60, 8))
    return {"a": a, "u": u, "level": abs(u).mean(1)}


def table():
    a = (normal := _normal(14))((60, 3))
    return {"a": a, "u": abs(a[:, :2]) + a[:, 1:] + 0.2 * normal((60, 2))}


def profiles():
    """A smooth function of two parameters."""
    gain, shift = 0.5 * _normal(7)((2, 40, 1))
    profile = (2 + gain) / (1 + (np.linspace(0, 1, 8) - shift) ** 2)
    return {"gain": gain[:, 0], "shift": shift[:, 0], "profile": profile}


def shaped():
    a = _blur((normal := _normal(8))((60, 8)), 1)
    u = np.roll(a, 1, 1) + 0.2 * normal(a.shape)
    return {
        "a": a,
        "rain": u.clip(0, 1),
        "size": np.exp(u),
        "gust": np.sinh(2 * u),
        "heading": (u + 0.1 * normal(a.shape)) % 6,
    }


def tracer():
    """Carried round a ring and fed by a forcing. Eighths keep its total exact, and survive rounding."""
    normal = _normal(9)
    feed, frames = (2 * normal((40, 5, 8))).round(), [(16 * _blur(normal((40, 8)), 1)).round()]
    for step in range(4):
        flux = (frames[-1] / 2 + normal((40, 8))).round()
        frames.append(frames[-1] - flux + np.roll(flux, 1, 1) + feed[:, step])
    return {"a": np.stack(frames, 1) / 8, "feed": feed / 8}


def diffusion():
    """A step with no noise, and a forcing that never changes."""
    normal = _normal(16)
    frames, feed = [normal((40, 8))], 0.2 * normal((40, 8))
    for _ in range(3):
        frames.append((frames[-1] + np.roll(frames[-1], 1, 1)) / 2 + feed)
    return {"a": np.stack(frames, 1), "feed": np.stack([feed] * 4, 1)}


def drift():
    """Its last steps are rougher, so that errors grow with the distance from training."""
    normal, rough = _normal(10), np.arange(80)[:, None] >= 48
    return {"a": (0.1 * normal(8) + (0.03 + 0.1 * rough) * normal((80, 8))).cumsum(0)}


def weather():
    normal = _normal(11)
    frames = [normal((2, 8))]
    for _ in range(79):
        frames.append(0.8 * np.roll(frames[-1], 1, 1) + 0.6 * _blur(normal((2, 8)), 1))
    return {"wind": 1 + np.stack(frames) / 2}


def even():
    """A law with no noise, which commutes with every turn and slide of a torus."""
    a = _blur(_normal(12)((60, 6, 6)), 1, 2)
    return {"a": a, "u": _blur(abs(a), 1, 2)}


def band_limited():
    """Waves 3 and 4 are filtered out. Sums, products and √2 are the same bits on every processor."""
    normal = _normal(13)
    a = _blur(normal((60, 8, 8)), 1, 2).round(3)
    u = (abs(a) + np.roll(a, 1, 1) + 0.1 * normal(a.shape)).round(3)
    for axis in (1, 2):
        u = _blur(np.roll(u, 1, axis) + math.sqrt(2) * u + np.roll(u, -1, axis), axis)
    return {"a": a, "u": u.astype(np.float32)}
