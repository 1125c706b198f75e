"""The sphere and uneven axes, against exact areas, derivatives and covariances."""

import math

import numpy as np
import pytest
import torch

from hsidsl.runtime.bridges.orientations import Orientations
from hsidsl.runtime.domains import Axis, Covariance, Grid, Values, radial_spectrum, sphere, weighed
from hsidsl.runtime.domains.spheres import harmonics, noise, zonal
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.io import Coordinate

GAUSSIAN = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(24)[0]))
ROWS = {
    "centres": np.linspace(-86.25, 86.25, 24),
    "poles, descending": np.linspace(90, -90, 25),
    "one pole": np.linspace(90, -90, 25)[:-1],
    "gaussian": GAUSSIAN,
    "uneven": 90 * np.sin(np.linspace(-1.4, 1.4, 32)),
}
JUMP = np.r_[np.linspace(-80, -40, 9), np.linspace(40, 85, 10)]
CHEBYSHEV = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2


def globe(rows, columns=None, radius=1.0):
    columns = np.arange(48) * 7.5 - 180 if columns is None else columns
    own = Coordinate("lat", rows, role="latitude"), Coordinate("lon", columns, role="longitude")
    return sphere(len(rows), len(columns), radius).located(own)


def stretched(*axes):
    return Grid(axes).located([Coordinate("y", CHEBYSHEV)] + [None] * (len(axes) - 1))


def cartesian(degrees):
    north, east = degrees.deg2rad().unbind(-1)
    return torch.stack([north.cos() * east.cos(), north.cos() * east.sin(), north.sin()], -1)


def values(x, domain):
    return Values.of(x[None, ..., None], domain)


class Identity:
    """In place of random numbers, so that the draws are the columns of the covariance's root."""

    def normal(self, *shape):
        return torch.eye(math.prod(shape)).view(-1, *shape)


def covariance_of(law, domain):
    root = law.on(domain).draw(Identity(), 1).flatten(1).double()
    return root.T @ root


@pytest.mark.parametrize("rows", ROWS)
def test_areas_integrate_harmonics(rows):
    domain = globe(ROWS[rows], radius=2.0)
    x, y, z = cartesian(domain.points()).unbind(-1)
    tolerance = 1e-12 if rows == "gaussian" else 0.04
    for field, integral in ((x * 0 + 1, 1), (z**2, 1 / 3), (x**2, 1 / 3), (x * y + z, 0), (z**4, 1 / 5)):
        assert values(field, domain).mean().tensor() == pytest.approx(integral, abs=tolerance / 10)
    assert values(x * 0 + 1, domain).integral().tensor() == pytest.approx(16 * math.pi)


def test_a_jump_has_no_area_and_no_values():
    domain = globe(JUMP)
    zones = np.diff(np.sin(np.radians([[-82.5, -37.5], [37.5, 90]])))
    assert float(domain.weights().sum()) == pytest.approx(2 * math.pi * zones.sum())
    step = values(domain.points()[..., 0].sign(), domain)
    assert step.derivative(0).tensor().abs().max() < 1e-12
    finer = domain.resized((38, 48))
    assert torch.allclose(domain.move(step.numbers, finer)[0, ..., 0], finer.points()[..., 0].sign())
    with pytest.raises(UserError, match=r"outside the data's latitudes, -82.5 to -37.5 and 37.5 to 90"):
        step.at(((0.0, 10.0),))


@pytest.mark.parametrize("westward", [False, True])
@pytest.mark.parametrize("rows", ROWS)
def test_derivatives_and_interpolation_are_the_spheres(rows, westward):
    domain = globe(ROWS[rows], np.roll(np.arange(96) * 3.75, 7)[:: -1 if westward else 1], radius=2.0)
    (x, y, z), (north, east) = cartesian(domain.points()).unbind(-1), domain.points().deg2rad().unbind(-1)
    f = values(x + y * z, domain)
    northward = (-north.sin() * east.cos() + (2 * north).cos() * east.sin()) / 2
    eastward, laplacian = (-east.sin() + z * east.cos()) / 2, (-2 * x - 6 * y * z) / 4
    divergence = values(northward, domain).outflow(0) + values(eastward, domain).outflow(1)
    assert (f.derivative(0).tensor() - northward).abs().max() < 0.02
    assert (f.derivative(1).tensor() - eastward).abs().max() < 0.02
    for found in (f.laplacian(), divergence):
        errors = (found.tensor()[0] - laplacian).abs()
        assert errors.max() < 0.2 and values(errors, domain).mean().tensor() < 0.01
    positions = ((90.0, 0.0), (90.0, 123.0), (-89.0, -40.0), (10.0, 359.0), (10.0, -1.0), (-45.0, 180.0))
    x, y, z = cartesian(torch.tensor(positions).double()).T
    assert (f.at(positions).tensor() - x - y * z).abs().max() < 0.02


