"""File formats: an opener and a writer for each."""

from hsidsl.runtime.io.formats import open_arrays
from hsidsl.runtime.io.writer import check_output, write_arrays

__all__ = ["check_output", "open_arrays", "write_arrays"]
