"""Bridges on meshes: against GINO, against POD with radial basis functions, and as meshes grow.

python benchmarks/meshes.py [blobs] [one_mesh] [gino] [smithers] [growth]      Needs the `benchmarks` extra.

Budgets are in CPU time, so run it on one thread.
"""

import contextlib
import functools
import importlib.util
import itertools
import math
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import peer_models
import skfem
import torch
from exact_answers import A_TO_U, trained
from mesh_problems import poisson_on_blobs, poisson_on_one_mesh, spiral
from scipy.interpolate import RBFInterpolator

from hsidsl.runtime.training import loop

loop.time = SimpleNamespace(monotonic=time.process_time)
peer_models.time = SimpleNamespace(perf_counter=time.process_time)

SPACE = 'space { D = mesh(2, points = "xy", cells = "cells") }\n'
SETS = ("graetz", "navier_stokes", "elastic_block")
GINO_LADDERS = {  # The search begins in the middle of each.
    "rate": (3e-4, 1e-3, 3e-3, 1e-2, 3e-2),
    "side": (6, 8, 12, 16, 24),
    "reach": (0.8, 1.2, 1.8, 2.7, 4),  # the radius, in the grid's cells
    "width": (8, 16, 32, 48, 96),
}


def error(guess, truth):
    """Relative L² over the points in %, averaged over the cases."""
    missed, whole = (np.linalg.norm(np.reshape(x, (len(x), -1)), axis=1) for x in (guess - truth, truth))
    return float(f"{100 * np.mean(missed / whole):.3g}")


def spread_over_skill(samples, truth):
    variance = samples.var(1, ddof=1).mean() * (1 + 1 / samples.shape[1])
    return round(math.sqrt(variance / np.mean((samples.mean(1) - truth) ** 2)), 2)


def blobs(folder, minutes=3):
    bridge = trained(
        folder, f"{SPACE}{A_TO_U}\ntraining {{ minutes = {minutes} }}", **poisson_on_blobs(1200, 1, 3)
    )()
    discs = {f"refine = {refine}": skfem.MeshTri.init_circle(refine) for refine in (3, 4)}
    discs |= {f"a spiral of {count} points": spiral(count) for count in (110, 145, 300)}
    discs |= {"a shaken spiral": spiral(145, shake=0.6), "a graded spiral": spiral(145, grading=1.5)}
    for name, disc in discs.items():
        data = poisson_on_blobs(60 if "refine" in name else 20, 2, disc=disc)
        truth = data.pop("u")
        found = bridge.sample(data, draws=8)
        spread = spread_over_skill(found.samples, truth)
        yield f"{name}: error {error(found.mean, truth)}%, spread over skill {spread}"


def one_mesh(folder, minutes=0.3):
    """A model of one mesh, asked on others."""
    data = poisson_on_one_mesh(600, 1, skfem.MeshTri.init_circle(3))
    bridge = trained(folder, f"{SPACE}{A_TO_U}\ntraining {{ minutes = {minutes} }}", **data)()
    discs = [*map(skfem.MeshTri.init_circle, (3, 4)), *map(spiral, (110, 145, 300))]
    for data in (poisson_on_one_mesh(20, 2, disc) for disc in discs):
        truth, found = data.pop("u"), bridge.sample(data, draws=4)
        spread = spread_over_skill(found.samples, truth)
        yield f"{len(data['xy'])} points: error {error(found.mean, truth)}%, spread over skill {spread}"


