"""The solvers that a sampler may name. The compiler and the runtime both read this one list."""

from typing import Literal, NamedTuple

Solver = Literal["exponential", "euler", "em2", "heun"]


class Order(NamedTuple):
    """A solver's weak order, which sets how long its steps may be."""

    ode: int
    sde: int


# Noise before a deterministic step is a first-order splitting, so `heun` is second order only for an ODE.
ORDERS: dict[Solver, Order] = {
    "exponential": Order(ode=2, sde=2),
    "euler": Order(ode=1, sde=1),
    "em2": Order(ode=2, sde=2),
    "heun": Order(ode=2, sde=1),
}
