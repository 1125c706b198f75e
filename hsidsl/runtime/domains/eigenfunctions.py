"""The eigenfunctions of -Δ along an axis whose points are uneven, or whose cells shrink towards a pole."""

import functools

import torch
from torch import Tensor, nn

from hsidsl.runtime.domains.axis import Axis
from hsidsl.runtime.domains.waves import along

LONGEST = 2048  # points. Finding the functions takes the cube of this in time, and its square in memory


def is_solved(axis: Axis) -> bool:
    """Whether an axis has `Eigenfunctions` in place of sines and cosines."""
    return axis.places is not None and axis.size <= LONGEST


def stiffness(axis: Axis) -> Tensor:
    """The matrix of ∫ u'² in the axis's weights. Nothing flows through a hole or a pole."""
    own, each = axis.coordinates(), torch.eye(axis.size, dtype=torch.float64)
    gaps = axis.gaps()
    steps = (each.roll(-1, 0) - each)[: len(gaps)] * ~axis.holes()[:, None]
    if axis.basis == "dirichlet":  # A wall that has no point is one more step away.
        walls = torch.stack([own[0], axis.length - own[-1]])
        apart = walls > 1e-9 * axis.length
        steps = torch.cat([each[:1] * apart[0], steps, -each[-1:] * apart[1]])
        gaps = torch.cat([walls[:1], gaps, walls[1:]]).clamp_min(1e-9 * axis.length)
    # A difference understates a wave's slope by sin(θ)/θ. This is the series of the inverse.
    second, slopes = steps @ steps.T, steps / gaps[:, None]
    if axis.basis == "dirichlet":  # There it is the slope's own slope that vanishes on a wall.
        joined = steps.any(1).double()
        bends = torch.diag(joined)[1:] * joined[:-1, None] - torch.diag(joined)[:-1] * joined[1:, None]
        second = bends.T @ bends
    slopes = slopes + second @ (slopes / 24 + second @ (3 / 640 * slopes + second @ (5 / 7168 * slopes)))
    if axis.latitudes:
        middles = (
            axis.latitude(gaps.cumsum(0) - gaps / 2 + own[0] * (axis.basis != "dirichlet")).deg2rad().cos()
        )
        ends = torch.tensor(axis.latitudes, dtype=torch.float64).deg2rad()
        gaps = gaps * middles * ends.diff() / ends.sin().diff()
    return slopes.T @ (gaps[:, None] * slopes)


def solved(matrix: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Rising wave numbers, and the functions as columns, which are orthonormal in these weights."""
    roots = weights.sqrt()
    squares, functions = torch.linalg.eigh(matrix / roots / roots[:, None])
    # Signs are arbitrary, and the same noise should come of the same seed on every machine.
    signs = (torch.arange(1, len(roots) + 1).double().log().cos() @ functions).sign()
    return squares.clamp_min(0).sqrt(), functions * signs.where(signs != 0, 1) / roots[:, None]


class Eigenfunctions(nn.Module):
    """They stand in for `Waves`: orthonormal in L², and on a circle in the same order."""

    matrix: Tensor
    orders: Tensor

    def __init__(self, axis: Axis, scale: float = 1.0) -> None:
        super().__init__()
        self.wave_numbers, functions, orders = _found(axis)
        self.mean_squares = functions.square().mean(0)
        self.register_buffer("matrix", (functions * scale).float(), persistent=False)
        self.register_buffer("orders", orders, persistent=False)

    def synthesise(self, coefficients: Tensor, dim: int) -> Tensor:
        return along(self.matrix.to(coefficients.dtype), coefficients, dim)

    def project(self, x: Tensor, dim: int) -> Tensor:
        """The transpose of `synthesise`."""
        return along(self.matrix.T.to(x.dtype), x, dim)


@functools.lru_cache(maxsize=16)
def _found(axis: Axis) -> tuple[Tensor, Tensor, Tensor]:
    free = torch.ones(axis.size, dtype=torch.bool)
    if axis.basis == "dirichlet":
        free = (axis.coordinates() / axis.length - 0.5).abs() < 0.5 - 1e-9
    wave_numbers, inner = solved(stiffness(axis)[free][:, free], axis.weights()[free])
    functions = inner.new_zeros(axis.size, len(inner)).index_copy(0, free.nonzero()[:, 0], inner)
    orders = chosen = torch.arange(len(inner))
    if axis.periodic:  # They come in pairs, which take the places of +k and -k.
        orders = orders.minimum(axis.size - orders)
        chosen = (2 * orders - (chosen == orders).long()).clamp_min(0)
    return wave_numbers[chosen], functions[:, chosen], orders
