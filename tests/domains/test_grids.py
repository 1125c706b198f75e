import math

import pytest
import torch

from hsidsl.runtime.domains import Axis, Basis, Covariance, Domain, Grid, radial_spectrum, waves
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import Draws

CIRCLE = {"basis": "fourier", "points": "left"}
KINDS = [CIRCLE] + [
    {"basis": b, "points": p} for b in ("neumann", "dirichlet") for p in ("nodes", "centres", "left")
]


class UnitDraws:
    """Every unit vector once, so that the draws' Gram matrix is the exact covariance."""

    def normal(self, *shape):
        return torch.eye(math.prod(shape)).view(-1, *shape)


def covariance_matrix(covariance, grid):
    factor = covariance.on(grid).draw(UnitDraws(), 1).flatten(1).double()
    return factor.T @ factor


@pytest.fixture(params=["matrix", "fft"])
def transform(request, monkeypatch):
    if request.param == "fft":
        monkeypatch.setattr(waves, "LARGEST_MATRIX", 0)


@pytest.mark.parametrize("seed", range(8))
def test_the_basis_is_invertible_and_keeps_the_mean_square(seed, transform):
    torch.manual_seed(seed)
    sizes = torch.randint(1, 12, (1 + seed % 3,)).tolist()
    grid = Grid(tuple(Axis(n, **KINDS[(seed + i) % 3], length=1 + i) for i, n in enumerate(sizes)))
    x = torch.randn(2, *sizes, 1 + seed)
    coefficients = Basis(grid).analyse(x)
    torch.testing.assert_close(Basis(grid).synthesise(coefficients), x, atol=1e-5, rtol=0)
    torch.testing.assert_close(coefficients.square().sum(), x.square().sum() / grid.size)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [63, 200])
def test_the_resolvent_has_greens_function_as_its_covariance_on_every_grid(kind, size, transform):
    axis, m, length = Axis(size, **kind, length=2.0), 3.0, 2.0
    x = axis.coordinates()
    low, high = torch.minimum(x, x[:, None]), torch.maximum(x, x[:, None])
    wall = torch.cosh if axis.basis == "neumann" else torch.sinh
    exact = wall(m * low) * wall(m * (length - high)) / (m * math.sinh(m * length))
    if axis.periodic:
        exact = torch.cosh(m * (length / 2 - high + low)) / (2 * m * math.sinh(m * length / 2))
    found = covariance_matrix(Covariance(spectrum=lambda k: 1 / (m**2 + k**2)), Grid((axis,)))
    unresolved_modes = 2.1 * length / (math.pi**2 * (size - 2))
    assert (found - exact).abs().max() < unresolved_modes


@pytest.mark.parametrize("length", [0.02, 0.3, 2.0])
def test_a_kernel_is_exact_on_a_box_and_summed_over_images_on_a_circle(length):
    grid = Grid((Axis(7), Axis(9, **CIRCLE)))
    x, y = (c.flatten() for c in torch.meshgrid(*(a.coordinates() for a in grid.axes), indexing="ij"))

    def kernel(r):
        return torch.exp(-(r**2) / (2 * length**2))

    exact = sum(kernel(torch.hypot(x - x[:, None], y - y[:, None] + lap)) for lap in range(-20, 21))
    torch.testing.assert_close(
        covariance_matrix(Covariance(kernel=kernel), grid), exact, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("shape", [(100_003,), (512, 512), (64, 64, 64)])
@pytest.mark.parametrize("form", ["spectrum", "kernel"])
def test_large_grids_get_unit_variance(shape, form):
    formula = {"spectrum": lambda k: (1e8 + k**2) ** -2, "kernel": lambda r: 7 * torch.exp(-(r**2) / 2e-8)}
    noise = Covariance(**{form: formula[form]}, unit_variance=True).on(Grid(tuple(map(Axis, shape))))
    assert noise.draw(Draws([(0,)], 2), 1).var() == pytest.approx(1, rel=0.05)


def test_an_infinite_eigenvalue_is_named():
    with pytest.raises(UserError, match="k = 0"):
        Covariance(spectrum=lambda k: k**-4).on(Grid((Axis(8),)))


def smooth_field(grid):
    x, y = torch.meshgrid(*(a.coordinates() for a in grid.axes), indexing="ij")
    return (torch.sin(2 * x + 1) * torch.cos(6 * math.pi * y + 0.3)).float()[None, ..., None]


@pytest.mark.parametrize("shape", [(45, 64), (10, 8), (21, 5)])
def test_resampling_finds_the_function_at_the_new_points(shape):
    grid = Grid((Axis(21), Axis(33, **CIRCLE)))
    found = grid.move(smooth_field(grid), grid.resized(shape))
    torch.testing.assert_close(found, smooth_field(grid.resized(shape)), atol=1e-4, rtol=0)


def test_a_wave_has_the_same_spectrum_at_two_resolutions():
    for size in (16, 45):
        grid = Grid((Axis(size, **CIRCLE),))
        k, power = radial_spectrum(torch.sin(6 * math.pi * grid.axes[0].coordinates()).view(1, -1, 1), grid)
        assert k[power.argmax()] == pytest.approx(6 * math.pi)
        assert power.max() == pytest.approx(0.25, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_integrate_to_second_order_and_points_find_themselves(kind):
    domain: Domain = Grid((Axis(40, length=2.0, **kind), Axis(31, length=3.0)))
    x, y = domain.points().unbind(-1)
    assert domain.weights().shape == domain.shape and domain.weights().sum() == pytest.approx(6)
    integral = (domain.weights() * (math.pi * x).cos().square() * y**2).sum()
    assert integral == pytest.approx(9, rel=2e-3)
    assert torch.equal(domain.nearest(domain.points() + 0.01).flatten(), torch.arange(domain.size))


def test_differences_are_exact_for_a_parabola():
    domain: Domain = Grid((Axis(5), Axis(9)))
    x, y = domain.points().unbind(-1)
    (slope, _), (_, curvature) = domain.differences((3 * x + y**2)[None, ..., None])
    assert torch.allclose(slope, torch.tensor(3 / 4).double())
    assert torch.allclose(curvature, torch.tensor(2 / 64).double())