def gino(folder, minutes=3):
    """Short trainings move each setting in turn, until its neighbours do worse on validation cases."""
    data = poisson_on_blobs(1200, 1, 3)
    train, validation = (
        data | {key: data[key][part] for key in ("xy", "a", "u")} for part in (slice(960), slice(960, 1020))
    )

    def settings(rungs):
        return {key: ladder[rung] for (key, ladder), rung in zip(GINO_LADDERS.items(), rungs, strict=True)}

    @functools.cache
    def tried(rungs):
        print(settings(rungs), found := _gino(train, 5 * minutes, **settings(rungs))(validation), flush=True)
        return found

    best = (2,) * len(GINO_LADDERS)
    for key in range(len(best)):
        last = None
        while best != last:
            near = [rung for rung in range(5) if abs(rung - best[key]) <= 1]
            last, best = best, min(((*best[:key], rung, *best[key + 1 :]) for rung in near), key=tried)
    yield f"the best of {tried.cache_info().currsize} settings is {settings(best)}"
    # Short trainings favour small models, so a larger one gets the whole time too.
    for own in (settings(best), settings(best) | {"side": 16, "width": 32}):
        score = _gino(train, 60 * minutes, **own)
        for refine in (3, 4):
            yield f"{own}, refine = {refine}: error {score(poisson_on_blobs(60, 2, refine))}%"


