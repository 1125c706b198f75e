"""Stochastic interpolants in Hilbert space: their objectives, models and solvers."""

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
