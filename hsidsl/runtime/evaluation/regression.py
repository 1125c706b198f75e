"""Ridge regression from every input value to every target value: the baseline a network must beat."""

import torch
from torch import Tensor

PENALTIES = [10.0**power for power in range(-6, 4)]  # as shares of a training case's mean energy
SPARSE_COMPONENTS = 128


class Regression:
    """Solved in the span of the training inputs, so that its cost is linear in the grid.

    A sparse input is fitted on its observed points alone, which makes this optimal interpolation with the
    training cases' covariance. Any other missing value counts as its training mean.
    """

    def __init__(self, inputs: Tensor, targets: Tensor, sparse: bool) -> None:
        self.sparse = sparse
        self.input_mean, self.target_mean = (x.nanmean(0).nan_to_num() for x in (inputs, targets))
        x = (inputs - self.input_mean).nan_to_num().flatten(1)
        y = (targets - self.target_mean).nan_to_num().flatten(1)
        energies, mixtures = torch.linalg.eigh(x.double() @ x.double().T)
        self.unit = self.penalty = max(float(energies.mean()), 1e-30)
        kept = slice(-SPARSE_COMPONENTS if sparse else None, None)
        self.energies, mixtures = energies[kept].clamp_min(0).float(), mixtures[:, kept].float()
        self.patterns, self.responses = x.T @ mixtures, mixtures.T @ y

    def tune(self, inputs: Tensor, targets: Tensor) -> None:
        """Keep the penalty with the least squared error on these held-out cases."""

        def error(penalty: float) -> float:
            self.penalty = penalty
            return float((self(inputs) - targets).square().nansum())

        self.penalty = min((share * self.unit for share in PENALTIES), key=error)

    def __call__(self, inputs: Tensor) -> Tensor:
        x = (inputs - self.input_mean).flatten(1)
        if self.sparse:
            weights = torch.stack([self._fit_observed(case) for case in x])
        else:
            weights = x.nan_to_num() @ self.patterns / (self.energies + self.penalty)
        return self.target_mean + (weights @ self.responses).view(-1, *self.target_mean.shape)

    def _fit_observed(self, case: Tensor) -> Tensor:
        observed = ~case.isnan()
        patterns = self.patterns[observed].double()
        normal = patterns.T @ patterns
        normal.diagonal().add_(self.penalty)
        return torch.linalg.solve(normal, patterns.T @ case[observed].double()).float()
