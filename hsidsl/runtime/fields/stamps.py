"""The time and the label of each row of a field, from its records' coordinates or else their names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields.labelling import kept_coordinate
from hsidsl.runtime.fields.layout import Selection
from hsidsl.runtime.fields.numbering import numbers_of
from hsidsl.runtime.fields.records import Record
from hsidsl.runtime.io import Coordinate, conversion

NAMES = "the number in the name"  # stands for a coordinate's name


@dataclass(frozen=True)
class Part:
    """The rows that one record gave."""

    name: str
    origin: str
    samples: int
    times: int
    along_samples: Coordinate | None = None
    along_times: Coordinate | None = None

    @classmethod
    def of(cls, record: Record, selection: Selection, chosen_time: bool) -> "Part":
        """`chosen_time` says that the spec picked times by index."""
        samples, times = selection.shape[:2]
        own = kept_coordinate(record, selection, "time") or record.labels.time
        usable = (
            own and not own.is_text and own.values.size == times and (selection.series or not chosen_time)
        )
        return cls(
            record.name,
            record.origin,
            samples,
            times,
            kept_coordinate(record, selection, "sample"),
            own if usable else None,
        )

    def as_series(self) -> "Part":
        """With its samples taken for times."""
        own = self.along_samples if self.samples > 1 else self.along_times or self.along_samples
        return Part(self.name, self.origin, 1, self.samples, None, own if own and not own.is_text else None)

    def row_times(self) -> Coordinate | None:
        if self._samples_are_times():
            return _spread(self.along_samples, self.times, 1)
        return _spread(self.along_times, 1, self.samples)

    def row_labels(self) -> Coordinate | None:
        return None if self._samples_are_times() else _spread(self.along_samples, self.times, 1)

    def _samples_are_times(self) -> bool:
        own = self.along_samples
        return own is not None and own.role == "T" and not own.is_text and self.times == 1


def row_times(parts: Sequence[Part], series: bool) -> Coordinate | None:
    """If each record is one frame of a `series`, their names may stand in."""
    inside = _joined([part.row_times() for part in parts])
    if inside is not None and (len(inside.values) == 1 or (inside.values != inside.values[0]).any()):
        return inside
    snapshots = all(part.samples * part.times == 1 for part in parts)
    return _from_names(parts, timed=True) if series and snapshots else None


def common_time(parts: Sequence[Part]) -> Coordinate | None:
    """The one time that every row has, which `row_times` leaves out since it tells none apart."""
    inside = _joined([part.row_times() for part in parts])
    return replace(inside, values=inside.values[:1]) if inside and np.ptp(inside.values) == 0 else None


def row_labels(parts: Sequence[Part]) -> Coordinate | None:
    inside = _joined([part.row_labels() for part in parts])
    return inside or (_from_names(parts, timed=False) if all(part.samples == 1 for part in parts) else None)


def _spread(coordinate: Coordinate | None, each: int, over: int) -> Coordinate | None:
    return coordinate and replace(coordinate, values=np.tile(coordinate.values.ravel().repeat(each), over))


def _from_names(parts: Sequence[Part], timed: bool) -> Coordinate | None:
    numbers = numbers_of([part.name for part in parts], timed) if len(parts) > 1 else None
    return None if numbers is None else Coordinate(NAMES, numbers.repeat([part.times for part in parts]))


def _joined(coordinates: Sequence[Coordinate | None]) -> Coordinate | None:
    """None unless every record has one, and they are of one kind."""
    known = [one for one in coordinates if one is not None]
    if len(known) < len(coordinates) or len({(one.is_text, not one.calendar) for one in known}) > 1:
        return None
    first = known[0]
    if any(one.calendar != first.calendar for one in known):  # Their steps still compare.
        first = Coordinate(first.name, first.values, "s", first.role)
    try:
        values = [
            one.values if one.calendar or one.units == first.units or one.is_text
            else one.values * conversion(one.units, first.units)[0]
            for one in known
        ]  # fmt: skip
    except UserError:
        return None
    return replace(first, values=np.concatenate(values))
