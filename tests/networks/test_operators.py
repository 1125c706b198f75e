import math
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load, save

from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.networks.operators import FourierOperator, SpectralConvolution, UShapedOperator
from hsidsl.runtime.networks.settings import Network
from hsidsl.runtime.networks.unet import Attention, LocalConvolution, UNet

ARCHITECTURES = [FourierOperator, UShapedOperator, UNet]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def grid_of(*shape):
    """A circle, then sides of a box."""
    return Grid((Axis(shape[0], "fourier", "left"), *map(Axis, shape[1:])))


def awake(network):
    """Branches start at zero, which would hide what they do."""
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def wave(shape, orders, phase=0.0):
    places = torch.meshgrid(*(torch.arange(size) / size for size in shape), indexing="ij")
    return torch.cos(2 * math.pi * sum(k * x for k, x in zip(orders, places, strict=True)) + phase)[
        None, None
    ]


@pytest.mark.parametrize("shape", [(9,), (8,), (7, 8), (8, 7), (7, 9), (5, 6, 7), (8, 7, 9)])
def test_each_mode_is_scaled_and_shifted_by_its_own_weight_on_any_size(shape):
    layer = SpectralConvolution(1, 1, [3] * len(shape), rank=None)
    orders = (-2, 1, 2)[-len(shape) :]
    weight = torch.view_as_complex(layer.core.data)[(*(k + 2 for k in orders[:-1]), orders[-1], 0, 0)]
    torch.testing.assert_close(layer(wave(shape, orders)), weight.abs() * wave(shape, orders, weight.angle()))
    assert layer(wave(shape, (*orders[:-1], 3))).abs().max() < 1e-5


def test_it_agrees_with_neuraloperator_on_an_even_size():
    from neuralop.layers.spectral_convolution import SpectralConv

    ours, theirs = SpectralConvolution(2, 3, [3, 4], rank=None), SpectralConv(2, 3, (5, 6), bias=False)
    theirs.weight.tensor.data = torch.view_as_complex(ours.core.data).movedim((2, 3), (0, 1))
    x = torch.randn(2, 2, 8, 10)
    torch.testing.assert_close(ours(x), theirs(x))


def test_a_tucker_layer_is_the_dense_layer_of_its_product():
    tucker, dense = (SpectralConvolution(6, 5, [3, 4], rank) for rank in (0.3, None))
    dense.core.data = torch.einsum("abcdz,ia,jb,kc,ld->ijklz", tucker.core, *tucker.factors)
    x = torch.randn(2, 6, 7, 9)
    torch.testing.assert_close(tucker(x), dense(x))


@pytest.mark.parametrize("rank", [0.01, 0.1, 1, 1.0])
def test_rank_is_the_share_of_the_dense_weights(rank):
    layer = SpectralConvolution(32, 32, [12, 12], rank)
    assert layer.core.numel() / (23 * 12 * 32 * 32 * 2) == pytest.approx(rank, rel=0.1)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(13,), (7, 10), (1, 2), (5, 4, 3)])
def test_rows_are_independent_and_every_weight_is_real_used_and_storable(architecture, shape):
    settings = Network(width=4, attention=(4,), rank=0.5)
    network = awake(architecture(grid_of(*shape), 4, 4, settings, True))
    x, time = torch.randn(4, *shape, 4), torch.rand(4)
    y = network(x, time)
    assert y.shape == x.shape and y.dtype == torch.float32
    torch.testing.assert_close(network(x[2:3], time[2:3]), y[2:3], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(network(x, time + 0.1), y)
    y.square().sum().backward()
    assert all(p.grad is not None and not p.is_complex() for p in network.parameters())
    copy = architecture(grid_of(*shape), 4, 4, settings, True)
    copy.load_state_dict(load(save(network.state_dict())))
    assert torch.equal(copy(x, time), y)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_dropout_acts_only_in_training(architecture):
    network = awake(architecture(grid_of(8), 1, 1, Network(width=4, dropout=0.5), False))
    x = torch.randn(2, 8, 1)
    assert not torch.equal(network(x), network(x))
    assert torch.equal(network.eval()(x), network(x))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_it_learns_a_shift_on_an_odd_grid(architecture):
    grid = Grid((Axis(7, "fourier", "left"), Axis(9, "fourier", "left")))
    network = architecture(grid, 1, 1, Network(width=8, depth=1, multipliers=(1, 1)), False)
    optimiser = torch.optim.Adam(network.parameters(), 2e-2)
    for _ in range(120):
        x = torch.randn(8, 7, 9, 1)
        loss = (network(x) - x.roll(1, 1)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.05


@pytest.mark.parametrize(("shape", "width"), [((64, 64), 8), ((37, 49), 8), ((16, 16), 4)])
def test_attention_sits_on_the_nearest_level(shape, width):
    network = UNet(grid_of(*shape), 1, 1, Network(width=2, multipliers=(1, 2, 3, 4), attention=(8,)), False)
    assert {m.merge.in_features for m in network.modules() if isinstance(m, Attention)} == {width}


def test_a_local_convolution_wraps_only_round_a_circle():
    layer, x = LocalConvolution(grid_of(5, 6), 1), torch.randn(1, 1, 5, 6)
    torch.testing.assert_close(layer(x.roll(2, 2)), layer(x).roll(2, 2))
    assert not torch.allclose(layer(x.roll(2, 3)), layer(x).roll(2, 3))


def test_neuraloperator_is_not_loaded_until_it_is_used():
    code = "import sys, hsidsl.runtime.networks.operators; sys.exit('neuralop' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
