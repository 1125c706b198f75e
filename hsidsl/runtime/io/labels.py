"""What a file says about an array's values and axes, in plain types."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np

Role = Literal["X", "Y", "Z", "T", "longitude", "latitude", "member"]
DATE_UNITS = "seconds since 1970-01-01"


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Where the entries of an axis lie, or what they are called.

    Dates have a `calendar` and are in `DATE_UNITS`, so that those of one calendar compare across files.
    The calendars of the real world are all brought to "standard".
    """

    name: str
    values: np.ndarray  # numbers in the precision that the file has, or text; of shape () for a scalar
    units: str | None = None
    role: Role | None = None
    calendar: str | None = None
    standard_name: str | None = None
    long_name: str | None = None
    positive: str | None = None  # "up" or "down", for a vertical axis

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "U"

    def dates(self) -> np.ndarray:
        """The values as cftime's objects, which have a year, a month, a day and so on."""
        import cftime

        return np.asarray(cftime.num2date(self.values, DATE_UNITS, self.calendar or "standard"))

    def describe(self, value: Any) -> str:
        """One of its values, for a message."""
        if self.calendar and np.isfinite(value):
            import cftime

            return str(cftime.num2date(value, DATE_UNITS, self.calendar)).removesuffix(" 00:00:00")
        return str(value) if self.is_text else f"{value:.7g} {self.units or ''}".rstrip()

    def to_json(self) -> dict[str, Any]:
        gaps = self.values != self.values  # JSON has no NaN.
        values = np.where(gaps, None, self.values.astype(object)).tolist()  # type: ignore[call-overload]
        stored = {one.name: getattr(self, one.name) for one in fields(self)}
        return stored | {"values": values, "dtype": "str" if self.is_text else self.values.dtype.name}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Coordinate":
        rest = {key: value for key, value in stored.items() if key not in ("values", "dtype")}
        return cls(values=np.array(stored["values"], stored["dtype"]), **rest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Coordinate) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash((self.name, self.values.shape))


@dataclass(frozen=True)
class Labels:
    units: str | None = None
    standard_name: str | None = None
    long_name: str | None = None
    period: float | None = None  # a full turn in its units, if the values are directions or phases
    difference: bool = False  # the values are differences, so that a change of units adds no offset
    axes: Mapping[int, Coordinate] = field(default_factory=dict)  # by position, for the axes that have one
    scalars: tuple[Coordinate, ...] = ()  # true of the whole array: a daily file's date, a level's height
    # Further coordinates, each with the axes that it spans: a station's latitude, a curvilinear grid's.
    auxiliary: tuple[tuple[tuple[int, ...], Coordinate], ...] = ()
    # It describes other arrays and is no field: a coordinate, the bounds of cells, a map's projection.
    descriptive: bool = False
    # In place of `units`, for a table's columns that differ in them.
    column_units: tuple[str | None, ...] = ()

    @property
    def time(self) -> Coordinate | None:
        """The one time of a snapshot. Beside a time, a date or a timestamp may be when it was written."""
        times = [scalar for scalar in self.scalars if scalar.role == "T"]
        return min(times, key=lambda one: one.name.lower() in ("date", "timestamp"), default=None)