def _gino(train, seconds, rate, side, reach, width):
    """It sees the distance to the edge, on its grid too, as in its paper. A batch must share one mesh."""
    from neuralop.layers import integral_transform
    from neuralop.models import GINO

    # Without torch_scatter, it would loop over the points in Python.
    integral_transform.segment_csr = lambda x, splits, reduction, **_: torch.segment_reduce(
        x, reduction, offsets=splits, axis=splits.ndim - 1, initial=0
    )
    torch.manual_seed(0)
    grid, radius = torch.cartesian_prod(*[torch.linspace(0, 1, side)] * 2), reach / side
    model = GINO(
        in_channels=3, out_channels=1, latent_feature_channels=1, gno_coord_dim=2, in_gno_radius=radius,
        out_gno_radius=radius, fno_n_modes=(side // 2 + 2,) * 2, fno_hidden_channels=width, fno_n_layers=3,
        gno_embed_channels=8, in_gno_channel_mlp_hidden_layers=[32], out_gno_channel_mlp_hidden_layers=[64],
        gno_weighting_function="half_cos", gno_use_open3d=False, gno_use_torch_scatter=False,
    )  # fmt: skip

    def cases(data):
        for xy, a, u in zip(*(torch.tensor(data[key]).float() for key in ("xy", "a", "u")), strict=True):
            xy = xy / 2.5 + 0.5
            edge = torch.cdist(xy, xy[u == 0]).amin(1)
            inside = edge[torch.cdist(grid, xy).argmin(1)] > 0
            signed = 8 * torch.cdist(grid, xy[u == 0]).amin(1) * (2 * inside - 1)
            x = torch.stack([a, torch.ones_like(a), 8 * edge], 1)
            yield xy[None], x[None], signed.view(1, side, side, 1), u

    def predict(xy, x, signed):
        return model(xy, grid.view(1, side, side, 2), xy, x, signed).flatten() / 7

    def score(data):
        with torch.no_grad():
            return error(np.stack([predict(*case[:3]) for case in cases(data)]), data["u"])

    held = list(cases(train))
    batches = (held[case] for _ in itertools.count() for case in torch.randperm(len(held)))
    peer_models.fit(
        model, lambda *case: (predict(*case[:3]) - case[3]).norm() / case[3].norm(), batches, rate, seconds
    )
    return score


def smithers(folder, minutes=0.5):
    """The last tenth of each set is the test. Inverse errors are in the parameters' standard deviations."""
    sets = Path(importlib.util.find_spec("smithers").origin).parent / "dataset/datasets"
    for name in SETS:
        xy, cells, theta, u = (
            np.load(sets / name / f"{key}.npy") for key in ("coords", "triangles", "params", "snapshots")
        )
        u, count = u.reshape(len(u), -1, xy.shape[1]).swapaxes(1, 2), 9 * len(u) // 10
        (folder / name).mkdir()
        spec = f"""{SPACE}
            coupling {{ x0 = field("theta", axes = [sample, channel]), x1 = field("u") }}
            coupling {{ split = [0.9, 0.1, 0] }}
            bridge forward {{ given = x0 }}
            bridge inverse {{ given = x1 }}
            training {{ minutes = {minutes} }}"""
        load = trained(folder / name, spec, xy=xy.T, cells=cells, theta=theta[:count], u=u[:count])
        forward = load("forward").sample({"theta": theta[count:]}, draws=8)
        inverse = load("inverse").sample({"u": u[count:]}, draws=8)
        fields, parameters = _pod(theta[:count], u[:count].reshape(count, -1))
        truth = u[count:].reshape(forward.mean.shape)
        off = [
            np.sqrt(np.mean(((x.reshape(theta[count:].shape) - theta[count:]) / theta.std(0)) ** 2))
            for x in (inverse.mean, parameters(u[count:].reshape(len(truth), -1)))
        ]
        own, theirs = (error(x.reshape(truth.shape), truth) for x in (forward.mean, fields(theta[count:])))
        spread = spread_over_skill(forward.samples, truth)
        yield f"{name}: forward {own}% (POD {theirs}%), spread over skill {spread}"
        drawn = inverse.samples.reshape(len(truth), 8, -1) / theta.std(0)
        spread = spread_over_skill(drawn, theta[count:] / theta.std(0))
        yield f"{name}: inverse {off[0]:.3g} (POD {off[1]:.3g}), spread over skill {spread}"


def _pod(theta, u):
    """Both maps. The kernel, and the inverse's number of modes, are chosen on a tenth of the cases."""
    mean, kept = u.mean(0), 9 * len(u) // 10
    modes = np.linalg.svd(u - mean, full_matrices=False)[2][:64]
    amounts, size = (u - mean) @ modes.T, theta.std(0)

    def best(options, wanted):
        def missed(option):
            x, kernel = option
            try:
                return np.square(
                    RBFInterpolator(x[:kept], wanted[:kept], kernel=kernel)(x[kept:]) - wanted[kept:]
                ).mean()
            except (ValueError, np.linalg.LinAlgError):
                return np.inf

        x, kernel = min(
            itertools.product(options, ("linear", "thin_plate_spline", "cubic", "quintic")), key=missed
        )
        return RBFInterpolator(x, wanted, kernel=kernel), x.shape[1]

    forward, _ = best([theta / size], amounts)
    inverse, count = best([amounts[:, :n] / amounts.std() for n in (1, 2, 4, 8, 16, 32)], theta / size)
    return (
        lambda new: mean + forward(new / size) @ modes,
        lambda new: size * inverse((new - mean) @ modes[:count].T / amounts.std()),
    )


def growth(folder):
    for own, side in itertools.product((False, True), (32, 100, 316)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool.submit(_costs, folder / f"{own}-{side}", own, side).result()


def _costs(folder, own, side, cases=8, steps=6):
    folder.mkdir()
    mesh, random = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, side)] * 2), np.random.default_rng(0)
    xy = mesh.p.T * random.uniform(1, 1.2, (cases, 1, 2)) if own else mesh.p.T
    a = np.sin(3 * random.standard_normal((cases, 2)) @ mesh.p)
    started, idle = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with contextlib.redirect_stdout(sys.stderr):
        spec = f"{SPACE}{A_TO_U}\ntraining {{ steps = {steps}, batch = 2 }}"
        bridge = trained(folder, spec, xy=xy, cells=mesh.t.T, a=a, u=a**2)()
    whole, started = time.process_time() - started, time.process_time()
    bridge.sample({"a": a[:1], "xy": xy[:1] if own else xy, "cells": mesh.t.T}, draws=2)
    drawing, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        f"{side**2:,} points, {'own meshes' if own else 'one mesh'}: a run of {steps} steps {whole:.1f} s, "
        f"two draws {drawing:.2f} s, {(peak - idle) / 1024:.0f} MB"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("blobs", "one_mesh", "gino", "smithers", "growth"):
        with TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
            for line in globals()[name](Path(scratch)):
                print(f"{name}: {line}", file=sys.__stdout__, flush=True)
