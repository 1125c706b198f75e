"""A square root of a Gaussian's covariance, kept as a diagonal times a matrix."""

import torch
from torch import Tensor


def _product(matrix: Tensor, v: Tensor) -> Tensor:
    columns = v.reshape(len(v), matrix.shape[-1], -1)
    return (columns.mT @ matrix.mT).mT.flatten(1)


class Factor:
    """F = scale ⊙ matrix, such as σ√dt, which takes a step's standard normal noise to its increment.

    `scale` is (rows or 1, size or 1). Multiplying F by a number, or by a tensor of such a shape, scales it.
    """

    def __init__(self, scale: Tensor, matrix: Tensor | None, inverse: Tensor | None = None) -> None:
        self.scale, self.matrix, self._inverse = scale, matrix, inverse

    def __mul__(self, scale: Tensor | float) -> "Factor":
        return Factor(self.scale * scale, self.matrix, self._inverse)

    __rmul__ = __mul__

    def __truediv__(self, scale: Tensor | float) -> "Factor":
        return self * (1 / scale)

    @property
    def inverse(self) -> Tensor:
        if self._inverse is None:
            assert self.matrix is not None
            self._inverse = torch.linalg.inv_ex(self.matrix.detach()).inverse
        return self._inverse

    def times(self, noise: Tensor) -> Tensor:
        return self.scale * (noise if self.matrix is None else _product(self.matrix, noise))

    def solve(self, increment: Tensor) -> Tensor:
        noise = increment / self.scale
        return noise if self.matrix is None else _product(self.inverse, noise)

    def transposed(self, v: Tensor) -> Tensor:
        return self.scale * v if self.matrix is None else _product(self.matrix.mT, self.scale * v)

    def solve_transposed(self, v: Tensor) -> Tensor:
        return (v if self.matrix is None else _product(self.inverse.mT, v)) / self.scale

    def after(self, jacobian: Tensor) -> Tensor:
        """H F for a Jacobian H, ([rows], outputs, size)."""
        scaled = jacobian * self.scale[:, None]
        if self.matrix is None:
            return scaled
        columns = scaled.unflatten(2, (self.matrix.shape[-1], -1))
        return (columns.mT @ self.matrix.unsqueeze(-3)).mT.flatten(2)

    def dense(self, size: int, rows: int | None = None) -> Tensor:
        """F itself, (rows or 1, size, size), for the first `rows` if it varies."""
        scale = self.scale[:rows].expand(-1, size)
        if self.matrix is None:
            return torch.diag_embed(scale)
        matrix = self.matrix[:rows] if self.matrix.ndim == 3 else self.matrix[None]
        if (columns := size // matrix.shape[-1]) > 1:
            matrix = torch.kron(matrix.contiguous(), matrix.new_ones(columns).diag()[None])
        return scale[..., None] * matrix

    def log_volume(self, size: int) -> Tensor:
        """log|det F|, (rows,) or (1,)."""
        volume = self.scale.abs().log().expand(-1, size).sum(1)
        if self.matrix is None:
            return volume
        return volume + torch.linalg.slogdet(self.matrix).logabsdet * (size // self.matrix.shape[-1])

    def weighted_log_volume(self, shares: Tensor) -> Tensor:
        """A number whose gradient is tr(Λ F⁻¹ ∇F), which is λ ∇log|det σ| when all shares equal λ."""
        if self.matrix is not None:
            shares = _product(self.inverse.mT * self.matrix, shares)
        return (shares * self.scale / self.scale.detach()).sum()