@pytest.mark.parametrize("rows", [ROWS["poles, descending"][::2], GAUSSIAN[::2], JUMP[::2]])
def test_noise_depends_on_distance_alone(rows):
    domain = globe(rows, np.arange(24) * 15.0, radius=2.0)
    points = cartesian(domain.points()).flatten(0, 1)
    kernel = Covariance(kernel=lambda r: (-r / 0.7).exp())
    assert (covariance_of(kernel, domain) - (-2 * torch.cdist(points, points) / 0.7).exp()).abs().max() < 1e-5
    degrees = np.arange(2000.0)
    variances = (2 * degrees + 1) / (16 * np.pi) * (4 + degrees * (degrees + 1) / 4) ** -2.5
    exact = np.polynomial.legendre.legval((points[:, None] * points[::24]).sum(-1).numpy(), variances)
    found = covariance_of(Covariance(spectrum=lambda k: (4 + k**2) ** -2.5), domain)[:, ::24]
    assert abs(found.numpy() - exact).max() < 1e-4 * exact.max()


def test_rough_noise_is_as_loud_at_the_poles_and_reaches_every_mode():
    domain, law = sphere(13, 24), Covariance(spectrum=lambda k: (2500 + k**2) ** -1.1, unit_variance=True)
    assert (covariance_of(law, domain).diagonal() - 1).abs().max() < 1e-4
    basis, drawn = domain.basis(), law.on(domain)
    power = basis.analyse(drawn.draw(Identity(), 1)).square().sum(0)
    assert torch.allclose(drawn.power_in(basis), power, rtol=1e-3) and power.min() > 1e-4 * power.max()


