"""Stochastic interpolants in Hilbert space: their objectives, models and solvers.

Given x0, the drift follows from m = E[x1 | x0, x_t], so one estimate serves every solver, ε and time change.
The default objective, in `conditional`, splits it as m = μ(x0) + s(x0)·D(r + σz, σ), with r = (x1 - μ)/s and
σ = γ/β.

- μ is a `regression` on x0's `features`, computed once for all steps and draws. It gives the mean. Sparse
  readings are first interpolated, by principal components and `kriging`.
- s is the size of μ's error in this case, from the `local_scale`.
- D is the `denoiser`: a Wiener filter, which is exact for a Gaussian posterior, and a network for the rest.

When training ends, held-out cases give the `views` that μ is averaged over, how far their `discord` widens
a case, the `calibration` of s, the `invariants`, the `ranges` beyond which `extrapolation` widens the draws,
and for a forecast the `stepping`.
"""

from hsidsl.runtime.bridges.conditional import ConditionalModel
from hsidsl.runtime.bridges.guess import Guess
from hsidsl.runtime.bridges.interpolant import Bridge, Instant, Interpolant, Sampler, Schedule
from hsidsl.runtime.bridges.marginal import MarginalModel
from hsidsl.runtime.bridges.published import PublishedModel
from hsidsl.runtime.bridges.solvers.classical import Tick, Velocity
from hsidsl.runtime.bridges.solvers.estimates import Estimate
from hsidsl.runtime.bridges.solvers.exponential import Integrals
from hsidsl.runtime.bridges.time_change import TimeChange
from hsidsl.runtime.outdated import refuse_outdated_program

__all__ = [
    "Bridge",
    "ConditionalModel",
    "Estimate",
    "Guess",
    "Instant",
    "Integrals",
    "Interpolant",
    "MarginalModel",
    "PublishedModel",
    "Sampler",
    "Schedule",
    "Tick",
    "TimeChange",
    "Velocity",
]


def __getattr__(name: str) -> object:
    if name == "BridgeProgram":
        refuse_outdated_program()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
