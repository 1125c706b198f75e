"""What every kind of domain must keep in agreement. A subclass of `Grid` inherits a box's answers."""

from typing import get_args

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter

from hsidsl.runtime.domains import Axis, Grid, StoredGrid, mesh, sphere
from hsidsl.runtime.domains.meshes.cells import kind_of
from hsidsl.runtime.domains.meshes.geometry import Geometry

POINTS = np.array([[x**2, y] for x in (0.0, 1, 2, 3) for y in (0.0, 1, 2)])
CELLS = np.array([[n, n + 3, n + 4, n + 1] for n in range(9) if n % 3 < 2])
EXAMPLES = {
    "Grid": Grid((Axis(6, points="centres", length=2.0), Axis(8, basis="fourier", points="left"))),
    "Sphere": sphere(6, 8, 2.0),
    "Mesh": mesh(2).fitted([Geometry.checked(POINTS, [(kind_of(CELLS, 2), CELLS)])], len(POINTS)),
}


@pytest.fixture(params=[kind.__name__ for kind in get_args(get_args(StoredGrid)[0])])
def domain(request):
    assert request.param in EXAMPLES, f"add a {request.param} to EXAMPLES"
    return EXAMPLES[request.param]


def test_integrals_losses_and_slices_use_the_same_weights(domain):
    weights, shares = domain.weights(), domain.shares(None, torch.device("cpu"))
    assert domain.volume == pytest.approx(float(weights.sum()))
    assert torch.allclose(domain.weights_of((slice(None),) * domain.ndim), weights)
    shares = torch.ones(domain.shape) if shares is None else shares[0, ..., 0]
    assert torch.allclose(shares.double(), weights / weights.mean())


def test_its_points_are_inside_it_and_find_themselves(domain):
    positions = domain.points().flatten(0, -2)
    domain.refuse_outside(positions)
    assert torch.equal(domain.nearest(positions), torch.arange(domain.size))


def test_a_run_stores_it_as_its_own_kind(domain):
    stored = TypeAdapter(StoredGrid)
    read = stored.validate_json(stored.dump_json(domain))
    assert type(read) is type(domain) and torch.equal(read.points(), domain.points())


def test_a_run_tells_it_from_the_box_of_its_axes(domain):
    assert (domain.settings() == Grid(domain.axes).settings()) == (type(domain) is Grid)
