import pytest
import torch
from torch.nn import functional

from hsidsl.runtime.bridges.defaults import WIDEST
from hsidsl.runtime.bridges.orientations import Orientations
from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.networks import Network, build
from hsidsl.runtime.networks.layers import Patches, SpectralFilter, Stencil, Wrap

SHAPES = [(1,), (2,), (131,), (3, 70), (41, 45), (5, 9, 2), (17, 16, 17)]


def grid_of(shape, periodic=False):
    return Grid(tuple(Axis(n, "fourier", "left") if periodic else Axis(n) for n in shape))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["spectral", "mlp"])
def test_any_grid_gives_its_own_shape_and_a_gradient_for_every_weight(shape, kind):
    network = build(Network(kind, width=4), grid_of(shape, periodic=len(shape) == 2), 2, 3, timed=True)
    y = network(torch.randn(3, *shape, 2), torch.randn(3))
    assert y.shape == (3, *shape, 3) and y.dtype == torch.float32
    y.sum().backward()
    assert all(p.grad is not None for p in network.parameters())


@pytest.mark.parametrize("shape", SHAPES[2:])
def test_patches_lose_nothing(shape):
    patches, x = Patches(grid_of(shape), [2] * len(shape)), torch.randn(2, *shape, 3)
    assert torch.equal(patches.unfold(patches.fold(x)), x)


def test_wrapping_is_circular_padding_with_its_gradient():
    x = torch.randn(1, 3, 4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.equal(
        Wrap.apply(x, (1, 2)), functional.pad(x.movedim(-1, 1), [1] * 4, "circular").movedim(1, -1)
    )
    assert torch.autograd.gradcheck(lambda x: Wrap.apply(x, (1, 2)), x)


def test_a_spectral_filter_commutes_with_shifts_on_an_odd_torus():
    layer, x = (
        SpectralFilter(grid_of((7, 9), periodic=True), 2, modes=3, sines=False),
        torch.randn(1, 7, 9, 2),
    )
    torch.nn.init.normal_(layer.gains)
    torch.testing.assert_close(
        layer(x.roll((2, 5), (1, 2))), layer(x).roll((2, 5), (1, 2)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shape", [(6,), (5, 5), (4, 6), (4, 4, 3)])
def test_a_turned_gradient_is_the_gradient_of_the_turned_field(shape):
    grid = grid_of(shape)

    def with_gradient(x):
        return torch.cat([*(slope for slope, _ in grid.differences(x)), x], -1)

    orientations = Orientations(grid, 2, 2 * len(shape) + 2)
    x, which = torch.randn(orientations.count, *shape, 2), torch.arange(orientations.count)
    turned = orientations.turn(with_gradient(x), which)
    torch.testing.assert_close(turned, with_gradient(turned[..., -2:]))
    torch.testing.assert_close(orientations.turn_back(turned[..., -2:], which), x)
    torch.testing.assert_close(turned[0, ..., -2:], x[0])


def test_hundreds_of_channels_take_memory_about_in_proportion():
    def values(channels):
        grid, settings = grid_of((16,), periodic=True), Network(widest=WIDEST)
        parts = (
            build(settings, grid, 7 * channels, channels, False),
            Orientations(grid, channels, 7 * channels),
        )
        return sum(x.numel() for part in parts for x in (*part.parameters(), *part.buffers()))

    assert values(400) < 2 * values(200)


@pytest.mark.parametrize("shape", [(2, 4, 5), (1, 2, 2), (3, 2, 1), (4, 4, 4), (2, 5), (5, 2), (1, 3)])
def test_a_stencil_on_a_thin_grid_has_the_right_gradient_in_bfloat16(shape):
    torch.manual_seed(0)
    stencil, x = Stencil(Grid(tuple(map(Axis, shape))), 8), torch.randn(4, *shape, 8)
    exact, rounded = (
        torch.autograd.grad(stencil(x.to(dtype)).float().square().sum(), stencil.weight)[0]
        for dtype in (torch.float64, torch.bfloat16)
    )
    assert (rounded - exact).norm() < 0.02 * exact.norm()
