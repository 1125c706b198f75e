"""Problems on meshes, solved by linear finite elements. They need scikit-fem.

python benchmarks/mesh_problems.py specs/blobs.npz      writes the data of specs/blobs.hsi
"""

import sys

import numpy as np
import skfem
from scipy.spatial import Delaunay
from skfem.models import laplace, mass


def poisson_on_blobs(count, seed, refine=None, disc=None):
    """-Δu = a, with u = 0 on the edge of a random star-shaped region. A seed sets the cases on any mesh."""
    random, disc, orders, cases = (
        np.random.default_rng(seed),
        disc or skfem.MeshTri.init_circle(refine),
        np.arange(2, 5),
        [],
    )
    angle = np.arctan2(disc.p[1], disc.p[0])
    for _ in range(count):
        waves = (
            0.25
            * random.uniform(0, 1, 3)
            / orders
            * np.cos(np.outer(angle, orders) + random.uniform(0, 7, 3))
        )
        points = disc.p * (1 + np.hypot(*disc.p) * waves.sum(1))
        a = _source(points, random)
        cases.append((points.T, a, _solved(skfem.MeshTri(points, disc.t), a)))
    return dict(zip(("xy", "a", "u"), map(np.array, zip(*cases, strict=True)), strict=True), cells=disc.t.T)


def poisson_on_one_mesh(count, seed, mesh):
    """The same equation on any of scikit-fem's meshes of triangles or tetrahedra."""
    random = np.random.default_rng(seed)
    a = np.array([_source(mesh.p, random) for _ in range(count)])
    return {"xy": mesh.p.T, "cells": mesh.t.T, "a": a, "u": _solved(mesh, a.T).T}


def spiral(count, shake=0.0, grading=1.0):
    """A disc meshed in another way than scikit-fem's: Delaunay's triangles on a sunflower's seeds."""
    rim = int(3.3 * count**0.5)
    seeds = np.arange(count - rim) + 0.5
    radii = (seeds / len(seeds)) ** (grading / 2) * (1 - 3 / rim)
    moves = np.random.default_rng(0).uniform(-1, 1, (len(seeds), 2)) @ [1, 1j] * (radii < 0.85)
    inner = radii * np.exp(2.399963j * seeds) + shake * moves / count**0.5
    points = np.r_[inner, np.exp(2j * np.pi * np.arange(rim) / rim)].view(float).reshape(-1, 2)
    return skfem.MeshTri(points.T.copy(), Delaunay(points).simplices.T.copy())


def _source(points, random):
    return (
        1
        + np.cos(points.T @ (2.5 * random.standard_normal((len(points), 6))) + random.uniform(0, 7, 6)).sum(1)
        / 2
    )


def _solved(mesh, a):
    from scipy.sparse.linalg import splu

    basis, u = skfem.Basis(mesh, mesh.elem()), np.zeros_like(a)
    inside = mesh.interior_nodes()
    u[inside] = splu(laplace.assemble(basis)[inside][:, inside].tocsc()).solve(
        (mass.assemble(basis) @ a)[inside]
    )
    return u


if __name__ == "__main__":
    np.savez(sys.argv[1], **poisson_on_blobs(int(sys.argv[2]) if sys.argv[2:] else 1200, 1, 3))
