"""File formats, each with its opener and its writer, and the labels that they carry."""

from hsidsl.runtime.io.arrays import Array, reading
from hsidsl.runtime.io.formats import open_arrays
from hsidsl.runtime.io.labels import Coordinate, Labels
from hsidsl.runtime.io.memory import in_memory
from hsidsl.runtime.io.units import conversion
from hsidsl.runtime.io.writer import check_output, write_arrays

__all__ = [
    "Array",
    "Coordinate",
    "Labels",
    "check_output",
    "conversion",
    "in_memory",
    "open_arrays",
    "reading",
    "write_arrays",
]
