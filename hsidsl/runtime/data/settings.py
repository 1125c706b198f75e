"""What a program says about its data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class File:
    """A file, a folder of files, or a glob."""

    path: Path


@dataclass(frozen=True)
class Problem:
    """A built-in problem. `size` is the points per axis, by default the space's."""

    name: str
    samples: int | None = None
    seed: int = 0
    size: int | None = None


@dataclass(frozen=True)
class Field:
    """An array in the data. A `*` in the key matches one group for each sample."""

    key: str
    axes: tuple[str, ...] | None = None  # sample, time, x, y, z and channel, in the file's order
    time: int | tuple[int, ...] | None = None  # an index, or (start, stop) or (start, stop, step)
    stride: int | tuple[int, ...] | None = None
    slice: tuple[tuple[int, int], ...] | None = None  # (start, stop) for each axis of the space
    values: tuple[float, ...] | None = None  # the only two values that it takes
    noise: float = 0.0  # the instrument's standard deviation, in physical units
    fill: float | None = None  # marks a missing value
    data: File | Problem | None = None  # where it is, if not in the coupling's data


@dataclass(frozen=True)
class Observe:
    """Readings of fields at a fraction or count of random points, at fixed sensors, or on a coarse grid."""

    of: tuple[Field, ...]
    fraction: float | None = None
    count: int | None = None
    sensors: tuple[tuple[float, ...], ...] | None = None
    stride: int | tuple[int, ...] | None = None
    noise: float = 0.0


@dataclass(frozen=True)
class Gaussian:
    """A source that is noise, and so reads no data."""


@dataclass(frozen=True)
class Coupling:
    data: File | Problem
    x0: tuple[Field, ...] | Observe | Gaussian
    x1: tuple[Field, ...]
    test: File | Problem | None = None
    split: tuple[float, ...] | None = None  # counts or fractions for training, validation and test
    lag: int | None = None  # pairs x0 at time t with x1 at time t + lag
    pairing: Literal["paired", "independent", "optimal_transport"] = "paired"

    @property
    def fields(self) -> dict[str, tuple[Field, ...]]:
        """What each side reads."""
        if isinstance(self.x0, Gaussian):
            return {"x1": self.x1}
        return {"x0": self.x0.of if isinstance(self.x0, Observe) else self.x0, "x1": self.x1}
