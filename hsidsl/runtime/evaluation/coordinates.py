"""A few numbers that stand for a whole case."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hsidsl.runtime.subsets import spread_out

PATTERNS, PATTERN_CASES = 8, 256
MOST_SCALARS = 64


class Coordinates:
    """Each scalar, and the weights of the fields' leading principal components, as root mean squares."""

    def __init__(self, examples: Tensor, scalar: Sequence[bool]) -> None:
        self.dims, flags = examples.ndim - 1, torch.tensor(scalar)
        self.fields, self.scalars = (~flags).nonzero()[:, 0], flags.nonzero()[:, 0]
        self.scalars = self.scalars[spread_out(len(self.scalars), MOST_SCALARS)]
        examples = examples[spread_out(len(examples), PATTERN_CASES)]
        self.centre = examples.nanmean(0).nan_to_num()
        x = (examples - self.centre)[..., self.fields].nan_to_num().flatten(1)
        energies, mixtures = (part[..., -PATTERNS:] for part in torch.linalg.eigh((x @ x.T).double()))
        kept = energies > 1e-6 * energies[-1]
        self.patterns = x.T @ (mixtures[:, kept] / (energies[kept] * x.shape[1]).sqrt()).to(x)

    def __call__(self, x: Tensor) -> Tensor:
        """From (..., *grid, channel) to (..., coordinate). A missing value counts as the usual one."""
        x = (x - self.centre).flatten(-self.dims, -2)
        weights = x[..., self.fields].nan_to_num().flatten(-2) @ self.patterns
        return torch.cat([x[..., self.scalars].nanmean(-2).nan_to_num(), weights], -1).cpu()
