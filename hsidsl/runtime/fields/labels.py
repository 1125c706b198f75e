"""What the training data's file said about a field. A run keeps it, to hold new data against."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from hsidsl.runtime.io import Coordinate

StoredCoordinate = Annotated[
    Coordinate, PlainValidator(Coordinate.from_json), PlainSerializer(Coordinate.to_json)
]


@dataclass(frozen=True)
class ChannelAxis:
    size: int
    dim: str | None = None
    coordinate: StoredCoordinate | None = None


@dataclass(frozen=True)
class FieldLabels:
    units: str | None
    standard_name: str | None
    long_name: str | None
    difference: bool  # a change of units adds no offset
    space: tuple[StoredCoordinate | None, ...]  # at the points kept, for each axis of the space
    channels: tuple[ChannelAxis, ...]
    corners: tuple[StoredCoordinate, ...]  # a curvilinear grid's latitudes and longitudes there
    backwards: bool  # the file's times descend
    # These two are kept only if all the training data agrees on them.
    window: StoredCoordinate | None  # the times that are channels, counted from the first
    levels: tuple[StoredCoordinate, ...]  # the one height or pressure of the whole field
    period: float | None = None  # a full turn, if the file shows the values to be angles
    column_units: tuple[str | None, ...] = ()  # for each channel, if a table's columns differ in them
