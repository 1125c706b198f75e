"""What a program says about the pairs that it learns from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hsidsl.runtime.domains import Placement
from hsidsl.runtime.fields import Field, File, Observe, Problem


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
    match: Literal["labels", "position"] = "labels"
    # The meshes that are not in `data`, by their named space or "".
    meshes: Mapping[str, File] = field(default_factory=dict)

    @property
    def fields(self) -> dict[str, tuple[Field, ...]]:
        """What each side reads."""
        if isinstance(self.x0, Gaussian):
            return {"x1": self.x1}
        return {"x0": self.x0.of if isinstance(self.x0, Observe) else self.x0, "x1": self.x1}

    def placed(self, spaces: Mapping[str, Placement]) -> "Coupling":
        def fields(own: tuple[Field, ...]) -> tuple[Field, ...]:
            return tuple(replace(one, space=one.space and spaces[one.space.name]) for one in own)

        x0 = fields(self.x0) if isinstance(self.x0, tuple) else self.x0
        return replace(
            self, x0=replace(x0, of=fields(x0.of)) if isinstance(x0, Observe) else x0, x1=fields(self.x1)
        )
