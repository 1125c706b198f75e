"""What a program says about its fields: where they are, and how they are read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hsidsl.runtime.domains import Grid, Placement

Fill = float | tuple[float, ...] | None  # a value that marks a missing one, or a list of all that do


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
    fill: Fill = None
    data: File | Problem | None = None  # where it is, if not in the coupling's data
    # These four are found from the data where they are None.
    lower: float | Literal["none"] | None = None
    upper: float | Literal["none"] | None = None
    transform: Literal["log", "asinh", "none"] | None = None
    period: float | Literal["none"] | None = None
    space: Placement | None = None  # where the program names its spaces, every field has one

    def grid(self, host: Grid) -> Grid:
        """That its arrays are on."""
        return self.space.own if self.space else host

    @property
    def limited(self) -> bool:
        """It declares where its values can be."""
        return self.transform == "log" or any(key not in (None, "none") for key in (self.lower, self.upper))

    def turn(self, in_file: float | None) -> float | None:
        """Its period, if it is an angle. A key that suits no angle overrules the file."""
        if self.period is None:
            return None if self.limited or self.transform == "asinh" else in_file
        return None if self.period == "none" else self.period


@dataclass(frozen=True)
class Observe:
    """Readings of fields at a fraction or count of random points, at fixed sensors, or on a coarse grid."""

    of: tuple[Field, ...]
    fraction: float | None = None
    count: int | None = None
    sensors: tuple[tuple[float, ...], ...] | None = None
    stride: int | tuple[int, ...] | None = None
    noise: float = 0.0
