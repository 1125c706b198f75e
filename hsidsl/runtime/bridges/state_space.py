"""The source and the target of a bridge as elements of H."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from hsidsl.runtime.domains import Grid
from hsidsl.runtime.fields import FieldSet


@dataclass(frozen=True)
class StateSpace:
    """`source` is None where it is Gaussian noise. It is `informative` unless independent of the target."""

    grid: Grid
    source: FieldSet | None
    target: FieldSet
    shared: bool
    marginal: bool
    informative: bool

    @property
    def before(self) -> int:
        """The state's channels before the target's. Given x0, its own are known and need no simulating."""
        return self.source.channels if self.source and self.marginal and not self.shared else 0

    @property
    def channels(self) -> int:
        return self.before + self.target.channels

    def embed_source(self, x0: Tensor) -> Tensor:
        if self.shared or self.marginal:
            return functional.pad(x0.nan_to_num(), (0, self.channels - x0.shape[-1]))
        return x0.new_zeros(*x0.shape[:-1], self.channels)

    def embed_target(self, x1: Tensor) -> Tensor:
        return functional.pad(x1, (self.before, 0)) if self.before else x1
