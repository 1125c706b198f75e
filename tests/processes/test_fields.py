"""Processes whose state is a function on a grid."""

import math

import pytest
import torch
from processes.running import step

from hsidsl.runtime.domains import Axis, Covariance, Grid
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.processes import FieldProcess, laplacian


@pytest.mark.parametrize(
    ("axis", "wave"),
    [
        (Axis(16, "fourier", "left", 2.0), lambda x: (3 * math.pi * x).sin()),
        (Axis(16), lambda x: (3 * math.pi * x).cos()),
        (Axis(16, "dirichlet", "centres"), lambda x: (3 * math.pi * x).sin()),
    ],
)
def test_the_laplacian_follows_each_axis(axis, wave):
    field = wave(axis.coordinates())[None, :, None].expand(1, 16, 3)
    found = laplacian(field, Grid((axis, Axis(3, "fourier", "left"))))
    torch.testing.assert_close(found, -9 * math.pi**2 * field, atol=1e-2, rtol=0)


def test_a_fields_noise_has_the_kernel_asked_for_and_must_have_full_rank():
    def chain(kernel):
        return FieldProcess(
            Grid((Axis(24),)), Covariance(kernel=kernel), None, torch.zeros(24), 1.0, 4, step=step
        ).chain()

    factor, x = chain(lambda r: (-5 * r).exp()).process.matrix, Axis(24).coordinates()
    torch.testing.assert_close(factor @ factor.T, (-5 * (x[:, None] - x).abs()).exp(), atol=1e-3, rtol=0)
    with pytest.raises(UserError, match="every direction"):
        chain(lambda r: (-4 * r**2).exp())
