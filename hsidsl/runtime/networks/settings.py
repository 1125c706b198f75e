"""The settings of a spec's `network` block."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Network:
    """None takes the architecture's default."""

    type: str = "spectral"
    width: int | None = None
    depth: int | None = None
    modes: int | None = None
    multipliers: tuple[int, ...] | None = None
    attention: tuple[int, ...] | None = None
    rank: float | None = None
    dropout: float = 0.0
    patch: int | None = None  # no key of a spec: a bridge sets it for `spectral`, to suit the data
    widest: int | None = None  # nor this: the most that many outputs may widen its first level to