def test_short_waves_share_their_matrices_on_a_fine_grid(monkeypatch):
    monkeypatch.setattr(zonal, "EXACT_VALUES", 0)
    domain, law = sphere(10, 140), Covariance(kernel=lambda r: (-r / 0.2).exp())
    assert len(law.on(domain).roots.matrices) == 33
    points = cartesian(domain.points()).flatten(0, 1)
    assert (covariance_of(law, domain) - (-torch.cdist(points, points) / 0.2).exp()).abs().max() < 0.006
    x = torch.randn(2, *domain.shape, 1, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(domain.basis().synthesise(domain.basis().analyse(x)), x, atol=1e-4)
    harmonics._found.cache_clear(), noise._roots.cache_clear()


@pytest.mark.parametrize(
    "domain",
    [
        *map(globe, (*ROWS.values(), JUMP)),
        stretched(Axis(33), Axis(4, points="centres")),
        stretched(Axis(33, "fourier", "left")),
    ],
)
def test_a_basis_is_orthonormal_in_the_cells_sizes(domain):
    x = torch.randn(400, *domain.shape, 1, generator=torch.Generator().manual_seed(0))
    basis = domain.basis()
    modes, squares = basis.analyse(x), weighed(x.square(), domain.shares(None, x.device))
    assert torch.allclose(basis.synthesise(modes), x, atol=1e-4)
    assert torch.allclose(modes.square().flatten(1).sum(1), squares.flatten(1).mean(1), rtol=1e-4)
    assert (modes.square().mean(0) * basis.whitening() - 1).abs().max() < 0.35


@pytest.mark.parametrize("rows", ROWS)
def test_a_harmonic_shows_at_its_degree_however_it_is_turned(rows):
    domain = globe(ROWS[rows])
    heights = cartesian(domain.points()) @ cartesian(torch.tensor([[90.0, 0], [0, 30], [40, 170]]).double()).T
    fields = torch.special.legendre_polynomial_p(heights, 6).float()[None]
    degrees, power = radial_spectrum(fields, domain)
    assert (power[0, degrees.round() == 6] > 0.97 * power[0].sum(0)).all()


def test_a_covariance_fitted_for_kriging_reaches_across_the_pole():
    domain, exact = sphere(12, 24), Covariance(kernel=lambda r: (-2 * r**2).exp())
    law, fields = domain.stationary(), exact.on(domain).draw(Identity(), 1)[..., 0]
    table = law.table(law.power(fields).sum(0).double())
    matrix = table.kernel[table.firsts[:, None] + table.seconds]
    assert (matrix - covariance_of(exact, domain)).abs().max() < 0.03
    assert torch.allclose(law.applied(table, torch.eye(288).double().view(-1, 12, 24)).flatten(1), matrix)


def test_the_taper_is_a_gaussian_of_the_distance():
    domain = sphere(24, 48)
    points = cartesian(domain.points()).flatten(0, 1)[[0, 12 * 48]]
    found = domain.taper()(torch.eye(domain.size).double()[[0, 12 * 48]].view(2, 24, 48), 0.4).flatten(1)
    angles = (points @ cartesian(domain.points()).flatten(0, 1).T).clamp(-1, 1).acos()
    assert (found - (-(angles**2) / 0.32).exp()).abs().max() < 0.03


def test_only_true_symmetries_are_tried():
    one_sided = Grid((Axis(9), Axis(9))).located([Coordinate("y", np.arange(9.0) ** 1.5), None])
    domains = sphere(24, 24), globe(JUMP), stretched(Axis(33), Axis(33)), one_sided
    assert [Orientations(domain, 1, 2).count for domain in domains] == [4, 2, 4, 2]


def test_a_stretched_box_has_its_own_weights_derivatives_and_points():
    domain = stretched(Axis(33, length=2.0))
    x = domain.points()[:, 0]
    assert torch.allclose(x, 2 * torch.from_numpy(CHEBYSHEV))
    f = values(x.exp(), domain)
    assert f.integral().tensor() == pytest.approx(math.e**2 - 1, rel=1e-3)
    assert (f.derivative(0).tensor() / x.exp() - 1).abs().max() < 2e-3
    assert (f.laplacian().tensor() / x.exp() - 1).abs().max() < 5e-3
    assert f.at(((0.01,), (1.3,))).tensor()[0].tolist() == pytest.approx(np.exp([0.01, 1.3]), rel=2e-3)
    finer = domain.resized((65,))
    assert np.allclose(finer.points()[:, 0], 1 - np.cos(np.linspace(0, np.pi, 65)), atol=1e-4)
    assert torch.allclose(domain.move(f.numbers, finer)[0], finer.points().exp(), rtol=1e-5)


@pytest.mark.parametrize("basis", ["neumann", "dirichlet"])
def test_noise_on_a_stretched_box_has_the_law_of_the_box(basis):
    domain = stretched(Axis(33, basis))
    x, k = domain.points(), math.pi * torch.arange(2000.0).double()
    waves = (x * k).sin() * 2**0.5 if basis == "dirichlet" else (x * k).cos() * (1 + (k > 0)).sqrt()
    exact = waves * (25 + k**2) ** -2 @ waves.T
    found = covariance_of(Covariance(spectrum=lambda k: (25 + k**2) ** -2), domain)
    assert (found - exact).abs().max() < 5e-3 * exact.max()
    found = covariance_of(Covariance(kernel=lambda r: (-50 * r**2).exp()), domain)
    assert (found - (-50 * (x - x.T) ** 2).exp()).abs().max() < 1e-4


def test_rounded_coordinates_are_even_and_a_region_has_its_areas():
    grid = Grid((Axis(64), Axis(5)))
    assert grid.located([Coordinate("x", (np.arange(64) / 63).round(3)), None]) == grid
    rows = np.linspace(60, 15, 64)
    region = grid.located(
        [Coordinate("lat", rows, role="latitude"), Coordinate("lon", np.arange(5.0), role="longitude")]
    )
    sines = torch.from_numpy(np.sin(np.radians(rows)))[:, None].expand(64, 5)
    assert values(sines, region).mean().tensor() == pytest.approx(
        float(sines[0, 0] + sines[-1, 0]) / 2, rel=1e-4
    )
    assert values(sines * 0 + 1, region).integral().tensor() == pytest.approx(1)
