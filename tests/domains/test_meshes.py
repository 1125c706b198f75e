"""A mesh's areas, derivatives, basis and noise, against exact answers."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import skfem
import torch
from scipy.spatial import ConvexHull, Delaunay

from hsidsl.runtime.domains import Covariance, mesh
from hsidsl.runtime.domains.meshes.cells import kind_of, simplices, sizes
from hsidsl.runtime.domains.meshes.geometry import Centres, Geometry
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import Draws


def geometry(points, cells=None):
    return Geometry.checked(points, [] if cells is None else [(kind_of(cells, points.shape[1]), cells)])


def domain(points, cells=None):
    return mesh(points.shape[1]).fitted([geometry(points, cells)], len(points))


def disc(refine):
    found = skfem.MeshTri.init_circle(refine)
    return found.p.T, found.t.T


def sphere(count):
    height, angle = np.linspace(-1, 1, 2 * count + 1)[1::2], np.arange(count) * np.pi * (3 - 5**0.5)
    points = np.c_[np.sqrt(1 - height**2)[:, None] * np.c_[np.cos(angle), np.sin(angle)], height]
    return points, ConvexHull(points).simplices


def scattered(count, dimension):
    corners = np.array([*itertools.product((0.0, 1.0), repeat=dimension)])
    points = np.r_[corners, np.random.default_rng(0).random((count, dimension))]
    return points, Delaunay(points).simplices


CUBE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1.0]])
CORNER = CUBE[[0, 1, 3, 4]]
CELLS = {
    "quad": (CUBE[:4], 1),
    "hexahedron": (CUBE, 1),
    "wedge": (CUBE[[0, 1, 3, 4, 5, 7]], 1 / 2),
    "pyramid": (CUBE[:5], 1 / 3),
    "triangle6": (np.r_[CORNER[:3], (CORNER[:3] + CORNER[[1, 2, 0]]) / 2], 1 / 2),
    "tetra10": (np.r_[CORNER, (CORNER[[0, 1, 2, 0, 1, 2]] + CORNER[[1, 2, 0, 3, 3, 3]]) / 2], 1 / 6),
}


@pytest.mark.parametrize("kind", CELLS)
def test_a_cell_is_cut_into_simplices_that_fill_it(kind):
    points, size = CELLS[kind]
    parts = sizes(points[simplices(points, [(kind, np.arange(len(points))[None])])[0]])
    assert parts.min() > 0.01 and parts.sum() == pytest.approx(size)


@pytest.mark.parametrize(
    ("arrays", "volume", "tolerance"),
    [
        (disc(4), np.pi, 0.002),
        (sphere(800), 4 * np.pi, 0.005),
        (scattered(200, 3), 1, 1e-9),
        (sphere(800)[:1], 4 * np.pi, 0.05),
        (disc(5)[:1], np.pi, 0.1),
    ],
)
def test_weights_add_up_to_the_region(arrays, volume, tolerance):
    assert domain(*arrays).volume == pytest.approx(volume, rel=tolerance)


def test_hexahedra_have_no_boundary_between_them_however_they_are_turned():
    points = np.stack(np.meshgrid(*[np.arange(4.0)] * 3, indexing="ij"), -1).reshape(-1, 3)
    cells = np.arange(64).reshape(4, 4, 4)[:-1, :-1, :-1].reshape(-1, 1) + [0, 16, 20, 4, 1, 17, 21, 5]
    cells[::2] = cells[::2][:, [1, 2, 3, 0, 5, 6, 7, 4]]
    found = geometry(points, cells)
    np.testing.assert_array_equal(found.boundary, (points % 3 == 0).any(1))
    assert found.weights.sum() == pytest.approx(27)


def test_four_corners_in_space_are_told_apart():
    quads = skfem.MeshQuad().refined(2)
    bent = np.c_[quads.p.T, quads.p[0] * quads.p[1]]
    assert geometry(bent, quads.t.T).rank == 2 and geometry(*scattered(20, 3)).rank == 3


def test_the_wall_function_is_that_of_a_disc_and_nothing_on_a_closed_surface():
    points, cells = disc(4)
    np.testing.assert_allclose(geometry(points, cells).walls[:, 0], (1 - (points**2).sum(1)) / 4, atol=2e-3)
    assert not geometry(*sphere(100)).walls.any()


@pytest.mark.parametrize("stretch", [1, 1000])
@pytest.mark.parametrize("arrays", [disc(3), scattered(300, 3)])
def test_derivatives_of_a_quadratic_are_exact(arrays, stretch):
    points = arrays[0] * np.r_[stretch, [1] * (arrays[0].shape[1] - 1)]
    own, (x, y, *_) = domain(points, arrays[1]), torch.tensor(points).T
    field = (x * y / stretch + 3 * y**2)[None, :, None]
    known = torch.ones_like(field, dtype=torch.bool)
    torch.testing.assert_close(
        own.derivative(field, known, 1)[0].flatten(), x / stretch + 6 * y, atol=1e-3, rtol=0
    )
    assert (own.laplacian(field, known)[0] - 6).abs().max() < 1e-2


def test_a_surface_has_its_own_laplacian():
    own = domain(*sphere(2000))
    height = own.points()[None, :, 2:]
    assert (own.laplacian(height, height == height)[0] + 2 * height).abs().max() < 0.05


def test_interpolation_is_linear_and_refuses_a_position_outside():
    own, positions = (
        domain(*scattered(100, 2)),
        torch.rand(50, 2, generator=torch.Generator().manual_seed(0)).double(),
    )
    points, shares = own.corners(positions)
    torch.testing.assert_close((own.points()[points] * shares[..., None]).sum(1), positions)
    with pytest.raises(UserError, match=r"\[3, 0.5\] is outside the mesh"):
        own.corners(torch.tensor([[3, 0.5]]).double())


@pytest.mark.parametrize("arrays", [disc(3), sphere(300), (np.c_[disc(3)[0], disc(3)[0].sum(1)],)])
def test_the_basis_is_orthogonal_and_begins_with_smooth_fields(arrays):
    own = domain(*arrays)
    basis, fields = own.basis(), torch.eye(own.size)[..., None]
    modes = basis.analyse(fields)
    torch.testing.assert_close(modes[..., 0] @ modes[..., 0].T * own.size, fields[..., 0], atol=1e-5, rtol=0)
    torch.testing.assert_close(basis.synthesise(modes), fields, atol=1e-5, rtol=0)
    power = basis.analyse((2 * own.points()[None, :, :1]).sin().float()).square().flatten()
    assert power[basis.smooth :].sum() < 1e-3 * power.sum()


def test_the_cosines_crowd_where_the_points_do():
    line = np.sinh(np.linspace(-5, 5, 30))
    own = domain(skfem.MeshTri.init_tensor(line, line).p.T)
    bump = (-own.points().square().sum(1) / 8).exp().float()[None, :, None]
    bases = own.basis(), replace(own, foci=((0.5, 0),) * 2).basis()
    crowded, even = (basis.analyse(bump)[0, basis.smooth :].square().sum() for basis in bases)
    assert crowded < even / 5


def test_what_cells_leave_out_is_about_the_error_of_interpolating():
    coarse, fine = domain(*disc(3)), domain(*disc(5))
    few, many = (own.points().square().sum(1)[None, :, None].float() for own in (coarse, fine))
    points, shares = coarse.corners(fine.points())
    missed = ((few[0, points, 0] * shares).sum(1) - many.flatten()).square().mean().sqrt()
    assert 0.5 < coarse.unresolved(few) / missed < 1.5
    inside = ~fine.walls()
    torch.testing.assert_close(coarse.move(few, fine)[:, inside], many[:, inside], atol=1e-4, rtol=0)


def test_values_pass_between_cells_and_points_by_size():
    points, cells = disc(2)
    nodes = Geometry.checked(points, [("line", cells[:3, :2]), ("triangle", cells)])
    centres = Geometry.from_text(Centres(nodes).to_text())
    np.testing.assert_allclose(centres.gathered(points, on_cells=False), points[cells].mean(1))
    on_cells = np.random.default_rng(0).standard_normal((3 + len(cells), 1))
    assert nodes.weights @ nodes.gathered(on_cells, True) == pytest.approx(centres.weights @ on_cells[3:])


def test_noise_with_a_kernel_has_that_covariance_at_any_points():
    own, covariance = domain(*scattered(40, 2)), Covariance(kernel=lambda r: (-(r**2) / 0.02).exp())
    z = own.noise(covariance).draw(Draws([(0,)], 3000), 1)[..., 0]
    assert (z.T @ z / len(z) - covariance.kernel(torch.cdist(own.points(), own.points()))).abs().max() < 0.1


@pytest.mark.parametrize("power", [1.1, 3])
def test_the_noise_keeps_its_law_as_the_mesh_is_refined(power):
    covariance, found = Covariance(lambda k: (100 + k**2) ** -power, unit_variance=True), []
    for refine in (1, 4):  # The finer mesh begins with the coarser one's points.
        z = domain(*disc(refine)).noise(covariance).draw(Draws([(refine,)], 2000), 1)[:, :13, 0]
        found.append(z.T @ z / len(z))
    assert (found[0] - found[1]).abs().max() < 0.2
    assert found[1].diagonal().mean() == pytest.approx(1, abs=0.2)


def test_the_noise_has_the_power_that_it_reports():
    own = domain(*disc(3))
    noise, basis = own.noise(Covariance(lambda k: (100 + k**2) ** -1.5, unit_variance=True)), own.basis()
    found = basis.analyse(noise.draw(Draws([(0,)], 1000), 1)).square().mean(0)
    ratios = (found / noise.power_in(basis)).flatten()
    assert (ratios[: basis.smooth] - 1).abs().max() < 0.2 and abs(ratios[basis.smooth :].mean() - 1) < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda points, cells: (points, cells + 1), "count from 1"),
        (lambda points, cells: (points, np.r_[cells, [[0, 1, -4]]]), "cell 64 has the corner -4"),
        (
            lambda points, cells: (points, np.r_[cells, [[0, 1, 1]]]),
            r"cell 64, with the corners \[0, 1, 1\], has no area",
        ),
        (lambda points, cells: (np.where(points > 0.99, np.inf, points), cells), "no finite coordinates"),
        (lambda points, cells: (points, np.tile(cells, 3)), "9 corners"),
    ],
)
def test_a_broken_mesh_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        geometry(*change(*disc(2)))
