"""A `condition` on a bridge: a formula over its fields, whose value is given when sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class FieldCondition:
    """`observe(x0, x1)` is Y, (batch, …), for both ends in physical units as (batch, *grid, channel).

    x0 is None if it is Gaussian. It must be differentiable, and each row must depend on its own fields alone.
    """

    observe: Callable[[Any, Any], Tensor]
    noise: float | Sequence[Any] = 0.0  # its standard deviation, which broadcasts to Y. With 0, Y is exact
    affine: frozenset[str] = frozenset()  # those of "x0" and "x1" in which Y is affine, the other held fixed
    given: float | Sequence[Any] | None = None  # Y's value in every case, unless an array gives another
