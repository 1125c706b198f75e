"""Moving fields between resolutions of one domain, and their finite differences."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.domains.axis import Axis


def resample_axes(x: Tensor, axes: Sequence[Axis], new_axes: Sequence[Axis]) -> Tensor:
    """The values at the new points of x's interpolant: trigonometric on a circle, cubic on a box.

    Nothing is smoothed, so points that both grids share keep their values.
    """
    if x.requires_grad and not all(axis.slides for axis in axes):  # SciPy's splines pass on no gradient.
        for dim, (old, new) in enumerate(zip(axes, new_axes, strict=True), 1):
            x = (
                x
                if old.size == new.size
                else torch.tensordot(x, _matrix(old, new).to(x), ([dim], [0])).movedim(-1, dim)
            )
        return x
    for dim, (old, new) in enumerate(zip(axes, new_axes, strict=True), 1):
        if old.size != new.size:
            along_last = (_trigonometric if old.slides else _splines)(x.movedim(dim, -1), old, new)
            x = along_last.movedim(-1, dim)
    return x


@functools.lru_cache(maxsize=6)
def _matrix(old: Axis, new: Axis) -> Tensor:
    return resample_axes(torch.eye(old.size, dtype=torch.float64), [old], [new])


def _trigonometric(x: Tensor, old: Axis, new: Axis) -> Tensor:
    orders = torch.arange(old.size // 2 + 1, device=x.device)
    mirrored = (orders > 0) & (2 * orders < old.size)
    shift = float(new.coordinates()[0] - old.coordinates()[0]) / old.length
    terms = torch.fft.rfft(x, norm="forward") * (1 + mirrored) * torch.exp(2j * torch.pi * shift * orders)
    folded = terms.new_zeros(*x.shape[:-1], new.size).index_add(-1, orders % new.size, terms)
    return torch.fft.ifft(folded, norm="forward").real


def _splines(x: Tensor, old: Axis, new: Axis) -> Tensor:
    """One for each stretch between holes."""
    values, knots, points = x.cpu().numpy(), old.coordinates().numpy(), new.coordinates().numpy()
    cuts = np.flatnonzero(old.holes().numpy()) + 1
    if old.periodic and not len(cuts):
        knots = np.concatenate([knots - old.length, knots, knots + old.length])
        values = np.concatenate([values] * 3, -1)
    parts = np.split(points, points.searchsorted((knots[cuts - 1] + knots[cuts]) / 2))
    stretches = zip(np.split(values, cuts, -1), np.split(knots, cuts), parts, strict=True)
    return torch.from_numpy(np.concatenate([_spline(*stretch) for stretch in stretches], -1)).to(x)


def _spline(values: np.ndarray, knots: np.ndarray, points: np.ndarray) -> np.ndarray:
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(knots, values, k=min(3, len(knots) - 1), axis=-1)
    inside = points.clip(knots[0], knots[-1])
    # Past the last point a cubic would magnify noise; a straight line does not.
    slopes = np.gradient(values, knots, axis=-1)[..., np.where(points < knots[0], 0, -1)]
    return spline(inside) + slopes * (points - inside)


def differences(x: Tensor, dim: int, axis: Axis) -> tuple[Tensor, Tensor]:
    """Central first and second differences per cell. The ends of a box repeat their neighbours'."""
    if axis.periodic or axis.size < 3:
        before, after = x.roll(1, dim), x.roll(-1, dim)
        return (after - before) / 2, after - 2 * x + before
    before, centre, after = (x.narrow(dim, start, axis.size - 2) for start in range(3))
    first, second = (
        torch.cat([inner.narrow(dim, 0, 1), inner, inner.narrow(dim, -1, 1)], dim)
        for inner in ((after - before) / 2, after - 2 * centre + before)
    )
    return first, second
