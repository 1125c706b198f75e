"""The solvers' loops. Each takes its step from the program, and knows no model."""

from collections.abc import Callable, Iterator

from torch import Tensor

from hsidsl.runtime.bridges.interpolant import Interpolant, Sampler
from hsidsl.runtime.bridges.solvers import classical, exponential
from hsidsl.runtime.bridges.solvers.drift import Drift


def solve(
    drift: Drift, interpolant: Interpolant, sampler: Sampler, noise: Callable[[], Tensor]
) -> Iterator[tuple[float, Tensor]]:
    """Yield (t, X) after each step. `noise` draws from N(0, C)."""
    family = exponential if sampler.solver == "exponential" else classical
    return family.solve(drift, interpolant, sampler, noise)
