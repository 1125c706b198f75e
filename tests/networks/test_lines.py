import pytest
import torch

from hsidsl.runtime.domains import Axis, Grid
from hsidsl.runtime.networks.layers import CONVOLVED_FROM, Pointwise, Stencil


@pytest.mark.parametrize("axis", [Axis(6, "fourier", "left", 1.0), Axis(6, "neumann", "centres", 1.0)])
def test_many_lines_are_sampled_as_they_are_trained(axis):
    torch.manual_seed(0)
    x = torch.randn(CONVOLVED_FROM, 6, 4)
    for layer in (Pointwise(4, 3), Stencil(Grid((axis,)), 4)):
        torch.nn.init.normal_(layer.bias)
        expected = layer(x)
        with torch.no_grad():
            torch.testing.assert_close(layer(x), expected)
